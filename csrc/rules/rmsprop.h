/* RMSprop. */
#pragma once

#include "rules/rule.h"

enum { RMSPROP_SQUARE, RMSPROP_MEAN }; /* slots; the momentum buffer follows those in use */
enum { RMSPROP_MOMENTUM = OWN_OPTION, RMSPROP_CENTERED = 2 * OWN_OPTION };

/* Under a steady gradient, the centered form's variance is a difference of near equals. */
#define rmsprop_VARIANTS(X)                             \
    X(plain_rmsprop, rmsprop, 0, 1)                     \
    X(heavy_rmsprop, rmsprop, RMSPROP_MOMENTUM, 2)      \
    X(centered, rmsprop, RMSPROP_CENTERED | CANCELS, 2) \
    X(heavy_centered, rmsprop, RMSPROP_CENTERED | CANCELS | RMSPROP_MOMENTUM, 3)

static int rmsprop_options(const fe_settings *s) {
    return (s->momentum ? RMSPROP_MOMENTUM : 0) | (s->centered ? RMSPROP_CENTERED | CANCELS : 0);
}

INLINE void rmsprop_count(UNUSED lane_counters *counters, UNUSED const lane_settings *s) {}

INLINE void rmsprop_coefficients(UNUSED coefficients *now, UNUSED const lane_counters *counters,
                                 UNUSED const lane_settings *s, UNUSED int options) {}

INLINE vec rmsprop_direction(vec g, vec *slot, const lane_settings *s, const coefficients *now,
                             int options) {
    slot[RMSPROP_SQUARE] = madd((1 - s->alpha) * g, g, faded(slot[RMSPROP_SQUARE], s->alpha));
    vec square = slot[RMSPROP_SQUARE];
    if (options & RMSPROP_CENTERED) {
        slot[RMSPROP_MEAN] = madd(1 - s->alpha, g - slot[RMSPROP_MEAN], slot[RMSPROP_MEAN]);
        square = larger(madd(-slot[RMSPROP_MEAN], slot[RMSPROP_MEAN], square), splat(LEAST_SQUARE));
    }
    vec scaled = g / root_plus(square, now->eps);
    if (!(options & RMSPROP_MOMENTUM)) return scaled;
    int buffer = 1 + (options & RMSPROP_CENTERED ? RMSPROP_MEAN : RMSPROP_SQUARE);
    return slot[buffer] = madd(s->momentum, slot[buffer], scaled);
}
