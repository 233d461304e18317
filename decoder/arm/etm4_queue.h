/* The elements of a unit that traces speculatively, until it commits them (Arm IHI 0064, 2.6). */
#ifndef TD_ETM4_QUEUE_H
#define TD_ETM4_QUEUE_H

#include "decoder/arm/etm4_walk.h"

/* A zeroed queue is empty. */
struct td_etm4_queue {
    TD_VECTOR(struct td_etm4_packet) elements; /* one atom in each */
    size_t first;
    u64 depth;  /* how many of them are P0 elements, the kind that commits and cancels count */
    u64 unseen; /* P0 elements before them, from before the sync point */
};

/* Takes a packet and executes what it commits. False if it counts elements that are not there. */
bool td_etm4_queue_add(struct td_etm4_queue *queue, struct td_flow *flow, struct td_etm4_walk *walk,
                       const struct td_etm4_packet *packet);
/* Drops what was never committed, and frees the queue's memory. */
void td_etm4_queue_discard(struct td_etm4_queue *queue);

#endif
