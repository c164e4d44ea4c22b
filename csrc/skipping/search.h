/* Endpoints of a linear run without stepping.

   The search walks forward in jumps of a power of two. It takes a jump when the bounds show that
   the loss stays on one side of the threshold all the way, and then tries a longer one; otherwise
   it tries a shorter one. It ends when the tail bound settles the rest of time.

   Past the first crossing, nothing before a step above the threshold matters. So a long walk also
   tries leaps, which need no bounds: one is taken if it lands above. */
#pragma once

#include "skipping/directions.h"
#include "stepping/watch.h"

enum {
    LEVELS = 61,
    JUMPS_BEFORE_LEAPS = 256,
    JUMPS_BETWEEN_LEAPS = 16,
    TABLED_BLOCKS = 16384 / LANES, /* later blocks redo their squarings, to bound the memory */
    MOST_BLOCKS = (1 << 24) / LANES /* about 3 GB */
};
static const int64_t LAST_STEP = (int64_t)1 << 62;
static const int64_t MOST_WORK = ((int64_t)1 << 34) / LANES; /* jumps of a block: about a minute */

/* The sums over directions behind an fe_tail_bounds, by parity. */
typedef struct {
    vec ratio[2], low[2], high[2], floor[2];
} tail_sums;

INLINE void add_to_tail(tail_sums *sums, const block *b, const position *at, vec variance) {
    vec y = at->y[0].hi, all = b->kind == NOISE ? variance + variance_to_come(b, at) : splat(0);
    UNROLL for (int parity = 0; parity < 2; parity++) {
        if (b->kind == NOISE) {
            sums->ratio[parity] += parity ? variance + y * y : variance;
            sums->low[parity] += variance, sums->high[parity] += all, sums->floor[parity] += all;
        } else {
            range later = from_now_on(b, at, parity);
            vec error = error_at(b, at, parity), end = limit(b, at, parity);
            sums->ratio[parity] += error * error, sums->floor[parity] += end * end;
            sums->low[parity] += later.low, sums->high[parity] += later.high;
        }
    }
}

/* NaN comes only from overflow. */
INLINE double total_or_infinity(vec x) {
    double sum = total(x);
    return sum < INFINITY ? sum : INFINITY;
}

static fe_tail_bounds bounds_of(const tail_sums *sums, int parity, double constant) {
    return (fe_tail_bounds){
        constant + total_or_infinity(sums->ratio[parity]),
        constant + fmin(total_or_infinity(sums->low[0]), total_or_infinity(sums->low[1])),
        constant + fmax(total_or_infinity(sums->high[0]), total_or_infinity(sums->high[1])),
        constant + fmax(total_or_infinity(sums->floor[0]), total_or_infinity(sums->floor[1]))};
}

typedef struct {
    block block;
    position at[2]; /* where the walk stands, and where its trial jump lands */
    bool retired;
} walker;

typedef struct {
    collector collector; /* first, so that `take` can find the rest */
    walker *walkers;
    int64_t count, active, capacity;
    jump *table[LEVELS];
    int64_t table_capacity[LEVELS];
    int tabled_levels, side;
    double settled; /* the constant ratio, plus the variance so far */
} walk;

static int add_walker(collector *c, const block *b, const position *at) {
    walk *w = (walk *)c;
    if (w->count == w->capacity) {
        if (w->count >= MOST_BLOCKS) return FE_OUT_OF_MEMORY;
        int64_t capacity = 2 * w->capacity + 4;
        walker *grown = allocate_vectors((size_t)capacity * sizeof *grown);
        if (!grown) return FE_OUT_OF_MEMORY;
        if (w->count) memcpy(grown, w->walkers, (size_t)w->count * sizeof *grown);
        free(w->walkers);
        w->walkers = grown, w->capacity = capacity;
    }
    w->walkers[w->count].block = *b, w->walkers[w->count].retired = false;
    w->walkers[w->count++].at[0] = *at;
    return FE_DONE;
}

static bool extend_table(walk *w) {
    int level = w->tabled_levels++;
    int64_t count = lesser(w->count, TABLED_BLOCKS);
    if (w->table_capacity[level] < count) {
        free(w->table[level]);
        w->table_capacity[level] = lesser(w->capacity, TABLED_BLOCKS);
        w->table[level] = allocate_vectors((size_t)w->table_capacity[level] * sizeof(jump));
        if (!w->table[level]) return false;
    }
    for (int64_t i = 0; i < count; i++) {
        if (w->walkers[i].retired) continue;
        w->table[level][i] =
            level ? doubled(&w->walkers[i].block, &w->table[level - 1][i]) : shortest_jump();
    }
    return true;
}

static fe_tail_bounds look_ahead(const walk *w) {
    tail_sums sums = {0};
    for (const walker *one = w->walkers; one < w->walkers + w->count; one++)
        if (!one->retired) add_to_tail(&sums, &one->block, &one->at[w->side], splat(0));
    return bounds_of(&sums, 0, w->settled);
}

/* Blocks that have nothing left to change become constants. Most do, once they stop ringing. */
static void retire_settled(walk *w, double threshold) {
    for (walker *one = w->walkers; one < w->walkers + w->count; one++) {
        if (one->retired) continue;
        tail_sums own = {0};
        add_to_tail(&own, &one->block, &one->at[w->side], splat(0));
        vec low = smaller(own.low[0], own.low[1]), high = larger(own.high[0], own.high[1]);
        one->retired = total(high - low) <= 1e-19 * threshold;
        if (one->retired) w->settled += total(low), w->active--;
    }
}

typedef struct {
    double low[2], high[2]; /* the ratio on the way, by parity; exact for the shortest jump */
    double variance;        /* gained on the way */
} trial;

static bool try_jump(walk *w, int level, trial *result, pacer *pace, int64_t step) {
    vec low[2] = {{0}}, high[2] = {{0}}, variance = {0};
    for (int64_t i = 0; i < w->count; i++) {
        if (w->walkers[i].retired) continue;
        const block *b = &w->walkers[i].block;
        const position *from = &w->walkers[i].at[w->side];
        position *to = &w->walkers[i].at[!w->side];
        jump j = i < TABLED_BLOCKS ? w->table[level][i] : shortest_jump();
        for (int k = 0; i >= TABLED_BLOCKS && k < level; k++) j = doubled(b, &j);
        if (!keep_going(pace, i < TABLED_BLOCKS ? 2 : 2 + level, step)) return false;
        *to = jumped(b, &j, from);
        if (b->kind == NOISE) {
            vec gained = variance_gained(&j, from), next = from->y[0].hi * from->y[0].hi;
            variance += gained, low[1] += next;
            if (level) high[0] += gained;
            high[1] += level ? gained : next;
            continue;
        }
        UNROLL for (int parity = 0; parity < 2; parity++) {
            vec error = error_at(b, from, parity);
            range r = level ? over_jump(b, &j, from, to, parity)
                            : (range){error * error, error * error};
            low[parity] += r.low, high[parity] += r.high;
        }
    }
    UNROLL for (int parity = 0; parity < 2; parity++) {
        result->low[parity] = w->settled + total(low[parity]);
        result->high[parity] = w->settled + total(high[parity]);
    }
    result->variance = total(variance);
    return true;
}

/* Notes the steps [t, t + length) if the trial puts each parity on one side of the threshold. */
static bool note_jump(fe_crossings *m, const trial *way, double threshold, int64_t t,
                      int64_t length) {
    bool below[2];
    for (int parity = 0; parity < 2; parity++) {
        below[parity] = way->high[parity] <= threshold && t + parity > 0;
        if (!below[parity] && !(way->low[parity] > threshold) && length > 2) return false;
    }
    for (int parity = 0; parity < 2 && parity < length; parity++) {
        if (!below[parity]) m->last_above = t + (length > 2 ? length - 2 : 0) + parity;
        else if (m->first < 0) m->first = t + parity;
    }
    m->through = t + length - 1;
    return true;
}

static bool tail_settles(const walk *w, fe_crossings *m, double threshold) {
    fe_tail_bounds later = look_ahead(w);
    if (later.low > threshold || later.ratio == INFINITY) m->last_above = FOREVER;
    else if (!(later.high <= threshold) || m->first < 0) return false;
    m->through = FOREVER;
    return true;
}

/* Moves the walk on by a jump of this level if the ratio there is clearly above the threshold. */
static int try_leap(walk *w, int level, bool *has_landed, pacer *pace, int64_t step) {
    while (level >= w->tabled_levels)
        if (!extend_table(w)) return FE_OUT_OF_MEMORY;
    trial way;
    if (!try_jump(w, level, &way, pace, step)) return FE_INTERRUPTED;
    w->side = !w->side;
    double ratio = look_ahead(w).ratio + way.variance;
    *has_landed = ratio > w->collector.question->threshold * (1 + 1e-9) && ratio < INFINITY;
    if (*has_landed) w->settled += way.variance;
    else w->side = !w->side;
    return FE_DONE;
}

/* How far a walk has to go. */
typedef struct {
    int64_t horizon;
    bool sustained;
    bool impatient;    /* gives up once stepping would be cheaper */
    int64_t returning; /* ends at a step above the threshold after this one */
} errand;

static int walk_forward(walk *w, fe_crossings *m, errand task, int64_t size, pacer *pace) {
    const int64_t horizon = task.horizon;
    double threshold = w->collector.question->threshold;
    int64_t t = 0, last = lesser(horizon, LAST_STEP), work = 0, last_retirement = 4;
    *m = fe_no_crossings;
    m->floor = look_ahead(w).floor;
    bool ends_above = m->floor > threshold, on_a_roll = false;
    int leap = 0, until_leap = JUMPS_BEFORE_LEAPS;
    for (int level = 0, setbacks = 0; t <= last && work < MOST_WORK;) {
        if (m->first >= 0 && --until_leap <= 0) {
            /* Leaps shorten while they fail, and then begin again at the length of the walk. */
            if (leap <= level) leap = LEVELS - 1;
            while (leap && (int64_t)2 << leap > lesser(t, last - t)) leap--;
            bool has_landed = false;
            int outcome = leap > level ? try_leap(w, leap, &has_landed, pace, t) : FE_DONE;
            if (outcome != FE_DONE) return outcome;
            work += w->active + 1;
            if (has_landed) {
                t += (int64_t)2 << leap, m->last_above = t, m->through = t - 1;
                continue;
            }
            leap--, until_leap = JUMPS_BETWEEN_LEAPS;
        }
        while (level && (int64_t)2 << level > last - t + 1) level--;
        while (level >= w->tabled_levels)
            if (!extend_table(w)) return FE_OUT_OF_MEMORY;
        trial way;
        if (!try_jump(w, level, &way, pace, t)) return FE_INTERRUPTED;
        work += w->active + 1;
        if (!note_jump(m, &way, threshold, t, lesser((int64_t)2 << level, last - t + 1))) {
            level--, on_a_roll = false, setbacks += setbacks < 64;
            continue;
        }
        t += (int64_t)2 << level, w->side = !w->side, w->settled += way.variance;
        if ((m->first >= 0 && !task.sustained) || m->last_above > task.returning) break;
        if (m->first >= 0 && ends_above && horizon == FOREVER) {
            m->last_above = m->through = FOREVER;
            break;
        }
        /* The tail says nothing of the step just past an even horizon, which was not noted, and a
           rise past the horizon must not undo an endpoint. */
        bool may_settle = ends_above ? t <= last || m->last_above == last : m->last_above < t - 2;
        if (may_settle && t == m->through + 1 && tail_settles(w, m, threshold)) break;
        /* A jump of a direction costs about as much as forty steps of a coordinate. */
        bool slower = (double)work * LANES * 40 > (double)t * (double)size;
        if (task.impatient && setbacks > 6 && slower) break;
        if (w->active > 2 && t / 4 > last_retirement) {
            retire_settled(w, threshold);
            last_retirement = t;
        }
        /* Until the first setback, nothing is known to lie ahead, so the jumps grow faster. */
        level = (int)lesser(level + (setbacks ? on_a_roll : 3), LEVELS - 1);
        on_a_roll = true;
    }
    return FE_DONE;
}

static int answer(walk *w, const fe_problems *p, const fe_question *question, fe_crossings *m,
                  errand task, pacer *pace) {
    w->collector = (collector){.take = add_walker, .question = question};
    w->count = w->tabled_levels = w->side = 0;
    int outcome = collect(&w->collector, p);
    w->settled = w->collector.constant, w->active = w->count;
    if (outcome != FE_DONE) return outcome;
    return walk_forward(w, m, task, p->size, pace);
}

/* For a run that is unsettled at its horizon, what comes after it. */
static int look_beyond(walk *w, const fe_problems *p, const fe_question *question, fe_crossings *m,
                       bool sustained, pacer *pace) {
    bool ends_above = m->floor > question->threshold;
    fe_crossings later;
    int outcome = FE_DONE;
    if (m->first < 0 && ends_above && m->floor < INFINITY) {
        /* Under a floor, "never" and "not yet" differ by a dip. */
        outcome = answer(w, p, question, &later, (errand){FOREVER, false, false, FOREVER}, pace);
        if (outcome == FE_DONE && later.first < 0 && later.through == FOREVER)
            m->last_above = m->through = FOREVER;
    } else if (sustained && m->first >= 0 && m->last_above < m->through) {
        /* One late exit is not crossing to and fro. */
        bool crosses_again = m->last_above > m->first;
        if (!ends_above) {
            errand task = {FOREVER, true, false, m->through};
            outcome = answer(w, p, question, &later, task, pace);
            crosses_again = outcome == FE_DONE && later.last_above > m->through;
        }
        if (crosses_again) m->longest_dip = FOREVER;
    }
    return outcome;
}

static int search(const fe_problems *p, const fe_question *questions, fe_crossings *crossings,
                  int64_t count, int64_t horizon, bool sustained, bool impatient, pacer *pace) {
    walk w = {0};
    int outcome = FE_DONE;
    for (int64_t i = 0; i < count && outcome == FE_DONE; i++) {
        errand task = {horizon, sustained, impatient, FOREVER};
        outcome = answer(&w, p, &questions[i], &crossings[i], task, pace);
        if (outcome == FE_DONE && crossings[i].through == horizon && horizon != FOREVER)
            outcome = look_beyond(&w, p, &questions[i], &crossings[i], sustained, pace);
    }
    free(w.walkers);
    for (int level = 0; level < LEVELS; level++) free(w.table[level]);
    return outcome;
}

typedef struct {
    collector collector; /* first, so that `take` can find the rest */
    const int64_t *steps;
    int64_t count;
    int levels;
    tail_sums *sums;
    pacer *pace;
} visit;

static int visit_steps(collector *c, const block *b, const position *start) {
    visit *v = (visit *)c;
    jump jumps[LEVELS + 1] = {shortest_jump()};
    for (int level = 1; level < v->levels; level++) jumps[level] = doubled(b, &jumps[level - 1]);
    for (int64_t i = 0; i < v->count; i++) {
        position at = *start;
        vec variance = {0};
        for (uint64_t pairs = (uint64_t)v->steps[i] / 2; pairs; pairs &= pairs - 1) {
            const jump *j = &jumps[__builtin_ctzll(pairs)];
            if (b->kind == NOISE) variance += variance_gained(j, &at);
            at = jumped(b, j, &at);
        }
        add_to_tail(&v->sums[i], b, &at, variance);
    }
    return keep_going(v->pace, (v->count + 1) * (v->levels + 1), 0) ? FE_DONE : FE_INTERRUPTED;
}

static int evaluate(const fe_problems *p, const fe_question *question, const int64_t *steps,
                    fe_tail_bounds *bounds, int64_t count, pacer *pace) {
    enum { AT_ONCE = 1024 };
    tail_sums *sums = allocate_vectors(AT_ONCE * sizeof *sums);
    int outcome = sums ? FE_DONE : FE_OUT_OF_MEMORY;
    for (int64_t at = 0; at < count && outcome == FE_DONE; at += AT_ONCE) {
        visit v = {.collector = {.take = visit_steps, .question = question},
                   .steps = steps + at, .count = lesser(AT_ONCE, count - at),
                   .sums = sums, .pace = pace};
        memset(sums, 0, (size_t)v.count * sizeof *sums);
        for (int64_t i = 0; i < v.count; i++)
            while (v.steps[i] / 2 >> v.levels) v.levels++;
        outcome = collect(&v.collector, p);
        for (int64_t i = 0; i < v.count; i++)
            bounds[at + i] = bounds_of(&sums[i], v.steps[i] & 1, v.collector.constant);
    }
    free(sums);
    return outcome;
}
