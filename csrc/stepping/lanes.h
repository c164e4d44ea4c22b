/* Many small runs: each lane holds a run, and takes a new one when that ends. */
#pragma once

#include "stepping/rounding.h"
#include "rules/rules.h"
#include "stepping/watch.h"

/* Several groups of lanes step side by side, since one alone would wait on its own results. */
enum { MOST_GROUPS = 8, LANE_TILE = 32, IDLE = -1 };

typedef struct {
    vec curvature, e, slot[MAX_SLOTS];
    vec twin_e, twin_slot[MAX_SLOTS];
    vec multiplicity, optimum, e_before_tile;
} coordinate;

typedef struct {
    hyper h;
    clocks clock;
    watcher w;
    vec loss_to_ratio, peak; /* the highest ratio in the last tile */
    vec losses[LANE_TILE], twin_losses[LANE_TILE];
    int64_t run[LANES];
    coordinate *coordinates;
} group;

/* Adds the loss from before the step, whose gradient is at hand. So the clocks run one step ahead
   of what has been watched. */
INLINE vec step_coordinate(variant v, bool general, const coordinate *c, vec *e, vec *slot,
                           const hyper *h, const tick *now, vec loss) {
    vec g = c->curvature * *e;
    loss = madd(general ? c->multiplicity * g : g, *e, loss);
    *e = take_step(v, *e, c->optimum, g, general || v.options & DECOUPLED, slot, h, now);
    return loss;
}

INLINE void step_group(variant v, bool general, bool twinned, group *lanes, clocks *clock,
                       coordinate *coordinates, int64_t size, int t) {
    const hyper h = lanes->h;
    if (twinned && jostles(t))
        for (coordinate *c = coordinates; c < coordinates + size; c++)
            c->twin_e = jostled(c->twin_e, c->optimum, clock->step == 0, t);
    tick now = next_tick(v, clock, &h, splat(1)), twins = now;
    twins.rate *= fe_twin_factor, twins.shrink *= fe_twin_factor;
    vec loss = {0}, twin = {0};
    _Pragma("GCC unroll 2") for (int64_t j = 0; j < size; j++) {
        coordinate *c = &coordinates[j];
        loss = step_coordinate(v, general, c, &c->e, c->slot, &h, &now, loss);
        if (twinned)
            twin = step_coordinate(v, general, c, &c->twin_e, c->twin_slot, &h, &twins, twin);
    }
    lanes->losses[t] = loss;
    if (twinned) lanes->twin_losses[t] = twin;
}

INLINE void step_tile(variant v, bool general, bool twinned, group *const *groups, int count,
                      int64_t size) {
    for (int t = 0; t < LANE_TILE; t++)
        for (int i = 0; i < count; i++) {
            group *lanes = groups[i];
            step_group(v, general, twinned, lanes, &lanes->clock, lanes->coordinates, size, t);
        }
}

/* A lone group of two coordinates waits on latency alone, so it is kept in registers. */
INLINE void step_pair(variant v, group *lanes) {
    coordinate pair[2] = {lanes->coordinates[0], lanes->coordinates[1]};
    clocks clock = lanes->clock;
    for (int t = 0; t < LANE_TILE; t++) step_group(v, false, true, lanes, &clock, pair, 2, t);
    lanes->coordinates[0] = pair[0], lanes->coordinates[1] = pair[1], lanes->clock = clock;
}

typedef void group_stepper(bool general, bool twinned, group *const *, int count, int64_t size);

INLINE void step_groups(variant v, bool general, bool twinned, group *const *groups, int count,
                        int64_t size) {
    if (general) step_tile(v, true, twinned, groups, count, size);
    else if (twinned && count == 1 && size == 2) step_pair(v, groups[0]);
    else if (twinned) step_tile(v, false, true, groups, count, size);
    else step_tile(v, false, false, groups, count, size);
}

static void watch_tile(group *lanes, bool twinned, double horizon) {
    /* Overflow, once it has happened, stays to the end of the tile. */
    vec last = lanes->losses[LANE_TILE - 1], peak = {0};
    for (int t = 0; t < LANE_TILE; t++) peak = larger(peak, lanes->losses[t]);
    lanes->peak = choose(last < INFINITY, peak * lanes->loss_to_ratio, splat(INFINITY));
    watcher w = lanes->w;
    vec step = lanes->clock.step - (double)LANE_TILE;
    for (int t = 0; twinned && t < LANE_TILE; t++) {
        vec ratio = lanes->losses[t] * lanes->loss_to_ratio;
        vec gap = magnitude(ratio - lanes->twin_losses[t] * lanes->loss_to_ratio);
        watch_step(&w, step, ratio, gap, (step > 0) & (step <= horizon));
        step += 1;
    }
    lanes->w = w;
}

static void revive_group(group *lanes, int64_t size) {
    for (coordinate *c = lanes->coordinates; c < lanes->coordinates + size; c++)
        c->e = c->e_before_tile = revived(c->e, c->e_before_tile);
}

static void start_run(group *lanes, int lane, const fe_problems *p, const fe_question *question) {
    for (size_t field = 0; field < sizeof(hyper) / sizeof(vec); field++)
        ((vec *)&lanes->h)[field][lane] = ((const double *)&question->settings)[field];
    clocks *clock = &lanes->clock;
    clock->step[lane] = clock->correction1[lane] = clock->correction2[lane] = 0;
    double initial_loss = p->initial_loss[question->problem];
    lanes->loss_to_ratio[lane] = 0.5 / initial_loss;
    double quiet = 1 / fe_doubt_factor;
    for (int64_t j = 0; j < p->size; j++) {
        coordinate *c = &lanes->coordinates[j];
        int64_t at = question->problem * p->size + j;
        c->curvature[lane] = p->curvature[at];
        c->multiplicity[lane] = p->multiplicity ? p->multiplicity[at] : 1;
        c->optimum[lane] = p->optimum ? p->optimum[at] : 0;
        c->e[lane] = c->twin_e[lane] = c->e_before_tile[lane] = p->start[at];
        /* Around an optimum other than 0, torch's rounding can set off a burst at any time. */
        if (c->optimum[lane] != 0) quiet = 0;
        for (int s = 0; s < MAX_SLOTS; s++) c->slot[s][lane] = c->twin_slot[s][lane] = 0;
    }
    resume_watch(&lanes->w, lane, question->threshold, initial_loss, quiet, &FRESH_MARKS);
}

/* Questions that are all of the variant that `step` was compiled for. */
typedef struct {
    group_stepper *step;
    const fe_problems *problems;
    const fe_question *questions;
    fe_marks *marks;
    int64_t count, horizon;
    pacer *pace;
} batch;

/* How far a pass takes the runs that are not yet judged through the horizon. */
typedef enum {
    UNTIL_FIRST,
    UNTIL_QUIET,
    WHILE_QUIET, /* without twins, which halves the work; only checks that the quiet lasts */
    TO_THE_END
} pass;

/* Whether the lane's run is over for this pass; if so, updates its marks. */
static bool ends(const group *lanes, int lane, pass pass, int64_t horizon, fe_marks *m) {
    int64_t step = (int64_t)lanes->clock.step[lane] - 1;
    bool quiet = lanes->peak[lane] < lanes->w.quiet[lane];
    if (pass == WHILE_QUIET) {
        if (quiet && step >= horizon) m->through = horizon;
        return step >= horizon || (!quiet && step > m->through);
    }
    bool early = pass == UNTIL_FIRST ? isfinite(lanes->w.first[lane])
                                     : pass == UNTIL_QUIET && quiet && step < horizon / 4;
    if (!early && step < horizon && !isfinite(lanes->w.diverged[lane])) return false;
    end_watch(&lanes->w, lane, lesser(step, horizon), m);
    return true;
}

static bool run_pass(const batch *b, pass pass, group *groups, int group_count) {
    const fe_problems *p = b->problems;
    bool general = p->multiplicity, twinned = pass != WHILE_QUIET;
    for (int64_t next = 0;;) {
        group *busy[MOST_GROUPS];
        int count = 0;
        for (group *lanes = groups; lanes < groups + group_count; lanes++) {
            bool any = false;
            for (int lane = 0; lane < LANES; lane++) {
                int64_t *run = &lanes->run[lane];
                if (*run != IDLE && ends(lanes, lane, pass, b->horizon, &b->marks[*run]))
                    *run = IDLE;
                for (; *run == IDLE && next < b->count; next++) {
                    if (b->marks[next].through >= b->horizon) continue;
                    const fe_settings *s = &b->questions[next].settings;
                    general |= s->weight_decay != 0 && s->decoupled_weight_decay == 0;
                    start_run(lanes, lane, p, &b->questions[*run = next]);
                }
                any |= *run != IDLE;
            }
            if (any) busy[count++] = lanes;
        }
        if (!count) return true;
        b->step(general, twinned, busy, count, p->size);
        for (int i = 0; i < count; i++) {
            watch_tile(busy[i], twinned, (double)b->horizon);
            revive_group(busy[i], p->size);
        }
        if (!keep_going(b->pace, count * p->size * LANE_TILE, (int64_t)busy[0]->clock.step[0]))
            return false;
    }
}

static int run_batch(const batch *b, bool sustained) {
    int64_t size = b->problems->size;
    int64_t needed = (b->count - 1) / LANES + 1;
    int group_count = (int)lesser(size < 4 ? MOST_GROUPS : MOST_GROUPS / 2, needed);
    size_t bytes = (size_t)group_count * (sizeof(group) + (size_t)size * sizeof(coordinate));
    group *groups = allocate_vectors(bytes);
    if (!groups) return FE_OUT_OF_MEMORY;
    memset(groups, 0, bytes);
    for (int i = 0; i < group_count; i++) {
        groups[i].coordinates = (coordinate *)(groups + group_count) + i * size;
        for (int lane = 0; lane < LANES; lane++) groups[i].run[lane] = IDLE;
    }
    for (int64_t i = 0; i < b->count; i++) b->marks[i] = FRESH_MARKS;

    /* With few rows the twins fit in the time spent waiting, so resting them would gain nothing. */
    pass first = !sustained ? UNTIL_FIRST : group_count * size < 4 ? TO_THE_END : UNTIL_QUIET;
    bool finished = true;
    for (pass pass = first; finished && pass <= (sustained ? TO_THE_END : UNTIL_FIRST); pass++)
        finished = run_pass(b, pass, groups, group_count);
    free(groups);
    return finished ? FE_DONE : FE_INTERRUPTED;
}
