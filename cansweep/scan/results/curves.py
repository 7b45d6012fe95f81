"""The observables as smooth functions of the temperature, for tables and figures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cansweep.common.arrays import Floats
from cansweep.common.sequences import select_evenly
from cansweep.models.candidate_orders import list_candidate_orders
from cansweep.models.point import Series
from cansweep.observables.candidate_orders import build_order_observables
from cansweep.observables.registry import OBSERVABLES
from cansweep.scan.points import StoredPoint, build_curves
from cansweep.scan.results.anchoring import FreeEnergyCurves
from cansweep.scan.results.free_energy import NAMES, FreeEnergyCurve
from cansweep.scan.results.table import Row
from cansweep.statistics.curves import Curve, Curves
from cansweep.statistics.disorder import over_seeds
from cansweep.statistics.value import Value

_EXPORTED = [name for name, entry in OBSERVABLES.items() if entry.exported]
_STEPS = 200  # over all that one size reaches
_MOST_DRAWN = 100  # points, whose blocks a figure reads again


def curve_rows(
    series: Series,
    points: Sequence[StoredPoint],
    free_energies: FreeEnergyCurves,
    reference: Series | None,
) -> list[Row]:
    """Of `series`, at the betas that its `points` can be reweighted to.

    `entropy_change` is relative to the series `reference`, which is in another field.
    """
    rows, orders = [], list_candidate_orders(series.hamiltonian)
    names = _EXPORTED + [name for order in orders for name in build_order_observables(order.name)]
    for curves in build_curves(points, names):
        found = {name: curve for name in names if (curve := curves.get(name))}
        betas = betas_of(curves, _STEPS)
        readings = {name: read_along(curve, betas).T.tolist() for name, curve in found.items()}
        own = [stored for stored in points if stored.point.torus == curves.size]
        integrated = _integrate_columns(own, free_energies, reference, betas)
        for index, beta in enumerate(betas.tolist()):
            row: Row = {**curves.size.columns, "beta": beta, "temperature": 1 / beta}
            for name, each in readings.items():
                known = math.isfinite(each[index][1])
                row[name], row[f"{name}_error"] = each[index] if known else (None, None)
            row |= {name: column[index] for name, column in integrated.items()}
            rows += [row] if row.get("energy") is not None else []
    return rows


def _integrate_columns(
    points: Sequence[StoredPoint],
    free_energies: FreeEnergyCurves,
    reference: Series | None,
    betas: Floats,
) -> dict[str, list[Any]]:
    """Return the columns at `betas` that `free_energies` add to the curves of one torus."""
    has_chains = any(stored.trusted and not stored.sampler.has_network for stored in points)
    if not (has_chains or reference):
        return {}
    series, torus = points[0].point.series, points[0].point.torus
    seeds = sorted({stored.point.disorder for stored in points})
    curves = [free_energies.get_curve(series, (torus, seed)) for seed in seeds]
    if not any(curves):
        return {}

    def read_values(curve: FreeEnergyCurve | None) -> dict[str, list[Value | None]]:
        return curve.read_values(betas) if curve else dict.fromkeys(NAMES, [None] * len(betas))

    readings = list(map(read_values, curves))
    # Where every point has a network, each has its own ln Z.
    by_seed = {name: [values[name] for values in readings] for name in NAMES if has_chains}
    if reference:
        subtracted = (read_values(free_energies.get_curve(reference, (torus, s))) for s in seeds)
        by_seed["entropy_change"] = [
            list(map(_subtract_values, values["entropy"], other["entropy"]))
            for values, other in zip(readings, subtracted, strict=True)
        ]
    columns: dict[str, list[Any]] = {}
    for name, rows in by_seed.items():
        means = rows[0] if seeds == [0] else list(map(over_seeds, zip(*rows, strict=True)))
        columns[name] = [mean and mean.value for mean in means]
        columns[f"{name}_error"] = [mean and mean.error for mean in means]
    if reason := next((curve.reason for curve in curves if curve and curve.reason), None):
        columns["reason"] = [reason] * len(betas)
    return columns


def _subtract_values(first: Value | None, second: Value | None) -> Value | None:
    """The error of an anchor that both share cancels, so this overstates it slightly."""
    if first is None or second is None:
        return None
    return Value(first.value - second.value, math.hypot(first.error, second.error))


def thinned_curves(points: Sequence[StoredPoint], names: Sequence[str]) -> list[Curves]:
    """From a dense scan's points, only enough to draw with."""
    places = sorted({(s.point.torus, s.point.beta) for s in points if s.trusted})
    tori = {torus for torus, _ in places}
    each = max(8, _MOST_DRAWN * len(places) // max(1, len(points) * len(tori)))
    kept = {
        place
        for torus in tori
        for place in select_evenly([p for p in places if p[0] == torus], each)
    }
    return build_curves((s for s in points if (s.point.torus, s.point.beta) in kept), names)


def betas_of(curves: Curves, steps: int) -> Floats:
    """Evenly in ln(beta) over all that is reached, with more where a lone point reaches little."""
    patches = next(iter(curves.patches.values()))
    if not patches:
        return np.zeros(0)
    even = np.geomspace(min(p.low for p in patches), max(p.high for p in patches), steps)
    sparse = [p for p in patches if ((p.low <= even) & (even <= p.high)).sum() < 9]
    around = (np.geomspace(p.low, p.high, 11)[1:-1] for p in sparse)
    return np.unique(np.concatenate([even, *around]))


def read_along(curve: Curve, betas: Floats) -> Floats:
    """Its values and their errors, [2, betas]. NaN where no point reaches."""
    readings = (curve.at(beta) if curve.supports(beta) else None for beta in betas.tolist())
    return (
        np.array([(r.value, r.error) if r else (np.nan, np.nan) for r in readings]).reshape(-1, 2).T
    )
