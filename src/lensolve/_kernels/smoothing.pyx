"""Moving between the levels of a pyramid, and roughness with a weight for each sample."""

from cython.parallel cimport prange

from arrays cimport Samples, matching, real, require_apart, samples, threads_for
from edges cimport source_of

cdef enum:
    RUN = 2048  # samples of a line that are worked on at a time, so that they stay in cache
    LINES = 4  # lines resampled together, to share the look-ups

ctypedef struct Taps:
    const int* index
    Py_ssize_t count, inputs, outputs


cdef void blend_lines(
    const Taps* taps, const real* weights, const real* x, real* out,
    Py_ssize_t row, Py_ssize_t inner, Py_ssize_t size,
) noexcept nogil:
    """One output line as a weighted sum of input lines, two at a time."""
    cdef Py_ssize_t i, k
    cdef const real* first
    cdef const real* second
    cdef real a, b
    for k in range(row * taps.count, (row + 1) * taps.count, 2):
        first, second = x + taps.index[k] * inner, x + taps.index[k + 1] * inner
        a, b = weights[k], weights[k + 1]
        if k == row * taps.count:
            for i in range(size):
                out[i] = a * first[i] + b * second[i]
        else:
            for i in range(size):
                out[i] += a * first[i] + b * second[i]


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
    cdef Py_ssize_t i, k, row = 4 * taps.count, coarse = min(taps.inputs, taps.outputs)
    cdef real[8] w
    cdef real first, second
    for k in range(8):
        w[k] = weights[row + k]
    if taps.outputs == coarse:
        for i in range(2, coarse - 2):
            first = 0
            for k in range(8):
                first += w[k] * x[2 * i + k - 3]
            out[i] = first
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
    cdef Py_ssize_t line, job, start, runs = (inner + RUN - 1) // RUN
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
        start = job % runs * RUN
        blend_lines(
            taps, weights, x + line // taps.outputs * taps.inputs * inner + start,
            out + line * inner + start, line % taps.outputs, inner,
            min(<Py_ssize_t>RUN, inner - start),
        )


def resample(x, int axis, const int[:, ::1] index, weights, out, int workers):
    """out[..., i, ...] = sum(weights[i, k] * x[..., index[i, k], ...]), for a pyramid's table."""
    cdef Samples source = samples(x, False), target = source
    cdef Taps taps = Taps(&index[0, 0], index.shape[1], x.shape[axis], index.shape[0])
    cdef Py_ssize_t k, inner = 1
    for size in x.shape[axis + 1:]:
        inner *= size
    for k in range(taps.count * taps.outputs):
        if not 0 <= taps.index[k] < taps.inputs:
            raise ValueError("an index lies outside the axis")
    if taps.count % 2 or not source.size:
        raise ValueError("expected an even count of taps and an array that is not empty")
    cdef Py_ssize_t outer = source.size // (taps.inputs * inner)
    cdef void* factors = matching(weights, taps.count * taps.outputs, source.single, False)
    target.size = outer * taps.outputs * inner
    target.data = matching(out, target.size, source.single, True)
    require_apart(source, target)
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


ctypedef struct Grid:
    Py_ssize_t planes, rows, columns
    int edge


cdef inline real flux(const real* x, const real* q, Py_ssize_t i, Py_ssize_t to) noexcept nogil:
    return (q[i] + q[i + to]) * (x[i] - x[i + to])


cdef inline Py_ssize_t beside(Py_ssize_t at, int side, Py_ssize_t size, int edge) noexcept nogil:
    """How far it is to a neighbour; 0, so that nothing flows, where there is none."""
    cdef Py_ssize_t source = source_of(at + side, size, edge)
    return source - at if source >= 0 else 0


cdef void roughness_row(
    const Grid* grid, const real* x, const real* q, real own, real linked, real* out,
    Py_ssize_t line,
) noexcept nogil:
    cdef Py_ssize_t i, end, n = grid.columns, plane = line // grid.rows, row = line % grid.rows
    cdef Py_ssize_t up = n * beside(row, -1, grid.rows, grid.edge)
    cdef Py_ssize_t down = n * beside(row, 1, grid.rows, grid.edge)
    cdef Py_ssize_t front = n * grid.rows * beside(plane, -1, grid.planes, grid.edge)
    cdef Py_ssize_t back = n * grid.rows * beside(plane, 1, grid.planes, grid.edge)
    x, q, out = x + line * n, q + line * n, out + line * n
    for i in range(1, n - 1):
        out[i] = own * q[i] * x[i] + linked * (flux(x, q, i, -1) + flux(x, q, i, 1))
    for end in range(2):
        i = end * (n - 1)
        out[i] = own * q[i] * x[i] + linked * (
            flux(x, q, i, beside(i, -1, n, grid.edge)) + flux(x, q, i, beside(i, 1, n, grid.edge))
        )
    if grid.rows > 1:
        for i in range(n):
            out[i] += linked * (flux(x, q, i, up) + flux(x, q, i, down))
    if grid.planes > 1:
        for i in range(n):
            out[i] += linked * (flux(x, q, i, front) + flux(x, q, i, back))


def roughness(x, weights, double own, double linked, tuple shape, int edge, out, int workers):
    """out[i] = own q[i] x[i] + linked * sum((q[i] + q[j]) / 2 * (x[i] - x[j])), j next to i."""
    cdef Grid grid
    grid.planes, grid.rows, grid.columns = (1,) * (3 - len(shape)) + shape
    grid.edge = edge
    cdef Samples source = samples(x, False), target = source
    cdef Py_ssize_t line, lines = grid.planes * grid.rows
    if source.size != lines * grid.columns or min(grid.planes, grid.rows, grid.columns) < 1:
        raise ValueError(f"expected shape {shape}, not {x.shape}")
    cdef void* q = matching(weights, source.size, source.single, False)
    target.data = matching(out, source.size, source.single, True)
    require_apart(source, target)
    for line in prange(lines, nogil=True, num_threads=threads_for(4 * source.size, workers)):
        if source.single:
            roughness_row[float](
                &grid, <float*>source.data, <float*>q, own, linked / 2, <float*>target.data, line
            )
        else:
            roughness_row[double](
                &grid, <double*>source.data, <double*>q, own, linked / 2, <double*>target.data, line
            )
