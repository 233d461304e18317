/* What the parts of the tracedec command share. They use the library through its header alone. */
#ifndef CLI_H
#define CLI_H

#include <stdbool.h>
#include <time.h>
#include <tracedec.h>

enum {
    EXIT_NEGATIVE = 1, /* nothing was decoded, or the paths differ */
    EXIT_TROUBLE = 2,
    EXIT_OPEN = 3,
};

/* arguments.c */

struct arguments {
    const char *output; /* the file of -o, or NULL */
    char **command;     /* what follows "--", or NULL */
    bool quiet;
    bool verbose;
};

/* Gives the library's options to the session. Returns -1 to go on, or an exit status. */
int parse_arguments(int argc, char **argv, struct tracedec_session *session,
                    struct arguments *arguments);

/* Prints an error's message, destroys it, and returns the exit status. */
int complain(struct tracedec_error *error);

/* output.c */

/* A file that takes the place of the one at `path` only when it is whole. */
struct output {
    int fd;
    char *path;
    char *temporary;
};

/* A NULL path is standard output. These print a message and return false if they fail. */
bool output_open(struct output *output, const char *path);
bool output_close(struct output *output, bool keep);
bool cannot_write(const char *path);

/* record.c */

/* Returns -1 to go on, or an exit status. */
int record(struct tracedec_session *session, char **command);

/* progress.c */

struct progress {
    struct timespec start;
    double next_time; /* in seconds from the start */
    bool shown;
};

void progress_init(struct progress *progress);
int progress_update(void *arg, uint64_t done, uint64_t total);
void progress_clear(struct progress *progress);

#endif
