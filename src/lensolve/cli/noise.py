"""The noise law of a command, from its options or from the errors that come with the data."""

from typing import Any

import numpy as np

import lensolve as ls

from .. import io
from .._typing import Array
from ..io import errors
from ..io.weights import with_weights
from .options import ERROR_OPTIONS, NOISE_LAWS, flag

_KINDS = {
    "sigma": errors.DEVIATIONS,
    "variance": errors.VARIANCES,
    "weight": errors.INVERSE_VARIANCES,
    "relative_weight": errors.INVERSE_VARIANCES,
}
#: What each of the noise's options gives, by its name: a number, a map, or None for "auto".
Given = dict[str, Any]


def with_errors(
    data: io.Dataset, given: Given, law: str | None, axes: tuple[int, ...], psf: Any
) -> tuple[io.Dataset, Given]:
    """The data with any map of errors among the options, and the parameters that are left."""
    gaussian = law in (None, "gaussian")
    if name := next((name for name in ERROR_OPTIONS if name in given), None):
        _check_alone(name, given, law)
    elif gaussian and list(given) == ["sigma"] and np.ndim(given["sigma"]):
        name = "sigma"
    elif data.weights is not None:  # they were calibrated before the PSF and the mask were known
        return with_weights(data, *data.weights, axes, _fitting(psf, data, axes)), given
    else:
        return data if data.sigma is None else data.without(np.isnan(data.sigma)), given

    sigma = errors.deviations(given[name], errors.POWERS[_KINDS[name]])
    if np.isnan(sigma).all():
        raise ValueError(f"{flag(name)} must be positive and finite, at some samples at least")
    if not sigma.ndim:
        return data, {"sigma": float(sigma)}
    if name == "relative_weight":
        return with_weights(data, flag(name), given[name], axes, _fitting(psf, data, axes)), {}
    if errors.is_root_of_counts(sigma, data.values, data.mask):
        raise ValueError(
            f"{flag(name)} follows the counts down to zero, which would leave out every empty "
            "sample; pass --noise poisson instead"
        )
    return data.with_errors(flag(name), _KINDS[name], sigma), {}


def noise_law(data: io.Dataset, given: Given, law: str | None) -> Any:
    """That of the data's errors; else the law named, or the simplest that takes the parameters."""
    if data.sigma is not None:
        _check_column(data)
        return ls.noise.Gaussian(data.sigma)
    if law is None and not given:
        return None
    fitting = [name for name, (_, takes) in NOISE_LAWS.items() if set(given) <= set(takes)]
    flags = " with ".join(map(flag, given))
    if not fitting:
        raise ValueError(f"no noise law takes {flags}; give a camera's noise as --read-noise")
    if law is not None and law not in fitting:
        raise ValueError(f"--noise {law} does not take {flags}; {' or '.join(fitting)} does")
    return getattr(ls.noise, NOISE_LAWS[law or fitting[0]][0])(**given)


def _check_alone(name: str, given: Given, law: str | None) -> None:
    if others := [other for other in given if other != name]:
        raise ValueError(f"{flag(name)} gives the noise in full, so leave out {flag(others[0])}")
    if law not in (None, "gaussian"):
        raise ValueError(f"--noise {law} does not take {flag(name)}; gaussian does")
    if given[name] is None or (name == "relative_weight" and not np.ndim(given[name])):
        wanted = "a file" if name == "relative_weight" else "a number or a file"
        raise ValueError(f"{flag(name)} takes {wanted}; --sigma auto estimates one level of noise")


def _fitting(psf: Any, data: io.Dataset, axes: tuple[int, ...]) -> Array | None:
    """The PSF, unless it has yet to be made or `deconvolve` is going to refuse its shape."""
    if not isinstance(psf, np.ndarray) or psf.dtype == object:
        return None
    frames = (i for i in range(psf.ndim) if i not in axes)
    each = psf.ndim == data.values.ndim and all(
        psf.shape[i] == data.values.shape[i] for i in frames
    )
    return psf if each or psf.ndim == len(axes) else None


def _check_column(data: io.Dataset) -> None:
    """Unlike a plane, a column of text does not mark its missing samples with a zero."""
    sigma = np.asarray(data.sigma)
    wrong = (sigma <= 0) | np.isinf(sigma)
    if wrong.any():
        wrong &= ~np.isnan(data.values) & (True if data.mask is None else ~data.mask)
    if wrong.any():
        raise ValueError(
            f"{data.path}: the column of errors must be positive, but is {sigma[wrong][0]:g} at "
            f"sample {np.argmax(wrong)} ({wrong.sum()} in all); for counts pass --noise poisson, "
            "or leave the column out with --columns X,Y"
        )
