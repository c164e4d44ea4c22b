/* Many small runs: each lane holds a run and its twin, and takes a new run when that one ends. */
#pragma once

#include "rules.h"
#include "watch.h"

/* Several groups of lanes step side by side, since one alone would wait on its own results. */
enum { GROUPS = 4, LANE_TILE = 32, IDLE = -1 };

typedef struct {
    vec curvature, multiplicity, optimum;
    vec e[2], slot[2][MAX_SLOTS]; /* the run and its twin */
} coordinate;

typedef struct {
    hyper h;
    clocks clock;
    watcher w;
    vec loss_to_ratio;
    int64_t run[LANES];
    coordinate *coordinates;
} group;

INLINE void step_group(variant v, bool general, group *lanes, int64_t size, vec horizon) {
    const hyper h = lanes->h;
    tick now = next_tick(v, &lanes->clock, &h, splat(1));
    vec loss[2] = {{0}};
    for (coordinate *c = lanes->coordinates; c < lanes->coordinates + size; c++) {
        UNROLL for (int twin = 0; twin < 2; twin++) {
            vec e = take_step(v, c->e[twin], c->optimum, c->curvature * c->e[twin],
                              general || v.options & DECOUPLED, c->slot[twin], &h, &now);
            vec g = c->curvature * e;
            loss[twin] = madd(general ? c->multiplicity * g : g, e, loss[twin]);
            c->e[twin] = e;
        }
    }
    vec ratio = loss[0] * lanes->loss_to_ratio;
    vec doubt = fe_doubt_factor * magnitude(ratio - loss[1] * lanes->loss_to_ratio);
    watch_step(&lanes->w, lanes->clock.step, ratio, doubt, lanes->clock.step <= horizon);
}

INLINE void step_groups(variant v, bool general, group *const *groups, int count, int64_t size,
                        double horizon) {
    for (int t = 0; t < LANE_TILE; t++)
        for (int i = 0; i < count; i++) {
            if (general) step_group(v, true, groups[i], size, splat(horizon));
            else step_group(v, false, groups[i], size, splat(horizon));
        }
}

static void start_run(group *lanes, int lane, const fe_problems *p, const fe_question *question) {
    for (size_t field = 0; field < sizeof(hyper) / sizeof(vec); field++)
        ((vec *)&lanes->h)[field][lane] = ((const double *)&question->settings)[field];
    clocks *clock = &lanes->clock;
    clock->step[lane] = clock->correction1[lane] = clock->correction2[lane] = 0;
    double initial_loss = p->initial_loss[question->problem];
    lanes->loss_to_ratio[lane] = 0.5 / initial_loss;
    resume_watch(&lanes->w, lane, question->threshold, initial_loss, &FRESH_MARKS);
    for (int64_t j = 0; j < p->size; j++) {
        coordinate *c = &lanes->coordinates[j];
        int64_t at = question->problem * p->size + j;
        c->curvature[lane] = p->curvature[at];
        c->multiplicity[lane] = p->multiplicity ? p->multiplicity[at] : 1;
        c->optimum[lane] = p->optimum ? p->optimum[at] : 0;
        c->e[0][lane] = p->start[at];
        c->e[1][lane] = p->start[at] * fe_twin_factor;
        for (int s = 0; s < MAX_SLOTS; s++) c->slot[0][s][lane] = c->slot[1][s][lane] = 0;
    }
}

static bool has_ended(const group *lanes, int lane, int64_t horizon, bool sustained) {
    return lanes->clock.step[lane] >= (double)horizon || isfinite(lanes->w.diverged[lane]) ||
           (!sustained && isfinite(lanes->w.first[lane]));
}

typedef void group_stepper(bool, group *const *, int, int64_t, double);

/* Runs questions[0..count), which must all be of the variant that `step` was compiled for. */
static int fill_lanes(group_stepper *step, const fe_problems *p, const fe_question *questions,
                      fe_marks *marks, int64_t count, int64_t horizon, bool sustained,
                      pacer *pace) {
    size_t bytes = GROUPS * (size_t)p->size * sizeof(coordinate);
    coordinate *coordinates = allocate_vectors(bytes);
    if (!coordinates) return FE_OUT_OF_MEMORY;
    memset(coordinates, 0, bytes);
    group groups[GROUPS] = {0};
    for (int i = 0; i < GROUPS; i++) {
        groups[i].coordinates = coordinates + i * p->size;
        for (int lane = 0; lane < LANES; lane++) groups[i].run[lane] = IDLE;
    }
    bool general = p->multiplicity;
    int64_t next = 0;
    int busy_count;
    do {
        group *busy[GROUPS];
        busy_count = 0;
        for (group *lanes = groups; lanes < groups + GROUPS; lanes++) {
            bool any = false;
            for (int lane = 0; lane < LANES; lane++) {
                int64_t *run = &lanes->run[lane];
                if (*run != IDLE && has_ended(lanes, lane, horizon, sustained)) {
                    marks[*run] = FRESH_MARKS;
                    int64_t through = lesser((int64_t)lanes->clock.step[lane], horizon);
                    end_watch(&lanes->w, lane, through, &marks[*run]);
                    *run = IDLE;
                }
                if (*run == IDLE && next < count) {
                    const fe_settings *s = &questions[next].settings;
                    general |= s->weight_decay != 0 && s->decoupled_weight_decay == 0;
                    start_run(lanes, lane, p, &questions[next]);
                    *run = next++;
                }
                any |= *run != IDLE;
            }
            if (any) busy[busy_count++] = lanes;
        }
        step(general, busy, busy_count, p->size, (double)horizon);
    } while (busy_count &&
             keep_going(pace, busy_count * p->size * LANE_TILE, (int64_t)groups->clock.step[0]));
    free(coordinates);
    return busy_count ? FE_INTERRUPTED : FE_DONE;
}
