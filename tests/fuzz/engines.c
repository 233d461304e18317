/* Decodes a bundle with both engines, and compares their records. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/vector.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_RECORDS = 1 << 16,
};

struct path {
    TD_VECTOR(struct tracedec_record) records;
    bool is_cut; /* where the engines may begin to differ */
};

/* An overflow is no error, and neither is the trace before the first sync point. */
static bool allows_difference(const struct path *path, const struct tracedec_record *record)
{
    return record->kind == TRACEDEC_KIND_GAP && record->gap_reason != TRACEDEC_GAP_OVERFLOW &&
           (record->gap_reason != TRACEDEC_GAP_NO_SYNC || path->records.count);
}

static int collect(void *arg, const struct tracedec_batch *batch)
{
    struct path *path = arg;
    for (size_t i = 0; i < batch->count && !path->is_cut; i++) {
        struct tracedec_record record = *tracedec_batch_record(batch, i);
        path->is_cut = allows_difference(path, &record) || path->records.count == MAX_RECORDS;
        if (record.kind != TRACEDEC_KIND_GAP && !td_push(&path->records, record))
            fail("out of memory");
    }
    return path->is_cut;
}

static bool decode(const struct bundle *bundle, const char *engine, struct path *path)
{
    struct tracedec_session *session = open_session(bundle);
    bool ok = session && set_option(session, "engine", engine) &&
              (succeeded(tracedec_session_read(session, collect, path)) || path->is_cut);
    tracedec_session_destroy(session);
    /* A gap ends the trace, and so changes the last records before it. */
    for (int i = 0; path->is_cut && i < 2 && path->records.count; i++)
        path->records.count--;
    return ok;
}

static void compare(const struct path *fast, const struct path *reference)
{
    for (size_t i = 0; i < td_min(fast->records.count, reference->records.count); i++) {
        const struct tracedec_record *a = &fast->records.items[i];
        const struct tracedec_record *b = &reference->records.items[i];
        if (memcmp(a, b, sizeof(*a)) != 0)
            fail("record %zu: fast has kind %d, %" PRIx64 " => %" PRIx64 " after %" PRIu32
                 "; reference has kind %d, %" PRIx64 " => %" PRIx64 " after %" PRIu32,
                 i, a->kind, a->from, a->to, a->instructions, b->kind, b->from, b->to,
                 b->instructions);
    }
    const struct path *shorter = fast->records.count < reference->records.count ? fast : reference;
    if (fast->records.count != reference->records.count && !shorter->is_cut)
        fail("fast has %zu records, and reference %zu", fast->records.count,
             reference->records.count);
}

void compare_engines(const struct bundle *bundle)
{
    struct path fast = {0};
    struct path reference = {0};
    if (decode(bundle, "fast", &fast) && decode(bundle, "reference", &reference))
        compare(&fast, &reference);
    free(fast.records.items);
    free(reference.records.items);
}
