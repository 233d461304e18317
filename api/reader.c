/* The public readers. */
#include "pipeline/reader.h"

#include "api/batch.h"
#include "api/session.h"

struct tracedec_reader {
    struct tracedec_session *session;
    struct td_capture capture;
    struct td_reader *reader;
    bool has_failed;
    struct td_public_batch public;
};

static void destroy(struct tracedec_reader *self)
{
    td_reader_destroy(self->reader);
    td_capture_deinit(&self->capture);
    free(self);
}

td_error *tracedec_reader_open(struct tracedec_session *session, uint32_t flags,
                               struct tracedec_reader **opened)
{
    const struct td_options *options = &session->options;
    *opened = NULL;
    if (options->inputs.count > 1 || (flags & ~(u32)(TRACEDEC_READ_STACKS | TRACEDEC_READ_EVENTS)))
        return td_fail(TRACEDEC_ERROR_USAGE,
                       "a reader takes one input, and the flags of this version");
    struct tracedec_reader *self = calloc(1, sizeof(*self));
    if (!self)
        return td_no_memory();
    self->session = session;
    td_session_begin_run(session);
    struct td_reader_config config = {
        .capture = &self->capture,
        .report = &session->report,
        .needs =
            TD_NEEDS_INDEX | TD_NEEDS_CYCLES | (flags & TRACEDEC_READ_STACKS ? TD_NEEDS_STACKS : 0),
        .letters = flags & TRACEDEC_READ_EVENTS ? TD_EVENT_LETTERS : 0,
        .jobs = options->decoding.jobs,
        .progress = session->progress,
        .progress_arg = session->progress_arg,
    };
    td_error *error = td_session_open_input(session, &options->sink, 0, NULL, &self->capture);
    if (!error && self->capture.golden)
        error = td_fail(TRACEDEC_ERROR_USAGE, "%s: is a golden trace, and no capture",
                        self->capture.name);
    error = error ?: td_reader_create(&config, &self->reader) ?: td_reader_start(self->reader);
    if (error) {
        destroy(self);
        return error;
    }
    self->reader->pull.sifter.most = TD_PUBLIC_RECORDS;
    *opened = self;
    return NULL;
}

td_error *tracedec_reader_close(struct tracedec_reader *self)
{
    if (!self)
        return NULL;
    struct tracedec_session *session = self->session;
    td_error *error = td_reader_stop(self->reader, NULL);
    if (!error && !td_report_end_input(&session->report, &self->capture))
        error = td_no_memory();
    if (!error && !self->has_failed && session->report.any_decoded)
        td_session_has_result(session);
    destroy(self);
    return error;
}

static td_error *check(const struct tracedec_reader *self)
{
    return self->has_failed ? td_fail(TRACEDEC_ERROR_USAGE, "the reader has failed; close it")
                            : NULL;
}

td_error *tracedec_reader_next(struct tracedec_reader *self, const struct tracedec_batch **batch)
{
    const struct td_slice *slice = NULL;
    td_error *error = check(self);
    while (!error && !(error = td_reader_next(self->reader, &slice)) && slice &&
           !td_publish(&self->public, slice))
        continue;
    self->has_failed = error;
    *batch = slice && !error ? &self->public.batch : NULL;
    return error;
}

static td_error *seek(struct tracedec_reader *self, enum td_goal goal, u64 value)
{
    td_error *error = check(self) ?: td_reader_seek(self->reader, goal, value);
    self->has_failed = error;
    return error;
}

td_error *tracedec_reader_seek_time(struct tracedec_reader *self, uint64_t time)
{
    return seek(self, TD_GOAL_TIME, time);
}

td_error *tracedec_reader_seek_instruction(struct tracedec_reader *self, uint64_t instruction)
{
    return seek(self, TD_GOAL_INSTRUCTION, instruction);
}
