"""Where each candidate order sets in or vanishes on cooling, as a small size shows it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cansweep.models.candidate_orders import BrokenGroup, CandidateOrder
from cansweep.models.geometry import Size
from cansweep.observables.candidate_orders import get_observable_name
from cansweep.statistics.curves import Curve, Curves, Reading

# Of the Binder cumulant. Components of a vector that is ordered in an arbitrary direction reach
# 0.8, so a lower limit would take a lattice within the anisotropy's length for ordered.
_MIN_ORDERED_BINDER, _MAX_DISORDERED_BINDER = 0.9, 0.7
_CROSSING_BINDER = 0.85
# For an axis that is still building up on the survey's last size. One component of an ordered
# vector whose direction is not fixed stays below 0.75.
_LAST_SIZE_ALLOWANCE = 0.1
_SURVEYED_SIZES, _MAX_SURVEYED_SIZES = 3, 5  # the second, while a magnetic order competes
_MIN_COMPETING_BINDER, _MIN_CORRELATED_BINDER = 0.75, 0.3
_ISOTROPIC_BINDER = 0.6  # of one component of an ordered vector whose direction is uniform
_MIN_INDUCED_BINDER = 0.8
_MIN_LOG_SEPARATION = 0.15  # in beta: the smallest size cannot tell closer changes apart


@dataclass(frozen=True)
class OrderChange:
    """A suspected transition of `order` near `beta`, which alone occupies `beta_range`."""

    order: CandidateOrder
    size: Size  # that the survey saw it on
    beta: float
    is_onset: bool  # the order appears on cooling; otherwise it vanishes
    beta_range: tuple[float, float] = (0.0, math.inf)  # shared by simultaneous changes
    is_reorientation: bool = False  # one magnetic order replaces another
    is_first_magnetic: bool = False  # the phase above it has no magnetic order
    is_secondary: bool = False  # another order is present, which may induce this one
    is_bracketed: bool = True  # otherwise `beta` is the lowest that was measured

    @property
    def has_vortices(self) -> bool:
        """Whether the order parameter lies on a circle, at least near the transition."""
        return self.order.group in (BrokenGroup.U1, BrokenGroup.CLOCK)

    def name_transition(self, default: str) -> str:
        """Return the transition's customary name, or `default` if it has none."""
        if self.is_reorientation:
            return "reorientation"
        if not self.order.is_magnetic:
            return "chiral" if self.order.name.startswith("chirality") else "nematic"
        if self.is_first_magnetic:
            return "Curie" if self.order.has_net_moment else "Néel"
        return default

    def describe_change(self) -> str:
        verb = "sets in" if self.is_onset else "vanishes"
        where = "roughly at" if self.is_bracketed else "at or above"
        return f"{self.order.label} {verb} on cooling, {where} {format_rough_beta(self.beta)}"


def format_rough_beta(beta: float) -> str:
    """Return "T = ..." to two digits, with 120 in place of 1.2e+02."""
    return f"T = {float(f'{1 / beta:.2g}'):g}"


def list_breakable_orders(candidates: Sequence[CandidateOrder]) -> list[CandidateOrder]:
    """Return those of `candidates` that can set in at T > 0 (Mermin and Wagner 1966)."""
    return [order for order in candidates if order.group is not BrokenGroup.NONABELIAN]


def find_order_changes(
    curves: Sequence[Curves], candidates: Sequence[CandidateOrder]
) -> list[OrderChange]:
    """Return the changes of `candidates`, hottest first, and otherwise in their own sequence.

    They are those on the first size of `curves` that is conclusive, or else that shows the most.
    """
    orders = list_breakable_orders(candidates)
    surveyed = curves[: count_surveyed_sizes(curves, candidates)]
    by_size = [
        [
            c
            for order in orders
            for c in _find_changes(order, size, index + 1 == _MAX_SURVEYED_SIZES)
        ]
        for index, size in enumerate(surveyed)
    ]
    if not any(by_size):
        return []
    conclusive = (i for i in range(len(surveyed)) if is_conclusive(curves[i:], candidates))
    index = next(conclusive, max(range(len(by_size)), key=lambda i: len(by_size[i])))
    return _assign_ranges(
        [
            change
            for change in _group_changes(by_size[index], candidates)
            if not (change.is_secondary and _is_induced(change, curves[index:]))
        ]
    )


def count_surveyed_sizes(curves: Sequence[Curves], candidates: Sequence[CandidateOrder]) -> int:
    """Return on how many sizes the survey may run, given the `curves` so far."""
    count = _SURVEYED_SIZES
    while count < _MAX_SURVEYED_SIZES and _has_competitor(curves[count - 1 :], candidates):
        count += 1
    return count


def _has_competitor(curves: Sequence[Curves], candidates: Sequence[CandidateOrder]) -> bool:
    """Return whether a magnetic order that the first of `curves` lacks is building up on any."""
    readings = _read_binders(curves, _list_absent_orders(curves[0], candidates) if curves else [])
    return any(reading.value - 2 * reading.error > _MIN_COMPETING_BINDER for reading in readings)


def _list_absent_orders(
    curves: Curves, candidates: Sequence[CandidateOrder]
) -> list[CandidateOrder]:
    magnetic = (order for order in list_breakable_orders(candidates) if order.is_magnetic)
    return [order for order in magnetic if not any(_find_changes(order, curves))]


def find_competing_peak(
    curves: Curves, candidates: Sequence[CandidateOrder], betas: Sequence[float]
) -> float | None:
    """Return the one of `betas` where an absent order's cumulant is largest, if it is favoured."""
    orders = _list_absent_orders(curves, candidates)
    readings = [(_read_binder(curves, order, beta), beta) for order in orders for beta in betas]
    value, beta = max(readings, default=(0.0, 0.0))
    return beta if value > _ISOTROPIC_BINDER else None


def has_short_range_order(
    curves: Curves, candidates: Sequence[CandidateOrder], beta: float
) -> bool:
    """Return whether any cumulant at `beta` is far above a paramagnet's 0."""
    return any(_read_binder(curves, order, beta) > _MIN_CORRELATED_BINDER for order in candidates)


def _read_binder(curves: Curves, order: CandidateOrder, beta: float) -> float:
    """Return the cumulant of `order` at `beta`, less two errors; 0 if it has no curve."""
    value, error = curves.near(get_observable_name(order.name, "binder"), beta)
    return float(np.nan_to_num(value - 2 * error))


def is_conclusive(curves: Sequence[Curves], candidates: Sequence[CandidateOrder]) -> bool:
    """Return whether one of `candidates` sets in on `curves[0]`, and none stays between the limits.

    On a small size, a weak anisotropy leaves the cumulant of an ordered phase between them, or
    even below them: the other `curves`, of larger sizes, then show it.
    """
    if _has_competitor(curves, candidates):
        return False
    orders = list_breakable_orders(candidates)
    unchanged = [order for order in orders if not any(_find_changes(order, curves[0]))]
    values = (reading.value for reading in _read_binders(curves[:1], unchanged))
    return len(unchanged) < len(orders) and max(values, default=0) < _MAX_DISORDERED_BINDER


def _assign_ranges(changes: Sequence[OrderChange]) -> list[OrderChange]:
    """Widen the `beta_range` of each of `changes` to halfway to the adjacent ones."""
    spans = list(dict.fromkeys(change.beta_range for change in changes))
    middles = (math.sqrt(hot[1] * cold[0]) for hot, cold in itertools.pairwise(spans))
    ranges = dict(zip(spans, itertools.pairwise([0.0, *middles, math.inf]), strict=True))
    return [replace(change, beta_range=ranges[change.beta_range]) for change in changes]


def _group_changes(
    changes: Sequence[OrderChange], candidates: Sequence[CandidateOrder]
) -> list[OrderChange]:
    """Sort `changes`, and give simultaneous ones the `beta_range` that they span."""
    groups: list[list[OrderChange]] = []
    for change in sorted(changes, key=lambda change: change.beta):
        if groups and _is_simultaneous(change, groups[-1]):
            groups[-1].append(change)
        else:
            groups.append([change])
    result: list[OrderChange] = []
    for group in groups:
        span = group[0].beta, group[-1].beta
        is_first = not any(change.order.is_magnetic for change in result)
        for change in _mark_reorientation(sorted(group, key=lambda c: candidates.index(c.order))):
            is_secondary = bool(result) and change.is_onset and not change.is_reorientation
            result.append(
                replace(
                    change, beta_range=span, is_first_magnetic=is_first, is_secondary=is_secondary
                )
            )
    return result


def _is_simultaneous(change: OrderChange, group: Sequence[OrderChange]) -> bool:
    """A reorientation is wide where the anisotropies nearly cancel, so it has no limit."""
    if any(other.order == change.order for other in group):
        return False
    is_close = math.log(change.beta / group[-1].beta) < _MIN_LOG_SEPARATION
    return is_close or (change.is_onset and not group[-1].is_onset)


def _mark_reorientation(group: list[OrderChange]) -> list[OrderChange]:
    """Reduce the changes in `group` to that of a discrete order, if they are a reorientation."""
    magnetic = [change for change in group if change.order.is_magnetic]
    if len({change.is_onset for change in magnetic}) < 2:
        return group
    return [replace(min(magnetic, key=lambda change: change.has_vortices), is_reorientation=True)]


def _is_induced(change: OrderChange, curves: Sequence[Curves]) -> bool:
    """Return whether larger sizes of `curves` are ordered where that of `change` is not yet.

    Above a transition the cumulant falls with size. Where it rises, the order is present already,
    and only too weak for a small size to show.
    """
    small, *larger = (
        curve for size_curves in curves if (curve := _get_binder(size_curves, change.order))
    )
    return any(
        small.at(beta).value + 2 * small.at(beta).statistical_error < _MAX_DISORDERED_BINDER
        and binder.at(beta).value - 2 * binder.at(beta).error > _MIN_INDUCED_BINDER
        for binder in larger
        for beta in binder.betas.tolist()
        if beta < change.beta
    )


def _read_binders(curves: Sequence[Curves], orders: Sequence[CandidateOrder]) -> Iterator[Reading]:
    """Return the cumulant of each of `orders` at every measured beta of `curves`."""
    binders = filter(None, (_get_binder(size, order) for size in curves for order in orders))
    return (binder.at(beta) for binder in binders for beta in binder.betas.tolist())


def _get_binder(curves: Curves, order: CandidateOrder) -> Curve | None:
    return curves.get(get_observable_name(order.name, "binder"))


def _find_changes(
    order: CandidateOrder, curves: Curves, is_last_size: bool = False
) -> Iterator[OrderChange]:
    """Yield each passage of the cumulant from one limit to the other, starting as disordered."""
    is_axis = order.is_magnetic and order.group is BrokenGroup.Z2
    allowance = _LAST_SIZE_ALLOWANCE * (is_last_size and is_axis)
    if (binder := _get_binder(curves, order)) is None:
        return
    is_ordered, previous, crossing = False, None, 0.0
    for beta in sorted(binder.betas.tolist()):
        value, _, error, _ = binder.at(beta)
        excess = value - _CROSSING_BINDER + allowance
        if previous is None:
            crossing = beta
        elif previous[1] * excess < 0:
            crossing = beta * (previous[0] / beta) ** (excess / (excess - previous[1]))
        previous = beta, excess
        limit = _MAX_DISORDERED_BINDER if is_ordered else _MIN_ORDERED_BINDER - allowance
        if (limit - value if is_ordered else value - limit) > 2 * error:
            is_ordered = not is_ordered
            is_bracketed = bool(crossing > binder.betas.min())
            yield OrderChange(order, curves.size, crossing, is_ordered, is_bracketed=is_bracketed)
