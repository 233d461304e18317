/* Has the workers render batches with a sink, and writes their text in order. */
#ifndef TD_PRINTER_H
#define TD_PRINTER_H

#include "pipeline/parts.h"
#include "sinks/sink.h"

/* Room for a job's text. A worker takes one that it had before, which is still in its cache. */
struct td_page {
    struct td_buffer text;
    unsigned worker; /* 1 + the last to have it, or 0 */
    bool is_taken;
};

struct td_print_job {
    struct td_task task;
    struct td_printer *printer;
    size_t number;
    TD_VECTOR(struct td_batch) batches;
    TD_VECTOR(struct td_part *) parts;
    size_t records;
    struct td_page *page; /* set while it waits for an earlier job to be written */
};

struct td_printer {
    struct td_pool *pool;
    const struct td_sink *sink;
    int fd;
    struct td_print_job *jobs; /* a ring */
    size_t ring_size;
    size_t submitted;
    atomic_size_t written;
    atomic_int problem; /* an errno value */
    pthread_mutex_t lock;
    struct td_page *pages; /* as many as jobs */
};

td_error *td_printer_init(struct td_printer *printer, struct td_pool *pool,
                          const struct td_sink *sink, int fd);
/* The pool must have stopped. */
void td_printer_deinit(struct td_printer *printer);

/* The batch's records lie in `part`, which is kept until they are rendered. */
td_error *td_printer_add(struct td_printer *printer, const struct td_batch *batch,
                         struct td_part *part);
/* Waits until all is written. */
td_error *td_printer_flush(struct td_printer *printer);

/* Writes and empties a buffer. */
td_error *td_write_text(int fd, struct td_buffer *text);

#define TD_WRITE_SIZE                                                                              \
    (48 << 10) /* a write just over a pipe's 64 KiB is much slower than one under */

#endif
