/* Watches the ratios of walkers for a vector of questions. */
#pragma once

#include "joint/calm.h"
#include "stepping/resting.h"
#include "stepping/watch.h"

typedef enum { SCATTERED, IN_A_ROW, ALL_ONE } arrangement;

/* A walker for each lane. */
typedef struct {
    int64_t walker[LANES];
    arrangement is;
} picks;

typedef struct {
    watcher w;
    mask is_wanted, is_twinned;
    vec rounding_scale, margin, last_ratio; /* for calm runs */
    picks runs, twins;
} lookout;

static void arrange(picks *p) {
    bool in_a_row = p->walker[0] % LANES == 0, all_one = true;
    for (int lane = 1; lane < LANES; lane++) {
        in_a_row &= p->walker[lane] == p->walker[0] + lane;
        all_one &= p->walker[lane] == p->walker[0];
    }
    p->is = all_one ? ALL_ONE : in_a_row ? IN_A_ROW : SCATTERED;
}

INLINE vec picked(const picks *p, const double *ratios) {
    if (p->is == ALL_ONE) return splat(ratios[p->walker[0]]);
    if (p->is == IN_A_ROW) return *(const vec *)(ratios + p->walker[0]);
    vec found = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) found[lane] = ratios[p->walker[lane]];
    return found;
}

/* For the questions from `first` on. */
static void post_lookout(lookout *l, const fe_walk *call, int64_t first) {
    for (int lane = 0; lane < LANES; lane++) {
        int64_t i = lesser(first + lane, call->goal_count - 1);
        const fe_goal *goal = &call->goals[i];
        double initial_loss = call->walkers[goal->run].initial_loss;
        resume_watch(&l->w, lane, goal->threshold, initial_loss, goal->quiet, &call->crossings[i]);
        l->runs.walker[lane] = goal->run, l->twins.walker[lane] = goal->twin;
        l->rounding_scale[lane] = goal->rounding_scale;
        l->last_ratio[lane] = call->walkers[goal->run].ratio;
        l->is_wanted[lane] = i == first + lane ? -1 : 0;
        l->is_twinned[lane] = goal->twin != goal->run ? -1 : 0;
    }
    arrange(&l->runs), arrange(&l->twins);
}

/* A question that is answered sees no more steps, however long the others keep its run going. */
INLINE mask is_open(const lookout *l, bool sustained) {
    mask open = l->is_wanted & (l->w.diverged == INFINITY);
    return sustained ? open : open & (l->w.first == INFINITY);
}

INLINE void look_out(lookout *l, const double *ratios, int64_t step, bool sustained) {
    vec ratio = picked(&l->runs, ratios), gap = magnitude(ratio - picked(&l->twins, ratios));
    watch_step(&l->w, splat((double)step), ratio, gap, is_open(l, sustained));
}

static void set_margins(lookout *l, const double *growths, int64_t step) {
    l->margin = calm_margin(l->w.threshold, l->rounding_scale, picked(&l->runs, growths), step);
}

INLINE void look_out_in_calm(lookout *l, const double *ratios, int64_t step, bool sustained) {
    vec ratio = picked(&l->runs, ratios), now = splat((double)step);
    mask open = is_open(l, sustained);
    mask falls = ratio <= l->last_ratio * (1 + 0x1p-40);
    mask doubtful = open & ~(falls & (magnitude(ratio - l->w.threshold) > l->margin));
    l->last_ratio = ratio;
    watch_step(&l->w, now, ratio, splat(0), open);
    l->w.first_doubt = choose(doubtful, now, l->w.first_doubt);
    l->is_wanted &= ~doubtful;
}

/* The runs and twins that the open questions still need. */
static int64_t walkers_needed(const lookout *lookouts, int64_t count, bool sustained) {
    mask needed = NO_LANES;
    for (const lookout *l = lookouts; l < lookouts + count; l++) {
        mask open = is_open(l, sustained);
        needed -= open + (open & l->is_twinned & ~doubts_everything(&l->w));
    }
    int64_t sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += needed[lane];
    return sum;
}

static void recall_lookout(const lookout *l, const fe_walk *call, int64_t first, int64_t step) {
    for (int lane = 0; lane < lesser(LANES, call->goal_count - first); lane++) {
        double through = call->sustained ? (double)step : fmin((double)step, l->w.first[lane]);
        end_watch(&l->w, lane, (int64_t)through, &call->crossings[first + lane]);
    }
}
