"""Measurement of boundary conditions without a scan, for tests and benchmarks."""

from dataclasses import replace

import numpy as np

from cansweep.analysis.kt.gap_routes import LOG_Z, LogZGap, RatioGap
from cansweep.models.boundary_conditions import ALL_BOUNDARIES, BOUNDARIES
from cansweep.observables.ratios import build_ratio_patch, compute_boundary_ratios
from cansweep.sampling.independent.seam_walk import measure_walk_ratio
from cansweep.statistics.curves import Curves
from tests.core.helpers import PLAIN, build_test_point, measure_with_chains, train_test_network


def train_boundary_networks(size, beta, steps, names=BOUNDARIES, **settings):
    """Return the periodic network under the key "", and one warm-started from it per name."""
    periodic = train_test_network(size, beta, min(steps, 200), **settings)
    others = {
        name: train_test_network(size, beta, steps, periodic, seams=name, **settings)
        for name in names
    }
    return {"": periodic} | others


def build_network_gap(measurements, seconds=None):
    patches = {
        name: measurements[name].patch([LOG_Z], seconds[name] if seconds else 1)
        for name in BOUNDARIES
    }
    geometry = measurements["0_mirror"].geometry
    return LogZGap({name: Curves(geometry, {0: [patch]}) for name, patch in patches.items()})


def measure_boundary_ratios(size, beta, model=PLAIN, batches=1, seed=1, tilt=0):
    return measure_with_chains(
        replace(build_test_point(size, beta, model, ALL_BOUNDARIES), tilt=tilt), batches, seed
    )


def build_chain_gap(measurement, seconds=1.0):
    patch = build_ratio_patch(measurement, seconds)
    return RatioGap({ALL_BOUNDARIES: Curves(measurement.geometry, {0: [patch]})})


def compare_with_boundary_walk(model, size, beta, names, seconds, tilt=0):
    """Yield each of `names` with ln(Z / Z_periodic) from the chains and the expanded ensemble."""
    measurement, point = (
        measure_boundary_ratios(size, beta, model, tilt=tilt),
        build_test_point(size, beta, model),
    )
    for name in names:
        from_chains = measurement.value(np.log(compute_boundary_ratios(measurement)[name][:, 0]))
        yield (
            name,
            from_chains,
            measure_walk_ratio(replace(point, seams=name, tilt=tilt), 1, seconds),
        )
