/* Known counts, for profiles: 1,000 calls of often, 100 of seldom, none of never. */
#include "checkpoint.h"

static volatile int sum;

APART void often(int i)
{
    sum += i;
}

APART void seldom(int i)
{
    sum -= i;
}

APART void never(int i)
{
    sum *= i;
}

APART void work(int count)
{
    for (int i = 0; i < count; i++) {
        if (__builtin_expect(i % 10 == 0, 1)) /* wrong, so that the call ends a block in line */
            seldom(i);
        often(i);
        if (sum == -1)
            never(i);
    }
}

int main(int count, UNUSED char **arguments)
{
    checkpoint();
    work(999 + count);
    return 0;
}
