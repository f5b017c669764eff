"""The steps of minimisation within bounds, in one pass over memory each."""

from cython.parallel cimport prange

from arrays cimport Samples, matching, real, samples, threads_for

cdef enum:
    BLOCK = 16384  # samples in one thread's share of work at a time


cdef void free_block(
    const real* x, const real* gradient, real low, real high, unsigned char* free, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        free[i] = ((x[i] > low) | (gradient[i] < 0)) & ((x[i] < high) | (gradient[i] > 0))


def find_free(x, gradient, double low, double high, unsigned char[::1] free, int workers):
    """Flag the samples that are not pressed against a bound."""
    cdef Samples at = samples(x, False)
    cdef void* slope = matching(gradient, at.size, at.single, False)
    cdef Py_ssize_t start, size
    if free.shape[0] != at.size:
        raise ValueError(f"expected {at.size} flags, not {free.shape[0]}")
    for start in prange(0, at.size, BLOCK, nogil=True, num_threads=threads_for(at.size, workers)):
        size = min(<Py_ssize_t>BLOCK, at.size - start)
        if at.single:
            free_block[float](
                <float*>at.data + start, <float*>slope + start, low, high, &free[start], size
            )
        else:
            free_block[double](
                <double*>at.data + start, <double*>slope + start, low, high, &free[start], size
            )


cdef void select_block(
    const real* x, const unsigned char* keep, real* out, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real value
    for i in range(size):
        value = x[i]
        out[i] = value if keep[i] else 0


def select(x, const unsigned char[::1] keep, out, int workers):
    """out = x where `keep` is set, else 0. `out` may be x."""
    cdef Samples at = samples(x, False)
    cdef void* target = matching(out, at.size, at.single, True)
    cdef Py_ssize_t start, size
    if keep.shape[0] != at.size:
        raise ValueError(f"expected {at.size} flags, not {keep.shape[0]}")
    for start in prange(0, at.size, BLOCK, nogil=True, num_threads=threads_for(at.size, workers)):
        size = min(<Py_ssize_t>BLOCK, at.size - start)
        if at.single:
            select_block(<float*>at.data + start, &keep[start], <float*>target + start, size)
        else:
            select_block(<double*>at.data + start, &keep[start], <double*>target + start, size)


cdef void step_block(
    const real* x, real length, real low, real high, real keep, real slack,
    real* step, real* out, Py_ssize_t size,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real value, least
    for i in range(size):
        least = keep * (x[i] - low) - slack
        least = low + least if least > 0 else low
        value = x[i] + length * step[i]
        value = least if value < least else value
        value = high if value > high else value
        out[i] = value
        step[i] = value - x[i]


def bounded_step(
    x, double length, step, double low, double high, double keep, double slack, out, int workers
):
    """out = x + length * step, clipped as `Cpu.bounded_step` says, and then step = out - x."""
    cdef Samples at = samples(x, False)
    cdef void* change = matching(step, at.size, at.single, True)
    cdef void* target = matching(out, at.size, at.single, True)
    cdef Py_ssize_t start, size
    for start in prange(0, at.size, BLOCK, nogil=True, num_threads=threads_for(at.size, workers)):
        size = min(<Py_ssize_t>BLOCK, at.size - start)
        if at.single:
            step_block[float](
                <float*>at.data + start, length, low, high, keep, slack,
                <float*>change + start, <float*>target + start, size,
            )
        else:
            step_block[double](
                <double*>at.data + start, length, low, high, keep, slack,
                <double*>change + start, <double*>target + start, size,
            )
