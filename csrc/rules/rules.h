/* The update rules, as torch.optim defines them. To add one, write its function and list it in
   RULES and VARIANTS; every kernel then has it. */
#pragma once

#include "simd/vector.h"

/* Options are compile-time constants, so a variant pays only for what it uses. */
enum {
    MOMENTUM = 1, DAMPENED = 2, NESTEROV = 4, AMSGRAD = 8, CENTERED = 16, DECOUPLED = 32,
    BIAS_CORRECTED = 64, RATE_DECAY = 128
};
enum { MAX_SLOTS = 3 };

/* fe_settings and fe_clock with a value for each lane. */
typedef struct {
    vec rule, lr, lr_decay, weight_decay, decoupled_weight_decay, momentum, dampening, nesterov,
        beta1, beta2, alpha, eps, amsgrad, centered, initial_accumulator_value;
} hyper;
typedef struct {
    vec step, correction1, correction2;
} clocks;
_Static_assert(sizeof(hyper) == LANES * sizeof(fe_settings), "hyper mirrors fe_settings");

/* What changes from step to step but not from coordinate to coordinate. */
typedef struct {
    vec rate, eps, gain, shrink;
} tick;

/* A rule updates its slots and returns the direction d of the step x <- x - rate * d. */
typedef vec rule_function(vec g, vec *slot, const hyper *h, const tick *now, int options);

/* Keeps a sum of squares positive, so that with eps = 0 a zero gradient does not give 0 / 0. */
static const double LEAST_SQUARE = 0x1p-1000;

INLINE vec faded(vec square, vec keep) { return madd(keep, square, splat(LEAST_SQUARE)); }

INLINE vec sgd(vec g, vec *slot, const hyper *h, const tick *now, int options) {
    if (!(options & MOMENTUM)) return g;
    slot[0] = madd(h->momentum, slot[0], options & DAMPENED ? now->gain * g : g);
    return options & NESTEROV ? madd(h->momentum, slot[0], g) : slot[0];
}

/* Keeps decaying sums in place of averages; the bias corrections divide by the sums of weights. */
INLINE vec adam(vec g, vec *slot, const hyper *h, const tick *now, int options) {
    slot[0] = madd(h->beta1, slot[0], g);
    vec square = slot[1] = madd(g, g, faded(slot[1], h->beta2));
    if (options & AMSGRAD) square = slot[2] = larger(slot[2], square);
    return slot[0] / root_plus(square, now->eps);
}

INLINE vec rmsprop(vec g, vec *slot, const hyper *h, const tick *now, int options) {
    vec square = slot[0] = madd((1 - h->alpha) * g, g, faded(slot[0], h->alpha));
    if (options & CENTERED) {
        slot[1] = madd(1 - h->alpha, g - slot[1], slot[1]);
        square = larger(madd(-slot[1], slot[1], square), splat(LEAST_SQUARE));
    }
    vec scaled = g / root_plus(square, now->eps);
    return sgd(scaled, slot + (options & CENTERED ? 2 : 1), h, now, options);
}

INLINE vec adagrad(vec g, vec *slot, const hyper *h, const tick *now, int options) {
    (void)options;
    slot[0] = madd(g, g, slot[0]);
    return g / root_plus(slot[0] + (h->initial_accumulator_value + LEAST_SQUARE), now->eps);
}

/* Each rule, with the options that it always has. */
#define RULES(X) X(sgd, 0) X(adam, BIAS_CORRECTED) X(rmsprop, 0) X(adagrad, RATE_DECAY)

/* Each compiled variant: its name, rule, further options and number of slots. */
#define VARIANTS(X)                                            \
    X(plain_sgd, sgd, 0, 0)                                    \
    X(heavy_ball, sgd, MOMENTUM, 1)                            \
    X(dampened, sgd, MOMENTUM | DAMPENED, 1)                   \
    X(nesterov, sgd, MOMENTUM | NESTEROV, 1)                   \
    X(plain_adam, adam, 0, 2)                                  \
    X(amsgrad, adam, AMSGRAD, 3)                               \
    X(adamw, adam, DECOUPLED, 2)                               \
    X(amsgradw, adam, DECOUPLED | AMSGRAD, 3)                  \
    X(plain_rmsprop, rmsprop, 0, 1)                            \
    X(heavy_rmsprop, rmsprop, MOMENTUM, 2)                     \
    X(centered, rmsprop, CENTERED, 2)                          \
    X(heavy_centered, rmsprop, CENTERED | MOMENTUM, 3)         \
    X(plain_adagrad, adagrad, 0, 1)

static int options_of(const fe_settings *s) {
    bool momentum = s->momentum != 0;
    return MOMENTUM * momentum | DAMPENED * (momentum && s->dampening != 0) |
           NESTEROV * (s->nesterov != 0) | AMSGRAD * (s->amsgrad != 0) |
           CENTERED * (s->centered != 0) | DECOUPLED * (s->decoupled_weight_decay != 0);
}

/* A variant as the kernels receive it: all constants, which inlining folds away. */
typedef struct {
    rule_function *direction;
    int options, slots;
} variant;

/* Moves the clocks on by a step whose rate is lr * factor. */
INLINE tick next_tick(variant v, clocks *clock, const hyper *h, vec factor) {
    tick now = {.rate = h->lr * factor, .eps = h->eps};
    now.shrink = now.rate * h->weight_decay;
    now.gain = choose(clock->step == 0, splat(1), 1 - h->dampening);
    if (v.options & RATE_DECAY) now.rate /= madd(clock->step, h->lr_decay, splat(1));
    if (v.options & BIAS_CORRECTED) {
        clock->correction1 = madd(h->beta1, clock->correction1, splat(1));
        clock->correction2 = madd(h->beta2, clock->correction2, splat(1));
        vec scale = root_plus(clock->correction2, splat(0));
        now.rate *= scale / clock->correction1;
        now.eps *= scale;
    }
    clock->step += 1;
    return now;
}

/* One whole step of e = x - optimum, weight decay included. */
INLINE vec take_step(variant v, vec e, vec optimum, vec g, bool decays, vec *slot, const hyper *h,
                     const tick *now) {
    if (decays && v.options & DECOUPLED) e = madd(-now->shrink, e + optimum, e);
    else if (decays) g = madd(h->weight_decay, e + optimum, g);
    return madd(-now->rate, v.direction(g, slot, h, now, v.options), e);
}

INLINE hyper spread_settings(const fe_settings *settings) {
    hyper h;
    UNROLL for (size_t field = 0; field < sizeof h / sizeof(vec); field++)
        ((vec *)&h)[field] = splat(((const double *)settings)[field]);
    return h;
}

INLINE clocks spread_clock(const fe_clock *clock) {
    return (clocks){splat(clock->step), splat(clock->correction1), splat(clock->correction2)};
}

INLINE fe_clock first_lane(clocks clock) {
    return (fe_clock){clock.step[0], clock.correction1[0], clock.correction2[0]};
}
