"""Moving between the levels of a pyramid."""

from cython.parallel cimport prange
from libc.string cimport memcpy, memset

from arrays cimport Samples, matching, real, require_apart, samples, threads_for
from blocks cimport BLOCK

cdef enum:
    LINES = 4  # lines resampled together, to share the look-ups

ctypedef struct Taps:
    const int* index
    Py_ssize_t count, inputs, outputs
    const void* base  # NULL, or what is added to the output, times `scale`
    const void* scale


cdef void blend_lines(
    const Taps* taps, const real* weights, const real* x, real* out, Py_ssize_t at,
    Py_ssize_t row, Py_ssize_t inner, Py_ssize_t size,
) noexcept nogil:
    """A stretch of output from `at`, as a weighted sum of input lines, four at a time."""
    cdef real[BLOCK] total
    cdef real[4] w
    cdef const real* lines[4]
    cdef Py_ssize_t i, j, k
    if taps.base == NULL:
        memset(total, 0, size * sizeof(real))
    else:
        lines[0], lines[1] = <real*>taps.base + at, <real*>taps.scale + at
        for i in range(size):
            total[i] = lines[0][i] * lines[1][i]
    for k in range(row * taps.count, (row + 1) * taps.count, 4):
        for j in range(4):
            w[j], lines[j] = weights[k + j], x + taps.index[k + j] * inner
        for i in range(size):
            total[i] += (
                w[0] * lines[0][i] + w[1] * lines[1][i] + w[2] * lines[2][i] + w[3] * lines[3][i]
            )
    memcpy(out + at, total, size * sizeof(real))


cdef inline void gather_lines(
    const Taps* taps, const real* weights, const real* x, real* out,
    int lines, Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """Resample along lines that are contiguous."""
    cdef real[LINES] sums
    cdef Py_ssize_t i, k, line
    for i in range(start, stop):
        for line in range(lines):
            sums[line] = 0
        for k in range(i * taps.count, (i + 1) * taps.count):
            for line in range(lines):
                sums[line] += weights[k] * x[line * taps.inputs + taps.index[k]]
        for line in range(lines):
            out[line * taps.outputs + i] = sums[line]


cdef void step_along(
    const Taps* taps, const real* weights, const real* x, real* out
) noexcept nogil:
    """The same for a line that is exactly halved or doubled, whose taps repeat and so vectorise."""
    cdef Py_ssize_t i, k, size, start = 2, row = 4 * taps.count
    cdef Py_ssize_t coarse = min(taps.inputs, taps.outputs)
    cdef real[8] w
    cdef real[BLOCK] even, odd
    cdef real first, second
    for k in range(8):
        w[k] = weights[row + k]
    if taps.outputs == coarse:
        while start < coarse - 2:
            size = min(BLOCK - 3, coarse - 2 - start)
            for i in range(size + 3):
                odd[i], even[i] = x[2 * (start + i) - 3], x[2 * (start + i) - 2]
            for i in range(size):
                first = 0
                for k in range(4):
                    first += w[2 * k] * odd[i + k] + w[2 * k + 1] * even[i + k]
                out[start + i] = first
            start += size
    else:
        for i in range(2, coarse - 2):
            first = second = 0
            for k in range(4):
                first += w[k] * x[i + k - 1]
                second += w[k + 4] * x[i + k - 1]
            out[2 * i], out[2 * i + 1] = first, second
    gather_lines(taps, weights, x, out, 1, 0, 4)
    gather_lines(taps, weights, x, out, 1, taps.outputs - 4, taps.outputs)


cdef bint repeats(const Taps* taps) noexcept nogil:
    """Whether the table is that of cubic splines between a ring and one of half its length."""
    cdef bint halves = taps.inputs == 2 * taps.outputs and taps.count == 8
    cdef bint doubles = taps.outputs == 2 * taps.inputs and taps.count == 4
    return (halves or doubles) and taps.outputs >= 16


cdef void resample_all(
    const Taps* taps, const real* weights, const real* x, real* out,
    Py_ssize_t outer, Py_ssize_t inner, int threads,
) noexcept nogil:
    cdef Py_ssize_t line, job, start, runs = (inner + BLOCK - 1) // BLOCK
    cdef Py_ssize_t n = taps.outputs
    if inner == 1 and repeats(taps):
        for line in prange(outer, num_threads=threads):
            step_along(taps, weights, x + line * taps.inputs, out + line * n)
        return
    if inner == 1:
        for job in prange(outer // LINES, num_threads=threads):
            line = job * LINES
            gather_lines(taps, weights, x + line * taps.inputs, out + line * n, LINES, 0, n)
        for line in range(outer - outer % LINES, outer):
            gather_lines(taps, weights, x + line * taps.inputs, out + line * n, 1, 0, n)
        return
    for job in prange(outer * taps.outputs * runs, num_threads=threads):
        line = job // runs
        start = job % runs * BLOCK
        blend_lines(
            taps, weights, x + line // taps.outputs * taps.inputs * inner + start,
            out, line * inner + start, line % taps.outputs, inner,
            min(<Py_ssize_t>BLOCK, inner - start),
        )


def resample(x, int axis, const int[:, ::1] index, weights, out, base, scale, int workers):
    """out[..., i, ...] = sum(weights[i, k] * x[..., index[i, k], ...]), for a pyramid's table.

    Unless `base` is None, ``base * scale`` is added, and `out` may be `base`. That is not
    offered along the last axis.
    """
    cdef Samples source = samples(x, False), target = source
    cdef Taps taps = Taps(&index[0, 0], index.shape[1], x.shape[axis], index.shape[0], NULL, NULL)
    cdef Py_ssize_t k, inner = 1
    for size in x.shape[axis + 1:]:
        inner *= size
    for k in range(taps.count * taps.outputs):
        if not 0 <= taps.index[k] < taps.inputs:
            raise ValueError("an index lies outside the axis")
    if taps.count % 4 or not source.size or (inner == 1 and base is not None):
        raise ValueError("expected taps in fours, some samples, and no base along the last axis")
    cdef Py_ssize_t outer = source.size // (taps.inputs * inner)
    cdef void* factors = matching(weights, taps.count * taps.outputs, source.single, False)
    target.size = outer * taps.outputs * inner
    target.data = matching(out, target.size, source.single, True)
    require_apart(source, target)
    if base is not None:
        taps.base = matching(base, target.size, source.single, False)
        taps.scale = matching(scale, target.size, source.single, False)
    cdef int threads = threads_for(target.size * taps.count, workers)
    with nogil:
        if source.single:
            resample_all(
                &taps, <float*>factors, <float*>source.data, <float*>target.data,
                outer, inner, threads,
            )
        else:
            resample_all(
                &taps, <double*>factors, <double*>source.data, <double*>target.data,
                outer, inner, threads,
            )
