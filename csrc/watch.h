/* Crossings and divergence of a stepped curve, noted as it goes by. */
#pragma once

#include "vector.h"

/* A threshold for each lane. Steps are doubles here, which is exact up to 2^53. */
typedef struct {
    vec threshold, ceiling;
    vec first, last_above, first_doubt, last_doubt, diverged; /* infinite or -1 until they occur */
} watcher;

static const fe_marks FRESH_MARKS = {-1, 0, -1, -1, 0, 0};

/* A run far below the threshold is not in doubt, whatever its twin does, so the twin can rest. */
INLINE void watch_step(watcher *w, vec step, vec ratio, vec doubt, mask counts) {
    vec never = splat(INFINITY);
    mask below = ratio <= w->threshold;
    mask near = (ratio > fe_quiet_fraction * w->threshold) | (w->last_above == step - 1);
    mask doubtful = counts & near & (magnitude(ratio - w->threshold) <= doubt);
    w->first = smaller(w->first, choose(counts & below, step, never));
    w->last_above = choose(counts & ~below, step, w->last_above);
    w->first_doubt = smaller(w->first_doubt, choose(doubtful, step, never));
    w->last_doubt = choose(doubtful, step, w->last_doubt);
    w->diverged = smaller(w->diverged, choose(counts & ~(ratio < w->ceiling), step, never));
}

static void resume_watch(watcher *w, int lane, double threshold, double initial_loss,
                         const fe_marks *m) {
    w->threshold[lane] = threshold;
    w->ceiling[lane] = 1e100 / fmin(1, initial_loss);
    w->first[lane] = m->first < 0 ? INFINITY : (double)m->first;
    w->last_above[lane] = (double)m->last_above;
    w->first_doubt[lane] = m->first_doubt < 0 ? INFINITY : (double)m->first_doubt;
    w->last_doubt[lane] = (double)m->last_doubt;
    w->diverged[lane] = INFINITY;
}

static void end_watch(const watcher *w, int lane, int64_t through, fe_marks *m) {
    bool diverged = isfinite(w->diverged[lane]);
    m->first = isfinite(w->first[lane]) ? (int64_t)w->first[lane] : -1;
    m->last_above = diverged ? FOREVER : (int64_t)w->last_above[lane];
    m->first_doubt = isfinite(w->first_doubt[lane]) ? (int64_t)w->first_doubt[lane] : -1;
    m->last_doubt = (int64_t)w->last_doubt[lane];
    m->through = diverged ? FOREVER : through;
    if (diverged) m->floor = INFINITY;
}

static void watch(const double *ratios, const double *doubt, int64_t steps, double initial_loss,
                  const double *thresholds, fe_marks *marks, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        int lanes = (int)lesser(LANES, count - at);
        watcher w = {0};
        vec step = {0};
        for (int lane = 0; lane < lanes; lane++) {
            resume_watch(&w, lane, thresholds[at + lane], initial_loss, &marks[at + lane]);
            step[lane] = (double)marks[at + lane].through;
        }
        for (int64_t t = 0; t < steps; t++) {
            step += 1;
            watch_step(&w, step, splat(ratios[t]), splat(doubt[t]), step > 0);
        }
        for (int lane = 0; lane < lanes; lane++) {
            fe_marks *m = &marks[at + lane];
            if (m->through != FOREVER) end_watch(&w, lane, m->through + steps, m);
        }
    }
}
