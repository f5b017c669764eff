"""Draw the README's picture: python docs/draw_readme.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import signal

import lensolve as ls
from lensolve.cli.demo import cells

rng = np.random.default_rng(0)
psf = ls.psf.gaussian((2.2, 2.2), shape=(21, 21))
scene = cells(200, rng)
counts = rng.poisson(signal.convolve(scene, psf, "valid"))
result = ls.deconvolve(counts, psf)

panels = {
    "Photon counts": counts,
    "ls.deconvolve(counts, psf)": result.estimate,
    "Its standard deviation": result.std,
    "The true scene": scene[10:-10, 10:-10],
}
figure, axes = plt.subplots(1, 4, figsize=(11, 3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="magma", vmin=0, vmax=900)
    axis.set_title(title)
    axis.set_axis_off()
figure.savefig(Path(__file__).with_name("readme.png"), dpi=80)
