/* Crashes in code that no call leads to: a signal handler, a coroutine or the lazy binder. */
#include <link.h>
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
    if (count > 1 && *arguments[1] == 'b')
        for (ElfW(Dyn) *entry = _r_debug.r_map->l_ld; entry->d_tag; entry++)
            if (entry->d_tag == DT_SYMTAB) /* which the binder reads for the next call */
                entry->d_un.d_ptr = 0;
    sigaltstack(&stack, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    return raise(SIGUSR1);
}
