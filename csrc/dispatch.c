/* The entry points: pick the instruction set, flush subnormals, and restore the caller's mode. */
#include "common.h"

const double fe_twin_factor = 1 + 0x1p-45, fe_doubt_factor = 64;
const fe_crossings fe_no_crossings = {.first = -1, .first_doubt = -1, .last_doubt = -1};

extern const kernel_table avx512_kernels, avx2_kernels, baseline_kernels;
static const kernel_table *usable[3], *active;
static int usable_count;

__attribute__((constructor)) static void find_instruction_sets(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        usable[usable_count++] = &avx512_kernels;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        usable[usable_count++] = &avx2_kernels;
#endif
    usable[usable_count++] = &baseline_kernels;
    active = usable[0];
}

const char *fe_instruction_set(int index) {
    return index >= 0 && index < usable_count ? usable[index]->name : NULL;
}

const char *fe_active_instruction_set(void) { return active->name; }

void fe_use_instruction_set(int index) {
    if (fe_instruction_set(index)) active = usable[index];
}

const char *fe_rule_name(int index) { return active->rule_name(index); }

int fe_slots(const fe_settings *settings) { return active->slots(settings); }

int fe_advance(fe_state *state, const fe_problems *problem, int64_t begin, int64_t end,
               const double *factors, int64_t steps, double *losses) {
    fp_mode callers = flush_subnormals();
    int outcome = active->advance(state, problem, begin, end, factors, steps, losses);
    set_mode(callers);
    return outcome;
}

int fe_update(const fe_settings *settings, fe_counters *counters, double *e, double *slots,
              const double *optimum, const double *gradient, int64_t size, double factor) {
    fp_mode callers = flush_subnormals();
    int outcome = active->update(settings, counters, e, slots, optimum, gradient, size, factor);
    set_mode(callers);
    return outcome;
}

int fe_drift(const fe_state *s, const double *gradient, int64_t size, const double *factors,
             int64_t steps, double *trace) {
    fp_mode callers = flush_subnormals();
    int outcome = FE_DONE;
    for (int64_t t = 0; t < steps && outcome == FE_DONE; t++) {
        outcome = active->update(s->settings, s->counters, s->e, s->slots, NULL, gradient, size,
                                 factors ? factors[t] : 1);
        memcpy(trace + t * size, s->e, (size_t)size * sizeof *trace);
    }
    set_mode(callers);
    return outcome;
}

uint64_t fe_flush_subnormals(void) { return flush_subnormals(); }

void fe_restore_mode(uint64_t mode) { set_mode((fp_mode)mode); }

void fe_jostle(double *e, const double *optimum, int64_t size, int64_t step) {
    active->jostle(e, optimum, size, step);
}

void fe_watch(const double *ratios, const double *gaps, int64_t steps, double initial_loss,
              double quiet, const double *thresholds, fe_crossings *crossings, int64_t count) {
    fp_mode callers = flush_subnormals();
    active->watch(ratios, gaps, steps, initial_loss, quiet, thresholds, crossings, count);
    set_mode(callers);
}

double fe_rounding_scale(const fe_problems *problems, int64_t problem) {
    return active->rounding_scale(problems, problem);
}

int fe_twin_rests(const fe_stretch *stretch, double quiet, const double *thresholds,
                  const fe_crossings *crossings, int64_t count) {
    fp_mode callers = flush_subnormals();
    int rests = active->twin_rests(stretch, quiet, thresholds, crossings, count);
    set_mode(callers);
    return rests;
}

void fe_normals(uint64_t key, uint64_t first, double *numbers, int64_t count) {
    active->normals(key, first, numbers, count);
}

int fe_run_lanes(const fe_batch *batch, fe_poll poll) {
    pacer pace = {poll, flush_subnormals(), 0};
    int outcome = active->run_lanes(batch, &pace);
    set_mode(pace.callers);
    return outcome;
}

int fe_walk_together(fe_walk *walk, fe_poll poll) {
    pacer pace = {poll, flush_subnormals(), 0};
    int outcome = active->walk(walk, &pace);
    set_mode(pace.callers);
    return outcome;
}

int fe_search(const fe_problems *problems, const fe_question *questions, fe_crossings *crossings,
              int64_t count, int64_t horizon, int sustained, int impatient, fe_poll poll) {
    pacer pace = {poll, flush_subnormals(), 0};
    int outcome =
        active->search(problems, questions, crossings, count, horizon, sustained, impatient, &pace);
    set_mode(pace.callers);
    return outcome;
}

int fe_evaluate(const fe_problems *problems, const fe_question *question, const int64_t *steps,
                fe_tail_bounds *bounds, int64_t count, fe_poll poll) {
    pacer pace = {poll, flush_subnormals(), 0};
    int outcome = active->evaluate(problems, question, steps, bounds, count, &pace);
    set_mode(pace.callers);
    return outcome;
}
