/* What Python may call. cffi parses this file once it is preprocessed, so it includes nothing and
   holds declarations only. */

/* One optimizer. `rule` is an index for fe_rule_name. The other fields carry the names of the
   Python arguments, with flags as 0 or 1. Stored states hold them in order, so a new one goes
   last, with a new version of that format. */
#define FE_SETTINGS(X)                                                    \
    X(rule) X(lr) X(lr_decay) X(weight_decay) X(decoupled_weight_decay)   \
    X(momentum) X(dampening) X(nesterov) X(beta1) X(beta2) X(alpha) X(eps) \
    X(amsgrad) X(centered) X(initial_accumulator_value) X(momentum_decay)
#define FE_DOUBLE_FIELD(name) double name;
typedef struct {
    FE_SETTINGS(FE_DOUBLE_FIELD)
} fe_settings;

/* The state that a run's coordinates share: the steps taken, and the values that its rule carries
   from step to step. All zero at the start, like every other part of its state. */
enum { FE_CARRIED = 4 };
#define FE_COUNTERS(number) struct { number step, carried[FE_CARRIED]; }
typedef FE_COUNTERS(double) fe_counters;

/* A spectrum with a tree of quadrature rules over it; see spectrum.c. */
typedef struct fe_spectrum fe_spectrum;

/* One or more problems of `size` coordinates each, stacked row by row. */
typedef struct {
    int64_t size;
    const double *curvature;
    const double *start;                          /* x0 - optimum */
    const double *optimum, *multiplicity, *noise; /* NULL for 0, 1 and 0 */
    const double *buffer; /* the momentum of a linear run that is under way, else NULL */
    const double *initial_loss;                   /* one for each problem */
    const fe_spectrum *loss_spectrum, *noise_spectrum; /* optional, for a single problem */
    const fe_spectrum *offset_spectrum; /* likewise, for decay toward another point */
} fe_problems;

/* One question: this optimizer on that problem, down to this loss ratio. */
typedef struct {
    fe_settings settings;
    int64_t problem;
    double threshold;
    double noise_scale; /* 1 / batch size, or 0 */
} fe_question;

/* What a run has seen of one threshold. A step that has not occurred is -1. */
typedef struct {
    int64_t first, last_above;
    int64_t longest_dip;             /* the most steps below it after which the run came back */
    int64_t first_doubt, last_doubt; /* steps that rounding could put on either side */
    int64_t through;                 /* the last step judged; INT64_MAX after a proof */
    double floor;                    /* where the ratio ends up: infinite if it diverges */
    double spread, parted;           /* the widest gap to the twin: relative, and absolute */
} fe_crossings;

extern const fe_crossings fe_no_crossings;

/* Long kernels call this every few milliseconds with a recent step; 0 makes them return. */
typedef int (*fe_poll)(int64_t step);

enum { FE_DONE, FE_INTERRUPTED, FE_OUT_OF_MEMORY, FE_UNKNOWN_VARIANT, FE_RULE_FAILED };

const char *fe_instruction_set(int index); /* those this processor runs, best first; then NULL */
const char *fe_active_instruction_set(void);
void fe_use_instruction_set(int index);

const char *fe_rule_name(int index); /* NULL past the last */
int fe_slots(const fe_settings *settings); /* state values a coordinate; -1 if no such variant */

/* What a run does about the limits of a double; see stepping/rounding.h. */
enum { FE_PLAIN, FE_REVIVED, FE_TWIN };

/* A run's position and the optimizer's state, which the next two functions update in place. */
typedef struct {
    const fe_settings *settings;
    fe_counters *counters;
    double *e;     /* x - optimum */
    double *slots; /* fe_slots rows, each as long as e */
    int rounding;
    double *extremes; /* NULL, or two rows in which fe_advance keeps the least and greatest e */
    int is_calm;      /* if set, fe_advance clears it when the calm ends; see stepping/resting.h */
} fe_state;

/* Coordinates [begin, end) take `steps` steps on a problem. losses[t] receives their loss after
   step t + 1. `factors` scale the rate, unless NULL. */
int fe_advance(fe_state *state, const fe_problems *problem, int64_t begin, int64_t end,
               const double *factors, int64_t steps, double *losses);

/* One update under the caller's gradient. It takes the parts of an fe_state one by one, for
   Numba's sake. `optimum` may be NULL. */
int fe_update(const fe_settings *settings, fe_counters *counters, double *e, double *slots,
              const double *optimum, const double *gradient, int64_t size, double factor);

/* `steps` updates under one gradient. Row t of `trace` receives e after step t + 1. */
int fe_drift(const fe_state *state, const double *gradient, int64_t size, const double *factors,
             int64_t steps, double *trace);

/* Lets Numba's kernels flush subnormals as these do: pass the first's result to the second. */
uint64_t fe_flush_subnormals(void);
void fe_restore_mode(uint64_t mode);

/* Does to e what a twin does before the step that follows `step`. */
void fe_jostle(double *e, const double *optimum, int64_t size, int64_t step);

/* Adds the next `steps` loss ratios, each gaps[t] from the twin's, to each threshold's crossings.
   Gaps do not count below the fraction `quiet` of a threshold. */
void fe_watch(const double *ratios, const double *gaps, int64_t steps, double initial_loss,
              double quiet, const double *thresholds, fe_crossings *crossings, int64_t count);

/* Some steps of one run, which end with `last_step`. */
typedef struct {
    const double *ratios;
    int64_t steps, last_step;
    double ratio_before;
    int is_calm;           /* from its start through these steps */
    double rounding_scale; /* needed only if it is */
} fe_stretch;

double fe_rounding_scale(const fe_problems *problems, int64_t problem);

/* Whether a twin's gaps over a stretch would make no difference to any of these crossings. */
int fe_twin_rests(const fe_stretch *stretch, double quiet, const double *thresholds,
                  const fe_crossings *crossings, int64_t count);

/* The most coordinates of a run in a lane, and the steps that lanes take at a time. */
enum { FE_MOST_IN_A_LANE = 32, FE_LANE_TILE = 32 };

/* Factors on the rate, or NULL. The last one holds for all later steps. */
typedef struct {
    const double *factors;
    int64_t count;
} fe_schedule;

/* Questions about adaptive optimizers under one schedule, and the room for their answers. */
typedef struct {
    const fe_problems *problems;
    const fe_question *questions;
    int64_t count, horizon;
    int sustained;
    fe_schedule schedule;
    fe_crossings *crossings;
    double *last_ratios; /* where each run stopped, if its schedule had come to a rate of 0 */
} fe_batch;

/* Steps many small runs, a run to a vector lane, with twins where rounding could matter. */
int fe_run_lanes(const fe_batch *batch, fe_poll poll);

/* A symmetric matrix, in bands of FE_BAND rows. Band b keeps `width` columns from first[b] on, one
   after the other, and is 0 elsewhere. */
enum { FE_BAND = 32 };
typedef struct {
    const double *entries; /* NULL if there is no matrix */
    const int64_t *first;
    int64_t width;
} fe_matrix;

/* One dense problem, or diagonal ones with a row each. Here and in an fe_walk, every array begins
   on a multiple of 64 bytes, and its rows are padded with zeros to `stride`, a multiple of 8. */
typedef struct {
    int64_t size, stride;
    fe_matrix hessian, noise_root;
    const double *curvature, *spread;          /* their diagonals; `spread` only if that is all */
    const double *optimum;                     /* NULL for 0, but not with a user's rule */
    const double *multiplicity, *norm_weights; /* on the loss and on a squared norm; NULL for 1 */
} fe_joint_problems;

/* A run, a twin or a replica whose coordinates are stepped together. */
typedef struct {
    fe_settings settings;
    fe_counters counters;
    double clip_norm, initial_loss, sharpest; /* the last is its problem's largest curvature */
    int64_t problem, is_twin;
    double ratio, gradient_scale; /* at its latest step; the scale is clipping's, else 1 */
    double growth;                /* starts at 1; see joint/calm.h */
} fe_walker;

/* A question about one walker. Without a twin, `twin` is that walker again. */
typedef struct {
    int64_t run, twin;
    double threshold, quiet, rounding_scale;
} fe_goal;

/* A user's rule: steps e and the rows of `slots` in place, and returns 0 unless it failed. */
typedef int (*fe_rule)(double *values, double step, double factor, double *e, double *optimum,
                       double *gradient, double *slots, int64_t size, int64_t stride);

/* What the threads that make the same call share. It starts as zeros; see joint/team.h. */
typedef struct {
    int64_t arrived, is_over, earlier, offered, taken, finished;
    void (*task)(void *work, int64_t index);
    void *work;
} fe_team;

/* Walkers of one variant or one user's rule, which have all taken `step` steps. */
typedef struct {
    fe_joint_problems problems;
    fe_walker *walkers;
    int64_t count, slot_count, step;
    double *e, *gradient, *slots; /* for each walker */
    double *point;                /* where its loss is measured, less the optimum; NULL for e */
    double ema;
    int64_t measured_slot; /* the slot that `point` follows, or -1 for e */
    double noise_size;     /* the root of 1 / batch size, or 0 */
    uint64_t seed;
    fe_rule rule; /* NULL for a built-in one */
    double *rule_values;
    int64_t rule_value_count;

    int64_t steps, step_work; /* the most to take, and each one's cost in tens of nanoseconds */
    const double *factors;
    double last_factor; /* that of the latest step */
    fe_team *team; /* NULL for one thread */

    /* What to note. Each may be left out. */
    double *ratios; /* a row for each step */
    const fe_goal *goals;
    fe_crossings *crossings;
    int64_t goal_count;
    int sustained;
    int expects_calm; /* the goals have no twins, and each is given up at its first doubt */
    const int64_t *trace_steps; /* rising; walker 0's e or point at each goes in a row of `trace` */
    double *trace;
    int64_t trace_count;
    int traces_point;
} fe_walk;

/* Steps the walkers, and moves `step` on. It stops early once the goals need far fewer of them. */
int fe_walk_together(fe_walk *walk, fe_poll poll);

/* A twin's rate is higher by this factor, and its run is in doubt by this many times their gap. */
extern const double fe_twin_factor, fe_doubt_factor;

/* Answers linear questions without stepping. A horizon of INT64_MAX means all time. With
   `impatient`, it leaves a question unfinished once stepping would be cheaper. */
int fe_search(const fe_problems *problems, const fe_question *questions, fe_crossings *crossings,
              int64_t count, int64_t horizon, int sustained, int impatient, fe_poll poll);

/* The ratio at a step, bounds on it from that step on, and where it ends up. */
typedef struct {
    double ratio, low, high, floor;
} fe_tail_bounds;

/* A linear run at chosen steps, accurate for ratios down to the question's threshold. */
int fe_evaluate(const fe_problems *problems, const fe_question *question, const int64_t *steps,
                fe_tail_bounds *bounds, int64_t count, fe_poll poll);

/* Numbers [first, first + count) of the stream of standard normal numbers that `key` names. */
void fe_normals(uint64_t key, uint64_t first, double *numbers, int64_t count);

/* With `start` and `optimum` NULL, the weights must include the squares of the starts. */
fe_spectrum *fe_spectrum_new(const double *curvature, const double *weight, const double *start,
                             const double *optimum, int64_t size);
void fe_spectrum_free(fe_spectrum *spectrum);
