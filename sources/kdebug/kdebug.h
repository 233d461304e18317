/* What the parts of the kdebug source share. */
#ifndef TD_SOURCES_KDEBUG_H
#define TD_SOURCES_KDEBUG_H

#include "sources/source.h"
#include "stream/kdebug.h"

/* layout.c */

/* An array of threads or of events in the file. */
struct td_kdebug_array {
    u64 offset;
    u64 count;
};

typedef TD_VECTOR(struct td_kdebug_array) td_kdebug_arrays;

struct td_kdebug_layout {
    const struct td_file *file;
    bool is_64_bit;
    bool is_apple_arm; /* as its clock shows */
    u64 traits;        /* enum td_kdebug_trait */
    u64 numerator;     /* with the denominator, nanoseconds a tick */
    u64 denominator;
    td_kdebug_arrays threads, events;
};

/* One record of the file, widened to 64 bits. */
struct td_kdebug_record {
    u64 offset;
    const u8 *bytes;
    size_t size;
    struct td_kdebug_event event;
    u64 time;
};

typedef td_error *td_kdebug_record_fn(void *arg, const struct td_kdebug_record *record);

td_error *td_kdebug_read_layout(struct td_capture *capture, const struct td_file *file,
                                struct td_kdebug_layout *layout);
/* An entry of the thread map comes as its bytes alone. */
td_error *td_kdebug_each_thread(const struct td_kdebug_layout *layout, td_kdebug_record_fn *fn,
                                void *arg);
td_error *td_kdebug_each_event(const struct td_kdebug_layout *layout, td_kdebug_record_fn *fn,
                               void *arg);

/* threads.c */

struct td_kdebug_name {
    const char *text; /* or NULL */
    u64 offset;       /* of the record that gave it, or 0 */
};

struct td_kdebug_task {
    i32 tid;
    i32 pid; /* or -1 */
    struct td_kdebug_name name;
    struct td_kdebug_task *child; /* the thread that its next name event is about, or NULL */
    i32 exec_pid;                 /* the same for an exec, or -1 */
    struct td_kdebug_waiting *first_waiting, *last_waiting;
};

/* Names outlive a pass over the file. */
struct td_kdebug_names {
    struct td_map by_hash;
    struct td_arena arena;
};

/* The threads, as far as the file has been read. */
struct td_kdebug_threads {
    const struct td_kdebug_layout *layout;
    struct td_kdebug_names *names;
    struct td_map by_id, by_tid, processes;
    struct td_arena arena;
    u32 aliases_tried;
    u64 renumbered; /* threads whose ID is not their tid */
    u64 first_renumbered;
};

/* Reads the thread map. */
td_error *td_kdebug_threads_load(struct td_kdebug_threads *threads);
void td_kdebug_threads_deinit(struct td_kdebug_threads *threads);
/* Fails if there are too many. */
td_error *td_kdebug_threads_check(const struct td_kdebug_threads *threads);
/* The thread of that ID, added if it is new. NULL if memory ran out. */
struct td_kdebug_task *td_kdebug_task(struct td_kdebug_threads *threads, u64 id);
/* Learns what an event, of any kind, says about threads. False if memory ran out. */
bool td_kdebug_threads_learn(struct td_kdebug_threads *threads,
                             const struct td_kdebug_record *record);
const char *td_kdebug_task_name(const struct td_kdebug_threads *threads,
                                const struct td_kdebug_task *task);

/* samples.c */

enum td_kdebug_trouble {
    TD_KDEBUG_EVENTS_LOST,
    TD_KDEBUG_BAD_EVENT,
    TD_KDEBUG_STRAY_FRAMES,
    TD_KDEBUG_BROKEN_STACK,
    TD_KDEBUG_CUT_SAMPLE,
    TD_KDEBUG_NO_USER_STACK,
    TD_KDEBUG_EXCLAVE,
    TD_KDEBUG_TROUBLES,
};

struct td_kdebug_tally {
    u64 events;
    struct {
        u64 count;
        u64 offset; /* of the first */
    } troubles[TD_KDEBUG_TROUBLES];
};

/* Hands over each sample that has a stack, with its frames as they were logged. */
td_error *td_kdebug_assemble(struct td_kdebug_threads *threads, struct td_kdebug_tally *tally,
                             td_sampled_fn *fn, void *arg);

/* list.c */

td_error *td_kdebug_list(const struct td_kdebug_layout *layout, bool with_bytes, td_packet_fn *fn,
                         void *arg);

#endif
