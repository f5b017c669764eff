"""Tabulated functions: parabolas that stand in for any density, and functions of a ratio."""

from cython.parallel cimport prange

from arrays cimport Samples, matching, real, samples, threads_for
from blocks cimport BLOCK
from elementary cimport larger, log_ratio, smaller

cdef enum:
    BATCH = 64  # searches advance together, so that their loads overlap


cdef void evaluate(
    const double* knots, Py_ssize_t count, const double* pieces,
    const double* x, double* value, double* slope, Py_ssize_t size,
) noexcept nogil:
    cdef Py_ssize_t[BATCH] passed
    cdef Py_ssize_t i, half, span = count + 1
    cdef const double* piece
    cdef double step, turn
    for i in range(size):
        passed[i] = 0
    while span > 1:
        half = span // 2
        for i in range(size):
            passed[i] += half * (knots[passed[i] + half - 1] < x[i])
        span -= half
    for i in range(size):
        piece = pieces + 4 * passed[i]
        step = x[i] - piece[0]
        turn = piece[3] * step
        value[i] = piece[1] + step * (piece[2] + 0.5 * turn)
        slope[i] = piece[2] + turn


def parabolas(knots, pieces, x, value, slope):
    """Values and slopes at x, as documented on `Cpu.parabolas`."""
    cdef Py_ssize_t count = samples(knots, False).size, size = samples(x, False).size, start = 0
    cdef const double* edges = <double*>matching(knots, count, False, False)
    cdef const double* table = <double*>matching(pieces, 4 * (count + 1), False, False)
    cdef const double* points = <double*>matching(x, size, False, False)
    cdef double* values = <double*>matching(value, size, False, True)
    cdef double* slopes = <double*>matching(slope, size, False, True)
    with nogil:
        while start < size:
            evaluate(
                edges, count, table, points + start, values + start, slopes + start,
                min(<Py_ssize_t>BATCH, size - start),
            )
            start += BATCH


cdef void interpolate(
    const real* table, Py_ssize_t entries, real start, real rate, const real* a, const real* b,
    real* out, Py_ssize_t size,
) noexcept nogil:
    cdef real[BLOCK] place
    cdef real tiny = 1e-30, last = <real>(entries - 1.001)
    cdef Py_ssize_t i
    cdef int below
    for i in range(size):
        place[i] = (log_ratio(larger(a[i], tiny), larger(b[i], tiny)) - start) * rate
    for i in range(size):
        place[i] = smaller(place[i], last) if place[i] > 0 else <real>0  # NaN too
    for i in range(size):
        below = <int>place[i]
        out[i] = table[below] + (place[i] - below) * (table[below + 1] - table[below])


def look_up(table, double start, double step, a, b, out, int workers):
    """As documented on `Cpu.look_up`."""
    cdef Samples target = samples(out, True)
    cdef Py_ssize_t entries = len(table), at, size
    cdef void* values = matching(table, max(entries, 2), target.single, False)
    cdef void* above = matching(a, target.size, target.single, False)
    cdef void* below = matching(b, target.size, target.single, False)
    cdef int threads = threads_for(8 * target.size, workers)
    for at in prange(0, target.size, BLOCK, nogil=True, num_threads=threads):
        size = min(<Py_ssize_t>BLOCK, target.size - at)
        if target.single:
            interpolate[float](
                <float*>values, entries, start, 1 / step, <float*>above + at, <float*>below + at,
                <float*>target.data + at, size,
            )
        else:
            interpolate[double](
                <double*>values, entries, start, 1 / step, <double*>above + at, <double*>below + at,
                <double*>target.data + at, size,
            )
