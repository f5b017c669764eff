"""Recurrences on Toeplitz and banded matrices, in float64."""

import numpy as np

from cython.parallel cimport prange
from libc.stdint cimport int64_t

from arrays cimport threads_for
from blocks cimport dot_block
from simd cimport (
    VECTOR_BYTES, clear_double, load_double, madd_double, muladd_double, store_double, vector
)

cdef enum:
    LONGEST = 128  # the largest Toeplitz matrix whose inverse is applied directly
    MOST_LANES = 8
    STRIP = 4  # vectors of sums that are kept in registers

LONGEST_TOEPLITZ = LONGEST

ctypedef struct Lanes:  # one complex number from each of several systems
    double[MOST_LANES] real
    double[MOST_LANES] imag


cdef void levinson_one(const double* t, double* x, Py_ssize_t size) noexcept nogil:
    """Both arrays hold `size` real parts, then as many imaginary ones. x starts as zeros."""
    cdef const double* t_imag = t + size
    cdef double* x_imag = x + size
    cdef double variance = t[0], c, s, a, b, p, q
    cdef Py_ssize_t order, i, j
    x[0] = 1
    for order in range(1, size):
        # With the lags reversed, the error of the next prediction is a forward dot product.
        i = size - order
        c = -(dot_block(t + i, x, order) - dot_block(t_imag + i, x_imag, order)) / variance
        s = -(dot_block(t + i, x_imag, order) + dot_block(t_imag + i, x, order)) / variance
        if not c * c + s * s < 1:
            break  # singular to rounding; the lower order still gives a positive definite inverse
        for i in range((order + 1) // 2):
            j = order - i
            a, b, p, q = x[i], x_imag[i], x[j], x_imag[j]
            x[i], x_imag[i] = a + c * p + s * q, b + s * p - c * q
            x[j], x_imag[j] = p + c * a + s * b, q + s * a - c * b
        if order % 2 == 0:
            i = order // 2
            x[i], x_imag[i] = x[i] + c * x[i] + s * x_imag[i], x_imag[i] + s * x[i] - c * x_imag[i]
        variance *= 1 - c * c - s * s
    for i in range(2 * size):
        x[i] /= variance


def levinson(const double[:, :, ::1] lags, double[:, :, ::1] columns, int workers):
    """The first column of the inverse of each Hermitian Toeplitz matrix.

    Both arrays are (systems, real and imaginary, size), and `columns` starts as zeros.
    `lags` is each matrix's first column, with all but its first entry in reverse order.
    """
    cdef Py_ssize_t systems = lags.shape[0], size = lags.shape[2], k
    if lags.shape[1] != 2 or size < 1 or tuple(columns.shape)[:3] != (systems, 2, size):
        raise ValueError("expected two arrays of shape (systems, 2, size)")
    for k in prange(systems, nogil=True, num_threads=threads_for(systems * size * size, workers)):
        levinson_one(&lags[k, 0, 0], &columns[k, 0, 0], size)


cdef inline void add_complex(vector* sums, const Lanes* a, const Lanes* b) noexcept nogil:
    """Add the four real products of a and b to four separate sums."""
    cdef vector a_real, a_imag, b_real, b_imag
    load_double(&a_real, a.real)
    load_double(&a_imag, a.imag)
    load_double(&b_real, b.real)
    load_double(&b_imag, b.imag)
    muladd_double(&sums[0], &a_real, &b_real)
    muladd_double(&sums[1], &a_imag, &b_imag)
    muladd_double(&sums[2], &a_real, &b_imag)
    muladd_double(&sums[3], &a_imag, &b_real)


cdef inline void complex_dot(
    const Lanes* a, int a_step, bint conjugate, const Lanes* b, int b_step, Py_ssize_t terms,
    Lanes* out,
) noexcept nogil:
    cdef vector[4] sums
    cdef Py_ssize_t k
    for k in range(4):
        clear_double(&sums[k])
    for k in range(terms):
        add_complex(sums, a + k * a_step, b + k * b_step)
    madd_double(&sums[0], 1 if conjugate else -1, &sums[1])
    madd_double(&sums[2], -1 if conjugate else 1, &sums[3])
    store_double(out.real, &sums[0])
    store_double(out.imag, &sums[2])


cdef void apply_inverses(
    const double* generators, double* rows, Py_ssize_t systems, Py_ssize_t size
) noexcept nogil:
    """Up to a vector's worth of systems at once, one in each lane."""
    cdef Lanes[LONGEST] x, v, first, second
    cdef Lanes plus, minus
    cdef Py_ssize_t i, lane, at, lanes = VECTOR_BYTES // sizeof(double)
    for lane in range(lanes):
        at = 2 * size * min(lane, systems - 1)
        for i in range(size):
            x[i].real[lane], x[i].imag[lane] = generators[at + 2 * i], generators[at + 2 * i + 1]
            v[i].real[lane], v[i].imag[lane] = rows[at + 2 * i], rows[at + 2 * i + 1]
    for i in range(size):
        complex_dot(x, 1, True, &v[i], 1, size - i, &first[i])
        complex_dot(&x[size - 1], -1, False, &v[i] + 1, 1, size - 1 - i, &second[i])
    for i in range(size):
        complex_dot(x, 1, False, &first[i], -1, i + 1, &plus)
        complex_dot(&x[size - 1] + 1 - i, 1, True, second, 1, i, &minus)
        for lane in range(min(systems, lanes)):
            rows[2 * (lane * size + i)] = plus.real[lane] - minus.real[lane]
            rows[2 * (lane * size + i) + 1] = plus.imag[lane] - minus.imag[lane]


def gohberg_semencul(const double[:, ::1] generators, double[:, ::1] rows, int workers):
    """Multiply each row by L(x) L(x)' - L(z) L(z)', for x its generator. Both are complex pairs."""
    cdef Py_ssize_t systems = rows.shape[0], size = rows.shape[1] // 2, k
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(double)
    if (generators.shape[0], generators.shape[1]) != (systems, 2 * size) or size > LONGEST:
        raise ValueError(f"expected two arrays of one shape, at most {LONGEST} wide")
    cdef int threads = threads_for(systems * size * size, workers)
    for k in prange(0, systems, lanes, nogil=True, num_threads=threads):
        apply_inverses(&generators[k, 0], &rows[k, 0], systems - k, size)


def add_gram(
    const int64_t[::1] starts, const int64_t[::1] columns, const double[::1] values,
    const double[::1] weights, double[:, ::1] band,
):
    """Add B' diag(weights) B to `band`, for B in compressed rows with ascending columns.

    band[j, d] is entry (j + d, j), and must be wide enough for every row of B.
    """
    cdef Py_ssize_t row, p, q
    cdef double scaled
    cdef double* target
    with nogil:
        for row in range(weights.shape[0]):
            for p in range(starts[row], starts[row + 1]):
                scaled = weights[row] * values[p]
                target = &band[columns[p], 0]
                for q in range(p, starts[row + 1]):
                    target[columns[q] - columns[p]] += scaled * values[q]


cdef void sum_rows(const double[:, ::1] rows, const double* weights, double* out) noexcept nogil:
    """out = weights @ rows, whose length is a whole number of strips."""
    cdef vector[STRIP] sums
    cdef vector part
    cdef Py_ssize_t strip, row, k, lanes = VECTOR_BYTES // sizeof(double)
    for strip in range(rows.shape[1] // (STRIP * lanes)):
        for k in range(STRIP):
            clear_double(&sums[k])
        for row in range(rows.shape[0]):
            for k in range(STRIP):
                load_double(&part, &rows[row, (strip * STRIP + k) * lanes])
                madd_double(&sums[k], weights[row], &part)
        for k in range(STRIP):
            store_double(out + (strip * STRIP + k) * lanes, &sums[k])


def invert_band(double[:, ::1] band):
    """Turn a Cholesky factor into the same band of the matrix's inverse (Takahashi's equations).

    The inverse among the last `width` unknowns is kept whole, with unknown j in slot j % width.
    """
    cdef Py_ssize_t size = band.shape[0], width = band.shape[1], j, p, own, slot
    cdef Py_ssize_t strip = STRIP * VECTOR_BYTES // sizeof(double)
    cdef double[:, ::1] window = np.zeros((width, (width + strip - 1) // strip * strip))
    cdef double[::1] column = np.zeros(width), product = np.zeros(window.shape[1])
    cdef double gain
    with nogil:
        for j in range(size - 1, -1, -1):
            own, gain = j % width, 1 / band[j, 0]
            column[own] = 0
            for p in range(1, min(width, size - j)):
                column[own + p if own + p < width else own + p - width] = -band[j, p] * gain
            sum_rows(window, &column[0], &product[0])
            product[own] = gain * gain + dot_block(&column[0], &product[0], width)
            for p in range(width):
                slot = own + p if own + p < width else own + p - width
                band[j, p] = window[own, slot] = window[slot, own] = product[slot]
