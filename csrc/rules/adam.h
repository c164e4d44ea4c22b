/* Adam and AdamW. They keep decaying sums in place of averages, so the bias corrections divide by
   the sums of the weights. */
#pragma once

#include "rules/rule.h"

enum { ADAM_GRADIENTS, ADAM_SQUARES, ADAM_LARGEST_SQUARES }; /* slots */
enum { ADAM_WEIGHTS1, ADAM_WEIGHTS2 };                       /* carried: the sums of beta^k */
enum { ADAM_AMSGRAD = OWN_OPTION };

#define adam_VARIANTS(X)              \
    X(plain_adam, adam, 0, 2)         \
    X(amsgrad, adam, ADAM_AMSGRAD, 3) \
    X(adamw, adam, DECOUPLED, 2)      \
    X(amsgradw, adam, DECOUPLED | ADAM_AMSGRAD, 3)

static int adam_options(const fe_settings *s) {
    return decay_option(s) | (s->amsgrad ? ADAM_AMSGRAD : 0);
}

INLINE void adam_count(lane_counters *counters, const lane_settings *s) {
    vec *carried = counters->carried;
    carried[ADAM_WEIGHTS1] = madd(s->beta1, carried[ADAM_WEIGHTS1], splat(1));
    carried[ADAM_WEIGHTS2] = madd(s->beta2, carried[ADAM_WEIGHTS2], splat(1));
}

INLINE void adam_coefficients(coefficients *now, const lane_counters *counters,
                              UNUSED const lane_settings *s, UNUSED int options) {
    vec scale = root_plus(counters->carried[ADAM_WEIGHTS2], splat(0));
    now->rate *= scale / counters->carried[ADAM_WEIGHTS1];
    now->eps *= scale;
}

INLINE void adam_add_gradient(vec g, vec *slot, const lane_settings *s) {
    slot[ADAM_GRADIENTS] = madd(s->beta1, slot[ADAM_GRADIENTS], g);
    slot[ADAM_SQUARES] = madd(g, g, faded(slot[ADAM_SQUARES], s->beta2));
}

INLINE vec adam_direction(vec g, vec *slot, const lane_settings *s, const coefficients *now,
                          int options) {
    adam_add_gradient(g, slot, s);
    vec squares = slot[ADAM_SQUARES];
    if (options & ADAM_AMSGRAD)
        squares = slot[ADAM_LARGEST_SQUARES] = larger(slot[ADAM_LARGEST_SQUARES], squares);
    return slot[ADAM_GRADIENTS] / root_plus(squares, now->eps);
}
