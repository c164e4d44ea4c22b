/* Compiles every kernel for every variant. The build does this once for each instruction set,
   named by INSTRUCTION_SET. */
#include "stepping/advance.h"
#include "stepping/lanes.h"
#include "simd/normals.h"
#include "skipping/search.h"

#define RULE_INDEX(rule, always) rule##_index,
#define RULE_OPTIONS(rule, always) rule##_always = always,
#define RULE_NAME(rule, always) #rule,
enum { RULES(RULE_INDEX) };
enum { RULES(RULE_OPTIONS) };
static const char *const rule_names[] = {RULES(RULE_NAME)};

#define COMPILE(name, rule, options, slots)                                                       \
    static const variant name = {rule, (options) | rule##_always, slots};                         \
    static void name##_advance(const fe_state *state, const fe_problems *p, int64_t begin,        \
                               int64_t end, const double *factors, int64_t steps, double *loss) { \
        advance(name, state, p, begin, end, factors, steps, loss);                                \
    }                                                                                             \
    static void name##_update(const fe_settings *s, fe_clock *clock, double *e, double *slot,     \
                              const double *optimum, const double *g, int64_t size, double f) {   \
        update(name, s, clock, e, slot, optimum, g, size, f);                                     \
    }                                                                                             \
    static void name##_lanes(bool general, bool twinned, group *const *groups, int count,         \
                             int64_t size) {                                                      \
        step_groups(name, general, twinned, groups, count, size);                                 \
    }
VARIANTS(COMPILE)

typedef struct {
    int rule, options, slots;
    __typeof__(fe_advance) *advance;
    __typeof__(fe_update) *update;
    group_stepper *lanes;
} compiled;

#define ENTRY(name, rule, options, slots) \
    {rule##_index, options, slots, name##_advance, name##_update, name##_lanes},
static const compiled variants[] = {VARIANTS(ENTRY)};

static const compiled *variant_for(const fe_settings *s) {
    int options = options_of(s);
    for (const compiled *v = variants; v < variants + COUNT(variants); v++)
        if (v->rule == s->rule && v->options == options) return v;
    return NULL;
}

static const char *rule_name(int index) {
    return index >= 0 && index < COUNT(rule_names) ? rule_names[index] : NULL;
}

static int slots(const fe_settings *s) {
    const compiled *v = variant_for(s);
    return v ? v->slots : -1;
}

static void advance_any(const fe_state *state, const fe_problems *p, int64_t begin, int64_t end,
                        const double *factors, int64_t steps, double *losses) {
    variant_for(state->settings)->advance(state, p, begin, end, factors, steps, losses);
}

static void update_any(const fe_settings *s, fe_clock *clock, double *e, double *slot,
                       const double *optimum, const double *gradient, int64_t size, double factor) {
    variant_for(s)->update(s, clock, e, slot, optimum, gradient, size, factor);
}

/* Lanes can share a variant only, so each stretch of one variant is a batch of its own. */
static int run_lanes(const fe_problems *p, const fe_question *questions, fe_marks *marks,
                     int64_t count, int64_t horizon, bool sustained, pacer *pace) {
    int outcome = FE_DONE;
    for (int64_t begin = 0, end = 0; begin < count && outcome == FE_DONE; begin = end) {
        const compiled *v = variant_for(&questions[begin].settings);
        while (end < count && variant_for(&questions[end].settings) == v) end++;
        batch runs = {v->lanes, p, questions + begin, marks + begin, end - begin, horizon, pace};
        outcome = run_batch(&runs, sustained);
    }
    return outcome;
}

#define PASTE(name) name##_kernels
#define TABLE(name) PASTE(name)
#define QUOTE(name) #name
#define LABEL(name) QUOTE(name)
const kernel_table TABLE(INSTRUCTION_SET) = {
    LABEL(INSTRUCTION_SET), rule_name, slots, advance_any, update_any, jostle, watch, normals,
    run_lanes, search, evaluate};
