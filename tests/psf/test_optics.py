import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, signal, special

from lensolve import psf

STEP, SIDE = 0.025, 511


def by_plane_waves(na, wavelength, immersion, defocus, sample_index=None, depth=0.0):
    """The intensity on a fine grid, from the three components of the field on the pupil."""
    inner = sample_index or immersion
    across, along = np.meshgrid(*[fft.fftfreq(SIDE, STEP) * wavelength] * 2)
    aperture, angle = np.hypot(across, along), np.arctan2(along, across)
    pupil = np.clip((na - aperture) * SIDE * STEP / wavelength + 0.5, 0, 1)
    aperture = aperture.clip(0, na)
    outside, inside = (
        np.sqrt(1 - (aperture / immersion) ** 2),
        np.emath.sqrt(1 - (aperture / inner) ** 2),
    )
    s = 2 * immersion * outside / (immersion * outside + inner * inside)
    p = 2 * immersion * outside / (inner * outside + immersion * inside)
    path = depth * inner * inside - (depth + defocus) * immersion * outside
    wave = pupil / np.sqrt(outside) * np.exp(2j * np.pi * path / wavelength)
    cos, sin = np.cos(angle), np.sin(angle)
    parts = (
        p * inside * cos**2 + s * sin**2,
        (p * inside - s) * sin * cos,
        p * aperture / inner * cos,
    )
    light = sum(abs(fft.fftshift(fft.ifft2(wave * part))) ** 2 for part in parts)
    return light + light.T  # both polarisations


def pixels(light, count, width):
    start = SIDE // 2 - count * width // 2
    part = light[start : start + count * width, start : start + count * width]
    return part.reshape(count, width, count, width).sum(axis=(1, 3))


def gap(first, second):
    return abs(first / first.sum() - second / second.sum()).sum()


def test_a_small_aperture_gives_the_airy_pattern():
    phase = (2 * np.pi * 0.05 / 0.5 * 0.2 * np.hypot(*np.indices((SIDE, SIDE)) - 255)).clip(1e-9)
    airy = pixels((special.j1(phase) / phase) ** 2, 31, 9)
    assert gap(psf.widefield(0.05, 0.5, 1.0, (1.8, 1.8), 31), airy) < 0.003


def test_voxels_hold_the_vectorial_intensity():
    found = psf.widefield(1.4, 0.52, 1.515, (0.3, 0.125, 0.125), (5, 21, 21))
    nodes, shares = special.roots_legendre(3)
    planes = [
        sum(
            w * by_plane_waves(1.4, 0.52, 1.515, 0.3 * (z + u / 2))
            for u, w in zip(nodes, shares, strict=True)
        )
        for z in range(-2, 3)
    ]
    assert gap(found, np.array([pixels(plane, 21, 5) for plane in planes])) < 0.015


def test_a_mismatched_sample_aberrates_about_its_brightest_plane():
    optics = {"sample_index": 1.38, "depth": 4.0}
    found = psf.widefield(1.3, 0.52, 1.515, (0.02, 0.075, 0.075), (81, 21, 21), **optics)
    assert found[:, 10, 10].argmax() == 40
    shifts = np.arange(0.3, 1, 0.02)
    focus = shifts[
        np.argmax([by_plane_waves(1.3, 0.52, 1.515, z, **optics)[255, 255] for z in shifts])
    ]
    planes = [
        pixels(by_plane_waves(1.3, 0.52, 1.515, focus + z, **optics), 21, 3) for z in (-0.8, 0, 0.8)
    ]
    assert gap(found[::40], np.array(planes)) < 0.03 < 0.2 < gap(found[::-40], np.array(planes))


@pytest.mark.parametrize("pinhole", [0, 1, 3])
def test_confocal_is_excitation_times_what_the_pinhole_passes(pinhole):
    found = psf.confocal(
        1.2, 0.52, 1.333, (0.01, 0.075, 0.075), (81, 15, 15), excitation=0.488, pinhole=pinhole
    )
    hole, planes = psf.disk(max(pinhole * 0.61 * 0.52 / 1.2 / STEP, 0.1)), []
    for defocus in -0.4, 0, 0.4:
        detected = signal.fftconvolve(by_plane_waves(1.2, 0.52, 1.333, defocus), hole, "same")
        planes.append(pixels(by_plane_waves(1.2, 0.488, 1.333, defocus) * detected, 15, 3))
    assert gap(found[::40], np.array(planes)) < 0.02


def test_a_light_sheet_has_its_thickness():
    optics = 0.8, 0.52, 1.333, (0.05, 0.2, 0.2), (61, 15, 15)
    ratio = psf.light_sheet(*optics, sheet=2.0)[:, 7, 7] / psf.widefield(*optics)[:, 7, 7]
    assert_allclose(ratio[[10, 50]] / ratio[30], 0.5, rtol=0.01)
    by_aperture = psf.light_sheet(*optics, sheet_na=0.488 * 0.3748 / 2, excitation=0.488)
    assert gap(by_aperture, psf.light_sheet(*optics, sheet=2.0)) < 1e-3


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: psf.widefield(1.4, 520, 1.515, (0.1, 0.1)), "micrometres"),
        (lambda: psf.widefield(1.4, 0.52, 1.515, (300, 130, 130)), "micrometres"),
        (lambda: psf.widefield(1.4, 0.52, 1.333, (0.1, 0.1)), "below the immersion"),
        (lambda: psf.widefield(1.4, 0.52, "oil", (0.1, 0.1)), "refractive index"),
        (lambda: psf.widefield(1.4, 0.52, 1.515, 0.1), "two or three"),
        (lambda: psf.widefield(1.4, 0.52, 1.515, (1, 1), 2001), "smaller shape"),
        (lambda: psf.confocal(1.4, 0.52, 1.515, (0.1, 0.1), pinhole=-1), "Airy units"),
        (lambda: psf.light_sheet(0.8, 0.52, 1.333, (1, 0.2, 0.2)), "thickness"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
