"""Piecewise parabolas, which stand in for any density in a solve."""

from arrays cimport matching, samples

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
