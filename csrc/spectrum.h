/* A binary tree over a spectrum. Each panel has a Gauss rule that stands in for its directions. */
#pragma once

#include "common.h"

enum { GAUSS_NODES = 8, BLOCK_NODES = 2 * GAUSS_NODES };

/* Directions of weight 1; see block_rule.h. */
typedef struct {
    int nodes;
    double curvature[BLOCK_NODES], start[BLOCK_NODES], optimum[BLOCK_NODES];
} block_rule;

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
    /* NULL, unless directions have an optimum. These rules then replace the panels' own. */
    double *start, *optimum;
    block_rule *block_rules;
};
