/* Holds up its recorder while it fills the ring of one CPU, and then ends on a second. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int move_to(const char *cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(strtoul(cpu, NULL, 10), &set);
    return sched_setaffinity(0, sizeof(set), &set);
}

int main(int count, char **arguments)
{
    if (count != 3 || move_to(arguments[1]) != 0)
        return 1;
    kill(getppid(), SIGSTOP);
    while (clock() < CLOCKS_PER_SEC / 5)
        for (volatile int i = 0; i < 100000; i++)
            continue;
    int failed = move_to(arguments[2]);
    kill(getppid(), SIGCONT);
    return failed != 0;
}
