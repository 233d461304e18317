/* A scheduler and two coroutines, which yield through one function from different depths. */
#include <ucontext.h>

#include "checkpoint.h"

enum {
    ROUNDS = 20
};

static ucontext_t scheduler, contexts[2];
static char stacks[2][1 << 16];
static int current, turn;

APART static void sometimes_check(void)
{
    if (turn < 3 || turn >= ROUNDS - 1)
        checkpoint();
}

APART static void yield(void)
{
    swapcontext(&contexts[current], &scheduler);
    STAY();
}

APART static void descend(int depth)
{
    if (depth)
        descend(depth - 1);
    else
        yield();
    sometimes_check();
    STAY();
}

static void deep(void)
{
    while (turn < ROUNDS)
        descend(2);
}

static void shallow(void)
{
    while (turn < ROUNDS) {
        sometimes_check();
        yield();
    }
}

APART static void resume(int index)
{
    current = index;
    swapcontext(&scheduler, &contexts[index]);
    sometimes_check();
    STAY();
}

int main(void)
{
    for (int i = 0; i < 2; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof(stacks[i])};
        contexts[i].uc_link = &scheduler;
        makecontext(&contexts[i], i ? shallow : deep, 0);
    }
    for (turn = 0; turn <= ROUNDS; turn++) {
        resume(0);
        resume(1);
    }
    checkpoint();
    return 0;
}
