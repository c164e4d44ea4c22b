/* Steps all the coordinates of some walkers together, one step at a time. That serves whatever
   couples them: a dense Hessian, a clipped norm, or a rule on whole vectors. */
#pragma once

#include "joint/layout.h"
#include "joint/lookout.h"
#include "joint/team.h"
#include "simd/normals.h"

/* In the pacer's units: how often to ask whether walkers can be let go, and what that costs. */
enum { BETWEEN_CENSUSES = 100, OF_REGROUPING = 30000 };

/* Walker r's numbers follow walker r - 1's, so they do not depend on the layout. */
static void draw_noise(const march *w, const strip *s, int64_t from, int64_t to) {
    const fe_walk *call = w->call;
    int64_t size = call->problems.size;
    uint64_t first = ((uint64_t)w->step * (uint64_t)call->count + (uint64_t)s->walker) * size;
    vec *draws = w->dense ? s->draws : s->gradient;
    if (!w->across) {
        int64_t count = lesser(to * LANES, size) - from * LANES;
        normals(call->seed, first + from * LANES, (double *)(draws + from), count);
        return;
    }
    if (from) return; /* the first piece draws for all */
    double *numbers = (double *)(w->normals + s->walker / LANES * size);
    normals(call->seed, first, numbers, LANES * size);
    for (int64_t row = 0; row < size; row++)
        UNROLL for (int lane = 0; lane < LANES; lane++)
            draws[row][lane] = numbers[lane * size + row];
}

static void apply_rule(void *work, int64_t index) {
    march *w = work;
    const fe_walk *call = w->call;
    const strip *s = &w->strips[index];
    for (int64_t row = 0; w->clips && row < w->rows; row++) s->gradient[row] *= s->gradient_scale;
    if (call->rule(call->rule_values + index * call->rule_value_count, (double)w->step,
                   w->factor * s->rate_scale[0], (double *)s->e, (double *)s->optimum,
                   (double *)s->gradient, (double *)s->slots, call->problems.size,
                   call->problems.stride))
        INCREASE(w->failures);
}

/* All that comes before the products. At step 0 nothing moves. */
INLINE void move_rows(const march *w, const strip *s, int64_t from, int64_t to) {
    const fe_walk *call = w->call;
    if (w->step && !call->rule) w->built_in.move(s, w->slot_rows, from, to);
    if (jostles(w->step)) disturb(s, w->shakes, w->step, from, to);
    if (w->plain) return;
    if (w->step && s->point) {
        int64_t slot = call->measured_slot;
        move_point(s, slot < 0 ? NULL : s->slots + slot * w->slot_rows, call->ema, from, to);
    }
    if (call->noise_size) draw_noise(w, s, from, to);
}

static sums sum_any(const march *w, const strip *s, int64_t from, int64_t to) {
    double noise = w->call->noise_size;
    if (!w->plain) return sum_piece(w->across, w->dense, false, s, noise, from, to);
    return sum_piece(w->across, w->dense, true, s, 0, from, to);
}

/* A diagonal problem has no products, so its piece is summed while it is in the cache. */
INLINE void do_piece(march *w, int64_t index, bool moves) {
    const strip *s = &w->strips[index / w->pieces];
    int64_t from = index % w->pieces * w->piece_rows, to = lesser(from + w->piece_rows, w->rows);
    if (moves) move_rows(w, s, from, to);
    if (!moves || !w->dense) w->piece_sums[index] = sum_any(w, s, from, to);
}

static void move_piece(void *w, int64_t index) { do_piece(w, index, true); }
static void sum_dense_piece(void *w, int64_t index) { do_piece(w, index, false); }

static void probe_piece(void *work, int64_t index) {
    march *w = work;
    int64_t from = index % w->pieces * w->piece_rows, to = lesser(from + w->piece_rows, w->rows);
    const strip *s = &w->strips[index / w->pieces];
    w->piece_sums[index].loss = w->built_in.probe(s, w->slot_rows, from, to);
}

static void probe(march *w) {
    share_out(w->call->team, probe_piece, w, w->strip_count * w->pieces);
    for (int64_t i = 0; i < w->strip_count; i++) {
        vec excess = {0};
        for (int64_t piece = 0; piece < w->pieces; piece++)
            excess += w->piece_sums[i * w->pieces + piece].loss;
        double *own = (double *)w->growths + i;
        if (w->across) w->growths[i] = grown(w->growths[i], excess, w->step);
        else *own = grown(splat(*own), splat(total(excess)), w->step)[0];
    }
}

static void multiply(const march *w, product *p) {
    fe_team *team = w->call->team;
    if (!p->parts) {
        share_out(team, w->across ? rows_across : rows_along, p, squares_in(p->size));
        return;
    }
    share_out(team, multiply_squares, p, squares_in(p->size));
    share_out(team, add_squares, p, squares_in(p->size));
}

INLINE void conclude(bool across, const march *w, int64_t index, sums found) {
    strip *s = &w->strips[index];
    if (w->clips) s->gradient_scale = clipping_scale(s->clip_norm, found.squares);
    vec ratio = found.loss * s->loss_to_ratio;
    if (across) w->ratios[index] = ratio;
    else ((double *)w->ratios)[index] = ratio[0];
}

/* Takes the walkers to w->step, which has been counted,
   and finds their ratios and gradients there. */
static void take_any_step(march *w) {
    const fe_walk *call = w->call;
    int64_t count = w->strip_count, pieces = w->pieces;
    if (w->step && call->rule) share_out(call->team, apply_rule, w, count);
    share_out(call->team, move_piece, w, count * pieces);
    if (w->dense) {
        multiply(w, &w->gradients);
        if (call->point) multiply(w, &w->point_gradients);
        if (call->noise_size) multiply(w, &w->noises);
        share_out(call->team, sum_dense_piece, w, count * pieces);
    }
    for (int64_t i = 0; i < count; i++) {
        sums found = w->piece_sums[i * pieces];
        for (int64_t piece = i * pieces + 1; piece < (i + 1) * pieces; piece++)
            found.loss += w->piece_sums[piece].loss, found.squares += w->piece_sums[piece].squares;
        conclude(w->across, w, i, found);
    }
}

/* The same for a built-in rule on a small, plain problem, where the bookkeeping would show. */
INLINE void take_small_step(bool across, bool dense, march *w) {
    int64_t count = w->strip_count, rows = w->rows;
    for (const strip *s = w->strips; s < w->strips + count; s++) {
        w->built_in.move(s, w->slot_rows, 0, rows);
        if (jostles(w->step)) disturb(s, w->shakes, w->step, 0, rows);
    }
    if (dense) multiply_small(across, &w->gradients);
    for (int64_t i = 0; i < count; i++)
        conclude(across, w, i, sum_piece(across, dense, true, &w->strips[i], 0, 0, rows));
}

static void small_dense_across(march *w) { take_small_step(true, true, w); }
static void small_dense_along(march *w) { take_small_step(false, true, w); }
static void small_diagonal_across(march *w) { take_small_step(true, false, w); }
static void small_diagonal_along(march *w) { take_small_step(false, false, w); }

typedef void stepper(march *w);

static stepper *stepper_for(const march *w) {
    if (!w->plain || w->call->rule || w->call->problems.size > FE_BAND) return take_any_step;
    if (w->dense) return w->across ? small_dense_across : small_dense_along;
    return w->across ? small_diagonal_across : small_diagonal_along;
}

static void trace(const march *w, double *row) {
    const strip *s = w->strips;
    const double *traced = (const double *)(w->call->traces_point && s->point ? s->point : s->e);
    for (int64_t i = 0; i < w->call->problems.size; i++) row[i] = traced[w->across ? i * LANES : i];
}

static int take_steps(march *w, fe_walk *call, lookout *lookouts, int64_t posted, pacer *pace) {
    stepper *take_step = stepper_for(w);
    const double *ratios = (const double *)w->ratios;
    int64_t needed_at_first = walkers_needed(lookouts, posted, call->sustained);
    int64_t traced = 0, work = 0, next_census = 0;
    if (!w->step) take_any_step(w);
    for (int64_t t = 0; t < call->steps; t++) {
        double factor_before = w->factor;
        w->step++, w->factor = call->factors ? call->factors[t] : 1;
        if (!call->rule) w->built_in.count(w->strips, w->strip_count, w->factor);
        bool probes = call->expects_calm && is_probed(w->step, w->factor, factor_before);
        if (probes) probe(w);
        for (int64_t i = 0; call->expects_calm && (probes || !t) && i < posted; i++)
            set_margins(&lookouts[i], (const double *)w->growths, w->step);
        take_step(w);
        if (w->failures) return FE_RULE_FAILED;
        for (int64_t i = 0; call->ratios && i < call->count; i++)
            call->ratios[t * call->count + i] = ratios[i];
        if (traced < call->trace_count && call->trace_steps[traced] == w->step)
            trace(w, call->trace + traced++ * call->problems.size);
        for (lookout *l = lookouts; l < lookouts + posted; l++)
            if (call->expects_calm) look_out_in_calm(l, ratios, w->step, call->sustained);
            else look_out(l, ratios, w->step, call->sustained);
        if (!keep_going(pace, call->step_work, w->step)) return FE_INTERRUPTED;
        work += call->step_work;
        if (!posted || work < next_census) continue;
        next_census = work + BETWEEN_CENSUSES * posted;
        int64_t needed = walkers_needed(lookouts, posted, call->sustained);
        if (!needed || (work > OF_REGROUPING && 8 * needed <= 7 * needed_at_first)) break;
    }
    return FE_DONE;
}

static int lead(march *w, fe_walk *call, pacer *pace) {
    int64_t posted = (call->goal_count + LANES - 1) / LANES;
    lookout *lookouts = allocate_vectors((size_t)(posted + 1) * sizeof *lookouts);
    if (!lookouts || !begin_walk(w)) {
        free(lookouts);
        return FE_OUT_OF_MEMORY;
    }
    for (int64_t i = 0; i < posted; i++) post_lookout(&lookouts[i], call, i * LANES);
    int outcome = take_steps(w, call, lookouts, posted, pace);
    for (int64_t i = 0; i < posted; i++) recall_lookout(&lookouts[i], call, i * LANES, w->step);
    call->step = w->step, call->last_factor = w->factor;
    end_walk(w);
    free(lookouts);
    return outcome;
}

static int walk_together(fe_walk *call, joint_variant built_in, pacer *pace) {
    if (call->team && !leads(call->team)) {
        help(call->team);
        return FE_DONE;
    }
    march w = {.call = call, .built_in = built_in};
    int outcome = lead(&w, call, pace);
    if (call->team) dismiss(call->team);
    return outcome;
}
