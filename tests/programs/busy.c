/* Spends its time in recursion, leaves, the C library and the kernel, on two threads. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

static volatile unsigned long total;

static KEEP unsigned long leaf(unsigned long value)
{
    for (int i = 0; i < 20; i++)
        value = value * 31 + 7;
    return value;
}

static KEEP unsigned long recurse(unsigned depth)
{
    if (!depth)
        return leaf(total);
    unsigned long below = recurse(depth - 1);
    total += below;
    return leaf(below) + 1;
}

static KEEP int compare(const void *a, const void *b)
{
    total += leaf(total);
    return *(const int *)a - *(const int *)b;
}

static KEEP void use_libraries(unsigned seed)
{
    int numbers[32];
    char text[64];
    struct timespec now;
    for (int i = 0; i < 32; i++)
        numbers[i] = (int)(leaf(seed + i) % 1000);
    qsort(numbers, 32, sizeof(*numbers), compare);
    total += (unsigned long)snprintf(text, sizeof(text), "%g", numbers[7] / 7.0);
    total += (unsigned long)(clock_gettime(CLOCK_MONOTONIC, &now) + getppid());
}

static KEEP void *work(void *rounds)
{
    for (unsigned i = 0; i < *(unsigned *)rounds; i++) {
        total += recurse(i % 40);
        use_libraries(i);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    unsigned rounds = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 1;
    pthread_t other;
    if (pthread_create(&other, NULL, work, &rounds))
        return 1;
    work(&rounds);
    return pthread_join(other, NULL);
}
