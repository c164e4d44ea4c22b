/* RAdam: Adam at a rectified rate, and plain momentum until the squares span enough steps.

   That span is rho = 1 + 2 * sum(k * beta2^k) / sum(beta2^k), a form in which nothing cancels. */
#pragma once

#include "rules/adam.h"

/* The slots are Adam's, and so are the carried values, with the sum of k * beta2^k after them. */
enum { RADAM_AGES = ADAM_WEIGHTS2 + 1 };

#define radam_VARIANTS(X) X(plain_radam, radam, 0, 2) X(radamw, radam, DECOUPLED, 2)

static int radam_options(const fe_settings *s) { return decay_option(s); }

INLINE void radam_count(lane_counters *counters, const lane_settings *s) {
    vec *carried = counters->carried;
    carried[RADAM_AGES] = s->beta2 * (carried[RADAM_AGES] + carried[ADAM_WEIGHTS2]);
    adam_count(counters, s);
}

/* `gain` is 1 once the step is rectified, and 0 before. */
INLINE void radam_coefficients(coefficients *now, const lane_counters *counters,
                               const lane_settings *s, UNUSED int options) {
    vec weights = counters->carried[ADAM_WEIGHTS2];
    vec rho = 1 + 2 * counters->carried[RADAM_AGES] / weights, limit = 2 / (1 - s->beta2) - 1;
    mask rectified = rho > 5;
    vec squared = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho);
    vec scale = choose(rectified, root_plus(squared * weights, splat(0)), splat(1));
    now->rate *= scale / counters->carried[ADAM_WEIGHTS1];
    now->eps /= root_plus(1 - s->beta2, splat(0)); /* torch adds it before the bias correction */
    now->gain = choose(rectified, splat(1), splat(0));
}

INLINE vec radam_direction(vec g, vec *slot, const lane_settings *s, const coefficients *now,
                           UNUSED int options) {
    adam_add_gradient(g, slot, s);
    vec divisor = choose(now->gain > 0, root_plus(slot[ADAM_SQUARES], now->eps), splat(1));
    return slot[ADAM_GRADIENTS] / divisor;
}
