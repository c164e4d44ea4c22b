/* Compiles every kernel for every variant. The build does this once for each instruction set,
   named by INSTRUCTION_SET; the files in the folders of csrc are all compiled from here. */
#include "joint/walk.h"
#include "rules/rules.h"
#include "simd/normals.h"
#include "skipping/search.h"
#include "stepping/advance.h"
#include "stepping/lanes.h"

/* Linear runs are never in lanes: they skip ahead, or end by a proof. */
#define COMPILE(name, rule, options, slots)                                                      \
    static const variant name = {rule##_count, rule##_coefficients, rule##_direction, options,   \
                                 slots};                                                         \
    static void name##_advance(fe_state *state, const fe_problems *p, int64_t begin, int64_t end, \
                               const double *factors, int64_t steps, double *losses) {           \
        advance(name, state, p, begin, end, factors, steps, losses);                             \
    }                                                                                            \
    static void name##_update(const fe_settings *s, fe_counters *counters, double *e,            \
                              double *slot, const double *optimum, const double *g,              \
                              int64_t size, double factor) {                                     \
        update(name, s, counters, e, slot, optimum, g, size, factor);                            \
    }                                                                                            \
    static void name##_lanes(bool general, walkers who, group *const *groups, int count,         \
                             int64_t size) {                                                     \
        if (!((options) & LINEAR)) step_groups(name, general, who, groups, count, size);         \
    }                                                                                            \
    static void name##_count_strips(strip *strips, int64_t count, double factor) {               \
        count_strips(name, strips, count, factor);                                               \
    }                                                                                            \
    static void name##_move(const strip *s, int64_t rows, int64_t from, int64_t to) {            \
        move_strip(name, s, rows, from, to);                                                     \
    }                                                                                            \
    static vec name##_probe(const strip *s, int64_t rows, int64_t from, int64_t to) {            \
        return excess_gain(name, s, rows, from, to);                                             \
    }
VARIANTS(COMPILE)

typedef struct {
    int options, slots;
    __typeof__(plain_sgd_advance) *advance;
    __typeof__(plain_sgd_update) *update;
    group_stepper *lanes;
    joint_variant joint;
} compiled;

#define VARIANT_ROW(name, rule, options, slots)                   \
    {options, slots, name##_advance, name##_update, name##_lanes, \
     {name##_count_strips, name##_move, name##_probe}},
#define VARIANT_TABLE(rule, X) static const compiled rule##_variants[] = {rule##_VARIANTS(X)};
RULES(VARIANT_TABLE, VARIANT_ROW)

#define RULE_ROW(rule, unused) {#rule, rule##_options, rule##_variants, COUNT(rule##_variants)},
static const struct {
    const char *name;
    int (*options)(const fe_settings *);
    const compiled *variants;
    int count;
} rules[] = {RULES(RULE_ROW, )};

/* NULL if none was compiled for these settings. */
static const compiled *variant_for(const fe_settings *s) {
    if (!(s->rule >= 0 && s->rule < COUNT(rules)) || s->rule != (int)s->rule) return NULL;
    int rule = (int)s->rule, options = rules[rule].options(s);
    for (int i = 0; i < rules[rule].count; i++)
        if (rules[rule].variants[i].options == options) return &rules[rule].variants[i];
    return NULL;
}

static const char *rule_name(int index) {
    return index >= 0 && index < COUNT(rules) ? rules[index].name : NULL;
}

static int slots(const fe_settings *s) {
    const compiled *v = variant_for(s);
    return v ? v->slots : -1;
}

static int advance_any(fe_state *state, const fe_problems *p, int64_t begin, int64_t end,
                       const double *factors, int64_t steps, double *losses) {
    const compiled *v = variant_for(state->settings);
    if (!v) return FE_UNKNOWN_VARIANT;
    v->advance(state, p, begin, end, factors, steps, losses);
    return FE_DONE;
}

static int update_any(const fe_settings *s, fe_counters *counters, double *e, double *slot,
                      const double *optimum, const double *gradient, int64_t size, double factor) {
    const compiled *v = variant_for(s);
    if (!v) return FE_UNKNOWN_VARIANT;
    v->update(s, counters, e, slot, optimum, gradient, size, factor);
    return FE_DONE;
}

/* Lanes can share a variant only, so each in turn gathers its questions from those `waiting`. */
static int run_by_variant(fleet *f, const compiled **waiting) {
    const fe_batch *b = f->batch;
    for (int64_t i = 0; i < b->count; i++) {
        waiting[i] = variant_for(&b->questions[i].settings);
        if (!waiting[i] || waiting[i]->options & LINEAR) return FE_UNKNOWN_VARIANT;
    }
    int outcome = FE_DONE;
    for (int64_t first = 0; first < b->count && outcome == FE_DONE; first++) {
        const compiled *v = waiting[first];
        if (!v) continue;
        bool coupled = has_coupled_decay(&b->questions[first].settings);
        f->step = v->lanes, f->options = v->options, f->slots = v->slots;
        f->general = coupled || b->problems->multiplicity;
        f->count = 0;
        for (int64_t i = first; i < b->count; i++)
            if (waiting[i] == v && has_coupled_decay(&b->questions[i].settings) == coupled) {
                f->runs[f->count++].question = i;
                waiting[i] = NULL;
            }
        outcome = run_fleet(f);
    }
    return outcome;
}

static int run_lanes(const fe_batch *b, pacer *pace) {
    if (!b->count) return FE_DONE;
    size_t count = (size_t)b->count;
    fleet f = {.batch = b, .pace = pace};
    f.runs = malloc(count * sizeof *f.runs);
    f.coordinates = malloc(count * (size_t)b->problems->size * sizeof *f.coordinates);
    const compiled **waiting = malloc(count * sizeof *waiting);
    bool fits = f.runs && f.coordinates && waiting;
    int outcome = fits ? run_by_variant(&f, waiting) : FE_OUT_OF_MEMORY;
    free(f.runs), free(f.coordinates), free(waiting);
    return outcome;
}

static int walk_any(fe_walk *call, pacer *pace) {
    if (call->rule) return walk_together(call, (joint_variant){0}, pace);
    const compiled *v = variant_for(&call->walkers[0].settings);
    if (!v || v->slots != call->slot_count) return FE_UNKNOWN_VARIANT;
    return walk_together(call, v->joint, pace);
}

#define PASTE(name) name##_kernels
#define TABLE(name) PASTE(name)
#define QUOTE(name) #name
#define LABEL(name) QUOTE(name)
const kernel_table TABLE(INSTRUCTION_SET) = {
    .name = LABEL(INSTRUCTION_SET),
    .rule_name = rule_name,
    .slots = slots,
    .advance = advance_any,
    .update = update_any,
    .jostle = jostle,
    .watch = watch,
    .rounding_scale = rounding_scale,
    .twin_rests = twin_rests,
    .normals = normals,
    .run_lanes = run_lanes,
    .walk = walk_any,
    .search = search,
    .evaluate = evaluate,
};
