/* Crashes some calls deep, in the way that its argument names. FREESTANDING needs no C library. */
#define KEEP __attribute__((noinline, used))

static volatile int sink;
static int *volatile nowhere;
static int (*volatile nobody)(int);

KEEP static int leaf(int value)
{
    return *nowhere + value;
}

KEEP static int harmless(int value)
{
    return sink += value;
}

KEEP static int overflow(int depth) /* NOLINT(misc-no-recursion) */
{
    volatile char room[200];
    room[0] = (char)depth;
    return sink < 0 ? 0 : overflow(depth + 1) + room[0];
}

#ifndef FREESTANDING
#include <pthread.h>
#include <stdlib.h>

static _Atomic int spinning;

KEEP static void *spin(void *arg)
{
    for (spinning++; sink >= 0;)
        continue;
    return arg;
}

KEEP static void *worker(void *arg)
{
    return spin(arg) ? &spinning : NULL;
}

KEEP static void start_threads(void)
{
    pthread_t thread;
    for (int i = 0; i < 2; i++)
        if (pthread_create(&thread, NULL, worker, NULL) != 0)
            exit(1);
    while (spinning < 2)
        continue;
}
#endif

KEEP static int inner(int how)
{
    harmless(how);
    switch (how) {
    case 'l': /* leaf */
        return leaf(how) + 1;
    case 'n': /* null */
        return nobody(how) + 2;
    case 'o': /* overflow */
        return overflow(0) + 3;
#ifndef FREESTANDING
    case 'a':
        abort();
    case 't': /* threads */
        start_threads();
        return leaf(how) + 4;
#endif
    default: /* body */
        return *nowhere + harmless(5);
    }
}

KEEP static int recurse(int how, int depth) /* NOLINT(misc-no-recursion) */
{
    int result = depth ? recurse(how, depth - 1) : inner(how);
    return harmless(result) + sink;
}

KEEP static int outer(int how)
{
    return recurse(how, 4) + sink;
}

#ifdef FREESTANDING
KEEP void _start(void) /* NOLINT(bugprone-reserved-identifier) */
{
    sink = outer(FREESTANDING);
}
#else
int main(int count, char **arguments)
{
    return outer(count > 1 ? *arguments[1] : 'b') + sink;
}
#endif
