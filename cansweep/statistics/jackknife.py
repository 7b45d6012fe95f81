"""Averages over a point's independent blocks, with errors by the jackknife (Efron 1982)."""

from functools import cached_property

import numpy as np

from cansweep.common.arrays import Floats
from cansweep.statistics.blocks import MIN_BLOCKS, Blocks
from cansweep.statistics.value import Value


class Jackknife:
    """Averages come as replicas: from all blocks, then with each block left out in turn.

    Any function of replicas is again one, so a formula needs no error propagation of its own.
    """

    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self.count = blocks, len(blocks["weight"])
        self._means: dict[str, Floats] = {}

    def total(self, column: str) -> float:
        return float(self.blocks[column].sum())

    def ratio(self, numerator: str, denominator: str) -> Floats:
        """Of two columns' sums, over the blocks that have the first. NaN if too few do."""
        above, below = (
            self.blocks.get(numerator),
            self.blocks.get(denominator, self.blocks["weight"]),
        )
        if (has := self.blocks.get(f"has_{numerator}")) is not None:
            above, below = above if has.sum() >= MIN_BLOCKS else None, (below.T * has).T
        if above is None:
            return np.full((self.count + 1, *below.shape[1:]), np.nan)
        return np.asarray((_left_out(above).T / _left_out(below).T).T)

    def mean(self, column: str) -> Floats:
        """A moment's average at each beta that it was reweighted to, [replicas, betas]."""
        if column not in self._means:
            self._means[column] = self.ratio(column, "one")
        return self._means[column]

    @cached_property
    def overlap(self) -> Floats:
        """The effective share of the samples that is left after reweighting to each beta."""
        one, one_2 = self.blocks["one"].sum(0), self.blocks["one_2"].sum(0)
        return np.asarray(one**2 / (one_2 * self.total("weight")))

    def value(self, replicas: Floats) -> Value:
        """The number and its error."""
        return Value(float(replicas[0]), float(np.linalg.norm(self.fluctuations(replicas))))

    def fluctuations(self, replicas: Floats) -> Floats:
        """One row per block; their Gram matrix is the covariance."""
        return np.asarray((replicas[1:] - replicas[1:].mean(0)) * np.sqrt(1 - 1 / self.count))


def _left_out(column: Floats) -> Floats:
    total = column.sum(0, keepdims=True)
    return np.concatenate([total, total - column])
