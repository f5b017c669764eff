"""A few steps of Richardson and Lucy's method, as a start for other solvers."""

from .._typing import Array
from ..operators import Operator

_UNSEEN = 1e-3  # the share of an unknown's light, under which its steps are damped
_KEPT = 0.3  # of an unknown, whatever its momentum


def richardson_lucy(A: Operator, signal: Array, weights: Array, x: Array, steps: int) -> Array:
    """From `x` toward ``A x = signal``, where A, x and the `weights` of the data are positive.

    Each unknown's step is scaled by how much of it is seen (Bertero and Boccacci 2005), and has
    Nesterov's momentum. `x` is overwritten.
    """
    xp, least = A.device.xp, 1e-6 * float(signal.max(initial=1e-20))
    signal, seen = signal.clip(0, None), A.apply_adjoint(weights)
    gain = 1 / xp.maximum(seen, _UNSEEN * float(seen.max()), out=seen)
    x, before = x.clip(least, None), x
    for step in range(steps):
        momentum = max(step - 1, 0) / (step + 2)
        ahead = A.device.axpby(1 + momentum, x, -momentum, before)
        xp.maximum(ahead, _KEPT * x, out=ahead)
        factor = A.apply_adjoint((signal / A.apply(ahead).clip(least, None) - 1) * weights)
        factor *= gain
        factor += 1
        before, x = x, xp.maximum(factor, 0, out=factor)
        x *= ahead
    return x
