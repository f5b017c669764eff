"""What asv tracks from commit to commit. Lower is better for every figure, as asv assumes."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))  # for `scenes`, which the comparisons use too
