/* When a twin can tell nothing, and so need not be stepped. It catches up if that ends.

   A run is calm until a coordinate passes its point of rest or comes within a few steps of it.
   Until then no step overshoots, so rounding errors add up but are not magnified. */
#pragma once

#include "rules/rule.h"
#include "stepping/watch.h"

enum { STEPS_FROM_REST = 16 };

INLINE bool can_be_calm(int options) { return !(options & (LINEAR | CANCELS)); }

/* Gathers in its sign bits whether a gradient has ever pointed against its `heading`. */
INLINE mask note_turn(mask turns, vec gradient, vec heading) {
    return turns | ((mask)gradient ^ (mask)heading);
}

/* Whether a coordinate ended the calm in a tile of steps, judged by where it was before and after
   them, and by their largest factor on the rate. One that nothing moves is no trouble. */
INLINE mask is_restless(variant v, const lane_settings *s, vec factor, vec curvature, vec optimum,
                        vec e_before, vec e_after) {
    vec before = with_decay(v, e_before, optimum, curvature * e_before, true, s);
    vec after = with_decay(v, e_after, optimum, curvature * e_after, true, s);
    vec stiffness = v.options & DECOUPLED ? curvature : curvature + s->weight_decay;
    vec near = (double)STEPS_FROM_REST * s->lr * factor * stiffness;
    mask is_far = (magnitude(before) >= near) & (magnitude(after) >= near);
    mask stays = (e_before == 0) & (s->weight_decay * optimum == 0);
    return ~(is_far | stays) | (note_turn(NO_LANES, after, before) < 0);
}

/* Rounding errors are relative to the weights. This is the root of the loss ratio at a point
   that is as far from the optimum as they are large. */
static double rounding_scale(const fe_problems *p, int64_t problem) {
    double sum = 0;
    for (int64_t at = problem * p->size; at < (problem + 1) * p->size; at++) {
        double size = fabs(p->start[at]) + (p->optimum ? fabs(p->optimum[at]) : 0);
        sum += p->curvature[at] * size * size * (p->multiplicity ? fabs(p->multiplicity[at]) : 1);
    }
    return sqrt(0.5 * sum / p->initial_loss[problem]);
}

/* Whether a calm run's ratios through `step`, of which the nearest is `margin` from the threshold,
   are clear of it. This allows for a rounding error the same way at every step, and for far more
   than a twin would have put in doubt. */
INLINE mask is_clear(const watcher *w, vec margin, vec step, vec scale) {
    vec error = madd(step, splat(0x1p-51), splat(0x1p-32)) * scale;
    return margin > error * (exact_root(w->threshold) + error);
}

INLINE mask doubts_everything(const watcher *w) { return w->spread * fe_doubt_factor > 1; }

/* For steps whose highest ratio, the one before them included, is `peak`. */
INLINE mask twin_can_rest(const watcher *w, mask calm_and_clear, vec peak) {
    return calm_and_clear | (peak < w->quiet) | doubts_everything(w);
}

static int twin_rests(const fe_stretch *s, double quiet, const double *thresholds,
                      const fe_crossings *crossings, int64_t count) {
    double peak = s->ratio_before;
    for (int64_t t = 0; t < s->steps; t++)
        if (!(s->ratios[t] <= peak)) peak = isnan(s->ratios[t]) ? INFINITY : s->ratios[t];
    for (int64_t at = 0; at < count; at += LANES) {
        watcher w = {0};
        for (int lane = 0; lane < LANES; lane++) {
            int64_t i = lesser(at + lane, count - 1);
            resume_watch(&w, lane, thresholds[i], 1, quiet, &crossings[i]);
        }
        mask clear = NO_LANES;
        if (s->is_calm && peak < INFINITY) {
            vec margin = splat(INFINITY);
            for (int64_t t = 0; t < s->steps; t++)
                margin = smaller(margin, magnitude(s->ratios[t] - w.threshold));
            clear = is_clear(&w, margin, splat((double)s->last_step), splat(s->rounding_scale));
        }
        if (any(~twin_can_rest(&w, clear, splat(peak)))) return false;
    }
    return true;
}
