/* Gauss rules for directions that have both a start and an optimum.

   Under decay toward another point, an error is start * P(curvature) + optimum * Q(curvature).
   Lanczos' method from those two vectors at once gives sixteen nodes that have the directions' loss
   whenever P and Q are polynomials of low degree. Each node is a direction with a start and an
   optimum of its own. Working on the vectors, not on their products, keeps the digits of a loss in
   which the two terms cancel. */
#pragma once

#include "eigenvalues.h"
#include "spectrum.h"

enum {
    AT_ONCE = 512, /* directions; their Lanczos vectors stay in the cache */
    BLOCK_SCRATCH = (BLOCK_NODES + 1) * AT_ONCE,
    STRIDE = 8 /* vectors are padded with zeros to a multiple of this */
};

/* Every processor has this width, so a tree does not depend on the instruction set. */
typedef double duo __attribute__((vector_size(16), aligned(8), may_alias));

static double dot(const double *a, const double *b, int size) {
    duo sums[STRIDE / 2] = {{0}};
    for (int i = 0; i < size; i += STRIDE)
        UNROLL for (int k = 0; k < STRIDE / 2; k++)
            sums[k] += ((const duo *)(a + i))[k] * ((const duo *)(b + i))[k];
    duo sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return sum[0] + sum[1];
}

/* Takes from `vector` its part along the unit vector `along`, and returns that part's size. */
static double project_out(double *vector, const double *along, int size) {
    double part = dot(vector, along, size);
    for (int i = 0; i < size; i += STRIDE)
        UNROLL for (int k = 0; k < STRIDE / 2; k++)
            ((duo *)(vector + i))[k] -= part * ((const duo *)(along + i))[k];
    return part;
}

static void rescale(double *vector, double factor, int size) {
    for (int i = 0; i < size; i += STRIDE)
        UNROLL for (int k = 0; k < STRIDE / 2; k++) ((duo *)(vector + i))[k] *= factor;
}

/* Makes a vector's length 1, unless it is 0, and returns what it was. No square underflows. */
static double normalise(double *vector, int size) {
    double boost = 1, square = dot(vector, vector, size);
    if (square < 0x1p-600) {
        rescale(vector, boost = 0x1p600, size);
        square = dot(vector, vector, size);
    }
    if (square > 0) rescale(vector, 1 / sqrt(square), size);
    return sqrt(square) / boost;
}

/* Makes row k of the basis, of length 1 at most, a unit vector at right angles to the earlier rows.
   parts[j] receives what it had of row j. A row that has nothing new becomes 0, which is how an
   optimum in proportion to the start, or a few repeated curvatures, give fewer nodes. */
static void orthonormalise(double *basis, int k, int size, double *parts) {
    double *row = basis + k * size;
    for (int j = k < 4 ? 0 : k - 4; j < k; j++) parts[j] = project_out(row, basis + j * size, size);
    double length = sqrt(dot(row, row, size));
    /* What is left after much has cancelled is not at right angles to anything. */
    for (double before = 0.5; length < before / 2 && length > 2e-15;) {
        for (int j = 0; j < k; j++) parts[j] += project_out(row, basis + j * size, size);
        before = length, length = sqrt(dot(row, row, size));
    }
    parts[k] = length > 2e-15 ? length : 0;
    rescale(row, parts[k] ? 1 / length : 0, size);
}

/* The rule for at most AT_ONCE directions. `weight` is NULL where it is 1. */
static void fit_block_rule(block_rule *rule, const double *curvature, const double *weight,
                           const double *start, const double *optimum, int count, double *scratch) {
    int size = (count + STRIDE - 1) / STRIDE * STRIDE;
    double *x = scratch, *basis = scratch + size, lowest = curvature[0], highest = lowest;
    for (int i = 0; i < count; i++) {
        lowest = curvature[i] < lowest ? curvature[i] : lowest;
        highest = curvature[i] > highest ? curvature[i] : highest;
    }
    double radius = (highest - lowest) / 2, stretch = radius > 1e-300 ? 1 / radius : 0;
    for (int i = 0; i < count; i++) {
        double root = weight ? sqrt(weight[i]) : 1;
        x[i] = (curvature[i] - lowest) * stretch - 1;
        basis[i] = root * start[i], basis[size + i] = root * optimum[i];
    }
    for (int i = count; i < size; i++) x[i] = basis[i] = basis[size + i] = 0;

    /* The start and the optimum in the basis, and multiplying by x as a matrix. */
    double vectors[2][BLOCK_NODES] = {{normalise(basis, size)}};
    double matrix[BLOCK_NODES][BLOCK_NODES] = {{0}}, reach = normalise(basis + size, size);
    orthonormalise(basis, 1, size, vectors[1]);
    vectors[1][0] *= reach, vectors[1][1] *= reach;
    for (int k = 0; k < BLOCK_NODES; k++) {
        /* The last two products are needed only for their parts along the last two rows. */
        double parts[BLOCK_NODES] = {0}, last[AT_ONCE];
        bool is_last = k + 2 >= BLOCK_NODES;
        double *product = is_last ? last : basis + (k + 2) * size;
        for (int i = 0; i < size; i += 2)
            *(duo *)(product + i) = *(duo *)(x + i) * *(duo *)(basis + k * size + i);
        if (!is_last) orthonormalise(basis, k + 2, size, parts);
        for (int j = k; j <= k + 2 && j < BLOCK_NODES; j++)
            matrix[j][k] = matrix[k][j] = is_last ? dot(product, basis + j * size, size) : parts[j];
    }
    double nodes[BLOCK_NODES];
    diagonalise_full((double *)matrix, nodes, (double *)vectors, 2, BLOCK_NODES);
    rule->nodes = 0;
    for (int i = 0; i < BLOCK_NODES; i++) {
        if (vectors[0][i] == 0 && vectors[1][i] == 0) continue;
        rule->curvature[rule->nodes] = lowest + radius * fmin(fmax(nodes[i] + 1, 0), 2);
        rule->start[rule->nodes] = vectors[0][i], rule->optimum[rule->nodes++] = vectors[1][i];
    }
}

/* Two rules have the moments that the rule for all their directions needs. */
static void join_block_rules(block_rule *rule, const block_rule *left, const block_rule *right,
                             double *scratch) {
    double curvature[2 * BLOCK_NODES], start[2 * BLOCK_NODES], optimum[2 * BLOCK_NODES];
    int count = rule->nodes = 0;
    for (int side = 0; side < 2; side++) {
        const block_rule *half = side ? right : left;
        for (int i = 0; i < half->nodes; i++, count++) {
            curvature[count] = half->curvature[i];
            start[count] = half->start[i], optimum[count] = half->optimum[i];
        }
    }
    if (count) fit_block_rule(rule, curvature, NULL, start, optimum, count, scratch);
}

static void fit_directions(block_rule *rule, const fe_spectrum *s, int64_t begin, int64_t end,
                           double *scratch) {
    if (end - begin <= AT_ONCE) {
        fit_block_rule(rule, s->curvature + begin, s->weight + begin, s->start + begin,
                       s->optimum + begin, (int)(end - begin), scratch);
        return;
    }
    block_rule left, right;
    fit_directions(&left, s, begin, (begin + end) / 2, scratch);
    fit_directions(&right, s, (begin + end) / 2, end, scratch);
    join_block_rules(rule, &left, &right, scratch);
}
