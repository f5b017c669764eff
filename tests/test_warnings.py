"""A warning names the user's line, so that filters and tracebacks lead somewhere useful."""

import numpy as np
import pytest

import lensolve as ls
from lensolve.batches import batch
from lensolve.model import hessian
from lensolve.posterior import solving
from lensolve.posterior.variances import diagonal
from lensolve.solvers import Solution

PSF = ls.psf.gaussian(1.0)
DATA = np.random.default_rng(0).poisson(50, (2, 20, 20)).astype(float)


def assert_warns_here(action, times=1):
    with pytest.warns(ls.solvers.ConvergenceWarning) as caught:
        action()
    assert len(caught) >= times
    assert {(w.filename, w.lineno) for w in caught} == {(__file__, action.__code__.co_firstlineno)}


def test_from_any_depth_and_any_thread(monkeypatch):
    monkeypatch.setattr(solving, "find_mode", lambda *arguments: False)
    monkeypatch.setattr(solving, "approach_mode", lambda *arguments: False)
    monkeypatch.setattr(batch, "_THREADED", 0)
    problem = ls.Problem(ls.Convolution(PSF, (20, 20)), None, ls.priors.Hierarchical())
    assert_warns_here(lambda: problem.solve(DATA[0]))
    assert_warns_here(lambda: ls.deconvolve(DATA[0], PSF))
    assert_warns_here(lambda: ls.deconvolve(DATA, PSF, axes=(1, 2), workers=1, progress=True), 2)
    assert_warns_here(lambda: ls.deconvolve(DATA, PSF, axes=(1, 2), workers=2), 2)


def test_of_a_failed_frame_and_of_tikhonov():
    broken, A = DATA * [[[1]], [[np.inf]]], ls.Convolution(PSF, (20, 20))
    assert_warns_here(lambda: ls.deconvolve(broken, PSF, axes=(1, 2)))
    assert_warns_here(lambda: ls.tikhonov(A, DATA[0], 0.01, method="lsqr", max_iterations=2))


def test_of_error_bars_that_are_computed_later(monkeypatch):
    result = ls.deconvolve(DATA[0], PSF, boundary="reflect")
    monkeypatch.setattr(diagonal, "CHEAP", 0)
    monkeypatch.setattr(hessian.Hessian, "solve", lambda self, b, rtol: Solution(b, False, 9))
    assert_warns_here(lambda: result.std)
