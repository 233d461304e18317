/* Statements of many shapes, whose counts are compared with gcov's. */
#include "covered.h"

#include <setjmp.h>
#include <stdlib.h>

#include "checkpoint.h"

static volatile int total;
static volatile int rounds = 20;
static jmp_buf escape;

APART static int fib(int n)
{
    return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

APART static void choose(int n)
{
    switch (n % 7) {
    case 0:
        total += 3;
        break;
    case 1:
        total ^= 5;
        /* fall through */
    case 2:
        total -= 2;
        break;
    case 3:
        total *= 3;
        break;
    case 4:
        total /= 2;
        break;
    case -1:
        total = spare(n);
        break;
    default:
        total %= 100;
    }
}

APART static void loops(int n)
{
    /* clang-format off */
    for (int i = 0; i < n; i++) total += i;
    for (int i = 0; i < 3; i++) for (int j = 0; j < n; j++) total -= j;
    /* clang-format on */
    while (n > 0) {
        n -= 3;
        if (n % 4 == 0)
            continue;
        if (n == 5 && total != 12345)
            break;
        total++;
    }
    do {
        total += magnitude(n - 9);
    } while (++n < 12);
}

APART static void leave(int n)
{
    if (n % 8 == 3)
        longjmp(escape, 1);
    total++;
}

APART static void attempt(int n)
{
    if (setjmp(escape))
        return;
    leave(n);
    total--;
}

APART static void stop(void)
{
    if (rounds)
        exit(0);
}

int main(void)
{
    for (int i = 0; i < rounds; i++) {
        choose(i);
        attempt(i);
        total += clamp(i, 14) + fib(i % 6);
        if (rounds < 0)
            total = spare(i);
    }
    loops(rounds);
    loops(rounds / 2);
    stop();
    total = 0;
    return total;
}
