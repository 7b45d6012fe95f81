"""The time allocation and the stop rule, which must treat every analysis alike."""

from dataclasses import replace

import numpy as np
import pytest

from cansweep.analysis.refinement import RefinementStatus, allocate_time
from cansweep.analysis.registry import analyze_series
from cansweep.statistics.curves import Curves
from tests.core.test_boundaries import analyze_gaps, compute_plain_gap
from tests.core.test_kt_analysis import (
    analyze_curves,
    build_flow_curves,
    compute_series_excess,
    plan_refinement,
)
from tests.core.test_transitions import analyze_ising


def analyze_flow(sizes=(8, 16, 32, 64), betas=None, error=1e-3):
    return analyze_curves(
        [
            build_flow_curves(size, 1.3, compute_series_excess(size), betas, error=error)
            for size in sizes
        ]
    )


ANALYZERS = {
    "crossing": lambda: analyze_flow([16], [1.15, 1.22, 1.3]),
    "flow": analyze_flow,
    "gap": lambda: analyze_gaps(compute_plain_gap, (4, 6, 8, 12, 16), 3e-4),
    "ising": analyze_ising,
}


def get_error(result):
    (error,) = (fit.value.error for fit in result.fits.values() if fit.value)
    return error


def add_disorder_seeds(result):
    """Analyse the data of `result` again, as eight disorder seeds that differ by a tiny factor."""

    def scale(patch, factor):
        observables = {
            name: polynomial._replace(coefficients=factor * polynomial.coefficients)
            for name, polynomial in patch.observables.items()
        }
        return replace(patch, observables=observables)

    def repeat(curves):
        patches = {
            seed: [scale(patch, 1 + 1e-7 * seed) for patch in curves.patches[0]]
            for seed in range(1, 9)
        }
        return Curves(curves.geometry, patches)

    boundaries = {
        size: {seams: repeat(curves) for seams, curves in curves_by_seams.items()}
        for size, curves_by_seams in result.inputs.boundaries.items()
    }
    curves = list(map(repeat, result.inputs.curves))
    return analyze_series(replace(result.inputs, curves=curves, boundaries=boundaries))


@pytest.mark.parametrize("name", ANALYZERS)
def test_the_status_and_the_time_follow_the_target(name):
    result = ANALYZERS[name]()
    error = get_error(result)
    reached = plan_refinement(result, 1.01 * error)
    assert reached.status is RefinementStatus.REACHED and not reached.requests
    plans = [plan_refinement(result, factor * error) for factor in (0.999, 0.8)]
    assert [plan.status for plan in plans] == [RefinementStatus.OPEN] * 2
    near, far = (sum(max(0, request.seconds) for request in plan.requests) for plan in plans)
    assert 0 < near < far


@pytest.mark.parametrize("name", ["gap", "ising"])
def test_an_unreachable_target_names_a_larger_size(name):
    result = ANALYZERS[name]()
    plan, largest = plan_refinement(result, 1e-12), result.inputs.curves[-1].size
    assert plan.status is RefinementStatus.NEEDS_LARGER_SIZES and not plan.requests
    assert f"such as {largest.scale_by(2)}" in plan.outcome


def test_an_unreachable_target_is_approached_to_the_error_floor():
    noisy, precise = (plan_refinement(analyze_flow(error=error), 1e-5) for error in (1e-3, 1e-5))
    assert noisy.status is RefinementStatus.OPEN and noisy.requests
    assert "out of reach" in noisy.warning
    assert precise.status is RefinementStatus.NEEDS_LARGER_SIZES and not precise.requests


@pytest.mark.parametrize("name", ANALYZERS)
def test_with_disorder_a_target_needs_seeds_and_no_time(name):
    result = add_disorder_seeds(ANALYZERS[name]())
    plan = plan_refinement(result, 0.95 * get_error(result))
    assert plan.status is RefinementStatus.NEEDS_DISORDER_SEEDS and not plan.requests


def test_the_allocation_is_near_neyman_s_optimum():
    """For a fixed weighted sum, the least total time is (sum of |weight| sqrt(cost) / goal)^2."""

    class WeightedSum:
        response = np.array([1.0, -2.0, 0.5])

        def __init__(self, errors):
            self.errors, self.error = errors, np.linalg.norm(self.response * errors)

        def with_errors(self, errors):
            return WeightedSum(errors)

    costs, goal = np.array([1.0, 4.0, 100.0]), 0.1
    allocation = allocate_time(WeightedSum(np.sqrt(costs)), costs, goal)  # after one second each
    weights = abs(WeightedSum.response) * np.sqrt(costs)
    assert allocation.error <= goal
    assert allocation.seconds + 1 == pytest.approx(weights * weights.sum() / goal**2, rel=0.1)
