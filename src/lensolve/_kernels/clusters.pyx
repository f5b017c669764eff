"""Clusters of neighbouring unknowns, and a small dense quadratic program for each."""

import numpy as np

from libc.math cimport fabs, isfinite, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    LARGEST = 48  # unknowns in a cluster; each has one of the 64 bits of `factored`

ctypedef struct Program:
    int size
    const double* matrix
    double* factor
    uint64_t* factored  # a bit for each unknown that the factor holds
    const double* pull
    const double* low
    const double* high
    signed char* side  # -1 or 1 for an unknown at its low or high limit, else 0
    double* x


cdef bint factorise(Program* p, const int* free, int count) noexcept nogil:
    """Cholesky's upper factor of the `free` rows and columns, with its diagonal inverted."""
    cdef double[LARGEST] row
    cdef double* above
    cdef double pivot
    cdef int i, j, k
    p.factored[0] = 0
    for i in range(count):
        for j in range(i, count):
            row[j] = p.matrix[free[i] * p.size + free[j]]
        for k in range(i):
            above = p.factor + k * count
            for j in range(i, count):
                row[j] -= above[i] * above[j]
        if not row[i] > 0:
            return False
        pivot = 1 / sqrt(row[i])
        for j in range(i, count):
            p.factor[i * count + j] = row[j] * pivot
        p.factor[i * count + i] = pivot
    return True


cdef void substitute(const double* factor, int count, double* x) noexcept nogil:
    cdef int i, j
    cdef double value
    for i in range(count):
        x[i] = value = x[i] * factor[i * count + i]
        for j in range(i + 1, count):
            x[j] -= factor[i * count + j] * value
    for i in range(count - 1, -1, -1):
        x[i] = value = x[i] * factor[i * count + i]
        for j in range(i):
            x[j] -= factor[j * count + i] * value


cdef void find_forces(const Program* p, double* force) noexcept nogil:
    cdef int i, j
    cdef double value
    memcpy(force, p.pull, p.size * sizeof(double))
    for i in range(p.size):
        value = p.x[i]
        for j in range(p.size if value != 0 else 0):
            force[j] -= p.matrix[i * p.size + j] * value


cdef int hardest_pulled(const Program* p, const double* force) noexcept nogil:
    """The unknown that would gain most by leaving its limit, or -1 if none would."""
    cdef double gain, best = 0
    cdef int i, chosen = -1
    for i in range(p.size):
        if p.side[i] * force[i] < 0 and p.low[i] < p.high[i]:
            gain = force[i] * force[i] / p.matrix[i * p.size + i]
            if gain > best:
                best, chosen = gain, i
    return chosen


cdef void minimise_one(Program* p) noexcept nogil:
    """The primal active-set method: stop at each limit that is met, and let go of one at a time."""
    cdef int[LARGEST] free
    cdef double[LARGEST] force, move
    cdef double length, room
    cdef int _, i, k, count, chosen
    cdef uint64_t members
    for i in range(p.size):
        p.side[i] = -1 if p.low[i] == p.high[i] else p.side[i]
        p.x[i] = p.low[i] if p.side[i] < 0 else p.high[i] if p.side[i] > 0 else 0
        if not isfinite(p.x[i]):
            p.x[i] = p.side[i] = 0
    find_forces(p, force)
    for _ in range(4 * p.size):
        count = members = 0
        for i in range(p.size):
            if not p.side[i]:
                free[count], move[count] = i, force[i]
                count, members = count + 1, members | <uint64_t>1 << i
        if members != p.factored[0] and not factorise(p, free, count):
            return  # x is within its limits, which is all that a preconditioner must promise
        p.factored[0] = members
        substitute(p.factor, count, move)
        length, chosen = 1, -1
        for k in range(count):
            room = (p.low if move[k] < 0 else p.high)[free[k]] - p.x[free[k]]
            if fabs(room) < length * fabs(move[k]):
                length, chosen = fabs(room / move[k]), k
        for k in range(count):
            p.x[free[k]] += length * move[k]
        if chosen < 0 and count == p.size:
            return
        find_forces(p, force)
        if chosen >= 0:
            p.side[free[chosen]] = -1 if move[chosen] < 0 else 1
            continue
        chosen = hardest_pulled(p, force)
        if chosen < 0:
            return
        p.side[chosen] = 0


cdef class Programs:
    """For each cluster, the minimum of ``x'Hx / 2 - pull'x`` within limits.

    Clusters of the given `sizes` lie one after another. Besides its `diagonal`, H has
    ``roots[i] * roots[j] * table[places[i] - places[j]]``, where the table is on a torus. Each
    solve begins from the limits at which the last one ended.
    """

    cdef const int64_t[::1] sizes
    cdef double[::1] matrices, factors
    cdef uint64_t[::1] factored
    cdef signed char[::1] sides

    def __init__(
        self, const int64_t[::1] sizes, const double[::1] diagonal, places,
        const double[::1] roots, table,
    ):
        if {len(diagonal), len(places), len(roots)} != {np.sum(sizes)}:
            raise ValueError(f"expected {np.sum(sizes)} unknowns")
        if np.min(sizes) < 1 or np.max(sizes) > LARGEST:
            raise ValueError(f"a cluster must have 1 to {LARGEST} unknowns")
        self.sizes, self.factored = sizes, np.zeros(len(sizes), np.uint64)
        self.matrices, self.factors = np.empty((2, np.dot(sizes, sizes)))
        self.sides = np.zeros(len(diagonal), np.int8)
        cdef const double[:, :, ::1] lags = np.array(table, float, order="C", ndmin=3)
        cdef const int[:, ::1] at = np.ascontiguousarray(
            np.pad(places % table.shape, ((0, 0), (3 - table.ndim, 0))), np.intc
        )
        cdef Py_ssize_t k, i, j, axis, first = 0, entry = 0
        cdef Py_ssize_t[3] lag
        with nogil:
            for k in range(sizes.shape[0]):
                for i in range(first, first + sizes[k]):
                    for j in range(first, first + sizes[k]):
                        for axis in range(3):
                            lag[axis] = at[i, axis] - at[j, axis]
                            lag[axis] += lags.shape[axis] * (lag[axis] < 0)
                        self.matrices[entry] = roots[i] * roots[j] * lags[lag[0], lag[1], lag[2]]
                        self.matrices[entry] += diagonal[i] if i == j else 0
                        entry += 1
                first += sizes[k]

    def solve(self, const double[::1] pull, const double[::1] low, const double[::1] high):
        """The limits must allow ``x = 0``."""
        cdef double[::1] x = np.empty(len(self.sides))
        cdef Py_ssize_t k, first = 0, entry = 0
        cdef Program program
        if {len(pull), len(low), len(high)} != {len(x)}:
            raise ValueError(f"expected {len(x)} unknowns")
        with nogil:
            for k in range(self.sizes.shape[0]):
                program = Program(
                    <int>self.sizes[k], &self.matrices[entry], &self.factors[entry],
                    &self.factored[k], &pull[first], &low[first], &high[first], &self.sides[first],
                    &x[first],
                )
                minimise_one(&program)
                first, entry = first + program.size, entry + program.size * program.size
        return np.asarray(x)


cdef inline int root_of(int i, int* parents) noexcept nogil:
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


def join(places, tuple shape):
    """As documented on `Cpu.find_clusters`."""
    if np.min(places) < 0 or np.any(np.max(places, 0) >= shape):
        raise ValueError(f"expected places on a grid of shape {shape}")
    # Each place gets its number, from 1, on a grid with a blank margin.
    grid = np.zeros(np.add(shape, 2), np.intc)
    strides = np.array(grid.strides) // grid.itemsize
    steps = np.indices((3,) * len(shape)).reshape(len(shape), -1).T - 1
    cdef const int64_t[::1] flat = (places + 1) @ strides, offsets = steps @ strides
    cdef int count = len(places), i, k, mine, other
    cdef int[::1] numbers = grid.reshape(-1)
    cdef int[::1] parents = np.arange(count, dtype=np.intc), sizes = np.ones(count, np.intc)
    with nogil:
        for i in range(count):
            for k in range(offsets.shape[0]):
                other = numbers[flat[i] + offsets[k]]
                if other:
                    mine, other = root_of(i, &parents[0]), root_of(other - 1, &parents[0])
                    if mine != other and sizes[mine] + sizes[other] <= LARGEST:
                        parents[mine] = other
                        sizes[other] += sizes[mine]
            numbers[flat[i]] = i + 1
        for i in range(count):
            parents[i] = root_of(i, &parents[0])
    return np.asarray(parents)
