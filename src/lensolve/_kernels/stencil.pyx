"""The Laplacian stencil: each sample less the mean of its 2, 4 or 6 neighbours."""

from cython.parallel cimport prange

from arrays cimport Samples, matching, real, require_apart, samples, threads_for
from edges cimport source_of

cdef enum:
    BLOCK = 8192  # samples of a plane, few enough to stay in cache for the planes on either side

ctypedef struct Grid:
    Py_ssize_t planes, rows, columns
    int dimensions, edge
    bint add  # to what the output holds


cdef inline real stencil_at(
    const real* x, Py_ssize_t i, real left, real right, const real** near, int dimensions
) noexcept nogil:
    # Differences first: they are exact for smooth x, where the sum of neighbours would round.
    cdef real total = (x[i] - left) + (x[i] - right)
    if dimensions > 1:
        total += (x[i] - near[0][i]) + (x[i] - near[1][i])
    if dimensions > 2:
        total += (x[i] - near[2][i]) + (x[i] - near[3][i])
    return total * <real>(0.5 / dimensions)


cdef inline void stencil_row(
    const Grid* grid, const real* x, const real** near, real* out,
    Py_ssize_t start, Py_ssize_t stop, int dimensions,
) noexcept nogil:
    cdef Py_ssize_t i, end, last = grid.columns - 1
    cdef real value, left, right
    if grid.add:
        for i in range(max(start, 1), min(stop, last)):
            out[i] += stencil_at(x, i, x[i - 1], x[i + 1], near, dimensions)
    else:
        for i in range(max(start, 1), min(stop, last)):
            out[i] = stencil_at(x, i, x[i - 1], x[i + 1], near, dimensions)
    for end in range(1 + (last > 0)):
        i = end * last
        if start <= i < stop:
            left, right = beside(grid, x, i - 1), beside(grid, x, i + 1)
            value = stencil_at(x, i, left, right, near, dimensions)
            out[i] = out[i] + value if grid.add else value


cdef inline real beside(const Grid* grid, const real* x, Py_ssize_t column) noexcept nogil:
    column = source_of(column, grid.columns, grid.edge)
    return x[column] if column >= 0 else 0


cdef inline const real* row_at(
    const Grid* grid, const real* x, Py_ssize_t plane, Py_ssize_t row, const real* zeros
) noexcept nogil:
    plane = source_of(plane, grid.planes, grid.edge)
    row = source_of(row, grid.rows, grid.edge)
    return zeros if plane < 0 or row < 0 else x + (plane * grid.rows + row) * grid.columns


cdef void stencil_block(
    const Grid* grid, const real* x, const real* zeros, real* out, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Samples start..stop-1 of the flattened grid."""
    cdef const real* near[4]
    cdef Py_ssize_t line = start // grid.columns, plane = line // grid.rows, row = line % grid.rows
    cdef Py_ssize_t at = line * grid.columns, first, last
    while at < stop:
        first, last = max(start - at, 0), min(stop - at, grid.columns)
        near[0] = row_at(grid, x, plane, row - 1, zeros)
        near[1] = row_at(grid, x, plane, row + 1, zeros)
        near[2] = row_at(grid, x, plane - 1, row, zeros)
        near[3] = row_at(grid, x, plane + 1, row, zeros)
        # A constant for each branch, so that each is compiled without the others' terms.
        if grid.dimensions == 1:
            stencil_row(grid, x + at, near, out + at, first, last, 1)
        elif grid.dimensions == 2:
            stencil_row(grid, x + at, near, out + at, first, last, 2)
        else:
            stencil_row(grid, x + at, near, out + at, first, last, 3)
        at += grid.columns
        row += 1
        if row == grid.rows:
            plane, row = plane + 1, 0


def laplacian(x, tuple shape, int edge, out, bint add, int workers):
    """Fill `out` with the stencil of x, or `add` that to it. Both are on a grid of `shape`."""
    cdef Grid grid
    grid.dimensions, grid.edge, grid.add = len(shape), edge, add
    grid.planes, grid.rows, grid.columns = (1,) * (3 - grid.dimensions) + shape
    cdef Samples source = samples(x, False), target = source
    cdef Py_ssize_t size = grid.planes * grid.rows * grid.columns, start, stop
    if source.size != size or min(grid.planes, grid.rows, grid.columns) < 1:
        raise ValueError(f"expected shape {shape}, not {x.shape}")
    target.data = matching(out, size, source.single, True)
    require_apart(source, target)
    cdef bytes blank = bytes(8 * grid.columns if grid.dimensions > 1 else 8)
    cdef char* zeros = blank
    cdef Py_ssize_t area = grid.rows * grid.columns, block
    cdef Py_ssize_t blocks = (area + BLOCK - 1) // BLOCK * grid.planes
    for block in prange(blocks, nogil=True, num_threads=threads_for(size, workers)):
        start = block % grid.planes * area + block // grid.planes * BLOCK
        stop = min(start + BLOCK, (block % grid.planes + 1) * area)
        if source.single:
            stencil_block(
                &grid, <float*>source.data, <float*>zeros, <float*>target.data, start, stop
            )
        else:
            stencil_block(
                &grid, <double*>source.data, <double*>zeros, <double*>target.data, start, stop
            )
