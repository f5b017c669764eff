import pytest

from lensolve.posterior.summary import summarise

PLAIN = {"points": 1, "resolved": 0, "psf_corrected": False, "psf_growth": 0.0, "psf_error": 0.0}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "1 point"),
        (
            {"points": 0, "resolved": 2},
            "no points, and 2 just resolved (kept in the extended light)",
        ),
        ({"psf_corrected": True}, "1 point; PSF corrected"),
        (
            {"points": 31, "psf_corrected": True, "psf_growth": -0.032, "psf_error": 0.015},
            "31 points; PSF corrected, its core 3.2% narrower; "
            "a PSF error of up to 1.5% allowed for",
        ),
    ],
)
def test_the_line_on_sources(changes, words):
    assert summarise({"sources": PLAIN | changes}) == f"Sources     {words}"
