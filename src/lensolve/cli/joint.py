"""From the files of `lensolve run --joint` to observations of one scene."""

from dataclasses import replace
from typing import Any

from ..io.regridding import shift_between
from .inputs import each_given
from .job import Job, load_job
lazy from ..deconvolution.observation import Observation

#: The keywords of a job that belong to its observation.
_OWN = "noise", "background", "exposure", "mask", "saturation"


def load_jobs(spec: str, settings: dict[str, Any]) -> Job:
    """The job of a file, and of any that are to be fitted with it."""
    if not settings.get("joint"):
        return load_job(spec, settings)
    specs, psfs = (spec, *settings["joint"]), each_given(settings["psf"])
    others = settings | {"sources": None, "regions": None}  # they are on the first's grid
    is_each = len(psfs) == len(specs) and not settings["psf_at"]
    jobs = [
        load_job(one, (others if n else settings) | ({"psf": psfs[n]} if is_each else {}))
        for n, one in enumerate(specs)
    ]
    first, observations = jobs[0], []
    for job in jobs:
        if (job.axes, job.data.values.ndim) != (first.axes, first.data.values.ndim):
            raise ValueError(f"{job.data.path} does not have the axes of {first.data.path}")
        trusted = not settings["ignore_steps"] and job is not first
        shift = shift_between(first.data, job.data, job.axes) if trusted else None
        # The sky and its clearness change between exposures, and files seldom say how.
        own = {"background": None, "exposure": None, "shift": None if settings["align"] else shift}
        own |= {name: job.keywords[name] for name in _OWN if name in job.keywords}
        observations.append(Observation(job.data.values, job.psf, **own))
    keywords = {name: value for name, value in first.keywords.items() if name not in _OWN}
    return replace(first, observations=observations, keywords=keywords, others=tuple(jobs[1:]))
