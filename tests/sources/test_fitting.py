"""The light of a source and its least squares, against formulas and dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import lensolve as ls
from lensolve.sources import PointResponse
from lensolve.sources.population import judge_positions, judge_sizes


def response_of(gaussian, shape, sigma, boundary="open"):
    psf = gaussian((21,) * len(shape), (10,) * len(shape), sigma)
    return PointResponse(ls.Convolution(psf / psf.sum(), shape, boundary))


@pytest.mark.parametrize("shape", [(40,), (24, 27), (22, 23, 24)])
@pytest.mark.parametrize("sigma", [0.8, 1.1, 1.8])
@pytest.mark.parametrize("size", [0, 0.1, 0.9])
def test_the_light_of_a_source_between_samples(shape, sigma, size, gaussian, target):
    response, position = (
        response_of(gaussian, shape, sigma),
        np.array([11.3, 10.5, 12.9])[: len(shape)],
    )
    exact = 5 * gaussian(shape, position, np.sqrt(sigma**2 + size * response.core))
    light = response.light(np.array([[5, *position, size]]))
    assert_allclose(light, exact, atol=2e-4 * exact.max())


@pytest.mark.parametrize("shape", [(30,), (20, 23), (14, 15, 16)])
@pytest.mark.parametrize("sigma", [1.0, 1.8])
@pytest.mark.parametrize("boundary", ["open", "zero", "periodic", "reflect"])
def test_its_derivatives_and_their_adjoint(shape, sigma, boundary, gaussian, target):
    rng, response = np.random.default_rng(0), response_of(gaussian, shape, sigma, boundary)
    sources = np.column_stack([np.ones(3), rng.uniform(0, 13, (3, len(shape))), [0.05, 0.15, 1.2]])
    amounts, values = rng.normal(size=sources.shape), rng.normal(size=shape)
    unit = np.eye(1, sources.shape[1])
    above, below = (
        response.change(moved, moved * unit)
        for moved in (sources + h * amounts for h in (1e-6, -1e-6))
    )
    change = response.change(sources, amounts)
    assert_allclose(change, (above - below) / 2e-6, atol=1e-7)
    assert_allclose(np.vdot(change, values), np.vdot(amounts, response.amounts(sources, values)))


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_blend_over_a_field_is_generalised_least_squares(ndim, gaussian, target):
    rng, shape = np.random.default_rng(ndim), (17, 15, 16)[:ndim]
    response, width = response_of(gaussian, shape, 1.7), ndim + 2
    field, weights = response.confusion(shape), rng.uniform(0.5, 2, shape)
    spectrum = 50 * field.shapes[2]
    modes = field.modes * np.sqrt(spectrum / weights.mean())[:, None]
    whitener = np.linalg.inv(np.linalg.cholesky(np.diag(1 / weights.ravel()) + modes.T @ modes))

    def model(flat):
        rows = flat.reshape(2, width)
        return sum(f * gaussian(shape, p, np.sqrt(1.7**2 + s * response.core)) for f, *p, s in rows)

    truth = np.array([[3e4, *[6.2, 6.6, 7.1][:ndim], 0.2], [1e4, *[10.4, 8.3, 7.7][:ndim], 0.4]])
    signal = model(truth) + np.linalg.solve(whitener, rng.normal(size=weights.size)).reshape(shape)
    exact = optimize.least_squares(
        lambda flat: whitener @ (model(flat) - signal).ravel(),
        truth.ravel(),
        "3-point",
        x_scale="jac",
    )
    covariance = np.linalg.inv(exact.jac.T @ exact.jac)

    _, parts = next(response.parts(np.array(shape), None))
    fitter = response.device.window_fit(
        parts, shape, field.modes, spectrum[None], np.zeros(1),
        np.array([len(modes)]), 2,
    )  # fmt: skip
    sources = truth * [0.7, *[1.02] * ndim, 0.5]
    light, free = response.light(sources), np.zeros_like(sources)
    corners, starts = np.zeros((1, ndim), np.intp), np.array([0, 2])
    root = fitter.fit(signal, weights, light, corners, starts, sources, free, free, 30, 1e-4)[0]
    root, deviations = root.reshape(2 * width, -1), covariance.diagonal() ** 0.5
    assert_allclose((sources.ravel() - exact.x) / deviations, 0, atol=0.05)
    assert_allclose((root @ root.T - covariance) / np.outer(deviations, deviations), 0, atol=0.01)
    assert_allclose(light, model(sources), atol=1e-4 * light.max())


@pytest.mark.parametrize(("size", "points"), [(0.0, True), (0.4, False)])
def test_a_population_shows_a_size_that_no_member_does(size, points):
    measured = np.random.default_rng(0).normal(size, 0.3, 200)
    found = judge_sizes(measured, np.full(200, 0.3**2), 0.13)
    assert np.mean((found.pointlike > 0.5) == points) > 0.9


def test_positions_go_to_whole_samples_only_if_the_points_lie_on_them():
    rng, deviations = np.random.default_rng(0), np.full((30, 2), 0.05)
    anywhere = rng.uniform(0, 50, (30, 2))
    assert_allclose(judge_positions(anywhere, deviations), anywhere)
    noisy = rng.normal(anywhere.round(), 0.05)
    assert_allclose(judge_positions(noisy, deviations), anywhere.round(), atol=2e-3)
