"""Roughness with a weight for each sample: its gradient, and its value at each sample."""

from cython.parallel cimport prange
from libc.string cimport memcpy

from arrays cimport Samples, matching, real, require_apart, samples, threads_for
from blocks cimport BLOCK, CHUNKS, chunk_length, dot_block
from edges cimport source_of

cdef enum Task:
    GRADIENT, ENERGY

ctypedef struct Job:
    Task task
    Py_ssize_t planes, rows, columns
    int edge
    bint add
    double own, linked


cdef inline Py_ssize_t beside(Py_ssize_t at, int side, Py_ssize_t size, int edge) noexcept nogil:
    """How far it is to a neighbour; 0, so that nothing differs, where there is none."""
    cdef Py_ssize_t source = source_of(at + side, size, edge)
    return source - at if source >= 0 else 0


cdef inline real link(Task task, const real* x, const real* q, Py_ssize_t to) noexcept nogil:
    cdef real difference = x[0] - x[to]
    return difference * (difference if task == ENERGY else q[0] + q[to])


cdef inline real found_at(
    Task task, int axes, const real* x, const real* q, real own, real linked, const Py_ssize_t* near
) noexcept nogil:
    cdef real total = link(task, x, q, near[0]) + link(task, x, q, near[1])
    total += link(task, x, q, near[2]) + link(task, x, q, near[3])
    if axes > 2:
        total += link(task, x, q, near[4]) + link(task, x, q, near[5])
    return own * (x[0] if task == ENERGY else q[0]) * x[0] + linked * total


cdef inline void along_row(
    const Job* job, Task task, int axes, const real* x, const real* q, Py_ssize_t* near,
    Py_ssize_t first, Py_ssize_t size, real* out,
) noexcept nogil:
    """`size` samples from column `first`, at which x and q point."""
    cdef real own = <real>job.own, linked = <real>(job.linked / 2)
    cdef Py_ssize_t i, end, n = job.columns
    near[0], near[1] = -1, 1
    for i in range(first == 0, size - (first + size == n)):
        out[i] = found_at(task, axes, x + i, q + i, own, linked, near)
    for end in range(2):
        i = end * (n - 1) - first
        if 0 <= i < size:
            near[0], near[1] = beside(first + i, -1, n, job.edge), beside(first + i, 1, n, job.edge)
            out[i] = found_at(task, axes, x + i, q + i, own, linked, near)


cdef inline void store_block(const real* x, real* out, Py_ssize_t size, bint add) noexcept nogil:
    cdef Py_ssize_t i
    if add:
        for i in range(size):
            out[i] += x[i]
    else:
        memcpy(out, x, size * sizeof(real))


cdef double run_chunk(
    const Job* job, const real* x, const real* q, real* out, Py_ssize_t at, Py_ssize_t end
) noexcept nogil:
    cdef real[BLOCK] found
    cdef Py_ssize_t[6] near
    cdef Py_ssize_t i, size, filled = 0, n = job.columns
    cdef Py_ssize_t first = at % n, row = at // n % job.rows, plane = at // (n * job.rows)
    cdef real own = <real>job.own
    cdef double total = 0
    while at < end:
        size = min(BLOCK - filled, end - at, n - first)
        for i in range(2):
            near[2 + i] = n * beside(row, 2 * i - 1, job.rows, job.edge)
            near[4 + i] = n * job.rows * beside(plane, 2 * i - 1, job.planes, job.edge)
        # Constants for each branch, so that each is compiled without the others' terms.
        if job.task == ENERGY:
            along_row(job, ENERGY, 3, x + at, q + at, near, first, size, &found[filled])
        elif not job.linked:
            for i in range(size):
                found[filled + i] = own * q[at + i] * x[at + i]
        elif job.planes > 1:
            along_row(job, GRADIENT, 3, x + at, q + at, near, first, size, &found[filled])
        else:
            along_row(job, GRADIENT, 2, x + at, q + at, near, first, size, &found[filled])
        at, first, filled = at + size, first + size, filled + size
        if first == n:
            first, row = 0, row + 1
        if row == job.rows:
            row, plane = 0, plane + 1
        if filled + n > BLOCK or at == end:
            total += dot_block(&found[0], x + at - filled, filled)
            store_block(&found[0], out + at - filled, filled, job.add)
            filled = 0
    return total


def roughness(x, weights, double own, double linked, int edge, out, bint add, int workers):
    """As documented on `Cpu.roughness`; with no `weights`, on `Cpu.add_squares`."""
    cdef Job job
    job.task = ENERGY if weights is None else GRADIENT
    job.planes, job.rows, job.columns = (1,) * (3 - x.ndim) + x.shape
    job.edge, job.add, job.own, job.linked = edge, add, own, linked
    cdef Samples source = samples(x, False), target = source
    cdef void* q = matching(x if weights is None else weights, source.size, source.single, False)
    target.data = matching(out, source.size, source.single, True)
    require_apart(source, target)
    cdef Py_ssize_t step = chunk_length(source.size), chunk, end
    cdef Py_ssize_t chunks = (source.size + step - 1) // step
    cdef double[CHUNKS] sums
    for chunk in prange(chunks, nogil=True, num_threads=threads_for(4 * source.size, workers)):
        end = min((chunk + 1) * step, source.size)
        if source.single:
            sums[chunk] = run_chunk(
                &job, <float*>source.data, <float*>q, <float*>target.data, chunk * step, end
            )
        else:
            sums[chunk] = run_chunk(
                &job, <double*>source.data, <double*>q, <double*>target.data, chunk * step, end
            )
    return sum([sums[k] for k in range(chunks)])
