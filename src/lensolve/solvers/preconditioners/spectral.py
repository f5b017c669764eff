"""An approximate inverse of the normal matrix of a blur: spectral, and corrected at the rim."""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from math import pi

from scipy.fft import next_fast_len

from ..._kernels import Cpu
from ..._typing import Array, Shape
from ...operators import Convolution
from ...operators.boundaries import along, wrap
from .rim import Rim


class SpectralPreconditioner:
    """A symmetric positive definite approximation to ``inv(weight * A'A + P)``.

    `prior(shape)` gives the eigenvalues of P on a torus of that shape, laid out as by ``rfftn``
    or broadcasting to that, such as ``lambda shape: (delta * L.spectrum(shape)) ** 2``.

    On a torus the inverse is the circulant ``G = 1 / (weight |a|² + P)``. The boundaries differ
    from it on a gap between opposite edges, which a `Rim` deals with exactly, one axis at a time:

    - open: there are no data in the gap. Woodbury's identity takes them out again, and the
      axes' corrections add.
    - zero: x is held at zero in the gap. The axes' projections are applied in turn and back.
    - reflect: cosines replace the torus, which is exact for a kernel with mirror symmetry.
    """

    def __init__(
        self, A: Convolution, prior: Callable[[Shape], Array], weight: float = 1.0
    ) -> None:
        self.device, self.dtype = A.device, A.dtype
        self.shape = self.torus = A.domain_shape
        self.boundary = A.boundary
        self._frame, self._on_gap = A.frame, None
        xp = self.device.xp
        if A.boundary == "reflect":
            doubled = tuple(2 * n for n in self.shape)
            penalty = xp.asarray(prior(doubled))[tuple(map(slice, self.shape))]
            self.inverse = self._inverted(weight * _mirrored_power(A) + penalty)
            return
        if A.boundary == "zero":
            self.torus = tuple(map(_zero_torus, self.shape, A.weights.shape, strict=True))
        blur = A.spectrum(self.torus)
        blur *= weight**0.5
        penalty = xp.asarray(prior(self.torus))
        self.inverse = self._inverted(blur.real**2 + blur.imag**2 + penalty)
        if A.boundary == "periodic":
            return
        self.blur = blur if A.boundary == "open" else None
        # The matrix to invert on the gap: I - A G A' if open, written without cancellation, or G.
        self._on_gap = self.inverse * penalty if A.boundary == "open" else self.inverse

    @cached_property
    def rims(self) -> list[Rim]:
        if self._on_gap is None:
            return []
        kernel = self.device.irfftn(self._on_gap.astype(float), self.torus)
        return [
            Rim(kernel, axis, frame, self.dtype, self.device)
            for axis, frame in enumerate(self._frame)
            if frame.stop - frame.start < self.torus[axis]
        ]

    def circulant(self, r: Array, out: Array | None = None) -> Array:
        """The inverse on the torus alone."""
        multiply = self.device.xp.multiply
        return self.device.filter(
            r, lambda z: multiply(z, self.inverse, out=z), self.torus, self.shape, out
        )

    def _inverted(self, eigenvalues: Array) -> Array:
        """Reciprocals. A mode that neither data nor prior reaches counts as the weakest other."""
        reached = eigenvalues > 1e-14 * eigenvalues.max()
        weakest = eigenvalues[reached].min() if reached.any() else 1
        return (1 / self.device.xp.maximum(eigenvalues, weakest)).astype(self.dtype)

    def __call__(self, r: Array, out: Array | None = None) -> Array:
        """Apply the approximate inverse to an array of the operator's domain shape and dtype."""
        if self.boundary != "reflect":
            return self.device.filter(r, self._respond, self.torus, self.shape, out)
        cosines = self.device.transform("dctn", r)
        cosines *= self.inverse
        z = self.device.transform("idctn", cosines, overwrite_x=True)
        if out is None:
            return self.device.xp.ascontiguousarray(z)
        out[...] = z
        return out

    @property
    def condition(self) -> float:
        """Roughly the condition number of the matrix that this inverts."""
        spread = float(self.inverse.max()) / float(self.inverse.min())
        if self.boundary != "open":
            return spread
        gains = [float(abs(rim.slab.generators).sum(axis=1).max()) ** 2 for rim in self.rims]
        return max([spread, *gains])

    def additive(self, r: Array) -> Array:
        """The approximate inverse with the axes' corrections added, not applied in turn.

        That differs only under the zero boundary, where it is no longer positive definite.
        """
        if self.boundary != "zero":
            return self(r)

        def respond(transform: Array) -> None:
            transform *= self.inverse
            transform -= self.inverse * sum(rim.solve(transform) for rim in self.rims)

        return self.device.filter(r, respond, self.torus, self.shape)

    def diagonal(self) -> Array:
        """The diagonal of `additive`, exactly, in float64."""
        device, inverse = self.device, self.inverse.astype(float)
        if self.boundary == "reflect":
            return _cosine_diagonal(inverse, device)
        kernel = device.irfftn(inverse, self.torus)
        interior, sign = float(kernel.flat[0]), -1
        if self.boundary == "open":
            kernel, sign = device.irfftn(inverse * device.xp.conj(self.blur), self.torus), 1
        diagonal = device.xp.full(self.torus, interior)
        for rim in self.rims:
            diagonal += sign * rim.diagonal(kernel)
        return diagonal[tuple(map(slice, self.shape))]

    def _respond(self, transform: Array) -> None:
        transform *= self.inverse
        if self.boundary == "zero":
            for rim in self.rims + self.rims[-2::-1]:
                force = rim.solve(transform)
                force *= self.inverse
                transform -= force
        elif self.rims:
            blurred = transform * self.blur
            missing = self.device.xp.ascontiguousarray(self.rims[0].solve(blurred))
            for rim in self.rims[1:]:
                missing += rim.solve(blurred)
            self.device.multiply_spectra(missing, self.blur, conjugate=True)
            missing *= self.inverse
            transform += missing


def _cosine_diagonal(eigenvalues: Array, device: Cpu) -> Array:
    """The diagonal of a matrix whose eigenvectors are cosines, by ``2 cos² t = 1 + cos 2t``."""
    xp = device.xp
    for axis, size in enumerate(eigenvalues.shape):
        lines = xp.moveaxis(eigenvalues, axis, -1)
        shifted = lines * xp.exp(-1j * pi / size * xp.arange(size))
        cosines = device.transform("fft", shifted, overwrite_x=True).real - lines[..., :1]
        eigenvalues = xp.moveaxis((lines.sum(axis=-1, keepdims=True) + cosines) / size, -1, axis)
    return eigenvalues


def _zero_torus(size: int, taps: int) -> int:
    """A length whose gap keeps opposite edges from meeting through the blur or the stencil."""
    return 1 if size == 1 else next_fast_len(size + max(min(taps, 2 * size - 1) - 1, 2))


def _mirrored_power(A: Convolution) -> Array:
    """The kernel's power at the frequencies of the cosine transform, averaged over its mirrors."""
    xp, shape = A.device.xp, A.domain_shape
    period = tuple(min(k, 2 * n) for k, n in zip(A.weights.shape, shape, strict=True))
    weights = wrap(A.weights, (0,) * len(shape), period, xp)
    mirrors = list(product((1, -1), repeat=len(shape) - 1))
    power = xp.zeros(shape, A.dtype)
    for signs in mirrors:
        spectrum = weights[tuple(slice(None, None, sign) for sign in signs)]
        for axis, size in enumerate(shape):
            spectrum = A.device.transform("fft", spectrum, 2 * size, axis)[along(axis, slice(size))]
        power += abs(spectrum) ** 2
    return power / len(mirrors)
