"""Tikhonov regularisation as one tall least-squares system."""

from math import isfinite
from typing import Any

import numpy as np
import scipy.sparse

from .._typing import Array
from .base import Operator
from .wrapped import Identity, as_operator


class Stacked(Operator):
    """``[A; delta R]``, in the precision of `A`. `R` defaults to the identity.

    The range is flat: the rows of `A`, then those of `R`.
    """

    def __init__(self, A: Any, delta: float, R: Any = None) -> None:
        if np.ndim(delta) != 0 or not isfinite(delta) or delta < 0:
            raise ValueError(f"delta must be a finite number, zero or more, not {delta!r}")
        self.A = A = as_operator(A)
        self.R = R = as_operator(Identity(A.domain_shape) if R is None else R).astype(A.dtype)
        self.delta = float(delta)
        on_grids = len(A.domain_shape) > 1 and len(R.domain_shape) > 1
        if R.shape[1] != A.shape[1] or (on_grids and R.domain_shape != A.domain_shape):
            raise ValueError(
                f"A acts on shape {A.domain_shape} but R on {R.domain_shape}; "
                "build R on A.domain_shape"
            )
        super().__init__(A.domain_shape, (A.shape[0] + R.shape[0],), A.dtype, A.device)

    def split(self, y: Array) -> tuple[Array, Array]:
        """Views of the parts of `y` that lie in the ranges of `A` and `R`."""
        rows = self.A.shape[0]
        return y[:rows].reshape(self.A.range_shape), y[rows:].reshape(self.R.range_shape)

    def tosparse(self) -> scipy.sparse.csr_array:
        return scipy.sparse.vstack([self.A.tosparse(), self.delta * self.R.tosparse()], "csr")

    def _forward(self, x: Array, out: Array) -> None:
        top, bottom = self.split(out)
        self.A.apply(x, top)
        self.R.apply(x.reshape(self.R.domain_shape), bottom)
        bottom *= self.delta

    def _backward(self, y: Array, out: Array) -> None:
        top, bottom = self.split(y)
        self.A.apply_adjoint(top, out)
        self.device.axpby(self.delta, self.R.apply_adjoint(bottom), 1, out)

    def _cast(self, dtype: np.dtype) -> Operator:
        return Stacked(self.A.astype(dtype), self.delta, self.R)
