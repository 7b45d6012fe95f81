"""Where one size's helicity meets the universal jump."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from cansweep.analysis.stiffness import Stiffness
from cansweep.models.geometry import Size
from cansweep.statistics.value import Value

CROSSING_METHOD = "crossing"  # the `method` of an estimate that is only one size's crossing


@dataclass(frozen=True)
class Crossing:
    """It drifts with ln L, so it is not T_KT."""

    size: int
    beta: float
    beta_error: float  # with the interpolation part
    beta_interpolation_error: float = 0.0
    size_y: int | None = None

    @property
    def temperature(self) -> Value:
        return Value(1 / self.beta, self.beta_error / self.beta**2)

    @property
    def torus(self) -> Size:
        return Size.stored(self.size, self.size_y)


def find_crossing(stiffness: Stiffness) -> Crossing | None:
    """Return None unless `stiffness` starts two sigma below its jump and ends two sigma above."""
    curve, size = stiffness.curve, stiffness.size
    below, above = (
        stiffness.compute_excess(b) / curve.at(b).error for b in (curve.low, curve.high)
    )
    if not (below < -2 and above > 2):
        return None
    beta = float(brentq(stiffness.compute_excess, curve.low, curve.high))
    reading = curve.at(beta)
    slope = abs(reading.slope + stiffness.level / beta**2)
    errors = reading.error / slope, reading.interpolation_error / slope
    return Crossing(size.x, beta, *errors, size.size_y)


def find_chord_crossing(size: Size, points: Sequence[tuple[float, Value]]) -> Crossing | None:
    """Return where chords through `points`, (beta, helicity), last cross 2T/pi, as in the paper.

    The error is statistical. It covers neither the interpolation nor any bias of the values.
    """
    excess = [(beta, value - 2 / (np.pi * beta), error) for beta, (value, error) in points]
    chords = list(itertools.pairwise(excess))
    for (left, below, left_error), (right, above, right_error) in reversed(chords):
        if below < 0 <= above:
            fraction, slope = below / (below - above), (above - below) / (right - left)
            error = float(np.hypot((1 - fraction) * left_error, fraction * right_error)) / slope
            return Crossing(size.x, left + fraction * (right - left), error, size_y=size.size_y)
    return None
