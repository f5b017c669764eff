"""Roughness with a weight for each sample: its gradient, and its value at each sample."""

from cython.parallel cimport prange
from libc.string cimport memcpy, memset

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
    const void* centre  # NULL for zero


cdef inline Py_ssize_t beside(Py_ssize_t at, int side, Py_ssize_t size, int edge) noexcept nogil:
    """How far it is to a neighbour; 0, so that nothing differs, where there is none."""
    cdef Py_ssize_t source = source_of(at + side, size, edge)
    return source - at if source >= 0 else 0


cdef inline real link(Task task, const real* x, const real* q, Py_ssize_t to) noexcept nogil:
    cdef real difference = x[0] - x[to]
    return difference * (difference if task == ENERGY else q[0] + q[to])


cdef inline real links(
    Task task, int axes, const real* x, const real* q, const Py_ssize_t* near
) noexcept nogil:
    cdef real total = link(task, x, q, near[0]) + link(task, x, q, near[1])
    total += link(task, x, q, near[2]) + link(task, x, q, near[3])
    if axes > 2:
        total += link(task, x, q, near[4]) + link(task, x, q, near[5])
    return total


cdef inline void along_row(
    const Job* job, Task task, int axes, const real* x, const real* q, Py_ssize_t* near,
    Py_ssize_t first, Py_ssize_t size, real* out,
) noexcept nogil:
    """The links of `size` samples from column `first`, at which x and q point."""
    cdef real linked = <real>(job.linked / 2)
    cdef Py_ssize_t i, end, n = job.columns
    near[0], near[1] = -1, 1
    for i in range(first == 0, size - (first + size == n)):
        out[i] = linked * links(task, axes, x + i, q + i, near)
    for end in range(2):
        i = end * (n - 1) - first
        if 0 <= i < size:
            near[0], near[1] = beside(first + i, -1, n, job.edge), beside(first + i, 1, n, job.edge)
            out[i] = linked * links(task, axes, x + i, q + i, near)


cdef inline double finish_block(
    const Job* job, const real* x, const real* q, real* out, Py_ssize_t at, Py_ssize_t size,
    real* found,
) noexcept nogil:
    """Add each sample's own term to the links that were `found`, store them, and give the value."""
    cdef real[BLOCK] departure, pull
    cdef real own = <real>job.own
    cdef const real* centre = <real*>job.centre
    cdef double total = dot_block(found, x + at, size) if job.linked else 0
    cdef Py_ssize_t i
    if own:
        for i in range(size):
            departure[i] = x[at + i] - (centre[at + i] if centre != NULL else <real>0)
            pull[i] = own * departure[i] * (departure[i] if job.task == ENERGY else q[at + i])
            found[i] += pull[i]
        total += dot_block(&pull[0], &departure[0], size)
    if job.add:
        for i in range(size):
            out[at + i] += found[i]
    else:
        memcpy(out + at, found, size * sizeof(real))
    return total


cdef double run_chunk(
    const Job* job, const real* x, const real* q, real* out, Py_ssize_t at, Py_ssize_t end
) noexcept nogil:
    cdef real[BLOCK] found
    cdef Py_ssize_t[6] near
    cdef Py_ssize_t i, size, filled = 0, n = job.columns
    cdef Py_ssize_t first = at % n, row = at // n % job.rows, plane = at // (n * job.rows)
    cdef double total = 0
    while at < end:
        size = min(BLOCK - filled, end - at, n - first)
        for i in range(2):
            near[2 + i] = n * beside(row, 2 * i - 1, job.rows, job.edge)
            near[4 + i] = n * job.rows * beside(plane, 2 * i - 1, job.planes, job.edge)
        # Constants for each branch, so that each is compiled without the others' terms.
        if not job.linked:
            memset(&found[filled], 0, size * sizeof(real))
        elif job.task == ENERGY:
            along_row(job, ENERGY, 3, x + at, q + at, near, first, size, &found[filled])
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
            total += finish_block(job, x, q, out, at - filled, filled, &found[0])
            filled = 0
    return total


def roughness(x, centre, weights, double own, double linked, int edge, out, bint add, int workers):
    """As documented on `Cpu.roughness`; with no `weights`, on `Cpu.add_squares`."""
    cdef Job job
    job.task = ENERGY if weights is None else GRADIENT
    job.planes, job.rows, job.columns = (1,) * (3 - x.ndim) + x.shape
    job.edge, job.add, job.own, job.linked, job.centre = edge, add, own, linked, NULL
    cdef Samples source = samples(x, False), target = source
    cdef void* q = matching(x if weights is None else weights, source.size, source.single, False)
    if centre is not None:
        job.centre = matching(centre, source.size, source.single, False)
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
