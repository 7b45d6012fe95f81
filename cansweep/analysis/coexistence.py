"""Finding two phases in one point's energy histogram."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from cansweep.common.arrays import Floats
from cansweep.models.geometry import Size
from cansweep.observables.histogram import HISTOGRAM
from cansweep.observables.observable import SampledBlocks
from cansweep.statistics.value import Value

_SMOOTHING_KERNEL = np.exp(-(np.arange(-4, 5) ** 2) / 4)
_MIN_BARRIER = 0.15  # in ln(probability)


@dataclass(frozen=True)
class Coexistence:
    """The two peaks of one point's histogram. Energies are per site."""

    size: Size
    sites: int
    beta: Value  # at which the peaks have equal weights
    barrier: Value
    peaks: tuple[Value, Value]
    imbalance: float  # |ln| of the ratio of their weights at the point's own beta

    @property
    def width(self) -> float:
        """The change of beta that changes the ratio of the weights by a factor of e."""
        return 1 / (self.sites * (self.peaks[1].value - self.peaks[0].value))

    @property
    def temperature(self) -> Value:
        return Value(1 / self.beta.value, self.beta.error / self.beta.value**2)


def find_coexistence(sampled: SampledBlocks, edges: Floats) -> Coexistence | None:
    """Return None unless ln(probability) of `sampled`, binned by `edges`, dips below a chord."""
    sites, energies = sampled.geometry.sites, (edges[1:] + edges[:-1]) / 2
    probabilities = sampled.ratio(HISTOGRAM, "weight")
    smoothed = np.array([np.convolve(row, _SMOOTHING_KERNEL, "same") for row in probabilities])
    visited = np.flatnonzero((sampled.blocks[HISTOGRAM] > 0).sum(0) >= 16)
    if len(visited) < 12 or not (smoothed[:, visited[0] : visited[-1] + 1] > 0).all():
        return None
    support = slice(visited[0], visited[-1] + 1)
    energies, logs = energies[support], np.log(smoothed[:, support])
    low, middle, high = _find_deepest_dip(logs[0])
    chord = (logs[:, low] * (high - middle) + logs[:, high] * (middle - low)) / max(1, high - low)
    barrier = sampled.value(chord - logs[:, middle])
    if not barrier.value > max(_MIN_BARRIER, 5 * barrier.error):
        return None
    sides, beta_shift = (slice(middle), slice(middle, None)), np.zeros((len(logs), 1))
    raw_logs = np.log(probabilities[:, support] + 1e-300)
    for _ in range(8):  # Newton's method for equal weights
        reweighted = raw_logs - sites * beta_shift * energies
        cold, hot = (logsumexp(reweighted[:, side], 1) for side in sides)
        lower, upper = (softmax(reweighted[:, side], 1) @ energies[side] for side in sides)
        beta_shift[:, 0] -= (cold - hot) / (sites * (upper - lower))
    # A high power of the distribution leaves only each peak's maximum.
    sharp = 8 * (logs - sites * beta_shift * energies)
    first, second = (sampled.value(softmax(sharp[:, side], 1) @ energies[side]) for side in sides)
    beta = sampled.value(sampled.beta + beta_shift[:, 0])
    imbalance = abs(sites * beta_shift[0, 0] * (upper - lower)[0])
    return Coexistence(sampled.geometry.torus, sites, beta, barrier, (first, second), imbalance)


def _find_deepest_dip(logs: Floats) -> tuple[int, int, int]:
    """Return the indices (start, deepest, end) of the hull's chord furthest above `logs`."""
    hull = [0]
    while (last := hull[-1]) < len(logs) - 1:
        slopes = (logs[last + 1 :] - logs[last]) / np.arange(1, len(logs) - last)
        hull.append(last + 1 + int(slopes.argmax()))
    middle = int((np.interp(np.arange(len(logs)), hull, logs[hull]) - logs).argmax())
    return next((low, middle, high) for low, high in itertools.pairwise(hull) if middle <= high)
