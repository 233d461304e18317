/* Tail calls, recursion, a jump table, calls through pointers, and callbacks from the C library. */
#include <stdlib.h>

#include "checkpoint.h"

APART static int leaf(int n)
{
    checkpoint();
    return n + 1;
}

static int (*volatile pointer)(int) = leaf;

APART static int tail_through_pointer(int n)
{
    return pointer(n + 1);
}

APART static int odd(int n);

APART static int even(int n)
{
    return n ? odd(n - 1) : tail_through_pointer(n);
}

APART static int odd(int n)
{
    return n ? even(n - 1) : leaf(n);
}

APART static int tree(int depth)
{
    int sum = depth ? tree(depth - 1) + tree(depth - 1) : even(5);
    checkpoint();
    return sum;
}

APART static int interpret(int n)
{
    switch (n) {
    case 0:
        return leaf(n) + 1;
    case 1:
        return interpret(0) * 3;
    case 2:
        return pointer(n) * 5;
    case 3:
        return interpret(2) ^ interpret(1);
    case 4:
        return even(4);
    case 5:
        return interpret(4) - interpret(3);
    default:
        abort();
    }
}

static int compare(const void *a, const void *b)
{
    checkpoint();
    return *(const int *)a - *(const int *)b;
}

int main(void)
{
    int numbers[] = {3, 1, 4, 2};
    atexit(checkpoint);
    checkpoint();
    tree(2);
    interpret(5);
    qsort(numbers, 4, sizeof(int), compare);
    checkpoint();
    return 0;
}
