/* One wide run: the lanes hold coordinates. A block of them stays in registers for a tile of
   steps and adds its loss to a sum for each step, so memory traffic does not matter. */
#pragma once

#include "rules/rule.h"
#include "stepping/resting.h"
#include "stepping/rounding.h"

enum { TILE = 256, BLOCK = ROWS * LANES };

#define TILE_FIELD(name) double name[TILE];

/* What the blocks share for a tile of steps. */
typedef struct {
    COEFFICIENTS(TILE_FIELD)
    vec losses[TILE];
    int64_t step; /* the steps taken before it */
    int length;
    double largest_factor;
} tile;

/* What a block does besides stepping. */
typedef enum {
    ONLY_STEPS,
    NOTES_TURNS, /* finds out whether the run stays calm */
    IS_VISITED   /* that too, and stops now and then to note its extremes or to be jostled */
} duty;

/* Up to BLOCK coordinates, padded with ones that never move. It is filled and emptied out of line,
   so that each specialised loop is little code. */
typedef struct {
    vec curvature[ROWS], weight[ROWS], optimum[ROWS], e[ROWS], slot[MAX_SLOTS][ROWS];
    vec least[ROWS], greatest[ROWS];
} coordinate_block;

/* An array that is absent leaves its rows as they are. */
INLINE void load_rows(vec *to, int rows, const double *array, int64_t begin, int64_t end) {
    if (!array) return;
    if (begin + BLOCK <= end) memcpy(to, array + begin, ROWS * sizeof *to);
    else for (int row = 0; row < rows; row++) to[row] = load(array, begin + row * LANES, end);
}

INLINE void store_rows(const vec *from, int rows, double *array, int64_t begin, int64_t end) {
    if (begin + BLOCK <= end) memcpy(array + begin, from, ROWS * sizeof *from);
    else for (int row = 0; row < rows; row++) store(array, begin + row * LANES, end, from[row]);
}

static NOINLINE void load_block(coordinate_block *b, int rows, int slots, const fe_problems *p,
                                const fe_state *state, int64_t begin, int64_t end) {
    load_rows(b->curvature, rows, p->curvature, begin, end);
    load_rows(b->weight, rows, p->multiplicity, begin, end);
    load_rows(b->optimum, rows, p->optimum, begin, end);
    load_rows(b->e, rows, state->e, begin, end);
    for (int i = 0; i < slots; i++)
        load_rows(b->slot[i], rows, state->slots + i * p->size, begin, end);
    if (!state->extremes) return;
    load_rows(b->least, rows, state->extremes, begin, end);
    load_rows(b->greatest, rows, state->extremes + p->size, begin, end);
}

static NOINLINE void store_block(const coordinate_block *b, int rows, int slots, int64_t size,
                                 const fe_state *state, int64_t begin, int64_t end) {
    store_rows(b->e, rows, state->e, begin, end);
    for (int i = 0; i < slots; i++)
        store_rows(b->slot[i], rows, state->slots + i * size, begin, end);
    if (!state->extremes) return;
    store_rows(b->least, rows, state->extremes, begin, end);
    store_rows(b->greatest, rows, state->extremes + size, begin, end);
}

/* Takes the tile's steps [from, to). Returns whether any coordinate turned, if that is a duty. */
INLINE bool advance_block(variant v, int rows, bool decays, bool weighted, duty duty,
                          const lane_settings *s, tile *tile, coordinate_block *b, int rounding,
                          int from, int to) {
    const vec *weight = b->weight, *optimum = b->optimum;
    vec *least = b->least, *greatest = b->greatest;
    vec curvature[ROWS], e[ROWS], g[ROWS], slot[ROWS][MAX_SLOTS], heading[ROWS];
    bool twin = rounding == FE_TWIN, notes_turns = duty != ONLY_STEPS && can_be_calm(v.options);
    UNROLL for (int row = 0; row < rows; row++) {
        curvature[row] = b->curvature[row];
        e[row] = b->e[row];
        g[row] = curvature[row] * e[row];
        heading[row] = with_decay(v, e[row], optimum[row], g[row], decays, s);
        UNROLL for (int i = 0; i < v.slots; i++) slot[row][i] = b->slot[i][row];
        if (duty != IS_VISITED) continue;
        least[row] = smaller(least[row], e[row]);
        greatest[row] = larger(greatest[row], e[row]);
    }
    mask turns = NO_LANES;
    int64_t step = tile->step;
    for (int t = from; t < to; t++) {
#define AT_THIS_STEP(name) .name = splat(tile->name[t]),
        coefficients now = {COEFFICIENTS(AT_THIS_STEP)};
#undef AT_THIS_STEP
        vec loss = tile->losses[t];
        if (duty == IS_VISITED && jostles(step + t))
            UNROLL for (int row = 0; row < rows; row++) {
                least[row] = smaller(least[row], e[row]);
                greatest[row] = larger(greatest[row], e[row]);
                if (!twin) continue;
                e[row] = jostled(e[row], optimum[row], splat(step + t) == 0, step + t);
                g[row] = curvature[row] * e[row];
            }
        UNROLL for (int row = 0; row < rows; row++) {
            vec seen = with_decay(v, e[row], optimum[row], g[row], decays, s);
            if (notes_turns) turns = note_turn(turns, seen, heading[row]);
            e[row] = take_step(v, e[row], optimum[row], g[row], decays, slot[row], s, &now);
            g[row] = curvature[row] * e[row];
            loss = madd(weighted ? weight[row] * g[row] : g[row], e[row], loss);
        }
        tile->losses[t] = loss;
    }
    UNROLL for (int row = 0; row < rows; row++) {
        b->e[row] = rounding == FE_REVIVED ? revived(e[row], b->e[row]) : e[row];
        UNROLL for (int i = 0; i < v.slots; i++) b->slot[i][row] = slot[row][i];
    }
    return any(turns < 0);
}

/* Takes the block of coordinates from `begin` through the tile, in the leanest loop that serves. */
INLINE void advance_coordinates(variant v, const lane_settings *s, tile *tile, coordinate_block *b,
                                const fe_problems *p, fe_state *state, int64_t begin, int64_t end) {
    bool coupled = !(v.options & DECOUPLED) && has_coupled_decay(state->settings);
    bool visited = state->rounding == FE_TWIN || state->extremes, weighted = p->multiplicity;
    bool calm = can_be_calm(v.options) && state->is_calm, plain = !visited && !calm;
    /* A tiny run waits on its own latency, and rows of padding would only add to that. */
    bool tiny = end - begin <= LANES && !coupled;
    /* A run that could be in a lane is revived at the same steps as there, for the same bits. */
    int stretch = p->size <= FE_MOST_IN_A_LANE ? FE_LANE_TILE : TILE, rows = tiny ? 1 : ROWS;
    load_block(b, rows, v.slots, p, state, begin, end);
    bool turned = false;
    for (int from = 0; from < tile->length; from += stretch) {
        int to = (int)lesser(from + stretch, tile->length);
#define STEP(rows, decays, weighted, duty) \
    turned |= advance_block(v, rows, decays, weighted, duty, s, tile, b, state->rounding, from, to)
        if (coupled && plain) STEP(ROWS, true, true, ONLY_STEPS);
        else if (coupled) STEP(ROWS, true, true, IS_VISITED);
        else if (tiny && plain && !weighted) STEP(1, false, false, ONLY_STEPS);
        else if (tiny) STEP(1, false, true, IS_VISITED);
        else if (weighted && plain) STEP(ROWS, false, true, ONLY_STEPS);
        else if (weighted) STEP(ROWS, false, true, IS_VISITED);
        else if (visited) STEP(ROWS, false, false, IS_VISITED);
        else if (calm) STEP(ROWS, false, false, NOTES_TURNS);
        else STEP(ROWS, false, false, ONLY_STEPS);
#undef STEP
    }
    mask restless = NO_LANES;
    for (int row = 0; calm && row < rows; row++) {
        vec before = load(state->e, begin + row * LANES, end), factor = splat(tile->largest_factor);
        restless |= is_restless(v, s, factor, b->curvature[row], b->optimum[row], before,
                                b->e[row]);
    }
    if (turned || any(restless)) state->is_calm = false;
    store_block(b, rows, v.slots, p->size, state, begin, end);
}

/* Counts a tile's steps one by one, then works out their coefficients with a step to a lane.
   Returns whether the carried values have settled; once they have, they are not counted again. */
INLINE bool fill_tile(variant v, tile *tile, fe_counters *counters, bool settled,
                      const lane_settings *s, const double *factors, bool twin) {
    double carried[FE_CARRIED][TILE];
    lane_counters latest = counters_in_every_lane(counters), before = latest;
    for (int t = 0; !settled && t < tile->length; t++) {
        before = latest;
        count_step(v, &latest, s);
        UNROLL for (int i = 0; i < FE_CARRIED; i++) carried[i][t] = latest.carried[i][0];
    }
    vec largest = splat(0), ordinals;
    UNROLL for (int lane = 0; lane < LANES; lane++) ordinals[lane] = lane + 1;
    for (int t = 0; t < tile->length; t += LANES) {
        lane_counters then = latest;
        then.step = (double)(tile->step + t) + ordinals;
        if (!settled)
            UNROLL for (int i = 0; i < FE_CARRIED; i++)
                then.carried[i] = load(carried[i], t, tile->length);
        vec factor = factors ? load(factors, t, tile->length) : splat(1);
        coefficients now = coefficients_of(v, &then, s, factor);
        if (twin) now = for_the_twin(now);
        largest = larger(largest, factor);
#define KEEP(name) store(tile->name, t, TILE, now.name);
        COEFFICIENTS(KEEP)
#undef KEEP
    }
    tile->largest_factor = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++)
        if (largest[lane] > tile->largest_factor) tile->largest_factor = largest[lane];
    *counters = counters_of(&latest, 0);
    mask changed = NO_LANES;
    UNROLL for (int i = 0; i < FE_CARRIED; i++) changed |= latest.carried[i] != before.carried[i];
    return !any(changed);
}

INLINE void advance(variant v, fe_state *state, const fe_problems *p, int64_t begin, int64_t end,
                    const double *factors, int64_t steps, double *losses) {
    const lane_settings s = settings_in_every_lane(state->settings);
    bool twin = state->rounding == FE_TWIN;
    if (!can_be_calm(v.options)) state->is_calm = false;
    tile tile;
    coordinate_block block;
    UNROLL for (int row = 0; row < ROWS; row++) {
        block.weight[row] = splat(1);
        block.optimum[row] = block.least[row] = block.greatest[row] = splat(0);
    }
    bool settled = false, repeats = false;
    for (int64_t done = 0; done < steps; done += TILE) {
        tile.length = (int)lesser(TILE, steps - done);
        tile.step = (int64_t)state->counters->step;
        if (!repeats) {
            repeats = settled && !factors && !(v.options & AGES);
            const double *own = factors ? factors + done : NULL;
            settled = fill_tile(v, &tile, state->counters, settled, &s, own, twin);
        }
        state->counters->step = (double)(tile.step + tile.length);
        for (int t = 0; t < tile.length; t++) tile.losses[t] = splat(0);
        for (int64_t at = begin; at < end; at += BLOCK)
            advance_coordinates(v, &s, &tile, &block, p, state, at, end);
        for (int t = 0; t < tile.length; t++) losses[done + t] = 0.5 * total(tile.losses[t]);
    }
}

INLINE void update(variant v, const fe_settings *settings, fe_counters *counters, double *e,
                   double *slots, const double *optimum, const double *gradient, int64_t size,
                   double factor) {
    const lane_settings s = settings_in_every_lane(settings);
    lane_counters lanes = counters_in_every_lane(counters);
    count_step(v, &lanes, &s);
    coefficients now = coefficients_of(v, &lanes, &s, splat(factor));
    for (int64_t at = 0; at < size; at += LANES) {
        vec slot[MAX_SLOTS], origin = optimum ? load(optimum, at, size) : splat(0);
        UNROLL for (int i = 0; i < v.slots; i++) slot[i] = load(slots + i * size, at, size);
        vec g = load(gradient, at, size);
        store(e, at, size, take_step(v, load(e, at, size), origin, g, true, slot, &s, &now));
        UNROLL for (int i = 0; i < v.slots; i++) store(slots + i * size, at, size, slot[i]);
    }
    *counters = counters_of(&lanes, 0);
}
