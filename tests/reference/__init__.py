"""Known values for the square lattice.

`square_xy_4x4_exact.csv` is exact to the digits shown, and `boundaries_exact.csv` to its
`accuracy`. The other tables are Monte Carlo runs made for this project with separate code.
"""

import csv
from pathlib import Path

from cansweep.statistics.value import Value

THERMODYNAMIC = ("energy", "helicity", "vortex_density", "specific_heat", "susceptibility", "log_z")
T_KT = 0.893012  # from `python -m benchmarks.transfer`, with an error of 0.000003
PUBLISHED_T_KT = Value(0.892943, 0.000002)  # Ueda and Oshikawa, arXiv:2105.11460
CROSSING_AT_4 = Value(0.98537, 0.00003)  # from the exact values
KT_BETA = 1.1199
# Hasenbusch, cond-mat/0502556, who tabulates beta times the helicity.
HELICITY_AT_KT = {
    16: Value(0.72536 / KT_BETA, 0.00007 / KT_BETA),
    32: Value(0.70883 / KT_BETA, 0.00007 / KT_BETA),
}
_EXACT_ROUNDING = {"log_z": 5e-8, "energy": 5e-6, "helicity": 5e-6, "specific_heat": 5e-5}


def _rows(name):
    with (Path(__file__).parent / name).open() as file:
        return [
            {k: float(v) for k, v in row.items() if k != "lattice"} for row in csv.DictReader(file)
        ]


def _by_point(name):
    return {
        (int(row["size"]), row["beta"]): {
            key: Value(row[key], row[f"{key}_error"]) for key in row if f"{key}_error" in row
        }
        for row in _rows(name)
    }


WOLFF = _by_point("square_xy.csv")
THREE_COMPONENTS = _by_point("three_component.csv")  # with zz = 0
HELICITY = {
    point: values["helicity"] for point, values in _by_point("square_xy_helicity.csv").items()
}
EXACT_4 = {
    row["beta"]: {name: Value(row[name], error) for name, error in _EXACT_ROUNDING.items()}
    for row in _rows("square_xy_4x4_exact.csv")
}


def _exact_ratios():
    with (Path(__file__).parent / "boundaries_exact.csv").open() as file:
        for row in csv.DictReader(file):
            place = row.pop("model"), int(row.pop("size")), float(row.pop("beta"))
            accuracy = float(row.pop("accuracy"))
            yield place, {name: Value(float(value), accuracy) for name, value in row.items()}


BOUNDARY_RATIOS = dict(_exact_ratios())  # by model, size and beta
