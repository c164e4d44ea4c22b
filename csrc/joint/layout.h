/* Puts a call's walkers into strips, and takes them out again. */
#pragma once

#include "joint/calm.h"
#include "joint/mirror.h"
#include "joint/strip.h"

enum { MOST_DIAGONAL_ACROSS = 256 }; /* coordinates; a wider walker fills its own lanes well */

/* What is compiled for a variant. */
typedef struct {
    counter *count;
    mover *move;
    prober *probe;
} joint_variant;

/* One call in progress. */
typedef struct {
    const fe_walk *call;
    joint_variant built_in; /* NULLs with a user's rule */
    bool across, dense, plain, clips;
    int64_t strip_count, rows, slot_rows, piece_rows, pieces, step;
    double factor;
    int64_t failures; /* of a user's rule */
    strip *strips;
    sums *piece_sums;
    vec *ratios, *growths, *shakes, *normals;
    product gradients, point_gradients, noises;
    void *memory;
} march;

/* Hands out memory; with `next` NULL, it only adds up what is asked for. */
typedef struct {
    char *next;
    size_t used;
} arena;

static void *claim(arena *a, int64_t count, size_t each) {
    size_t at = a->used;
    a->used += ((size_t)count * each + sizeof(vec) - 1) / sizeof(vec) * sizeof(vec);
    return a->next ? a->next + at : NULL;
}

/* Lanes past the last walker repeat it. */
INLINE int64_t walker_in(const march *w, const strip *s, int lane) {
    return w->across ? lesser(s->walker + lane, w->call->count - 1) : s->walker;
}

/* A strip's part of an array that has `depth` rows for each walker, or one for each problem. Along
   the lanes that is the array itself, and across them a copy. */
static vec *strip_of(const march *w, const strip *s, arena *a, const double *array, int64_t depth,
                     bool by_problem) {
    if (!array) return NULL;
    const fe_walk *call = w->call;
    int64_t stride = call->problems.stride;
    const double *own[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        int64_t walker = walker_in(w, s, lane);
        own[lane] = array + (by_problem ? call->walkers[walker].problem : walker) * depth * stride;
    }
    if (!w->across) return (vec *)own[0];
    vec *copy = claim(a, depth * w->rows + 1, sizeof *copy); /* products write rows in pairs */
    for (int64_t i = 0; copy && i < depth; i++)
        for (int64_t row = 0; row < w->rows; row++)
            UNROLL for (int lane = 0; lane < LANES; lane++)
                copy[i * w->rows + row][lane] = own[lane][i * stride + row];
    return copy;
}

static void copy_back(const march *w, const strip *s, const vec *copy, double *array,
                      int64_t depth) {
    int64_t stride = w->call->problems.stride, lanes = lesser(LANES, w->call->count - s->walker);
    for (int64_t i = 0; array && i < depth; i++)
        for (int64_t row = 0; row < w->rows; row++)
            for (int lane = 0; lane < lanes; lane++)
                array[((s->walker + lane) * depth + i) * stride + row] =
                    copy[i * w->rows + row][lane];
}

static void fill_strip(const march *w, strip *s, arena *a, int64_t walker) {
    const fe_walk *call = w->call;
    const fe_joint_problems *p = &call->problems;
    s->walker = walker;
    for (int lane = 0; lane < LANES; lane++) {
        const fe_walker *one = &call->walkers[walker_in(w, s, lane)];
        put_settings(&s->settings, lane, &one->settings);
        put_counters(&s->counters, lane, &one->counters);
        s->clip_norm[lane] = one->clip_norm, s->gradient_scale[lane] = one->gradient_scale;
        s->is_twin[lane] = one->is_twin ? -1 : 0;
        s->rate_scale[lane] = one->is_twin ? fe_twin_factor : 1;
        s->loss_to_ratio[lane] = 0.5 / one->initial_loss, s->sharpest[lane] = one->sharpest;
    }
    s->e = strip_of(w, s, a, call->e, 1, false);
    s->gradient = strip_of(w, s, a, call->gradient, 1, false);
    s->point = strip_of(w, s, a, call->point, 1, false);
    s->slots = strip_of(w, s, a, call->slots, call->slot_count, false);
    s->curvature = strip_of(w, s, a, p->curvature, 1, true);
    s->optimum = strip_of(w, s, a, p->optimum, 1, true);
    s->multiplicity = strip_of(w, s, a, p->multiplicity, 1, true);
    s->norm_weights = strip_of(w, s, a, p->norm_weights, 1, true);
    s->spread = strip_of(w, s, a, p->spread, 1, true);
    if (w->dense && call->point) s->point_gradient = claim(a, w->rows + 1, sizeof(vec));
    if (w->dense && call->noise_size) {
        s->draws = claim(a, w->rows + 1, sizeof(vec));
        s->noise = claim(a, w->rows + 1, sizeof(vec));
    }
}

/* Room for the parts of a mirrored product, which each of a step's products uses in turn. */
static vec **parts_for(const march *w, arena *a) {
    const fe_joint_problems *p = &w->call->problems;
    if (w->across || !is_mirrored(&p->hessian, p->size)) return NULL;
    int64_t count = squares_in(p->size) * w->strip_count;
    vec **parts = claim(a, count, sizeof *parts);
    for (int64_t i = 0; i < count; i++) {
        vec *part = claim(a, w->rows + 1, sizeof *part);
        if (parts) parts[i] = part;
    }
    return parts;
}

/* `from` and `to` are the places of two arrays in a strip. */
static product product_of(const march *w, arena *a, const fe_matrix *matrix, size_t from, size_t to,
                          vec **parts) {
    int64_t count = w->strip_count;
    vec **arrays = claim(a, 2 * count, sizeof *arrays);
    if (!arrays) return (product){0};
    for (int64_t i = 0; i < count; i++) {
        arrays[i] = *(vec **)((char *)&w->strips[i] + from);
        arrays[count + i] = *(vec **)((char *)&w->strips[i] + to);
    }
    return (product){matrix, w->call->problems.size, count, arrays, arrays + count, parts};
}

/* Between 1/2 and 3/2 in size, with signs that follow no pattern. */
static double shake(int64_t coordinate) {
    uint64_t turn = (uint64_t)(coordinate + 1) * 0x9e3779b97f4a7c15;
    return (0.5 + (double)(turn >> 11) * 0x1p-53) * (turn >> 40 & 1 ? -1 : 1);
}

static void lay_out(march *w, arena *a) {
    const fe_joint_problems *p = &w->call->problems;
    w->strips = claim(a, w->strip_count, sizeof(strip));
    w->piece_sums = claim(a, w->strip_count * w->pieces, sizeof(sums));
    w->ratios = claim(a, w->call->count / LANES + 1, sizeof(vec));
    w->growths = claim(a, w->call->count / LANES + 1, sizeof(vec));
    for (int64_t i = 0; w->growths && i < (w->call->count / LANES + 1) * LANES; i++)
        ((double *)w->growths)[i] = w->call->walkers[lesser(i, w->call->count - 1)].growth;
    if (w->across && w->call->noise_size)
        w->normals = claim(a, w->strip_count * w->rows, sizeof(vec));
    for (int64_t i = 0; i < w->strip_count; i++) {
        strip s = {0};
        fill_strip(w, &s, a, w->across ? i * LANES : i);
        if (w->strips) w->strips[i] = s;
    }
    if (!w->dense) return;
    w->shakes = claim(a, w->rows, sizeof(vec));
    for (int64_t row = 0; w->shakes && row < w->rows; row++)
        for (int lane = 0; lane < LANES; lane++)
            w->shakes[row][lane] = shake(w->across ? row : row * LANES + lane);
    vec **parts = parts_for(w, a);
#define PRODUCT(matrix, from, to) \
    product_of(w, a, matrix, offsetof(strip, from), offsetof(strip, to), parts)
    w->gradients = PRODUCT(&p->hessian, e, gradient);
    w->point_gradients = PRODUCT(&p->hessian, point, point_gradient);
    w->noises = PRODUCT(&p->noise_root, draws, noise);
#undef PRODUCT
}

/* Whichever way takes fewer vectors, counting a few for what each strip costs besides its rows. */
static bool goes_across(const fe_walk *call) {
    int64_t size = call->problems.size, count = call->count;
    bool dense = call->problems.hessian.entries;
    if (call->rule || (!dense && size > MOST_DIAGONAL_ACROSS)) return false;
    int64_t across = ((count - 1) / LANES + 1) * (size + 4);
    int64_t along = count * ((size - 1) / LANES + 5);
    return 3 * across <= (dense && count >= LANES ? 4 : 3) * along;
}

static bool begin_walk(march *w) {
    const fe_walk *call = w->call;
    const fe_joint_problems *p = &call->problems;
    w->across = goes_across(call), w->dense = p->hessian.entries;
    w->plain = !call->point && !call->noise_size && !p->multiplicity && !p->norm_weights;
    for (int64_t i = 0; i < call->count; i++) w->clips |= call->walkers[i].clip_norm < INFINITY;
    w->strip_count = w->across ? (call->count - 1) / LANES + 1 : call->count;
    w->rows = w->across ? p->size : (p->size - 1) / LANES + 1;
    w->slot_rows = w->across ? p->size : p->stride / LANES;
    w->piece_rows = w->across ? PIECE : PIECE / LANES;
    w->pieces = (w->rows - 1) / w->piece_rows + 1;
    w->step = call->step, w->factor = call->last_factor;
    arena needs = {0};
    lay_out(w, &needs);
    if (!(w->memory = allocate_vectors(needs.used))) return false;
    lay_out(w, &(arena){w->memory, 0});
    return true;
}

static void end_walk(const march *w) {
    const fe_walk *call = w->call;
    for (const strip *s = w->strips; s < w->strips + w->strip_count; s++) {
        for (int lane = 0; lane < (w->across ? LANES : 1); lane++) {
            fe_walker *one = &call->walkers[walker_in(w, s, lane)];
            one->counters = counters_of(&s->counters, lane);
            one->gradient_scale = s->gradient_scale[lane];
            one->ratio = ((const double *)w->ratios)[walker_in(w, s, lane)];
            one->growth = ((const double *)w->growths)[walker_in(w, s, lane)];
        }
        if (!w->across) continue;
        copy_back(w, s, s->e, call->e, 1);
        copy_back(w, s, s->gradient, call->gradient, 1);
        copy_back(w, s, s->point, call->point, 1);
        copy_back(w, s, s->slots, call->slots, call->slot_count);
    }
    free(w->memory);
}
