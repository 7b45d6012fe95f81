"""How far a series has got, and how long the rest should take."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cansweep.common.forecast import USUAL_FACTOR, Forecast
from cansweep.models.point import Point
from cansweep.sampling.tasks import PrepareTask
from cansweep.scan.config.expected_work import (
    estimate_seconds_by_point,
    forecast_refining,
    get_high_factor,
    list_expected_points,
)
from cansweep.scan.planner.plan import SeriesPlanner
from cansweep.scan.points import PointStage, StoredPoint

_MIN_REMAINING_SHARE = 0.3  # of unfinished work's seconds, expected or spent
_SPEED_SAMPLES = 7  # the most expensive settled points, whose times give the machine's speed
_NOISE_SECONDS = 0.1  # a shorter point's time says little about the speed
_SEARCH_PARALLELISM = 2  # points that one search keeps running, on average


@dataclass(frozen=True)
class Progress:
    points: int  # those planned so far, and those that a typical search would still add
    ok: int
    withheld: int
    time_left: Forecast

    @property
    def done(self) -> int:
        return self.ok + self.withheld


@dataclass(frozen=True)
class SeriesProgress(Progress):
    """`time_left` is that of one worker."""

    serial_seconds: float  # the part of `time_left` that no further worker can shorten
    is_refining: bool


def estimate_series_progress(planner: SeriesPlanner) -> SeriesProgress:
    """Return the progress of one series. Once its periodic points are settled, that takes a fit."""
    config, series, stored = planner.config, planner.series, planner.stored
    planned = planner.list_planned_points()
    settled = [stored[p] for p in planned if p in stored and stored[p].is_settled(config)]
    unsettled = {*planned} - {entry.point for entry in settled}
    has_curves = bool(stored) and all(point.seams for point in unsettled)
    task = next(planner.generate_tasks([]), None) if has_curves else None
    unsettled |= {task.point} if isinstance(task, PrepareTask) else set()
    is_searching = not (has_curves and all(point.seams for point in unsettled))
    requested = _sum_requested_seconds(planner) if task and not is_searching else 0
    is_unfinished = is_searching or task is not None

    points = sorted({*planned, *unsettled}, key=lambda p: (bool(p.seams), p.sites, p.beta))
    costs = dict(zip(points, estimate_seconds_by_point(config, points), strict=True))
    slowdown = _measure_slowdown(settled, costs)
    remaining = [
        _estimate_remaining_seconds(slowdown * costs[point], _get_spent_seconds(planner, point))
        for point in unsettled
    ]
    if is_unfinished and not requested:
        remaining += [slowdown * seconds for seconds in _list_unplanned_seconds(planner, points)]
    high_factor = get_high_factor(config, series)
    time_left = Forecast.from_seconds(sum(remaining) + requested, high_factor)
    if is_unfinished:
        excess = sum(max(0, seconds_spent(s) - slowdown * costs[s.point]) for s in settled)
        typical = _forecast_typical_refining(planner, slowdown, excess)
        if not (requested and _has_all_estimates(planner)):
            time_left += typical
        elif high_factor > USUAL_FACTOR:  # the fit may yet drop a size, and request more
            time_left += Forecast(high=typical.expected)
    if task and config.sizes is None and not config.uses_boundaries(series):
        time_left += Forecast(high=slowdown * high_factor * max(costs.values()))  # a larger size

    serial_seconds = max(remaining, default=0)
    if not config.grid:
        parallelism = _SEARCH_PARALLELISM * len(config.model.seeds_of(series.model))
        serial_seconds = max(serial_seconds, sum(remaining) / parallelism)
    ok_count = sum(entry.get_stage(config) is PointStage.OK for entry in settled)
    return SeriesProgress(
        points=len(settled) + len(remaining),
        ok=ok_count,
        withheld=len(settled) - ok_count,
        time_left=time_left,
        serial_seconds=serial_seconds,
        is_refining=requested > 0,
    )


def seconds_spent(stored: StoredPoint) -> float:
    attempts = stored.record.attempts
    return sum(
        work.seconds
        for attempt in attempts
        for works in (attempt.trials, attempt.block_files)
        for work in works
    )


def _get_spent_seconds(planner: SeriesPlanner, point: Point) -> float:
    return seconds_spent(planner.stored[point]) if point in planner.stored else 0.0


def _measure_slowdown(settled: Sequence[StoredPoint], costs: Mapping[Point, float]) -> float:
    """Return the time of the `settled` points over their forecast `costs`, starting from 1.

    The median ignores the few points that were refined, or that waited for the compiler.
    """
    largest = sorted(settled, key=lambda stored: costs[stored.point])[-_SPEED_SAMPLES:]
    ratios = (
        (seconds_spent(stored) + _NOISE_SECONDS) / (costs[stored.point] + _NOISE_SECONDS)
        for stored in largest
    )
    return statistics.median([1.0, 1.0, *ratios])


def _estimate_remaining_seconds(expected: float, spent: float) -> float:
    """Unfinished work that has overrun its `expected` seconds is forecast from the `spent` ones."""
    return max(expected - spent, _MIN_REMAINING_SHARE * max(expected, spent))


def _list_unplanned_seconds(planner: SeriesPlanner, planned: Sequence[Point]) -> list[float]:
    """Return the seconds of each point that a typical series has beyond `planned`, size by size."""
    counts = Counter((point.torus, bool(point.seams)) for point in planned)
    expected = list_expected_points(planner.config, planner.series)
    costs, unplanned = estimate_seconds_by_point(planner.config, expected), []
    for point, seconds in zip(expected, costs, strict=True):
        key = point.torus, bool(point.seams)
        counts[key] -= 1
        unplanned += [seconds] * (counts[key] < 0)
    return unplanned


def _has_all_estimates(planner: SeriesPlanner) -> bool:
    """Until then, the fits request only the time to find an estimate, and not that to refine it."""
    return all(leaf.transitions for leaf in planner.analyze_points().leaves)


def _sum_requested_seconds(planner: SeriesPlanner) -> float:
    plans = planner.list_refinement_plans() if planner.config.adaptive else []
    return sum(max(0, request.seconds) for plan in plans for request in plan.requests)


def _forecast_typical_refining(planner: SeriesPlanner, slowdown: float, spent: float) -> Forecast:
    """Return what is left of the model's typical refining, after `spent` seconds of it."""
    typical = forecast_refining(planner.config, planner.series) * slowdown
    if not typical.expected:
        return typical
    return typical * (_estimate_remaining_seconds(typical.expected, spent) / typical.expected)
