/* Crossings and divergence of a stepped curve, noted as it goes by. */
#pragma once

#include "simd/vector.h"

/* A threshold for each lane. Steps are doubles here, which is exact up to 2^53. */
typedef struct {
    vec threshold, ceiling, quiet, spread, parted, longest_dip;
    vec first, last_above, first_doubt, last_doubt, diverged; /* infinite or -1 until they occur */
} watcher;

/* Twins that have parted may meet again by chance, so a step is judged by their widest gap so far.
   That counts as a fraction of the loss, and as an amount if it is far more than the twin's own
   offset: some coordinates have then parted, and their loss does not fall with the others'.
   Below `quiet` the gap does not count, which lets the twin rest. */
INLINE void watch_step(watcher *w, vec step, vec ratio, vec gap, mask counts) {
    vec never = splat(INFINITY), scale = larger(ratio, w->threshold);
    vec dip = step - 1 - w->last_above;
    mask below = ratio <= w->threshold;
    w->diverged = smaller(w->diverged, choose(counts & ~(ratio < w->ceiling), step, never));
    mask live = counts & (w->diverged == never);
    mask loud = live & ((ratio >= w->quiet) | (dip == 0));
    vec relative_gap = choose(gap < never, gap / scale, never);
    w->spread = choose(loud, larger(w->spread, relative_gap), w->spread);
    w->parted = choose(loud & (relative_gap > 0x1p-33), larger(w->parted, gap), w->parted);
    vec margin = magnitude(larger(ratio, w->quiet) - w->threshold);
    mask doubtful = live & (margin < fe_doubt_factor * larger(w->spread * scale, w->parted));
    w->first = smaller(w->first, choose(counts & below, step, never));
    w->longest_dip = choose(counts & ~below, larger(w->longest_dip, dip), w->longest_dip);
    w->last_above = choose(counts & ~below, step, w->last_above);
    w->first_doubt = smaller(w->first_doubt, choose(doubtful, step, never));
    w->last_doubt = choose(doubtful, step, w->last_doubt);
}

static void resume_watch(watcher *w, int lane, double threshold, double initial_loss, double quiet,
                         const fe_crossings *m) {
    w->threshold[lane] = threshold;
    w->ceiling[lane] = 1e100 / fmin(1, initial_loss);
    w->quiet[lane] = quiet * threshold;
    w->spread[lane] = m->spread;
    w->parted[lane] = m->parted;
    w->longest_dip[lane] = (double)m->longest_dip;
    w->first[lane] = m->first < 0 ? INFINITY : (double)m->first;
    w->last_above[lane] = (double)m->last_above;
    w->first_doubt[lane] = m->first_doubt < 0 ? INFINITY : (double)m->first_doubt;
    w->last_doubt[lane] = (double)m->last_doubt;
    w->diverged[lane] = INFINITY;
}

static void end_watch(const watcher *w, int lane, int64_t through, fe_crossings *m) {
    bool diverged = isfinite(w->diverged[lane]);
    m->first = isfinite(w->first[lane]) ? (int64_t)w->first[lane] : -1;
    m->last_above = diverged ? FOREVER : (int64_t)w->last_above[lane];
    m->longest_dip = (int64_t)w->longest_dip[lane];
    m->first_doubt = isfinite(w->first_doubt[lane]) ? (int64_t)w->first_doubt[lane] : -1;
    m->last_doubt = (int64_t)w->last_doubt[lane];
    if (diverged && w->last_doubt[lane] == w->diverged[lane] - 1) m->last_doubt = FOREVER;
    m->through = diverged ? FOREVER : through;
    m->spread = w->spread[lane];
    m->parted = w->parted[lane];
    if (diverged) m->floor = INFINITY;
}

static void watch(const double *ratios, const double *gaps, int64_t steps, double initial_loss,
                  double quiet, const double *thresholds, fe_crossings *crossings, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        int lanes = (int)lesser(LANES, count - at);
        watcher w = {0};
        vec step = {0};
        for (int lane = 0; lane < lanes; lane++) {
            const fe_crossings *m = &crossings[at + lane];
            resume_watch(&w, lane, thresholds[at + lane], initial_loss, quiet, m);
            step[lane] = (double)m->through;
        }
        for (int64_t t = 0; t < steps; t++) {
            step += 1;
            watch_step(&w, step, splat(ratios[t]), splat(gaps[t]), step > 0);
        }
        for (int lane = 0; lane < lanes; lane++) {
            fe_crossings *m = &crossings[at + lane];
            if (m->through != FOREVER) end_watch(&w, lane, m->through + steps, m);
        }
    }
}
