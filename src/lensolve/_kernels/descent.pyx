"""The vector work of minimisation within bounds, in few passes over memory.

Each pass forms a sum of vectors among the free samples, block by block, and takes the dot
products that are needed of it while the block is in cache.
"""

from cython.parallel cimport prange
from libc.math cimport INFINITY
from libc.string cimport memchr, memcpy, memset

from arrays cimport Parameter, Samples, matching, parameter, real, samples, threads_for
from blocks cimport BLOCK, CHUNKS, chunk_length, dot_block

cdef enum:
    MOST = 10  # vectors in a sum, and dot products of it

cdef enum Task:
    COMBINE, FIND_FREE, STEP

ctypedef struct Job:
    Task task
    Samples like
    int terms, others
    double[MOST] factors
    void* vectors[MOST]
    void* against[MOST]
    unsigned char* free
    void* out
    void* x
    void* landing
    Parameter low, high
    double keep, slack


cdef inline void sum_terms(
    const Job* job, Py_ssize_t start, Py_ssize_t size, real* total
) noexcept nogil:
    cdef const real* first = <real*>job.vectors[0] + start
    cdef const real* second = <real*>job.vectors[min(job.terms - 1, 1)] + start
    cdef real a = <real>job.factors[0], b = <real>job.factors[1]
    cdef Py_ssize_t i, k
    if job.terms == 1:
        for i in range(size):
            total[i] = a * first[i]
    else:
        for i in range(size):
            total[i] = a * first[i] + b * second[i]
    for k in range(2, job.terms):
        first, a = <real*>job.vectors[k] + start, <real>job.factors[k]
        for i in range(size):
            total[i] += a * first[i]


cdef inline void flag_free(
    const real* x, const real* slope, const real* low, const real* high, unsigned char* free,
    Py_ssize_t size,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int inside = 0
    for i in range(size):  # packing flags is slow, and most blocks touch no bound
        inside += (x[i] > low[i]) & (x[i] < high[i])
    if inside == size:
        memset(free, True, size)
        return
    for i in range(size):
        free[i] = ((x[i] > low[i]) | (slope[i] < 0)) & ((x[i] < high[i]) | (slope[i] > 0))


cdef inline void take_step(
    const real* x, real* step, const real* low, const real* high, real keep, real slack,
    real* landing, Py_ssize_t size,
) noexcept nogil:
    cdef real value, least
    cdef Py_ssize_t i
    for i in range(size):
        least = keep * (x[i] - low[i]) - slack
        least = low[i] + (least if (least > 0) & (least < <real>INFINITY) else <real>0)
        value = x[i] + step[i]
        value = least if value < least else value
        value = high[i] if value > high[i] else value
        step[i] = value - x[i]
        landing[i] = value


cdef void run_chunk(
    const Job* job, const real* x, Py_ssize_t start, Py_ssize_t end, double* products
) noexcept nogil:
    cdef real[BLOCK] total, lows, highs
    cdef const real* low = lows
    cdef const real* high = highs
    cdef const unsigned char* free
    cdef Py_ssize_t i, size
    cdef real value
    for i in range(BLOCK if x != NULL else 0):
        lows[i], highs[i] = (<real*>job.low.data)[0], (<real*>job.high.data)[0]
    while start < end:
        size = min(<Py_ssize_t>BLOCK, end - start)
        if x != NULL and not job.low.shared:
            low = <real*>job.low.data + start
        if x != NULL and not job.high.shared:
            high = <real*>job.high.data + start
        sum_terms(job, start, size, &total[0])
        if job.task == FIND_FREE:
            flag_free(x + start, &total[0], low, high, job.free + start, size)
        if job.free != NULL and memchr(job.free + start, False, size) != NULL:
            free = job.free + start
            for i in range(size):
                value = total[i]
                total[i] = value if free[i] else 0
        if job.task == STEP:
            take_step(
                x + start, &total[0], low, high, <real>job.keep, <real>job.slack,
                <real*>job.landing + start, size,
            )
        if job.out != NULL:
            memcpy(<real*>job.out + start, total, size * sizeof(real))
        for i in range(job.others):
            products[i] += dot_block(&total[0], <real*>job.against[i] + start, size)
        start += size


cdef list run(Job* job, int workers):
    cdef Py_ssize_t size = job.like.size, step = chunk_length(size), chunk, end, k
    cdef Py_ssize_t chunks = (size + step - 1) // step
    cdef int threads = threads_for(size * (job.terms + job.others), workers)
    cdef double[CHUNKS][MOST] products
    memset(products, 0, chunks * sizeof(products[0]))
    for chunk in prange(chunks, nogil=True, num_threads=threads):
        end = min((chunk + 1) * step, size)
        if job.like.single:
            run_chunk(job, <float*>job.x, chunk * step, end, products[chunk])
        else:
            run_chunk(job, <double*>job.x, chunk * step, end, products[chunk])
    for chunk in range(1, chunks):
        for k in range(job.others):
            products[0][k] += products[chunk][k]
    return [products[0][k] for k in range(job.others)]


cdef void* like_terms(Job* job, array, bint writable) except? NULL:
    return matching(array, job.like.size, job.like.single, writable)


cdef Job job_of(Task task, terms, free, out, against) except *:
    cdef Job job
    cdef unsigned char[::1] flags
    memset(&job, 0, sizeof(job))
    job.task, job.terms, job.others = task, len(terms), len(against)
    if not 0 < job.terms <= MOST or job.others > MOST:
        raise ValueError(f"expected 1 to {MOST} terms, and no more dot products")
    job.like = samples(terms[0][1], False)
    for k, (factor, vector) in enumerate(terms):
        job.factors[k], job.vectors[k] = factor, like_terms(&job, vector, False)
    for k, vector in enumerate(against):
        job.against[k] = like_terms(&job, vector, False)
    if out is not None:
        job.out = like_terms(&job, out, True)
    if free is not None:
        if free.size != job.like.size or free.dtype != bool or not free.flags.c_contiguous:
            raise ValueError(f"expected {job.like.size} contiguous flags")
        flags = free.reshape(-1).view("u1")
        job.free = &flags[0]
    return job


cdef int bound(Job* job, x, low, high) except -1:
    job.x = like_terms(job, x, False)
    job.low, job.high = parameter(low, job.like), parameter(high, job.like)
    return 0


def combine(terms, free, out, against, int workers):
    """As documented on `Cpu.combine`."""
    cdef Job job = job_of(COMBINE, terms, free, out, against)
    return run(&job, workers)


def find_free(x, gradient, low, high, free not None, against, int workers):
    """As documented on `Cpu.find_free`."""
    cdef Job job = job_of(FIND_FREE, [(1, gradient)], free, None, against)
    bound(&job, x, low, high)
    return run(&job, workers)


def bounded_step(
    x, terms, free, low, high, double keep, double slack, gradient, step, landing, int workers
):
    """As documented on `Cpu.bounded_step`."""
    cdef Job job = job_of(STEP, terms, free, step, [gradient])
    bound(&job, x, low, high)
    job.keep, job.slack, job.landing = keep, slack, like_terms(&job, landing, True)
    return run(&job, workers)[0]
