"""Linear interpolation between things that are known at some positions."""

import copy
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import scipy

from .._typing import Array

_MOST_NODES = 4096  # of the grid that stands for scattered positions


class Interpolation:
    """The share that each of some known `positions` has at any other. The shares sum to one.

    They are multilinear between the `nodes` of a grid, and constant beyond the outermost. If the
    positions form a grid, those are its nodes. If not, the nodes pass through them all, and take
    their shares from a triangulation.
    """

    def __init__(self, positions: Any, count: int, ndim: int) -> None:
        self.positions = positions = _checked(positions, count, ndim)
        self.nodes = [np.unique(column) for column in positions.T]
        if prod(self.shape) == count:
            places = [n.searchsorted(c) for n, c in zip(self.nodes, positions.T, strict=True)]
            entries = np.ones(count), (np.ravel_multi_index(places, self.shape), np.arange(count))
            self._table = scipy.sparse.csr_array(entries)
            return
        most = round(_MOST_NODES ** (1 / sum(n > 1 for n in self.shape)))
        self.nodes = [n if len(n) <= most else np.linspace(n[0], n[-1], most) for n in self.nodes]
        grid = np.reshape(np.meshgrid(*self.nodes, indexing="ij"), (ndim, -1)).T
        self._table = _triangulated(positions, grid)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.nodes))

    def at(self, points: Array) -> scipy.sparse.csr_array:
        """A row of shares for each row of `points`."""
        index, weights = np.zeros((len(points), 1), int), np.ones((len(points), 1))
        for nodes, column in zip(self.nodes, points.T, strict=True):
            near, shares = _hats(nodes, column)
            size = len(points), 2 * index.shape[1]
            index = (index[:, :, None] * len(nodes) + near[:, None]).reshape(size)
            weights = (weights[:, :, None] * shares[:, None]).reshape(size)
        return _rows(index, weights, prod(self.shape)) @ self._table

    def over(self, lines: list[Array]) -> Any:
        """Each position's shares on the grid of these coordinates, as the factors of a product.

        For each there is a small table, and for each axis a matrix from that to the samples.
        """
        hats = [
            _rows(*_hats(nodes, line), len(nodes)).tocsc()
            for nodes, line in zip(self.nodes, lines, strict=True)
        ]
        for column in self._table.T.tocsr():
            places = np.unravel_index(column.indices, self.shape)
            used = [np.unique(place, return_inverse=True) for place in places]
            table = np.zeros([len(nodes) for nodes, _ in used])
            table[*(inverse for _, inverse in used)] = column.data
            yield table, [h[:, n].toarray() for h, (n, _) in zip(hats, used, strict=True)]

    def moved(self, scale: Any, offset: Any) -> Interpolation:
        """The same in coordinates that are ``scale * these + offset``."""
        other, ones = copy.copy(self), np.ones(len(self.nodes))
        other.positions = self.positions * scale + offset
        axes = zip(self.nodes, scale * ones, offset * ones, strict=True)
        other.nodes = [nodes * factor + term for nodes, factor, term in axes]
        return other


def expanded(table: Array, factors: list[Array]) -> Array:
    """The shares that `Interpolation.over` gives the factors of."""
    return reduce(lambda values, matrix: np.tensordot(values, matrix, (0, 1)), factors, table)


def _checked(positions: Any, count: int, ndim: int) -> Array:
    given = np.asarray(positions)
    given = given[:, None] if given.ndim == ndim == 1 else given
    if given.shape != (count, ndim) or given.dtype.kind not in "iuf":
        raise ValueError(
            f"{count} PSFs on {ndim} axes need positions that are numbers of shape "
            f"({count}, {ndim}), not {given.shape}"
        )
    if not np.isfinite(given).all() or len(np.unique(given, axis=0)) < count:
        raise ValueError("the PSFs' positions must be finite, and all different")
    return given.astype(float)


def _hats(nodes: Array, places: Array) -> tuple[Array, Array]:
    """The two nodes round each place, and their shares."""
    index = np.interp(places, nodes, np.arange(len(nodes)))
    near = (index.astype(int)[:, None] + [0, 1]).clip(0, len(nodes) - 1)
    return near, np.column_stack([1 - index % 1, index % 1])


def _rows(index: Array, weights: Array, width: int) -> scipy.sparse.csr_array:
    starts = np.arange(len(index) + 1) * index.shape[1]
    matrix = scipy.sparse.csr_array((weights.ravel(), index.ravel(), starts), (len(index), width))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _triangulated(positions: Array, points: Array) -> scipy.sparse.csr_array:
    """Barycentric shares. A point outside the hull takes those of the nearest simplex's edge."""
    centre = positions.mean(axis=0)
    _, sizes, directions = np.linalg.svd(positions - centre, full_matrices=False)
    span = directions[sizes > 1e-6 * sizes[0]].T  # they may lie on one line, or in one plane
    known, wanted = (positions - centre) @ span, (points - centre) @ span
    if span.shape[1] == 1:
        order = np.argsort(known[:, 0])
        near, shares = _hats(known[order, 0], wanted[:, 0])
        return _rows(order[near], shares, len(known))
    mesh = scipy.spatial.Delaunay(known)
    simplices = mesh.find_simplex(wanted, tol=1e-9)
    outside = simplices < 0
    wanted[outside] = _on_hull(known[mesh.convex_hull], wanted[outside])
    simplices[outside] = mesh.find_simplex(wanted[outside] * (1 - 1e-7), bruteforce=True, tol=1e-6)
    maps = mesh.transform[simplices]
    shares = np.einsum("pij,pj->pi", maps[:, :-1], wanted - maps[:, -1])
    shares = np.column_stack([shares, 1 - shares.sum(axis=1)])
    shares[shares < 1e-9] = 0
    return _rows(mesh.simplices[simplices], shares / shares.sum(axis=1)[:, None], len(known))


def _on_hull(facets: Array, points: Array) -> Array:
    """About the nearest point on any of the `facets`, which are rows of their corners."""
    best, least = points.copy(), np.full(len(points), np.inf)
    for corners in facets:
        parts = (points - corners[0]) @ np.linalg.pinv(corners[1:] - corners[0])
        shares = np.column_stack([1 - parts.sum(axis=1), parts]).clip(0)
        trial = shares / shares.sum(axis=1)[:, None] @ corners
        distances = np.sum((trial - points) ** 2, axis=1)
        best[distances < least] = trial[distances < least]
        least = np.minimum(least, distances)
    return best
