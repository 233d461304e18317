/* The progress bar, which appears once the work has taken a second. */
#include <stdio.h>

#include "cli/cli.h"

enum {
    BAR_WIDTH = 30,
};

void progress_init(struct progress *progress)
{
    *progress = (struct progress){.next_time = 1};
    clock_gettime(CLOCK_MONOTONIC, &progress->start);
}

int progress_update(void *arg, uint64_t done, uint64_t total)
{
    static const char bar[] = "##############################";
    struct progress *progress = arg;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double time = (double)(now.tv_sec - progress->start.tv_sec) +
                  (double)(now.tv_nsec - progress->start.tv_nsec) / 1e9;
    if (time < progress->next_time || !total)
        return 0;
    double share = (double)done / (double)total;
    fprintf(stderr, "\r[%-*.*s] %3.0f%% of %.1f MB\033[K", BAR_WIDTH, (int)(share * BAR_WIDTH), bar,
            100 * share, (double)total / 1e6);
    progress->next_time = time + 0.1;
    progress->shown = true;
    return 0;
}

void progress_clear(struct progress *progress)
{
    if (progress->shown)
        fputs("\r\033[K", stderr);
}
