/* Worker threads. The thread that owns the pool is worker 0, and works whenever it has to wait. */
#ifndef TD_POOL_H
#define TD_POOL_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/common.h"

#define TD_MAX_WORKERS 256

struct td_task {
    /* The pool does not touch the task again once this is called. */
    void (*run)(struct td_task *task, unsigned worker);
    struct td_task *next;
};

struct td_task_queue {
    struct td_task *first;
    struct td_task **end;
};

struct td_worker {
    struct td_pool *pool;
    pthread_t thread;
};

struct td_pool {
    unsigned size;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t has_finished;
    struct td_task_queue queues[2]; /* the urgent one first */
    atomic_uint queued;
    unsigned sleepers;
    bool owner_sleeps;
    bool closing;
    struct td_worker workers[TD_MAX_WORKERS];
};

/* Starts as many of `size` - 1 threads as the system allows. */
void td_pool_init(struct td_pool *pool, unsigned size);
/* Waits for the tasks that are running, and forgets the others. */
void td_pool_deinit(struct td_pool *pool);

void td_pool_submit(struct td_pool *pool, struct td_task *task, bool urgent);
/* Takes back a task that is not urgent. False if it has begun. */
bool td_pool_withdraw(struct td_pool *pool, struct td_task *task);
/* Runs tasks until some task has raised `*counter` to `wanted`. */
void td_pool_wait(struct td_pool *pool, const atomic_size_t *counter, size_t wanted);

/* For a lock that is held only for moments, where going to sleep costs more than the wait. */
void td_lock_briefly(pthread_mutex_t *lock);

#endif
