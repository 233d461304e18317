#include "pipeline/printer.h"

#include <errno.h>

enum {
    JOB_RECORDS = 2048,
    SLICE_RECORDS = 256,
    JOBS_PER_WORKER = 4,
};

static td_error *error_for(int problem)
{
    if (!problem)
        return NULL;
    if (problem == ENOMEM)
        return td_no_memory();
    return td_fail(TRACEDEC_ERROR_OUTPUT, "cannot write the output: %s", strerror(problem));
}

static int write_text(int fd, struct td_buffer *text)
{
    int problem = text->failed ? ENOMEM : td_write_all(fd, text->data, text->size);
    text->size = 0;
    return problem;
}

td_error *td_write_text(int fd, struct td_buffer *text)
{
    return error_for(write_text(fd, text));
}

/* Only the job whose turn it is calls this. */
static void write_out(struct td_printer *printer, struct td_buffer *text)
{
    if (!printer->problem)
        printer->problem = write_text(printer->fd, text);
    text->size = 0;
}

static void release_parts(struct td_print_job *job)
{
    td_each (part, &job->parts)
        td_part_release(*part);
    job->parts.count = job->batches.count = job->records = 0;
}

static struct td_page *take_page(struct td_printer *printer, unsigned worker)
{
    struct td_page *best = NULL;
    td_lock_briefly(&printer->lock);
    for (struct td_page *page = printer->pages; page < printer->pages + printer->ring_size;
         page++) {
        if (page->is_taken)
            continue;
        best = page;
        if (!page->worker || page->worker == 1 + worker)
            break;
    }
    best->worker = 1 + worker;
    best->is_taken = true;
    pthread_mutex_unlock(&printer->lock);
    return best;
}

/* Writes the job's text if it is its turn, and then that of the jobs which were waiting for it. */
static void hand_in(struct td_printer *printer, struct td_print_job *job, struct td_page *page)
{
    td_lock_briefly(&printer->lock);
    job->page = page;
    while (job->page && job->number == printer->written) {
        pthread_mutex_unlock(&printer->lock);
        write_out(printer, &job->page->text);
        td_lock_briefly(&printer->lock);
        job->page->is_taken = false;
        job->page = NULL;
        job = &printer->jobs[++printer->written % printer->ring_size];
    }
    pthread_mutex_unlock(&printer->lock);
}

/* Moves past a slice of a batch. False if it was the last; a batch without records has one. */
static bool next_slice(struct td_batch *slice, u32 *left)
{
    *left -= slice->count;
    if (*left)
        slice->records += slice->count;
    return *left;
}

static void render(struct td_task *task, unsigned worker)
{
    struct td_print_job *job = (struct td_print_job *)task;
    struct td_printer *printer = job->printer;
    struct td_page *page = take_page(printer, worker);
    struct td_buffer text = page->text; /* a copy, as its neighbours share its line */
    td_each (batch, &job->batches) {
        struct td_batch slice = *batch;
        u32 left = batch->count;
        do {
            slice.count = (u32)td_min(left, SLICE_RECORDS);
            printer->sink->type->render(printer->sink, &slice, &text);
            if (text.size >= TD_WRITE_SIZE && printer->written == job->number)
                write_out(printer, &text);
        } while (next_slice(&slice, &left));
    }
    release_parts(job);
    page->text = text;
    hand_in(printer, job, page);
}

td_error *td_printer_init(struct td_printer *printer, struct td_pool *pool,
                          const struct td_sink *sink, int fd)
{
    *printer = (struct td_printer){
        .pool = pool,
        .sink = sink,
        .fd = fd,
        .ring_size = pool->size > 1 ? JOBS_PER_WORKER * pool->size : 1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    printer->jobs = calloc(printer->ring_size, sizeof(*printer->jobs));
    printer->pages = calloc(printer->ring_size, sizeof(*printer->pages));
    return printer->jobs && printer->pages ? NULL : td_no_memory();
}

void td_printer_deinit(struct td_printer *printer)
{
    for (size_t i = 0; printer->jobs && i < printer->ring_size; i++) {
        struct td_print_job *job = &printer->jobs[i];
        release_parts(job);
        free(job->parts.items);
        free(job->batches.items);
    }
    for (size_t i = 0; printer->pages && i < printer->ring_size; i++)
        td_buffer_deinit(&printer->pages[i].text);
    free(printer->jobs);
    free(printer->pages);
    pthread_mutex_destroy(&printer->lock);
}

/* Sends off the job that is being filled, and waits until the next one's place is free. */
static void submit(struct td_printer *printer)
{
    struct td_print_job *job = &printer->jobs[printer->submitted % printer->ring_size];
    job->task.run = render;
    job->printer = printer;
    job->number = printer->submitted++;
    td_pool_submit(printer->pool, &job->task, true);
    if (printer->submitted >= printer->ring_size)
        td_pool_wait(printer->pool, &printer->written, printer->submitted - printer->ring_size + 1);
}

td_error *td_printer_add(struct td_printer *printer, const struct td_batch *batch,
                         struct td_part *part)
{
    struct td_batch slice = *batch;
    u32 left = batch->count;
    do {
        struct td_print_job *job = &printer->jobs[printer->submitted % printer->ring_size];
        slice.count = (u32)td_min(left, JOB_RECORDS - job->records);
        if (!job->parts.count || *td_last(&job->parts) != part) {
            if (!td_push(&job->parts, part))
                return td_no_memory();
            part->references++;
        }
        if (!td_push(&job->batches, slice))
            return td_no_memory();
        job->records += td_max(slice.count, 1);
        if (job->records == JOB_RECORDS)
            submit(printer);
    } while (next_slice(&slice, &left));
    return error_for(printer->problem);
}

td_error *td_printer_flush(struct td_printer *printer)
{
    if (printer->jobs[printer->submitted % printer->ring_size].records)
        submit(printer);
    td_pool_wait(printer->pool, &printer->written, printer->submitted);
    return error_for(printer->problem);
}
