"""What the front page shows of one scan, read from its directory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cansweep.common.forecast import Forecast, describe_forecast
from cansweep.scan.results.documents import ScanResult
from cansweep.scan.results.findings import format_error, summarise_scan
from cansweep.scan.results.scan import Scan
from cansweep.scan.results.submitted import describe_damage, read_entry, read_status
from cansweep.scan.store.root import holds_scan


@dataclass(frozen=True)
class ScanSummary:
    status: dict[str, Any]
    run_started: float = 0.0  # 0 if no run is stored
    estimates: list[str] = field(default_factory=list)  # a line for each series
    is_partial: bool = False
    error_text: str = ""
    time_left_text: str = ""


def read_summary(path: Path) -> ScanSummary:
    """Return the summary of the scan in `path`, or one that says why it cannot be read."""
    if not holds_scan(path):
        return ScanSummary(read_entry(path))
    try:
        scan = Scan(path)
        status, result = read_status(scan), scan.result()
        return ScanSummary(
            status=status,
            run_started=scan.record.runs[-1].started,
            estimates=summarise_scan(scan.variants, result),
            is_partial=result.partial,
            error_text=_describe_error(scan, result),
            time_left_text=_describe_time_left(status),
        )
    except Exception as error:
        return ScanSummary(describe_damage(path, error))


def _describe_error(scan: Scan, result: ScanResult) -> str:
    """Return the largest relative error of any temperature in `result`, and the target."""
    values = [
        (value, series)
        for series in result.series
        for value in {series.value, *(transition.value for transition in series.transitions)}
        if value
    ]
    phrases = []
    if values:
        value, series = max(values, key=lambda pair: pair[0].error / pair[0].value)
        title = "Largest error" if len(values) > 1 else "Error"
        percentage = 100 * value.error / value.value
        phrases.append(f"{title} {format_error(value.error, series)} ({percentage:.2g}%)")
    for key in ("target_error", "ising_target_error"):
        if target := getattr(scan.config, key):
            phrases.append(f"{key} {target}")
    return ", ".join(phrases)


def _describe_time_left(status: dict[str, Any]) -> str:
    if status["seconds_left"] is None:
        return ""
    forecast = Forecast(status["seconds_left"], *status["seconds_left_range"])
    return f"{describe_forecast(forecast)} left"
