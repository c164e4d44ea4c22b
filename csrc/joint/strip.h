/* Walkers laid out in vectors, and the part of a step that goes coordinate by coordinate.

   A strip holds one walker *along* its lanes, a coordinate in each, or a walker in each lane
   *across* them. Both ways do the same arithmetic in the same order. */
#pragma once

#include "rules/rule.h"
#include "stepping/rounding.h"

enum { PIECE = 2048 }; /* coordinates that are stepped and summed at once */

typedef struct {
    lane_settings settings;
    lane_counters counters;
    coefficients now;
    vec clip_norm, gradient_scale, rate_scale, loss_to_ratio, sharpest;
    mask is_twin;
    vec *e, *gradient, *point, *slots;
    vec *point_gradient, *draws, *noise; /* scratch for the products of a dense problem */
    const vec *curvature, *optimum, *multiplicity, *norm_weights, *spread;
    int64_t walker; /* its first */
} strip;

/* Twice the loss, and the gradient's squared norm. */
typedef struct {
    vec loss, squares;
} sums;

INLINE vec or_else(const vec *array, int64_t row, double absent) {
    return array ? array[row] : splat(absent);
}

typedef void counter(strip *strips, int64_t count, double factor);
typedef void mover(const strip *s, int64_t rows, int64_t from, int64_t to);

INLINE void count_strips(variant v, strip *strips, int64_t count, double factor) {
    for (strip *s = strips; s < strips + count; s++) {
        count_step(v, &s->counters, &s->settings);
        s->now = coefficients_of(v, &s->counters, &s->settings, factor * s->rate_scale);
    }
}

/* Steps rows [from, to) of a strip whose slots are `rows` apart. */
INLINE void move_strip(variant v, const strip *s, int64_t rows, int64_t from, int64_t to) {
    const lane_settings settings = s->settings;
    const coefficients now = s->now;
    const vec scale = s->gradient_scale, *gradient = s->gradient, *optimum = s->optimum;
    vec *e = s->e, *slots = s->slots;
    bool decays = any(settings.weight_decay != 0);
    for (int64_t row = from; row < to; row++) {
        vec slot[MAX_SLOTS];
        UNROLL for (int i = 0; i < v.slots; i++) slot[i] = slots[i * rows + row];
        e[row] = take_step(v, e[row], or_else(optimum, row, 0), scale * gradient[row], decays, slot,
                           &settings, &now);
        UNROLL for (int i = 0; i < v.slots; i++) slots[i * rows + row] = slot[i];
    }
}

/* Keeps a run from underflowing, and gives a twin its rounding errors. Where coordinates mix,
   `shakes` vary their sizes and signs, so that they break any symmetry of the problem. */
INLINE void disturb(const strip *s, const vec *shakes, int64_t step, int64_t from, int64_t to) {
    vec *e = s->e;
    if (!any(s->is_twin)) {
        for (int64_t row = from; row < to; row++)
            if (any(magnitude(e[row]) < FAINTEST)) e[row] = revived(e[row], e[row]);
        return;
    }
    for (int64_t row = from; row < to; row++) {
        vec change = jostled(e[row], or_else(s->optimum, row, 0), splat(step) == 0, step) - e[row];
        vec twin = madd(or_else(shakes, row, 1), change, e[row]);
        e[row] = choose(s->is_twin, twin, revived(e[row], e[row]));
    }
}

/* Moves the point at which the loss is measured toward `slot` less the optimum, or else to e. */
INLINE void move_point(const strip *s, const vec *slot, double keep, int64_t from, int64_t to) {
    for (int64_t row = from; row < to; row++) {
        vec latest = slot ? slot[row] - s->optimum[row] : s->e[row];
        s->point[row] = madd(splat(keep), s->point[row] - latest, latest);
    }
}

/* Completes the gradient in every `stride`th row, and adds those up. On a diagonal problem with
   noise, it holds normal numbers at first. A `plain` strip has no weights, point or noise. */
INLINE sums sum_rows(bool dense, bool plain, const strip *s, double noise_size, int64_t from,
                     int64_t to, int stride) {
    sums found = {{0}, {0}};
    for (int64_t row = from; row < to; row += stride) {
        vec at = s->e[row], g = dense ? s->gradient[row] : s->curvature[row] * at, slope = g;
        if (!plain && s->point) {
            at = s->point[row];
            slope = dense ? s->point_gradient[row] : s->curvature[row] * at;
        }
        if (!plain && noise_size) {
            vec noise = dense ? s->noise[row] : s->spread[row] * s->gradient[row];
            g = madd(splat(noise_size), noise, g);
        }
        if (!dense || !plain) s->gradient[row] = g;
        found.loss = madd(plain ? slope : or_else(s->multiplicity, row, 1) * slope, at, found.loss);
        found.squares = madd(plain ? g : or_else(s->norm_weights, row, 1) * g, g, found.squares);
    }
    return found;
}

/* Coordinates that are LANES apart are added first, and then those sums in turn. */
INLINE sums sum_piece(bool across, bool dense, bool plain, const strip *s, double noise_size,
                      int64_t from, int64_t to) {
    if (!across) {
        sums lanes = sum_rows(dense, plain, s, noise_size, from, to, 1);
        double loss = lanes.loss[0], squares = lanes.squares[0];
        UNROLL for (int lane = 1; lane < LANES; lane++)
            loss += lanes.loss[lane], squares += lanes.squares[lane];
        return (sums){splat(loss), splat(squares)};
    }
    sums found = {{0}, {0}};
    for (int64_t row = from; row < lesser(from + LANES, to); row++) {
        sums part = sum_rows(dense, plain, s, noise_size, row, to, LANES);
        found.loss += part.loss, found.squares += part.squares;
    }
    return found;
}

/* As torch.nn.utils.clip_grad_norm_. */
INLINE vec clipping_scale(vec clip_norm, vec squares) {
    return smaller(splat(1), clip_norm / (exact_root(squares) + 1e-6));
}
