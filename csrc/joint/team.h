/* Threads that share the tasks of each step. The first to arrive leads, and waits only for tasks
   that another has begun. So a helper that is late, or never comes, holds nothing up. */
#pragma once

#include <sched.h>

#include "common.h"

typedef void task(void *work, int64_t index);

#define READ(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define PUBLISH(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define INCREASE(field) __atomic_fetch_add(&(field), 1, __ATOMIC_ACQ_REL)

static bool take_task(fe_team *team) {
    int64_t next = READ(team->taken);
    if (next >= READ(team->offered)) return false;
    if (__atomic_compare_exchange_n(&team->taken, &next, next + 1, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_RELAXED)) {
        team->task(team->work, next - team->earlier);
        INCREASE(team->finished);
    }
    return true;
}

/* A thread with nothing to do gives way, in case the one that it waits for needs its core. */
INLINE void idle(int64_t turns) {
    if (turns > 4096) sched_yield();
}

INLINE bool leads(fe_team *team) { return INCREASE(team->arrived) == 0; }

static void help(fe_team *team) {
    for (int64_t turns = 0; !READ(team->is_over); turns++) {
        if (take_task(team)) turns = 0;
        idle(turns);
    }
}

static void dismiss(fe_team *team) { PUBLISH(team->is_over, 1); }

/* Returns when all `count` tasks are done. Without a team, the caller does them. */
INLINE void share_out(fe_team *team, task *task, void *work, int64_t count) {
    if (!team || count == 1) {
        for (int64_t index = 0; index < count; index++) task(work, index);
        return;
    }
    team->task = task, team->work = work, team->earlier = team->offered;
    PUBLISH(team->offered, team->earlier + count);
    while (take_task(team)) continue;
    for (int64_t turns = 0; READ(team->finished) < team->offered; turns++) idle(turns);
}
