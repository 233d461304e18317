/* longjmp: out of three frames, and to the middle of a recursion. */
#include <setjmp.h>

#include "checkpoint.h"

static jmp_buf target;

APART static void fall(int depth)
{
    if (depth)
        fall(depth - 1);
    else if (depth == 0)
        longjmp(target, 1);
    STAY();
}

APART static void recurse(int depth)
{
    if (depth == 3 && setjmp(target)) {
        checkpoint();
        return;
    }
    if (depth)
        recurse(depth - 1);
    else
        fall(0);
    checkpoint();
}

int main(void)
{
    for (volatile int i = 0; i < 100; i++) {
        if (!setjmp(target))
            fall(2);
        if (i % 33 == 0)
            checkpoint();
    }
    recurse(5);
    checkpoint();
    return 0;
}
