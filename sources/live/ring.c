#include "sources/live/ring.h"

u64 td_ring_take(const struct td_ring *ring, struct td_buffer *out)
{
    u64 head = __atomic_load_n(ring->head, __ATOMIC_ACQUIRE);
    u64 size = td_min(head - __atomic_load_n(ring->tail, __ATOMIC_RELAXED), ring->size);
    if (!size)
        return head;
    u64 at = (head - size) & (ring->size - 1);
    u64 first = td_min(size, ring->size - at);
    td_put_bytes(out, ring->bytes + at, first);
    td_put_bytes(out, ring->bytes, size - first);
    __atomic_store_n(ring->tail, head, __ATOMIC_SEQ_CST);
    return head - size;
}
