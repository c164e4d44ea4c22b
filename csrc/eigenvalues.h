/* Eigenvalues of the small symmetric matrices behind Gauss rules. Their entries are about 1. */
#pragma once

#include "common.h"

/* A shift must be able to tell two eigenvalues apart, or the steps go on swapping them. */
static const double NEGLIGIBLE = 5e-16;

/* Eigenvalues of a symmetric tridiagonal matrix, left in `diagonal`, by QR steps with Wilkinson's
   shift. `vectors` holds `count` rows of `size`, which end up in the basis of the eigenvectors. */
static void diagonalise(double *diagonal, double *beside, double *vectors, int count, int size) {
    for (int last = size - 1, sweeps = 0; last > 0 && sweeps < 50 * size; sweeps++) {
        if (fabs(beside[last - 1]) < NEGLIGIBLE) {
            last--;
            continue;
        }
        int top = last - 1;
        while (top > 0 && fabs(beside[top - 1]) >= NEGLIGIBLE) top--;
        double gap = (diagonal[last - 1] - diagonal[last]) / 2;
        double coupling = beside[last - 1] * beside[last - 1];
        double radius = sqrt(gap * gap + coupling);
        double shift = diagonal[last] - coupling / (gap + copysign(radius, gap));
        double x = diagonal[top] - shift, bulge = beside[top];
        for (int i = top; i < last; i++) {
            double length = sqrt(x * x + bulge * bulge), c = x / length, s = bulge / length;
            if (i > top) beside[i - 1] = length;
            double mixed = (diagonal[i + 1] - diagonal[i]) * s + 2 * c * beside[i];
            diagonal[i] += s * mixed;
            diagonal[i + 1] -= s * mixed;
            x = beside[i] = c * mixed - beside[i];
            if (i + 1 < last) {
                bulge = s * beside[i + 1];
                beside[i + 1] *= c;
            }
            for (double *row = vectors; row < vectors + count * size; row += size) {
                double component = row[i];
                row[i] = c * component + s * row[i + 1];
                row[i + 1] = c * row[i + 1] - s * component;
            }
        }
    }
}

static void reflect(double *vector, const double *normal, int size) {
    double along = 0;
    for (int i = 0; i < size; i++) along += normal[i] * vector[i];
    for (int i = 0; i < size; i++) vector[i] -= along * normal[i];
}

/* The same for a full matrix, which Householder's reflections make tridiagonal in place. */
static void diagonalise_full(double *matrix, double *diagonal, double *vectors, int count,
                             int size) {
    double beside[size], normal[size], pushed[size];
    for (int last = size - 1; last >= 0; last--) {
        double *row = matrix + last * size, square = 0, along = 0;
        diagonal[last] = row[last];
        if (!last) break;
        for (int i = 0; i < last; i++) square += row[i] * row[i];
        beside[last - 1] = -copysign(sqrt(square), row[last - 1]);
        if (square < 1e-40) continue;
        double scale = 1 / sqrt(square - beside[last - 1] * row[last - 1]);
        row[last - 1] -= beside[last - 1];
        for (int i = 0; i < last; i++) normal[i] = scale * row[i], pushed[i] = 0;
        for (int i = 0; i < last; i++)
            for (int j = 0; j < last; j++) pushed[j] += matrix[i * size + j] * normal[i];
        for (int i = 0; i < last; i++) along += normal[i] * pushed[i];
        for (int i = 0; i < last; i++) pushed[i] -= along / 2 * normal[i];
        for (int i = 0; i < last; i++)
            for (int j = 0; j < last; j++)
                matrix[i * size + j] -= normal[i] * pushed[j] + pushed[i] * normal[j];
        for (int i = 0; i < count; i++) reflect(vectors + i * size, normal, last);
    }
    diagonalise(diagonal, beside, vectors, count, size);
}
