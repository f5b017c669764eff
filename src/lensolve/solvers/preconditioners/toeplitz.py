"""Exact solves with a circulant matrix that is cut down to a slab of its torus."""

from math import prod

from ..._kernels import Cpu
from ..._typing import Array
from ...operators.boundaries import along
from ...operators.paths import fast_length

#: Added to the diagonal, relative to it, so that the widest slabs stay definite in float64.
RIDGE = 1e-13
CHUNK = 8192  # samples transformed at once, so that the temporaries stay small and in cache


class SlabInverse:
    """The inverse of a symmetric convolution on `width` consecutive planes across one axis.

    Transformed along the slab, it is one Toeplitz matrix T across it for each frequency.
    The Gohberg-Semencul formula gives the inverse from its first column x alone,

        inv(T) = (L(x) L(x)' - L(z) L(z)') / x[0],    z = conj(0, x[-1], ..., x[1]),

    where L is lower triangular Toeplitz, so time and memory are those of an FFT of the slab.
    """

    def __init__(self, kernel: Array, axis: int, width: int, device: Cpu) -> None:
        self.axis, self.width, self.device = axis, width, device
        self.others = tuple(a for a in range(kernel.ndim) if a != axis)
        self.extent = tuple(kernel.shape[a] for a in self.others)
        lags = self.to_frequencies(kernel[along(axis, slice(width))])
        self.layout = lags.shape
        lags = lags.reshape(-1, width)
        lags[:, 0] += RIDGE * kernel.flat[0]
        columns = device.levinson(lags)
        self.generators = columns / device.xp.sqrt(columns[:, :1].real)

    def to_frequencies(self, slab: Array) -> Array:
        """Transform along the slab, in float64, with the axis across it last."""
        slab = self.device.xp.moveaxis(slab, self.axis, -1).astype(float, order="C")
        if not self.others:
            return slab.astype(complex)
        return self.device.transform("rfftn", slab, axes=range(len(self.others)))

    def sandwich_diagonal(self, kernel: Array, first: int, anchor: int) -> Array:
        """The diagonal of ``B inv(T) B'``, where B convolves the slab at `first` with `kernel`.

        It varies only across the slab. Its steps from one plane to the next are differences of
        two squares, by the formula above, and they are summed outward from the plane `anchor`.
        """
        xp, transform, size = self.device.xp, self.device.transform, kernel.shape[self.axis]
        rows = self.to_frequencies(kernel).reshape(-1, size)
        # A half spectrum stands for its conjugate too.
        counts = xp.ones(self.layout[:-1])
        if self.others:
            counts[..., 1 : (self.extent[-1] + 1) // 2] = 2
        counts = counts.ravel() / prod(self.extent)
        seen = rows[:, (anchor - first - xp.arange(self.width)) % size]
        at_anchor = counts @ (seen * self.solve(seen.conj())).real.sum(axis=1)
        rows = transform("fft", rows, overwrite_x=True)
        entering, leaving = (
            counts @ abs(transform("ifft", transform("fft", x, size) * rows, overwrite_x=True)) ** 2
            for x in (self.generators, self.generators[:, ::-1].conj())
        )
        steps = xp.roll(xp.roll(entering, -1) - leaving, first - anchor)
        ahead, behind = xp.cumsum(steps), -xp.cumsum(steps[::-1])[::-1]
        profile = xp.where(xp.arange(size) <= size // 2, xp.roll(ahead, 1), behind)
        profile[0] = 0
        return at_anchor + xp.roll(profile, anchor)

    def solve(self, rows: Array) -> Array:
        """Apply each frequency's inverse to its row, in place if `rows` is C-ordered complex128."""
        rows = self.device.xp.ascontiguousarray(rows, complex)
        if self.device.gohberg_semencul(self.generators, rows):
            return rows
        length = fast_length(2 * self.width - 1)
        step = max(CHUNK // length, 1)
        for start in range(0, len(rows), step):
            chunk = slice(start, start + step)
            rows[chunk] = self._by_fft(self.generators[chunk], rows[chunk], length)
        return rows

    def _by_fft(self, x: Array, rows: Array, length: int) -> Array:
        xp, transform = self.device.xp, self.device.transform
        factors = xp.zeros((2, len(x), length), complex)
        factors[0, :, : self.width] = x
        factors[1, :, 1 : self.width] = x[:, :0:-1].conj()
        factors = transform("fft", factors, overwrite_x=True)
        halves = factors.conj()
        halves *= transform("fft", rows, length)
        halves = transform("ifft", halves, overwrite_x=True)
        halves[..., self.width :] = 0
        halves = transform("fft", halves, overwrite_x=True)
        halves *= factors
        return transform("ifft", halves[0] - halves[1], overwrite_x=True)[:, : self.width]
