/* A symmetric matrix times the vectors of many walkers.

   Every entry of a product is summed in one order: column by column within each DEPTH columns, and
   then those sums in turn. So its bits depend neither on what the lanes hold, nor on the other
   walkers, nor on the threads. */
#pragma once

#include "simd/vector.h"

enum { DEPTH = 128, MOST_VECTORS = 4 };

/* Each of `count` arrays, times the matrix. */
typedef struct {
    const fe_matrix *matrix;
    int64_t size, count;
    vec *const *from, *const *to;
    vec *const *parts; /* if it is mirrored: for each square of columns, `count` arrays of sums */
} product;

/* Columns [begin, end) of one band, the first of which is at `entries`. */
typedef struct {
    const double *entries;
    int64_t row, rows, begin, end;
    bool is_first;
} slab;

INLINE void add_to(vec *entry, vec sum, bool is_first) { *entry = is_first ? sum : *entry + sum; }

/* Lanes hold coordinates: `vectors` of them from row `at` of the slab, for `count` walkers. */
INLINE void multiply_along(int vectors, int count, const product *p, int64_t first, const slab *s,
                           int64_t at) {
    vec sums[2][MOST_VECTORS];
    UNROLL for (int k = 0; k < count; k++)
        UNROLL for (int v = 0; v < vectors; v++) sums[k][v] = splat(0);
    const double *column = s->entries + at;
    for (int64_t j = s->begin; j < s->end; j++, column += FE_BAND)
        UNROLL for (int k = 0; k < count; k++) {
            vec x = splat(((const double *)p->from[first + k])[j]);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[k][v] = madd(((const vec *)column)[v], x, sums[k][v]);
        }
    UNROLL for (int k = 0; k < count; k++)
        UNROLL for (int v = 0; v < vectors; v++)
            add_to(p->to[first + k] + (s->row + at) / LANES + v, sums[k][v], s->is_first);
}

/* Lanes hold walkers: `rows` rows from row `at` of the slab, for `count` strips of them. */
INLINE void multiply_across(int rows, int count, const product *p, int64_t first, const slab *s,
                            int64_t at) {
    vec sums[3][ROWS];
    UNROLL for (int k = 0; k < count; k++)
        UNROLL for (int i = 0; i < rows; i++) sums[k][i] = splat(0);
    const double *column = s->entries + at;
    for (int64_t j = s->begin; j < s->end; j++, column += FE_BAND) {
        if (rows == ROWS) __builtin_prefetch(column + DEPTH * FE_BAND, 0, 2); /* the next slab */
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int k = 0; k < count; k++)
                sums[k][i] = madd(splat(column[i]), p->from[first + k][j], sums[k][i]);
    }
    UNROLL for (int k = 0; k < count; k++)
        UNROLL for (int i = 0; i < rows; i++)
            add_to(p->to[first + k] + s->row + at + i, sums[k][i], s->is_first);
}

INLINE void slab_along(int count, const product *p, int64_t first, const slab *s) {
    for (int64_t at = 0; at < s->rows; at += MOST_VECTORS * LANES) {
        int64_t left = s->rows - at;
        if (left > 3 * LANES) multiply_along(4, count, p, first, s, at);
        else if (left > 2 * LANES) multiply_along(3, count, p, first, s, at);
        else if (left > LANES) multiply_along(2, count, p, first, s, at);
        else multiply_along(1, count, p, first, s, at);
    }
}

INLINE void slab_across(int count, const product *p, int64_t first, const slab *s) {
    int64_t at = 0;
    for (; at + ROWS - 2 < s->rows; at += ROWS) multiply_across(ROWS, count, p, first, s, at);
    for (; at < s->rows; at += 2) multiply_across(2, count, p, first, s, at);
}

/* Multiplies a slab into as many arrays from `first` as the registers hold, and says how many. */
INLINE int multiply_slab(bool across, const product *p, int64_t first, const slab *s) {
    int64_t left = p->count - first;
    int count = !across ? (int)lesser(left, 2) : left == 4 ? 2 : (int)lesser(left, 3);
    if (across && count == 3) slab_across(3, p, first, s);
    else if (across && count == 2) slab_across(2, p, first, s);
    else if (across) slab_across(1, p, first, s);
    else if (count == 2) slab_along(2, p, first, s);
    else slab_along(1, p, first, s);
    return count;
}

INLINE slab slab_of(const product *p, int64_t band, int64_t column) {
    const fe_matrix *m = p->matrix;
    int64_t first = m->first[band], begin = column > first ? column : first;
    return (slab){.entries = m->entries + (band * m->width + begin - first) * FE_BAND,
                  .row = band * FE_BAND,
                  .rows = lesser(FE_BAND, p->size - band * FE_BAND),
                  .begin = begin,
                  .end = lesser(column + DEPTH, first + m->width),
                  .is_first = begin == first};
}

/* Rows [DEPTH * index, DEPTH * (index + 1)). A square of the matrix stays in the second-level
   cache, and a few arrays' parts in the first. */
INLINE void multiply_rows(bool across, const product *p, int64_t index) {
    const fe_matrix *m = p->matrix;
    int64_t top = index * (DEPTH / FE_BAND);
    int64_t bottom = lesser(top + DEPTH / FE_BAND, (p->size - 1) / FE_BAND + 1);
    int64_t end = m->first[bottom - 1] + m->width;
    for (int64_t column = m->first[top] / DEPTH * DEPTH; column < end; column += DEPTH)
        for (int64_t first = 0, taken = 0; first < p->count; first += taken) {
            taken = p->count;
            for (int64_t band = top; band < bottom; band++) {
                slab s = slab_of(p, band, column);
                if (s.begin < s.end) taken = multiply_slab(across, p, first, &s);
            }
        }
}

static void rows_along(void *p, int64_t index) { multiply_rows(false, p, index); }
static void rows_across(void *p, int64_t index) { multiply_rows(true, p, index); }

/* A matrix of one band, where finding the slabs would cost as much as multiplying them. */
INLINE void multiply_small(bool across, const product *p) {
    slab whole = {p->matrix->entries, 0, p->size, 0, p->size, true};
    for (int64_t first = 0; first < p->count;) first += multiply_slab(across, p, first, &whole);
}
