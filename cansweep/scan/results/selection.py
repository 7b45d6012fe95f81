"""Which of a series' points to draw fresh configurations from, for snapshots and S(q)."""

import itertools
import math
from collections.abc import Sequence

from cansweep.common.sequences import select_evenly
from cansweep.models.geometry import Size
from cansweep.scan.points import StoredPoint

_MAX_DEFAULT_SITES = 5000  # unless every size is larger
_COLD_FACTOR, _HOT_FACTOR = 0.7, 1.3  # of the outermost transitions' temperatures

Realisations = list[StoredPoint]  # of one size and beta, by disorder seed


def group_drawable_points(points: Sequence[StoredPoint]) -> dict[Size, list[Realisations]]:
    """Return, by size and coldest first, the `points` that are trusted for every disorder seed."""
    groups: dict[tuple[Size, float], Realisations] = {}
    for stored in sorted(points, key=lambda stored: (-stored.point.beta, stored.point.disorder)):
        groups.setdefault((stored.point.torus, stored.point.beta), []).append(stored)
    by_size: dict[Size, list[Realisations]] = {}
    for (size, _), group in groups.items():
        if all(stored.trusted and stored.state for stored in group):
            by_size.setdefault(size, []).append(group)
    return by_size


def select_size(by_size: dict[Size, list[Realisations]]) -> Size:
    """Return the largest quick size of `by_size` that spans most of the range of temperature."""
    smallest = min(groups[0][0].point.sites for groups in by_size.values())
    spans = {
        size: math.log(groups[0][0].point.beta / groups[-1][0].point.beta)
        for size, groups in by_size.items()
        if groups[0][0].point.sites <= max(_MAX_DEFAULT_SITES, smallest)
    }
    # A search starts far from the transition at its smallest size, which is no reason to show it.
    required_span = min(0.8 * max(spans.values()), math.log(_HOT_FACTOR / _COLD_FACTOR))
    return max((size for size in spans if spans[size] >= required_span), key=lambda s: s.cells)


def select_phases(
    groups: Sequence[Realisations], transition_temperatures: Sequence[float]
) -> list[Realisations]:
    """Return those of `groups` nearest to each phase and each transition; or else three.

    A group with a missing or damaged checkpoint is left out.
    """
    groups = [group for group in groups if all(map(has_checkpoint, group))]
    if not (groups and (temperatures := sorted(transition_temperatures))):
        return select_evenly(groups, 3)
    targets = [_COLD_FACTOR * temperatures[0], *temperatures, _HOT_FACTOR * temperatures[-1]]
    targets += [(low + high) / 2 for low, high in itertools.pairwise(temperatures)]
    indices = {groups.index(find_nearest_group(groups, 1 / target)) for target in targets}
    return [groups[index] for index in sorted(indices)]


def find_nearest_group(groups: Sequence[Realisations], beta: float) -> Realisations:
    return min(groups, key=lambda group: abs(math.log(group[0].point.beta / beta)))


def has_checkpoint(stored: StoredPoint) -> bool:
    return bool(stored.state and stored.folder.read_checkpoint(stored.state))
