/* A binary tree over a spectrum. Each panel has a Gauss rule that stands in for its directions. */
#pragma once

#include "common.h"

enum { GAUSS_NODES = 8 };

typedef struct {
    double lowest, highest, total; /* its range of curvature, and its weight */
    int64_t begin, end;            /* its directions */
    int64_t left, right;           /* its halves, or -1 in a leaf */
    int nodes;
    double curvature[GAUSS_NODES], weight[GAUSS_NODES];
} panel;

struct fe_spectrum {
    double *curvature, *weight; /* grouped by leaf; zero weights are dropped */
    panel *panels;              /* the root comes last */
    int64_t panel_count;
};
