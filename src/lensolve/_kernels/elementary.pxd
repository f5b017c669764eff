# Logarithms and exponentials without branches or calls, so that loops over them vectorise.
# Constants are cast to `real` throughout: a bare literal would promote float32 to float64.

from libc.math cimport M_LN2, M_LOG2E
from libc.stdint cimport uint32_t, uint64_t

from arrays cimport real

ctypedef union Single:
    float value
    uint32_t bits

ctypedef union Double:
    double value
    uint64_t bits


cdef inline real larger(real a, real b) noexcept nogil:
    """The maximum, or NaN if `a` is."""
    return b if a < b else a


cdef inline real smaller(real a, real b) noexcept nogil:
    return b if a > b else a


cdef inline real bring_near(real a, real b, real* doublings) noexcept nogil:
    """`b` times the power of two that brings it within a factor of 1.51 of `a`."""
    cdef Single a32, b32
    cdef Double a64, b64
    if real is float:
        a32.value, b32.value = a, b
        a32.bits = (a32.bits - b32.bits + (1U << 22)) >> 23
        b32.bits += a32.bits << 23
        a32.bits ^= 0x4B000100U  # the signed 9-bit count, read as 2^23 + 2^8 + count
        doublings[0] = a32.value - <float>8388864.0
        return b32.value
    else:
        a64.value, b64.value = a, b
        a64.bits = (a64.bits - b64.bits + (1ULL << 51)) >> 52
        b64.bits += a64.bits << 52
        a64.bits ^= 0x4330000000000800ULL  # the signed 12-bit count, as 2^52 + 2^11 + count
        doublings[0] = a64.value - 4503599627372544.0
        return b64.value


cdef inline real atanh_excess(real s) noexcept nogil:
    """2 (atanh(s) - s), for |s| <= 0.21."""
    cdef int j, last = 4 if sizeof(real) == 4 else 10
    cdef real square = s * s, fourth = square * square
    cdef real odd = <real>(2.0 / (2 * last - 1)), even = <real>(2.0 / (2 * last + 1))
    for j in range(last - 2, 0, -2):  # two chains of half the length
        odd = odd * fourth + <real>(2.0 / (2 * j - 1))
        even = even * fourth + <real>(2.0 / (2 * j + 1))
    return (odd + even * square) * (square * s)


cdef inline real log_ratio(real a, real b) noexcept nogil:
    """log(a / b) of positive normal numbers, to a few roundings even where they nearly agree."""
    cdef real doublings, near = bring_near(a, b, &doublings)
    cdef real s = (a - near) / (a + near)
    return doublings * <real>M_LN2 + (s + s + atanh_excess(s))


cdef inline real rough_log_ratio(real a, real b) noexcept nogil:
    """log(a / b), within 0.006."""
    cdef real doublings, near = bring_near(a, b, &doublings)
    return doublings * <real>M_LN2 + <real>2 * (a - near) / (a + near)


cdef inline real deviance(real count, real mean) noexcept nogil:
    """mean - count + count log(count / mean), with its leading terms cancelled on paper."""
    cdef real doublings, near = bring_near(count, mean, &doublings)
    cdef real s = (count - near) / (count + near)
    cdef real coarse = mean - near + count * doublings * <real>M_LN2
    cdef real value = coarse + (count - near) * s + count * atanh_excess(s)
    return mean if count < <real>(2e-38 if sizeof(real) == 4 else 3e-308) else value


cdef inline real exponential(real x) noexcept nogil:
    """exp(x), flushed to zero and capped at the ends of the normal range."""
    cdef real limit = 87 if sizeof(real) == 4 else 708
    cdef real rounder = 12582912.0 if sizeof(real) == 4 else 6755399441055744.0
    cdef real held = smaller(larger(x, -limit), limit)
    cdef real rounded = held * <real>M_LOG2E + rounder  # its last bits hold the power of two
    cdef real doublings = rounded - rounder
    cdef real rest = held - doublings * <real>0.693359375 + doublings * <real>2.1219444005469058e-4
    cdef double coefficient = 1.0 / 5040 if sizeof(real) == 4 else 1.0 / 479001600
    cdef real series = <real>coefficient
    cdef int j
    cdef Single power32
    cdef Double power64
    for j in range(7 if sizeof(real) == 4 else 12, 0, -1):
        coefficient *= j
        series = series * rest + <real>coefficient
    if real is float:
        power32.value = rounded
        power32.bits = (power32.bits + 127U) << 23
        series *= power32.value
    else:
        power64.value = rounded
        power64.bits = (power64.bits + 1023U) << 52
        series *= power64.value
    return <real>0 if x < -limit else series
