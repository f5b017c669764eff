"""Moving between the levels of a pyramid."""

from cython.parallel cimport prange
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from arrays cimport Samples, matching, real, require_apart, samples, threads_for
from blocks cimport BLOCK

cdef enum:
    RUN = 2048  # samples of output that stay in the first-level cache while they are summed
    LINES = 4  # lines resampled together, to share the look-ups

ctypedef struct Taps:
    const int* index
    Py_ssize_t count, inputs, outputs
    const void* base  # NULL, or what is added to the output, times `scale`
    const void* scale


cdef inline real blend(const real* w, const real** lines, Py_ssize_t i) noexcept nogil:
    return w[0] * lines[0][i] + w[1] * lines[1][i] + w[2] * lines[2][i] + w[3] * lines[3][i]


cdef void blend_lines(
    const Taps* taps, const real* weights, const real* x, real* out, Py_ssize_t at,
    Py_ssize_t row, Py_ssize_t inner, Py_ssize_t size,
) noexcept nogil:
    """A stretch of output from `at`, as a weighted sum of input lines, four at a time."""
    cdef real[4] w
    cdef const real* lines[4]
    cdef const real* base = <real*>taps.base + at if taps.base else NULL
    cdef const real* scale = <real*>taps.scale + at if taps.base else NULL
    cdef real* total = out + at
    cdef Py_ssize_t i, j, k, first = row * taps.count
    for k in range(first, first + taps.count, 4):
        for j in range(4):
            w[j], lines[j] = weights[k + j], x + taps.index[k + j] * inner
        if k > first:
            for i in range(size):
                total[i] += blend(w, lines, i)
        elif base:
            for i in range(size):
                total[i] = base[i] * scale[i] + blend(w, lines, i)
        else:
            for i in range(size):
                total[i] = blend(w, lines, i)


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
    cdef Py_ssize_t lag = taps.index[row] - 2  # knots lie on samples, or else between them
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
                first += w[k] * x[i + k + lag]
                second += w[k + 4] * x[i + k - 1]
            out[2 * i], out[2 * i + 1] = first, second
    gather_lines(taps, weights, x, out, 1, 0, 4)
    gather_lines(taps, weights, x, out, 1, taps.outputs - 4, taps.outputs)


cdef bint repeats(const Taps* taps) noexcept nogil:
    """Whether the table is that of cubic splines between a ring and one of half its length."""
    cdef bint halves = taps.inputs == 2 * taps.outputs and taps.count == 8
    cdef bint doubles = taps.outputs == 2 * taps.inputs and taps.count == 4
    return (halves or doubles) and taps.outputs >= 16


cdef void resample_line(
    const Taps* taps, const real* weights, const real* x, real* out
) noexcept nogil:
    if repeats(taps):
        step_along(taps, weights, x, out)
    else:
        gather_lines(taps, weights, x, out, 1, 0, taps.outputs)


cdef Taps checked_taps(const int[:, ::1] index, Py_ssize_t inputs) except *:
    """Valid while the caller holds `index`."""
    cdef Taps taps = Taps(&index[0, 0], index.shape[1], inputs, index.shape[0], NULL, NULL)
    cdef int outside = 0, last = <int>inputs - 1
    cdef Py_ssize_t k
    for k in range(taps.count * taps.outputs):  # without a branch, so that it vectorises
        outside |= taps.index[k] | (last - taps.index[k])
    if outside < 0:
        raise ValueError("an index lies outside the axis")
    return taps


cdef void resample_all(
    const Taps* taps, const real* weights, const real* x, real* out,
    Py_ssize_t outer, Py_ssize_t inner, int threads,
) noexcept nogil:
    cdef Py_ssize_t line, job, start, runs = (inner + RUN - 1) // RUN
    cdef Py_ssize_t n = taps.outputs
    if inner == outer == 1:  # starting a parallel loop would cost as much as a short line
        resample_line(taps, weights, x, out)
        return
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
        start = job % runs * RUN
        blend_lines(
            taps, weights, x + line // taps.outputs * taps.inputs * inner + start,
            out, line * inner + start, line % taps.outputs, inner,
            min(<Py_ssize_t>RUN, inner - start),
        )


def resample(x, int axis, const int[:, ::1] index, weights, out, base, scale, int workers):
    """out[..., i, ...] = sum(weights[i, k] * x[..., index[i, k], ...]), for a pyramid's table.

    Unless `base` is None, ``base * scale`` is added, and `out` may be `base`. That is not
    offered along the last axis.
    """
    cdef Samples source = samples(x, False), target = source
    cdef Taps taps = checked_taps(index, x.shape[axis])
    cdef Py_ssize_t inner = 1
    for size in x.shape[axis + 1:]:
        inner *= size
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


cdef int cycle(const real* v, real* out, Py_ssize_t size, list levels, int level) except -1:
    scale, down, up = levels[level]
    cdef const real* factors = <real*>matching(scale, size, real is float, False)
    cdef Py_ssize_t i
    if down is None:
        for i in range(size):
            out[i] = factors[i] * v[i]
        return 0
    cdef Taps fall = checked_taps(down[1], size), rise = checked_taps(up[1], fall.outputs)
    if rise.outputs != size:
        raise ValueError("the tables do not lead back to the same line")
    cdef real* falling = <real*>matching(down[2], fall.count * fall.outputs, real is float, False)
    cdef real* rising = <real*>matching(up[2], rise.count * size, real is float, False)
    cdef real* fine = <real*>PyMem_Malloc((size + fall.outputs) * sizeof(real))
    if fine == NULL:
        raise MemoryError
    cdef real* coarse = fine + size
    try:
        resample_line(&fall, falling, v, coarse)
        cycle(coarse, coarse, fall.outputs, levels, level + 1)
        resample_line(&rise, rising, coarse, fine)
        for i in range(size):
            out[i] = factors[i] * v[i] + fine[i]
    finally:
        PyMem_Free(fine)
    return 0


def cycle_line(v, list levels, out):
    """out = scale * v + up(the same of down(v) on the next level), and `out` may be `v`.

    Each level is (scale, down, up), with tables (axis, index, weights); the last has None for them.
    """
    cdef Samples source = samples(v, False)
    cdef void* target = matching(out, source.size, source.single, True)
    if not levels or levels[len(levels) - 1][1] is not None:
        raise ValueError("the last level must have no tables")
    if source.single:
        cycle(<float*>source.data, <float*>target, source.size, levels, 0)
    else:
        cycle(<double*>source.data, <double*>target, source.size, levels, 0)
