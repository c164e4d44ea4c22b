/* NAdam: Adam's sums, with a look ahead under a momentum that rises from beta1 / 2 to beta1. */
#pragma once

#include "rules/adam.h"

/* The slots are Adam's. Carried: the sum of beta2^k; the product of the momenta so far;
   0.96^(momentum_decay * t) at this step t; and the part of that which a step takes away. */
enum { NADAM_WEIGHTS2, NADAM_PRODUCT, NADAM_POWER, NADAM_FALL };

#define nadam_VARIANTS(X) X(plain_nadam, nadam, 0, 2) X(nadamw, nadam, DECOUPLED, 2)

static int nadam_options(const fe_settings *s) { return decay_option(s); }

INLINE vec nadam_momentum(vec power, const lane_settings *s) {
    return s->beta1 * madd(splat(-0.5), power, splat(1));
}

INLINE vec nadam_next_power(vec power, vec fall) { return madd(-fall, power, power); }

/* Lets the carried values settle once they are lost beside 1. */
INLINE vec nadam_unless_lost(vec x) { return choose(x < 0x1p-60, splat(0), x); }

static __attribute__((cold)) vec nadam_fall(vec momentum_decay) {
    vec fall = {0};
    for (int lane = 0; lane < LANES; lane++) fall[lane] = -expm1(momentum_decay[lane] * log(0.96));
    return fall;
}

INLINE void nadam_count(lane_counters *counters, const lane_settings *s) {
    vec *carried = counters->carried;
    mask starts = counters->step == 0;
    if (any(starts)) {
        carried[NADAM_PRODUCT] = choose(starts, splat(1), carried[NADAM_PRODUCT]);
        carried[NADAM_POWER] = choose(starts, splat(1), carried[NADAM_POWER]);
        carried[NADAM_FALL] = nadam_fall(s->momentum_decay);
    }
    vec power = nadam_unless_lost(nadam_next_power(carried[NADAM_POWER], carried[NADAM_FALL]));
    carried[NADAM_POWER] = power;
    carried[NADAM_PRODUCT] = nadam_unless_lost(carried[NADAM_PRODUCT] * nadam_momentum(power, s));
    carried[NADAM_WEIGHTS2] = madd(s->beta2, carried[NADAM_WEIGHTS2], splat(1));
}

/* `gain` is the weight of the sum of gradients, when the latest one has weight 1. */
INLINE void nadam_coefficients(coefficients *now, const lane_counters *counters,
                               const lane_settings *s, UNUSED int options) {
    vec power = counters->carried[NADAM_POWER], product = counters->carried[NADAM_PRODUCT];
    vec next = nadam_momentum(nadam_next_power(power, counters->carried[NADAM_FALL]), s);
    vec on_latest = (1 - nadam_momentum(power, s)) / (1 - product);
    vec scale = root_plus(counters->carried[NADAM_WEIGHTS2], splat(0));
    now->gain = next * (1 - s->beta1) / (madd(-product, next, splat(1)) * on_latest);
    now->rate *= scale * on_latest;
    now->eps *= scale;
}

INLINE vec nadam_direction(vec g, vec *slot, const lane_settings *s, const coefficients *now,
                           UNUSED int options) {
    adam_add_gradient(g, slot, s);
    return madd(now->gain, slot[ADAM_GRADIENTS], g) / root_plus(slot[ADAM_SQUARES], now->eps);
}
