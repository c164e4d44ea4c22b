/* What an update rule is, and the parts of a step that all rules share. A rule's file defines:

   NAME_options       the options that its settings ask for
   NAME_count         moves the counters' carried values on by a step
   NAME_coefficients  the once-a-step work, from the counters after that
   NAME_direction     the work for each coordinate
   NAME_VARIANTS      each set of options to compile: its name, rule, options and number of slots */
#pragma once

#include "simd/vector.h"

/* Options are compile-time constants, so a variant pays only for what it uses. The kernels know
   these ones; a rule numbers its own from OWN_OPTION. */
enum {
    DECOUPLED = 1, /* decay shrinks x and stays out of the gradient */
    LINEAR = 2,    /* its steps are linear in the gradients */
    AGES = 4,      /* its coefficients keep changing after the carried values have settled */
    CANCELS = 8,   /* it can magnify rounding while every coordinate is far from rest */
    OWN_OPTION = 16
};
enum { MAX_SLOTS = 3 };

#define VECTOR_FIELD(name) vec name;

/* fe_settings and fe_counters with a value for each lane. */
typedef struct {
    FE_SETTINGS(VECTOR_FIELD)
} lane_settings;
typedef FE_COUNTERS(vec) lane_counters;

/* What changes from step to step but not from coordinate to coordinate. A step is
   x <- x - shrink * x - rate * direction; `eps` and `gain` are the direction's to use. */
#define COEFFICIENTS(X) X(rate) X(shrink) X(eps) X(gain)
typedef struct {
    COEFFICIENTS(VECTOR_FIELD)
} coefficients;

/* A variant as the kernels receive it: all constants, which inlining folds away. */
typedef struct {
    void (*count)(lane_counters *counters, const lane_settings *s);
    void (*coefficients)(coefficients *now, const lane_counters *counters, const lane_settings *s,
                         int options);
    vec (*direction)(vec g, vec *slot, const lane_settings *s, const coefficients *now,
                     int options);
    int options, slots;
} variant;

/* Keeps a sum of squares positive, so that with eps = 0 a zero gradient does not give 0 / 0. */
static const double LEAST_SQUARE = 0x1p-1000;

INLINE vec faded(vec square, vec keep) { return madd(keep, square, splat(LEAST_SQUARE)); }

INLINE int decay_option(const fe_settings *s) { return s->decoupled_weight_decay ? DECOUPLED : 0; }

INLINE void count_step(variant v, lane_counters *counters, const lane_settings *s) {
    v.count(counters, s);
    counters->step += 1;
}

/* For the step that was counted last, whose rate is lr * factor. */
INLINE coefficients coefficients_of(variant v, const lane_counters *counters,
                                    const lane_settings *s, vec factor) {
    coefficients now = {.rate = s->lr * factor, .eps = s->eps};
    now.shrink = now.rate * s->weight_decay;
    v.coefficients(&now, counters, s, v.options);
    return now;
}

/* The gradient that the rule sees, for e = x - optimum and the loss's gradient g. */
INLINE vec with_decay(variant v, vec e, vec optimum, vec g, bool decays, const lane_settings *s) {
    return decays && !(v.options & DECOUPLED) ? madd(s->weight_decay, e + optimum, g) : g;
}

/* One whole step of e, weight decay included. */
INLINE vec take_step(variant v, vec e, vec optimum, vec g, bool decays, vec *slot,
                     const lane_settings *s, const coefficients *now) {
    g = with_decay(v, e, optimum, g, decays, s);
    if (v.options & DECOUPLED) e = madd(-now->shrink, e + optimum, e);
    return madd(-now->rate, v.direction(g, slot, s, now, v.options), e);
}

INLINE bool has_coupled_decay(const fe_settings *s) {
    return s->weight_decay != 0 && !decay_option(s);
}

INLINE lane_settings settings_in_every_lane(const fe_settings *settings) {
#define SPREAD(name) .name = splat(settings->name),
    return (lane_settings){FE_SETTINGS(SPREAD)};
#undef SPREAD
}

INLINE void put_settings(lane_settings *lanes, int lane, const fe_settings *settings) {
#define PUT(name) lanes->name[lane] = settings->name;
    FE_SETTINGS(PUT)
#undef PUT
}

INLINE lane_counters counters_in_every_lane(const fe_counters *counters) {
    lane_counters lanes = {.step = splat(counters->step)};
    UNROLL for (int i = 0; i < FE_CARRIED; i++) lanes.carried[i] = splat(counters->carried[i]);
    return lanes;
}

INLINE void put_counters(lane_counters *lanes, int lane, const fe_counters *counters) {
    lanes->step[lane] = counters->step;
    UNROLL for (int i = 0; i < FE_CARRIED; i++) lanes->carried[i][lane] = counters->carried[i];
}

INLINE fe_counters counters_of(const lane_counters *lanes, int lane) {
    fe_counters counters = {.step = lanes->step[lane]};
    UNROLL for (int i = 0; i < FE_CARRIED; i++) counters.carried[i] = lanes->carried[i][lane];
    return counters;
}
