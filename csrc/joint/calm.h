/* When a joint run needs no twin.

   Near a run, a step moves an error by -J·H times itself, where J is the diagonal of each
   coordinate's gain on its latest gradient. The plainest rule turns unstable when an eigenvalue of
   J·H reaches 2. The largest is at most 1 + Σ max(J - 1/λ, 0)·H_ii, where λ is the largest of H.
   Gains that move with a swing can feed it as well, and then the loss does not keep falling. While
   neither happens the run is calm: rounding errors add up, but are not magnified. */
#pragma once

#include "joint/strip.h"

enum { EARLY_STEPS = 32, BETWEEN_PROBES = 8 };
static const double MOST_GROWTH = 0x1p20;

/* Gains change fast while a rule has seen few gradients, and when its rate jumps. */
INLINE bool is_probed(int64_t step, double factor, double factor_before) {
    return step <= EARLY_STEPS || step % BETWEEN_PROBES == 0 || factor > 1.05 * factor_before;
}

typedef vec prober(const strip *s, int64_t rows, int64_t from, int64_t to);

/* The sum above, over some rows, for the step that is about to be taken. Its terms are rounded so
   that they add up exactly, in any order. */
INLINE vec excess_gain(variant v, const strip *s, int64_t rows, int64_t from, int64_t to) {
    if (v.options & CANCELS) return splat(INFINITY);
    const lane_settings *settings = &s->settings;
    vec decay = v.options & DECOUPLED ? splat(0) : settings->weight_decay, sum = {0};
    vec harmless = 1 / madd(s->gradient_scale, s->sharpest, decay);
    for (int64_t row = from; row < to; row++) {
        vec g = s->gradient_scale * s->gradient[row], up[MAX_SLOTS], down[MAX_SLOTS];
        g = with_decay(v, s->e[row], or_else(s->optimum, row, 0), g, true, settings);
        UNROLL for (int i = 0; i < v.slots; i++) up[i] = down[i] = s->slots[i * rows + row];
        /* Both signs leave a rule the same divisor. */
        vec size = magnitude(g) + 1e-150;
        vec change = v.direction(size, up, settings, &s->now, v.options) -
                     v.direction(-size, down, settings, &s->now, v.options);
        vec gain = s->now.rate * change / (2 * size);
        vec term = (gain - harmless) * madd(s->gradient_scale, s->curvature[row], decay);
        mask is_still = (g == 0) & (s->curvature[row] == 0);
        sum += choose(is_still | (term <= 0), splat(0), (term + 0x1p22) - 0x1p22);
    }
    return sum;
}

/* How much a run's errors may have been magnified, after a probe that found this excess. */
INLINE vec grown(vec growth, vec excess, int64_t step) {
    vec factor = choose(excess <= 0.5, splat(1), 2 * excess);
    for (int steps = 1; step >= EARLY_STEPS && steps < BETWEEN_PROBES; steps *= 2) factor *= factor;
    return choose(growth * factor <= MOST_GROWTH, growth * factor, splat(INFINITY));
}

/* How near its threshold a calm run's ratio is in doubt, until the next probe. `scale` is the root
   of the highest ratio at a point that is as far from the optimum as the weights are large. */
INLINE vec calm_margin(vec threshold, vec scale, vec growth, int64_t step) {
    double drift = 0x1p-30 + 0x1p-51 * (double)(step | (BETWEEN_PROBES - 1));
    vec error = madd(growth, splat(0x1p-46), splat(drift)) * scale;
    return error * (exact_root(threshold) + error) + 0x1p-44 * scale * scale;
}
