"""The interface of every operator, and its bridge to SciPy's flat vectors."""

from collections.abc import Callable
from functools import cached_property
from math import inf, prod
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from .._kernels import Cpu
from .._typing import Array, Shape


def working_dtype(dtype: Any) -> np.dtype:
    """The precision to compute in: float32 for floats that fit in it, else float64."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise TypeError(f"only real numbers are supported, not {dtype}")
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


class Operator(LinearOperator):
    """A real linear map from arrays of `domain_shape` to arrays of `range_shape`.

    `apply` and `apply_adjoint` are the fast path: they take C-contiguous arrays of `dtype` and
    can fill a given output. ``A @ x`` and the rest of SciPy's interface take anything.
    A subclass gives `_forward`, `_backward`, `_cast` and `tosparse`, and declares any structure
    that it has by `convolution`, `typical`, `members`, `span` and `spectrum`.
    """

    linear = True
    #: The `Convolution` that does the same, if it is known to be one.
    convolution: Any = None
    #: The most unknowns from first to last that a row touches, where that is cheap to tell.
    span: float = inf

    def __init__(self, domain_shape: Shape, range_shape: Shape, dtype: Any, device: Cpu) -> None:
        super().__init__(dtype, (prod(range_shape), prod(domain_shape)))
        self.domain_shape = domain_shape
        self.range_shape = range_shape
        self.device = device
        self._twin: Operator | None = None

    @property
    def typical(self) -> Any:
        """For any kind of blur, the `Convolution` of the same unknowns that is most like it."""
        return self.convolution

    @property
    def members(self) -> list[tuple[float, Any]]:
        """For any kind of blur, the convolutions that it is like in part, each with its share."""
        return [(1.0, self.typical)]

    def apply(self, x: Array, out: Array | None = None) -> Array:
        """``A x``, written to `out` if that is given."""
        out = self._output(x, self.domain_shape, out, self.range_shape)
        self._forward(x, out)
        return out

    def apply_adjoint(self, y: Array, out: Array | None = None) -> Array:
        """``A' y``, written to `out` if that is given."""
        out = self._output(y, self.range_shape, out, self.domain_shape)
        self._backward(y, out)
        return out

    def astype(self, dtype: Any) -> Any:
        """The same map in float32 or float64."""
        dtype = working_dtype(dtype)
        if dtype == self.dtype:
            return self
        if self._twin is None:
            self._twin = self._cast(dtype)
        return self._twin

    def tosparse(self) -> scipy.sparse.csr_array:
        """The matrix that acts on flattened arrays."""
        raise NotImplementedError

    def _forward(self, x: Array, out: Array) -> None:
        raise NotImplementedError

    def _backward(self, y: Array, out: Array) -> None:
        raise NotImplementedError

    def _cast(self, dtype: np.dtype) -> Operator:
        raise NotImplementedError

    def _output(self, x: Array, shape: Shape, out: Array | None, out_shape: Shape) -> Array:
        if x.shape != shape:
            raise ValueError(f"expected an array of shape {shape}, not {x.shape}")
        if out is None:
            return self.device.xp.empty(out_shape, self.dtype)
        if out.shape != out_shape or out.dtype != self.dtype or not out.flags.c_contiguous:
            raise ValueError(f"out must be C-contiguous {self.dtype} of shape {out_shape}")
        return out

    def _matvec(self, x: Array) -> Array:
        return self._on_vectors(x, Operator.apply, self.domain_shape)

    def _rmatvec(self, y: Array) -> Array:
        return self._on_vectors(y, Operator.apply_adjoint, self.range_shape)

    def _on_vectors(self, x: Array, method: Callable[..., Array], shape: Shape) -> Array:
        """Apply `method` to a vector, a column or a batch of vectors, of any type and layout."""
        xp = self.device.xp
        x = xp.asarray(x)
        if x.size != prod(shape):
            rows = [self._on_vectors(row, method, shape) for row in x]
            return xp.stack(rows)
        if x.dtype.kind == "c":
            real, imaginary = (self._on_vectors(part, method, shape) for part in (x.real, x.imag))
            return real + 1j * imaginary
        operator = self.astype(np.promote_types(self.dtype, x.dtype))
        return method(operator, xp.require(x, operator.dtype, ["C", "A"]).reshape(shape)).ravel()

    def matvec(self, x: Array) -> Array:
        """``A x`` for a flat vector or a column."""
        if self._is_ready(x):
            return self.apply(x.reshape(self.domain_shape)).ravel()
        return super().matvec(x)

    def _is_ready(self, x: Any) -> bool:
        """Whether `x` can skip SciPy's conversions, which cost more than a small product."""
        return (
            type(x) is self.device.xp.ndarray
            and x.dtype is self.dtype
            and x.shape == self.shape[1:]
            and x.flags.carray
        )

    def __matmul__(self, x: Any) -> Any:
        if self._is_ready(x):
            return self.apply(x.reshape(self.domain_shape)).ravel()
        return super().__matmul__(x)

    def dot(self, x: Any) -> Any:
        """The product with a number, an operator, a matrix, or an array, flat or on the grid."""
        if isinstance(x, Real):
            return Scaled(self, float(x))
        if getattr(x, "shape", None) == self.domain_shape and x.shape[0] != self.shape[1]:
            return self._matvec(x).reshape(self.range_shape)
        return super().dot(x)

    def __rmul__(self, x: Any) -> Any:
        return Scaled(self, float(x)) if isinstance(x, Real) else super().__rmul__(x)

    def _adjoint(self) -> Operator:
        return Adjoint(self)

    _transpose = _adjoint


class Adjoint(Operator):
    """``A'``, without the copies that SciPy's own transpose makes."""

    def __init__(self, operator: Operator) -> None:
        super().__init__(
            operator.range_shape, operator.domain_shape, operator.dtype, operator.device
        )
        self.operator = operator

    def tosparse(self) -> scipy.sparse.csr_array:
        return self.operator.tosparse().T.tocsr()

    def _forward(self, x: Array, out: Array) -> None:
        self.operator._backward(x, out)

    def _backward(self, y: Array, out: Array) -> None:
        self.operator._forward(y, out)

    def _cast(self, dtype: np.dtype) -> Operator:
        return Adjoint(self.operator.astype(dtype))


class Scaled(Operator):
    """``factor * A``, in the precision of ``A``."""

    def __init__(self, operator: Operator, factor: float) -> None:
        super().__init__(
            operator.domain_shape, operator.range_shape, operator.dtype, operator.device
        )
        self.operator = operator
        self.factor = factor
        self.span = operator.span

    @cached_property
    def convolution(self) -> Any:
        blur = self.operator.convolution
        return blur and blur.with_weights(self.factor * blur.weights)

    def tosparse(self) -> scipy.sparse.csr_array:
        return self.factor * self.operator.tosparse()

    def _forward(self, x: Array, out: Array) -> None:
        self.operator._forward(x, out)
        out *= self.factor

    def _backward(self, y: Array, out: Array) -> None:
        self.operator._backward(y, out)
        out *= self.factor

    def _cast(self, dtype: np.dtype) -> Operator:
        return Scaled(self.operator.astype(dtype), self.factor)
