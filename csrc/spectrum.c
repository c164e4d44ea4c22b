/* Builds the tree of spectrum.h. Gauss rules have positive weights, so a compressed spectrum is
   itself a spectrum, and every bound that holds for directions holds for its nodes. */
#include "spectrum.h"

#include "block_rule.h"

/* The leading bits of a positive double sort it into one of 128 bins an octave. */
enum { BIN_SHIFT = 45, SMALL_PANEL = 32, SMALL_BLOCK_PANEL = 128 };

static int64_t bin_of(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits >> BIN_SHIFT;
}

/* Stieltjes' recurrence for the measure's orthogonal polynomials, then Golub and Welsch. */
static void fit_rule(panel *p, const double *curvature, const double *weight, int64_t size,
                     double *scratch) {
    double lowest = curvature[0], highest = curvature[0], sum = 0;
    for (int64_t i = 0; i < size; i++) {
        lowest = curvature[i] < lowest ? curvature[i] : lowest;
        highest = curvature[i] > highest ? curvature[i] : highest;
        sum += weight[i];
    }
    p->lowest = fmin(p->lowest, lowest), p->highest = fmax(p->highest, highest), p->total = sum;
    double width = highest - lowest;
    double *restrict now = scratch, *restrict before = scratch + size;
    double *restrict x = scratch + 2 * size, *restrict share = scratch + 3 * size;
    double mean = 0, norm = 1, spread = 0;
    for (int64_t i = 0; i < size; i++) {
        now[i] = 1, before[i] = 0, share[i] = weight[i] / sum;
        x[i] = width > 0 ? (curvature[i] - lowest) / width : 0;
        mean += share[i] * x[i];
    }
    double diagonal[GAUSS_NODES] = {mean}, beside[GAUSS_NODES], first[GAUSS_NODES] = {1};
    for (p->nodes = 1; p->nodes < GAUSS_NODES; p->nodes++) {
        double next_norm = 0, moment = 0;
        for (int64_t i = 0; i < size; i++) {
            double next = (x[i] - mean) * now[i] - spread * before[i];
            before[i] = now[i], now[i] = next;
            double term = share[i] * next * next;
            next_norm += term, moment += term * x[i];
        }
        spread = next_norm / norm, norm = next_norm;
        if (spread < 1e-16) break; /* the nodes so far already are the measure */
        beside[p->nodes - 1] = sqrt(spread);
        diagonal[p->nodes] = mean = moment / norm;
    }
    diagonalise(diagonal, beside, first, 1, p->nodes);
    for (int i = 0; i < p->nodes; i++) {
        p->curvature[i] = lowest + width * fmin(fmax(diagonal[i], 0), 1);
        p->weight[i] = sum * first[i] * first[i];
    }
}

/* A panel with a block rule. Its halves, if it has any, are built. */
static void fit_block_panel(fe_spectrum *s, panel *p, double *scratch) {
    block_rule *rule = &s->block_rules[s->panel_count];
    if (p->left < 0) {
        for (int64_t i = p->begin; i < p->end; i++) {
            p->lowest = s->curvature[i] < p->lowest ? s->curvature[i] : p->lowest;
            p->highest = s->curvature[i] > p->highest ? s->curvature[i] : p->highest;
        }
        fit_directions(rule, s, p->begin, p->end, scratch);
    } else {
        p->lowest = s->panels[p->left].lowest, p->highest = s->panels[p->right].highest;
        join_block_rules(rule, &s->block_rules[p->left], &s->block_rules[p->right], scratch);
    }
}

/* A panel with a rule of its own, likewise. */
static void fit_panel(const fe_spectrum *s, panel *p, double *scratch) {
    if (p->left < 0) {
        fit_rule(p, s->curvature + p->begin, s->weight + p->begin, p->end - p->begin, scratch);
        return;
    }
    /* The halves' rules have the moments that this one needs. */
    double curvature[2 * GAUSS_NODES], weight[2 * GAUSS_NODES];
    int size = 0;
    for (int side = 0; side < 2; side++) {
        const panel *half = &s->panels[side ? p->right : p->left];
        p->lowest = fmin(p->lowest, half->lowest), p->highest = fmax(p->highest, half->highest);
        for (int i = 0; i < half->nodes; i++, size++)
            curvature[size] = half->curvature[i], weight[size] = half->weight[i];
    }
    fit_rule(p, curvature, weight, size, scratch);
}

/* Builds the panel of bins [low, high), whose directions start at starts[bin]. */
static int64_t build(fe_spectrum *s, const int64_t *starts, int64_t low, int64_t high,
                     double *scratch) {
    while (starts[low + 1] == starts[low]) low++;
    while (starts[high - 1] == starts[high]) high--;
    panel p = {.lowest = INFINITY, .begin = starts[low], .end = starts[high], .left = -1};
    if (high - low > 1 && p.end - p.begin > (s->optimum ? SMALL_BLOCK_PANEL : SMALL_PANEL)) {
        p.left = build(s, starts, low, (low + high) / 2, scratch);
        p.right = build(s, starts, (low + high) / 2, high, scratch);
    }
    if (s->optimum) fit_block_panel(s, &p, scratch);
    else fit_panel(s, &p, scratch);
    s->panels[s->panel_count] = p;
    return s->panel_count++;
}

fe_spectrum *fe_spectrum_new(const double *curvature, const double *weight, const double *start,
                             const double *optimum, int64_t size) {
    int64_t low = bin_of(fabs(curvature[0])), high = low;
    for (int64_t i = 0; i < size; i++) {
        int64_t bin = bin_of(fabs(curvature[i]));
        low = lesser(low, bin), high = bin > high ? bin : high;
    }
    int64_t bins = high - low + 1, largest = SMALL_PANEL, occupied = 0;
    fe_spectrum *s = calloc(1, sizeof *s);
    int64_t *starts = calloc((size_t)bins + 2, sizeof *starts);
    double *scratch = NULL;
    if (!s || !starts) goto failed;

    /* A counting sort: filling a bin moves its cursor onto the next bin's start. */
    int64_t *cursor = starts + 1;
    for (int64_t i = 0; i < size; i++)
        if (weight[i] > 0) cursor[bin_of(curvature[i]) - low + 1]++;
    for (int64_t bin = 1; bin <= bins; bin++) {
        largest = cursor[bin] > largest ? cursor[bin] : largest;
        occupied += cursor[bin] > 0;
        cursor[bin] += cursor[bin - 1];
    }
    s->curvature = malloc((optimum ? 4 : 2) * (size_t)size * sizeof(double));
    s->panels = malloc((2 * (size_t)occupied + 1) * sizeof(panel));
    scratch = malloc((optimum ? BLOCK_SCRATCH : 4 * (size_t)largest) * sizeof(double));
    if (!s->curvature || !s->panels || !scratch) goto failed;
    s->weight = s->curvature + size;
    if (optimum) {
        s->start = s->weight + size, s->optimum = s->start + size;
        s->block_rules = malloc((2 * (size_t)occupied + 1) * sizeof(block_rule));
        if (!s->block_rules) goto failed;
    }
    for (int64_t i = 0; i < size; i++) {
        if (!(weight[i] > 0)) continue;
        int64_t at = cursor[bin_of(curvature[i]) - low]++;
        s->curvature[at] = curvature[i], s->weight[at] = weight[i];
        if (optimum) s->start[at] = start[i], s->optimum[at] = optimum[i];
    }
    if (occupied) build(s, starts, 0, bins, scratch);
    free(starts), free(scratch);
    return s;

failed:
    free(starts), free(scratch), fe_spectrum_free(s);
    return NULL;
}

void fe_spectrum_free(fe_spectrum *s) {
    if (s) free(s->curvature), free(s->panels), free(s->block_rules), free(s);
}
