"""How close the bare call comes to the truth, on the scenes that no constant was chosen on."""

import numpy as np
from scenes import SCENES, cases

import lensolve as ls


class Quality:
    param_names = ["scene"]
    params = [list(SCENES["report"])]

    def setup_cache(self):
        scores = {scene: [] for scene in self.params[0]}
        for case in cases("report", side=128):
            result = ls.deconvolve(case.data, case.psf)
            low, high = result.interval(0.95)
            error = np.linalg.norm(result.estimate - case.truth) / np.linalg.norm(case.truth)
            scores[case.scene].append((error, np.mean((case.truth < low) | (case.truth > high))))
        return {scene: np.transpose(runs) for scene, runs in scores.items()}

    setup_cache.timeout = 600

    def track_error(self, scores, scene):
        """The geometric mean over exposures, so that a factor of 1.012 is 0.1 dB."""
        return float(np.exp(np.log(scores[scene][0]).mean()))

    def track_missed(self, scores, scene):
        return 100 * float(scores[scene][1].mean())

    track_error.unit = "relative error"
    track_missed.unit = "% of samples outside their 95% interval"
