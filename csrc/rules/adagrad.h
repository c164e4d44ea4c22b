/* Adagrad. */
#pragma once

#include "rules/rule.h"

enum { ADAGRAD_SQUARES }; /* slots; the sum leaves out its initial value */

#define adagrad_VARIANTS(X) X(plain_adagrad, adagrad, 0, 1) X(slowing, adagrad, AGES, 1)

static int adagrad_options(const fe_settings *s) { return s->lr_decay ? AGES : 0; }

INLINE void adagrad_count(UNUSED lane_counters *counters, UNUSED const lane_settings *s) {}

INLINE void adagrad_coefficients(coefficients *now, const lane_counters *counters,
                                 const lane_settings *s, int options) {
    if (options & AGES) now->rate /= madd(counters->step - 1, s->lr_decay, splat(1));
}

INLINE vec adagrad_direction(vec g, vec *slot, const lane_settings *s, const coefficients *now,
                             UNUSED int options) {
    slot[ADAGRAD_SQUARES] = madd(g, g, slot[ADAGRAD_SQUARES]);
    vec initial = s->initial_accumulator_value + LEAST_SQUARE;
    return g / root_plus(slot[ADAGRAD_SQUARES] + initial, now->eps);
}
