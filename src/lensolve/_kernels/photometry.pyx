"""Compact sources between samples: spreading them on a grid, and fitting them in windows.

A source is a row of parameters: its flux, its position along each axis, and its size. Its
variance along an axis is that size times the axis's entry in `core`.
"""

import numpy as np

from cython cimport final
from libc.math cimport NAN, ceil, exp, fabs, floor, sqrt
from libc.string cimport memcpy, memset

from arrays cimport Samples, matching, real, samples
from blocks cimport dot_block
from simd cimport VECTOR_BYTES, clear, load, muladd, store, vector

cdef enum:
    NODES = 12  # along each axis, on which a narrow source stands
    STRETCH = 24
    TILE = 4  # rows of each side whose products are summed together, in registers
    MOST_UNKNOWNS = 256  # of a group and its field

cdef double SAMPLED = 0.8  # the variance from which a Gaussian's own samples have its moments
cdef double HOPELESS = 1.5  # deviations of the flux of a lone source, after two steps
cdef double GROWTH = 1.2  # of a blend's flux in one step, beyond what the step asks for
cdef double TAILS = 4.5  # deviations


# Takes the moments of a distribution to the weights on the nodes that share them.
cdef const double[:, ::1] FROM_MOMENTS = np.linalg.inv(
    np.vander(np.arange(NODES) - (NODES - 1) / 2.0, increasing=True)
)


@final
cdef class Profile:
    """The weights by which a source stands on the samples round it, one axis at a time.

    They are samples of its Gaussian, moved by `offset` and widened by the variances in `blur`.
    With no blur it may be too narrow to sample, and then takes the weights that have its moments:
    for a point, those of Lagrange interpolation, unless that is to be `linear`.
    """

    cdef const double[::1] core, offset, blur
    #: For each axis: the weights, and their derivatives by the position and by the size.
    cdef double[:, :, ::1] weights
    cdef int ndim
    cdef bint linear
    cdef double largest
    cdef Py_ssize_t[3] first, count

    def __init__(self, core, double largest, offset, blur, bint linear=False):
        if not 1 <= len(core) == len(offset) == len(blur) <= 3:
            raise ValueError("expected values for each of up to three axes")
        self.core, self.offset, self.blur = core, offset, blur
        self.ndim, self.largest, self.linear = len(core), largest, linear
        taps = max(NODES, 2 * int(ceil(TAILS * sqrt(max(largest * core + blur)))) + 2)
        self.weights = np.zeros((3, 3, taps))
        for axis in range(self.ndim, 3):
            self.first[axis], self.count[axis], self.weights[axis, 0, 0] = 0, 1, 1

    cdef void place(self, const double* source) noexcept nogil:
        cdef double size = min(max(source[self.ndim + 1], 0.0), self.largest)
        cdef double position, variance
        cdef Py_ssize_t half
        cdef int axis
        for axis in range(self.ndim):
            position = source[1 + axis] + self.offset[axis]
            variance, half = size * self.core[axis] + self.blur[axis], NODES // 2
            if variance < SAMPLED and self.linear:
                self.share_linearly(axis, position - floor(position), variance)
                half = 2
            elif variance < SAMPLED and not self.blur[axis]:
                self.match_moments(axis, position - floor(position) - 0.5, variance)
            else:
                half = <Py_ssize_t>ceil(TAILS * sqrt(variance)) + 1
                self.sample(axis, 2 * half, position - floor(position) + half - 1, variance)
            self.first[axis], self.count[axis] = <Py_ssize_t>floor(position) - half + 1, 2 * half

    cdef void share_linearly(self, int axis, double part, double variance) noexcept nogil:
        cdef double[4] shares = (0, 1 - part, part, 0), slopes = (0, -1, 1, 0)
        cdef double[4] bends = (1 - part, 3 * part - 2, 1 - 3 * part, part), turns = (-1, 3, -3, 1)
        cdef Py_ssize_t j
        for j in range(4):
            self.weights[axis, 0, j] = shares[j] + variance / 2 * bends[j]
            self.weights[axis, 1, j] = slopes[j] + variance / 2 * turns[j]
            self.weights[axis, 2, j] = bends[j] / 2 * self.core[axis]

    cdef void match_moments(self, int axis, double centre, double variance) noexcept nogil:
        cdef double moment = 1, last = 0, earlier = 0
        cdef Py_ssize_t n, j
        self.weights[axis, :, :NODES] = 0
        for n in range(NODES):
            earlier *= n * (n - 1) / 2.0 * self.core[axis]
            for j in range(NODES):
                self.weights[axis, 0, j] += FROM_MOMENTS[n, j] * moment
                self.weights[axis, 1, j] += FROM_MOMENTS[n, j] * n * last
                self.weights[axis, 2, j] += FROM_MOMENTS[n, j] * earlier
            moment, last, earlier = centre * moment + n * variance * last, moment, last

    cdef void sample(
        self, int axis, Py_ssize_t count, double centre, double variance
    ) noexcept nogil:
        cdef double[3] total = (0, 0, 0)
        cdef double slope, weight
        cdef Py_ssize_t row, j
        for j in range(count):
            slope = (j - centre) / variance
            weight = exp(-slope * (j - centre) / 2)
            self.weights[axis, 0, j], self.weights[axis, 1, j] = weight, weight * slope
            self.weights[axis, 2, j] = weight * slope * slope / 2 * self.core[axis]
            for row in range(3):
                total[row] += self.weights[axis, row, j]
        for j in range(count):  # the weights sum to one, and so their derivatives to zero
            self.weights[axis, 0, j] /= total[0]
            for row in range(1, 3):
                self.weights[axis, row, j] -= total[row] * self.weights[axis, 0, j]
                self.weights[axis, row, j] /= total[0]

    def spread(self, const double[:, ::1] sources, double[:, ::1] amounts, grid, bint adjoint):
        """Add each source's weights and their derivatives, times its `amounts`, to a torus.

        The `adjoint` instead sets the amounts to their products with the `grid`.
        """
        cdef Samples out = samples(grid, not adjoint)
        cdef Py_ssize_t[3] shape = grid.shape + (1,) * (3 - grid.ndim)
        cdef Py_ssize_t k, columns = self.ndim + 2
        if grid.ndim != self.ndim or sources.shape[1] != columns or (
            amounts.shape[0] != sources.shape[0] or amounts.shape[1] != columns
        ):
            raise ValueError("the sources do not fit the grid")
        with nogil:
            for k in range(sources.shape[0]):
                self.place(&sources[k, 0])
                if out.single:
                    spread_one(self, &amounts[k, 0], <float*>out.data, shape, adjoint)
                else:
                    spread_one(self, &amounts[k, 0], <double*>out.data, shape, adjoint)


cdef inline Py_ssize_t wrapped(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    return index if 0 <= index < size else (index % size + size) % size


cdef void spread_one(
    Profile profile, double* amounts, real* grid, const Py_ssize_t* shape, bint adjoint
) noexcept nogil:
    cdef const double* w[3][3]
    cdef double[5] terms, total
    cdef Py_ssize_t i, j, k, c, at, row
    for i in range(3):
        for j in range(3):
            w[i][j] = &profile.weights[i, j, 0]
    for c in range(5):  # in the order of a 3-D source's parameters
        total[c] = amounts[c] if c <= profile.ndim and not adjoint else 0
    total[4] = 0 if adjoint else amounts[profile.ndim + 1]
    for i in range(profile.count[0]):
        for j in range(profile.count[1]):
            row = wrapped(profile.first[0] + i, shape[0]) * shape[1]
            row = (row + wrapped(profile.first[1] + j, shape[1])) * shape[2]
            for k in range(profile.count[2]):
                at = row + wrapped(profile.first[2] + k, shape[2])
                terms[0] = w[0][0][i] * w[1][0][j] * w[2][0][k]
                terms[1] = w[0][1][i] * w[1][0][j] * w[2][0][k]
                terms[2] = w[0][0][i] * w[1][1][j] * w[2][0][k]
                terms[3] = w[0][0][i] * w[1][0][j] * w[2][1][k]
                terms[4] = (
                    (w[0][2][i] * w[1][0][j] + w[0][0][i] * w[1][2][j]) * w[2][0][k]
                    + w[0][0][i] * w[1][0][j] * w[2][2][k]
                )
                if adjoint:
                    for c in range(5):
                        total[c] += terms[c] * grid[at]
                else:
                    grid[at] += <real>dot_few(terms, total, 5)
    for c in range(profile.ndim + 2 if adjoint else 0):
        amounts[c] = total[c if c <= profile.ndim else 4]


cdef inline double dot_few(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(size):
        total += a[i] * b[i]
    return total


cdef inline void add_tile(
    const double** a, const double** b, Py_ssize_t at, vector* sums
) noexcept nogil:
    cdef vector[TILE] left
    cdef vector right
    cdef Py_ssize_t i, j
    for i in range(TILE):
        load(&left[i], a[i] + at)
    for j in range(TILE):
        load(&right, b[j] + at)
        for i in range(TILE):
            muladd(&sums[i * TILE + j], &left[i], &right, a[0])


cdef void products_of(
    const double* a, Py_ssize_t rows, const double* b, Py_ssize_t columns, Py_ssize_t size,
    double* out, Py_ssize_t stride,
) noexcept nogil:
    """``out[i, j] = a[i] @ b[j]``, for rows of this `size`."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(double), whole = size - size % lanes
    cdef Py_ssize_t tile, row, column, i, j, k, across = (columns + TILE - 1) // TILE
    cdef const double* left[TILE]
    cdef const double* right[TILE]
    cdef vector[TILE * TILE] sums
    cdef double[TILE * TILE][8] parts
    cdef double total
    for tile in range((rows + TILE - 1) // TILE * across):
        row, column = tile // across * TILE, tile % across * TILE
        for i in range(TILE):  # a ragged tile repeats its last rows
            left[i] = a + min(row + i, rows - 1) * size
            right[i] = b + min(column + i, columns - 1) * size
        for i in range(TILE * TILE):
            clear(&sums[i], a)
        for k in range(whole // lanes):
            add_tile(left, right, k * lanes, sums)
        for i in range(TILE * TILE):
            store(&parts[i][0], &sums[i])
        for i in range(min(rows - row, TILE)):
            for j in range(min(columns - column, TILE)):
                total = dot_few(left[i] + whole, right[j] + whole, size - whole)
                for k in range(lanes):
                    total += parts[i * TILE + j][k]
                out[(row + i) * stride + column + j] = total


cdef inline void multiply(
    const double* a, const double* b, double factor, double* out, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = factor * a[i] * b[i]


cdef void convolve_lines(
    const double* x, Py_ssize_t lines, Py_ssize_t length, const double* weights, Py_ssize_t taps,
    Py_ssize_t shift, Py_ssize_t outputs, double* out,
) noexcept nogil:
    """`convolve_axis` along short lines, with the sums of a stretch of one in registers."""
    cdef double[3 * STRETCH] padded
    cdef double[STRETCH] sums
    cdef const double* shifted
    cdef Py_ssize_t line, i, j, count, start = 0
    memset(padded, 0, sizeof(padded))
    memcpy(&padded[STRETCH], weights, taps * sizeof(double))
    while start < outputs:
        count = min(outputs - start, STRETCH)
        for line in range(lines):
            for i in range(STRETCH):
                sums[i] = 0
            for j in range(max(start + shift - taps + 1, 0), min(start + shift + count, length)):
                shifted = &padded[STRETCH + start + shift - j]
                for i in range(STRETCH):
                    sums[i] += x[line * length + j] * shifted[i]
            for i in range(count):
                out[line * outputs + start + i] += sums[i]
        start += STRETCH


cdef void convolve_axis(
    const double* x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner,
    const double* weights, Py_ssize_t taps, Py_ssize_t shift, Py_ssize_t outputs, double* out,
) noexcept nogil:
    """Add ``sum(weights[t] * x[:, i + shift - t, :] for t)`` to ``out[:, i, :]``."""
    cdef Py_ssize_t t, line, i, low, high
    cdef const double* source
    cdef double* target
    cdef double weight
    if inner == 1 and taps <= STRETCH:
        convolve_lines(x, outer, length, weights, taps, shift, outputs, out)
        return
    for t in range(taps):
        low, high, weight = max(t - shift, 0), min(length + t - shift, outputs), weights[t]
        for line in range(outer):
            source = x + (line * length + shift - t) * inner
            target = out + line * outputs * inner
            for i in range(low * inner, high * inner):
                target[i] += weight * source[i]


@final
cdef class Stamp:
    """A source's `profile` convolved with one of the `kernels`, in a window of this `shape`."""

    cdef Profile profile
    cdef const double[:, ::1] kernels
    cdef Py_ssize_t chosen
    cdef Py_ssize_t[3] shape, taps, origin
    cdef double[:, :, ::1] passes

    def __init__(self, Profile profile, kernels, origin, shape):
        padding, taps = (1,) * (3 - profile.ndim), kernels.shape[1:]
        self.profile, self.kernels = profile, kernels.reshape(len(kernels), -1)
        self.origin = tuple(origin) + padding
        self.shape, self.taps = tuple(shape) + padding, taps + padding
        self.passes = np.empty((2, profile.ndim + 2, np.prod(np.maximum(shape, taps))))

    cdef Py_ssize_t crop(
        self, const Py_ssize_t* corner, Py_ssize_t* lengths, Py_ssize_t* shifts, double* out
    ) noexcept nogil:
        """Copy the part of the kernel that reaches the window, and return its size."""
        cdef Py_ssize_t[3] first = (0, 0, 0)
        cdef Py_ssize_t axis, line, start, index, last = self.profile.ndim - 1, size = 1
        for axis in range(last + 1):
            shifts[axis] = corner[axis] - self.profile.first[axis] + self.origin[axis]
            first[axis] = max(shifts[axis] - self.profile.count[axis] + 1, 0)
            lengths[axis] = min(shifts[axis] + self.shape[axis], self.taps[axis]) - first[axis]
            shifts[axis] -= first[axis]
            size *= max(lengths[axis], 0)
        for line in range(size // lengths[last] if size else 0):
            start = 0
            for axis in range(last):
                index = line % lengths[1] if axis else line // (lengths[1] if last == 2 else 1)
                start = (start + first[axis] + index) * self.taps[axis + 1]
            start += first[last]
            memcpy(out, &self.kernels[self.chosen, start], lengths[last] * sizeof(double))
            out += lengths[last]
        return size

    cdef void add(self, const double* source, const Py_ssize_t* corner, double* out) noexcept nogil:
        """Add the light of unit flux, and its derivatives, to the rows of `out`."""
        cdef Py_ssize_t outer = 1, inner, last = self.profile.ndim + 1
        cdef Py_ssize_t axis, row, taps, shift, length, outputs, step
        cdef Py_ssize_t room = self.passes.shape[2]
        cdef Py_ssize_t[3] lengths, shifts
        cdef const double* x = &self.passes[1, 0, 0]
        cdef double* target
        self.profile.place(source)
        inner = self.crop(corner, lengths, shifts, &self.passes[1, 0, 0])
        for axis in range(self.profile.ndim if inner else 0):
            length, outputs, taps = lengths[axis], self.shape[axis], self.profile.count[axis]
            inner, shift = inner // length, shifts[axis]
            target, step = out, outer * outputs
            if axis < self.profile.ndim - 1:
                target, step = &self.passes[axis % 2, 0, 0], room
                for row in range(last + 1):
                    memset(target + row * step, 0, outer * outputs * inner * sizeof(double))
            for row in range(last + 1):  # the product rule
                if row <= axis or (row == last and axis):
                    convolve_axis(
                        x + row * room, outer, length, inner, &self.profile.weights[axis, 0, 0],
                        taps, shift, outputs, target + row * step,
                    )
                if row == axis + 1 or row == last:
                    convolve_axis(
                        x, outer, length, inner, &self.profile.weights[axis, 1 + (row == last), 0],
                        taps, shift, outputs, target + row * step,
                    )
            x, outer = target, outer * outputs


cdef bint factorise(double* matrix, Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    """Cholesky's method on the lower triangle. One more row, a right side, is solved on the way.

    That row's own diagonal is left as what the solution does not explain of it.
    """
    cdef double[MOST_UNKNOWNS] column
    cdef double* row
    cdef double scale
    cdef Py_ssize_t i, j, k
    for j in range(size):
        if not matrix[j * stride + j] > 0:
            return False
        scale = 1 / sqrt(matrix[j * stride + j])
        for i in range(j, size + 1):
            matrix[i * stride + j] *= scale
            column[i] = matrix[i * stride + j]
        for i in range(j + 1, size + 1):
            row, scale = matrix + i * stride, column[i]
            for k in range(j + 1, i + 1):
                row[k] -= scale * column[k]
    return True


cdef void invert_factor(
    const double* factor, Py_ssize_t size, Py_ssize_t stride, double[:, ::1] root
) noexcept nogil:
    """Set `root` to ``inv(factor)'``, whose product with its transpose is the covariance."""
    cdef Py_ssize_t i, j
    for i in range(size):
        root[i, :] = 0
        for j in range(i, size):
            root[i, j] = (i == j) - dot_few(factor + j * stride + i, &root[i, i], j - i)
            root[i, j] /= factor[j * stride + j]


@final
cdef class WindowFit:
    """Generalised least squares for groups of sources, each in a window of one `shape`.

    A source's light is the sum of its `parts`: one or two of (profile, kernels, origin). The
    first has one kernel, or one for each group. If the frame is `mirrored` at its edges, the light
    of a source's images is added.
    Beneath the sources lies a Gaussian field: the orthonormal rows of `modes`, with the variances
    of whichever row of `spectra` has most evidence. Those are in units of the noise's variance,
    and a row has its `costs` (minus twice its log-probability) and its `ranks`, the modes that
    it needs.
    """

    cdef Profile profile
    cdef Stamp smooth, sharp
    cdef const double[::1] costs
    cdef const double[:, ::1] modes, spectra, gains
    cdef const Py_ssize_t[::1] ranks
    cdef bint mirrored
    cdef Py_ssize_t[3] shape, frame
    cdef Py_ssize_t size, width, most, rank, ready, stride
    cdef double[:, ::1] columns, products, gram, plain, window
    cdef double[::1] power
    cdef double mean_weight

    def __init__(self, parts, shape, modes, spectra, costs, ranks, int most, bint mirrored=False):
        self.mirrored = mirrored
        self.smooth = Stamp(*parts[0], shape)
        self.sharp = Stamp(*parts[1], shape) if len(parts) > 1 else None
        self.profile, self.shape = self.smooth.profile, self.smooth.shape
        self.modes, self.spectra, self.ranks, self.most = modes, spectra, ranks, most
        self.gains, self.costs = 1 / (1 + spectra), costs + np.log1p(spectra).sum(axis=1)
        self.size, self.width = np.prod(shape), self.profile.ndim + 2
        if modes.shape != (spectra.shape[1], self.size) or ranks.max() > len(modes):
            raise ValueError("the modes do not fit the window")
        self.stride = len(modes) + most * self.width + 1
        if self.stride > MOST_UNKNOWNS:
            raise ValueError("too many modes or sources")
        self.columns, self.power = np.empty((self.stride, self.size)), np.empty(len(modes))
        self.products, self.gram, self.plain = np.empty((3, self.stride, self.stride))
        self.window = np.empty((4, self.size))

    cdef void add_image(
        self, const double* source, int flips, const Py_ssize_t* corner, double* stamp
    ) noexcept nogil:
        """Add a source's image in the nearer edge of each axis whose bit is set in `flips`."""
        cdef double[5] image
        cdef double edge
        cdef Py_ssize_t axis
        memcpy(image, source, self.width * sizeof(double))
        for axis in range(self.profile.ndim):
            if flips >> axis & 1:
                edge = -0.5 + self.frame[axis] * (2 * source[1 + axis] + 1 > self.frame[axis])
                if fabs(source[1 + axis] - edge) > self.shape[axis]:
                    return
                image[1 + axis] = 2 * edge - source[1 + axis]
        self.negate(flips, stamp)  # an image moves the other way
        self.smooth.add(image, corner, stamp)
        if self.sharp is not None:
            self.sharp.add(image, corner, stamp)
        self.negate(flips, stamp)

    cdef void negate(self, int flips, double* stamp) noexcept nogil:
        cdef Py_ssize_t axis, i
        for axis in range(self.profile.ndim):
            for i in range(self.size if flips >> axis & 1 else 0):
                stamp[(1 + axis) * self.size + i] *= -1

    cdef void draw_group(
        self, double[:, ::1] sources, const Py_ssize_t* corner, double* light
    ) noexcept nogil:
        """Fill the sources' columns, and set `light` to their sum."""
        cdef Py_ssize_t k, i
        cdef double* stamp
        cdef double flux
        cdef int flips
        memset(light, 0, self.size * sizeof(double))
        for k in range(sources.shape[0]):
            stamp = &self.columns[self.modes.shape[0] + k * self.width, 0]
            memset(stamp, 0, self.width * self.size * sizeof(double))
            for flips in range(1 << self.profile.ndim if self.mirrored else 1):
                self.add_image(&sources[k, 0], flips, corner, stamp)
            flux = sources[k, 0]
            for i in range(self.size):
                light[i] += flux * stamp[i]

    cdef Py_ssize_t choose_spectrum(self, const double* residual) noexcept nogil:
        cdef Py_ssize_t row, best = 0, count = self.modes.shape[0]
        cdef double cost, least = 0
        for row in range(count):
            self.power[row] = dot_block(&self.modes[row, 0], residual, self.size) ** 2
        for row in range(self.spectra.shape[0]):
            cost = self.costs[row] + dot_block(&self.gains[row, 0], &self.power[0], count)
            if row == 0 or cost < least:
                best, least = row, cost
        return best

    cdef void extend_field(self, Py_ssize_t rank, const double* root_weights) noexcept nogil:
        """Weight this many modes, and find their products, which all steps of a group share."""
        cdef Py_ssize_t j, count
        while self.ready < rank:  # in bands, since only the lower triangle is wanted
            count = min(rank - self.ready, TILE)
            for j in range(self.ready, self.ready + count):
                multiply(&self.modes[j, 0], root_weights, 1, &self.columns[j, 0], self.size)
            products_of(
                &self.columns[self.ready, 0], count, &self.columns[0, 0], self.ready + count,
                self.size, &self.products[self.ready, 0], self.stride,
            )
            self.ready += count

    cdef bint solve(
        self, double[:, ::1] sources, const double[:, ::1] centres,
        const double[:, ::1] precisions, const double* root_weights,
    ) noexcept nogil:
        """Factor the normal equations. The residual is the column after the sources' own."""
        cdef Py_ssize_t unknowns = sources.shape[0] * self.width, own = self.modes.shape[0], i, j, k
        cdef Py_ssize_t spectrum = 0
        if sources.shape[0] > 1 or sources[0, 0] > 0:  # or the field would take all its light
            spectrum = self.choose_spectrum(&self.columns[own + unknowns, 0])
        cdef Py_ssize_t rank = self.ranks[spectrum]
        cdef double* column
        cdef double factor
        self.rank = rank
        self.extend_field(rank, root_weights)
        for j in range(rank):
            memcpy(&self.gram[j, 0], &self.products[j, 0], (j + 1) * sizeof(double))
            self.gram[j, j] += self.mean_weight / self.spectra[spectrum, j]
        for j in range(unknowns):
            column = &self.columns[own + j, 0]
            factor = sources[j // self.width, 0] if j % self.width else 1
            multiply(column, root_weights, factor, column, self.size)
        column, k = &self.columns[own, 0], unknowns + 1
        cdef double* target = &self.gram[rank, 0]
        products_of(column, k, &self.columns[0, 0], rank, self.size, target, self.stride)
        products_of(column, k, column, k, self.size, target + rank, self.stride)
        for j in range(unknowns):
            k, i = j // self.width, j % self.width
            self.gram[rank + j, rank + j] *= 1 + 1e-12
            self.gram[rank + j, rank + j] += precisions[k, i]
            factor = centres[k, i] - sources[k, i]
            self.gram[rank + unknowns, rank + j] += precisions[k, i] * factor
        for j in range(unknowns + 1):
            memcpy(&self.plain[j, 0], &self.gram[rank + j, rank], (j + 1) * sizeof(double))
        return factorise(&self.gram[0, 0], rank + unknowns, self.stride)

    cdef inline double safe(self, const double* source, Py_ssize_t i, double goal) noexcept nogil:
        """As much of the change to a parameter's `goal` as the linear model can be trusted for."""
        cdef double change = goal - source[i], reach
        if i == 0:
            return max(change, -0.8 * source[0])
        if i < self.width - 1:
            reach = 0.5 * sqrt(self.profile.core[i - 1])
            return min(max(change, -reach), reach)
        reach = min(0.3 * (1 + source[i]), self.profile.largest - source[i])
        return min(max(change, -source[i]), reach)

    cdef bint step(
        self, double[:, ::1] sources, const double[:, ::1] root, double[:, ::1] proposed,
        double tolerance,
    ) noexcept nogil:
        """Take a step of Gauss and Newton, unless it is within `tolerance` deviations."""
        cdef Py_ssize_t unknowns = sources.shape[0] * self.width, j, k, i
        cdef const double* white = &self.gram[self.rank + unknowns, self.rank]
        cdef double change
        cdef bint needed = False
        for j in range(unknowns):
            k, i = j // self.width, j % self.width
            proposed[k, i] = sources[k, i] + dot_few(&root[j, 0], white, unknowns)
            change = self.safe(&sources[k, 0], i, proposed[k, i]) / tolerance
            needed |= change * change > dot_few(&root[j, 0], &root[j, 0], unknowns)
        cdef double share = self.share_of_rises(sources, proposed)
        for j in range(unknowns if needed else 0):
            k, i = j // self.width, j % self.width
            change = self.safe(&sources[k, 0], i, proposed[k, i])
            sources[k, i] += change * share if i == 0 and change > 0 else change
        return needed

    cdef double share_of_rises(
        self, const double[:, ::1] sources, const double[:, ::1] proposed
    ) noexcept nogil:
        """In a tight blend, one flux may rise only as far as the others are let fall."""
        cdef double now = 0, wanted = 0, rises = 0, falls = 0, change
        cdef Py_ssize_t k
        for k in range(sources.shape[0]):
            change = self.safe(&sources[k, 0], 0, proposed[k, 0])
            now, wanted = now + sources[k, 0], wanted + proposed[k, 0]
            rises, falls = rises + max(change, 0.0), falls + min(change, 0.0)
        if not (now > 0 and rises > 0):
            return 1
        return min((GROWTH * max(now, wanted) - now - falls) / rises, 1.0)

    def fit(
        self, signal, weights, light, const Py_ssize_t[:, ::1] corners,
        const Py_ssize_t[::1] starts, double[:, ::1] sources, const double[:, ::1] centres,
        const double[:, ::1] precisions, int steps, double tolerance,
    ):
        """Fit each group of `sources` in turn, in place, to the `signal` less the others' `light`.

        Group g holds the rows from ``starts[g]`` to ``starts[g + 1]``, and its window begins at
        ``corners[g]``, on a torus. Each parameter has a normal prior. `light` is kept up
        to date.

        Returns, for each source: its rows of a root of the group's covariance (NaN if there is
        none), the same from the noise alone, where the last step would have taken it without
        limits, the flux that the other sources' light there amounts to, and the
        chi-square per sample that neither field nor sources explain.
        """
        cdef Samples image = samples(signal, False)
        cdef void* w = matching(weights, image.size, image.single, False)
        cdef void* model = matching(light, image.size, image.single, True)
        cdef Py_ssize_t[3] frame = signal.shape + (1,) * (3 - signal.ndim)
        cdef Py_ssize_t[3] corner = (0, 0, 0)
        self.frame = frame
        cdef Py_ssize_t g, i, a, b, count = sources.shape[0]
        if signal.ndim != self.profile.ndim or np.diff(starts).max() > self.most:
            raise ValueError("a group does not fit its window")
        found = (
            np.zeros((2, count * self.width, self.most * self.width)),
            np.empty((count, self.width)),
            np.zeros((count, 2)),
        )
        cdef double[:, ::1] roots = found[0][0], plain = found[0][1]
        cdef double[:, ::1] proposed = found[1], checks = found[2]
        with nogil:
            for g in range(corners.shape[0]):
                for i in range(self.profile.ndim):
                    corner[i] = corners[g, i]
                a, b = starts[g], starts[g + 1]
                self.smooth.chosen = min(g, self.smooth.kernels.shape[0] - 1)
                if image.single:
                    read_window(self, <float*>image.data, <float*>w, <float*>model, frame, corner)
                else:
                    read_window(
                        self, <double*>image.data, <double*>w, <double*>model, frame, corner
                    )
                self.fit_group(
                    corner, sources[a:b], centres[a:b], precisions[a:b], steps, tolerance,
                    roots[a * self.width : b * self.width], plain[a * self.width : b * self.width],
                    proposed[a:b], checks[a:b],
                )
                if image.single:
                    write_window(self, <float*>model, frame, corner)
                else:
                    write_window(self, <double*>model, frame, corner)
        return *found[0].reshape(2, count, self.width, -1), found[1], *found[2].T

    cdef void fit_group(
        self, const Py_ssize_t* corner, double[:, ::1] sources, const double[:, ::1] centres,
        const double[:, ::1] precisions, int steps, double tolerance, double[:, ::1] root,
        double[:, ::1] plain, double[:, ::1] proposed, double[:, ::1] checks,
    ) noexcept nogil:
        cdef double* signal = &self.window[0, 0]
        cdef double* root_weights = &self.window[1, 0]
        cdef double* others = &self.window[2, 0]
        cdef double* own = &self.window[3, 0]
        cdef Py_ssize_t i, k, unknowns = sources.shape[0] * self.width, last
        cdef double* residual = &self.columns[self.modes.shape[0] + unknowns, 0]
        cdef double* stamp
        cdef int done
        self.ready = 0
        self.draw_group(sources, corner, own)
        for i in range(self.size):
            others[i] -= own[i]
        for done in range(steps):
            for i in range(self.size):
                residual[i] = root_weights[i] * (signal[i] - others[i] - own[i])
            if not self.solve(sources, centres, precisions, root_weights):
                root[:, :], proposed[:, :] = NAN, sources
                break
            last = self.rank + unknowns
            invert_factor(&self.gram[self.rank, self.rank], unknowns, self.stride, root)
            checks[:, 1] = self.gram[last, last] / self.size
            for i in range(self.size):
                residual[i] = root_weights[i] * (others[i] + own[i])
            for k in range(sources.shape[0]):
                stamp = &self.columns[self.modes.shape[0] + k * self.width, 0]
                i = k * self.width
                checks[k, 0] = dot_block(stamp, residual, self.size) / self.plain[i, i]
                checks[k, 0] = fabs(checks[k, 0] - sources[k, 0])
            if not self.step(sources, root, proposed, tolerance):
                break
            self.draw_group(sources, corner, own)
            if done and unknowns == self.width and (
                sources[0, 0] < HOPELESS * root[0, 0]
                or proposed[0, unknowns - 1] > sources[0, unknowns - 1] >= self.profile.largest
            ):
                break
        for i in range(self.size):
            others[i] += own[i]
        if factorise(&self.plain[0, 0], unknowns, self.stride):
            invert_factor(&self.plain[0, 0], unknowns, self.stride, plain)


cdef void read_window(
    WindowFit fit, const real* signal, const real* weights, const real* light,
    const Py_ssize_t* frame, const Py_ssize_t* corner,
) noexcept nogil:
    cdef Py_ssize_t i, j, k, at, row, n = 0
    cdef double total = 1e-300
    for i in range(fit.shape[0]):
        for j in range(fit.shape[1]):
            row = wrapped(corner[0] + i, frame[0]) * frame[1] + wrapped(corner[1] + j, frame[1])
            for k in range(fit.shape[2]):
                at = row * frame[2] + wrapped(corner[2] + k, frame[2])
                fit.window[0, n], fit.window[2, n] = signal[at], light[at]
                fit.window[1, n] = sqrt(weights[at])
                total += weights[at]
                n += 1
    fit.mean_weight = total / n


cdef void write_window(
    WindowFit fit, real* light, const Py_ssize_t* frame, const Py_ssize_t* corner
) noexcept nogil:
    cdef Py_ssize_t i, j, k, at, row, n = 0
    for i in range(fit.shape[0]):
        for j in range(fit.shape[1]):
            row = wrapped(corner[0] + i, frame[0]) * frame[1] + wrapped(corner[1] + j, frame[1])
            for k in range(fit.shape[2]):
                at = row * frame[2] + wrapped(corner[2] + k, frame[2])
                light[at] = <real>fit.window[2, n]
                n += 1
