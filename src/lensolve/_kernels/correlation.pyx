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

ctypedef struct Axis:
    Py_ssize_t inputs, taps, outputs, offset
    Py_ssize_t block, blocks

ctypedef struct Job:
    Axis planes, rows, columns
    int edge
    bint tall  # whether tiles span several rows, which then share their loads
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
    const Job* job, vector* sums, const real* x, const real* w, Py_ssize_t row, int reached
) noexcept nogil:
    """Add an input row to the tile rows that it reaches, and to the rest the row a kernel below."""
    cdef Py_ssize_t tap, taps = job.columns.taps, step = job.row_stride, below = row + job.rows.taps
    for tap in range(taps):
        add_tap(sums, x + row * step + tap, w + row * taps + tap, taps, 0, reached)
        if reached < TILE_ROWS:
            add_tap(sums, x + below * step + tap, w + below * taps + tap, taps, reached, TILE_ROWS)


cdef void tall_tile(
    const Job* job, const real* ring, Py_ssize_t slot, const real* w, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef vector[SUMS] sums
    cdef Py_ssize_t _, row, v, lanes = VECTOR_BYTES // sizeof(real)
    cdef const real* x
    for v in range(SUMS):
        clear(&sums[v], w)
    for _ in range(job.planes.taps):
        x = ring + slot * job.plane_stride
        add_row(job, sums, x, w, 0, 1)
        add_row(job, sums, x, w, 1, 2)
        add_row(job, sums, x, w, 2, 3)
        for row in range(3, job.rows.taps):
            add_row(job, sums, x, w, row, 4)
        w += job.rows.taps * job.columns.taps
        slot = slot + 1 if slot + 1 < job.planes.taps else 0
    for v in range(SUMS):
        store(out + v // TILE_VECTORS * stride + v % TILE_VECTORS * lanes, &sums[v])


cdef void flat_tile(
    const Job* job, const real* ring, Py_ssize_t slot, const real* w, real* out
) noexcept nogil:
    cdef vector[SUMS] sums
    cdef vector loaded
    cdef Py_ssize_t _, row, tap, v, lanes = VECTOR_BYTES // sizeof(real)
    cdef const real* x
    for v in range(SUMS):
        clear(&sums[v], w)
    for _ in range(job.planes.taps):
        for row in range(job.rows.taps):
            x = ring + slot * job.plane_stride + row * job.row_stride
            for tap in range(job.columns.taps):
                for v in range(SUMS):
                    load(&loaded, x + tap + v * lanes)
                    madd(&sums[v], w[tap], &loaded)
            w += job.columns.taps
        slot = slot + 1 if slot + 1 < job.planes.taps else 0
    for v in range(SUMS):
        store(out + v * lanes, &sums[v])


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
    cdef Py_ssize_t top = 0, left, rows, columns, row
    cdef const real* x
    cdef real* target
    cdef bint whole
    while top < height:
        rows = min(tile_rows, height - top)
        left = 0
        while left < width:
            columns = min(job.tile_width, width - left)
            whole = rows == tile_rows and columns == job.tile_width
            x = ring + top * job.row_stride + left
            target = out + top * stride + left
            if not job.tall:
                flat_tile(job, x, slot, w, target if whole else &overhang[0])
            elif whole:
                tall_tile(job, x, slot, w, target, stride)
            else:
                tall_tile(job, x, slot, w, &overhang[0], job.tile_width)
            if not whole:
                for row in range(rows):
                    memcpy(
                        target + row * stride, &overhang[row * job.tile_width],
                        columns * sizeof(real),
                    )
            left += job.tile_width
        top += tile_rows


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
    if job.tall:
        split(&job.rows, BLOCK_ROWS, TILE_ROWS)
    else:
        split(&job.rows, BLOCK_ROWS, 1)
    split(&job.planes, BLOCK_PLANES, 1)
    # An odd number of cache lines, so that successive rows fall in different cache sets.
    job.row_stride = (ceil_div(job.columns.block + job.columns.taps - 1, line) | 1) * line
    job.plane_stride = job.row_stride * (job.rows.block + job.rows.taps - 1)


def correlate(x, weights, tuple axes, int edge, out, int workers):
    """Fill `out`. Each of the three `axes` is (input length, taps, output length, offset)."""
    cdef Job job
    planes, rows, columns = axes
    job.planes, job.rows, job.columns = axis_of(planes), axis_of(rows), axis_of(columns)
    job.edge = edge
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
