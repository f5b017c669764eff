"""Direct correlation in up to three dimensions: out[j] = sum(w[k] x[j + k + offset]).

The output is cut into blocks. The input of each is copied, with its boundary, to a scratch
area that stays in cache, and its sums are held in a tile of vector registers.
"""

from cython.parallel cimport prange, threadid
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from arrays cimport Samples, matching, real, require_apart, samples, threads_for
from edges cimport source_of
from simd cimport VECTOR_BYTES, clear, load, madd, store, vector

cdef enum:
    # Twelve sums hide the latency of two multiply-add units and leave four of sixteen registers.
    SUMS = 12
    TILE_ROWS = 4
    TILE_VECTORS = 3
    MOST_LANES = 16
    BLOCK_BYTES = 16384
    BLOCK_ROWS = 32
    BLOCK_PLANES = 32

cdef tuple IDLE = (1, 1, 1, 0)

ctypedef struct Axis:
    Py_ssize_t inputs, taps, outputs, offset
    Py_ssize_t block, blocks

ctypedef struct Job:
    Axis planes, rows, columns
    int edge
    bint tall  # whether tiles span several rows, which then share their loads
    bint is_line
    Py_ssize_t tile_width, row_stride, plane_stride


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline void add_tap(
    vector* sums, const real* x, const real* w, Py_ssize_t taps, int first, int last
) noexcept nogil:
    """Add one load to rows first..last-1 of a tall tile. Row q takes the weight q rows above w."""
    cdef vector[TILE_VECTORS] loaded
    cdef Py_ssize_t q, v, lanes = VECTOR_BYTES // sizeof(real)
    for v in range(TILE_VECTORS):
        load(&loaded[v], x + v * lanes)
    for q in range(first, last):
        for v in range(TILE_VECTORS):
            madd(&sums[q * TILE_VECTORS + v], w[-q * taps], &loaded[v])


cdef inline void add_row(
    vector* sums, const real* x, const real* w, Py_ssize_t step, Py_ssize_t height, Py_ssize_t taps,
    int reached,
) noexcept nogil:
    """Add an input row to the tile rows that it reaches, and to the rest the row a kernel below."""
    cdef Py_ssize_t tap
    for tap in range(taps):
        add_tap(sums, x + tap, w + tap, taps, 0, reached)
        if reached < TILE_ROWS:
            add_tap(
                sums, x + height * step + tap, w + height * taps + tap, taps, reached, TILE_ROWS
            )


cdef inline void add_plane(
    vector* sums, const real* x, const real* w, Py_ssize_t step, Py_ssize_t height, Py_ssize_t taps,
    bint tall,
) noexcept nogil:
    cdef vector loaded
    cdef Py_ssize_t row, tap, v, lanes = VECTOR_BYTES // sizeof(real)
    if tall:
        add_row(sums, x, w, step, height, taps, 1)
        add_row(sums, x + step, w + taps, step, height, taps, 2)
        add_row(sums, x + 2 * step, w + 2 * taps, step, height, taps, 3)
        for row in range(3, height):
            add_row(sums, x + row * step, w + row * taps, step, height, taps, 4)
    else:
        for row in range(height):
            for tap in range(taps):
                for v in range(SUMS):
                    load(&loaded, x + row * step + tap + v * lanes)
                    madd(&sums[v], w[row * taps + tap], &loaded)


cdef inline void sum_tiles(
    const Job* job, const real* ring, Py_ssize_t slot, const real* w, real* out, Py_ssize_t stride,
    Py_ssize_t tiles, bint tall,
) noexcept nogil:
    cdef vector[SUMS] sums
    cdef Py_ssize_t _, plane, v, lanes = VECTOR_BYTES // sizeof(real)
    cdef Py_ssize_t depth = job.planes.taps, step = job.row_stride, plane_step = job.plane_stride
    cdef Py_ssize_t height = job.rows.taps, taps = job.columns.taps
    cdef Py_ssize_t across = TILE_VECTORS if tall else SUMS
    for _ in range(tiles):
        for v in range(SUMS):
            clear(&sums[v], w)
        for plane in range(depth):
            add_plane(
                sums, ring + slot * plane_step, w + plane * height * taps, step, height, taps, tall
            )
            slot = slot + 1 if slot + 1 < depth else 0
        for v in range(SUMS):
            store(out + v // across * stride + v % across * lanes, &sums[v])
        ring += across * lanes
        out += across * lanes


cdef inline void add_three(vector* total, const real* w, vector* x) noexcept nogil:
    madd(total, w[0], &x[0])
    madd(total, w[1], &x[1])
    madd(total, w[2], &x[2])


cdef inline void add_narrow_row(vector* sums, const real* x, const real* w, int row) noexcept nogil:
    cdef vector[3] loaded
    cdef int q
    for q in range(3):
        load(&loaded[q], x + q)
    for q in range(max(row - 2, 0), min(row + 1, TILE_ROWS)):
        add_three(&sums[q], w + 3 * (row - q), loaded)


cdef inline void sum_three_by_three(
    const real* x, Py_ssize_t step, const real* w, real* out, Py_ssize_t stride, Py_ssize_t vectors
) noexcept nogil:
    """The one square kernel that fits in registers, beside a tile one vector wide."""
    cdef vector[TILE_ROWS] sums
    cdef real[9] weights
    cdef Py_ssize_t _, q, lanes = VECTOR_BYTES // sizeof(real)
    for q in range(9):
        weights[q] = w[q]
    for _ in range(vectors):
        for q in range(TILE_ROWS):
            clear(&sums[q], w)
        add_narrow_row(sums, x, &weights[0], 0)
        add_narrow_row(sums, x + step, &weights[0], 1)
        add_narrow_row(sums, x + 2 * step, &weights[0], 2)
        add_narrow_row(sums, x + 3 * step, &weights[0], 3)
        add_narrow_row(sums, x + 4 * step, &weights[0], 4)
        add_narrow_row(sums, x + 5 * step, &weights[0], 5)
        for q in range(TILE_ROWS):
            store(out + q * stride, &sums[q])
        x += lanes
        out += lanes


cdef void sum_strip(
    const Job* job, const real* ring, Py_ssize_t slot, const real* w, real* out, Py_ssize_t stride,
    Py_ssize_t tiles,
) noexcept nogil:
    """Whole tiles, side by side."""
    if not job.tall:
        sum_tiles(job, ring, slot, w, out, stride, tiles, False)
    elif job.rows.taps == job.columns.taps == 3 and job.planes.taps == 1:
        sum_three_by_three(ring, job.row_stride, w, out, stride, tiles * TILE_VECTORS)
    else:
        sum_tiles(job, ring, slot, w, out, stride, tiles, True)


cdef void fill_row(
    const Job* job, const real* x, Py_ssize_t start, Py_ssize_t length, real* row
) noexcept nogil:
    """row = x[start : start + length], continued past the ends of x."""
    cdef Py_ssize_t size = job.columns.inputs, i, source
    cdef Py_ssize_t first = min(max(-start, 0), length)
    cdef Py_ssize_t last = max(min(size - start, length), first)
    if last > first:
        memcpy(row + first, x + start + first, (last - first) * sizeof(real))
    for i in range(first):
        source = source_of(start + i, size, job.edge)
        row[i] = x[source] if source >= 0 else 0
    for i in range(last, length):
        source = source_of(start + i, size, job.edge)
        row[i] = x[source] if source >= 0 else 0


cdef void fill_plane(
    const Job* job, const real* x, Py_ssize_t plane, Py_ssize_t top, Py_ssize_t left,
    Py_ssize_t height, Py_ssize_t width, real* scratch,
) noexcept nogil:
    """Copy the part of an input plane that a block of outputs depends on."""
    cdef Py_ssize_t i, row, length = width + job.columns.taps - 1
    plane = source_of(plane + job.planes.offset, job.planes.inputs, job.edge)
    for i in range(height + job.rows.taps - 1):
        row = source_of(top + i + job.rows.offset, job.rows.inputs, job.edge)
        if plane < 0 or row < 0:
            memset(scratch + i * job.row_stride, 0, length * sizeof(real))
        else:
            fill_row(
                job, x + (plane * job.rows.inputs + row) * job.columns.inputs,
                left + job.columns.offset, length, scratch + i * job.row_stride,
            )


cdef void sum_plane(
    const Job* job, const real* ring, Py_ssize_t slot, const real* w, real* out,
    Py_ssize_t height, Py_ssize_t width,
) noexcept nogil:
    """Cover one plane of a block with tiles. Those that overhang it go through a buffer."""
    cdef real[SUMS * MOST_LANES] overhang
    cdef Py_ssize_t tile_rows = TILE_ROWS if job.tall else 1, stride = job.columns.outputs
    cdef Py_ssize_t top = 0, left, rows, tiles, row
    while top < height:
        rows = min(tile_rows, height - top)
        tiles = width // job.tile_width if rows == tile_rows else 0
        sum_strip(job, ring, slot, w, out, stride, tiles)
        left = tiles * job.tile_width
        while left < width:
            sum_strip(job, ring + left, slot, w, &overhang[0], job.tile_width, 1)
            for row in range(rows):
                memcpy(
                    out + row * stride + left, &overhang[row * job.tile_width],
                    min(job.tile_width, width - left) * sizeof(real),
                )
            left += job.tile_width
        top += tile_rows
        ring += tile_rows * job.row_stride
        out += tile_rows * stride


cdef void sum_block(
    const Job* job, Py_ssize_t block, const real* x, const real* w, real* out, real* ring
) noexcept nogil:
    """One block, plane by plane. The ring holds the input planes under the kernel."""
    cdef Py_ssize_t left = block % job.columns.blocks * job.columns.block
    cdef Py_ssize_t top = block // job.columns.blocks % job.rows.blocks * job.rows.block
    cdef Py_ssize_t front = block // (job.columns.blocks * job.rows.blocks) * job.planes.block
    cdef Py_ssize_t width = min(job.columns.block, job.columns.outputs - left)
    cdef Py_ssize_t height = min(job.rows.block, job.rows.outputs - top)
    cdef Py_ssize_t depth = min(job.planes.block, job.planes.outputs - front)
    cdef Py_ssize_t taps = job.planes.taps, i, plane
    cdef Py_ssize_t start = left + job.columns.offset
    if (
        job.is_line and width == job.columns.block
        and 0 <= start <= job.columns.inputs - (width + job.columns.taps - 1)
    ):  # the inside of a signal needs no copy
        sum_strip(job, x + start, 0, w, out + left, 0, width // job.tile_width)
        return
    for i in range(depth + taps - 1):
        fill_plane(job, x, front + i, top, left, height, width, ring + i % taps * job.plane_stride)
        if i >= taps - 1:
            plane = front + i - (taps - 1)
            sum_plane(
                job, ring, (i + 1) % taps, w,
                out + (plane * job.rows.outputs + top) * job.columns.outputs + left, height, width,
            )


cdef Axis axis_of(tuple sizes) except *:
    cdef Axis axis
    axis.inputs, axis.taps, axis.outputs, axis.offset = sizes
    if min(axis.inputs, axis.taps, axis.outputs) < 1:
        raise ValueError(f"sizes must be positive, not {sizes[:3]}")
    return axis


cdef void split(Axis* axis, Py_ssize_t longest, Py_ssize_t unit) noexcept nogil:
    """Cut an axis into near-equal blocks that are multiples of `unit`."""
    axis.block = ceil_div(ceil_div(axis.outputs, ceil_div(axis.outputs, longest)), unit) * unit
    axis.blocks = ceil_div(axis.outputs, axis.block)


cdef void lay_out(Job* job, Py_ssize_t itemsize) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // itemsize, line = 64 // itemsize
    job.tall = job.rows.taps >= TILE_ROWS - 1 and job.rows.outputs > 1
    job.tile_width = lanes * (TILE_VECTORS if job.tall else SUMS)
    split(&job.columns, BLOCK_BYTES // itemsize, job.tile_width)
    # Few rows stay in the nearest cache, but each block copies the kernel's height once more.
    split(&job.rows, min(4 * job.rows.taps, BLOCK_ROWS), TILE_ROWS if job.tall else 1)
    split(&job.planes, BLOCK_PLANES, 1)
    # An odd number of cache lines, so that successive rows fall in different cache sets.
    job.row_stride = (ceil_div(job.columns.block + job.columns.taps - 1, line) | 1) * line
    job.plane_stride = job.row_stride * (job.rows.block + job.rows.taps - 1)


def correlate(x, weights, tuple axes, int edge, out, int workers):
    """Fill `out`. Each of the three `axes` is (input length, taps, output length, offset)."""
    cdef Job job
    planes, rows, columns = axes
    job.planes, job.rows, job.columns = axis_of(planes), axis_of(rows), axis_of(columns)
    job.edge, job.is_line = edge, planes == rows == IDLE
    cdef Py_ssize_t taps = job.planes.taps * job.rows.taps * job.columns.taps
    cdef Samples w = samples(weights, False), source = w, target = w
    if w.size != taps:
        raise ValueError(f"expected {taps} weights, not {w.size}")
    source.size = job.planes.inputs * job.rows.inputs * job.columns.inputs
    target.size = job.planes.outputs * job.rows.outputs * job.columns.outputs
    source.data = matching(x, source.size, w.single, False)
    target.data = matching(out, target.size, w.single, True)
    require_apart(source, target)

    cdef Py_ssize_t itemsize = 4 if w.single else 8
    lay_out(&job, itemsize)
    cdef Py_ssize_t blocks = job.planes.blocks * job.rows.blocks * job.columns.blocks, block
    cdef Py_ssize_t ring_bytes = job.planes.taps * job.plane_stride * itemsize
    cdef int threads = min(blocks, threads_for(target.size * (1 + taps / 8.0), workers))
    cdef char* memory = <char*>malloc(threads * ring_bytes + 64)
    if memory == NULL:
        raise MemoryError
    cdef char* rings = memory + 64 - <size_t>memory % 64
    with nogil:
        # Overhanging tiles read past the filled part, where subnormal rubbish would be slow.
        memset(rings, 0, threads * ring_bytes)
        if threads == 1:  # entering OpenMP would double the cost of a tiny call
            for block in range(blocks):
                run_block(&job, block, source, w, target, rings)
        else:
            for block in prange(blocks, num_threads=threads, schedule="guided"):
                run_block(&job, block, source, w, target, rings + threadid() * ring_bytes)
    free(memory)


cdef void run_block(
    const Job* job, Py_ssize_t block, Samples x, Samples w, Samples out, void* ring
) noexcept nogil:
    if w.single:
        sum_block(job, block, <float*>x.data, <float*>w.data, <float*>out.data, <float*>ring)
    else:
        sum_block(job, block, <double*>x.data, <double*>w.data, <double*>out.data, <double*>ring)
