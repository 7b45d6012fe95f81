"""Whole scans and queries, timed as users call them."""

import math
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Executor
from pathlib import Path

import cansweep
from benchmarks.common import row, seconds_of, table
from benchmarks.costs import tuned_wolff
from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.prediction import PLAIN_KT
from cansweep.analysis.registry import ANALYZED_OBSERVABLES, analyze_series
from cansweep.models.point import Point, Series
from cansweep.models.spin_model import build_model
from cansweep.observables.registry import Measurement
from cansweep.sampling.moments import Reweighter, build_block, compute_moments
from cansweep.scan.results.estimate import build_estimate
from cansweep.statistics.blocks import concatenate
from cansweep.statistics.curves import Curves

CONFIGS = Path(__file__).parent.parent / "configs"
RACE = {
    "estimator": "helicity",
    "sizes": [8, 16, 32],
    "betas": 1.12,
    "measurement": {"helicity_error": 6e-5},
}
WOLFF_SECONDS = {32: 60, 16: 40, 8: 20}  # they fill two cores evenly
GOAL = 5e-5


def command(*arguments: object) -> float:
    line = [Path(sys.executable).with_name("cansweep"), *map(str, arguments)]
    return seconds_of(lambda: _run(line))


def _run(line: list[object]) -> None:
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    if result.returncode not in (0, 3):  # 3 is a time limit
        raise RuntimeError(result.stderr)


def wolff_curve(size: int, seconds: float) -> Curves:
    model, beta = build_model(Point(Series(), size, RACE["betas"])), RACE["betas"]
    wolff, blocks = tuned_wolff(model, size), []
    reweighter = Reweighter(
        model, float(compute_moments(model, wolff.advance(1000))["energy"].mean())
    )
    started = time.process_time()
    while time.process_time() - started < seconds:
        blocks.append(
            build_block(reweighter.series(wolff.advance(8192))[0] | {"weight": 1, "samples": 8192})
        )
    measurement = Measurement(concatenate(blocks), model.lattice.geometry, beta)
    return Curves(measurement.geometry, {0: [measurement.patch(ANALYZED_OBSERVABLES)]})


def run(pool: Executor) -> None:
    table("Task, on all cores", "Seconds", "Result")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for config in ("quick", "precise"):
            seconds = command("run", CONFIGS / f"{config}.yaml", "--out", folder / config)
            row(
                [
                    f"`cansweep run configs/{config}.yaml`",
                    seconds,
                    cansweep.open_scan(folder / config).estimate.value,
                ]
            )
        row(["`cansweep --help`", statistics.median(command("--help") for _ in range(5)), ""])
        for query in ("status", "kt", "export", "report"):
            row([f"`cansweep {query}` on the quick scan", command(query, folder / "quick"), ""])
        seconds = seconds_of(lambda: cansweep.run(RACE, folder / "race"))
        ours = cansweep.open_scan(folder / "race").estimate
        row(
            [
                "`cansweep.run`, sizes 8, 16, 32",
                seconds,
                f"statistical error {ours.statistical_error:.2g}",
            ]
        )
    curves = list(pool.map(wolff_curve, WOLFF_SECONDS, WOLFF_SECONDS.values()))
    error, seconds = (
        build_estimate(analyze_series(AnalysisInput(PLAIN_KT, curves[::-1]))).statistical_error,
        sum(WOLFF_SECONDS.values()) / 2,
    )
    row(
        [
            "Wolff, the same sizes and reducer, without start-up",
            seconds,
            f"statistical error {error:.2g}",
        ]
    )
    row(
        [
            f"Wolff to a statistical error of {GOAL:g} (extrapolated)",
            seconds * math.pow(error / GOAL, 2),
            "",
        ]
    )
