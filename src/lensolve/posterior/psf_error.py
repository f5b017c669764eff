"""The error that an uncertain PSF leaves in the extended light."""

from typing import Any

from .._typing import Array
from ..model.hessian import Hessian
from ..operators import Convolution

_RTOL, _STEPS = 0.1, 25  # the PSF's errors are not known better


class PsfError:
    """A small change of the PSF moves the mode by ``-inv(H) A'W`` times that of the fit."""

    def __init__(self, curvature: Hessian, x: Array, changes: tuple[Array, ...]) -> None:
        data, grid = curvature.data, curvature.grid
        scene, self._device = (
            grid.device.xp.ascontiguousarray(x[curvature.model.frame]),
            grid.device,
        )
        lens, self._responses = curvature.model.lens, []
        assert lens is not None
        for change in filter(lambda change: change.any(), changes):
            blur = Convolution(
                grid.array(change), scene.shape, "reflect", workers=grid.device.workers
            )
            forcing = data.pull(lens.read(blur.apply(scene)))
            self._responses.append(curvature.solve(forcing, _RTOL, max_iterations=_STEPS).x)

    def variances(self) -> Array:
        return sum(response**2 for response in self._responses)

    def draw(self, rng: Any) -> Array:
        return sum(response * float(rng.standard_normal()) for response in self._responses)

    def product(self, b: Array) -> Array:
        """The covariance times `b`."""
        return sum(response * self._device.dot(response, b) for response in self._responses)
