/* One vector register of either precision, and the few operations that the kernels need on it.
   A kernel touches one member only, so the compiler drops the other. */
#pragma once

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#ifdef __GNUC__
/* Sums stay in registers only if every `cdef inline` function that is handed them is inlined. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define REGISTER(T) \
    typedef T T##s __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));
#define EACH(T, statement) statement
#define LANE(T) of_##T
#else
#define REGISTER(T) typedef struct { T lane[VECTOR_BYTES / sizeof(T)]; } T##s;
#define EACH(T, statement) for (unsigned i = 0; i < VECTOR_BYTES / sizeof(T); i++) statement
#define LANE(T) of_##T.lane[i]
#endif

REGISTER(float)
REGISTER(double)
typedef struct { floats of_float; doubles of_double; } vector;

#define OPERATIONS(T)                                                                      \
    static inline void clear_##T(vector *v) { v->of_##T = (T##s){0}; }                     \
    static inline void load_##T(vector *v, const T *p) { v->of_##T = *(const T##s *)p; }   \
    static inline void store_##T(T *p, vector *v) { *(T##s *)p = v->of_##T; }              \
    static inline void madd_##T(vector *sum, T weight, vector *x) {                      \
        EACH(T, sum->LANE(T) += weight * x->LANE(T));                                      \
    }                                                                                      \
    static inline void muladd_##T(vector *sum, vector *a, vector *b) {                     \
        EACH(T, sum->LANE(T) += a->LANE(T) * b->LANE(T));                                  \
    }

OPERATIONS(float)
OPERATIONS(double)
