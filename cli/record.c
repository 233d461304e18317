/* Runs the command after "--". */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "cli/cli.h"

static void carry_on(int number)
{
    (void)number;
}

int record(struct tracedec_session *session, char **command)
{
    /* Ctrl-C is for the command. Unlike an ignored signal, a caught one is reset by its exec. */
    static const int signals[] = {SIGINT, SIGPIPE, SIGXFSZ};
    void (*before[sizeof(signals) / sizeof(*signals)])(int);
    for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++)
        before[i] = signal(signals[i], carry_on);
    if (before[0] == SIG_IGN)
        signal(SIGINT, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    int status;
    struct tracedec_error *error = tracedec_session_record_command(session, command, &status);
    for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++)
        signal(signals[i], before[i]);
    if (error)
        return complain(error);
    if (WIFSIGNALED(status))
        fprintf(stderr, "tracedec: the command was ended by signal %d (%s)\n", WTERMSIG(status),
                strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status))
        fprintf(stderr, "tracedec: the command exited with status %d\n", WEXITSTATUS(status));
    return -1;
}
