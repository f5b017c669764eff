"""Summaries of Markov chains, in memory that does not grow with their length."""

from typing import Any

from ..._typing import Array

#: Each chain is cut into this many equal batches, and into two halves.
BATCHES = 10


class Tally:
    """Is given every draw of one chain after another. Each has `length`, a multiple of `BATCHES`.

    Sums are of departures from `centre`, so that a large mean does not swamp a small spread.
    """

    def __init__(self, centre: Array, length: int, xp: Any) -> None:
        self.centre, self.length, self.count = centre, length, 0
        self._spans = (1, length // BATCHES, length // 2)
        self._total = xp.zeros_like(centre)
        #: For each span, the sum over the one in progress, and the sum of earlier means' squares.
        self._open, self._squares = xp.zeros((2, len(self._spans), *centre.shape))

    def add(self, draw: Array) -> None:
        departure = draw - self.centre
        self.count += 1
        self._total += departure
        self._open += departure
        for index, span in enumerate(self._spans):
            if self.count % span == 0:
                self._squares[index] += (self._open[index] / span) ** 2
                self._open[index] = 0

    @property
    def mean(self) -> Array:
        return self.centre + self._total / self.count

    @property
    def std(self) -> Array:
        return self._variance(0) ** 0.5

    @property
    def ess(self) -> Array:
        """The effective sample size by batch means, less the bias of dividing by an estimate."""
        batches = self.count // self._spans[1]
        return (batches - 3) / (batches - 1) * batches * self._variance(0) / self._variance(1)

    @property
    def rhat(self) -> Array:
        """Gelman and Rubin's ratio of the spread over all half-chains to that within each."""
        half, between = self._spans[2], self._variance(2)
        within = (self._squares[0] / self.count - self._squares[2] * half / self.count).clip(1e-200)
        return ((1 + between / within) * (half - 1) / half) ** 0.5

    def _variance(self, index: int) -> Array:
        """Among the means over one of the spans."""
        count = self.count // self._spans[index]
        scatter = self._squares[index] - count * (self._total / self.count) ** 2
        return scatter.clip(1e-100) / (count - 1)
