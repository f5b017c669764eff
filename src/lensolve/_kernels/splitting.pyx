"""The pointwise steps of `solvers.splitting`, each in one pass over memory.

For a term f(z) with a dual e and a stiffness r, each finds the slope y of f at the z that minimises
``f(z) + r (z - Bx - e / r)² / 2``. It then gives the pull ``e - 2 y``, and moves e toward y.
"""

from cython.parallel cimport prange

from arrays cimport (
    Parameter, Samples, matching, parameter, real, require_apart, samples, threads_for
)
from blocks cimport BLOCK, chunk_length
from elementary cimport larger, smaller

cdef enum:
    SLABS = 16  # fixed, so that sums do not depend on the threads

ctypedef struct Step:
    double stiffness, relaxation

ctypedef struct Roughness:
    Py_ssize_t[3] shape
    double own, linked
    const void* centre  # NULL for zero
    void* own_dual
    void* link_duals[3]  # NULL on an axis that has no links


cdef inline real pull(real slope, real* dual, real relaxation) noexcept nogil:
    cdef real before = dual[0]
    dual[0] = before + relaxation * (slope - before)
    return before - slope - slope


cdef inline real square_pull(real z, real weight, real* dual, Step step) noexcept nogil:
    cdef real stiffness = <real>step.stiffness
    cdef real slope = weight / (weight + stiffness) * (stiffness * z + dual[0])
    return pull(slope, dual, <real>step.relaxation)


cdef void data_chunk(
    Step step, const real* signal, const real* weights, const real* room, real* point, real* dual,
    real* slopes, Py_ssize_t size,
) noexcept nogil:
    cdef real stiffness = <real>step.stiffness, force, move, height
    cdef Py_ssize_t i
    for i in range(size):
        force = stiffness * (signal[i] - point[i]) + dual[i]
        if room == NULL:
            move = (force - slopes[i]) / (stiffness + weights[i])
        else:  # a logarithm bends more than its expected curvature says
            height = larger(room[i], <real>1e-20)
            move = larger(-slopes[i], <real>0) / height
            move = (force - slopes[i]) / (stiffness + weights[i] + move)
            move = larger(move, <real>-0.7 * room[i]) if weights[i] > 0 else move
        point[i] += move
        slopes[i] = pull(force - stiffness * move, dual + i, <real>step.relaxation)


def data(signal, weights, room, point, dual, slopes, Step step, int workers):
    """As documented on `Cpu.split_data`."""
    cdef Samples out = samples(slopes, True)
    cdef void* s = matching(signal, out.size, out.single, False)
    cdef void* w = matching(weights, out.size, out.single, False)
    cdef void* h = NULL if room is None else matching(room, out.size, out.single, False)
    cdef void* u = matching(point, out.size, out.single, True)
    cdef void* e = matching(dual, out.size, out.single, True)
    cdef Py_ssize_t length = chunk_length(out.size), at
    for at in prange(0, out.size, length, nogil=True, num_threads=threads_for(out.size, workers)):
        if out.single:
            data_chunk(
                step, <float*>s + at, <float*>w + at, <float*>h + at if h else <float*>h,
                <float*>u + at, <float*>e + at, <float*>out.data + at, min(length, out.size - at),
            )
        else:
            data_chunk(
                step, <double*>s + at, <double*>w + at, <double*>h + at if h else <double*>h,
                <double*>u + at, <double*>e + at, <double*>out.data + at,
                min(length, out.size - at),
            )


cdef void bounds_chunk(
    Step step, const real* x, Parameter low, Parameter high, real* dual, real* out,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    cdef const real* lows = <real*>low.data
    cdef const real* highs = <real*>high.data
    cdef real stiffness = <real>step.stiffness, least = lows[0], most = highs[0], slope
    cdef Py_ssize_t i
    if low.shared and high.shared:
        for i in range(start, stop):
            slope = smaller(dual[i] + stiffness * (x[i] - least), <real>0)
            slope += larger(dual[i] + stiffness * (x[i] - most), <real>0)
            out[i] = pull(slope, dual + i, <real>step.relaxation)
        return
    for i in range(start, stop):
        slope = smaller(dual[i] + stiffness * (x[i] - (least if low.shared else lows[i])), <real>0)
        slope += larger(dual[i] + stiffness * (x[i] - (most if high.shared else highs[i])), <real>0)
        out[i] = pull(slope, dual + i, <real>step.relaxation)


def bounds(x, low, high, dual, out, Step step, int workers):
    """As documented on `Cpu.split_bounds`."""
    cdef Samples target = samples(out, True)
    cdef Py_ssize_t size = target.size, length = chunk_length(size), at, stop
    cdef void* source = matching(x, size, target.single, False)
    cdef void* e = matching(dual, size, target.single, True)
    cdef Parameter least = parameter(low, target), most = parameter(high, target)
    for at in prange(0, size, length, nogil=True, num_threads=threads_for(size, workers)):
        stop = min(at + length, size)
        if target.single:
            bounds_chunk(
                step, <float*>source, least, most, <float*>e, <float*>target.data, at, stop
            )
        else:
            bounds_chunk(
                step, <double*>source, least, most, <double*>e, <double*>target.data, at, stop
            )


cdef inline void link_run(
    Step step, real linked, const real* x, const real* q, real* dual, real* out,
    Py_ssize_t to, Py_ssize_t size,
) noexcept nogil:
    """The links from `size` samples in a row to those that lie `to` further on."""
    cdef real[BLOCK] flow
    cdef Py_ssize_t i, count
    while size > 0:
        count = min(size, <Py_ssize_t>BLOCK)
        for i in range(count):
            flow[i] = square_pull(x[i + to] - x[i], <real>0.5 * (q[i] + q[i + to]), dual + i, step)
        for i in range(count):
            out[i] -= linked * flow[i]
        for i in range(count):
            out[i + to] += linked * flow[i]
        x, q, dual, out, size = x + count, q + count, dual + count, out + count, size - count


cdef void roughness_rows(
    const Roughness* job, Step step, const real* x, const real* q, real* out,
    Py_ssize_t first, Py_ssize_t last,
) noexcept nogil:
    cdef Py_ssize_t n = job.shape[2], rows = job.shape[1], line, at, i, to, axis, stride, place
    cdef real own = <real>job.own, linked = <real>job.linked, z
    cdef const real* centre = <real*>job.centre
    cdef real* dual
    for line in range(first, last):
        at, dual = line * n, <real*>job.own_dual
        for i in range(at, at + n if own else at):
            z = x[i] - (centre[i] if centre != NULL else <real>0)
            out[i] += own * square_pull(z, q[i], dual + i, step)
        for axis in range(2):
            dual = <real*>job.link_duals[axis]
            if dual != NULL:
                stride, place = (n, line % rows) if axis else (n * rows, line // rows)
                to = stride if place + 1 < job.shape[axis] else -place * stride
                link_run(step, linked, x + at, q + at, dual + at, out + at, to, n)
        dual = <real*>job.link_duals[2]
        if dual != NULL:
            link_run(step, linked, x + at, q + at, dual + at, out + at, 1, n - 1)
            at += n - 1
            link_run(step, linked, x + at, q + at, dual + at, out + at, 1 - n, 1)


def roughness(x, centre, weights, double own, double linked, duals, out, Step step, int workers):
    """As documented on `Cpu.split_roughness`."""
    cdef Samples source = samples(x, False), target = source
    cdef Py_ssize_t size = source.size, axis, colour, slab, first, last
    cdef void* q = matching(weights, size, source.single, False)
    target.data = matching(out, size, source.single, True)
    require_apart(source, target)
    if len(duals) != (own != 0) + x.ndim * (linked != 0):
        raise ValueError("expected a dual for each term")
    cdef Roughness job
    job.shape, job.own, job.linked = (1,) * (3 - x.ndim) + x.shape, own, linked
    job.centre = NULL if centre is None else matching(centre, size, source.single, False)
    job.own_dual = matching(duals[0], size, source.single, True) if own else NULL
    for axis in range(3):
        job.link_duals[axis] = NULL
        if linked and job.shape[axis] > 1:
            job.link_duals[axis] = matching(duals[len(duals) - 3 + axis], size, source.single, True)
    # A slab also writes to the start of the next, so neighbours take turns.
    cdef Py_ssize_t layers = job.shape[0] if job.shape[0] > 1 else job.shape[1]
    cdef Py_ssize_t lines = size // job.shape[2] // layers, slabs = min(SLABS, layers // 2 * 2) or 1
    cdef int threads = threads_for(4 * size, workers)
    for colour in range(2):
        for slab in prange(colour, slabs, 2, nogil=True, num_threads=threads):
            first, last = slab * layers // slabs * lines, (slab + 1) * layers // slabs * lines
            if source.single:
                roughness_rows(
                    &job, step, <float*>source.data, <float*>q, <float*>target.data, first, last
                )
            else:
                roughness_rows(
                    &job, step, <double*>source.data, <double*>q, <double*>target.data, first, last
                )


cdef void spectra_chunk(
    const real* blur, const real* gain, real* seen, real* scene, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real a, b, c, d
    for i in range(start, stop):
        a, b = blur[2 * i], blur[2 * i + 1]
        c = gain[i] * (scene[2 * i] + a * seen[2 * i] + b * seen[2 * i + 1])
        d = gain[i] * (scene[2 * i + 1] + a * seen[2 * i + 1] - b * seen[2 * i])
        scene[2 * i], scene[2 * i + 1] = c, d
        seen[2 * i], seen[2 * i + 1] = a * c - b * d, a * d + b * c


def spectra(blur, gain, seen, scene, int workers):
    """As documented on `Cpu.split_spectra`, for complex arrays viewed as pairs of floats."""
    cdef Samples g = samples(gain, False)
    cdef void* a = matching(blur, 2 * g.size, g.single, False)
    cdef void* u = matching(seen, 2 * g.size, g.single, True)
    cdef void* v = matching(scene, 2 * g.size, g.single, True)
    cdef Py_ssize_t length = chunk_length(g.size), at, stop
    for at in prange(0, g.size, length, nogil=True, num_threads=threads_for(4 * g.size, workers)):
        stop = min(at + length, g.size)
        if g.single:
            spectra_chunk(<float*>a, <float*>g.data, <float*>u, <float*>v, at, stop)
        else:
            spectra_chunk(<double*>a, <double*>g.data, <double*>u, <double*>v, at, stop)
