"""How much of a solve is done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import hypot
from typing import NamedTuple

lazy from tqdm import tqdm

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} so far, about {remaining} left"


class Stage(NamedTuple):
    #: The share of a typical solve's time that has gone when it ends, and the steps that it takes.
    end: float
    steps: int


SOURCES, VARIANCES = Stage(0.25, 6), Stage(0.65, 15)
NEAR_MODE, MODE = Stage(1.0, 14), Stage(1.0, 60)


class Progress:
    """A stage that needs more steps than usual slows down, and never passes its end."""

    def __init__(self, advance: Callable[[float], object]) -> None:
        self.advance, self.done = advance, 0.0
        self.begin(SOURCES)

    def begin(self, stage: Stage) -> None:
        end = max(stage.end, self.done)  # a second search starts over
        self._stage, self._start, self._steps = stage._replace(end=end), self.done, 0

    def tick(self) -> None:
        self._steps += 1
        share = self._steps / hypot(self._steps, 0.7 * self._stage.steps)
        done = self._start + (self._stage.end - self._start) * share
        self.advance(done - self.done)
        self.done = done


@contextmanager
def progress_bar(shown: bool) -> Iterator[Progress]:
    if not shown:
        yield Progress(lambda _: None)
        return
    # The slack keeps the sum of the shares from passing the total by rounding.
    options = {"total": 1.001, "miniters": 0, "smoothing": 0, "leave": False, "delay": 0.5}
    with tqdm(desc="Solving", bar_format=_BAR, **options) as bar:
        yield Progress(bar.update)
