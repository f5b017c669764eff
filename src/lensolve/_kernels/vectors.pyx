"""The vector updates of iterative solvers, in one pass over memory each."""

from cython.parallel cimport prange

from arrays cimport Samples, matching, real, samples, threads_for
from blocks cimport CHUNKS, PARTIAL_SUMS, chunk_length


cdef double dot_chunk(const real* a, const real* b, Py_ssize_t size) noexcept nogil:
    cdef double[PARTIAL_SUMS] sums
    cdef double total = 0
    cdef Py_ssize_t i, k
    for k in range(PARTIAL_SUMS):
        sums[k] = 0
    for i in range(size // PARTIAL_SUMS):
        for k in range(PARTIAL_SUMS):
            sums[k] += <double>a[i * PARTIAL_SUMS + k] * b[i * PARTIAL_SUMS + k]
    for i in range(size - size % PARTIAL_SUMS, size):
        total += <double>a[i] * b[i]
    for k in range(PARTIAL_SUMS):
        total += sums[k]
    return total


cdef void axpby_chunk(real a, const real* x, real b, real* y, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    if b == 0:
        for i in range(size):
            y[i] = a * x[i]
    else:
        for i in range(size):
            y[i] = a * x[i] + b * y[i]


def dot(a, b, int workers):
    """sum(a * b), multiplied and summed in float64."""
    cdef Samples left = samples(a, False)
    cdef void* right = matching(b, left.size, left.single, False)
    cdef Py_ssize_t step = chunk_length(left.size), chunks = (left.size + step - 1) // step
    cdef Py_ssize_t chunk, start, size
    cdef double[CHUNKS] sums
    cdef double total = 0
    for chunk in prange(chunks, nogil=True, num_threads=threads_for(left.size, workers)):
        start = chunk * step
        size = min(step, left.size - start)
        if left.single:
            sums[chunk] = dot_chunk(<float*>left.data + start, <float*>right + start, size)
        else:
            sums[chunk] = dot_chunk(<double*>left.data + start, <double*>right + start, size)
    for chunk in range(chunks):
        total += sums[chunk]
    return total


def axpby(double a, x, double b, y, int workers):
    """y = a x + b y. With b = 0, y is not read."""
    cdef Samples out = samples(y, True)
    cdef void* source = matching(x, out.size, out.single, False)
    cdef Py_ssize_t step = chunk_length(out.size), start, size
    for start in prange(0, out.size, step, nogil=True, num_threads=threads_for(out.size, workers)):
        size = min(step, out.size - start)
        if out.single:
            axpby_chunk[float](a, <float*>source + start, b, <float*>out.data + start, size)
        else:
            axpby_chunk[double](a, <double*>source + start, b, <double*>out.data + start, size)


cdef void multiply_chunk(real* z, const real* w, real sign, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef real a, b, c, d
    for i in range(size // 2):
        a, b, c, d = z[2 * i], z[2 * i + 1], w[2 * i], sign * w[2 * i + 1]
        z[2 * i], z[2 * i + 1] = a * c - b * d, a * d + b * c


def multiply_complex(z, w, bint conjugate, int workers):
    """z *= w, or its conjugate, for complex arrays viewed as pairs of floats."""
    cdef Samples out = samples(z, True)
    cdef void* factor = matching(w, out.size, out.single, False)
    cdef Py_ssize_t step = chunk_length(out.size), start, size
    cdef float sign = -1 if conjugate else 1
    for start in prange(0, out.size, step, nogil=True, num_threads=threads_for(out.size, workers)):
        size = min(step, out.size - start)
        if out.single:
            multiply_chunk[float](<float*>out.data + start, <float*>factor + start, sign, size)
        else:
            multiply_chunk[double](<double*>out.data + start, <double*>factor + start, sign, size)
