/* What every C file needs: the API, the floating-point mode and the kernel table. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define UNUSED __attribute__((unused))
#define UNROLL _Pragma("GCC unroll 16")
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define FOREVER INT64_MAX

INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

/* Converged coordinates go subnormal, which slows many processors a hundredfold. */
#if defined(__x86_64__)
#include <xmmintrin.h>
typedef unsigned fp_mode;
enum { FLUSH_BITS = 0x8040 };
INLINE fp_mode get_mode(void) { return _mm_getcsr(); }
INLINE void set_mode(fp_mode mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
typedef uint64_t fp_mode;
enum { FLUSH_BITS = 1 << 24 };
INLINE fp_mode get_mode(void) {
    fp_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
INLINE void set_mode(fp_mode mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "fastequiv supports x86-64 and 64-bit Arm"
#endif

INLINE fp_mode flush_subnormals(void) {
    fp_mode callers = get_mode();
    set_mode(callers | FLUSH_BITS);
    return callers;
}

/* Lets a long kernel hand control to Python, in the caller's mode, every so much work. */
typedef struct {
    fe_poll poll;
    fp_mode callers;
    int64_t work; /* in units of about ten nanoseconds */
} pacer;

INLINE bool keep_going(pacer *pace, int64_t work, int64_t step) {
    pace->work += work;
    if (pace->work < 1 << 20 || !pace->poll) return true;
    pace->work = 0;
    set_mode(pace->callers);
    bool wanted = pace->poll(step);
    flush_subnormals();
    return wanted;
}

/* simd/kernels.c is compiled once for each instruction set, into one of these. */
typedef struct {
    const char *name;
    const char *(*rule_name)(int);
    __typeof__(fe_slots) *slots;
    __typeof__(fe_advance) *advance;
    __typeof__(fe_update) *update;
    __typeof__(fe_jostle) *jostle;
    __typeof__(fe_watch) *watch;
    __typeof__(fe_rounding_scale) *rounding_scale;
    __typeof__(fe_twin_rests) *twin_rests;
    __typeof__(fe_normals) *normals;
    int (*run_lanes)(const fe_batch *, pacer *);
    int (*walk)(fe_walk *, pacer *);
    int (*search)(const fe_problems *, const fe_question *, fe_crossings *, int64_t, int64_t, bool,
                  bool, pacer *);
    int (*evaluate)(const fe_problems *, const fe_question *, const int64_t *, fe_tail_bounds *,
                    int64_t, pacer *);
} kernel_table;
