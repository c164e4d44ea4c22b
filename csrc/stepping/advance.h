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

INLINE void advance_block(variant v, int rows, bool decays, bool weighted, duty duty,
                          const lane_settings *s, tile *tile, const fe_problems *p,
                          fe_state *state, int64_t begin, int64_t end) {
    vec curvature[ROWS], weight[ROWS], optimum[ROWS], e[ROWS], g[ROWS], slot[ROWS][MAX_SLOTS];
    vec least[ROWS], greatest[ROWS], heading[ROWS], e_before[ROWS];
    bool twin = state->rounding == FE_TWIN;
    bool notes_turns = duty != ONLY_STEPS && can_be_calm(v.options);
    UNROLL for (int row = 0; row < rows; row++) {
        int64_t at = begin + row * LANES;
        curvature[row] = load(p->curvature, at, end);
        weight[row] = weighted && p->multiplicity ? load(p->multiplicity, at, end) : splat(1);
        bool needs_optimum = decays || v.options & DECOUPLED || duty == IS_VISITED;
        optimum[row] = needs_optimum && p->optimum ? load(p->optimum, at, end) : splat(0);
        least[row] = greatest[row] = e[row] = load(state->e, at, end);
        g[row] = curvature[row] * e[row];
        heading[row] = with_decay(v, e[row], optimum[row], g[row], decays, s);
        UNROLL for (int i = 0; i < v.slots; i++)
            slot[row][i] = load(state->slots + i * p->size, at, end);
    }
    mask turns = NO_LANES;
    /* A run that could be in a lane is revived at the same steps as there, for the same bits. */
    int stretch = p->size <= FE_MOST_IN_A_LANE ? FE_LANE_TILE : TILE, length = tile->length;
    int64_t step = tile->step;
    for (int t = 0; t < length;) {
        UNROLL for (int row = 0; row < rows; row++) e_before[row] = e[row];
        for (int stop = (int)lesser(t + stretch, length); t < stop; t++) {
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
        if (state->rounding == FE_REVIVED)
            UNROLL for (int row = 0; row < rows; row++) {
                e[row] = revived(e[row], e_before[row]);
                g[row] = curvature[row] * e[row];
            }
    }
    mask restless = turns < 0;
    UNROLL for (int row = 0; row < rows; row++) {
        int64_t at = begin + row * LANES;
        if (notes_turns && state->is_calm)
            restless |= is_restless(v, s, splat(tile->largest_factor), curvature[row],
                                    optimum[row], load(state->e, at, end), e[row]);
        store(state->e, at, end, e[row]);
        if (duty == IS_VISITED && state->extremes) {
            double *lows = state->extremes, *highs = lows + p->size;
            store(lows, at, end, smaller(load(lows, at, end), least[row]));
            store(highs, at, end, larger(load(highs, at, end), greatest[row]));
        }
        UNROLL for (int i = 0; i < v.slots; i++)
            store(state->slots + i * p->size, at, end, slot[row][i]);
    }
    if (any(restless)) state->is_calm = false;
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
    bool twin = state->rounding == FE_TWIN, visited = twin || state->extremes;
    bool coupled = !(v.options & DECOUPLED) && has_coupled_decay(state->settings);
    if (!can_be_calm(v.options)) state->is_calm = false;
    tile tile;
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
        for (int64_t at = begin; at < end; at += BLOCK) {
            /* A tiny run waits on its own latency, and rows of padding would only add to that. */
            bool tiny = end - at <= LANES, calm = can_be_calm(v.options) && state->is_calm;
            bool weighted = p->multiplicity, plain = !visited && !calm;
#define BLOCK_OF(rows, decays, weighted, duty) \
    advance_block(v, rows, decays, weighted, duty, &s, &tile, p, state, at, end)
            if (coupled && plain) BLOCK_OF(ROWS, true, true, ONLY_STEPS);
            else if (coupled) BLOCK_OF(ROWS, true, true, IS_VISITED);
            else if (tiny && plain && !weighted) BLOCK_OF(1, false, false, ONLY_STEPS);
            else if (tiny) BLOCK_OF(1, false, true, IS_VISITED);
            else if (weighted && plain) BLOCK_OF(ROWS, false, true, ONLY_STEPS);
            else if (weighted) BLOCK_OF(ROWS, false, true, IS_VISITED);
            else if (visited) BLOCK_OF(ROWS, false, false, IS_VISITED);
            else if (calm) BLOCK_OF(ROWS, false, false, NOTES_TURNS);
            else BLOCK_OF(ROWS, false, false, ONLY_STEPS);
#undef BLOCK_OF
        }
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
