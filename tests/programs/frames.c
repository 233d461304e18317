/* Frames of many shapes, with no C library, for a test that stops at every instruction. */
#define APART __attribute__((noinline))

static volatile int sink;

APART int leaf(int n)
{
    return n * 3 + sink;
}

APART int roomy_leaf(int n)
{
    volatile int room[80];
    room[n & 63] = n;
    return room[n & 63];
}

APART int early_exit(int n)
{
    if (__builtin_expect(n < 1, 1))
        return 0;
    return leaf(n) + leaf(n + 1) + n;
}

APART int recursive(int n) /* NOLINT(misc-no-recursion) */
{
    sink = n ? recursive(n - 1) : 0;
    return n + sink;
}

APART int growing(int n)
{
    volatile char *room = __builtin_alloca((unsigned)n + 16);
    room[0] = 1;
    return leaf(room[0]) + room[0];
}

APART int large(int n)
{
    volatile char room[5000];
    room[n] = 1;
    return roomy_leaf(n) + room[n];
}

APART int aligned(int n)
{
    volatile int value __attribute__((aligned(64))) = n;
    return early_exit(value) + value;
}

APART int tail(int n)
{
    return growing(leaf(n));
}

APART void finish(void)
{
    __builtin_trap();
}

APART int top(void)
{
    sink = early_exit(sink) + early_exit(2) + recursive(2);
    sink = large(sink & 7) + aligned(sink & 1);
    sink = tail(sink & 1) & 7;
    return sink;
}

/* The outermost frame, as a C library has it. */
__asm__(".text\n.globl _start\n.type _start, %function\n"
#if defined(__x86_64__)
        "_start: .cfi_startproc\n.cfi_undefined rip\nxor %ebp, %ebp\ncall top\ncall finish\n"
#elif defined(__aarch64__)
        "_start: .cfi_startproc\n.cfi_undefined x30\nmov x29, #0\nbl top\nbl finish\n"
#else
        ".arm\n_start: .cfi_startproc\n.cfi_undefined lr\nmov fp, #0\nbl top\nbl finish\n"
#endif
        ".cfi_endproc\n.size _start, . - _start\n");
