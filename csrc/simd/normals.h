/* Normal numbers that depend on their index alone, so that any split of the work draws the same. */
#pragma once

#include "simd/vector.h"

typedef uint64_t bits __attribute__((vector_size(8 * LANES)));

/* The output function of Steele, Lea and Flood's SplitMix64. */
INLINE bits scrambled(bits x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static const uint64_t EXPONENT_OF_ONE = 0x3ff0000000000000, MANTISSA = 0x000fffffffffffff;

/* The middle of one of 2^32 equal parts of (0, 1). */
INLINE vec uniform(bits low_half) {
    return (vec)((low_half << 20 & MANTISSA) | EXPONENT_OF_ONE) - (1 - 0x1p-33);
}

/* Splits off a power of two, which leaves an m near 1 with log m = 2 atanh((m - 1) / (m + 1)). */
INLINE vec logarithm(vec x) {
    bits exponent = (bits)(x * M_SQRT2) >> 52;
    vec m = (vec)((bits)x - (exponent << 52) + EXPONENT_OF_ONE);
    vec power = (vec)(exponent | (bits)splat(0x1p52)) - (0x1p52 + 1023);
    vec z = (m - 1) / (m + 1), series = {0};
    UNROLL for (int k = 13; k > 0; k -= 2) series = madd(series, z * z, splat(2.0 / k));
    return madd(power, splat(M_LN2), z * series);
}

/* Taylor's series, for |x| <= pi / 2. */
INLINE vec sine(vec x) {
    double coefficient = -1.0 / 1307674368000; /* 15! */
    vec series = {0};
    UNROLL for (int k = 15; k > 0; coefficient *= -k * (k - 1), k -= 2)
        series = madd(series, x * x, splat(coefficient));
    return x * series;
}

/* Box and Muller's transform, good to about ten digits, which is what 32 random bits carry. */
static void normals(uint64_t key, uint64_t first, double *numbers, int64_t count) {
    const uint64_t stride = 0x9e3779b97f4a7c15;
    bits counter = scrambled((bits){0} + key);
    for (int lane = 0; lane < LANES; lane++) counter[lane] += (first + (uint64_t)lane) * stride;
    for (int64_t at = 0; at < count; at += LANES, counter += LANES * stride) {
        bits random = scrambled(counter);
        vec radius = root_plus(-2 * logarithm(uniform(random >> 32)), splat(0));
        store(numbers, at, count, radius * sine((uniform(random) - 0.5) * M_PI));
    }
}
