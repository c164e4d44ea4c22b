/* Double-double arithmetic: 32 digits, as the unevaluated sum of two doubles. */
#pragma once

#include "simd/vector.h"

typedef struct {
    vec hi, lo;
} wide;

INLINE wide widen(vec x) { return (wide){x, splat(0)}; }
INLINE wide negated(wide x) { return (wide){-x.hi, -x.lo}; }
INLINE wide either(mask which, wide yes, wide no) {
    return (wide){choose(which, yes.hi, no.hi), choose(which, yes.lo, no.lo)};
}
INLINE wide normalised(vec hi, vec lo) {
    vec sum = hi + lo;
    return (wide){sum, lo - (sum - hi)};
}

INLINE wide plus(wide a, wide b) {
    vec sum = a.hi + b.hi, from_b = sum - a.hi;
    vec error = (a.hi - (sum - from_b)) + (b.hi - from_b);
    return normalised(sum, error + (a.lo + b.lo));
}
INLINE wide minus(wide a, wide b) { return plus(a, negated(b)); }

/* Left unnormalised: the low part stays within a few ulps, and the next sum tidies it. */
INLINE wide times(wide a, wide b) {
    vec product = a.hi * b.hi;
    return (wide){product, madd(a.hi, b.lo, madd(a.lo, b.hi, fused_madd(a.hi, b.hi, -product)))};
}

INLINE wide divided(wide a, wide b) {
    vec quotient = a.hi / b.hi;
    return normalised(quotient, minus(a, times(widen(quotient), b)).hi / b.hi);
}
