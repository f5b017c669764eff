"""Draw the picture of examples.md: python docs/draw_examples.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lensolve as ls

figure = Figure((10, 5), layout="constrained")
top, bottom = figure.subfigures(2)
for axes, name in zip(
    top.subplots(1, 3), ("photon_counter", "noisy_amplifier", "read_noise"), strict=True
):
    example = getattr(ls.examples, name)()
    result = example.solve()
    axes.plot(result.noise.signal(example.data), ".", color="0.6", markersize=3, label="data")
    axes.fill_between(range(example.truth.size), *result.interval(), alpha=0.3, label="95%")
    axes.plot(result.estimate, linewidth=1, label="estimate")
    axes.plot(example.truth, "k--", linewidth=0.8, label="truth")
    axes.set_title(name)
axes.legend(frameon=False, fontsize="small", ncols=2)

blood, *maps = bottom.subplots(1, 4, width_ratios=[1.4, 1, 1, 1])
example = ls.examples.haemoglobin()
levels = np.linspace(7, 18, 200)
blood.hist(example.solve().mcmc().draws.ravel(), 30, density=True, alpha=0.5, label="posterior")
blood.plot(
    levels, np.exp([example.problem.prior.log_density(x) for x in levels]), "0.5", label="prior"
)
blood.axvline(example.truth[0], color="k", linestyle="--", linewidth=0.8)
blood.set(title="haemoglobin", xlabel="g/dL", yticks=[])
blood.legend(frameon=False, fontsize="small")

example = ls.examples.bacteria()
counted = example.problem.forward.T
counts = np.where(counted @ np.ones(example.data.size), counted @ example.data, np.nan)
pictures = {
    "bacteria: truth": example.truth,
    "counts": counts,
    "estimate": example.solve().estimate,
}
for axes, (title, values) in zip(maps, pictures.items(), strict=True):
    shown = axes.imshow(values.reshape(example.truth.shape), vmin=0, vmax=example.truth.max())
    axes.set(title=title, xticks=[], yticks=[])
bottom.colorbar(shown, ax=maps, shrink=0.8)
figure.savefig(Path(__file__).with_name("examples.png"), dpi=80)
