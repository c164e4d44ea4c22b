/* One vector type, so that every kernel is written once for all instruction sets. */
#pragma once

#include "common.h"

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

/* ROWS vectors are stepped together: enough to hide latency, few enough to stay in registers. */
#if defined(__AVX512F__)
enum { LANES = 8, ROWS = 8 };
#define X86(operation) _mm512_##operation##_pd
#elif defined(__AVX2__)
enum { LANES = 4, ROWS = 4 };
#define X86(operation) _mm256_##operation##_pd
#elif defined(__x86_64__)
enum { LANES = 2, ROWS = 4 };
#define X86(operation) _mm_##operation##_pd
#else
enum { LANES = 2, ROWS = 8 };
#endif

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef __typeof__((vec){0} < (vec){0}) mask;
#define NO_LANES ((mask)(vec){0})

INLINE vec splat(double x) { return x - (vec){0}; }
INLINE vec choose(mask which, vec yes, vec no) {
    return (vec)((which & (mask)yes) | (~which & (mask)no));
}
INLINE vec magnitude(vec x) { return (vec)((mask)x & INT64_MAX); }

INLINE bool any(mask which) {
#if defined(__AVX512F__)
    return _mm512_movepi64_mask((__m512i)which);
#elif defined(X86)
    return X86(movemask)((vec)which);
#else
    return which[0] | which[1];
#endif
}

#ifdef X86
INLINE vec larger(vec a, vec b) { return X86(max)(a, b); }
INLINE vec smaller(vec a, vec b) { return X86(min)(a, b); }
INLINE vec exact_root(vec x) { return X86(sqrt)(x); }
#else
INLINE vec larger(vec a, vec b) { return vmaxq_f64(a, b); }
INLINE vec smaller(vec a, vec b) { return vminq_f64(a, b); }
INLINE vec exact_root(vec x) { return vsqrtq_f64(x); }
#endif

/* a * b + c. The build forbids implicit fusing, so a rule gives the same bits in every kernel. */
#if defined(__aarch64__)
INLINE vec madd(vec a, vec b, vec c) { return vfmaq_f64(c, a, b); }
#define fused_madd madd
#elif defined(__FMA__)
INLINE vec madd(vec a, vec b, vec c) { return X86(fmadd)(a, b, c); }
#define fused_madd madd
#else
INLINE vec madd(vec a, vec b, vec c) { return a * b + c; }
INLINE vec fused_madd(vec a, vec b, vec c) {
    return (vec){fma(a[0], b[0], c[0]), fma(a[1], b[1], c[1])};
}
#endif

/* sqrt(x) + addend, for x > 0. */
#if defined(__AVX512F__)
/* Corrects a 14-bit estimate by the series of 1 / sqrt(1 - error), to about an ulp. This leaves
   the divider free to divide. */
INLINE vec root_plus(vec x, vec addend) {
    vec inverse = _mm512_rsqrt14_pd(x), guess = x * inverse;
    vec error = madd(-guess, inverse, splat(1));
    vec series = madd(madd(splat(5.0 / 16), error, splat(3.0 / 8)), error, splat(0.5));
    return madd(guess * error, series, guess + addend);
}
INLINE double total(vec x) { return _mm512_reduce_add_pd(x); }
#else
INLINE vec root_plus(vec x, vec addend) { return exact_root(x) + addend; }
INLINE double total(vec x) {
    double sum = x[0];
    UNROLL for (int lane = 1; lane < LANES; lane++) sum += x[lane];
    return sum;
}
#endif

/* Swaps lane i of rows[j] with lane j of rows[i]. */
INLINE void transpose(vec rows[LANES]) {
#if defined(__AVX512F__)
    vec pairs[LANES], fours[LANES];
    UNROLL for (int i = 0; i < 4; i++) {
        pairs[i] = _mm512_unpacklo_pd(rows[2 * i], rows[2 * i + 1]);
        pairs[i + 4] = _mm512_unpackhi_pd(rows[2 * i], rows[2 * i + 1]);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        fours[i] = _mm512_shuffle_f64x2(pairs[2 * i], pairs[2 * i + 1], 0x88);
        fours[i + 4] = _mm512_shuffle_f64x2(pairs[2 * i], pairs[2 * i + 1], 0xdd);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        rows[i] = _mm512_shuffle_f64x2(fours[2 * i], fours[2 * i + 1], 0x88);
        rows[i + 4] = _mm512_shuffle_f64x2(fours[2 * i], fours[2 * i + 1], 0xdd);
    }
#elif defined(__AVX2__)
    vec pairs[LANES];
    UNROLL for (int i = 0; i < 2; i++) {
        pairs[i] = _mm256_unpacklo_pd(rows[2 * i], rows[2 * i + 1]);
        pairs[i + 2] = _mm256_unpackhi_pd(rows[2 * i], rows[2 * i + 1]);
    }
    UNROLL for (int i = 0; i < 2; i++) {
        rows[i] = _mm256_permute2f128_pd(pairs[2 * i], pairs[2 * i + 1], 0x20);
        rows[i + 2] = _mm256_permute2f128_pd(pairs[2 * i], pairs[2 * i + 1], 0x31);
    }
#else
    vec top = rows[0], bottom = rows[1];
    rows[0] = (vec){top[0], bottom[0]}, rows[1] = (vec){top[1], bottom[1]};
#endif
}

/* The first `count` lanes, if any. Inlined loops at every use would be most of a kernel's code. */
#if defined(__AVX512F__)
INLINE vec load_part(const double *from, int64_t count) {
    return _mm512_maskz_loadu_pd((__mmask8)((1 << (count > 0 ? count : 0)) - 1), from);
}
#else
static NOINLINE vec load_part(const double *from, int64_t count) {
    vec x = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) x[lane] = lane < count ? from[lane] : 0;
    return x;
}
#endif

static NOINLINE void store_part(double *to, int64_t count, vec x) {
    UNROLL for (int lane = 0; lane < LANES; lane++)
        if (lane < count) to[lane] = x[lane];
}

/* array[at..], with zeros from `end` on. */
INLINE vec load(const double *array, int64_t at, int64_t end) {
    if (__builtin_expect(at + LANES > end, 0)) return load_part(array + at, end - at);
    vec x;
    memcpy(&x, array + at, sizeof x);
    return x;
}

INLINE void store(double *array, int64_t at, int64_t end, vec x) {
    if (__builtin_expect(at + LANES > end, 0)) store_part(array + at, end - at, x);
    else memcpy(array + at, &x, sizeof x);
}

INLINE void *allocate_vectors(size_t bytes) { return aligned_alloc(sizeof(vec), bytes); }
