"""Fitting sources, blend by blend, over the extended light in their windows."""

from collections.abc import Iterator

import numpy as np
import scipy

from .._typing import Array
from .light import FLUX, POSITION, SIZE, Part
from .response import PointResponse

BLENDED = 3.3  # deviations of the core, within which sources are fitted together
MOST_BLENDED = 6
#: The most steps of a fit, and its tolerance in deviations: on the way, and at the end.
_LIMITS = (7, 0.3), (10, 0.1)


def new_sources(positions: Array, margins: Array = 0) -> Array:
    """Records of sources that are dark as yet, with their size free."""
    count, ndim = positions.shape
    width = ndim + 2
    fields = [
        ("parameters", float, width),
        ("margins", int, (ndim,)),  # by which its window is wider, to reach past a saturated core
        ("resolved", bool),
        ("new", bool),  # in this round
        ("free", bool),  # whether its size has yet to be judged
        ("restless", bool),  # whether it, or something near it, has changed since its last fit
        ("stale", bool),  # whether its blend has lost a member since then
        # What its last fit found:
        ("blend", int),
        (
            "root",
            float,
            (width, MOST_BLENDED * width),
        ),  # its rows of a root of the blend's covariance
        ("size", float, 2),  # as the data alone have it, and the variance of that
        ("variance", float),  # of its flux, at its position and size
        ("noise", float),  # the same without the extended light's part
        ("overlap", float),  # the flux that the other sources' light there amounts to
    ]
    found = np.zeros(count, np.dtype(fields, align=True))
    found["parameters"][:, POSITION], found["margins"] = positions, margins
    found["resolved"] = found["new"] = found["free"] = found["restless"] = True
    return found


def close_pairs(response: PointResponse, sources: Array) -> Array:
    """Rows of two sources that are blended, the closest first."""
    places = sources[:, POSITION] / np.maximum(response.core**0.5, 0.6)
    pairs = scipy.spatial.KDTree(places).query_pairs(BLENDED, output_type="ndarray")
    distances = np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1)
    return pairs[np.lexsort((*pairs.T, distances))]


def measure(
    response: PointResponse,
    images: tuple[Array, Array, Array],
    found: Array,
    prior: tuple[Array, Array],
    chosen: Array,
    final: bool,
) -> None:
    """Fit the records `found` in place: the blends of those `chosen`.

    `images` are the signal, its weights and the sources' light, which is kept up to date.
    `prior` has each parameter's mean and precision.
    """
    found["blend"] = _blends(len(found), close_pairs(response, found["parameters"]))
    order = np.argsort(found["blend"], kind="stable")
    order = order[np.isin(found["blend"][order], found["blend"][chosen])]
    starts = np.flatnonzero(np.diff(found["blend"][order], prepend=-1))
    shapes, corners = _windows(
        response, found["parameters"][order], found["margins"][order], starts
    )
    members = np.diff(starts, append=len(order))
    places = found["parameters"][order[starts], POSITION]
    for shape, alike, parts in _batches(response, shapes, places):
        rows = order[np.repeat(alike, members)]
        field = response.confusion(tuple(shape.tolist()))
        fitter = response.device.window_fit(
            parts, shape.tolist(),
            field.modes, field.spectra, field.costs, field.ranks, MOST_BLENDED, response.mirrored,
        )  # fmt: skip
        sources, centres, precisions = found["parameters"][rows], prior[0][rows], prior[1][rows]
        roots, plain, proposed, found["overlap"][rows], chi_square = fitter.fit(
            *images, corners[alike], np.append(0, members[alike].cumsum()),
            sources, centres, precisions, *_LIMITS[final],
        )  # fmt: skip
        # What neither the field nor the sources explain, beyond chance, counts as more noise.
        excess = np.maximum(chi_square - 3 * (2 / shape.prod()) ** 0.5, 1)
        found["parameters"][rows], found["root"][rows] = (
            sources,
            roots * excess[:, None, None] ** 0.5,
        )
        found["variance"][rows] = excess * _flux_variances(roots)
        found["stale"][rows] = False
        found["noise"][rows] = _flux_variances(plain)
        # The posterior of each size, with its prior divided out.
        spread, centre = np.sum(roots[:, SIZE] ** 2, axis=1), centres[:, SIZE]
        information = np.maximum(1 / spread - precisions[:, SIZE], 1e-3)
        size = centre + (proposed[:, SIZE] - centre) / (spread * information)
        found["size"][rows] = np.column_stack([size, excess / information])


def covariance_root(found: Array, further: Array) -> scipy.sparse.csr_array:
    """One for all the parameters, with `further` independent deviations added."""
    roots = np.nan_to_num(found["root"])
    source, parameter, column = np.nonzero(roots)
    _, columns = np.unique(found["blend"][source] * roots.shape[2] + column, return_inverse=True)
    entries = roots[source, parameter, column], (source * roots.shape[1] + parameter, columns)
    blends = scipy.sparse.csr_array(entries, (further.size, columns.max(initial=0) + 1))
    return scipy.sparse.hstack([blends, scipy.sparse.diags_array(further.ravel())], "csr")


def _batches(
    response: PointResponse, shapes: Array, places: Array
) -> Iterator[tuple[Array, Array, list[Part]]]:
    """A shape of window, a mask of blends that have it, and the parts of their light."""
    for shape in np.unique(shapes, axis=0):
        blends = np.flatnonzero((shapes == shape).all(axis=1))
        for some, parts in response.parts(shape, places[blends]):
            yield shape, np.isin(np.arange(len(shapes)), blends[some]), parts


def _windows(
    response: PointResponse, sources: Array, margins: Array, starts: Array
) -> tuple[Array, Array]:
    """The shape and the corner of each blend's. The shapes are few, as each has its own modes."""
    places = np.rint(sources[:, POSITION]).astype(int)
    widening = 2 * response.core**0.5 * (np.sqrt(1 + sources[:, SIZE, None]) - 1)
    margins = margins + np.rint(widening).astype(int)
    low = np.minimum.reduceat(places - margins, starts) - response.before
    high = np.maximum.reduceat(places + margins, starts) + response.after + 1
    base = response.before + response.after + 1
    halves = np.ceil(2 * (high - low) / base - 2.3).max(axis=1, keepdims=True).clip(0, 4)
    shapes = np.minimum(base + halves.astype(int) * (base // 2), response.frame)
    corners, wraps = (low + high - shapes) // 2, response.given.boundary == "periodic"
    return shapes, corners if wraps else corners.clip(0, response.frame - shapes)


def _flux_variances(roots: Array) -> Array:
    """That of each flux if its source's place and size were known, by Gram and Schmidt."""
    rows = roots.copy()
    for last in range(roots.shape[1] - 1, 0, -1):
        unit = rows[:, last, None] / (
            np.linalg.norm(rows[:, last, None], axis=2, keepdims=True) + 1e-300
        )
        rows[:, :last] -= np.sum(rows[:, :last] * unit, axis=2, keepdims=True) * unit
    return np.sum(rows[:, FLUX] ** 2, axis=1)


def _blends(count: int, pairs: Array) -> Array:
    """A label for each source. The closest pairs are joined first, while their blend has room."""
    labels = list(range(count))
    members: dict[int, list[int]] = {}
    for i, j in pairs.tolist():
        a, b = labels[i], labels[j]
        joined = members.get(a, [a]) + members.get(b, [b])
        if a != b and len(joined) <= MOST_BLENDED:
            members[a] = joined
            for member in joined:
                labels[member] = a
    return np.array(labels)
