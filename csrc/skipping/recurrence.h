/* A linear optimizer on one direction: how to jump ahead, and what can happen on the way.

   The error is offset + y, where y obeys a recurrence of second order. Even and odd steps are
   followed apart, which squares its two roots: none is then negative, so a sequence with real
   roots turns at most once. With d the difference to the next y of the same parity,

       y <- y + d,    d <- d - damping * d - stiffness * y.

   Jumps come from squaring that map in double-double arithmetic. The roots are never computed, so
   critical damping and h = 1e-14 are ordinary cases. */
#pragma once

#include "simd/wide_float.h"

typedef enum {
    MEAN,      /* adds (offset + y)^2 to the loss ratio */
    NOISE,     /* y is the response to one noisy gradient; adds the sum of all earlier y^2 */
    FIRST_KICK /* the extra response to the first noisy gradient, which is not dampened */
} kind;

typedef struct {
    wide y[2], d[2]; /* by parity */
} position;

/* LANES directions, scaled so that their squares add up to the loss ratio. */
typedef struct {
    wide damping, stiffness, offset;
    vec reach_y, reach_d; /* the envelope's coefficients */
    kind kind;
} block;

/* 2^level steps of one parity at once. */
typedef struct {
    wide from_y, from_d; /* y <- from_y * y + from_d * d */
    mask turns_once;     /* the jump is shorter than half a period */
    vec yy, yd, dd;      /* the sum of y^2 on the way, as a quadratic form */
} jump;

typedef struct {
    vec low, high;
} range;

/* LANES directions before their first step, or with a momentum buffer if they are under way. */
typedef struct {
    vec curvature, weight, start, optimum, buffer;
    bool under_way;
} directions;

static void set_up(block *b, position *at, const fe_settings *s, kind kind,
                   const directions *from) {
    const vec scale = exact_root(from->weight);
    const wide one = widen(splat(1)), mu = widen(splat(s->momentum));
    const wide decay = widen(splat(s->weight_decay));
    wide slope = plus(widen(from->curvature), decay), h = times(widen(splat(s->lr)), slope);
    wide gain = minus(one, widen(splat(s->momentum != 0 ? s->dampening : 0)));
    /* The parts of the gradient and of the old buffer in a step. */
    wide lead = s->nesterov != 0 ? plus(one, mu) : one;
    wide echo = s->nesterov != 0 ? times(mu, mu) : mu;

    /* Single steps: the next change is carry * (the last change) - pull * y. */
    wide pull = times(h, gain), carry = s->nesterov != 0 ? times(mu, minus(one, h)) : mu;
    wide one_and_carry = plus(one, carry);
    wide margin = minus(plus(one_and_carry, one_and_carry), pull);
    /* lr = 0.1 on a curvature of 20 is meant to sit on the edge of stability, not 1e-16 past it. */
    mask on_edge = magnitude(margin.hi) <= 0x1p-52 * pull.hi;
    margin = either(on_edge, widen(splat(0)), margin);
    wide trace = minus(one_and_carry, pull), loss_of_carry = minus(one, carry);
    wide stiffness = times(pull, margin);
    /* Near a quarter turn a step, y changes sign from one step of a parity to the next, and sums
       of y^2 cancel. Noise counts by its square alone, so there it follows (-1)^n y instead. */
    wide mirror_stiffness = plus(times(trace, trace), times(loss_of_carry, loss_of_carry));
    mask mirrored = mirror_stiffness.hi < (kind == NOISE ? stiffness.hi : splat(0));
    b->stiffness = either(mirrored, mirror_stiffness, stiffness);
    b->damping = plus(times(loss_of_carry, one_and_carry), b->stiffness);
    b->kind = kind;
    b->offset = widen(splat(0));

    vec retained = 1 + carry.hi * carry.hi;
    b->reach_y = 2 * retained / choose(mirrored, stiffness.hi, mirror_stiffness.hi);
    b->reach_d = b->reach_y * retained / (2 * b->stiffness.hi);
    /* The envelope's terms cancel in the same way, and it must stay a bound. */
    b->reach_d *= 1 + 0x1p-48;

    wide y = widen(splat(0)), change = widen(scale);
    if (kind == MEAN) {
        if (s->weight_decay != 0)
            b->offset = times(divided(times(decay, widen(-from->optimum)), slope), widen(scale));
        y = minus(times(widen(from->start), widen(scale)), b->offset);
        change = negated(times(times(h, lead), y));
        if (from->under_way) {
            wide pushed = times(times(widen(splat(s->lr)), echo), widen(from->buffer));
            change = minus(times(change, gain), times(pushed, widen(scale)));
        }
    } else if (kind == NOISE) {
        y = times(lead, widen(scale));
        change = minus(times(echo, widen(scale)), times(times(pull, lead), y));
    }
    for (int parity = 0; parity < 2; parity++) {
        at->y[parity] = y;
        y = plus(y, change);
        wide next = minus(times(carry, change), times(pull, y));
        at->d[parity] = plus(change, next);
        if (kind == NOISE) {
            wide mirror_d = negated(plus(at->d[parity], plus(at->y[parity], at->y[parity])));
            at->d[parity] = either(mirrored, mirror_d, at->d[parity]);
        }
        change = next;
    }
}

INLINE jump shortest_jump(void) {
    wide one = widen(splat(1));
    return (jump){one, one, one.hi > 0, splat(1), splat(0), splat(0)};
}

INLINE vec sum_of_squares(const jump *j, vec y, vec d) {
    return j->yy * y * y + 2 * j->yd * y * d + j->dd * d * d;
}

INLINE jump doubled(const block *b, const jump *j) {
    wide d_from_y = negated(times(b->stiffness, j->from_d));
    wide d_from_d = minus(j->from_y, times(b->damping, j->from_d));
    jump twice = *j;
    twice.from_y = plus(times(j->from_y, j->from_y), times(j->from_d, d_from_y));
    twice.from_d = times(j->from_d, plus(j->from_y, d_from_d));
    /* from_d goes as sin(steps * angle), so it first turns negative past half a period. */
    twice.turns_once &= twice.from_d.hi > 0;
    if (b->kind == NOISE) {
        vec p = j->from_y.hi, q = j->from_d.hi, r = d_from_y.hi, s = d_from_d.hi;
        twice.yy += sum_of_squares(j, p, r);
        twice.yd += j->yy * p * q + j->yd * (p * s + q * r) + j->dd * r * s;
        twice.dd += sum_of_squares(j, q, s);
    }
    return twice;
}

INLINE position jumped(const block *b, const jump *j, const position *from) {
    wide d_from_y = negated(times(b->stiffness, j->from_d));
    wide d_from_d = minus(j->from_y, times(b->damping, j->from_d));
    position to;
    UNROLL for (int parity = 0; parity < 2; parity++) {
        wide y = from->y[parity], d = from->d[parity];
        to.y[parity] = plus(times(j->from_y, y), times(j->from_d, d));
        to.d[parity] = plus(times(d_from_y, y), times(d_from_d, d));
    }
    return to;
}

INLINE vec variance_gained(const jump *j, const position *from) {
    return sum_of_squares(j, from->y[0].hi, from->d[0].hi) +
           sum_of_squares(j, from->y[1].hi, from->d[1].hi);
}

INLINE vec error_at(const block *b, const position *at, int parity) {
    return (b->offset.hi + at->y[parity].hi) + (b->offset.lo + at->y[parity].lo);
}

/* The most that |y| will ever be: the oscillator's energy never rises in a stable direction. */
INLINE vec envelope(const block *b, vec y, vec d) {
    vec squared = larger(b->reach_y * y * (y + d) + b->reach_d * d * d, y * y);
    return choose(b->stiffness.hi > 0, exact_root(squared), splat(INFINITY));
}

INLINE range squared(vec low, vec high) {
    vec nearest = larger(larger(low, -high), splat(0)), furthest = larger(high, -low);
    return (range){nearest * nearest, furthest * furthest};
}

/* Bounds the squared error over a jump. A sequence that turns at most once, and not at a trough,
   is lowest at one of its ends; likewise for peaks. */
INLINE range over_jump(const block *b, const jump *j, const position *from, const position *to,
                       int parity) {
    vec before = from->d[parity].hi, after = to->d[parity].hi;
    vec reach = envelope(b, from->y[parity].hi, before);
    vec first = error_at(b, from, parity), last = error_at(b, to, parity);
    mask straight = b->stiffness.hi == 0;
    mask no_trough = straight | (j->turns_once & ((before > 0) | (after < 0)));
    mask no_peak = straight | (j->turns_once & ((before < 0) | (after > 0)));
    mask finite = magnitude(last) < INFINITY;
    return squared(choose(no_trough & finite, smaller(first, last), b->offset.hi - reach),
                   choose(no_peak & finite, larger(first, last), b->offset.hi + reach));
}

/* Where the error ends up. On the edge of stability, each parity has its own limit. */
INLINE vec limit(const block *b, const position *at, int parity) {
    vec on_edge = error_at(b, at, parity) + at->d[parity].hi / b->damping.hi;
    return choose(b->stiffness.hi > 0, b->offset.hi,
                  choose(b->stiffness.hi == 0, on_edge, splat(INFINITY)));
}

/* The tail bound: the squared error from now on. An unstable direction that is moving outward
   keeps doing so. */
INLINE range from_now_on(const block *b, const position *at, int parity) {
    vec y = at->y[parity].hi, d = at->d[parity].hi;
    vec reach = envelope(b, y, d), now = error_at(b, at, parity), end = limit(b, at, parity);
    mask straight = b->stiffness.hi == 0, unstable = b->stiffness.hi < 0;
    vec low = choose(unstable & (y > 0) & (d > 0), now, b->offset.hi - reach);
    vec high = choose(unstable & (y < 0) & (d < 0), now, b->offset.hi + reach);
    return squared(choose(straight, smaller(now, end), low),
                   choose(straight, larger(now, end), high));
}

/* The sum of all later y^2, which solves the recurrence's Lyapunov equation. */
INLINE vec variance_to_come(const block *b, const position *at) {
    vec k = b->stiffness.hi, friction = minus(b->damping, b->stiffness).hi;
    jump endless = {.dd = b->reach_y / (2 * k * friction)};
    endless.yd = (1 + endless.dd * k * k) / (2 * k);
    endless.yy = endless.yd * (b->damping.hi + k) + endless.dd * (1 - b->damping.hi) * k;
    return choose(k > 0, variance_gained(&endless, at), splat(INFINITY));
}
