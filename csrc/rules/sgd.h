/* Gradient descent, with or without momentum. */
#pragma once

#include "rules/rule.h"

enum { SGD_BUFFER }; /* slots */
enum { SGD_MOMENTUM = OWN_OPTION, SGD_DAMPENED = 2 * OWN_OPTION, SGD_NESTEROV = 4 * OWN_OPTION };

#define sgd_VARIANTS(X)                                       \
    X(plain_sgd, sgd, LINEAR, 0)                              \
    X(heavy_ball, sgd, LINEAR | SGD_MOMENTUM, 1)              \
    X(dampened, sgd, LINEAR | SGD_MOMENTUM | SGD_DAMPENED, 1) \
    X(nesterov, sgd, LINEAR | SGD_MOMENTUM | SGD_NESTEROV, 1)

static int sgd_options(const fe_settings *s) {
    int momentum = !s->momentum ? 0 : s->dampening ? SGD_MOMENTUM | SGD_DAMPENED : SGD_MOMENTUM;
    return LINEAR | momentum | (s->nesterov ? SGD_NESTEROV : 0);
}

INLINE void sgd_count(UNUSED lane_counters *counters, UNUSED const lane_settings *s) {}

/* The first gradient enters the buffer whole. */
INLINE void sgd_coefficients(coefficients *now, const lane_counters *counters,
                             const lane_settings *s, UNUSED int options) {
    now->gain = choose(counters->step == 1, splat(1), 1 - s->dampening);
}

INLINE vec sgd_direction(vec g, vec *slot, const lane_settings *s, const coefficients *now,
                         int options) {
    if (!(options & SGD_MOMENTUM)) return g;
    vec entering = options & SGD_DAMPENED ? now->gain * g : g;
    slot[SGD_BUFFER] = madd(s->momentum, slot[SGD_BUFFER], entering);
    return options & SGD_NESTEROV ? madd(s->momentum, slot[SGD_BUFFER], g) : slot[SGD_BUFFER];
}
