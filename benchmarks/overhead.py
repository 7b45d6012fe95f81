"""The time of a short scan from the command to its exit, the forecasts, and what networks add.

python -m benchmarks.overhead [quick] [forecasts] [networks]

All need an otherwise idle machine. It exits with 1 if a goal is missed.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import row, table
from benchmarks.scans import command
from cansweep.common.forecast import describe_forecast
from cansweep.scan.config.expected_work import forecast_core_seconds
from cansweep.scan.config.loading import parse_config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.results.progress import seconds_spent
from cansweep.scan.results.scan import Scan

QUICK_CONFIG = Path(__file__).parent.parent / "configs/quick.yaml"
MAX_SECONDS = {"first run": 40, "compiled kernels": 25}  # on two cores
FORECAST_CONFIGS = (
    "{target_error: 1e-3}",
    "{sampler: chain, target_error: 2e-4}",
    "{model: {lattice: kagome}, sampler: chain, target_error: 2.5e-4}",
    "{model: {name: ising}, target_error: 0.02%}",
    "{model: {name: clock, q: 6}, target_error: 0.5%}",
    "{model: {name: xxz, single_ion: -0.5}, target_error: 0.1%}",
    "{model: {name: heisenberg, single_ion: {xx: -0.1, zz: 0.2}}, target_error: 0.5%}",
)
MAX_NETWORK_RATIO = 2  # of the time with `sampler: auto` to that with chains
NETWORK_CONFIGS = (
    "{sizes: [4, 6, 8, 12], betas: [1.0, 1.1]}",
    "{sizes: [8, 16, 32, 64], betas: {start: 0.6, stop: 1.5, count: 10}}",
    "{target_error: 1e-3}",
    "{model: villain, sizes: [8, 12, 16], betas: [0.65, 0.7, 0.75, 0.8]}",
    "{model: villain, sizes: [4, 6, 8, 12], target_error: 2.6e-4}",
    "{model: ising, sizes: [8, 16, 32], temperatures: [2.0, 2.2, 2.4, 2.6]}",
    "{model: {name: heisenberg, single_ion: -0.5}, sizes: [8, 16, 32, 64], "
    "temperatures: {start: 0.6, stop: 1.3, count: 15}}",
)


def sum_work_seconds(scan: Scan) -> float:
    return sum(map(seconds_spent, scan.everything.values()))


def time_quick_scan(directory: Path) -> bool:
    table("Run", "Seconds", "Goal", "Core-seconds in trials", "T_KT")
    is_met = True
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(directory / "kernels")):
        for name, max_seconds in MAX_SECONDS.items():
            seconds = command("run", QUICK_CONFIG, "--out", directory / name)
            scan = Scan(directory / name)
            row([name, seconds, max_seconds, sum_work_seconds(scan), scan.result().series[0].value])
            is_met &= seconds <= max_seconds
    return is_met


def compare_forecasts(directory: Path) -> bool:
    table("Config", "`check`", "Expected core-seconds", "Actual")
    is_met = True
    for index, text in enumerate(FORECAST_CONFIGS):
        config = parse_config(text.encode())
        run_inline(config, directory / f"compiling-{index}")
        seconds = sum_work_seconds(run_inline(config, directory / str(index)))
        forecast = forecast_core_seconds(config)
        row([f"`{text}`", describe_forecast(forecast), forecast.expected, seconds])
        is_met &= forecast.low <= seconds <= forecast.high
    return is_met


def time_automatic_networks(directory: Path) -> bool:
    table("Config", "Chains, s", "`auto`, s", "Ratio", "Sizes with a trusted network")
    is_met = True
    for index, text in enumerate(NETWORK_CONFIGS):
        (config_file := directory / f"{index}.yaml").write_text(text)
        seconds = {}
        # The first run compiles the kernels.
        for name, sampler in (("compiling", "auto"), ("chain", "chain"), ("auto", "auto")):
            output = directory / f"{name}-networks-{index}"
            seconds[name] = command("run", config_file, f"--set=sampler={sampler}", "--out", output)
        points = Scan(output).stored.values()
        sizes = sorted({p.point.torus.x for p in points if p.trusted and p.sampler.has_network})
        ratio = seconds["auto"] / seconds["chain"]
        row([f"`{text}`", seconds["chain"], seconds["auto"], ratio, sizes])
        is_met &= ratio <= MAX_NETWORK_RATIO
    return is_met


PARTS = {
    "quick": time_quick_scan,
    "forecasts": compare_forecasts,
    "networks": time_automatic_networks,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        results = [PARTS[name](Path(temporary)) for name in sys.argv[1:] or PARTS]
    sys.exit(0 if all(results) else 1)
