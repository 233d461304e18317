/* What to call a position: where each kind of image gets its symbols, and how they are printed. */
#include <errno.h>
#include <setjmp.h>

#ifdef HAVE_LIBIBERTY
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>
#endif

#include "image/jit.h"
#include "image/kernel.h"
#include "image/search.h"

#ifdef HAVE_LIBIBERTY
struct demangler {
    struct td_buffer *text;
    jmp_buf too_long;
};

static void put_piece(const char *piece, size_t size, void *opaque)
{
    struct demangler *demangler = opaque;
    td_put_bytes(demangler->text, piece, size);
    /* Through back-references, a short name can stand for one of any length. */
    if (demangler->text->size > 1 << 16 || demangler->text->failed)
        longjmp(demangler->too_long, 1);
}

/* As in perf, without parameters. Rust's older names are also valid C++, so Rust comes first. */
static bool put_demangled(struct td_buffer *text, const char *name)
{
    struct demangler demangler = {.text = text};
    if (setjmp(demangler.too_long))
        return false;
    if (rust_demangle_callback(name, DMGL_NO_OPTS, put_piece, &demangler))
        return true;
    text->size = 0;
    return cplus_demangle_v3_callback(name, DMGL_NO_OPTS, put_piece, &demangler);
}
#else
static bool put_demangled(struct td_buffer *text, const char *name)
{
    (void)text, (void)name;
    return false;
}
#endif

static bool may_be_mangled(const char *name)
{
    return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R' || name[1] == 'G');
}

const char *td_images_demangle(struct td_images *images, const char *name)
{
    if (images->options->no_demangle || !may_be_mangled(name))
        return name;
#ifndef HAVE_LIBIBERTY
    if (name[1] != 'G') /* not for _GLOBAL_OFFSET_TABLE_ and the like */
        images->wanted_libiberty = true;
#endif
    size_t length = strcspn(name, "@"); /* "@plt" or a version may follow */
    char *stem = strndup(name, length);
    struct td_buffer text = {0};
    const char *shown = name;
    if (stem && put_demangled(&text, stem)) {
        td_put(&text, name + length);
        shown = td_arena_copy(&images->arena, text.data, text.size);
    }
    if (!stem || !shown || text.failed)
        images->out_of_memory = true;
    free(stem);
    td_buffer_deinit(&text);
    return shown ? shown : name;
}

/* MiniDebugInfo: a packed ELF file, in a section, with the symbols that were stripped. */
static bool read_packed_symbols(struct td_image *image)
{
    struct td_section section;
    if (!td_elf_find_section(image->elf, ".gnu_debugdata", &section))
        return true;
    struct td_cursor packed = td_section_bytes(&section);
    int problem = td_elf_copy(image->name, packed.at, td_cursor_left(&packed), &image->names);
    if (problem == ELIBACC)
        image->set->wanted_liblzma = true;
    if (problem == EMSGSIZE)
        td_contents_fail(image->elf->contents, EMSGSIZE);
    return problem ? problem != ENOMEM : td_elf_symbols(image->names, NULL, &image->symbols);
}

static bool read_elf_symbols(struct td_image *image)
{
    const struct td_elf *elf = image->elf;
    struct td_symbols *symbols = &image->symbols;
    if (image->kind == TD_IMAGE_MODULE)
        return !elf || td_elf_symbols(elf, image->section_bases, symbols);
    bool stripped = !elf || !elf->has_symtab;
    if (stripped && !td_image_search_debug(image))
        return false;
    const struct td_elf *debug = stripped ? image->debug : NULL;
    if (debug && !td_elf_symbols(debug, NULL, symbols))
        return false;
    return !elf || (td_elf_symbols(elf, NULL, symbols) &&
                    (!stripped || debug || read_packed_symbols(image)) &&
                    td_elf_plt_symbols(elf, debug, &image->set->arena, symbols));
}

static bool read_symbols(struct td_image *image)
{
    bool ok = true;
    if (image->kind == TD_IMAGE_ANONYMOUS)
        ok = td_jit_read_map(image);
    else if (image->kind != TD_IMAGE_JIT && image->kind != TD_IMAGE_KERNEL_MADE)
        ok = read_elf_symbols(image);
    td_symbols_seal(&image->symbols);
    return ok;
}

static struct td_symbol *from_kallsyms(struct td_image *image, u64 position, u64 *offset)
{
    struct td_kernel *kernel = &image->set->kernel;
    td_image_once(image, &kernel->kallsyms_read, td_kernel_read_kallsyms);
    struct td_symbol *symbol = td_symbols_find(&kernel->kallsyms, position);
    if (!symbol || symbol->start < image->instance)
        return NULL;
    *offset = position - symbol->start;
    return symbol;
}

static struct td_symbol *find_symbol(struct td_image *image, u64 position, u64 *offset)
{
    u64 address;
    if (!td_image_address(image, position, &address))
        return NULL;
    bool is_kernel = image->kind == TD_IMAGE_KERNEL;
    struct td_symbol *symbol = NULL;
    if (is_kernel && image->set->options->kallsyms &&
        (symbol = from_kallsyms(image, position, offset)))
        return symbol;
    td_image_once(image, &image->symbols_read, read_symbols);
    if ((symbol = td_symbols_find(&image->symbols, address))) {
        *offset = address - symbol->start;
        return symbol;
    }
    /* Another module may have had these addresses when kallsyms was copied. */
    bool listed = is_kernel || image->in_kcore ||
                  (image->kind == TD_IMAGE_MODULE && !image->elf && !image->set->kernel.kcore);
    return listed ? from_kallsyms(image, position, offset) : NULL;
}

u64 td_kernel_symbol(struct td_image *kernel, const char *name)
{
    u64 offset;
    find_symbol(kernel, kernel->anchor_address, &offset); /* reads whichever table there is */
    td_each (symbol, &kernel->symbols.all)
        if (strcmp(symbol->name, name) == 0)
            return symbol->start + kernel->slide;
    td_each (symbol, &kernel->set->kernel.kallsyms.all)
        if (strcmp(symbol->name, name) == 0)
            return symbol->start;
    return 0;
}

const char *td_image_linker_symbol(struct td_image *image, u64 position, u64 *offset)
{
    const struct td_symbol *symbol = find_symbol(image, position, offset);
    return symbol ? symbol->name : NULL;
}

const struct td_symbol *td_image_find_symbol(struct td_image *image, u64 position)
{
    u64 offset;
    return find_symbol(image, position, &offset);
}

bool td_image_is_thumb(struct td_image *image, u64 position)
{
    const struct td_symbol *symbol = td_image_find_symbol(image, position);
    return symbol && symbol->is_thumb;
}

const char *td_image_symbol(struct td_image *image, u64 position, u64 *offset)
{
    struct td_symbol *symbol = find_symbol(image, position, offset);
    if (!symbol || !may_be_mangled(symbol->name))
        return symbol ? symbol->name : NULL;
    if (!symbol->shown) {
        pthread_mutex_lock(&image->set->lock);
        if (!symbol->shown)
            symbol->shown = td_images_demangle(image->set, symbol->name);
        pthread_mutex_unlock(&image->set->lock);
    }
    return symbol->shown;
}
