"""The one rule for averaging over disorder seeds."""

import math
import statistics
from collections.abc import Sequence

from cansweep.statistics.value import Value

MIN_SEEDS = 8


def over_seeds(values: Sequence[Value | None]) -> Value | None:
    """The mean, or None unless every seed has a value: those hard to measure are not typical.

    The seeds' scatter holds their thermal noise too, so it is the whole error. It is itself a
    guess, and is widened by Student's factor. Seeds that agree exactly still have their noise.
    """
    known, count = [each for each in values if each is not None], len(values)
    if len(known) < max(count, MIN_SEEDS):
        return None
    mean = statistics.fmean(value for value, _ in known)
    scatter = math.sqrt(sum((value - mean) ** 2 for value, _ in known) / (count * (count - 3)))
    noise = math.hypot(*(error for _, error in known)) / count
    return Value(mean, max(scatter, noise))
