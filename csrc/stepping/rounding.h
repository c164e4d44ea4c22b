/* Where doubles and exact arithmetic part ways.

   A converged coordinate can turn unstable later, and then regrows from whatever is left of it. In
   exact arithmetic that may be 1e-1000; in torch it is the rounding of x, or nothing at all. The
   run itself stays close to the first, and its twin is a pessimistic version of the second. */
#pragma once

#include "rules/rule.h"

static const double FAINTEST = 1e-250; /* its gradient is still a normal double */

/* Keeps underflow from stopping a coordinate for good. One that fell to zero from a plain size
   `before` has hit the optimum exactly, and stays. */
INLINE vec revived(vec e, vec before) {
    mask sank = (magnitude(e) < FAINTEST) & (before != 0) & (magnitude(before) < 1e-30);
    return choose(sank, splat(FAINTEST), e);
}

INLINE coefficients for_the_twin(coefficients now) {
    now.rate *= fe_twin_factor;
    now.shrink *= fe_twin_factor;
    return now;
}

/* One even step and one odd step in eight. */
INLINE bool jostles(int64_t step) { return step % 8 == 0 || step % 8 == 3; }

/* Some tens of rounding errors of x. Their sign is the step's parity, because that is the swing
   which turns unstable. So they add up to no drift, but for the first, which stands for it. */
INLINE vec jostled(vec e, vec optimum, mask is_first, int64_t step) {
    vec size = choose(is_first, splat(0x1p-45), splat(step & 1 ? -0x1p-47 : 0x1p-47));
    vec beyond = magnitude(optimum) + FAINTEST * 1e45;
    return choose(e != 0, madd(size, e + choose(e > 0, beyond, -beyond), e), e);
}

static void jostle(double *e, const double *optimum, int64_t size, int64_t step) {
    if (!jostles(step)) return;
    for (int64_t at = 0; at < size; at += LANES) {
        vec moved = jostled(load(e, at, size), load(optimum, at, size), splat(step) == 0, step);
        store(e, at, size, moved);
    }
}
