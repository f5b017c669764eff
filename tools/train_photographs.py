"""Train the filters that `Learned()` ships with.

    python tools/train_photographs.py FOLDER

FOLDER holds the 25 PNG photographs of Gianni Rosato's GB82 image set, which is under CC0:
https://github.com/gianni-rosato/gb82-image-set. It needs scikit-image.
"""

import sys
from pathlib import Path

import numpy as np
from skimage import color, io, transform

from lensolve.priors import Learned

TARGET = Path(__file__).parents[1] / "src/lensolve/priors/learned/photographs.npz"

if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*.png"))
    greys = [color.rgb2gray(io.imread(path)[..., :3]) for path in paths]
    # Reduced, they are sharp to the last sample. Turned and mirrored, they favour no direction.
    reduced = [transform.downscale_local_mean(grey, n) for n in (2, 3) for grey in greys]
    views = [
        np.rot90(one, turns)[::step] for one in reduced for turns in range(4) for step in (1, -1)
    ]
    Learned.from_samples(views, steps=1500).save(TARGET, overwrite=True)
