"""PSFs from the optics, against two other vectorial programs."""

import numpy as np
import psf
import psfmodels
from timing import best_time, dimensions, duration

import lensolve as ls

NA, WAVELENGTH, OIL, STEP = 1.3, 0.52, 1.515, 0.05


def by_psfmodels(shape, sample_index=OIL, depth=0.0):
    optics = {"NA": NA, "ns": sample_index, "ni": OIL, "ni0": OIL}
    common = {"dxy": STEP, "pz": depth, "wvl": WAVELENGTH, "params": optics}
    shifts = np.arange(depth - 1, 1.5 * depth + 1, 0.005)
    focus = shifts[psfmodels.vectorial_psf(shifts, nx=3, **common)[:, 1, 1].argmax()]
    planes = focus + STEP * (np.arange(shape[0]) - shape[0] // 2)
    return lambda: psfmodels.vectorial_psf(planes, nx=shape[1], **common)


def by_psf(shape, kind):
    """Its last sample lies at the reach that it is given."""
    half = shape[0] // 2 + 1, shape[1] // 2 + 1
    reach = STEP * (half[0] - 1), STEP * (half[1] - 1)
    optics = {"ex_wavelen": 488, "em_wavelen": 1000 * WAVELENGTH, "num_aperture": NA}
    pinhole = {"pinhole_radius": 0.61 * WAVELENGTH / NA, "pinhole_shape": "round"}
    kind |= psf.ISOTROPIC
    return lambda: psf.PSF(kind, half, reach, refr_index=OIL, **optics, **pinhole).volume()


def table(quick):
    yield "PSF", "Shape", "Peer", "Light that differs", "Peer's time", "lensolve"
    for shape in [(61, 61, 61)] + [(127, 255, 255)] * (not quick):
        optics, deep = (NA, WAVELENGTH, OIL, (STEP,) * 3, shape), {"sample_index": 1.38, "depth": 5}
        cases = [
            ("Widefield", ls.psf.widefield, {}, "psfmodels", by_psfmodels(shape)),
            ("5 µm into a cell", ls.psf.widefield, deep, "psfmodels", by_psfmodels(shape, **deep)),
            ("Widefield", ls.psf.widefield, {}, "psf", by_psf(shape, psf.EMISSION)),
            (
                "Confocal",
                ls.psf.confocal,
                {"excitation": 0.488},
                "psf",
                by_psf(shape, psf.CONFOCAL),
            ),
        ]
        for name, make, keywords, peer, theirs in cases:

            def ours(make=make, optics=optics, keywords=keywords):
                return make(*optics, **keywords)

            other = theirs()
            own = ours() * (other > 0)  # psf leaves the corners empty
            gap = abs(own / own.sum() - other / other.sum()).sum()
            times = (duration(best_time(call)) for call in (theirs, ours))
            yield name, dimensions(shape), peer, f"{gap:.1%}", *times
