/* The product for a few walkers and a large, full matrix, which waits on memory. It reads only the
   squares above the diagonal, each for itself and for its mirror image, and has the bits of the
   plain product. */
#pragma once

#include "joint/product.h"

enum { LEAST_MIRRORED = 4 * DEPTH }; /* rows; a smaller matrix stays in the second-level cache */
enum { AHEAD = 2048 };                /* entries */

INLINE int64_t squares_in(int64_t size) { return (size - 1) / DEPTH + 1; }

INLINE bool is_mirrored(const fe_matrix *m, int64_t size) {
    return m->width == size && size >= LEAST_MIRRORED;
}

/* Where the sums over one square's columns go. */
INLINE product part_of(const product *p, int64_t square) {
    return (product){p->matrix, p->size, p->count, p->from, p->parts + square * p->count, NULL};
}

/* A whole slab, for `count` walkers. Its mirror image's sums go on from the band above. */
INLINE void multiply_both_ways(int count, const product *own, const product *image, int64_t first,
                               const slab *s) {
    enum { VECTORS = FE_BAND / LANES };
    vec sums[2][VECTORS] = {{{0}}};
    for (int64_t j = s->begin; j < s->end; j += LANES) {
        const vec *columns = (const vec *)(s->entries + (j - s->begin) * FE_BAND);
        vec mirrored[2];
        UNROLL for (int k = 0; k < count; k++)
            mirrored[k] = s->row % DEPTH ? image->to[first + k][j / LANES] : splat(0);
        UNROLL for (int v = 0; v < VECTORS; v++) {
            /* The processor does not foresee these strides. */
            UNROLL for (int i = 0; i < LANES * LANES; i += 8)
                __builtin_prefetch((const double *)(columns + v * LANES) + AHEAD + i, 0, 2);
            vec tile[LANES];
            UNROLL for (int i = 0; i < LANES; i++) tile[i] = columns[i * VECTORS + v];
            UNROLL for (int k = 0; k < count; k++) {
                const double *x = (const double *)own->from[first + k] + j;
                UNROLL for (int i = 0; i < LANES; i++)
                    sums[k][v] = madd(tile[i], splat(x[i]), sums[k][v]);
            }
            transpose(tile);
            UNROLL for (int k = 0; k < count; k++) {
                const double *x = (const double *)own->from[first + k] + s->row + v * LANES;
                UNROLL for (int i = 0; i < LANES; i++)
                    mirrored[k] = madd(tile[i], splat(x[i]), mirrored[k]);
            }
        }
        UNROLL for (int k = 0; k < count; k++) image->to[first + k][j / LANES] = mirrored[k];
    }
    UNROLL for (int k = 0; k < count; k++)
        UNROLL for (int v = 0; v < VECTORS; v++)
            own->to[first + k][s->row / LANES + v] = sums[k][v];
}

/* One row of squares. Those that the matrix's edge cuts short are not mirrored. */
static void multiply_squares(void *work, int64_t row) {
    const product *p = work, image = part_of(p, row);
    int64_t whole = p->size / DEPTH, top = row * (DEPTH / FE_BAND);
    for (int64_t band = top; band < top + DEPTH / FE_BAND && band * FE_BAND < p->size; band++)
        for (int64_t column = row < whole ? row : 0; column < squares_in(p->size); column++) {
            const product own = part_of(p, column);
            slab s = slab_of(p, band, column * DEPTH);
            s.is_first = true;
            for (int64_t first = 0; first < p->count; first += 2)
                if (column <= row || column == whole) multiply_slab(false, &own, first, &s);
                else if (first + 1 < p->count) multiply_both_ways(2, &own, &image, first, &s);
                else multiply_both_ways(1, &own, &image, first, &s);
        }
}

static void add_squares(void *work, int64_t row) {
    const product *p = work;
    int64_t begin = row * (DEPTH / LANES);
    int64_t end = lesser(begin + DEPTH / LANES, (p->size - 1) / LANES + 1);
    for (int64_t k = 0; k < p->count; k++)
        for (int64_t square = 0; square < squares_in(p->size); square++)
            for (int64_t i = begin; i < end; i++)
                add_to(p->to[k] + i, p->parts[square * p->count + k][i], square == 0);
}
