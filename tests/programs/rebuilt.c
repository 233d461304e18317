/* MOVED and EXTRA make other builds of it. ODD in the environment changes one branch. */
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

volatile size_t total;

#ifdef MOVED
APART void unused(void)
{
    for (int i = 0; i < 100; i++)
        total *= total;
}
#endif

APART void add(size_t amount)
{
    total += amount;
}

APART void measure(const char *word, int is_odd)
{
    if (is_odd)
        total ^= 1;
    add(strlen(word));
#ifdef EXTRA
    add(0);
#endif
}

APART void work(const char *word, int odd)
{
    for (int i = 0; i < 4; i++)
        measure(word, i == odd);
}

int main(int count, char **words)
{
    work(words[count - 1], getenv("ODD") ? 2 : -1);
    return 0;
}
