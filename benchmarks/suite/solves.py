"""Whole solves, set-up included: their time, peak memory and iteration counts."""

import tracemalloc
from time import process_time

import numpy as np
from scenes import kernel, stars
from scipy.signal import convolve

import lensolve as ls

from .inputs import observation

timer = process_time  # steadier than the wall clock on a busy machine


class _Solve:
    """A subclass sets `data` and defines `solve`."""

    timeout = 300
    repeat = (2, 10, 3.0)

    def time_solve(self, *_):
        self.solve()

    def peakmem_solve(self, *_):
        self.solve()

    def track_workspace(self, *_):
        """The solve's own peak, without the interpreter and libraries that `peakmem` counts."""
        self.solve()  # so that imports are not counted
        tracemalloc.start()
        self.solve()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / self.data.nbytes

    def track_iterations(self, *_):
        result = self.solve()
        assert result.converged
        return result.iterations

    track_workspace.unit = "arrays the size of the data"
    track_iterations.unit = "iterations"


class Tikhonov(_Solve):
    param_names = ["boundary", "blur"]
    params = [["zero", "open"], ["gaussian", "disk", "motion"]]

    def setup(self, boundary, blur):
        self.data, self.psf = observation((512, 512), "float64", blur)
        self.boundary = boundary

    def solve(self):
        A = ls.Convolution(self.psf, self.data.shape, self.boundary)
        return ls.tikhonov(A, self.data, 0.1, ls.Laplacian(A.domain_shape, self.boundary))


class BareCall(_Solve):
    param_names = ["shape"]
    params = [[(4096,), (128, 128), (512, 512), (1021, 1021), (32, 96, 96)]]

    def setup(self, shape):
        self.data, self.psf = observation(shape)

    def solve(self):
        return ls.deconvolve(self.data, self.psf)


class StarField(_Solve):
    def setup(self):
        scene = stars(np.random.default_rng(0), 276, 14, 0, 1e-3)
        self.psf = kernel("moffat", 2)
        self.data = np.random.default_rng(1).poisson(convolve(2e4 * scene, self.psf, "valid"))

    def solve(self):
        return ls.deconvolve(self.data, self.psf)


class GivenModel(_Solve):
    param_names = ["law", "prior"]
    params = [["Gaussian", "Poisson", "PoissonGaussian"], ["Smoothness", "Edges"]]

    def setup(self, law, prior):
        self.data, self.psf = observation((256, 256))
        parameters = {"Gaussian": (12.0,), "Poisson": (), "PoissonGaussian": (3.0,)}[law]
        self.noise, self.prior = getattr(ls.noise, law)(*parameters), getattr(ls.priors, prior)()

    def solve(self):
        return ls.deconvolve(self.data, self.psf, noise=self.noise, prior=self.prior)


class ErrorBars:
    param_names = ["shape"]
    params = [[(4096,), (256, 256)]]
    # A result keeps its error bars, so each timing needs a new one from `setup`.
    number, warmup_time, repeat = 1, 0, 3

    def setup(self, shape):
        self.result = ls.deconvolve(*observation(shape))

    def time_std(self, _):
        return self.result.std


class StartUp:
    def timeraw_import(self):
        return "import lensolve"

    def timeraw_first_use(self):
        return "from lensolve import deconvolve"


class FindingThePsf:
    def setup(self):
        self.data = observation((256, 256))[0]

    def time_widefield(self):
        ls.psf.widefield(1.4, 0.52, 1.515, (0.3, 0.1, 0.1))

    def time_family(self):
        ls.deconvolve(self.data, ls.psf.gaussian(None))

    def time_blind(self):
        ls.deconvolve(self.data)
