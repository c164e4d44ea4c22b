/* Many small runs: each lane holds a run, and takes a new one when that ends.

   A vector steps twins for all its lanes or for none. So runs go through in passes, of those that
   need the same thing, and a run whose need changes is parked for a later pass. */
#pragma once

#include "stepping/lane_group.h"

/* Several groups of lanes step side by side, since one alone would wait on its own results. */
enum { MOST_GROUPS = 8 };

typedef enum { ALONE, CATCHING_UP, TWINNED, FINISHED } need;

typedef TRACK(double) parked_track;
typedef struct {
    parked_track run, twin;
} parked_coordinate;

typedef struct {
    int64_t question;
    need need;
    bool is_calm;
    fe_counters counters, twin_counters;
    double rounding_scale, quiet;
} parked_run;

/* Runs that are all of the variant that `step` was compiled for. */
typedef struct {
    const fe_batch *batch;
    group_stepper *step;
    int options, slots;
    bool general;
    pacer *pace;
    int64_t count;
    parked_run *runs;
    parked_coordinate *coordinates; /* a row for each run */
} fleet;

static void prepare_run(const fleet *f, int64_t place) {
    const fe_problems *p = f->batch->problems;
    parked_run *run = &f->runs[place];
    const fe_question *question = &f->batch->questions[run->question];
    *run = (parked_run){.question = run->question, .is_calm = can_be_calm(f->options)};
    run->quiet = 1 / fe_doubt_factor;
    for (int64_t j = 0; j < p->size; j++) {
        int64_t at = question->problem * p->size + j;
        parked_track start = {.e = p->start[at]};
        f->coordinates[place * p->size + j] = (parked_coordinate){start, start};
        /* Around an optimum other than 0, torch's rounding can set off a burst at any time. */
        if (p->optimum && p->optimum[at] != 0) run->quiet = 0;
        /* A calm that is unlikely to last a tile is not worth a pass. */
        double reach = (FE_LANE_TILE + STEPS_FROM_REST) * question->settings.lr;
        if (start.e != 0 && fabs(start.e) < reach) run->is_calm = false;
    }
    if (run->is_calm) run->rounding_scale = rounding_scale(p, question->problem);
    run->need = run->is_calm ? ALONE : TWINNED;
    f->batch->crossings[run->question] = fe_no_crossings;
    f->batch->last_ratios[run->question] = 1;
}

INLINE void put_track(track *lanes, int lane, const parked_track *parked, int slots) {
    lanes->e[lane] = parked->e;
    for (int i = 0; i < slots; i++) lanes->slot[i][lane] = parked->slot[i];
}

INLINE void park_track(const track *lanes, int lane, parked_track *parked, int slots) {
    parked->e = lanes->e[lane];
    for (int i = 0; i < slots; i++) parked->slot[i] = lanes->slot[i][lane];
}

static void resume_run(const fleet *f, group *lanes, int lane, int64_t place, walkers who) {
    const fe_problems *p = f->batch->problems;
    const parked_run *run = &f->runs[place];
    const fe_question *question = &f->batch->questions[run->question];
    lanes->place[lane] = place;
    lanes->busy[lane] = -1;
    put_settings(&lanes->settings, lane, &question->settings);
    put_counters(&lanes->counters, lane, who == TWIN ? &run->twin_counters : &run->counters);
    for (int64_t j = 0; j < p->size; j++) {
        coordinate *c = &lanes->coordinates[j];
        const parked_coordinate *parked = &f->coordinates[place * p->size + j];
        int64_t at = question->problem * p->size + j;
        c->curvature[lane] = p->curvature[at];
        c->multiplicity[lane] = p->multiplicity ? p->multiplicity[at] : 1;
        c->optimum[lane] = p->optimum ? p->optimum[at] : 0;
        if (who & RUN) put_track(&c->run, lane, &parked->run, f->slots);
        if (who & TWIN) put_track(&c->twin, lane, &parked->twin, f->slots);
    }
    if (who == TWIN) return;
    double initial_loss = p->initial_loss[question->problem];
    lanes->loss_to_ratio[lane] = 0.5 / initial_loss;
    lanes->rounding_scale[lane] = run->rounding_scale;
    lanes->last_ratio[lane] = f->batch->last_ratios[run->question];
    lanes->calm[lane] = run->is_calm ? -1 : 0;
    const fe_crossings *crossings = &f->batch->crossings[run->question];
    resume_watch(&lanes->w, lane, question->threshold, initial_loss, run->quiet, crossings);
}

/* Parks a lane's run as it was before the last tile, or after it. */
static void park_run(const fleet *f, const group *lanes, int lane, walkers who, bool takes_back) {
    int64_t place = lanes->place[lane], size = f->batch->problems->size;
    parked_run *run = &f->runs[place];
    fe_counters counters =
        counters_of(takes_back ? &lanes->counters_before_tile : &lanes->counters, lane);
    for (int64_t j = 0; j < size; j++) {
        const coordinate *c = &lanes->coordinates[j];
        parked_coordinate *parked = &f->coordinates[place * size + j];
        const track *own = takes_back ? &c->before_tile : &c->run;
        if (who & RUN) park_track(own, lane, &parked->run, f->slots);
        if (who & TWIN) park_track(&c->twin, lane, &parked->twin, f->slots);
    }
    if (who & TWIN) run->twin_counters = counters;
    if (who == TWIN) return;
    run->counters = counters;
    run->is_calm = lanes->calm[lane];
    f->batch->last_ratios[run->question] = lanes->last_ratio[lane];
    end_watch(&lanes->w, lane, 0, &f->batch->crossings[run->question]);
}

/* Added up as in a wide run, for the same bits. */
static double ratio_now(const fleet *f, const group *lanes, int lane) {
    const fe_problems *p = f->batch->problems;
    vec loss = {0};
    for (int64_t j = 0; j < p->size; j++) {
        const coordinate *c = &lanes->coordinates[j];
        vec weighted = c->multiplicity * (c->curvature * c->run.e);
        loss[j % LANES] = madd(weighted, c->run.e, splat(loss[j % LANES]))[lane];
    }
    const fe_question *question = &f->batch->questions[f->runs[lanes->place[lane]].question];
    return 0.5 * total(loss) / p->initial_loss[question->problem];
}

static void finish_run(const fleet *f, const group *lanes, int lane) {
    int64_t question = f->runs[lanes->place[lane]].question;
    int64_t through = lesser((int64_t)lanes->counters.step[lane] - 1, f->batch->horizon);
    end_watch(&lanes->w, lane, through, &f->batch->crossings[question]);
    if (f->batch->schedule.factors) f->batch->last_ratios[question] = ratio_now(f, lanes, lane);
}

/* Which runs a pass with twins leaves to a later one without. */
typedef enum { NONE, THOSE_IN_DOUBT, ALL_THAT_CAN } dismissal;

typedef struct {
    need need;
    walkers who;
    dismissal dismisses;
} pass;

/* Takes out of their lanes the runs that have ended, or that need another pass. */
static void release_lanes(const fleet *f, pass pass, group *lanes) {
    const watcher *w = &lanes->w;
    mask ended = NO_LANES, moves = NO_LANES;
    if (pass.need == CATCHING_UP) {
        for (int lane = 0; lane < LANES; lane++) {
            const parked_run *run = &f->runs[lanes->place[lane]];
            moves[lane] = lanes->counters.step[lane] >= run->counters.step ? -1 : 0;
        }
    } else {
        ended = (lanes->counters.step > (double)f->batch->horizon) | (w->diverged < INFINITY);
        if (!f->batch->sustained) ended |= w->first < INFINITY;
        if (pass.need == ALONE) moves = ~lanes->twin_rests, ended &= lanes->twin_rests;
        else if (pass.dismisses == ALL_THAT_CAN) moves = lanes->twin_rests;
        else if (pass.dismisses == THOSE_IN_DOUBT) moves = doubts_everything(w);
    }
    mask leaves = lanes->busy & (ended | moves);
    if (!any(leaves)) return;
    for (int lane = 0; lane < LANES; lane++) {
        if (!leaves[lane]) continue;
        if (ended[lane]) finish_run(f, lanes, lane);
        else park_run(f, lanes, lane, pass.who, pass.need == ALONE);
        parked_run *run = &f->runs[lanes->place[lane]];
        bool twin_is_level = run->twin_counters.step == run->counters.step;
        if (ended[lane]) run->need = FINISHED;
        else if (pass.need == TWINNED) run->need = ALONE;
        else run->need = twin_is_level ? TWINNED : CATCHING_UP;
    }
    lanes->busy &= ~leaves;
}

static bool run_pass(const fleet *f, pass pass, group *groups, int group_count) {
    const fe_batch *b = f->batch;
    for (int64_t next = 0;;) {
        group *busy[MOST_GROUPS];
        int count = 0;
        for (group *lanes = groups; lanes < groups + group_count; lanes++) {
            bool has_room = next < f->count && any(~lanes->busy);
            for (int lane = 0; has_room && lane < LANES; lane++)
                for (; !lanes->busy[lane] && next < f->count; next++)
                    if (f->runs[next].need == pass.need) resume_run(f, lanes, lane, next, pass.who);
            if (any(lanes->busy)) busy[count++] = lanes;
        }
        if (!count) return true;
        for (int i = 0; b->schedule.factors && i < count; i++) fetch_factors(busy[i], &b->schedule);
        f->step(f->general, pass.who, busy, count, b->problems->size);
        for (int i = 0; i < count; i++) {
            if (pass.who & RUN) watch_tile(busy[i], pass.who == BOTH, (double)b->horizon);
            release_lanes(f, pass, busy[i]);
        }
        int64_t work = count * b->problems->size * FE_LANE_TILE;
        if (!keep_going(f->pace, work, (int64_t)busy[0]->counters.step[0])) return false;
    }
}

/* A twin that has been woken from quiet stays awake, which bounds the number of passes. */
static const pass PASSES[] = {
    {ALONE, CALM_RUN, NONE}, {CATCHING_UP, TWIN, NONE}, {TWINNED, BOTH, ALL_THAT_CAN},
    {ALONE, RUN, NONE},      {CATCHING_UP, TWIN, NONE}, {TWINNED, BOTH, THOSE_IN_DOUBT},
    {ALONE, RUN, NONE},
};

static int run_fleet(const fleet *f) {
    int64_t size = f->batch->problems->size;
    int64_t needed = (f->count - 1) / LANES + 1;
    int group_count = (int)lesser(size < 4 ? MOST_GROUPS : MOST_GROUPS / 2, needed);
    size_t bytes = (size_t)group_count * (sizeof(group) + (size_t)size * sizeof(coordinate));
    group *groups = allocate_vectors(bytes);
    if (!groups) return FE_OUT_OF_MEMORY;
    memset(groups, 0, bytes);
    for (int i = 0; i < group_count; i++) {
        groups[i].coordinates = (coordinate *)(groups + group_count) + i * size;
        groups[i].largest_factor = splat(1);
        groups[i].is_scheduled = f->batch->schedule.factors;
    }
    for (int64_t place = 0; place < f->count; place++) prepare_run(f, place);

    bool finished = true;
    if (group_count * size < 4) {
        /* With few rows the twins fit in the time spent waiting, and catching up would not. */
        for (int64_t place = 0; place < f->count; place++) f->runs[place].need = TWINNED;
        finished = run_pass(f, (pass){TWINNED, BOTH, NONE}, groups, group_count);
    }
    for (int i = 0; finished && i < COUNT(PASSES); i++)
        finished = run_pass(f, PASSES[i], groups, group_count);
    free(groups);
    return finished ? FE_DONE : FE_INTERRUPTED;
}
