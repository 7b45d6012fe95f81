"""A public code on the same point: spinmc (github.com/mxmf/spinmc), with its Wolff algorithm."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

_RUNS, _STEPS = 64, 20_000
_CONFIG = """
[grid]
dimensions = [{size}, {size}, 1]
sublattices = 1
spin_magnitudes = [1.0]
periodic_boundary = [true, true, false]

[simulation]
initial_state = "random"
boltzmann_constant = 1
model = "xy"
equilibration_steps = 1000
measurement_steps = {steps}
algorithm = "wolff"
num_threads = 1
temperatures = {temperatures}

[output]
savefile = "result.txt"
energy = true
heat_capacity = true

[[exchange]]
from_sublattice = 0
to_sublattice = 0
offsets = [[0, -1, 0], [0, 1, 0], [-1, 0, 0], [1, 0, 0]]
strength = 1.0
"""


def spinmc_costs(size: int, beta: float) -> dict[str, float]:
    """It gives no error bars, so they come from the scatter of repeats."""
    temperatures = [1 / beta + 1e-9 * run for run in range(_RUNS)]
    with tempfile.TemporaryDirectory() as folder:
        text = _CONFIG.format(size=size, steps=_STEPS, temperatures=temperatures)
        Path(folder, "xy.toml").write_text(text)
        started = time.perf_counter()
        subprocess.run(
            ["spinmc", "run", "-i", "xy.toml"], cwd=folder, check=True, capture_output=True
        )
        seconds = (time.perf_counter() - started) / _RUNS
        _, energy, heat = np.loadtxt(Path(folder, "result.txt")).T
    print(
        f"spinmc gives an energy of {energy.mean():.4f} and a specific heat of {heat.mean():.3g}."
    )
    return {"energy": energy.var(ddof=1) * seconds, "specific_heat": heat.var(ddof=1) * seconds}
