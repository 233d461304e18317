/* Handlers that return, nest, follow one another, move the return, and leave by siglongjmp. */
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

#include "checkpoint.h"

#ifdef __aarch64__
#define TRAP "udf #0; .rept 7; nop; .endr"
#define PC(context) (context)->uc_mcontext.pc
#else
#define TRAP "ud2; .rept 30; nop; .endr"
#define PC(context) (context)->uc_mcontext.gregs[REG_RIP]
#endif

#ifndef DISTANCE
#define DISTANCE 32
#endif

static sigjmp_buf target;

APART static void send(int number)
{
    kill(getpid(), number);
    STAY();
}

static void plain(UNUSED int number)
{
    checkpoint();
    STAY();
}

static void nest(UNUSED int number)
{
    send(SIGUSR1);
    checkpoint();
    STAY();
}

/* The signal is blocked until this returns, so the next handler starts from sigreturn. */
static void repeat(int number)
{
    static int count;
    if (++count < 3)
        send(number);
    checkpoint();
    STAY();
}

static void escape(UNUSED int number)
{
    siglongjmp(target, 1);
}

static void skip(UNUSED int number, UNUSED siginfo_t *info, void *context)
{
    checkpoint();
    PC((ucontext_t *)context) += DISTANCE;
}

APART static void trap(void)
{
    __asm__ volatile(TRAP);
    checkpoint();
    STAY();
}

int main(void)
{
    signal(SIGUSR1, plain);
    signal(SIGUSR2, nest);
    signal(SIGHUP, repeat);
    signal(SIGINT, escape);
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip, .sa_flags = SA_SIGINFO}, NULL);
    send(SIGUSR1);
    checkpoint();
    send(SIGUSR2);
    checkpoint();
    send(SIGHUP);
    checkpoint();
    trap();
    for (volatile int i = 0; i < 20; i++) {
        if (!sigsetjmp(target, 1))
            send(SIGINT);
        if (i % 6 == 0)
            checkpoint();
    }
    return 0;
}
