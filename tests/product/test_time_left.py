"""The time left of a running scan: its search, its refining, and the series that wait."""

import math

import pytest

from cansweep.common.forecast import Forecast, describe_forecast
from cansweep.sampling.execution import execute_assignment
from cansweep.scan.config.loading import validate_config
from cansweep.scan.driver.driver import Driver
from cansweep.scan.planner.plan import SeriesPlanner
from cansweep.scan.results import time_left
from cansweep.scan.results.progress import SeriesProgress, estimate_series_progress
from cansweep.scan.results.scan import Scan
from cansweep.scan.results.text import describe_status
from cansweep.scan.store.folder import ScanFolder

SEARCH = {"sizes": [4, 6, 8], "sampler": "chain", "target_error": 2e-3}


def start_driver(settings, directory, worker_count=1):
    driver = Driver(validate_config(settings), ScanFolder(directory), print)
    driver.begin_run(worker_count)
    return driver


def estimate_stored_progress(directory):
    scan = Scan(directory)
    planner = SeriesPlanner(scan.config, scan.config.series[0], scan.everything.values())
    return estimate_series_progress(planner)


def read_running_status(settings, directory, worker_count=1):
    with ScanFolder(directory).claimed():
        start_driver(settings, directory, worker_count)
        return Scan(directory).status()


def test_time_is_left_until_the_last_task_and_a_tighter_target_adds_its_refining(tmp_path):
    driver, history = start_driver(SEARCH, tmp_path), [estimate_stored_progress(tmp_path)]
    while assignment := driver.assign("ticket"):
        for reports in execute_assignment(assignment, "cpu", "test"):
            driver.receive("ticket", reports)
        history.append(estimate_stored_progress(tmp_path))
    *running, finished = history
    assert len(running) > 10 and all(progress.time_left.low > 0 for progress in running)
    assert finished.time_left == Forecast() and finished.done == finished.points
    assert running[0].points == pytest.approx(finished.points, abs=3)

    seconds = []
    for error in (2.5e-4, 1.6e-4):
        status = read_running_status(SEARCH | {"target_error": error}, tmp_path)
        progress = estimate_stored_progress(tmp_path)
        assert progress.is_refining and " left" in describe_status(status)
        assert status["seconds_left"] == pytest.approx(max(1, progress.time_left.expected))
        seconds.append(progress.time_left.expected)
    assert seconds[1] > 2 * seconds[0] > 0


def test_a_large_scan_is_forecast_from_a_few_series(tmp_path, monkeypatch):
    examined = []

    def record_and_estimate(planner):
        examined.append(planner.series)
        return estimate_series_progress(planner)

    monkeypatch.setattr(time_left, "estimate_series_progress", record_and_estimate)
    one = read_running_status({"sampler": "chain", "target_error": 1e-3}, tmp_path / "one")
    model = {"coupling": list(range(1, 41))}
    settings = {"sampler": "chain", "target_error": "0.11%", "model": model}
    many = read_running_status(settings, tmp_path / "many", worker_count=4)
    assert many["seconds_left"] == pytest.approx(10 * one["seconds_left"], rel=0.05)
    assert len(examined) == 2


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (20 + 10 * 30) / 4),
        ({"unstarted_count": 0}, 8),  # the serial part of the open series
        ({"seconds_to_deadline": 15}, 15),
        ({"seconds_to_deadline": -3}, 1),
    ],
)
def test_unstarted_series_take_the_mean_time_of_the_others(changes, expected):
    progress = SeriesProgress(5, 2, 0, Forecast.from_seconds(20), 8, is_refining=False)
    arguments = {"spent_seconds": 70, "started_count": 3, "unstarted_count": 10}
    arguments |= {"worker_count": 4, "seconds_to_deadline": math.inf} | changes
    forecast = time_left.forecast_time_left([(progress, 1)], **arguments)
    assert forecast.expected == pytest.approx(expected)
    assert forecast.low <= forecast.expected <= forecast.high


@pytest.mark.parametrize(
    ("forecast", "expected"),
    [
        (Forecast.from_seconds(0.2), "about 1 s"),
        (Forecast.from_seconds(300), "about 5 min"),
        (Forecast.from_seconds(120, high_factor=8), "30 s to 16 min"),
    ],
)
def test_an_uncertain_forecast_is_shown_as_a_range(forecast, expected):
    assert describe_forecast(forecast) == expected
