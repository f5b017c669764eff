"""The draws of Markov chains, with their summaries and diagnostics."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._extras import require
from ..._typing import Array
from ..checks import check_level

MIXED = 1.05  # R-hat


@dataclass(frozen=True, eq=False, repr=False)
class Chains:
    """What `Result.mcmc` returns. Its summaries are of all draws, whether kept or not."""

    mean: Array
    std: Array
    #: Effective sample size and R-hat, under "scene" as maps and under each parameter's name.
    ess: dict[str, Any]
    rhat: dict[str, Any]
    #: The scenes that were kept, by chain and draw: every `thinning`th.
    draws: Array
    thinning: int
    #: Every draw of each sampled parameter, by chain and draw.
    parameters: dict[str, Array]
    method: str

    @property
    def converged(self) -> bool:
        """Whether R-hat is under 1.05 for each parameter and for 99% of the scene."""
        return all(np.mean(np.less(rhat, MIXED)) >= 0.99 for rhat in self.rhat.values())

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The central (low, high) that holds this share of the kept draws."""
        check_level(level)
        low, high = np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))
        return low.astype(self.mean.dtype), high.astype(self.mean.dtype)

    def summary(self) -> str:
        ess, rhat = self.ess["scene"], self.rhat["scene"]
        lines = [
            f"{'Sampler':12}{self.method}; {'converged' if self.converged else 'NOT converged'}",
            f"{'Scene':12}ESS {np.median(ess):.0f} (least {ess.min():.0f}), "
            f"R-hat {np.median(rhat):.3f} (most {rhat.max():.3f})",
        ]
        lines += [
            f"{name:12}{values.mean():.4g} +- {values.std():.2g}, "
            f"ESS {self.ess[name]:.0f}, R-hat {self.rhat[name]:.3f}"
            for name, values in self.parameters.items()
        ]
        return "\n".join(lines)

    def to_arviz(self) -> Any:
        """The kept scenes, with their parameters, as ArviZ's "posterior" group."""
        arviz = require("arviz", "arviz", "to_arviz")
        kept = {name: values[:, :: self.thinning] for name, values in self.parameters.items()}
        groups = {"posterior": {"scene": self.draws} | kept}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups)
        return arviz.from_dict(groups)
