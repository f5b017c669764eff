"""The steps of overlap-save round its transforms, on one thread and without the GIL.

A buffer holds one slab in each row: `lines` lines of `length` complex numbers, and padding.
A real kernel keeps real and imaginary parts apart, so each line carries two stretches of x.
"""

from libc.string cimport memset

from arrays cimport Samples, matching, real, samples
from edges cimport source_of
from simd cimport VECTOR_BYTES, clear, load, muladd, store, vector

cdef enum:
    ROWS = 6  # slabs summed at once: their twelve sums stay in registers
    STRIP = 128  # bytes across that are summed at once
    STRIP_FLOATS = 32
    MOST_TAPS = 96

SLABS_AT_ONCE, STRIP_BYTES, LONGEST_KERNEL, VECTOR_WIDTH = ROWS, STRIP, MOST_TAPS, VECTOR_BYTES


ctypedef struct Window:
    Py_ssize_t planes, rows, columns  # of the array
    Py_ssize_t plane, row, column  # where the first slab starts in it
    Py_ssize_t rise, advance  # planes and columns from one slab to the next
    Py_ssize_t lines, length
    Py_ssize_t half  # columns from a real part to its imaginary part


cdef Window window_of(tuple shape, tuple start, tuple step, tuple slab, buffer) except *:
    cdef Window window
    window.planes, window.rows, window.columns = shape
    window.plane, window.row, window.column = start
    window.rise, window.advance = step
    window.lines, window.length, window.half = slab
    if min(shape + slab) < 1 or window.half > window.length:
        raise ValueError(f"slabs of {slab} do not suit an array of shape {shape}")
    if buffer.ndim != 2 or buffer.shape[1] < 2 * window.lines * window.length:
        raise ValueError(f"slabs of {slab} do not fit a buffer of shape {buffer.shape}")
    return window


cdef inline real continued(const real* x, Py_ssize_t i, Py_ssize_t size, int edge) noexcept nogil:
    i = source_of(i, size, edge)
    return x[i] if i >= 0 else 0


cdef void pack_line(
    const Window* w, const real* x, Py_ssize_t left, int edge, real* line
) noexcept nogil:
    cdef Py_ssize_t i, half = w.half, first = min(max(-left, 0), w.length)
    cdef Py_ssize_t last = max(min(w.columns - left - half, w.length), first)
    for i in range(first, last):
        line[2 * i], line[2 * i + 1] = x[left + i], x[left + half + i]
    for i in range(w.length - (last - first)):
        i = i if i < first else i - first + last
        line[2 * i] = continued(x, left + i, w.columns, edge)
        line[2 * i + 1] = continued(x, left + half + i, w.columns, edge)


cdef void pack_slab(
    const Window* w, const real* x, Py_ssize_t slab, int edge, real* out
) noexcept nogil:
    cdef Py_ssize_t line, row, plane = source_of(w.plane + slab * w.rise, w.planes, edge)
    for line in range(w.lines):
        row = source_of(w.row + line, w.rows, edge)
        if plane < 0 or row < 0:
            memset(out + 2 * line * w.length, 0, 2 * w.length * sizeof(real))
        else:
            pack_line(
                w, x + (plane * w.rows + row) * w.columns, w.column + slab * w.advance, edge,
                out + 2 * line * w.length,
            )


def pack(x, tuple shape, tuple start, tuple step, tuple slab, int edge, buffer):
    """Fill `buffer` with slabs of x, continued past its edges. See `Window` for the tuples."""
    cdef Window w = window_of(shape, start, step, slab, buffer)
    cdef Samples target = samples(buffer, True)
    cdef void* source = matching(x, w.planes * w.rows * w.columns, target.single, False)
    cdef Py_ssize_t i, count = buffer.shape[0], stride = buffer.shape[1]
    with nogil:
        for i in range(count):
            if target.single:
                pack_slab(&w, <float*>source, i, edge, <float*>target.data + i * stride)
            else:
                pack_slab(&w, <double*>source, i, edge, <double*>target.data + i * stride)


cdef void unpack_slab(const Window* w, const real* z, Py_ssize_t slab, real* out) noexcept nogil:
    cdef Py_ssize_t line, i, left = w.column + slab * w.advance
    cdef Py_ssize_t reals = min(w.half, w.columns - left)
    cdef Py_ssize_t imaginaries = min(w.half, w.columns - left - w.half)
    out += ((w.plane + slab * w.rise) * w.rows + w.row) * w.columns + left
    for line in range(min(w.lines, w.rows - w.row)):
        for i in range(reals):
            out[line * w.columns + i] = z[2 * (line * w.length + i)]
        for i in range(imaginaries):
            out[line * w.columns + w.half + i] = z[2 * (line * w.length + i) + 1]


def unpack(buffer, tuple shape, tuple start, tuple step, tuple slab, out):
    """Write the first `half` numbers of each line to `out`, as far as that reaches."""
    cdef Window w = window_of(shape, start, step, slab, buffer)
    cdef Samples source = samples(buffer, False)
    cdef void* target = matching(out, w.planes * w.rows * w.columns, source.single, True)
    cdef Py_ssize_t i, count = buffer.shape[0], stride = buffer.shape[1]
    if min(start + step) < 0 or w.plane + (count - 1) * w.rise >= w.planes:
        raise ValueError(f"slabs from {start} lie outside an array of shape {shape}")
    with nogil:
        for i in range(count):
            if source.single:
                unpack_slab(&w, <float*>source.data + i * stride, i, <float*>target)
            else:
                unpack_slab(&w, <double*>source.data + i * stride, i, <double*>target)


cdef inline void sum_tile(
    const real* z, Py_ssize_t stride, const real* parts, Py_ssize_t taps, real* sums
) noexcept nogil:
    """Sums with the weights' real parts, and with their imaginary parts, which need no shuffle."""
    cdef Py_ssize_t tap, row, width = STRIP // sizeof(real)
    cdef vector[2 * ROWS] totals
    cdef vector re, im, loaded
    for row in range(2 * ROWS):
        clear(&totals[row], z)
    for tap in range(taps):
        load(&re, parts + 2 * tap * width)
        load(&im, parts + (2 * tap + 1) * width)
        for row in range(ROWS):
            load(&loaded, z + (tap + row) * stride)
            muladd(&totals[2 * row], &loaded, &re, z)
            muladd(&totals[2 * row + 1], &loaded, &im, z)
    for row in range(2 * ROWS):
        store(sums + row * width, &totals[row])


cdef void mix_strip(
    real* z, const real* weights, Py_ssize_t stride, Py_ssize_t taps, Py_ssize_t tiles
) noexcept nogil:
    cdef Py_ssize_t width = STRIP // sizeof(real), lanes = VECTOR_BYTES // sizeof(real)
    cdef real[2 * MOST_TAPS * STRIP_FLOATS] parts
    cdef real[2 * ROWS * STRIP_FLOATS] sums
    cdef Py_ssize_t _, tap, row, i, at
    for tap in range(taps):
        for i in range(width // 2):
            at = 2 * (tap * width + i)
            parts[at] = parts[at + 1] = weights[tap * stride + 2 * i]
            parts[at + width] = parts[at + width + 1] = weights[tap * stride + 2 * i + 1]
    for _ in range(tiles):
        for i in range(width // lanes):
            sum_tile(z + i * lanes, stride, &parts[i * lanes], taps, &sums[i * lanes])
        for row in range(ROWS):
            for i in range(width // 2):
                at = 2 * (row * width + i)
                z[row * stride + 2 * i] = sums[at] - sums[at + width + 1]
                z[row * stride + 2 * i + 1] = sums[at + 1] + sums[at + width]
        z += ROWS * stride


def mix(buffer, weights, Py_ssize_t count):
    """buffer[j] = sum(weights[k] * buffer[j + k]), as complex numbers, for j up to `count`.

    The count is rounded up to a multiple of `SLABS_AT_ONCE`.
    """
    cdef Samples z = samples(buffer, True)
    cdef Py_ssize_t strip, taps = len(weights), stride = buffer.shape[1]
    cdef Py_ssize_t tiles = (count + ROWS - 1) // ROWS, width = STRIP // (4 if z.single else 8)
    cdef void* w = matching(weights, taps * stride, z.single, False)
    if stride % width or taps > MOST_TAPS or (tiles * ROWS + taps - 1) * stride > z.size:
        raise ValueError(f"a buffer of shape {buffer.shape} cannot take {taps} taps")
    with nogil:
        for strip in range(stride // width):
            if z.single:
                mix_strip(
                    <float*>z.data + strip * width, <float*>w + strip * width, stride, taps, tiles
                )
            else:
                mix_strip(
                    <double*>z.data + strip * width, <double*>w + strip * width, stride, taps, tiles
                )
