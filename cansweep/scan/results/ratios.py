"""The table of partition functions under each boundary, over the periodic one."""

import math
from collections.abc import Sequence

from cansweep.analysis.kt.gap import Gap
from cansweep.analysis.kt.gap_routes import LOG_Z, LogZ, LogZGap
from cansweep.models.boundary_conditions import BOUNDARIES
from cansweep.models.geometry import Size
from cansweep.scan.points import StoredPoint, build_curves
from cansweep.scan.results.table import Row
from cansweep.statistics.curves import Reading
from cansweep.statistics.disorder import over_seeds
from cansweep.statistics.value import Value


def ratio_row(gap: Gap, beta: float, periodic: Sequence[StoredPoint]) -> Row:
    """At `beta`. What no point can be reweighted to is left empty."""
    reading, root = gap.at(beta), gap.find_root(beta)
    values = {f"z_{name}": ratio for name, ratio in _ratios(gap, beta, periodic).items()}
    values["gap"] = Value(reading.value, reading.error)
    values["root"] = Value(root.temperature, root.error) if root else None
    row: Row = {**gap.size.columns, "tilt": gap.tilt, "beta": beta}
    for name, value in values.items():
        row[name], row[f"{name}_error"] = (
            value if value and value.error < math.inf else (None, None)
        )
    return row


def periodic_log_z(points: Sequence[StoredPoint], size: Size, sites: int) -> dict[int, LogZ]:
    """For so many sites, which with independent layers are those of one; by disorder seed."""
    own = [stored for stored in points if stored.point.torus == size]
    return {
        seed: LogZ(having, sites)
        for curves in build_curves(own, [LOG_Z])
        for seed, patches in curves.patches.items()
        if (having := [patch for patch in patches if LOG_Z in patch.observables])
    }


def log_ratio(above: Reading, below: Reading) -> Value:
    return Value(above.value - below.value, math.hypot(above.error, below.error))


def _ratios(gap: Gap, beta: float, periodic: Sequence[StoredPoint]) -> dict[str, Value | None]:
    below = dict.fromkeys(gap.seeds, Reading(0, 0, 0, 0))  # chains measure the ratio itself
    if isinstance(gap, LogZGap):
        below = {s: z.at(beta) for s, z in periodic_log_z(periodic, gap.size, gap.sites).items()}
    ratios: dict[str, Value | None] = {}
    for name, readings in zip(BOUNDARIES, gap.read_log_zs(beta).T.tolist(), strict=True):
        logs = [
            log_ratio(Reading(*own), below[seed]) if seed in below else None
            for seed, own in zip(gap.seeds, readings, strict=True)
        ]
        mean = over_seeds(logs) if gap.disorder_seeds else logs[0]
        ratios[name] = mean and Value(math.exp(mean.value), math.exp(mean.value) * mean.error)
    return ratios
