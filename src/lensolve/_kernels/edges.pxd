# How a grid continues past its ends. The numbers are those of `EDGES` in cpu.py.

cdef enum:
    ZERO = 0
    PERIODIC = 1
    REFLECT = 2


cdef inline Py_ssize_t source_of(Py_ssize_t index, Py_ssize_t size, int edge) noexcept nogil:
    """The sample that stands at any index, or -1 where the value is zero."""
    if 0 <= index < size:
        return index
    if edge == ZERO:
        return -1
    cdef Py_ssize_t period = size if edge == PERIODIC else 2 * size
    index %= period
    if index < 0:
        index += period
    return index if index < size else period - 1 - index
