"""The Hessian of the negative log-posterior, and the ways to solve with it."""

from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from .._errors import DataError
from .._typing import Array
from ..operators import Identity
from ..priors import Quadratic
from ..solvers import BandedCholesky, Solution, SpectralPreconditioner, cg
from ..solvers.cholesky.dense import DenseCholesky
from ..solvers.convergence import Product
from ..solvers.preconditioners.multilevel import Multilevel
from ..solvers.symbols import LocalSpectrum, Symbol
from .conditioning import Conditioning
from .information import Information

#: Multiply-adds that a factor may cost: when it is needed once, and when again and again.
AFFORDABLE, CHEAP = 4e10, 2e9


class Hessian:
    """``H = J'WJ + P + diag(barrier)``: data, prior, and the hold of active bounds."""

    def __init__(self, data: Information, prior: Quadratic, barrier: Array = None) -> None:
        self.data, self.prior, self.barrier = data, prior, barrier
        self.model, self.grid = data.model, data.model.grid

    def apply(self, v: Array, out: Array) -> Array:
        self.model.tick()
        self.prior.add_product(v, self.data.apply(v, out))
        if self.barrier is not None:
            out += self.barrier * v
        return out

    def perturbation(self, rng: Any) -> Array:
        """A normal draw with covariance H, so that solving with it gives one with ``inv(H)``."""
        draw = self.data.perturbation(rng)
        draw += self.prior.perturbation(rng)
        if self.barrier is not None:
            draw += self.barrier**0.5 * rng.standard_normal(draw.shape, draw.dtype)
        return draw

    def solve(self, b: Array, rtol: float, **options: Any) -> Solution:
        """``inv(H) b``."""
        return cg(self.apply, b, self._precondition, rtol=rtol, device=self.grid.device, **options)

    @cached_property
    def factor(self) -> BandedCholesky | DenseCholesky:
        """Raises ValueError if H is singular. See `factor_cost` first."""
        try:
            return self.factorise()
        except np.linalg.LinAlgError:
            raise DataError(
                "the data and the prior leave some combination of the unknowns undetermined, so "
                "the posterior has no finite spread; use a proper prior"
            ) from None

    def factorise(self, ridge: Array = None, emphasis: float = 1.0) -> Any:
        """The factor of H plus a diagonal `ridge`, with the data's part times `emphasis`."""
        terms = [(B, emphasis * np.asarray(self._host(w), float)) for B, w in self.data.terms()]
        terms += self.other_terms(ridge)
        banded, dense = self._costs
        return BandedCholesky(terms) if banded < dense else DenseCholesky(terms)

    def other_terms(self, ridge: Array = None) -> list[tuple[Any, Array]]:
        """All of H but the data's part, plus a diagonal `ridge`, as terms for a factor."""
        terms = [(B, self._host(w)) for B, w in self.prior.terms()]
        for diagonal in (self.barrier, ridge):
            if diagonal is not None:
                terms.append((Identity(self.grid.shape), self._host(diagonal)))
        return terms

    @property
    def factor_cost(self) -> float:
        """About how many multiply-adds `factor` takes."""
        return min(self._costs)

    @cached_property
    def spectral(self) -> SpectralPreconditioner | None:
        """The preconditioner that is exact but for the corners, if little varies with position."""
        lens, weights, weight = self.model.lens, self.data.weights, self.prior.weight
        if lens is None or not lens.is_convolution or self.barrier is not None:
            return None
        if weight is None or weight.ndim or not weight:
            return None
        some = weights.reshape(-1)[:: weights.size // 10_000 * 2 + 1]
        typical = float(some.mean())
        alike = float(((some > typical / 2) & (some < 2 * typical)).mean())
        if self.model.likelihood.correlated or alike < 0.7:
            return None
        return SpectralPreconditioner(lens.blur, self._prior_spectrum, typical)

    @cached_property
    def symbols(self) -> tuple[Symbol, Symbol]:
        return self.data.symbol, self.prior.symbol(self.model.pyramid)

    @cached_property
    def local(self) -> LocalSpectrum:
        return LocalSpectrum(*self.symbols, self.model.torus, self.grid.device)

    def diagonal(self) -> Array:
        """The diagonal of H, roughly."""
        parts = [symbol.weight * symbol.averages[0] for symbol in self.symbols]
        return sum(parts) + (0 if self.barrier is None else self.barrier)

    def multilevel(self) -> Multilevel:
        terms = [(symbol.weight, symbol.averages) for symbol in self.symbols]
        if self.barrier is not None:
            terms.append((self.barrier, [1.0] * len(terms[0][1])))
        return Multilevel(self.model.pyramid, terms)

    @cached_property
    def conditioning(self) -> Conditioning | None:
        """None unless both the data and the prior have spectra. A line is cheap to solve anyway."""
        if self.model.lens is None or self.prior.weight is None or len(self.grid.shape) == 1:
            return None
        if self.model.likelihood.correlated or not self.prior.weight.any():
            return None
        return Conditioning(self.model, *self.symbols, self.data.x)

    @property
    def is_spectral(self) -> bool:
        """Whether it varies more with the frequency than with the place."""
        return bool(self.conditioning and self.conditioning.is_spectral)

    @property
    def is_hazy(self) -> bool:
        """Whether this is a stack whose slowest modes no default solve settles."""
        return len(self.grid.shape) == 3 and self.is_spectral

    @cached_property
    def _precondition(self) -> Product:
        if self.factor_cost <= (CHEAP / 10 if self.model.lens else AFFORDABLE):
            return Exact(self).apply
        return self.spectral or self.multilevel().apply

    @cached_property
    def _costs(self) -> tuple[float, float]:
        """Of a banded factor, whose arithmetic is several times slower, and of a dense one."""
        rows, size = self.data.jacobian.shape
        dense = (rows + size) * float(size) ** 2
        if len(self.grid.shape) > 1 or self.model.likelihood.correlated:
            return inf, dense
        return 4 * (rows + size) * max(self.data.jacobian.span, self.prior.span) ** 2, dense

    def _prior_spectrum(self, shape: tuple[int, ...]) -> Array:
        return self.prior.weight * self.prior.spectrum(shape)

    def _host(self, values: Any) -> Array:
        return self.grid.device.to_host(values) if np.ndim(values) else float(values)


class Exact:
    """The inverse of H among the free unknowns, as a metric or preconditioner."""

    def __init__(self, curvature: Hessian) -> None:
        self.curvature, self.grid = curvature, curvature.grid
        self._free: Array = None
        self._factor: Any = None

    def hold(self, free: Array) -> None:
        if not np.array_equal(free, self._free):
            self._free, self._factor = None if free is None else free.copy(), None

    def apply(self, v: Array, out: Array) -> Array:
        if self._factor is None:
            self._factor = self._factorise()
        solved = self._factor.solve(self.grid.device.to_host(v).ravel())
        out[...] = self.grid.array(solved.reshape(v.shape))
        return out

    def _factorise(self) -> Any:
        if self._free is None:
            try:
                return self.curvature.factor
            except ValueError:
                pass  # any mode will do, so a ridge may pick one
        diagonal = self.curvature.diagonal().astype(float)
        diagonal = diagonal + 1e-3 * (float(diagonal.mean()) or 1.0)
        ridge = 1e-11 if self._free is None else self.grid.device.xp.where(self._free, 1e-11, 1e10)
        return self.curvature.factorise(ridge * diagonal)
