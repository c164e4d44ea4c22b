/* Loops that do one kind of arithmetic and nothing else, on the widest vectors there are. */
#if defined(__AVX512F__)
enum { LANES = 8 };
#elif defined(__AVX__)
enum { LANES = 4 };
#else
enum { LANES = 2 };
#endif

/* Enough independent chains to hide the latency, and few enough to stay in registers. */
enum { CHAINS = 12 };

typedef double vec __attribute__((vector_size(8 * LANES)));

volatile double near_one = 1.0000001, sink;

/* Each returns the number of operations on doubles that it did. */
#define LOOP(name, next)                                                   \
    long name(long rounds) {                                               \
        vec x[CHAINS], c = near_one - (vec){0};                            \
        for (int i = 0; i < CHAINS; i++)                                   \
            for (int j = 0; j < LANES; j++) x[i][j] = near_one + i + j;    \
        for (long round = 0; round < rounds; round++)                      \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) x[i] = next; \
        for (int i = 0; i < CHAINS; i++)                                   \
            for (int j = 0; j < LANES; j++) sink += x[i][j];               \
        return rounds * CHAINS * LANES;                                    \
    }

LOOP(multiply_adds, x[i] * c + c)
LOOP(divisions, x[i] / c)
