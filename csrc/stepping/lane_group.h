/* A vector of small runs, one to a lane: stepping it through a tile, and watching what it did. */
#pragma once

#include "rules/rule.h"
#include "stepping/resting.h"
#include "stepping/rounding.h"
#include "stepping/watch.h"

/* One coordinate of a run, or of its twin. */
#define TRACK(number) struct { number e, slot[MAX_SLOTS]; }
typedef TRACK(vec) track;

typedef struct {
    vec curvature, heading;
    track run, twin;
    vec multiplicity, optimum;
    track before_tile; /* of the run */
} coordinate;

typedef struct {
    lane_settings settings;
    lane_counters counters, counters_before_tile;
    watcher w;
    vec loss_to_ratio, rounding_scale;
    vec last_ratio; /* of the last step that was watched */
    vec largest_factor;
    mask busy, calm, twin_rests;
    vec factors[FE_LANE_TILE], losses[FE_LANE_TILE], twin_losses[FE_LANE_TILE];
    int64_t place[LANES]; /* of each lane's run */
    coordinate *coordinates;
} group;

/* What takes the steps. */
typedef enum { RUN = 1, TWIN = 2, BOTH = RUN | TWIN, CALM_RUN = RUN | 4 } walkers;

/* Adds the loss from before the step, whose gradient is at hand. So the counters run one step
   ahead of what has been watched. */
INLINE vec step_coordinate(variant v, bool general, const coordinate *c, track *own,
                           const lane_settings *s, const coefficients *now, vec loss) {
    vec g = c->curvature * own->e;
    loss = madd(general ? c->multiplicity * g : g, own->e, loss);
    own->e = take_step(v, own->e, c->optimum, g, general, own->slot, s, now);
    return loss;
}

INLINE vec gradient_seen(variant v, bool general, const coordinate *c, const lane_settings *s) {
    return with_decay(v, c->run.e, c->optimum, c->curvature * c->run.e, general, s);
}

INLINE void step_group(variant v, bool general, walkers who, group *lanes, lane_counters *counters,
                       coordinate *coordinates, int64_t size, int t) {
    const lane_settings s = lanes->settings;
    if (who & TWIN && jostles(t))
        for (coordinate *c = coordinates; c < coordinates + size; c++)
            c->twin.e = jostled(c->twin.e, c->optimum, counters->step == 0, t);
    count_step(v, counters, &s);
    coefficients now = coefficients_of(v, counters, &s, lanes->factors[t]);
    coefficients twins = for_the_twin(now);
    bool notes_turns = who == CALM_RUN || who == BOTH;
    vec loss = {0}, twin = {0};
    mask turns = NO_LANES;
    _Pragma("GCC unroll 2") for (int64_t j = 0; j < size; j++) {
        coordinate *c = &coordinates[j];
        if (notes_turns) turns = note_turn(turns, gradient_seen(v, general, c, &s), c->heading);
        if (who & RUN) loss = step_coordinate(v, general, c, &c->run, &s, &now, loss);
        if (who & TWIN) twin = step_coordinate(v, general, c, &c->twin, &s, &twins, twin);
    }
    if (notes_turns) lanes->calm &= turns >= 0;
    if (who & RUN) lanes->losses[t] = loss;
    if (who == BOTH) lanes->twin_losses[t] = twin;
}

INLINE void step_tile(variant v, bool general, walkers who, group *const *groups, int count,
                      int64_t size) {
    for (int t = 0; t < FE_LANE_TILE; t++)
        for (int i = 0; i < count; i++) {
            group *lanes = groups[i];
            step_group(v, general, who, lanes, &lanes->counters, lanes->coordinates, size, t);
        }
}

/* A lone group of two coordinates waits on latency alone, so it is kept in registers. */
INLINE void step_pair(variant v, group *lanes) {
    coordinate *stored = lanes->coordinates, pair[2] = {stored[0], stored[1]};
    lane_counters counters = lanes->counters;
    for (int t = 0; t < FE_LANE_TILE; t++) step_group(v, false, BOTH, lanes, &counters, pair, 2, t);
    UNROLL for (int j = 0; j < 2; j++) stored[j].run = pair[j].run, stored[j].twin = pair[j].twin;
    lanes->counters = counters;
}

INLINE void begin_tile(variant v, group *lanes, int64_t size) {
    lanes->counters_before_tile = lanes->counters;
    for (coordinate *c = lanes->coordinates; c < lanes->coordinates + size; c++) {
        c->before_tile.e = c->run.e;
        UNROLL for (int i = 0; i < v.slots; i++) c->before_tile.slot[i] = c->run.slot[i];
        c->heading = gradient_seen(v, true, c, &lanes->settings);
    }
}

INLINE void end_tile(variant v, group *lanes, int64_t size) {
    bool calm = any(lanes->calm & lanes->busy);
    for (coordinate *c = lanes->coordinates; c < lanes->coordinates + size; c++) {
        c->run.e = revived(c->run.e, c->before_tile.e);
        if (calm)
            lanes->calm &= ~is_restless(v, &lanes->settings, lanes->largest_factor, c->curvature,
                                        c->optimum, c->before_tile.e, c->run.e);
    }
}

typedef void group_stepper(bool general, walkers who, group *const *, int count, int64_t size);

/* `general` runs may have multiplicities, or decay in the gradient. */
INLINE void step_groups(variant v, bool general, walkers who, group *const *groups, int count,
                        int64_t size) {
    for (int i = 0; who & RUN && i < count; i++) begin_tile(v, groups[i], size);
    if (general) step_tile(v, true, who, groups, count, size);
    else if (who == BOTH && count == 1 && size == 2) step_pair(v, groups[0]);
    else if (who == BOTH) step_tile(v, false, BOTH, groups, count, size);
    else if (who == TWIN) step_tile(v, false, TWIN, groups, count, size);
    else if (who == CALM_RUN) step_tile(v, false, CALM_RUN, groups, count, size);
    else step_tile(v, false, RUN, groups, count, size);
    for (int i = 0; who & RUN && i < count; i++) end_tile(v, groups[i], size);
}

/* Gives each lane the factors on the rate for its next tile. */
static void fetch_factors(group *lanes, const fe_schedule *schedule) {
    for (int lane = 0; lane < LANES; lane++) {
        int64_t step = (int64_t)lanes->counters.step[lane], last = schedule->count - 1;
        if (lanes->busy[lane])
            for (int t = 0; t < FE_LANE_TILE; t++)
                lanes->factors[t][lane] = schedule->factors[lesser(step + t, last)];
    }
    vec largest = splat(0);
    for (int t = 0; t < FE_LANE_TILE; t++) largest = larger(largest, lanes->factors[t]);
    lanes->largest_factor = largest;
}

static vec least_margin(const group *lanes) {
    vec margin = splat(INFINITY);
    for (int t = 0; t < FE_LANE_TILE; t++) {
        vec ratio = lanes->losses[t] * lanes->loss_to_ratio;
        margin = smaller(margin, magnitude(ratio - lanes->w.threshold));
    }
    return margin;
}

/* Finds the lanes whose twins could rest through the last tile, and watches it. Without twins it
   leaves the other lanes' watchers as they were. A resting twin's gap never counts, even if it is
   at hand, so a result does not depend on how its run was stepped. */
static void watch_tile(group *lanes, bool twinned, double horizon) {
    vec last = lanes->losses[FE_LANE_TILE - 1], peak = last, trough = last;
    UNROLL for (int t = 0; t < FE_LANE_TILE - 1; t++) {
        peak = larger(peak, lanes->losses[t]);
        trough = smaller(trough, lanes->losses[t]);
    }
    watcher w = lanes->w;
    vec to_ratio = lanes->loss_to_ratio, step = lanes->counters_before_tile.step;
    vec last_step = smaller(step + (double)(FE_LANE_TILE - 1), splat(horizon));
    /* Overflow, once it has happened, stays to the end of the tile. */
    peak = choose(last < INFINITY, peak * to_ratio, splat(INFINITY));
    vec margin = larger(trough * to_ratio - w.threshold, w.threshold - peak);
    mask bounded = peak < w.ceiling, one_sided = bounded & (margin > 0);
    lanes->calm &= bounded & lanes->busy;
    if (any(lanes->calm & ~one_sided)) margin = least_margin(lanes);
    if (any(lanes->calm)) lanes->calm &= is_clear(&w, margin, last_step, lanes->rounding_scale);
    mask rests = twin_can_rest(&w, lanes->calm, larger(lanes->last_ratio, peak));
    mask watched = twinned ? lanes->busy : lanes->busy & rests;
    lanes->twin_rests = rests;

    if (!any(watched & ~(rests & one_sided))) { /* the first and the last step speak for all */
        watch_step(&w, step, lanes->losses[0] * to_ratio, splat(0), watched & (step > 0));
        mask above = watched & (peak > w.threshold);
        w.last_above = choose(above, larger(w.last_above, last_step - 1), w.last_above);
        watch_step(&w, last_step, last * to_ratio, splat(0), watched & (last_step > step));
    } else {
        for (int t = 0; t < FE_LANE_TILE; t++, step += 1) {
            vec ratio = lanes->losses[t] * to_ratio;
            vec gap = choose(rests, splat(0), magnitude(ratio - lanes->twin_losses[t] * to_ratio));
            watch_step(&w, step, ratio, gap, watched & (step > 0) & (step <= horizon));
        }
    }
    lanes->w = w;
    lanes->last_ratio = choose(watched, last * to_ratio, lanes->last_ratio);
}
