"""Single calls of the compiled kernels, through their public operators and laws."""

from time import process_time

import numpy as np

import lensolve as ls

timer = process_time  # steadier than the wall clock on a busy machine
DTYPES = ["float32", "float64"]


class Convolution:
    param_names = ["shape, taps", "dtype"]
    params = [
        [
            ((100,), 5),
            ((2**20,), 33),
            ((1024, 1024), 3),
            ((1024, 1024), 15),
            ((1021, 1021), 63),
            ((64, 128, 128), 5),
        ],
        DTYPES,
    ]

    def setup(self, sizes, dtype):
        shape, taps = sizes
        rng = np.random.default_rng(0)
        self.operator = ls.Convolution(rng.random((taps,) * len(shape), dtype), shape)
        self.x, self.out = rng.random((2, *shape), dtype)
        self.operator.apply(self.x, self.out)

    def time_apply(self, *_):
        self.operator.apply(self.x, self.out)


class Stencil:
    param_names = ["shape", "dtype"]
    params = [[(2**20,), (1024, 1024), (64, 128, 128)], DTYPES]

    def setup(self, shape, dtype):
        self.operator = ls.Laplacian(shape, dtype=dtype)
        self.x, self.out = np.random.default_rng(0).random((2, *shape), dtype)

    def time_apply(self, *_):
        self.operator.apply(self.x, self.out)


class Likelihood:
    param_names = ["law", "dtype"]
    params = [["Poisson", "PoissonGaussian", "LogNormal"], DTYPES]

    def setup(self, law, dtype):
        parameters = {"Poisson": (), "PoissonGaussian": (3.0,), "LogNormal": (0.1,)}[law]
        self.law = getattr(ls.noise, law)(*parameters)
        self.mean = np.random.default_rng(0).uniform(1, 100, 2**18).astype(dtype)
        self.data = self.law.simulate(self.mean, 0).astype(dtype)

    def time_misfit(self, *_):
        self.law.misfit(self.data, self.mean)
