# Working through long arrays in blocks that stay in the first-level cache.

from arrays cimport real

cdef enum:
    BLOCK = 256
    CHUNKS = 64  # a thread's shares of work; fixed, so that sums do not depend on the threads
    PARTIAL_SUMS = 32  # independent, so that they vectorise


cdef inline Py_ssize_t chunk_length(Py_ssize_t size) noexcept nogil:
    return (size // (CHUNKS * 4096) + 1) * 4096


cdef inline double dot_block(const real* a, const real* b, Py_ssize_t size) noexcept nogil:
    """In the arrays' own precision, which is enough for the few terms of each partial sum."""
    cdef real[PARTIAL_SUMS] sums
    cdef real total = 0
    cdef Py_ssize_t i, k
    for k in range(PARTIAL_SUMS):
        sums[k] = 0
    for i in range(size // PARTIAL_SUMS):
        for k in range(PARTIAL_SUMS):
            sums[k] += a[i * PARTIAL_SUMS + k] * b[i * PARTIAL_SUMS + k]
    for i in range(size - size % PARTIAL_SUMS, size):
        total += a[i] * b[i]
    for k in range(8):
        total += (sums[k] + sums[k + 8]) + (sums[k + 16] + sums[k + 24])
    return total
