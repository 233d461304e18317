/*
 * Memory as debuggers and dump tools print it: on each line an address and then words in hex, all
 * of one width. Lines of any other form, such as prompts, are passed over; the addresses show
 * whether that lost anything.
 */
#include <ctype.h>
#include <inttypes.h>

#include "sources/raw/raw.h"
#include "stream/limits.h"

enum {
    MAX_ROW = 256,
};

struct row {
    u64 address;
    u8 bytes[MAX_ROW];
    size_t size;
    bool may_be_xxd;
    bool is_spaced;         /* no characters follow the words, whose tabs may have become spaces */
    bool is_damaged;        /* something that is no word stands among the words */
    const char *characters; /* what follows the words */
    unsigned width;
};

struct listing {
    const char *name;
    struct td_buffer bytes;
    u64 base;
    u64 folded;       /* bytes that its `*` lines stand for */
    size_t last_size; /* of the row before, which a `*` repeats */
    unsigned width;   /* of its words */
    unsigned line;
    unsigned star_line; /* of a `*` that waits for the next address, or 0 */
};

bool td_raw_is_text(const u8 *head, size_t size)
{
    /* Trace can be mostly letters, but no text has Intel's sync point. */
    if (td_raw_has_psb(head, size))
        return false;
    bool is_utf16 = size >= 4 && (td_load16(head) == 0xfeff || td_load16(head) == 0xfffe);
    size_t odd = 0;
    size_t plain = 0;
    for (size_t at = is_utf16 ? 2 + (*head == 0xfe) : 0; at < size && odd <= size / 8;
         at += 1 + is_utf16) {
        u8 byte = head[at];
        if ((byte >= 0x80 && byte != 0xc2 && byte != 0xa0) ||
            (byte < ' ' && !isspace(byte) && byte != '\033' && byte != '\b'))
            odd++;
        else
            plain++;
    }
    return plain >= 8 * odd;
}

static const char *skip_blanks(const char *at)
{
    return at + strspn(at, " \t");
}

/* Returns the number of digits, and moves past them. */
static unsigned take_hex(const char **at, u64 *value)
{
    *at += (*at)[0] == '0' && tolower((u8)(*at)[1]) == 'x' ? 2 : 0;
    unsigned digits = 0;
    for (*value = 0; isxdigit((u8) * *at); ++*at, digits++)
        *value = *value << 4 |
                 (unsigned)(isdigit((u8) * *at) ? **at - '0' : tolower((u8) * *at) - 'a' + 10);
    return digits;
}

static bool ends_word(char c)
{
    return !c || c == ' ' || c == '\t';
}

/*
 * Two spaces end the words, since the characters after them can look like more. The exception is
 * the middle of a row of bytes, where hexdump -C and J-Link put two.
 */
static void take_words(const char *at, struct row *row)
{
    for (at = skip_blanks(at); *at;) {
        const char *end = at;
        u64 value;
        unsigned digits = take_hex(&end, &value);
        if (!row->size && digits % 2 == 0 && digits <= 16)
            row->width = digits / 2;
        bool is_short = row->may_be_xxd && digits && digits % 2 == 0 && digits < 2 * row->width;
        if (!row->width || (digits != 2 * row->width && !is_short) || !ends_word(*end) ||
            row->size + digits / 2 > MAX_ROW) {
            row->is_damaged = row->size && *at != '|' && at[-2] != ' ';
            break;
        }
        memcpy(row->bytes + row->size, &value, digits / 2);
        row->size += digits / 2;
        at = skip_blanks(end);
        bool is_middle = row->width == 1 && row->size == 8 && at - end == 2;
        size_t next = strcspn(at, " "); /* xxd -e moves a short word to the right */
        bool is_moved = row->width > 2 && next && (size_t)(at - end) + next == 2 * row->width + 1 &&
                        at[next] == ' ' && at[next + 1] == ' ';
        if (is_short || (at - end > 1 && !is_middle && !is_moved && !row->is_spaced))
            break;
    }
    row->characters = at;
}

/* False if the line does not begin with an address. */
static bool read_row(const char *line, struct row *row)
{
    static const char pager[] = "without paging--"; /* gdb's, which leaves the line open */
    const char *paused = strstr(line, pager);
    const char *at = skip_blanks(paused ? paused + strlen(pager) : line);
    if (strncmp(at, "(gdb) ", 6) == 0 || strncmp(at, "=> ", 3) == 0)
        at = skip_blanks(strchr(at, ' '));
    bool prefixed = at[0] == '0' && tolower((u8)at[1]) == 'x';
    unsigned digits = take_hex(&at, &row->address);
    if (digits < (prefixed ? 1U : 4U) || digits > 16)
        return false;
    const char *mark = skip_blanks(at);
    if (*mark == '<' && strchr(mark, ':')) /* gdb's label, which can have colons of its own */
        mark = strrchr(mark, ':');
    bool marked = *mark == ':' || *mark == '=';
    if (!marked && (!ends_word(*at) || digits < 6))
        return false;
    row->is_spaced = prefixed || (!marked && !strchr(at, '|'));
    row->may_be_xxd = *mark == ':' && !prefixed;
    take_words(marked ? mark + 1 : at, row);
    return row->size || (!marked && !*row->characters);
}

static void reverse_words(struct row *row)
{
    for (size_t at = 0; at < row->size; at += row->width) {
        u8 *word = row->bytes + at;
        for (size_t low = 0, high = td_min(row->width, row->size - at) - 1; low < high;
             low++, high--) {
            u8 byte = word[low];
            word[low] = word[high];
            word[high] = byte;
        }
    }
}

/* Whether the characters at the end of the line are those of the row's bytes. */
static bool shows(const struct row *row)
{
    const char *at = row->characters;
    size_t i = 0;
    while (i < row->size && row->bytes[i] == ' ')
        i++;
    for (; i < row->size; i++, at += *at != 0) {
        u8 byte = row->bytes[i];
        if ((*at ? *at : ' ') != (byte >= ' ' && byte < 0x7f ? byte : '.'))
            return false;
    }
    return true;
}

/*
 * xxd prints groups of bytes in their order, and U-Boot and xxd -e print numbers, in the same
 * layout. The characters beside them tell which. Without those, xxd's groups are two bytes long.
 */
static bool is_in_order(char *text)
{
    bool usual = false;
    for (char *line = text, *end; line; line = end ? end + 1 : NULL) {
        struct row row = {0};
        if ((end = strchr(line, '\n')))
            *end = 0;
        bool open = read_row(line, &row) && row.may_be_xxd && row.width > 1;
        bool as_numbers = open && shows(&row);
        if (open)
            reverse_words(&row);
        bool in_order = open && shows(&row);
        if (end)
            *end = '\n';
        if (as_numbers != in_order)
            return in_order;
        usual |= open && row.width == 2 && !row.address;
    }
    return usual;
}

static td_error *refuse_address(const struct listing *listing, u64 address)
{
    u64 expected = listing->base + listing->bytes.size;
    return td_fail(TRACEDEC_ERROR_INPUT,
                   "%s:%u: address 0x%" PRIx64 " %s, which end at 0x%" PRIx64
                   "; keep one whole listing of the buffer in the file",
                   listing->name, listing->line, address,
                   address > expected ? "leaves a hole after the lines before it"
                                      : "overlaps the lines before it",
                   expected);
}

/* Repeats the last row up to `size` bytes. */
static td_error *unfold(struct listing *listing, u64 size)
{
    struct td_buffer *bytes = &listing->bytes;
    size_t first = bytes->size - listing->last_size;
    listing->folded = td_add_clamped(listing->folded, size - bytes->size);
    if (listing->folded > TD_MAX_FOLDED_SIZE)
        return td_fail(TRACEDEC_ERROR_INPUT,
                       "%s:%u: the * lines stand for more than %d MiB; give the bytes themselves",
                       listing->name, listing->star_line, TD_MAX_FOLDED_SIZE >> 20);
    if (!td_buffer_reserve(bytes, size - bytes->size))
        return td_no_memory();
    while (bytes->size < size)
        td_put_bytes(bytes, bytes->data + first, td_min(bytes->size - first, size - bytes->size));
    return NULL;
}

static td_error *add_row(struct listing *listing, const struct row *row)
{
    struct td_buffer *bytes = &listing->bytes;
    if (row->is_damaged)
        return td_fail(TRACEDEC_ERROR_INPUT,
                       "%s:%u: \"%.20s\" is not a word of %u hex digits; mend or remove the line",
                       listing->name, listing->line, row->characters, 2 * row->width);
    if (row->size && !row->may_be_xxd && row->width < listing->width)
        return td_fail(TRACEDEC_ERROR_INPUT,
                       "%s:%u: has narrower words than the lines before it; "
                       "if it was cut short, mend or remove it",
                       listing->name, listing->line);
    listing->width = row->width;
    if (!bytes->size)
        listing->base = row->address;
    u64 offset = row->address - listing->base;
    size_t step = listing->last_size;
    bool repeats = listing->star_line && row->address > listing->base && offset > bytes->size &&
                   (offset - bytes->size) % step == 0;
    td_error *error = repeats ? unfold(listing, offset) : NULL;
    if (error)
        return error;
    listing->star_line = 0;
    /* hexdump pads an odd size to a whole word. */
    if (!row->size && listing->last_size > 1 && offset + 1 == bytes->size) {
        step--;
        bytes->size--;
    }
    if (offset != bytes->size)
        return refuse_address(listing, row->address);
    td_put_bytes(bytes, row->bytes, row->size);
    listing->last_size = row->size ?: step;
    return bytes->failed ? td_no_memory() : NULL;
}

/* A terminal's log keeps gdb's colours, and a copy from a web page has no-break spaces. */
static void make_plain(char *text)
{
    char *out = text;
    for (const char *at = text; *at;) {
        if (at[0] == '\033' && at[1] == '[') {
            at += 2 + strspn(at + 2, "0123456789;?");
            at += isalpha((u8)*at) != 0;
        } else if (strncmp(at, "\302\240", 2) == 0) {
            *out++ = ' ';
            at += 2;
        } else {
            *out++ = *at++;
        }
    }
    *out = 0;
}

static td_error *read_listing(struct listing *listing, char *text)
{
    make_plain(text);
    bool in_order = is_in_order(text);
    td_error *error = NULL;
    for (char *line; !error && (line = strsep(&text, "\n"));) {
        struct row row = {0};
        const char *first = skip_blanks(line);
        listing->line++;
        if (*first == '*' && !*skip_blanks(first + 1) && listing->bytes.size)
            listing->star_line = listing->line;
        if (!read_row(line, &row) || (!row.size && !listing->bytes.size))
            continue;
        if (in_order && row.may_be_xxd)
            reverse_words(&row);
        error = add_row(listing, &row);
    }
    if (!error && listing->star_line)
        return td_fail(
            TRACEDEC_ERROR_INPUT,
            "%s:%u: no address follows the *, so the listing is cut short; copy all of it",
            listing->name, listing->star_line);
    return error;
}

td_error *td_raw_read_text(struct td_capture *capture, struct td_file **file)
{
    struct td_buffer text = {0};
    struct listing listing = {.name = capture->name};
    if ((*file)->size > TD_MAX_TEXT_SIZE)
        return td_fail(TRACEDEC_ERROR_INPUT,
                       "%s: is text of more than %d MiB; if it lists a trace buffer, give the "
                       "bytes themselves",
                       capture->name, TD_MAX_TEXT_SIZE >> 20);
    td_error *error = td_file_read_text(*file, TD_MAX_TEXT_SIZE, &text);
    for (size_t i = 0; !error && i < text.size; i++) /* a serial line's log has stray zeros */
        if (!text.data[i])
            text.data[i] = ' ';
    if (!error)
        error = read_listing(&listing, text.data);
    td_buffer_deinit(&text);
    if (!error && listing.bytes.size)
        return td_capture_wrap_file(capture, listing.bytes.data, listing.bytes.size, file);
    td_buffer_deinit(&listing.bytes);
    if (error || td_raw_is_named(capture))
        return error;
    return td_fail(TRACEDEC_ERROR_INPUT,
                   "%s: is not a perf.data file but text, with no lines of an address and hex "
                   "words; give -i a capture, or memory as gdb, OpenOCD, J-Link, U-Boot, xxd or "
                   "hexdump print it",
                   capture->name);
}
