/* One wide run: the lanes hold coordinates. A block of them stays in registers for a tile of
   steps and adds its loss to a sum for each step, so memory traffic does not matter. */
#pragma once

#include "stepping/rounding.h"
#include "rules/rules.h"

enum { TILE = 256, BLOCK = ROWS * LANES };

typedef struct {
    double rate, eps, gain, shrink;
} scalar_tick;

/* A `visited` block stops now and then to note its extremes, and in a twin to be jostled. */
INLINE void advance_block(variant v, int rows, bool decays, bool weighted, bool visited,
                          const hyper *h, const scalar_tick *ticks, int64_t step, int steps,
                          const fe_problems *p, const fe_state *state, int64_t begin, int64_t end,
                          vec *losses) {
    vec curvature[ROWS], weight[ROWS], optimum[ROWS], e[ROWS], g[ROWS], slot[ROWS][MAX_SLOTS];
    vec least[ROWS], greatest[ROWS];
    bool twin = state->rounding == FE_TWIN;
    UNROLL for (int row = 0; row < rows; row++) {
        int64_t at = begin + row * LANES;
        curvature[row] = load(p->curvature, at, end);
        weight[row] = weighted && p->multiplicity ? load(p->multiplicity, at, end) : splat(1);
        optimum[row] = (decays || visited) && p->optimum ? load(p->optimum, at, end) : splat(0);
        least[row] = greatest[row] = e[row] = load(state->e, at, end);
        g[row] = curvature[row] * e[row];
        UNROLL for (int s = 0; s < v.slots; s++)
            slot[row][s] = load(state->slots + s * p->size, at, end);
    }
    for (int t = 0; t < steps; t++) {
        tick now = {splat(ticks[t].rate), splat(ticks[t].eps), splat(ticks[t].gain),
                    splat(ticks[t].shrink)};
        vec loss = losses[t];
        if (visited && jostles(step + t))
            UNROLL for (int row = 0; row < rows; row++) {
                least[row] = smaller(least[row], e[row]);
                greatest[row] = larger(greatest[row], e[row]);
                if (!twin) continue;
                e[row] = jostled(e[row], optimum[row], splat(step + t) == 0, step + t);
                g[row] = curvature[row] * e[row];
            }
        UNROLL for (int row = 0; row < rows; row++) {
            e[row] = take_step(v, e[row], optimum[row], g[row], decays, slot[row], h, &now);
            g[row] = curvature[row] * e[row];
            loss = madd(weighted ? weight[row] * g[row] : g[row], e[row], loss);
        }
        losses[t] = loss;
    }
    UNROLL for (int row = 0; row < rows; row++) {
        int64_t at = begin + row * LANES;
        if (state->rounding == FE_REVIVED) e[row] = revived(e[row], load(state->e, at, end));
        store(state->e, at, end, e[row]);
        if (visited && state->extremes) {
            double *lows = state->extremes, *highs = lows + p->size;
            store(lows, at, end, smaller(load(lows, at, end), least[row]));
            store(highs, at, end, larger(load(highs, at, end), greatest[row]));
        }
        UNROLL for (int s = 0; s < v.slots; s++)
            store(state->slots + s * p->size, at, end, slot[row][s]);
    }
}

/* Returns whether the ticks have stopped changing. */
INLINE bool fill_ticks(variant v, clocks *clock, const hyper *h, const double *factors, int length,
                       scalar_tick *ticks) {
    fe_clock before = first_lane(*clock);
    for (int t = 0; t < length; t++) {
        tick now = next_tick(v, clock, h, splat(factors ? factors[t] : 1));
        ticks[t] = (scalar_tick){now.rate[0], now.eps[0], now.gain[0], now.shrink[0]};
    }
    return !factors && before.step > 0 && h->lr_decay[0] == 0 &&
           before.correction1 == clock->correction1[0] &&
           before.correction2 == clock->correction2[0];
}

INLINE void advance(variant v, const fe_state *s, const fe_problems *p, int64_t begin,
                    int64_t end, const double *factors, int64_t steps, double *losses) {
    hyper h = spread_settings(s->settings);
    bool visited = s->rounding == FE_TWIN || s->extremes;
    if (s->rounding == FE_TWIN) h.lr *= fe_twin_factor;
    clocks lanes = spread_clock(s->clock);
    bool decays = v.options & DECOUPLED;
    bool general = p->multiplicity || (!decays && s->settings->weight_decay != 0);
    scalar_tick ticks[TILE];
    bool settled = false;
    for (int64_t done = 0; done < steps; done += TILE) {
        int length = (int)lesser(TILE, steps - done);
        int64_t step = (int64_t)lanes.step[0];
        /* Once the bias corrections have converged, one tile's ticks serve for all. */
        if (settled) lanes.step += (double)length;
        else settled = fill_ticks(v, &lanes, &h, factors ? factors + done : NULL, length, ticks);
        vec sums[TILE];
        for (int t = 0; t < length; t++) sums[t] = splat(0);
        for (int64_t at = begin; at < end; at += BLOCK) {
            /* A tiny run waits on its own latency, and rows of padding would only add to that. */
            bool tiny = end - at <= LANES;
#define BLOCK_OF(rows, decays, weighted, visited) \
    advance_block(v, rows, decays, weighted, visited, &h, ticks, step, length, p, s, at, end, sums)
            if (general && visited) BLOCK_OF(ROWS, true, true, true);
            else if (visited) BLOCK_OF(ROWS, decays, false, true);
            else if (general) BLOCK_OF(ROWS, true, true, false);
            else if (tiny) BLOCK_OF(1, decays, false, false);
            else BLOCK_OF(ROWS, decays, false, false);
        }
        for (int t = 0; t < length; t++) losses[done + t] = 0.5 * total(sums[t]);
    }
    *s->clock = first_lane(lanes);
}

INLINE void update(variant v, const fe_settings *settings, fe_clock *clock, double *e,
                   double *slots, const double *optimum, const double *gradient, int64_t size,
                   double factor) {
    const hyper h = spread_settings(settings);
    clocks lanes = spread_clock(clock);
    tick now = next_tick(v, &lanes, &h, splat(factor));
    for (int64_t at = 0; at < size; at += LANES) {
        vec slot[MAX_SLOTS], origin = optimum ? load(optimum, at, size) : splat(0);
        UNROLL for (int s = 0; s < v.slots; s++) slot[s] = load(slots + s * size, at, size);
        vec g = load(gradient, at, size);
        store(e, at, size, take_step(v, load(e, at, size), origin, g, true, slot, &h, &now));
        UNROLL for (int s = 0; s < v.slots; s++) store(slots + s * size, at, size, slot[s]);
    }
    *clock = first_lane(lanes);
}
