"""Effective draws per second on a 128² Gaussian problem with both variances unknown.

CUQIpy runs Gibbs over LinearRTO, on a second-order Markov field and SciPy's FFT, with
its inner solver run to a residual of 1e-4. Each of its sweeps is credited as one independent draw,
which flatters it and lets its run be short. Our time includes the solve and the warm-up.
It pins an older NumPy, so it is best installed in an environment of its own.
"""

import time

import numpy as np
import scipy.fft
import scipy.ndimage

import lensolve as ls

SHAPE, SIGMA, SCALE = (128, 128), 1.0, 0.5


def cuqipy_rate(blur, data, sweeps):
    import cuqi

    periodic = blur.boundary == "periodic"
    torus = SHAPE if periodic else (144, 144)
    spectrum = blur.spectrum(torus)

    def filtered(x, response):
        return scipy.fft.irfftn(scipy.fft.rfftn(x, torus) * response, torus)[:128, :128]

    geometry = cuqi.geometry.Image2D(SHAPE)
    model = cuqi.model.LinearModel(
        lambda x: filtered(x, spectrum), lambda y: filtered(y, spectrum.conj()), geometry, geometry
    )
    d, e = (cuqi.distribution.Gamma(1, 1e-4, name=name) for name in "de")
    x = cuqi.distribution.GMRF(
        np.zeros(data.size), lambda d: d, blur.boundary, order=2, geometry=geometry, name="x"
    )
    y = cuqi.distribution.Gaussian(model @ x, prec=lambda e: e, name="y")
    samplers = {
        "x": cuqi.sampler.LinearRTO(maxit=10_000, tol=1e-4, initial_point=data.ravel()),
        "d": cuqi.sampler.Conjugate(initial_point=np.array([(4 * SCALE) ** -2])),
        "e": cuqi.sampler.Conjugate(initial_point=np.array([SIGMA**-2])),
    }
    posterior = cuqi.distribution.JointDistribution(d, e, x, y)(y=data.ravel())
    gibbs = cuqi.sampler.HybridGibbs(posterior, samplers)
    gibbs.step()
    start = time.process_time()
    for _ in range(sweeps):
        gibbs.step()
    return sweeps / (time.process_time() - start)


def table(quick):
    yield "Boundary", "lensolve, median pixel", "Worse variance", "CUQIpy, at most", "Ratio"
    for boundary in ["periodic"] if quick else ["periodic", "zero"]:
        rng, blur = np.random.default_rng(0), ls.Convolution(ls.psf.gaussian(2.0), SHAPE, boundary)
        truth = ls.priors.Smoothness(SCALE).sample(SHAPE, rng, "periodic")
        # CUQIpy's inner solver gives up once the scene's norm exceeds 1 / tolerance.
        truth -= scipy.ndimage.gaussian_filter(truth, 12, mode="wrap")
        data = rng.normal(blur.apply(truth), SIGMA)
        start = time.process_time()
        result = ls.Problem(blur, ls.noise.Gaussian(), ls.priors.Smoothness()).solve(data)
        ess = result.mcmc(1000 if boundary == "periodic" else 400, chains=2, warmup=50, keep=10).ess
        seconds = time.process_time() - start
        scene, variance = (
            np.median(ess["scene"]) / seconds,
            min(ess["sigma"], ess["scale"]) / seconds,
        )
        theirs = cuqipy_rate(blur, data, 3 if quick else 10)
        yield boundary, f"{scene:.0f}", f"{variance:.1f}", f"{theirs:.2f}", f"{scene / theirs:.0f}×"
    yield "Figures are effective draws per second."
