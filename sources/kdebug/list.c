/* Describes each event for --packets. */
#include "sources/kdebug/kdebug.h"

struct kind {
    u32 id;
    const char *name;
    const char *keys[4];
};

static const struct kind kinds[] = {
    {TD_KDEBUG_NEW_THREAD, "NEW_THREAD", {"new_thread", "pid"}},
    {TD_KDEBUG_NEW_THREAD_NAME, "NEW_THREAD_NAME"},
    {TD_KDEBUG_EXEC, "EXEC", {"pid"}},
    {TD_KDEBUG_EXEC_NAME, "EXEC_NAME"},
    {TD_KDEBUG_LOST, "LOST"},
    {TD_KDEBUG_IMAGE, "IMAGE", {"uuid_low", "uuid_high", "address"}},
    {TD_KDEBUG_SAMPLE_START, "SAMPLE_START", {"samplers", "action", "user_data", "flags"}},
    {TD_KDEBUG_SAMPLE_END, "SAMPLE_END", {"samplers"}},
    {TD_KDEBUG_THREAD_INFO, "THREAD_INFO", {"pid", "sampled_thread", "queue", "state"}},
    {TD_KDEBUG_SWITCH, "SWITCH", {"next_thread", "pid"}},
    {TD_KDEBUG_KERNEL_STACK, "KERNEL_STACK", {"flags", "words"}},
    {TD_KDEBUG_USER_STACK, "USER_STACK", {"flags", "words", "async_index", "async_words"}},
    {TD_KDEBUG_KERNEL_FRAMES, "KERNEL_FRAMES"},
    {TD_KDEBUG_USER_FRAMES, "USER_FRAMES"},
    {0, "EVENT"},
};

struct listing {
    bool with_bytes;
    td_packet_fn *fn;
    void *arg;
};

static td_error *list_event(void *arg, const struct td_kdebug_record *record)
{
    static const char *const plain_keys[] = {"arg1", "arg2", "arg3", "arg4"};
    const struct listing *listing = arg;
    const struct td_kdebug_event *event = &record->event;
    const struct kind *kind = kinds;
    while (kind->id && kind->id != event->id)
        kind++;
    struct td_packet packet = {kind->name, record->bytes, listing->with_bytes ? record->size : 0,
                               record->offset, .cpu = (i32)event->cpu};
    td_packet_hex(&packet, "debugid", event->id);
    td_packet_number(&packet, "time", record->time);
    td_packet_hex(&packet, "thread", event->thread);
    for (size_t i = 0; i < td_count_of(plain_keys); i++)
        td_packet_hex(&packet, kind->keys[i] ?: plain_keys[i], event->args[i]);
    return listing->fn(listing->arg, &packet);
}

td_error *td_kdebug_list(const struct td_kdebug_layout *layout, bool with_bytes, td_packet_fn *fn,
                         void *arg)
{
    return td_kdebug_each_event(layout, list_event, &(struct listing){with_bytes, fn, arg});
}
