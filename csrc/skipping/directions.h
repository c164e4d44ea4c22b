/* Turns a linear question into blocks of directions, taking Gauss nodes where they are as good. */
#pragma once

#include "skipping/recurrence.h"
#include "spectrum.h"

typedef struct collector {
    /* Receives each block at step 0, and returns an FE_ code. */
    int (*take)(struct collector *, const block *, const position *);
    const fe_question *question;
    int outcome;
    double constant; /* the ratio held by directions that never move */
    kind kind;
    int filled;
    directions lanes;
} collector;

static void finish_block(collector *c) {
    if (!c->filled || c->outcome != FE_DONE) {
        c->filled = 0;
        return;
    }
    const fe_settings *s = &c->question->settings;
    directions *d = &c->lanes;
    /* Spare lanes hold a stable direction without weight. */
    for (int lane = c->filled; lane < LANES; lane++) {
        d->curvature[lane] = 0.5 / s->lr - s->weight_decay;
        d->weight[lane] = d->start[lane] = d->optimum[lane] = d->buffer[lane] = 0;
    }
    block b;
    position at;
    set_up(&b, &at, s, c->kind, d);
    c->outcome = c->take(c, &b, &at);
    c->filled = 0;
}

static void add_direction(collector *c, double curvature, double weight, double start,
                          double optimum, double buffer) {
    if (weight == 0) return;
    double decay = c->question->settings.weight_decay;
    if (curvature * start + decay * (start + optimum) == 0 && buffer == 0) {
        c->constant += weight * start * start;
        return;
    }
    int lane = c->filled++;
    directions *d = &c->lanes;
    d->curvature[lane] = curvature, d->weight[lane] = weight;
    d->start[lane] = start, d->optimum[lane] = optimum, d->buffer[lane] = buffer;
    if (c->filled == LANES) finish_block(c);
}

/* The logarithm of the dominant root: how fast a direction decays, and how fast it turns. */
typedef struct {
    double decay, angle;
} log_root;

static log_root dominant_root(const fe_settings *s, double curvature) {
    double h = s->lr * (curvature + s->weight_decay);
    double pull = s->momentum != 0 ? h * (1 - s->dampening) : h;
    double carry = s->nesterov != 0 ? s->momentum * (1 - h) : s->momentum;
    double trace = 1 + carry - pull;
    /* Solve for 1 - |root|, which keeps its digits near either end of the stable range. */
    double edge = trace > 0 ? pull : 2 * (1 + carry) - pull, half = (1 - carry + edge) / 2;
    double discriminant = half * half - edge;
    if (discriminant < 0) return (log_root){-log(carry) / 2, atan2(sqrt(-discriminant), trace / 2)};
    double gap = half > 0 ? edge / (half + sqrt(discriminant)) : half - sqrt(discriminant);
    return (log_root){-log1p(-gap), trace > 0 ? 0 : M_PI};
}

/* While a panel matters, its loss varies across it like exp(a x) on [-1, 1] with |a| < 2.5, which
   eight Gauss nodes integrate to about 1e-12. */
static bool is_smooth(const fe_question *question, const panel *p, double factor, double caution) {
    if (p->lowest == p->highest) return true;
    log_root a = dominant_root(&question->settings, p->lowest);
    log_root b = dominant_root(&question->settings, p->highest);
    double e_folds = 8 - log(question->threshold);
    if (b.decay < 0) e_folds = fmax(e_folds, 8 - log(p->total * factor));
    double change = hypot(a.decay - b.decay, a.angle - b.angle) / 2;
    return caution * change * e_folds <= 2.5 * fmin(fabs(a.decay), fabs(b.decay));
}

static void add_panel(collector *c, const fe_spectrum *s, int64_t index, double factor) {
    const panel *p = &s->panels[index];
    /* Critical damping is where a root is fastest, and a wide panel could straddle it unseen. */
    if (p->end - p->begin > p->nodes && p->highest < 2 * p->lowest &&
        is_smooth(c->question, p, factor, 1)) {
        for (int i = 0; i < p->nodes; i++)
            add_direction(c, p->curvature[i], factor * p->weight[i], 1, 0, 0);
    } else if (p->left < 0) {
        for (int64_t i = p->begin; i < p->end; i++)
            add_direction(c, s->curvature[i], factor * s->weight[i], 1, 0, 0);
    } else {
        add_panel(c, s, p->left, factor);
        add_panel(c, s, p->right, factor);
    }
}

/* An error that passes through 0 on the way to its offset makes the loss a small difference, while
   a rule's own error stays in proportion to the offsets' squares. That error goes as the panel's
   width to the sixteenth power, down to what rounding leaves. */
static bool block_rule_serves(const fe_question *question, const panel *p, const block_rule *rule,
                              double factor) {
    double decay = question->settings.weight_decay, offsets = 0;
    bool is_narrow = p->highest < 2 * p->lowest && p->highest - p->lowest < (p->lowest + decay) / 4;
    if (!is_narrow || p->end - p->begin <= rule->nodes) return false;
    /* An unstable direction would magnify the rounding of a start that sits at its offset. */
    if (!(dominant_root(&question->settings, p->highest).decay > 0)) return false;
    for (int i = 0; i < rule->nodes; i++) {
        double offset = rule->optimum[i] * (decay / (rule->curvature[i] + decay));
        offsets += offset * offset;
    }
    double excess = fmax(factor * offsets / question->threshold, 1);
    return excess <= 1e6 && is_smooth(question, p, factor, sqrt(sqrt(sqrt(sqrt(excess)))));
}

static void add_block_panel(collector *c, const fe_spectrum *s, int64_t index, double factor) {
    const panel *p = &s->panels[index];
    const block_rule *rule = &s->block_rules[index];
    if (block_rule_serves(c->question, p, rule, factor)) {
        for (int i = 0; i < rule->nodes; i++)
            add_direction(c, rule->curvature[i], factor, rule->start[i], rule->optimum[i], 0);
    } else if (p->left < 0) {
        for (int64_t i = p->begin; i < p->end; i++)
            add_direction(c, s->curvature[i], factor * s->weight[i], s->start[i], s->optimum[i], 0);
    } else {
        add_block_panel(c, s, p->left, factor);
        add_block_panel(c, s, p->right, factor);
    }
}

static void add_kind(collector *c, const fe_problems *p, kind kind, double factor) {
    if (factor == 0) return;
    int64_t problem = c->question->problem;
    factor /= 2 * p->initial_loss[problem];
    c->kind = kind;
    /* Decay toward a point that is not the optimum gives each direction its own offset. */
    bool offsets = p->optimum && c->question->settings.weight_decay != 0;
    const fe_spectrum *of_mean = offsets ? p->offset_spectrum : p->loss_spectrum;
    const fe_spectrum *s = kind == MEAN ? of_mean : p->noise_spectrum;
    if (s && s->panel_count)
        (s->optimum ? add_block_panel : add_panel)(c, s, s->panel_count - 1, factor);
    for (int64_t j = problem * p->size; !s && j < (problem + 1) * p->size; j++) {
        double weight = factor * p->curvature[j] * (p->multiplicity ? p->multiplicity[j] : 1);
        if (kind != MEAN) add_direction(c, p->curvature[j], weight * p->noise[j], 1, 0, 0);
        else
            add_direction(c, p->curvature[j], weight, p->start[j], offsets ? p->optimum[j] : 0,
                          p->buffer ? p->buffer[j] : 0);
    }
    finish_block(c);
}

static int collect(collector *c, const fe_problems *p) {
    const fe_settings *s = &c->question->settings;
    double gain = s->momentum != 0 ? 1 - s->dampening : 1;
    double noise = p->noise ? s->lr * s->lr * c->question->noise_scale : 0;
    c->lanes.under_way = p->buffer;
    add_kind(c, p, MEAN, 1);
    if (!p->buffer) add_kind(c, p, FIRST_KICK, noise * (1 - gain * gain));
    add_kind(c, p, NOISE, noise * gain * gain);
    return c->outcome;
}
