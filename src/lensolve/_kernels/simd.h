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
#define REGISTER(T) \
    typedef T T##s __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));
#define MADD(T) sum->of_##T += weight * x->of_##T
#else
#define REGISTER(T) typedef struct { T lane[VECTOR_BYTES / sizeof(T)]; } T##s;
#define MADD(T)                                              \
    for (unsigned i = 0; i < VECTOR_BYTES / sizeof(T); i++) \
        sum->of_##T.lane[i] += weight * x->of_##T.lane[i]
#endif

REGISTER(float)
REGISTER(double)
typedef struct { floats of_float; doubles of_double; } vector;

#define OPERATIONS(T)                                                                      \
    static inline void clear_##T(vector *v) { v->of_##T = (T##s){0}; }                     \
    static inline void load_##T(vector *v, const T *p) { v->of_##T = *(const T##s *)p; }   \
    static inline void store_##T(T *p, vector *v) { *(T##s *)p = v->of_##T; }              \
    static inline void madd_##T(vector *sum, T weight, vector *x) { MADD(T); }

OPERATIONS(float)
OPERATIONS(double)
