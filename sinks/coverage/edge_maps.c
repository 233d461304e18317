/* --coverage=afl and --coverage=honggfuzz: edges, hashed as those fuzzers hash them. */
#include "sinks/coverage/edge_maps.h"

#include <errno.h>
#include <sys/shm.h>
#include <unistd.h>

#include "base/json.h"
#include "base/number.h"

enum {
    AFL_USUAL_SIZE = 1 << 16,
    AFL_MAX_SIZE = 1 << 29,
    HONGGFUZZ_SIZE = 16 << 20,
    PIECE = 32 << 10,
};

struct edge_map {
    struct td_sink sink;
    u8 *bytes;
    size_t size;
    u8 *shared; /* AFL's own map, if it has given one */
};

static td_error *allocate(struct edge_map *self, size_t size)
{
    self->size = size;
    return (self->bytes = calloc(1, size)) ? NULL : td_no_memory();
}

static void deinit(struct td_sink *sink)
{
    struct edge_map *self = (struct edge_map *)sink;
    if (self->shared)
        shmdt(self->shared);
    free(self->bytes);
}

static td_error *attach_shared(struct edge_map *self, const char *setting, u64 size)
{
    u64 id;
    struct shmid_ds status;
    if (!td_parse_number(setting, strlen(setting), &id) || id > INT32_MAX ||
        shmctl((int)id, IPC_STAT, &status) != 0 || status.shm_segsz < size)
        return td_fail(TRACEDEC_ERROR_USAGE,
                       "__AFL_SHM_ID=%s: names no shared memory as large as the map; unset it, or "
                       "set AFL_MAP_SIZE",
                       setting);
    void *shared = shmat((int)id, NULL, 0);
    if ((intptr_t)shared == -1)
        return td_fail(TRACEDEC_ERROR_OUTPUT, "__AFL_SHM_ID=%s: %s", setting, strerror(errno));
    self->shared = shared;
    return NULL;
}

static td_error *init_afl(struct td_sink *sink)
{
    struct edge_map *self = (struct edge_map *)sink;
    const char *setting = getenv("AFL_MAP_SIZE");
    u64 size = AFL_USUAL_SIZE;
    if (setting && *setting &&
        (!td_parse_number(setting, strlen(setting), &size) || !size || size > AFL_MAX_SIZE ||
         (size & (size - 1))))
        return td_fail(TRACEDEC_ERROR_USAGE, "AFL_MAP_SIZE=%s: give a power of two, up to 2^29",
                       setting);
    setting = getenv("__AFL_SHM_ID");
    td_error *error = setting && *setting ? attach_shared(self, setting, size) : NULL;
    return error ?: allocate(self, size);
}

/* A counter that wraps skips zero. */
static u8 add_hits(u8 counter, u64 hits)
{
    return (u8)((counter + (hits - 1) % 255) % 255 + 1);
}

static size_t afl_id(const struct edge_map *self, u64 address)
{
    return (address >> 4 ^ address << 8) & (self->size - 1);
}

static td_error *put_afl(struct td_sink *sink, const struct td_edge *edge, u64 count)
{
    struct edge_map *self = (struct edge_map *)sink;
    u8 *counter = &self->bytes[afl_id(self, edge->to) ^ afl_id(self, edge->from) >> 1];
    if (td_edge_is_mapped(sink, edge))
        *counter = add_hits(*counter, count);
    return NULL;
}

/* As afl-showmap prints a map. */
static td_error *finish_afl(struct td_sink *sink, const struct td_report *report,
                            struct td_buffer *out)
{
    (void)report;
    static const u8 bucket_starts[] = {1, 2, 3, 4, 8, 16, 32, 128};
    struct edge_map *self = (struct edge_map *)sink;
    td_error *error = NULL;
    for (size_t i = 0; i < self->size && !error; i++) {
        if (!self->bytes[i])
            continue;
        if (self->shared)
            self->shared[i] = add_hits(self->shared[i], self->bytes[i]);
        unsigned bucket = sizeof(bucket_starts);
        while (self->bytes[i] < bucket_starts[bucket - 1])
            bucket--;
        if (sink->options->json) {
            td_json_object(out, NULL);
            td_json_number(out, "index", i);
            td_json_number(out, "bucket", bucket);
            td_json_end_line(out);
        } else {
            td_printf(out, "%06zu:%u\n", i, bucket);
        }
        error = sink->drain(sink, out);
    }
    return error;
}

const struct td_sink_type td_sink_afl = {
    .size = sizeof(struct edge_map),
    .init = init_afl,
    .put_total = put_afl,
    .finish = finish_afl,
    .deinit = deinit,
};

static td_error *init_honggfuzz(struct td_sink *sink)
{
    if (sink->options->json)
        return td_fail(TRACEDEC_ERROR_USAGE,
                       "--coverage=honggfuzz has no JSON form; try --coverage=edges --json");
    if (isatty(sink->fd))
        return td_fail(TRACEDEC_ERROR_USAGE, "--coverage=honggfuzz is binary, and the output is a "
                                             "terminal; give -o FILE");
    return allocate((struct edge_map *)sink, HONGGFUZZ_SIZE);
}

static td_error *put_honggfuzz(struct td_sink *sink, const struct td_edge *edge, u64 count)
{
    (void)count;
    u64 bit = (edge->from << 12 ^ (edge->to & 0xfff)) & ((u64)HONGGFUZZ_SIZE * 8 - 1);
    if (td_edge_is_mapped(sink, edge))
        ((struct edge_map *)sink)->bytes[bit / 8] |= (u8)(1 << bit % 8);
    return NULL;
}

static td_error *finish_honggfuzz(struct td_sink *sink, const struct td_report *report,
                                  struct td_buffer *out)
{
    const struct edge_map *self = (struct edge_map *)sink;
    td_error *error = NULL;
    for (size_t at = 0; at < self->size && report->any_decoded && !error; at += PIECE) {
        td_put_bytes(out, self->bytes + at, PIECE);
        error = sink->drain(sink, out);
    }
    return error;
}

const struct td_sink_type td_sink_honggfuzz = {
    .size = sizeof(struct edge_map),
    .init = init_honggfuzz,
    .put_total = put_honggfuzz,
    .finish = finish_honggfuzz,
    .deinit = deinit,
};
