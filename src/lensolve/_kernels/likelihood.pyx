"""Misfits of the named noise laws, fused with their gradients.

Each law turns a block of data and means into a term and a slope for each sample. Terms are
deviances, small near a fit and accurate relative to their own size, and are summed in float64.
"""

from cython.parallel cimport prange
from libc.math cimport M_PI, NAN, exp, lgamma, log, rint, sqrt

from arrays cimport Samples, matching, real, samples, threads_for
from elementary cimport deviance, exponential, larger, log_ratio, smaller

cdef enum:
    BLOCK = 256  # a block's work arrays stay in the first-level cache
    CHUNKS = 64  # fixed, so that sums do not depend on the number of threads
    TABULATED = 1024
    LONGEST_SUM = 256  # twice what any valid input needs; it stops the others

cdef enum Law:
    GAUSSIAN, POISSON, POISSON_GAUSSIAN, HIGH_COUNT, LOG_NORMAL

LAWS = ("gaussian", "poisson", "poisson_gaussian", "high_count", "log_normal")

ctypedef struct Parameter:
    void* data
    bint shared  # one value for all samples

ctypedef struct Job:
    Law law
    void* data
    Parameter scale
    Parameter variance
    void* mean
    void* gradient
    void* terms
    double floor

cdef double[TABULATED] STIRLING
STIRLING[0] = 1
for n in range(1, TABULATED):
    STIRLING[n] = exp(lgamma(n + 1) + n - n * log(n))


cdef inline double stirling(double z) noexcept nogil:
    """z! e^z / z^z, for a whole number z."""
    if 0 <= z < <double>TABULATED:
        return STIRLING[<int>z]
    return sqrt(2 * M_PI * z) * (1 + (1 + 1 / (24 * z)) / (12 * z))


cdef inline void poisson(real y, real u, real* term, real* slope) noexcept nogil:
    term[0] = <real>NAN if y < 0 else deviance(y, u)
    slope[0] = (u - y) / u


cdef inline void high_count(real y, real u, real* term, real* slope) noexcept nogil:
    cdef real half = 0.5, one = 1, inverse = one / u, gap = (u - y) * inverse
    term[0] = half * (gap * (u - y) + log_ratio(u, larger(y, one)))
    slope[0] = gap + half * (inverse - gap * gap)


cdef inline void log_normal(real u, real variance, real* term, real* slope) noexcept nogil:
    cdef real gap = log_ratio(u, <real>1), pull = gap / variance
    term[0] = <real>0.5 * gap * pull
    slope[0] = pull / u


cdef inline real saddle_tilt(real y, real u, real variance) noexcept nogil:
    """The t that solves u exp(t) + variance t = y."""
    cdef real one = 1, two = 2, level = log_ratio(u, variance), reach = y / variance
    cdef real x = level + reach, rate, excess, rise
    cdef int _
    # Wright's omega of x within 2%, and then Halley's steps, which triple the digits.
    cdef real soft = larger(x, <real>0) + log_ratio(one + exponential(smaller(x, -x)), one)
    cdef real omega = soft * (one - log_ratio(one + soft, one) / (two + soft))
    cdef real t = log_ratio(omega, one) - level if x > 0 else reach - omega
    for _ in range(2):
        rate = u * exponential(t)
        excess = rate - y + variance * t
        rise = rate + variance
        t -= two * excess / (two * rise - excess * rate / rise)
    return t


cdef inline void saddle_point(
    real y, real u, real variance, real t, real* term, real* slope
) noexcept nogil:
    """The Poisson plus Gaussian misfit by its expansion in 1 / spread, up to the third power."""
    cdef real half = 0.5, one = 1, growth = exponential(t), rate = u * growth
    cdef real spread = rate + variance, e = one / spread, a = rate * e
    cdef real first = a * (<real>3 - <real>5 * a) * <real>(1.0 / 24)
    cdef real second = a * (a * (a * (<real>15 * a - <real>25) + <real>11) - one) * <real>(1.0 / 48)
    cdef real first_slope = a * (<real>0.625 * a - <real>(2.0 / 3)) + <real>0.125
    cdef real second_slope = (
        a * (a * (a * (<real>185 - <real>90 * a) - <real>119) + <real>25) - one
    ) * <real>(1.0 / 48)
    term[0] = (
        deviance(rate, u) + t * (y - rate - half * variance * t)
        + half * log_ratio(spread, larger(y, <real>0) + variance) - e * (first + e * second)
    )
    slope[0] = (
        one - growth + growth * variance * e * e * (half - e * (first_slope + e * second_slope))
    )


cdef void sum_over_counts(
    const real* y, const real* u, const real* variance, const real* centre,
    real* term, real* slope, int size,
) noexcept nogil:
    """The Poisson plus Gaussian misfit by its defining sum, outwards from the largest term.

    Neighbouring terms differ by u / z exp((y - z + 1/2) / variance), whose last factor is
    geometric in z, so no term needs an exponential of its own.
    """
    cdef real[BLOCK] above, below, rise, fall, decay, mass, moment, factorial
    cdef real negligible = 1e-8 if sizeof(real) == 4 else 1e-17
    cdef real half = 0.5, one = 1, step = 0, up, down, gap, precision
    cdef int i, active
    for i in range(size):
        factorial[i] = <real>stirling(centre[i])
    for i in range(size):
        precision = one / variance[i]
        gap = y[i] - centre[i]
        rise[i] = u[i] * exponential((gap - half) * precision)
        fall[i] = exponential(-(gap + half) * precision) / u[i] if centre[i] > 0 else <real>0
        decay[i] = exponential(-precision)
        above[i] = below[i] = mass[i] = one
        moment[i] = 0
    active = size
    while active and step < <real>LONGEST_SUM:
        active = 0
        step += one
        for i in range(size):
            up = above[i] * rise[i] / (centre[i] + step)
            down = below[i] * fall[i] * (centre[i] - step + one)
            mass[i] += up + down
            moment[i] += step * (up - down)
            above[i] = up if up > negligible else <real>0
            below[i] = down if down > negligible else <real>0
            rise[i] *= decay[i] if up > negligible else <real>0
            fall[i] *= decay[i] if down > negligible else <real>0
            active += up + down > negligible
    for i in range(size):
        gap = y[i] - centre[i]
        up = factorial[i] / mass[i]
        term[i] = deviance(centre[i], u[i]) + half * (
            gap * gap / variance[i]
            + log_ratio(up * up * variance[i], larger(y[i], <real>0) + variance[i])
        )
        slope[i] = (u[i] - centre[i] - moment[i] / mass[i]) / u[i]


cdef void poisson_gaussian(
    const real* y, const real* u, const real* variance, real* term, real* slope, int size
) noexcept nogil:
    """-log p(y | u) - log(2 pi (max(y, 0) + variance)) / 2, at a cost bounded for all inputs.

    The expansion errs by 0.003 / spread^3, and by the ripple of whole counts,
    2 exp(-2 pi^2 variance). Where either would show, the defining sum is short.
    """
    cdef real least_spread = 30 if sizeof(real) == 4 else 600
    cdef real least_variance = 0.9 if sizeof(real) == 4 else 1.5
    cdef real[BLOCK] tilt, ys, us, variances, centres, terms, slopes
    cdef int[BLOCK] index
    cdef int i, j, count = 0
    cdef real rate
    for i in range(size):
        tilt[i] = saddle_tilt(y[i], u[i], variance[i])
    for i in range(size):
        rate = y[i] - variance[i] * tilt[i]
        index[count] = i
        count += (rate + variance[i] < least_spread) | (variance[i] < least_variance)
    if count < size:
        for i in range(size):
            saddle_point(y[i], u[i], variance[i], tilt[i], &term[i], &slope[i])
    for j in range(count):
        i = index[j]
        ys[j], us[j], variances[j] = y[i], u[i], variance[i]
        centres[j] = <real>rint(larger(y[i] - variance[i] * tilt[i], <real>0))
    sum_over_counts(ys, us, variances, centres, terms, slopes, count)
    for j in range(count):
        term[index[j]], slope[index[j]] = terms[j], slopes[j]


cdef inline void continue_below(real u, real floor, real* term, real* slope) noexcept nogil:
    """Extend a misfit from `floor` down to `u` by a parabola, with a wall below -floor."""
    cdef real half = 0.5, zero = 0, one = 1, steep = one / floor
    cdef real gap = smaller(u - floor, zero), depth = smaller(u + floor, zero)
    cdef real pull = larger(one - slope[0], zero), bend = pull * gap * smaller(pull, steep)
    term[0] += gap * (slope[0] + half * bend) + half * steep * depth * depth
    slope[0] += bend + steep * depth


cdef void positive_law(
    Job* job, const real* y, const real* scale, const real* variance, const real* mean,
    real* term, real* slope, int size,
) noexcept nogil:
    cdef real floor = job.floor or (1e-30 if sizeof(real) == 4 else 1e-300)
    cdef real[BLOCK] u
    cdef int i, below = 0
    for i in range(size):
        u[i] = larger(scale[i] * mean[i], floor) if scale[i] != 0 else <real>1
        below += u[i] <= floor
    if job.law == POISSON:
        for i in range(size):
            poisson(y[i], u[i], &term[i], &slope[i])
    elif job.law == HIGH_COUNT:
        for i in range(size):
            high_count(y[i], u[i], &term[i], &slope[i])
    elif job.law == LOG_NORMAL:
        for i in range(size):
            log_normal(u[i], variance[i], &term[i], &slope[i])
    else:
        poisson_gaussian(y, u, variance, term, slope, size)
    if below and job.floor > 0:
        for i in range(size):
            continue_below(scale[i] * mean[i], floor, &term[i], &slope[i])
    elif below:  # only a misfit that is the mean itself, as at zero counts, reaches down to 0
        for i in range(size):
            if u[i] <= floor:
                term[i] = scale[i] * mean[i] if mean[i] >= 0 and term[i] == floor else <real>NAN


cdef inline const real* block_of(
    Parameter parameter, Py_ssize_t start, const real* repeated
) noexcept nogil:
    return repeated if parameter.shared else <real*>parameter.data + start


cdef double chunk_misfit(Job* job, real* gradient, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef real[BLOCK] term, slope, scales, variances
    cdef double[BLOCK] sums
    cdef const real* y
    cdef const real* mean
    cdef const real* scale
    cdef const real* variance
    cdef real* out
    cdef real kept
    cdef double total = 0
    cdef Py_ssize_t start = first
    cdef int i, size
    for i in range(BLOCK):
        scales[i], variances[i] = (<real*>job.scale.data)[0], (<real*>job.variance.data)[0]
        sums[i] = 0
    while start < end:
        size = <int>min(<Py_ssize_t>BLOCK, end - start)
        y, mean, out = <real*>job.data + start, <real*>job.mean + start, gradient + start
        scale = block_of(job.scale, start, <const real*>scales)
        variance = block_of(job.variance, start, <const real*>variances)
        if job.law == GAUSSIAN:
            for i in range(size):
                slope[i] = scale[i] * (mean[i] - y[i])
                term[i] = <real>0.5 * slope[i] * slope[i]
        else:
            positive_law(job, y, scale, variance, mean, &term[0], &slope[0], size)
        for i in range(size):
            kept = term[i] if scale[i] != 0 else <real>0
            sums[i] += kept
            kept = scale[i] * slope[i]
            out[i] = kept if scale[i] != 0 else <real>0
        if job.terms != NULL:
            for i in range(size):
                (<real*>job.terms)[start + i] = term[i] if scale[i] != 0 else <real>0
        start += size
    for i in range(BLOCK):
        total += sums[i]
    return total


cdef Parameter parameter(array, Samples like) except *:
    cdef bint shared = array.size == 1
    return Parameter(matching(array, 1 if shared else like.size, like.single, False), shared)


def misfit(str law, data, scale, variance, mean, gradient, double floor, terms, int workers):
    """The summed misfit of `law`, as documented on `Cpu.misfit`."""
    cdef Samples out = samples(gradient, True)
    cdef Job job = Job(
        LAWS.index(law),
        matching(data, out.size, out.single, False),
        parameter(scale, out),
        parameter(variance, out),
        matching(mean, out.size, out.single, False),
        out.data,
        NULL,
        floor,
    )
    if terms is not None:
        job.terms = matching(terms, out.size, out.single, True)
    cdef Py_ssize_t step = (out.size // (CHUNKS * 4096) + 1) * 4096
    cdef Py_ssize_t chunks = (out.size + step - 1) // step, chunk, end
    cdef int threads = threads_for(out.size * (40 if job.law == POISSON_GAUSSIAN else 4), workers)
    cdef double[CHUNKS] sums
    cdef double total = 0
    for chunk in prange(chunks, nogil=True, num_threads=threads, schedule="dynamic"):
        end = min((chunk + 1) * step, out.size)
        if out.single:
            sums[chunk] = chunk_misfit(&job, <float*>out.data, chunk * step, end)
        else:
            sums[chunk] = chunk_misfit(&job, <double*>out.data, chunk * step, end)
    for chunk in range(chunks):
        total += sums[chunk]
    return total
