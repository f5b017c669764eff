/* One vector register of either precision, and the few operations that the kernels need on it.
   A kernel touches one member only, so the compiler drops the other. */
#pragma once
#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#ifdef __GNUC__
#define REGISTER(T) T of_##T __attribute__((vector_size(VECTOR_BYTES)))
#define MADD(T) sum->of_##T += weight * x->of_##T
#else
#define REGISTER(T) T of_##T[VECTOR_BYTES / sizeof(T)]
#define MADD(T) \
    for (size_t i = 0; i < VECTOR_BYTES / sizeof(T); i++) sum->of_##T[i] += weight * x->of_##T[i]
#endif

typedef struct { REGISTER(float); REGISTER(double); } vector;

#define OPERATIONS(T)                                                                          \
    static inline void clear_##T(vector *v) { memset(&v->of_##T, 0, VECTOR_BYTES); }           \
    static inline void load_##T(vector *v, const T *p) { memcpy(&v->of_##T, p, VECTOR_BYTES); } \
    static inline void store_##T(T *p, vector *v) { memcpy(p, &v->of_##T, VECTOR_BYTES); }     \
    static inline void madd_##T(vector *sum, T weight, vector *x) { MADD(T); }

OPERATIONS(float)
OPERATIONS(double)
