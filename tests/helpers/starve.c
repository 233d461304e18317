/*
 * Linked into a program, this runs it once for each of its allocations, and fails that one. The
 * libraries' allocations count too. Afterwards the program runs as usual.
 *
 * A starved run must end as the fed one does, or say that memory ran out, and it must hold no more
 * at its end. Each that does not adds a line to the file $STARVE_REPORT, and a last line counts
 * the runs, those that ended otherwise than the fed one, and the allocations. $STARVE_FOR_GOOD
 * fails all later allocations too. With $STARVE_SEEN, a file that many runs share, each path of
 * calls to the allocator is starved only once.
 */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/common.h"
#include "tests/helpers/starve.h"

enum {
    MAX_ALLOCATIONS = 1 << 20,
    PATH_DEPTH = 12,
    SEEN_BITS = 24,
    SECONDS = 60,
    SANITIZER_STATUS = 99,
};

/* What a run leaves for its parent. */
struct ledger {
    atomic_size_t allocations;
    i64 held; /* at its end */
    bool has_ended;
    void *path[PATH_DEPTH]; /* to the latest allocation that failed */
    void *first_path[PATH_DEPTH];
    bool is_wanted[MAX_ALLOCATIONS];
};

struct outcome {
    int status;
    i64 held;
    u64 output, messages; /* hashed */
    char last_words[1024];
};

_Thread_local int starve_exempt;

static struct ledger *ledger;
static u8 *seen;
static pid_t runner;
static size_t doomed; /* counts from 1; 0 in the fed run */
static bool for_good;
static _Atomic i64 blocks, mapped;

/* For what is called while AddressSanitizer starts, before it can check anything. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))

/* AddressSanitizer's allocator if it is there, or else glibc's. */
#define ALLOCATOR(type, name, ...)                                                                 \
    type libc_##name(__VA_ARGS__) __asm__("__libc_" #name);                                        \
    type asan_##name(__VA_ARGS__) __asm__("__interceptor_" #name) __attribute__((weak))
#define NEXT(name) (asan_##name ? asan_##name : libc_##name)
ALLOCATOR(void *, malloc, size_t);
ALLOCATOR(void *, calloc, size_t, size_t);
ALLOCATOR(void *, realloc, void *, size_t);
ALLOCATOR(void *, memalign, size_t, size_t);
ALLOCATOR(void, free, void *);
size_t asan_bytes(void) __asm__("__sanitizer_get_current_allocated_bytes") __attribute__((weak));

/* LeakSanitizer passes over what the loader allocates only if that calls it directly. */
const char *suppressions(void) __asm__("__lsan_default_suppressions");
const char *suppressions(void)
{
    return "leak:ld-linux\n";
}

static u64 offset_of(void *address, const char **file)
{
    Dl_info info;
    bool known = address && dladdr(address, &info);
    *file = known ? td_base_name(info.dli_fname) : NULL;
    return known ? (u64)((char *)address - (char *)info.dli_fbase - 1) : 0;
}

static bool is_new_path(void)
{
    void *path[PATH_DEPTH / 2 + 1] = {0};
    backtrace(path, td_count_of(path));
    u64 hash = 0;
    for (size_t i = 0; i < td_count_of(path); i++) /* where a page lies differs between runs */
        hash = td_mix(hash, (uintptr_t)path[i] % 4096);
    return !__atomic_exchange_n(&seen[hash >> (64 - SEEN_BITS)], 1, __ATOMIC_RELAXED);
}

/* A path starts with AddressSanitizer's backtrace() if it is there, fails() and the allocator. */
EARLY static size_t first_caller(void)
{
    return asan_bytes ? 3 : 2;
}

/* False if no part of the program asked, as when AddressSanitizer starts a thread. */
EARLY TD_INLINE bool note_path(void)
{
    void *path[64] = {0};
    backtrace(path, td_count_of(path));
    bool is_programs = false;
    const char *file;
    for (size_t i = first_caller(); i < td_count_of(path) && !is_programs; i++)
        is_programs = offset_of(path[i], &file) && !td_has_prefix(file, "lib");
    if (is_programs)
        memcpy(ledger->path, path, sizeof(ledger->path));
    if (is_programs && !ledger->first_path[0])
        memcpy(ledger->first_path, path, sizeof(ledger->path));
    return is_programs;
}

EARLY static __attribute__((noinline)) bool fails(void)
{
    if (!runner || starve_exempt || getpid() != runner)
        return false;
    size_t number = ++ledger->allocations;
    starve_exempt++;
    if (!doomed && number < MAX_ALLOCATIONS)
        ledger->is_wanted[number] = !seen || is_new_path();
    bool is_doomed = doomed && (number == doomed || (number > doomed && for_good));
    is_doomed = is_doomed && note_path();
    starve_exempt--;
    errno = is_doomed ? ENOMEM : errno;
    return is_doomed;
}

EARLY static void *counted(void *block)
{
    blocks += block != NULL;
    return block;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EARLY void *malloc(size_t size)
{
    return fails() ? NULL : counted(NEXT(malloc)(size));
}

EARLY void *calloc(size_t count, size_t size)
{
    return fails() ? NULL : counted(NEXT(calloc)(count, size));
}

EARLY void *realloc(void *block, size_t size)
{
    if (fails())
        return NULL;
    blocks -= block && !size;
    return block ? NEXT(realloc)(block, size) : counted(NEXT(malloc)(size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return fails() ? NULL : counted(NEXT(memalign)(alignment, size));
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
    void *made = aligned_alloc(alignment, size);
    *block = made ?: *block;
    return made ? 0 : ENOMEM;
}

EARLY void free(void *block)
{
    blocks -= block != NULL;
    NEXT(free)(block);
}

static i64 pages_in(size_t size)
{
    return (i64)((size + (size_t)getpagesize() - 1) / (size_t)getpagesize());
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    __typeof__(mmap) *next = dlsym(RTLD_NEXT, "mmap64");
    void *made = fails() ? MAP_FAILED : next(address, size, protection, flags, fd, offset);
    mapped += made == MAP_FAILED || (flags & MAP_FIXED) ? 0 : pages_in(size);
    return made;
}

int munmap(void *address, size_t size)
{
    __typeof__(munmap) *next = dlsym(RTLD_NEXT, "munmap");
    int result = next(address, size);
    mapped -= result ? 0 : pages_in(size);
    return result;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* An arena or a map seldom needs more memory, but any call may be the one that does. */
#define WRAP(type, name, parameters, arguments)                                                    \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type starved_##name parameters __asm__("__wrap_" #name);                                       \
    type starved_##name parameters                                                                 \
    {                                                                                              \
        return fails() ? (type)0 : real_##name arguments;                                          \
    }
WRAP(void *, td_arena_alloc, (void *arena, size_t size), (arena, size))
WRAP(void *, td_arena_alloc_lines, (void *arena, size_t size), (arena, size))
WRAP(void *, td_arena_copy, (void *arena, const void *bytes, size_t size), (arena, bytes, size))
WRAP(bool, td_map_add, (void *map, u64 key, void *value), (map, key, value))

/* Ends a run before LeakSanitizer, whose check takes longer than all the rest. */
static void take_stock(int status, void *arg)
{
    (void)arg;
    if (getpid() != runner)
        return;
    ledger->held = (asan_bytes ? (i64)asan_bytes() : blocks) + mapped;
    for (int fd = STDERR_FILENO + 1; fd < 64; fd++)
        ledger->held += fcntl(fd, F_GETFD) >= 0;
    ledger->has_ended = true;
    fflush(stdout);
    _exit(status);
}

static u64 hash_of(int fd)
{
    u64 hash = 0;
    u8 bytes[1 << 16];
    off_t at = 0;
    for (ssize_t size; (size = pread(fd, bytes, sizeof(bytes), at)) > 0; at += size)
        for (ssize_t i = 0; i < size; i++)
            hash = td_mix(hash, bytes[i]);
    return hash;
}

/* Returns true in the child, which goes on into main(). */
static bool run(size_t number, struct outcome *outcome)
{
    int out = memfd_create("output", MFD_CLOEXEC);
    int err = memfd_create("messages", MFD_CLOEXEC);
    memset(ledger, 0, offsetof(struct ledger, is_wanted));
    pid_t child = fork();
    if (out < 0 || err < 0 || child < 0)
        abort();
    if (!child) {
        static char buffer[BUFSIZ];
        dup2(out, STDOUT_FILENO);
        dup2(err, STDERR_FILENO);
        setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
        on_exit(take_stock, NULL);
        alarm(SECONDS);
        doomed = number;
        runner = getpid();
        return true;
    }
    *outcome = (struct outcome){0};
    wait4(child, &outcome->status, 0, NULL);
    outcome->held = ledger->held;
    outcome->output = hash_of(out);
    outcome->messages = hash_of(err);
    off_t size = lseek(err, 0, SEEK_END);
    off_t room = sizeof(outcome->last_words) - 1;
    if (pread(err, outcome->last_words, (size_t)room, size > room ? size - room : 0) < 0)
        abort();
    for (char *at = outcome->last_words; (at = strpbrk(at, "\n\t"));)
        *at = ' ';
    close(out);
    close(err);
    lseek(STDIN_FILENO, 0, SEEK_SET);
    return false;
}

static const char *fault_of(const struct outcome *starved, const struct outcome *fed)
{
    if (!ledger->has_ended || WEXITSTATUS(starved->status) == SANITIZER_STATUS)
        return "crash";
    if (starved->held > fed->held)
        return "leak";
    if (starved->status == fed->status && starved->output == fed->output &&
        starved->messages == fed->messages)
        return NULL;
    bool is_told = strstr(starved->last_words, "out of memory") ||
                   strstr(starved->last_words, strerror(ENOMEM));
    return is_told ? NULL : "silence";
}

static void report(int fd, const char *fault, const struct outcome *starved, char **argv)
{
    char line[4096];
    FILE *text = fmemopen(line, sizeof(line), "w");
    fprintf(text, "%s\t%#x\t", fault, starved->status);
    const char *file;
    /* A crash follows the latest failure, and a leak is blamed on the first. */
    void **path = strcmp(fault, "leak") == 0 ? ledger->first_path : ledger->path;
    for (size_t i = first_caller(); i < PATH_DEPTH; i++) {
        u64 offset = offset_of(path[i], &file);
        if (file)
            fprintf(text, "%s+%#llx ", file, (unsigned long long)offset);
    }
    fprintf(text, "\t%s\t", starved->last_words);
    for (char **word = argv + 1; *word; word++)
        fprintf(text, "%s ", *word);
    fclose(text);
    dprintf(fd, "%.*s\n", (int)sizeof(line), line);
}

static void *share(int fd, size_t size)
{
    if (ftruncate(fd, (off_t)size) != 0)
        abort();
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return memory;
}

static __attribute__((constructor)) void starve(int argc, char **argv)
{
    (void)argc;
    struct stat input;
    const char *path = getenv("STARVE_REPORT");
    if (!path || fstat(STDIN_FILENO, &input) != 0 || S_ISFIFO(input.st_mode))
        return; /* a pipe can be read only once */
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    ledger = share(memfd_create("ledger", 0), sizeof(*ledger));
    backtrace(ledger->path, 1); /* loads the unwinder */
    for_good = getenv("STARVE_FOR_GOOD");
    if ((path = getenv("STARVE_SEEN")))
        seen = share(open(path, O_RDWR | O_CREAT, 0666), 1 << SEEN_BITS);

    struct outcome fed;
    struct outcome starved;
    if (run(0, &fed))
        return;
    size_t runs = 0;
    size_t refusals = 0;
    size_t count = td_min(ledger->allocations, MAX_ALLOCATIONS - 1);
    for (size_t number = 1; number <= count; number++) {
        if (!ledger->is_wanted[number])
            continue;
        if (run(number, &starved))
            return;
        const char *fault = fault_of(&starved, &fed);
        if (fault)
            report(fd, fault, &starved, argv);
        runs++;
        refusals += starved.status != fed.status;
    }
    dprintf(fd, "runs\t%zu\t%zu\t%zu\n", runs, refusals, count);
    close(fd);
}
