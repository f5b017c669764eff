"""The processor as a device: NumPy, SciPy's FFT and the compiled kernels."""

from collections.abc import Callable, Sequence
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from .._typing import Array, Shape
from .dispatch import compiled, machine
from .overlap_save import OverlapSave

#: Pairs of a factor and a vector, to be summed.
Terms = Sequence[tuple[float, Array]]
#: The factors `own` and `linked` of a roughness, and its edge.
Form = tuple[float, float, str]
#: How a grid continues past its ends, numbered as in edges.pxd.
EDGES = {"zero": 0, "periodic": 1, "reflect": 2}
LANDING = 1e-6  # the height above a bound from which a sample may step right onto it
BAND_BYTES = 2**19  # of a spectrum, on one thread; more threads need more work to each call


class Step(NamedTuple):
    """Of one term in a splitting."""

    stiffness: float
    relaxation: float


class Cpu:
    """Array work on the processor. Kernels take C-contiguous arrays of one float type."""

    xp: Any = np

    def __init__(self, workers: int | None = None) -> None:
        if workers is not None and (not isinstance(workers, Integral) or workers < 1):
            raise ValueError(f"workers must be a positive integer or None, not {workers!r}")
        self._workers = workers

    @property
    def workers(self) -> int:
        """Threads to use: as asked for, or else all that threadpoolctl allows just now."""
        return self._workers or machine.max_threads()

    @property
    def lead(self) -> float:
        """How much the kernels gain on SciPy's FFT from their vectors, relative to AVX2's.

        Many processors take a 512-bit vector in two halves, so its whole width is not counted.
        """
        width = compiled("slabs").VECTOR_WIDTH / 32
        return min(width, width**0.5)

    def rfftn(self, x: Array, shape: Shape | None = None) -> Array:
        """The half spectrum of `x`, padded with zeros to `shape`."""
        return scipy.fft.rfftn(x, shape, workers=self.workers)

    def irfftn(self, spectrum: Array, shape: Shape) -> Array:
        """The array of `shape` that has this half spectrum."""
        return scipy.fft.irfftn(spectrum, shape, workers=self.workers)

    def transform(self, name: str, x: Array, *arguments: Any, **options: Any) -> Array:
        """Any other transform of `scipy.fft`, by name."""
        return getattr(scipy.fft, name)(x, *arguments, workers=self.workers, **options)

    def filter(
        self,
        x: Array,
        respond: Callable[[Array], object],
        torus: Shape,
        shape: Shape,
        out: Array | None = None,
    ) -> Array:
        """Pad `x` to `torus`, let `respond` change its half spectrum, and crop to `shape`."""
        respond(spectrum := self.to_spectrum(x, torus))
        return self.from_spectrum(spectrum, torus, np.empty(shape, x.dtype) if out is None else out)

    def to_spectrum(self, x: Array, torus: Shape) -> Array:
        """The half spectrum of `x`, padded with zeros to `torus`.

        Axes are taken one at a time, so rows that are all padding are skipped, and all but the
        first are taken in bands that stay in cache.
        """
        if x.ndim == 1:
            return scipy.fft.rfft(x, torus[0])
        out = np.empty((*torus[:-1], torus[-1] // 2 + 1), np.result_type(x.dtype, 1j))
        workers, step = self.workers, self._band(out)
        for start in range(0, len(x), step):
            band = scipy.fft.rfft(x[start : start + step], torus[-1], workers=workers)
            for axis in range(1, x.ndim - 1):
                band = scipy.fft.fft(band, torus[axis], axis, overwrite_x=True, workers=workers)
            out[start : start + len(band)] = band
        out[len(x) :] = 0
        return scipy.fft.fft(out, axis=0, overwrite_x=True, workers=workers)

    def from_spectrum(self, spectrum: Array, torus: Shape, out: Array) -> Array:
        """The inverse of that, cropped to `out`. Overwrites the `spectrum`."""
        if out.ndim == 1:
            out[...] = scipy.fft.irfft(spectrum, torus[0])[: len(out)]
            return out
        workers, step = self.workers, self._band(spectrum)
        spectrum = scipy.fft.ifft(spectrum, axis=0, overwrite_x=True, workers=workers)[: len(out)]
        for start in range(0, len(out), step):
            band = spectrum[start : start + step]
            for axis in range(1, out.ndim - 1):
                band = scipy.fft.ifft(band, axis=axis, overwrite_x=True, workers=workers)
                band = band[(slice(None),) * axis + (slice(out.shape[axis]),)]
            band = scipy.fft.irfft(band, torus[-1], workers=workers)
            out[start : start + step] = band[..., : out.shape[-1]]
        return out

    def _band(self, spectrum: Array) -> int:
        """How many of its rows or planes to transform in one call."""
        step = -(-BAND_BYTES * self.workers**3 // spectrum[0].nbytes)
        return step + -step % 4 if spectrum.ndim == 2 else step  # whole vectors of rows

    def multiply_spectra(self, z: Array, w: Array, conjugate: bool = False) -> None:
        """Multiply `z` in place by `w`, or by its conjugate."""
        parts = z.real.dtype
        compiled("vectors").multiply_complex(z.view(parts), w.view(parts), conjugate, self.workers)

    def correlate(
        self, weights: Array, axes: tuple[Shape, ...], edge: str, x: Array, out: Array
    ) -> Array:
        """``out[j] = sum(weights[k] * x[j + k + offset])``, with `x` continued as `edge` says.

        Each of the three `axes` is (input length, taps, output length, offset).
        """
        compiled("correlation").correlate(x, weights, axes, EDGES[edge], out, self.workers)
        return out

    def overlap_save(self, weights: Array, axes: tuple[Shape, ...], edge: str) -> OverlapSave:
        """`correlate` as a function of `x` and `out`, by a way that suits a larger kernel."""
        return OverlapSave(weights, axes, EDGES[edge], self._workers)

    def laplacian(self, x: Array, shape: Shape, edge: str, out: Array, add: bool = False) -> Array:
        """Each sample of a grid less the mean of its neighbours, in `out` or added to it."""
        compiled("stencil").laplacian(x, shape, EDGES[edge], out, add, self.workers)
        return out

    def levinson(self, lags: Array) -> Array:
        """``inv(T)[:, 0]`` for each definite Toeplitz T, given its ``T[:, 0]`` as a row."""
        lags = np.roll(lags[:, ::-1], 1, axis=1)
        parts = np.ascontiguousarray(np.stack([lags.real, lags.imag], axis=1))
        columns = np.zeros_like(parts)
        compiled("factors").levinson(parts, columns, self.workers)
        return columns[:, 0] + 1j * columns[:, 1]

    def gohberg_semencul(self, generators: Array, rows: Array) -> bool:
        """Apply Toeplitz inverses to complex128 `rows` in place, unless FFTs would be faster."""
        factors = compiled("factors")
        if rows.shape[1] > factors.LONGEST_TOEPLITZ:
            return False
        factors.gohberg_semencul(generators.view(float), rows.view(float), self.workers)
        return True

    @staticmethod
    def add_gram(matrix: Any, weights: Array, band: Array) -> None:
        """Add ``B' diag(weights) B``, for sorted CSR B, to ``band[j, d] = H[j + d, j]``."""
        starts, columns = (np.asarray(index, np.int64) for index in (matrix.indptr, matrix.indices))
        weights = np.ascontiguousarray(weights, float)
        compiled("factors").add_gram(starts, columns, matrix.data, weights, band)

    @staticmethod
    def invert_band(band: Array) -> Array:
        """Overwrite a banded Cholesky factor of H with the same band of ``inv(H)``."""
        compiled("factors").invert_band(band)
        return band

    @staticmethod
    def recur(steps: Any, inputs: Array, picked: Array, out: Array) -> Array:
        """Extend each row v of `inputs` by ``steps[r] @ v`` for each r, and keep those `picked`."""
        compiled("records").recur(steps, inputs, picked.astype(np.intc), out)
        return out

    @staticmethod
    def fit_records(rows: Any, *arguments: Any) -> Array:
        """Minimise a sum of costs of ``B x`` for many records at once; see records.pyx."""
        return compiled("records").fit(rows, *arguments)

    @staticmethod
    def record_variances(rows: Any, weights: Array, ridge: Array) -> Array:
        """``diag(inv(B' diag(weights) B + diag(ridge)))`` for each record, in float64."""
        return compiled("records").variances(rows, weights, ridge)

    def dot(self, a: Array, b: Array) -> float:
        """``sum(a * b)``, in float64 whatever the arrays' precision."""
        return compiled("vectors").dot(a, b, self.workers)

    def axpby(self, a: float, x: Array, b: float, y: Array) -> Array:
        """Set ``y = a x + b y`` and return it. With ``b = 0``, `y` may be uninitialised."""
        compiled("vectors").axpby(a, x, b, y, self.workers)
        return y

    def parabolas(self, knots: Array, pieces: Array, x: Array) -> tuple[Array, Array]:
        """The value and the slope at `x` of a spline, in float64.

        Row ``knots.searchsorted(x)`` of `pieces` holds a point, and the spline's value, slope
        and second derivative there.
        """
        x = np.asarray(x, np.float64, order="C")
        value, slope = np.empty_like(x), np.empty_like(x)
        compiled("splines").parabolas(knots, pieces, x, value, slope)
        return value, slope

    def look_up(self, table: Array, start: float, step: float, a: Array, b: Array) -> Array:
        """A function of ``log(a / b)``, from its `table` at ``start + step * k``.

        It is linear between the entries and level past them. a and b count as at least 1e-30.
        """
        a, b = (np.ascontiguousarray(v, table.dtype) for v in np.broadcast_arrays(a, b))
        compiled("splines").look_up(table, start, step, a, b, out := np.empty_like(a), self.workers)
        return out

    def generator(self, seed: Any) -> Any:
        """A stream of random numbers on this device, which advances `seed` if that is a stream."""
        return np.random.default_rng(seed)

    def to_host(self, x: Array) -> Array:
        """`x` as a NumPy array."""
        return x

    def combine(
        self, terms: Terms, free: Array = None, out: Array = None, against: Sequence[Array] = ()
    ) -> list[float]:
        """Form ``v = sum(factor * vector for factor, vector in terms)``, with 0 where not `free`.

        v goes to `out`, which may be one of the vectors. Returns its dot product with each array
        `against` it, in about their precision.
        """
        return compiled("descent").combine(terms, free, out, against, self.workers)

    def find_free(
        self, x: Array, gradient: Array, bounds: Sequence[Array], free: Array, against: Any = ()
    ) -> list[float]:
        """Set the boolean `free` where `x` is not pressed against a bound by its gradient.

        Each bound holds one value, or one for each sample. Returns as `combine` does for the
        gradient among the free samples.
        """
        return compiled("descent").find_free(x, gradient, *bounds, free, against, self.workers)

    def bounded_step(
        self,
        x: Array,
        terms: Terms,
        free: Array,
        bounds: Sequence[Array],
        keep: float,
        gradient: Array,
        step: Array,
        landing: Array,
    ) -> float:
        """Set ``landing = clip(x + v, *bounds)`` for v as in `combine`, and `step` to that taken.

        Each sample keeps the share `keep` of its height above the lower bound, less `LANDING`,
        so that it comes down over several steps. Returns ``dot(step, gradient)``.
        """
        kernel = compiled("descent").bounded_step
        return kernel(x, terms, free, *bounds, keep, LANDING, gradient, step, landing, self.workers)

    @staticmethod
    def source_profile(*arguments: Any) -> Any:
        """How compact sources stand on a grid; see photometry.pyx."""
        return compiled("photometry").Profile(*arguments)

    @staticmethod
    def window_fit(*arguments: Any) -> Any:
        """Least squares for groups of sources over a Gaussian field; see photometry.pyx."""
        return compiled("photometry").WindowFit(*arguments)

    def resample(self, x: Array, axis: int, index: Array, weights: Array) -> Array:
        """``sum(weights[i, k] * x[index[i, k]] for k)`` along one axis."""
        out = np.empty((*x.shape[:axis], len(index), *x.shape[axis + 1 :]), x.dtype)
        compiled("resampling").resample(x, axis, index, weights, out, None, None, self.workers)
        return out

    def cycle_line(self, v: Array, levels: list[tuple], out: Array) -> Array:
        """All levels of a line's pyramid in one call; see resampling.pyx."""
        compiled("resampling").cycle_line(v, levels, out)
        return out

    def resample_onto(
        self,
        x: Array,
        axis: int,
        index: Array,
        weights: Array,
        base: Array,
        scale: Array,
        out: Array,
    ) -> Array:
        """Set `out`, which may be `base`, to ``base * scale + resample(x, ...)``."""
        if prod(x.shape[axis + 1 :]) == 1:
            return np.add(base * scale, self.resample(x, axis, index, weights), out=out)
        compiled("resampling").resample(x, axis, index, weights, out, base, scale, self.workers)
        return out

    def roughness(
        self, x: Array, centre: Array, weights: Array, form: Form, out: Array, add: bool
    ) -> float:
        """``own |x - centre|² + linked |D x|²``. Half its gradient goes in `out`, or is added.

        D takes differences of neighbours. Each square is multiplied by its sample's weight, or by
        the mean over the two neighbours. A `centre` of None is zero.
        """
        own, linked, edge = form
        kernel = compiled("roughness").roughness
        return kernel(x, centre, weights, own, linked, EDGES[edge], out, add, self.workers)

    def add_squares(self, x: Array, centre: Array, form: Form, out: Array) -> None:
        """Add to `out` what each sample's weight multiplies in `roughness`."""
        self.roughness(x, centre, None, form, out, add=True)

    def split_data(
        self,
        signal: Array,
        weights: Array,
        room: Array,
        point: Array,
        dual: Array,
        slopes: Array,
        step: Step,
    ) -> None:
        """Turn a misfit's `slopes` at `point` into its pull on the `signal`; see splitting.pyx.

        `point` takes a step of Newton's method, for which `weights` are the curvatures. It keeps
        some of its `room` above a pole, unless that is None.
        """
        kernel = compiled("splitting").data
        kernel(signal, weights, room, point, dual, slopes, step._asdict(), self.workers)

    def split_bounds(
        self, x: Array, bounds: Sequence[Array], dual: Array, out: Array, step: Step
    ) -> None:
        """Set `out` to the pull of the `bounds`."""
        compiled("splitting").bounds(x, *bounds, dual, out, step._asdict(), self.workers)

    def split_roughness(
        self,
        x: Array,
        centre: Array,
        weights: Array,
        form: Form,
        duals: Sequence[Array],
        out: Array,
        step: Step,
    ) -> None:
        """Add the pull of a periodic `roughness` to `out`.

        There is a dual for its own term, if it has one, and then one for the links on each axis.
        """
        kernel = compiled("splitting").roughness
        kernel(x, centre, weights, *form[:2], duals, out, step._asdict(), self.workers)

    def split_spectra(self, blur: Array, gain: Array, seen: Array, scene: Array) -> None:
        """Set ``scene = gain * (scene + conj(blur) * seen)``, and ``seen = blur * scene``."""
        blur, seen, scene = (z.view(gain.dtype) for z in (blur, seen, scene))
        compiled("splitting").spectra(blur, gain, seen, scene, self.workers)

    def misfit(
        self,
        law: str,
        data: Array,
        scale: Array,
        variance: Array,
        mean: Array,
        gradient: Array,
        floor: float = 0.0,
        terms: Array | None = None,
    ) -> float:
        """Sum a noise law's misfit, and write its `gradient` (and each sample's `terms`).

        With ``u = scale * mean`` and ``y = data``, a sample's term is, for each `law`:

        - "gaussian": ``(scale * (mean - y))² / 2``
        - "poisson": ``u - y + y log(y / u)``, or NaN if y is negative by more than rounding (0.001)
        - "poisson_gaussian": ``-log p(y | u, variance) - log(2 pi (max(y, 0) + variance)) / 2``
        - "shifted_poisson": a function whose derivative is ``(u - y) / (u + variance)``
        - "high_count": ``((u - y)² / u + log(u / max(y, 1))) / 2``
        - "log_normal": ``log(u)² / (2 variance)``

        `scale` and `variance` hold one value or one for each sample; a scale of zero masks it.
        Below ``u = floor`` the misfit continues as a parabola. With no floor, a mean that is
        too small to evaluate gives NaN.
        """
        kernel = compiled("likelihood").misfit
        return kernel(law, data, scale, variance, mean, gradient, floor, terms, self.workers)
