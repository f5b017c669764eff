# simd.h, with the precision chosen by the type of the samples.

from arrays cimport real


cdef extern from "simd.h" nogil:
    enum:
        VECTOR_BYTES
    ctypedef struct vector:
        pass
    void clear_float(vector*)
    void clear_double(vector*)
    void load_float(vector*, const float*)
    void load_double(vector*, const double*)
    void store_float(float*, vector*)
    void store_double(double*, vector*)
    void madd_float(vector*, float, vector*)
    void madd_double(vector*, double, vector*)
    void muladd_float(vector*, vector*, vector*)
    void muladd_double(vector*, vector*, vector*)


cdef inline void clear(vector* v, const real* _like) noexcept nogil:
    if real is float:
        clear_float(v)
    else:
        clear_double(v)


cdef inline void load(vector* v, const real* source) noexcept nogil:
    if real is float:
        load_float(v, source)
    else:
        load_double(v, source)


cdef inline void store(real* target, vector* v) noexcept nogil:
    if real is float:
        store_float(target, v)
    else:
        store_double(target, v)


cdef inline void madd(vector* total, real weight, vector* x) noexcept nogil:
    if real is float:
        madd_float(total, weight, x)
    else:
        madd_double(total, weight, x)


cdef inline void muladd(vector* total, vector* a, vector* b, const real* _like) noexcept nogil:
    if real is float:
        muladd_float(total, a, b)
    else:
        muladd_double(total, a, b)
