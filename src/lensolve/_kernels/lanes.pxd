# Linear algebra on a block of records at once. Sample i of record l is at [i * lanes + l], so every
# operation on one number becomes an operation on whole vectors.

from libc.math cimport sqrt

from arrays cimport real
from simd cimport VECTOR_BYTES, clear, load, madd, muladd, store, vector

cdef enum:
    VECTORS = 4  # in a block whose records each have a matrix, which must stay in the cache
    WIDE = 8  # in a block whose records share one
    MOST_LANES = 64

# A matrix in compressed rows, which the records share.
ctypedef struct Sparse:
    const int* starts
    const int* columns
    const void* values
    int rows

# A symmetric matrix for each record. Row i runs from column first[i] to the diagonal, and its
# column j is entry origin[i] + j. A band that wraps round costs only a few long last rows.
ctypedef struct Skyline:
    const int* first
    const int* origin
    int size


cdef inline Py_ssize_t lanes_of(const real* _like) noexcept nogil:
    return VECTORS * VECTOR_BYTES // sizeof(real)


cdef inline void multiply(Sparse matrix, const real* x, real* out, int vectors) noexcept nogil:
    """Rows are taken in order, so each may read those written before it."""
    cdef Py_ssize_t width = VECTOR_BYTES // sizeof(real), row, p
    cdef const real* values = <const real*>matrix.values
    cdef const real* source
    cdef vector[WIDE] total
    cdef vector term
    cdef int v
    for row in range(matrix.rows):
        for v in range(vectors):
            clear(&total[v], x)
        for p in range(matrix.starts[row], matrix.starts[row + 1]):
            source = x + matrix.columns[p] * vectors * width
            for v in range(vectors):
                load(&term, source + v * width)
                madd(&total[v], values[p], &term)
        for v in range(vectors):
            store(out + (row * vectors + v) * width, &total[v])


cdef inline void eliminate(
    real* target, const real* a, const real* b, Py_ssize_t count, const real* factor
) noexcept nogil:
    """target = factor * (sum(a * b) - target), flushed to zero before it can turn subnormal."""
    cdef Py_ssize_t width = VECTOR_BYTES // sizeof(real), k
    cdef vector[VECTORS] total
    cdef vector left, right
    cdef int v
    for v in range(VECTORS):
        clear(&total[v], a)
        load(&left, target + v * width)
        madd(&total[v], <real>-1, &left)
    for k in range(count):
        for v in range(VECTORS):
            load(&left, a + (k * VECTORS + v) * width)
            load(&right, b + (k * VECTORS + v) * width)
            muladd(&total[v], &left, &right, a)
    for v in range(VECTORS):
        load(&right, factor + v * width)
        clear(&left, a)
        madd(&left, <real>1e-12, &right)
        muladd(&left, &total[v], &right, a)
        madd(&left, <real>-1e-12, &right)
        store(target + v * width, &left)


cdef inline void factorise(Skyline shape, real* entries) noexcept nogil:
    """Cholesky's factor L in place, with -1 / L on the diagonal; NaN if it is not definite."""
    cdef Py_ssize_t lanes = lanes_of(entries), i, j, k
    cdef real[MOST_LANES] negative
    cdef real* row
    cdef real* above
    for k in range(lanes):
        negative[k] = -1
    for i in range(shape.size):
        row = entries + shape.origin[i] * lanes
        for j in range(shape.first[i], i + 1):
            above, k = entries + shape.origin[j] * lanes, max(shape.first[i], shape.first[j])
            eliminate(
                row + j * lanes, row + k * lanes, above + k * lanes, j - k,
                above + j * lanes if j < i else &negative[0],
            )
        for k in range(i * lanes, (i + 1) * lanes):
            row[k] = <real>-1 / <real>sqrt(row[k])


cdef inline void solve(Skyline shape, const real* factor, real* x) noexcept nogil:
    """Overwrite x with inv(L L') x."""
    cdef Py_ssize_t lanes = lanes_of(x), width = lanes // VECTORS, i, k, v
    cdef const real* row
    cdef vector[VECTORS] known
    cdef vector left, right
    for i in range(shape.size):
        row, k = factor + shape.origin[i] * lanes, shape.first[i]
        eliminate(x + i * lanes, row + k * lanes, x + k * lanes, i - k, row + i * lanes)
    for i in range(shape.size - 1, -1, -1):
        row = factor + shape.origin[i] * lanes
        for v in range(VECTORS):
            load(&left, x + i * lanes + v * width)
            load(&right, row + i * lanes + v * width)
            clear(&known[v], x)
            muladd(&known[v], &left, &right, x)
            clear(&left, x)
            madd(&left, <real>-1, &known[v])
            store(x + i * lanes + v * width, &left)
        for k in range(i - 1, shape.first[i] - 1, -1):
            for v in range(VECTORS):
                load(&left, x + k * lanes + v * width)
                load(&right, row + k * lanes + v * width)
                muladd(&left, &right, &known[v], x)
                store(x + k * lanes + v * width, &left)


cdef inline void invert(Skyline shape, double* entries, int* below, double* work) noexcept nogil:
    """Turn a factor into the same entries of the inverse, by Takahashi's equations.

    `below` has room for a column's rows, and `work` for two columns of lanes.
    """
    cdef Py_ssize_t lanes = lanes_of(entries), count = 0, kept, j, p, q, k
    cdef double* column = work
    cdef double* across = work + shape.size * lanes
    cdef double[MOST_LANES] ones
    cdef double* entry
    cdef double* pivot
    for k in range(lanes):
        ones[k] = 1
    for j in range(shape.size - 1, -1, -1):
        pivot, kept = entries + (shape.origin[j] + j) * lanes, 0
        for p in range(count):
            if shape.first[below[p]] <= j:
                below[kept], entry = below[p], entries + (shape.origin[below[p]] + j) * lanes
                for k in range(lanes):
                    column[kept * lanes + k], entry[k] = entry[k] * pivot[k], 0
                kept += 1
        for p in range(kept):
            for q in range(kept):
                entry = entries + (shape.origin[below[min(p, q)]] + below[max(p, q)]) * lanes
                for k in range(lanes):
                    across[q * lanes + k] = entry[k]
            eliminate(entries + (shape.origin[below[p]] + j) * lanes, across, column, kept, ones)
        for p in range(kept):
            entry = entries + (shape.origin[below[p]] + j) * lanes
            for k in range(lanes):
                across[p * lanes + k] = entry[k]
        for k in range(lanes):
            pivot[k] *= -pivot[k]
        eliminate(pivot, across, column, kept, ones)
        below[kept], count = j, kept + 1


cdef inline void deal(
    const real[:, :] records, Py_ssize_t start, real* block, Py_ssize_t lanes
) noexcept nogil:
    """Lay records from `start` on across the lanes. The last one fills any that are left."""
    cdef Py_ssize_t lane, i, record
    for lane in range(lanes):
        record = min(start + lane, records.shape[0] - 1)
        for i in range(records.shape[1]):
            block[i * lanes + lane] = records[record, i]
