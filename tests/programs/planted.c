/* Crashes in a function that nothing called: a signal handler on its own stack, or a coroutine. */
#include <signal.h>
#include <ucontext.h>

static int *volatile nowhere;
static char room[1 << 16];

static void handler(int number)
{
    *nowhere = number;
}

static void coroutine(void)
{
    *nowhere = 0;
}

int main(int count, char **arguments)
{
    stack_t stack = {.ss_sp = room, .ss_size = sizeof(room)};
    if (count > 1 && *arguments[1] == 'c') {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = stack;
        makecontext(&context, coroutine, 0);
        return setcontext(&context);
    }
    sigaltstack(&stack, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    return raise(SIGUSR1);
}
