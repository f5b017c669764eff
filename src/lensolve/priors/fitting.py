"""What a prior may ask of the data while it fits itself to them."""

from typing import TYPE_CHECKING, Protocol

from .._typing import Array, Shape
from ..solvers.preconditioners.pyramid import Pyramid
from ..solvers.symbols import Symbol

if TYPE_CHECKING:
    from .penalty import Grid, Penalty
    from .prior import Prior


class Calibration(Protocol):
    """For `Prior.estimated`. Values are in the user's units."""

    def noise_level(self) -> float:
        """The noise's typical deviation, as one of the scene."""

    def spread(self) -> float:
        """A deviation of the scene that is surely not too small."""

    def spectrum(self, orders: tuple[int, ...], given: Array, with_noise: bool) -> Array:
        """The likeliest deviations of innovations of these orders, from the data's periodogram.

        They are kept if `given`. `with_noise` lets it settle an unknown level of noise too. None
        if the forward map has no transfer function.
        """

    def by_evidence(self, prior: Prior, free_scale: bool, near: bool) -> Prior:
        """Maximise the evidence over the noise's unknowns, and the scale if that is free.

        If the `prior` is `near` the answer already, this is done only where it is cheap.
        """


class FluxTerm(Protocol):
    """A linear term that gives a scene of faint counts the flux that its mode would lose."""

    #: Minus its gradient, or None; and the flux of a count, which is 0 if no term is needed.
    values: Array
    photon: float

    def reshape(self, determined: Array) -> None: ...
    def share(self) -> float: ...
    def adjust(self) -> float: ...


class Curvature(Protocol):
    """What the data say near a scene, in a solver's units."""

    @property
    def symbol(self) -> Symbol: ...
    @property
    def psf_error(self) -> float:
        """The relative error of a PSF that was estimated."""

    @property
    def pyramid(self) -> Pyramid: ...
    @property
    def torus(self) -> Shape: ...

    @property
    def coloured(self) -> bool:
        """Whether the noise was found not to be white."""

    @property
    def is_noiseless(self) -> bool: ...

    def coverage(self) -> Array:
        """The share of each unknown's light that is measured; None if that cannot be told."""

    def noise_level(self) -> float: ...
    def excess_variance(self) -> float: ...


class Scene(Protocol):
    """For `Prior.adapted`: a scene `x` on its way to the mode, in a solver's units."""

    x: Array

    @property
    def grid(self) -> Grid: ...
    @property
    def data(self) -> Curvature: ...

    def improve(self, penalty: Penalty, least_gain: float, steps: int) -> None:
        """Step toward the mode, until a step gains less than `least_gain` for each datum."""

    def relevel(self, level: int) -> None:
        """Move its smooth part, on that level of the pyramid, to where the data would have it."""

    def determined(self, penalty: Penalty) -> float:
        """How many combinations of the unknowns the data determine."""

    def flux_term(self, level: int, resolved: float, noise: float) -> FluxTerm: ...
