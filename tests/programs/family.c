/* Spends some processor time in each of: its first thread, another, a child, and the vDSO. */
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

static volatile unsigned long total;

static long used_milliseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static KEEP void spin(int reads_clock)
{
    struct timespec time;
    for (long end = used_milliseconds() + 100; used_milliseconds() < end;)
        for (int i = 0; i < 100000; i++)
            total += reads_clock ? (unsigned long)clock_gettime(CLOCK_MONOTONIC_COARSE, &time) : 1;
}

static KEEP void *in_thread(void *arg)
{
    spin(0);
    return arg;
}

static KEEP void in_child(void)
{
    spin(1);
    _exit(0);
}

int main(void)
{
    pthread_t thread;
    if (fork() == 0)
        in_child();
    if (pthread_create(&thread, NULL, in_thread, NULL))
        return 1;
    spin(0);
    return pthread_join(thread, NULL) || wait(NULL) < 0;
}
