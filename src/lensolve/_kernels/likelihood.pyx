"""Misfits of the named noise laws, fused with their gradients.

Each law turns a block of data and means into a term and a slope for each sample. Terms are
deviances, small near a fit and accurate relative to their own size, and after a first sum of four
are added up in float64.
"""

from cython.parallel cimport prange
from libc.math cimport M_PI, NAN, exp, lgamma, log, rint, sqrt
from libc.string cimport memcpy

from arrays cimport Parameter, Samples, matching, parameter, real, samples, threads_for
from blocks cimport CHUNKS, chunk_length
from elementary cimport deviance, exponential, larger, log_ratio, rough_log_ratio, smaller

cdef enum:
    BLOCK = 256  # a block's work arrays stay in the first-level cache
    SUMS = BLOCK // 4  # independent partial sums, so that adding vectorises
    TABULATED = 1024
    LONGEST_SUM = 256  # twice what any valid input needs; it stops the others

cdef enum Law:
    GAUSSIAN, POISSON, POISSON_GAUSSIAN, HIGH_COUNT, LOG_NORMAL, SHIFTED_POISSON

LAWS = ("gaussian", "poisson", "poisson_gaussian", "high_count", "log_normal", "shifted_poisson")

ctypedef struct Job:
    Law law
    void* data
    Parameter scale
    Parameter variance
    void* mean
    void* gradient
    void* terms
    double floor

# The logarithm of the saddle point's correction: row k holds the coefficients of a, a², ... in
# the term of e^(k + 1), where e = 1 / (rate + variance) and a = rate e. They follow from the
# cumulants past the second all being the rate; at a = 1 they give Stirling's series.
cdef double[4][8] EXPANSION
for k, (denominator, numerators) in enumerate([
    (24, [3, -5]),
    (48, [-1, 11, -25, 15]),
    (5760, [15, -669, 5150, -13730, 14775, -5525]),
    (11520, [-3, 486, -9583, 62670, -183405, 265810, -186825, 50850]),
]):
    for n, numerator in enumerate(numerators):
        EXPANSION[k][n] = numerator / denominator

cdef double[TABULATED] STIRLING
STIRLING[0] = 1
for n in range(1, TABULATED):
    STIRLING[n] = exp(lgamma(n + 1) + n - n * log(n))


cdef inline double stirling(double z) noexcept nogil:
    """z! e^z / z^z, for a whole number z."""
    if 0 <= z < <double>TABULATED:
        return STIRLING[<int>z]
    return sqrt(2 * M_PI * z) * (1 + (1 + 1 / (24 * z)) / (12 * z))


cdef inline void high_count(real y, real u, real* term, real* slope) noexcept nogil:
    cdef real half = 0.5, one = 1, inverse = one / u, gap = (u - y) * inverse
    term[0] = half * (gap * (u - y) + log_ratio(u, larger(y, one)))
    slope[0] = gap + half * (inverse - gap * gap)


cdef inline void log_normal(real u, real variance, real* term, real* slope) noexcept nogil:
    cdef real gap = log_ratio(u, <real>1), pull = gap / variance
    term[0] = <real>0.5 * gap * pull
    slope[0] = pull / u


cdef void shifted_poisson(
    const real* y, const real* u, const real* variance, real* term, real* slope, int size
) noexcept nogil:
    """Poisson's misfit with the variance added to both. A count that is still negative counts."""
    cdef int i
    for i in range(size):
        term[i] = deviance(larger(y[i] + variance[i], <real>0), u[i] + variance[i])
    for i in range(size):
        term[i] -= smaller(y[i] + variance[i], <real>0) * log_ratio(u[i] + variance[i], variance[i])
        slope[i] = (u[i] - y[i]) / (u[i] + variance[i])


cdef void rough_rates(
    const real* y, const real* u, const real* variance, real* rate, int size
) noexcept nogil:
    """The saddle point, rate + variance log(rate / u) = y, within about 2%.

    It is variance times Wright's omega of x. Here and below, loops are kept short so that the
    processor overlaps their iterations.
    """
    cdef float[BLOCK] x, omega
    cdef float one = 1, two = 2
    cdef int i
    for i in range(size):
        rate[i] = rough_log_ratio(u[i], variance[i]) + y[i] / variance[i]
    for i in range(size):
        x[i] = <float>rate[i]
        omega[i] = one + exponential(larger(smaller(x[i], -x[i]), <float>-20))
    for i in range(size):
        omega[i] = larger(x[i], <float>0) + rough_log_ratio(omega[i], one)
    for i in range(size):
        omega[i] -= omega[i] / (two + omega[i]) * rough_log_ratio(one + omega[i], one)
        rate[i] = variance[i] * omega[i]


cdef inline void add_order(
    int order, const real* a, const real* e, real* series, real* by_rate, int size
) noexcept nogil:
    """One step of Horner's rule in e, for the expansion and its derivative by the rate over e."""
    cdef real value, change
    cdef int i, j
    for i in range(size):
        value = change = 0
        for j in range(2 * order - 1, -1, -1):
            value += <real>EXPANSION[order - 1][j]
            change = change * a[i] + value
            value *= a[i]
        series[i] = (series[i] + value) * e[i]
        by_rate[i] = (by_rate[i] + (<real>1 - a[i]) * change - <real>order * value) * e[i]


cdef void saddle_points(
    const real* y, const real* u, const real* variance, real* rate,
    real* term, real* slope, int size,
) noexcept nogil:
    """The Poisson plus Gaussian misfit by its expansion about the saddle point `rate`."""
    cdef real[BLOCK] t, growth, e, a, series, by_rate
    cdef real half = 0.5, one = 1, two = 2, excess, rise, value, change
    cdef int i, _
    # The tilt t = log(rate / u), refined by Halley's steps, which triple the digits.
    for i in range(size):
        value, change = log_ratio(rate[i], u[i]), (y[i] - rate[i]) / variance[i]
        t[i] = value if rate[i] > half * variance[i] else change
    for _ in range(1 if sizeof(real) == 4 else 2):
        for i in range(size):
            rate[i] = u[i] * exponential(t[i])
        for i in range(size):
            excess, rise = rate[i] - y[i] + variance[i] * t[i], rate[i] + variance[i]
            t[i] -= two * excess / (two * rise - excess * (rate[i] / rise))
    for i in range(size):
        growth[i] = exponential(t[i])
        rate[i] = u[i] * growth[i]
    for i in range(size):
        term[i] = deviance(rate[i], u[i]) + t[i] * (y[i] - rate[i] - half * variance[i] * t[i])
    for i in range(size):
        term[i] += half * log_ratio(rate[i] + variance[i], larger(y[i], <real>0) + variance[i])
        e[i] = one / (rate[i] + variance[i])
        a[i] = rate[i] * e[i]
        series[i] = by_rate[i] = 0
    if sizeof(real) == 8:
        add_order(4, &a[0], &e[0], &series[0], &by_rate[0], size)
    add_order(3, &a[0], &e[0], &series[0], &by_rate[0], size)
    add_order(2, &a[0], &e[0], &series[0], &by_rate[0], size)
    add_order(1, &a[0], &e[0], &series[0], &by_rate[0], size)
    for i in range(size):
        term[i] -= series[i]
        slope[i] = one - growth[i] + growth[i] * variance[i] * e[i] * e[i] * (half - by_rate[i])


cdef void sum_over_counts(
    const real* y, const real* u, const real* variance, real* centre,
    real* term, real* slope, int size,
) noexcept nogil:
    """The Poisson plus Gaussian misfit by its defining sum, outwards from about `centre`.

    Neighbouring terms differ by u / z exp((y - z + 1/2) / variance), whose last factor is
    geometric in z, so no term needs an exponential of its own.
    """
    cdef real[BLOCK] above, below, rise, fall, decay, mass, moment, factorial
    cdef real negligible = 1e-6 if sizeof(real) == 4 else 1e-12
    cdef real zero = 0, half = 0.5, one = 1, step, up, down, gap
    cdef int i, j, active, steps = 0
    for i in range(size):
        centre[i] = <real>rint(centre[i])
    for i in range(size):
        factorial[i] = <real>stirling(centre[i])
    for i in range(size):
        rise[i] = exponential((y[i] - centre[i] - half) / variance[i])
    for i in range(size):
        fall[i] = exponential((centre[i] - y[i] - half) / variance[i])
    for i in range(size):
        decay[i], down = rise[i] * fall[i], fall[i] / u[i]
        rise[i] *= u[i]
        fall[i] = down if centre[i] > zero else zero
        above[i] = below[i] = mass[i] = one
        moment[i] = zero
    active = size
    while active and steps < LONGEST_SUM:
        active = 0
        for i in range(size):
            up, down = above[i], below[i]
            for j in range(1, 3):
                step = <real>(steps + j)
                up *= rise[i] / (centre[i] + step)
                down *= fall[i] * (centre[i] - (step - one))
                mass[i] += up + down
                moment[i] += step * (up - down)
                rise[i] *= decay[i]
                fall[i] *= decay[i]
            above[i] = up if up > negligible else zero
            below[i] = down if down > negligible else zero
            active += up + down > negligible
        steps += 2
    for i in range(size):
        factorial[i] /= mass[i]
        slope[i] = (u[i] - centre[i] - moment[i] / mass[i]) / u[i]
        gap = y[i] - centre[i]
        mass[i] = gap * gap / variance[i]
    for i in range(size):
        term[i] = mass[i] + log_ratio(
            factorial[i] * factorial[i] * variance[i], larger(y[i], zero) + variance[i]
        )
    for i in range(size):
        term[i] = half * term[i] + deviance(centre[i], u[i])


cdef void poisson_gaussian(
    const real* y, const real* u, const real* variance, real* term, real* slope, int size
) noexcept nogil:
    """-log p(y | u) - log(2 pi (max(y, 0) + variance)) / 2, at a cost bounded for all inputs.

    The expansion errs by 0.001 over the next power of rate + variance, and by the ripple of whole
    counts, 2 exp(-2 pi² variance). Where either would show, the defining sum is short.
    """
    cdef real least_spread = 9 if sizeof(real) == 4 else 32
    cdef real least_variance = 0.9 if sizeof(real) == 4 else 1.4
    cdef real[BLOCK] rate, ys, us, variances, rates, terms, slopes
    cdef int[BLOCK] summed, place
    cdef int i, j, count = 0, front = 0
    rough_rates(y, u, variance, &rate[0], size)
    for i in range(size):
        summed[i] = (rate[i] + variance[i] < least_spread) | (variance[i] < least_variance)
        count += summed[i]
    if count == 0:
        saddle_points(y, u, variance, &rate[0], term, slope, size)
    elif count == size:
        sum_over_counts(y, u, variance, &rate[0], term, slope, size)
    else:
        for i in range(size):  # the samples to be summed go first
            j = front + (1 - summed[i]) * (count + i - 2 * front)
            front += summed[i]
            place[i], ys[j], us[j], variances[j], rates[j] = j, y[i], u[i], variance[i], rate[i]
        sum_over_counts(ys, us, variances, rates, terms, slopes, count)
        saddle_points(
            &ys[count], &us[count], &variances[count], &rates[count],
            &terms[count], &slopes[count], size - count,
        )
        for i in range(size):
            term[i], slope[i] = terms[place[i]], slopes[place[i]]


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
    cdef int i, below = 0, negative = 0
    for i in range(size):  # masked samples are evaluated at a harmless mean
        u[i] = larger(scale[i] * mean[i] + (<real>1 if scale[i] == 0 else <real>0), floor)
        below += u[i] <= floor
    if job.law == POISSON:
        for i in range(size):
            term[i] = deviance(y[i], u[i])
        for i in range(size):
            slope[i] = (u[i] - larger(y[i], <real>0)) / u[i]
            negative |= y[i] < <real>-1e-3
        if negative:
            term[0] = NAN
    elif job.law == SHIFTED_POISSON:
        shifted_poisson(y, u, variance, term, slope, size)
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
    Parameter values, Py_ssize_t start, const real* repeated
) noexcept nogil:
    return repeated if values.shared else <real*>values.data + start


cdef double chunk_misfit(Job* job, real* gradient, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef real[BLOCK] term, slope, scales, variances
    cdef double[SUMS] sums
    cdef const real* y
    cdef const real* mean
    cdef const real* scale
    cdef const real* variance
    cdef real* out
    cdef double total = 0
    cdef Py_ssize_t start = first
    cdef int i, size
    for i in range(BLOCK):
        scales[i], variances[i] = (<real*>job.scale.data)[0], (<real*>job.variance.data)[0]
    for i in range(SUMS):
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
        if not job.scale.shared or scale[0] == 0:
            for i in range(size):
                term[i] = term[i] if scale[i] != 0 else <real>0
                slope[i] = slope[i] if scale[i] != 0 else <real>0
        for i in range(size):
            out[i] = scale[i] * slope[i]
        if job.terms != NULL:
            memcpy(<real*>job.terms + start, term, size * sizeof(real))
        for i in range(size, BLOCK):
            term[i] = 0
        for i in range(SUMS):
            sums[i] += (term[i] + term[i + SUMS]) + (term[i + 2 * SUMS] + term[i + 3 * SUMS])
        start += size
    for i in range(SUMS):
        total += sums[i]
    return total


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
    cdef Py_ssize_t step = chunk_length(out.size)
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
