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
    vec padding;       /* a size that is a power of two would crowd a few sets of the cache */
} coordinate;

typedef struct {
    lane_settings settings;
    lane_counters counters, counters_before_tile;
    watcher w;
    vec loss_to_ratio, rounding_scale;
    vec last_ratio; /* of the last step that was watched */
    vec largest_factor;
    bool is_scheduled; /* else `factors` is not read */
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
        _Pragma("GCC unroll 2") for (int64_t j = 0; j < size; j++) {
            coordinate *c = &coordinates[j];
            c->twin.e = jostled(c->twin.e, c->optimum, counters->step == 0, t);
        }
    count_step(v, counters, &s);
    vec factor = lanes->is_scheduled ? lanes->factors[t] : splat(1);
    coefficients now = coefficients_of(v, counters, &s, factor);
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

/* With two coordinates, the commonest small case, a loop over them would cost a good part. */
INLINE void step_plain_tile(variant v, walkers who, group *const *groups, int count, int64_t size) {
    if (size == 2) step_tile(v, false, who, groups, count, 2);
    else step_tile(v, false, who, groups, count, size);
}

INLINE void copy_track(variant v, track *to, const track *from) {
    to->e = from->e;
    UNROLL for (int i = 0; i < v.slots; i++) to->slot[i] = from->slot[i];
}

/* A lone group of two coordinates waits on latency alone, so it is kept in registers. */
INLINE void step_pair(variant v, group *lanes) {
    coordinate *stored = lanes->coordinates, pair[2];
    UNROLL for (int j = 0; j < 2; j++) {
        pair[j].curvature = stored[j].curvature, pair[j].heading = stored[j].heading;
        pair[j].multiplicity = stored[j].multiplicity, pair[j].optimum = stored[j].optimum;
        copy_track(v, &pair[j].run, &stored[j].run);
        copy_track(v, &pair[j].twin, &stored[j].twin);
    }
    lane_counters counters = lanes->counters;
    for (int t = 0; t < FE_LANE_TILE; t++) step_group(v, false, BOTH, lanes, &counters, pair, 2, t);
    UNROLL for (int j = 0; j < 2; j++) {
        copy_track(v, &stored[j].run, &pair[j].run);
        copy_track(v, &stored[j].twin, &pair[j].twin);
    }
    lanes->counters = counters;
}

INLINE void begin_tile(variant v, group *lanes, int64_t size) {
    bool calm = any(lanes->calm & lanes->busy);
    lanes->counters_before_tile = lanes->counters;
    for (coordinate *c = lanes->coordinates; c < lanes->coordinates + size; c++) {
        copy_track(v, &c->before_tile, &c->run);
        if (calm) c->heading = gradient_seen(v, true, c, &lanes->settings);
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
    else if (who == BOTH) step_plain_tile(v, BOTH, groups, count, size);
    else if (who == TWIN) step_plain_tile(v, TWIN, groups, count, size);
    else if (who == CALM_RUN) step_plain_tile(v, CALM_RUN, groups, count, size);
    else step_plain_tile(v, RUN, groups, count, size);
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

static vec widest_loud_gap(const group *lanes) {
    vec widest = splat(0), never = splat(INFINITY);
    for (int t = 0; t < FE_LANE_TILE; t++) {
        vec ratio = lanes->losses[t] * lanes->loss_to_ratio;
        vec gap = magnitude(ratio - lanes->twin_losses[t] * lanes->loss_to_ratio);
        gap = choose(gap < never, gap, never);
        widest = larger(widest, choose(ratio >= lanes->w.quiet, gap, splat(0)));
    }
    return widest;
}

/* Watches a tile in which no lane crosses, and those with twins stay below, through its worst
   ratio and gap. It gives up if a twin puts those in doubt, since they need not be of one step. */
static bool watch_at_once(group *lanes, mask watched, vec peak, vec last_step) {
    watcher w = lanes->w;
    vec step = lanes->counters_before_tile.step;
    mask twinned = watched & ~lanes->twin_rests;
    vec gap = any(twinned) ? choose(twinned, widest_loud_gap(lanes), splat(0)) : splat(0);
    watch_step(&w, step, peak, gap, watched & (step > 0));
    if (any(twinned & (w.last_doubt == step))) return false;
    mask above = watched & (peak > w.threshold);
    w.last_above = choose(above, larger(w.last_above, last_step), w.last_above);
    w.last_doubt = choose(watched & (w.last_doubt == step), last_step, w.last_doubt);
    lanes->w = w;
    return true;
}

static void watch_each_step(group *lanes, mask watched, double horizon) {
    watcher w = lanes->w;
    vec to_ratio = lanes->loss_to_ratio, step = lanes->counters_before_tile.step;
    for (int t = 0; t < FE_LANE_TILE; t++, step += 1) {
        vec ratio = lanes->losses[t] * to_ratio;
        vec gap = magnitude(ratio - lanes->twin_losses[t] * to_ratio);
        gap = choose(lanes->twin_rests, splat(0), gap);
        watch_step(&w, step, ratio, gap, watched & (step > 0) & (step <= horizon));
    }
    lanes->w = w;
}

/* Finds the lanes whose twins could rest through the last tile, and watches it. Without twins it
   leaves the other lanes' watchers as they were. A resting twin's gap never counts, even if it is
   at hand, so a result does not depend on how its run was stepped. */
static void watch_tile(group *lanes, bool has_twins, double horizon) {
    const watcher *w = &lanes->w;
    vec to_ratio = lanes->loss_to_ratio, end = lanes->counters.step - 1;
    vec last = lanes->losses[FE_LANE_TILE - 1], peak = last, trough = last;
    UNROLL for (int t = 0; t < FE_LANE_TILE - 1; t++) peak = larger(peak, lanes->losses[t]);
    /* Overflow, once it has happened, stays to the end of the tile. */
    peak = choose(last < INFINITY, peak * to_ratio, splat(INFINITY));
    vec highest = larger(lanes->last_ratio, peak);
    mask was_sure = w->last_doubt < end - (double)FE_LANE_TILE;
    if (!any(lanes->busy & ~((highest < w->quiet) & was_sure & ~lanes->calm))) {
        lanes->twin_rests = lanes->busy; /* and there is nothing to note */
        lanes->last_ratio = last * to_ratio;
        return;
    }

    UNROLL for (int t = 0; t < FE_LANE_TILE - 1; t++) trough = smaller(trough, lanes->losses[t]);
    vec last_step = smaller(end, splat(horizon));
    vec margin = larger(trough * to_ratio - w->threshold, w->threshold - peak);
    mask bounded = peak < w->ceiling, one_sided = bounded & (margin > 0);
    lanes->calm &= bounded & lanes->busy;
    if (any(lanes->calm & ~one_sided)) margin = least_margin(lanes);
    if (any(lanes->calm)) lanes->calm &= is_clear(w, margin, last_step, lanes->rounding_scale);
    mask rests = lanes->twin_rests = twin_can_rest(w, lanes->calm, highest);
    mask watched = has_twins ? lanes->busy : lanes->busy & rests;

    mask is_simple = (rests & one_sided) | ((highest < w->threshold) & (end == last_step));
    if (any(watched & ~is_simple) || !watch_at_once(lanes, watched, peak, last_step))
        watch_each_step(lanes, watched, horizon);
    lanes->last_ratio = choose(watched, last * to_ratio, lanes->last_ratio);
}
