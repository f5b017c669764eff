# Checked access to arrays, at a tenth of the cost per call of a fused typed memoryview.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
)

cdef extern from "Python.h":
    const bint PY_LITTLE_ENDIAN

ctypedef fused real:
    float
    double

ctypedef struct Samples:
    void* data
    Py_ssize_t size
    bint single  # float32, else float64

ctypedef struct Parameter:
    void* data
    bint shared  # one value for all samples


cdef inline Samples samples(array, bint writable) except *:
    """The memory of a C-contiguous float array, valid while the caller holds the array."""
    cdef Py_buffer view
    cdef int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (PyBUF_WRITABLE if writable else 0)
    PyObject_GetBuffer(array, &view, flags)
    # Arrays from files often state their byte order, as in "<f", though it is the machine's own.
    cdef bint states_native = view.format[0] == (c"<" if PY_LITTLE_ENDIAN else c">")
    cdef char code = view.format[1 if states_native else 0]
    cdef Samples found = Samples(view.buf, view.len // max(view.itemsize, 1), code == c"f")
    PyBuffer_Release(&view)
    if (code != c"f" and code != c"d") or <size_t>found.data & (3 if found.single else 7):
        raise TypeError(f"expected aligned native float32 or float64, not {array.dtype}")
    return found


cdef inline void* matching(array, Py_ssize_t size, bint single, bint writable) except? NULL:
    """The memory of an array that must have the given size and precision."""
    cdef Samples found = samples(array, writable)
    if found.single != single:
        raise TypeError(f"expected {'float32' if single else 'float64'}, not {array.dtype}")
    if found.size != size:
        raise ValueError(f"expected {size} samples, not {found.size}")
    return found.data


cdef inline Parameter parameter(array, Samples like) except *:
    cdef bint shared = array.size == 1
    return Parameter(matching(array, 1 if shared else like.size, like.single, False), shared)


cdef inline int threads_for(double operations, int workers) noexcept nogil:
    """How many threads a job can keep busy for longer than it takes to wake them."""
    return <int>max(1.0, min(<double>workers, operations / 100_000))


cdef inline int require_apart(Samples x, Samples out) except -1:
    """Refuse an output that would overwrite its input while that is still being read."""
    cdef Py_ssize_t width = 4 if x.single else 8
    if (
        <char*>x.data < <char*>out.data + out.size * width
        and <char*>out.data < <char*>x.data + x.size * width
    ):
        raise ValueError("out must not overlap the input")
    return 0
