/* Builds the tree of spectrum.h. Gauss rules have positive weights, so a compressed spectrum is
   itself a spectrum, and every bound that holds for directions holds for its nodes. */
#include "spectrum.h"

/* The leading bits of a positive double sort it into one of 128 bins an octave. */
enum { BIN_SHIFT = 45, SMALL_PANEL = 32 };

static int64_t bin_of(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits >> BIN_SHIFT;
}

/* Eigenvalues of a symmetric tridiagonal matrix, left in `diagonal`, and the first component of
   each eigenvector, by QR steps with Wilkinson's shift. */
static void diagonalise(double *diagonal, double *beside, double *first, int size) {
    for (int i = 0; i < size; i++) first[i] = i == 0;
    for (int last = size - 1, sweeps = 0; last > 0 && sweeps < 50 * size; sweeps++) {
        if (fabs(beside[last - 1]) < 1e-16) {
            last--;
            continue;
        }
        int top = last - 1;
        while (top > 0 && fabs(beside[top - 1]) >= 1e-16) top--;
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
            double component = first[i];
            first[i] = c * component + s * first[i + 1];
            first[i + 1] = c * first[i + 1] - s * component;
        }
    }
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
    double diagonal[GAUSS_NODES] = {mean}, beside[GAUSS_NODES], first[GAUSS_NODES];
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
    diagonalise(diagonal, beside, first, p->nodes);
    for (int i = 0; i < p->nodes; i++) {
        p->curvature[i] = lowest + width * fmin(fmax(diagonal[i], 0), 1);
        p->weight[i] = sum * first[i] * first[i];
    }
}

/* Builds the panel of bins [low, high), whose directions start at starts[bin]. */
static int64_t build(fe_spectrum *s, const int64_t *starts, int64_t low, int64_t high,
                     double *scratch) {
    while (starts[low + 1] == starts[low]) low++;
    while (starts[high - 1] == starts[high]) high--;
    panel p = {.lowest = INFINITY, .begin = starts[low], .end = starts[high], .left = -1};
    if (high - low == 1 || p.end - p.begin <= SMALL_PANEL) {
        fit_rule(&p, s->curvature + p.begin, s->weight + p.begin, p.end - p.begin, scratch);
    } else {
        p.left = build(s, starts, low, (low + high) / 2, scratch);
        p.right = build(s, starts, (low + high) / 2, high, scratch);
        /* The halves' rules have the moments that this one needs. */
        double curvature[2 * GAUSS_NODES], weight[2 * GAUSS_NODES];
        int size = 0;
        for (int side = 0; side < 2; side++) {
            const panel *half = &s->panels[side ? p.right : p.left];
            p.lowest = fmin(p.lowest, half->lowest), p.highest = fmax(p.highest, half->highest);
            for (int i = 0; i < half->nodes; i++, size++)
                curvature[size] = half->curvature[i], weight[size] = half->weight[i];
        }
        fit_rule(&p, curvature, weight, size, scratch);
    }
    s->panels[s->panel_count] = p;
    return s->panel_count++;
}

fe_spectrum *fe_spectrum_new(const double *curvature, const double *weight, int64_t size) {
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
    s->curvature = malloc(2 * (size_t)size * sizeof(double));
    s->panels = malloc((2 * (size_t)occupied + 1) * sizeof(panel));
    scratch = malloc(4 * (size_t)largest * sizeof(double));
    if (!s->curvature || !s->panels || !scratch) goto failed;
    s->weight = s->curvature + size;
    for (int64_t i = 0; i < size; i++) {
        if (!(weight[i] > 0)) continue;
        int64_t at = cursor[bin_of(curvature[i]) - low]++;
        s->curvature[at] = curvature[i], s->weight[at] = weight[i];
    }
    if (occupied) build(s, starts, 0, bins, scratch);
    free(starts), free(scratch);
    return s;

failed:
    free(starts), free(scratch), fe_spectrum_free(s);
    return NULL;
}

void fe_spectrum_free(fe_spectrum *s) {
    if (s) free(s->curvature), free(s->panels), free(s);
}
