"""The Pareto tail index k of a sample: its variance is finite below 1/2, its mean below 1."""

import numpy as np

from cansweep.common.arrays import Floats


def tail_index(largest: Floats, count: int) -> float:
    """From the largest values of each block, [blocks, kept], out of `count` values in all."""
    # Below the smallest value kept by any one block, the pooled list would have holes.
    complete = np.sort(largest[largest >= largest[:, -1].max()])
    length = min(int(min(count / 5, 3 * np.sqrt(count))), len(complete) - 1)
    excess = complete[-length:] - complete[-length - 1]
    return _generalised_pareto_shape(excess) if excess[length // 4] > 0 else -np.inf


def _generalised_pareto_shape(excess: Floats) -> float:
    """Zhang and Stephens' (2009) posterior mean, for sorted excesses over a threshold.

    scipy's maximum-likelihood fit gives the same index, but takes a hundred times as long.
    """
    count = len(excess)
    nodes = 30 + int(np.sqrt(count))
    spread = 1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))
    rates = 1 / excess[-1] + spread / (3 * excess[count // 4])
    shapes = np.log1p(-rates[:, None] * excess).mean(1)
    log_likelihood = count * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(log_likelihood - log_likelihood.max()))
    return float(np.log1p(-rate * excess).mean())
