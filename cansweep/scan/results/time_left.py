"""The wall time that a running scan still needs, from a sample of its series."""

import math
import time
from collections.abc import Mapping, Sequence

from cansweep.common.forecast import Forecast
from cansweep.common.sequences import select_evenly
from cansweep.models.point import Series
from cansweep.scan.config.schema import Config
from cansweep.scan.planner.plan import SeriesPlanner
from cansweep.scan.points import StoredPoint
from cansweep.scan.results.progress import SeriesProgress, estimate_series_progress, seconds_spent
from cansweep.scan.store.folder import ScanFolder
from cansweep.scan.store.records import RunRecord

_MAX_OPEN_SAMPLE, _MAX_ENDED_SAMPLE = 6, 2  # each series takes a fit


def forecast_time_left(
    sample: Sequence[tuple[SeriesProgress, float]],
    *,
    spent_seconds: float,
    started_count: int,
    unstarted_count: int,
    worker_count: int,
    seconds_to_deadline: float,
) -> Forecast:
    """Return the wall time, at least 1 s. Each entry of `sample` stands for that many series.

    `spent_seconds` is the sum over the `started_count` series. An unstarted one is expected to take
    their mean total time: the finished ones alone would bias it, as cheap series finish first.
    """
    total = sum((progress.time_left * weight for progress, weight in sample), Forecast())
    if started_count:
        mean = (total + Forecast(spent_seconds, spent_seconds, spent_seconds)) * (1 / started_count)
        scatter = 1 + 2 / math.sqrt(started_count)  # the series' times differ severalfold
        total += Forecast(mean.expected, mean.low / scatter, mean.high * scatter) * unstarted_count
    serial_seconds = max((progress.serial_seconds for progress, _ in sample), default=0)
    total *= max(1 / worker_count, serial_seconds / (total.expected or 1))
    return total.clip_seconds(1, seconds_to_deadline)


def forecast_stored_scan(
    config: Config,
    run: RunRecord,
    folder: ScanFolder,
    points_by_series: Mapping[Series, Sequence[StoredPoint]],
) -> Forecast:
    """Return the time left of `run`, from its directory. It fits only a few of the series."""
    started = [series for series in config.listed_series if series in points_by_series]
    if not started:
        started = [next(s for s in config.listed_series if not config.explain_skip(s))]
    records = {series: folder.read_series(series) for series in started}
    unfinished = [series for series, record in records.items() if not record]
    # Those that ended in an earlier run have work again if this one has a tighter target.
    ended = [series for series, record in records.items() if record and not record.failure]
    sample = []
    for group, max_count in ((unfinished, _MAX_OPEN_SAMPLE), (ended, _MAX_ENDED_SAMPLE)):
        for series in (chosen := select_evenly(group, max_count)):
            planner = SeriesPlanner(config, series, points_by_series.get(series, []))
            sample.append((estimate_series_progress(planner), len(group) / len(chosen)))
    points = (stored for series in started for stored in points_by_series.get(series, []))
    return forecast_time_left(
        sample,
        spent_seconds=sum(map(seconds_spent, points)),
        started_count=len(started),
        unstarted_count=len(config.listed_series) - len(started),
        worker_count=run.workers,
        seconds_to_deadline=run.started + (config.time_limit or math.inf) - time.time(),
    )
