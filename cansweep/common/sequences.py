"""Selecting from a sequence."""

from collections.abc import Sequence

import numpy as np


def select_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` of `items`, evenly spaced from the first to the last."""
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(count, len(items)))]
