"""Positions in a FITS image, in its world coordinates."""

import warnings
from collections.abc import Iterator

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS

from ..._typing import Array
from ..._warnings import warn
from ..dataset import Dataset

_STEP = 0.01  # samples, over which a coordinate's slope is taken


def wcs_of(image: Dataset) -> WCS:
    return WCS(image.header, fits.HDUList([fits.PrimaryHDU(), *image.extensions]))


def world_coordinates(
    layout: Dataset, names: list[str], places: Array, errors: Array
) -> Iterator[tuple[str, str, Array, Array]]:
    """The name, unit, values and errors of each. `places` and `errors` have a row for each axis.

    The error of a longitude is an angle on the sky, as catalogues give it.
    """
    header = layout.header
    try:
        with warnings.catch_warnings(action="ignore"):  # of each old card that Astropy updates
            wcs = wcs_of(layout)
            # A header may describe more axes than the image has, or fewer.
            pixels, errors = (
                np.pad(rows[::-1], ((0, wcs.naxis), (0, 0)))[: wcs.naxis].T
                for rows in (places, errors)
            )
            steps = _STEP * np.eye(wcs.naxis + 1, wcs.naxis, -1)
            world, *moved = (wcs.all_pix2world(pixels + step, 0) for step in steps)
    except (ValueError, LookupError, MemoryError) as error:  # the last is wcslib's, for bad cards
        warn(f"the sources get no world coordinates, as the header's are faulty: {error}")
        return
    changes = np.array(moved) - world
    if wcs.has_celestial:
        turn = (changes[..., wcs.wcs.lng] + 180) % 360 - 180
        changes[..., wcs.wcs.lng] = turn * np.cos(np.radians(world[:, wcs.wcs.lat]))
    deviations = np.linalg.norm(changes * errors.T[..., None], axis=0) / _STEP

    for i, (axis, plain) in enumerate(
        zip(layout.axes[::-1], names[::-1][: wcs.naxis], strict=False)
    ):
        name = wcs.wcs.ctype[i].split("-")[0].strip().lower()
        if not (axis.step or wcs.wcs.ctype[i].endswith("-TAB")):
            continue
        values, std, unit = world[:, i], deviations[:, i], wcs.wcs.cunit[i]
        given = units.Unit(str(header.get(f"CUNIT{i + 1}", "")), parse_strict="silent")
        if i == wcs.wcs.spec and given.is_equivalent(unit):  # wcslib turns spectra to SI units
            values, std, unit = unit.to(given, values), unit.to(given, std), given
        if i == 0 and header.get("DC-FLAG") == 1:  # IRAF's axis of log10(wavelength)
            values, std = 10**values, np.log(10) * 10**values * std
        yield plain if name in ("", "linear", "pixel") else name, str(unit), values, std
