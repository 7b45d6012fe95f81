"""Which experiment of a shared MLflow store belongs to a scan directory.

Copies of a directory have the same scan id, and a directory can move, so neither the id nor the
path identifies it. Its history does: each `run` appends a record with a unique start time. An
experiment's owner tag names the latest such record that wrote to it. Once one copy has run, the
tag names a record that the other copies lack.
"""

import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from cansweep.common.errors import CansweepError
from cansweep.scan.results.scan import Scan
from cansweep.scan.store.folder import ScanFolder
from cansweep.scan.store.records import ScanRecord

if TYPE_CHECKING:
    from mlflow.entities import Experiment

OWNER_TAG = "cansweep.owner"
_ROUNDING_SECONDS = 1e-3  # MLflow stores milliseconds


def format_owner_tag(scan: Scan) -> str:
    owner = {"run_started": scan.record.runs[-1].started, "directory": str(scan.folder.path)}
    return json.dumps(owner)


def select_experiment(
    scan: Scan,
    candidates: Iterable["Experiment"],
    list_start_times: Callable[["Experiment"], list[float]],
) -> "Experiment | None":
    """Return the one of `candidates`, which have `scan`'s id, that it continues.

    `list_start_times` gives the start times of an experiment's point and trial runs, in seconds.
    """
    history = _list_history(scan.record)
    owned, untagged = {}, []
    for experiment in candidates:
        if OWNER_TAG not in experiment.tags:
            untagged.append(experiment)
        elif (owner := json.loads(experiment.tags[OWNER_TAG]))["run_started"] in history:
            owned[history.index(owner["run_started"])] = experiment, Path(owner["directory"])
    if owned:
        index = max(owned)
        experiment, directory = owned[index]
        return None if _holds_original(directory, history[index], history[-1]) else experiment
    # Experiments from before the owner tag hold the runs of whichever copy wrote last.
    for experiment in untagged:
        if all(_is_own_start_time(scan, time) for time in list_start_times(experiment)):
            return experiment
    return None


def _list_history(record: ScanRecord) -> list[float]:
    return [run.started for run in record.runs]


def _holds_original(directory: Path, tagged_run: float, latest_run: float) -> bool:
    """Whether the owner is still at `directory`. Under another path, it would have `latest_run`."""
    try:
        history = _list_history(ScanFolder(directory).read_scan())
    except (CansweepError, OSError):  # it has moved, or is on another machine
        return False
    return tagged_run in history and latest_run not in history


def _is_own_start_time(scan: Scan, time: float) -> bool:
    """Whether a trial that started at `time` is, or once was, in this directory."""
    runs = scan.record.runs
    next_starts = [*_list_history(scan.record)[1:], math.inf]
    for run, next_start in zip(runs, next_starts, strict=True):
        end = run.ended or next_start  # a killed run has no end
        if run.started - _ROUNDING_SECONDS <= time <= end + _ROUNDING_SECONDS:
            return True
    # The point may have been copied in from another scan.
    return any(
        abs(trial.started - time) <= _ROUNDING_SECONDS
        for stored in scan.everything.values()
        for attempt in stored.record.attempts
        for trial in attempt.trials
    )
