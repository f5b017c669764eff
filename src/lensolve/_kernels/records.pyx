"""Many short records with one forward map, solved side by side in the lanes of vectors.

Each call runs on one thread, without the GIL. A record's result does not depend on its neighbours.
"""

import numpy as np

from libc.string cimport memcpy, memset

from arrays cimport real
from elementary cimport larger, smaller
from lanes cimport (
    MOST_LANES, VECTORS, WIDE, Skyline, Sparse, deal, factorise, invert, lanes_of, multiply, solve
)
from simd cimport VECTOR_BYTES

cdef enum:
    MOST_STEPS = 40
    RUN = 32  # samples transposed at a time, whose lanes fit the first-level cache

# The arrays of a block: up to RATIO for each row of B, and from X on for each unknown.
cdef enum:
    GAIN, BASE, DATA, MEAN, RATIO, WORK, X, FORCE, DESCENT, STEP, PUSH, CHANGE, ARRAYS

ctypedef struct Job:
    Sparse forward
    Sparse adjoint
    Sparse gram
    Skyline shape
    int counted
    bint bounded
    int start
    int stop
    double rtol


cdef Sparse sparse(matrix, Py_ssize_t columns, dtype) except *:
    """Valid while the caller holds the matrix."""
    cdef const int[::1] starts = matrix.indptr, indices = matrix.indices
    cdef const unsigned char[::1] values = matrix.data.view(np.uint8)
    if matrix.shape[1] != columns or matrix.dtype != dtype or not matrix.nnz:
        raise ValueError(f"expected a matrix of {columns} columns of {dtype}")
    return Sparse(&starts[0], &indices[0], &values[0], matrix.shape[0])


cdef Skyline skyline(rows) except *:
    cdef const int[::1] first = rows.first, origin = rows.origin
    return Skyline(&first[0], &origin[0], first.shape[0])


cdef aligned(Py_ssize_t size, dtype):
    """Zeros that start on a cache line."""
    memory = np.zeros(size + 64, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize:]


def recur(steps, const real[:, ::1] inputs, const int[::1] picked, real[:, ::1] out):
    """Row r of `steps` appends a combination of a record's values so far. It works in float64."""
    cdef Py_ssize_t size = inputs.shape[1], records = inputs.shape[0]
    cdef Py_ssize_t lanes = WIDE * VECTOR_BYTES // sizeof(double), start = 0, count, run, i, lane
    cdef Sparse matrix = sparse(steps, size + steps.shape[0], np.float64)
    if out.shape[0] != records or out.shape[1] != len(picked) or np.max(picked) >= steps.shape[1]:
        raise ValueError("out must have a row for each record and a column for each value picked")
    cdef double[::1] work = aligned(steps.shape[1] * lanes, np.float64)
    with nogil:
        while start < records:
            count = min(lanes, records - start)
            for run in range((size + RUN - 1) // RUN):
                for lane in range(count):
                    for i in range(run * RUN, min(run * RUN + RUN, size)):
                        work[i * lanes + lane] = inputs[start + lane, i]
            multiply(matrix, &work[0], &work[size * lanes], WIDE)
            for run in range((picked.shape[0] + RUN - 1) // RUN):
                for lane in range(count):
                    for i in range(run * RUN, min(run * RUN + RUN, picked.shape[0])):
                        out[start + lane, i] = <real>work[picked[i] * lanes + lane]
            start += lanes


cdef void factor_curvature(Job* job, real** a, real* factor) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(factor), counts = job.counted * lanes, i, k
    cdef real* diagonal
    for i in range(job.forward.rows * lanes):
        a[WORK][i] = a[GAIN][i] * a[GAIN][i]
    for i in range(counts):
        a[WORK][i] *= a[RATIO][i] / a[MEAN][i]
    multiply(job.gram, a[WORK], factor, VECTORS)
    for i in range(job.shape.size if job.bounded else 0):
        diagonal = factor + (job.shape.origin[i] + i) * lanes
        for k in range(lanes):
            diagonal[k] += a[FORCE][i * lanes + k] / a[X][i * lanes + k]
    factorise(job.shape, factor)


cdef void evaluate(Job* job, real** a) noexcept nogil:
    """Set DESCENT, the negative gradient. RATIO takes its own Newton step toward DATA / MEAN."""
    cdef Py_ssize_t lanes = lanes_of(a[X]), counts = job.counted * lanes, i
    cdef real ratio
    multiply(job.forward, a[X], a[WORK], VECTORS)
    for i in range(counts):
        a[WORK][i] = larger(a[GAIN][i] * a[WORK][i] + a[BASE][i], <real>1e-15)
    for i in range(counts):
        a[RATIO][i] = (a[DATA][i] - a[RATIO][i] * (a[WORK][i] - a[MEAN][i])) / a[MEAN][i]
    memcpy(a[MEAN], a[WORK], counts * sizeof(real))
    for i in range(counts):
        ratio = a[DATA][i] / a[MEAN][i]
        a[RATIO][i] = larger(a[RATIO][i], <real>0.3 * ratio)
        a[WORK][i] = a[GAIN][i] * (ratio - <real>1)
    for i in range(counts, job.forward.rows * lanes):
        a[WORK][i] = a[GAIN][i] * (a[DATA][i] - a[BASE][i] - a[GAIN][i] * a[WORK][i])
    multiply(job.adjoint, a[WORK], a[DESCENT], VECTORS)


cdef void judge(Job* job, real** a, bint* settled) noexcept nogil:
    """Whether Newton's step is small beside the variation of x, and beside the noise.

    A sample that would double is still held back by the barrier, and has further to go.
    """
    cdef Py_ssize_t lanes = lanes_of(a[X]), i, k
    cdef real[MOST_LANES] moved, total, squares, gained, growth
    cdef real* x
    cdef real* step
    cdef real landing
    cdef double variation
    for k in range(lanes):
        moved[k] = total[k] = squares[k] = gained[k] = growth[k] = 0
    for i in range(job.shape.size):
        for k in range(lanes):
            gained[k] += a[STEP][i * lanes + k] * a[DESCENT][i * lanes + k]
            growth[k] = larger(growth[k], a[STEP][i * lanes + k] - a[X][i * lanes + k])
    for i in range(job.start, job.stop):
        x, step = a[X] + i * lanes, a[STEP] + i * lanes
        for k in range(lanes):
            landing = x[k] + step[k]
            moved[k] += (landing if job.bounded and landing < 0.1 * x[k] else step[k]) ** 2
            total[k] += x[k]
            squares[k] += x[k] * x[k]
    for k in range(lanes):
        variation = squares[k] - total[k] * total[k] / (job.stop - job.start)
        settled[k] = (
            moved[k] <= job.rtol * job.rtol / 4 * max(variation, 1e-3 * squares[k], 1e-12)
            and gained[k] <= max(100 * job.rtol * job.rtol, 1e-8) * job.shape.size
            and not (job.bounded and growth[k] > 0)
        )


cdef void find_reach(Job* job, real** a, real* primal, real* dual) noexcept nogil:
    """Set the CHANGE of force that goes with STEP, and how far each can go and stay positive."""
    cdef Py_ssize_t lanes = lanes_of(primal), i, j, k
    cdef real[MOST_LANES] falls, weakens
    cdef real share = 0.99
    for j in range(job.shape.size * lanes):
        a[WORK][j] = a[STEP][j] / a[X][j]
        a[CHANGE][j] = a[PUSH][j] - a[FORCE][j] * (<real>1 + a[WORK][j])
    for k in range(lanes):
        falls[k] = weakens[k] = -share
    for i in range(job.shape.size):
        for k in range(lanes):
            falls[k] = smaller(falls[k], a[WORK][i * lanes + k])
            weakens[k] = smaller(weakens[k], a[CHANGE][i * lanes + k] / a[FORCE][i * lanes + k])
    for k in range(lanes):
        primal[k], dual[k] = -share / falls[k], -share / weakens[k]


cdef void step_inside(Job* job, real** a, const real* factor) noexcept nogil:
    """Mehrotra's correction of Newton's STEP, which keeps x and the bound's FORCE positive."""
    cdef Py_ssize_t lanes = lanes_of(factor), size = job.shape.size, i, j, k
    cdef real[MOST_LANES] before, after, primal, dual
    memset(a[PUSH], 0, size * lanes * sizeof(real))
    find_reach(job, a, &primal[0], &dual[0])
    for k in range(lanes):
        before[k] = after[k] = 0
    for i in range(size):
        for k in range(lanes):
            j = i * lanes + k
            before[k] += a[X][j] * a[FORCE][j]
            after[k] += (a[X][j] + primal[k] * a[STEP][j]) * (a[FORCE][j] + dual[k] * a[CHANGE][j])
    for k in range(lanes):
        after[k] = before[k] / size * min(max((after[k] / before[k]) ** 2, 0.003), 1)
    for i in range(size):
        for k in range(lanes):
            j = i * lanes + k
            a[PUSH][j] = (after[k] - a[STEP][j] * a[CHANGE][j]) / a[X][j]
            a[STEP][j] = a[DESCENT][j] + a[PUSH][j]
    solve(job.shape, factor, a[STEP])
    find_reach(job, a, &primal[0], &dual[0])
    for i in range(size):
        for k in range(lanes):
            a[X][i * lanes + k] += primal[k] * a[STEP][i * lanes + k]
            a[FORCE][i * lanes + k] += dual[k] * a[CHANGE][i * lanes + k]


cdef void begin(Job* job, real** a) noexcept nogil:
    """Start on the central path, as far from its end as the gradient suggests."""
    cdef Py_ssize_t lanes = lanes_of(a[X]), size = job.shape.size, i, k
    cdef real[MOST_LANES] gap
    for i in range(job.counted * lanes):
        a[RATIO][i], a[MEAN][i] = 0, 1
    evaluate(job, a)
    for i in range(job.counted * lanes):
        a[RATIO][i] = a[DATA][i] / a[MEAN][i]
    for k in range(lanes):
        gap[k] = 0
    for i in range(size):
        for k in range(lanes):
            gap[k] += a[X][i * lanes + k] * larger(-a[DESCENT][i * lanes + k], <real>0)
    for i in range(size):
        for k in range(lanes):
            a[FORCE][i * lanes + k] = (<real>0.01 + gap[k] / size) / a[X][i * lanes + k]


cdef void fit_block(
    Job* job, real** a, real* factor, real* out, int* steps, Py_ssize_t records
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(factor), size = job.shape.size, left = records, i, k
    cdef bint[MOST_LANES] settled
    cdef real x, moved
    cdef int count
    begin(job, a)
    for count in range(1, MOST_STEPS + 1):
        factor_curvature(job, a, factor)
        memcpy(a[STEP], a[DESCENT], size * lanes * sizeof(real))
        solve(job.shape, factor, a[STEP])
        judge(job, a, &settled[0])
        for k in range(records):
            if settled[k] and not steps[k]:
                steps[k], left = count, left - 1
                for i in range(size):
                    x = a[X][i * lanes + k]
                    moved = x + a[STEP][i * lanes + k]
                    out[k * size + i] = 0 if job.bounded and moved < 0.1 * x else moved
        if not left:
            return
        if job.bounded:
            step_inside(job, a, factor)
        else:
            for i in range(size * lanes):
                a[X][i] += a[STEP][i]
        evaluate(job, a)


def fit(
    rows, const real[:, :] gain, const real[:, :] base, const real[:, :] data, real[:, ::1] x,
    int counted, bint bounded, slice frame, double rtol,
):
    """Minimise the summed costs of ``u = gain * (B x) + base``, by primal-dual Newton steps.

    The first `counted` rows of B cost ``u - data log(u)``, and the others ``(u - data)² / 2``.
    If `bounded`, which counts need, `x` starts positive and stays non-negative. Returns the steps
    that brought each record within `rtol` inside `frame`, or 0 where that failed.
    """
    cdef Py_ssize_t records = x.shape[0], size = len(rows.first), length = rows.forward.shape[0]
    cdef Py_ssize_t lanes = lanes_of(<real*>NULL), start = 0, k
    dtype = np.asarray(x).dtype
    shapes = {np.shape(gain), np.shape(base), np.shape(data)}
    if shapes != {(records, length)} or x.shape[1] != size or not 0 <= counted <= length:
        raise ValueError(f"expected {length} rows and {size} unknowns for each record")
    first, last, _ = frame.indices(size)
    cdef Job job = Job(
        sparse(rows.forward, size, dtype), sparse(rows.adjoint, length, dtype),
        sparse(rows.gram, length, dtype), skyline(rows), counted, bounded, first, last, rtol,
    )
    cdef Py_ssize_t stride = (max(length, size) + 1) * lanes
    cdef real[::1] work = aligned(ARRAYS * stride + job.gram.rows * lanes, dtype)
    cdef int[::1] steps = np.zeros(records, np.intc)
    cdef real* a[ARRAYS]
    with nogil:
        for k in range(ARRAYS):
            a[k] = &work[k * stride]
        while start < records:
            deal(gain, start, a[GAIN], lanes)
            deal(base, start, a[BASE], lanes)
            deal(data, start, a[DATA], lanes)
            deal[real](x, start, a[X], lanes)
            fit_block(
                &job, &a[0], &work[ARRAYS * stride], &x[start, 0], &steps[start],
                min(lanes, records - start),
            )
            start += lanes
    return np.asarray(steps)


def variances(rows, const double[:, :] weights, const double[:, :] ridge):
    """The diagonal of the inverse of ``B' diag(weights) B + diag(ridge)``, for each record."""
    cdef Py_ssize_t records = ridge.shape[0], size = len(rows.first), length = weights.shape[1]
    cdef Py_ssize_t lanes = lanes_of(<double*>NULL), start = 0, i, k
    cdef Sparse gram = sparse(rows.gram, length, np.float64)
    cdef Skyline shape = skyline(rows)
    if weights.shape[0] != records or ridge.shape[1] != size:
        raise ValueError(f"expected weights, and a ridge of {size} values, for each record")
    cdef double[::1] entries = aligned(gram.rows * lanes, np.float64)
    cdef double[::1] work = aligned(max(length, 2 * size) * lanes, np.float64)
    cdef double[:, ::1] out = np.empty((records, size))
    cdef int[::1] below = np.empty(size, np.intc)
    with nogil:
        while start < records:
            deal(weights, start, &work[0], lanes)
            multiply(gram, &work[0], &entries[0], VECTORS)
            deal(ridge, start, &work[0], lanes)
            for i in range(size):
                for k in range(lanes):
                    entries[(shape.origin[i] + i) * lanes + k] += work[i * lanes + k]
            factorise(shape, &entries[0])
            invert(shape, &entries[0], &below[0], &work[0])
            for k in range(min(lanes, records - start)):
                for i in range(size):
                    out[start + k, i] = entries[(shape.origin[i] + i) * lanes + k]
            start += lanes
    return np.asarray(out)
