"""The flow of a weak easy plane, on measured excesses and on synthetic curves."""

from dataclasses import replace

import numpy as np
import pytest

from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.kt.analysis import KtAnalysis, KtResult
from cansweep.analysis.kt.easy_plane import EasyPlaneFit, compute_critical_excess
from cansweep.analysis.prediction import TransitionPrediction, predict_transitions
from cansweep.analysis.refinement import RefinementStatus
from cansweep.analysis.registry import analyze_series
from cansweep.analysis.search import SearchState
from cansweep.models.builtin import build_hamiltonian
from cansweep.models.geometry import Size
from cansweep.models.settings import Model
from tests.core.test_kt_analysis import build_flow_curves, plan_refinement

CRITICAL = 1.8
# x by size at the T_KT of the gap, for the square lattice with the anisotropy length of each key.
MEASURED_EXCESSES = {
    3.02: {12: 0.202, 16: 0.196, 24: 0.176},
    5.0: {16: 0.177, 24: 0.189, 32: 0.177},
    10.0: {48: 0.171, 64: 0.166, 96: 0.153},
    20.0: {64: 0.162, 96: 0.195, 128: 0.178},
}


def build_inputs(length, excesses, betas=(CRITICAL,), error=0.003, **fields):
    curves = [
        build_flow_curves(size, CRITICAL, excess, list(betas), error=error)
        for size, excess in excesses.items()
    ]
    prediction = TransitionPrediction(min_side=3 * length, has_weak_easy_plane=True)
    return AnalysisInput(prediction, curves, **fields)


def compute_law(length, sizes):
    return dict(zip(sizes, compute_critical_excess(np.array(sizes, float), length), strict=True))


@pytest.mark.parametrize("length", MEASURED_EXCESSES)
def test_three_sizes_in_the_crossover_give_the_gaps_temperature_within_one_percent(length):
    betas = [CRITICAL * factor for factor in (0.99, 1, 1.01)]
    (transition,) = analyze_series(
        build_inputs(length, MEASURED_EXCESSES[length], betas)
    ).transitions
    assert abs(transition.temperature - 1 / CRITICAL) < 1.5 * transition.error
    assert 0.004 < transition.error * CRITICAL < 0.01


def test_points_at_the_crossing_send_the_search_to_the_transition():
    """A free constant fits them with no flow at all, which would keep the search there."""
    inputs = build_inputs(20, MEASURED_EXCESSES[20], [0.955 * CRITICAL])
    result = analyze_series(inputs).get_fit(KtResult)
    assert result.value is None and result.beta == pytest.approx(CRITICAL, rel=0.015)


@pytest.mark.parametrize(("is_loose", "beta_ratio"), [(True, 1.0), (False, 0.933)])
def test_a_loose_search_skips_the_crossings(is_loose, beta_ratio):
    inputs = build_inputs(5, compute_law(5, [16]), [0.97 * CRITICAL], has_loose_target=is_loose)
    inputs = replace(inputs, sizes=[Size.of(16), Size.of(24)])
    state = SearchState({Size.of(16): {0.97 * CRITICAL}, Size.of(24): set()}, (), 1, 1.0)
    result = analyze_series(inputs).get_fit(KtResult)
    size, beta = KtAnalysis().propose_points(inputs, result, state).point
    assert size.x == 24 and beta == pytest.approx(beta_ratio * CRITICAL, rel=0.005)


def test_a_binder_ratio_far_below_the_crossovers_withholds_the_estimate():
    for binder, has_estimate in ((0.93, True), (0.75, False)):
        excesses = MEASURED_EXCESSES[5]
        curves = [build_flow_curves(L, CRITICAL, x, binder=binder) for L, x in excesses.items()]
        inputs = replace(build_inputs(5, excesses), curves=curves)
        assert bool(analyze_series(inputs).transitions) == has_estimate


def test_precise_sizes_beyond_the_crossover_get_a_smaller_error_than_the_law_allows():
    inputs = build_inputs(1, compute_law(1, [16, 32, 64, 128]), error=1e-5)
    result = analyze_series(inputs).get_fit(KtResult).helicity
    assert not isinstance(result.fit, EasyPlaneFit) and result.value.error * CRITICAL < 0.002


@pytest.mark.parametrize(("target", "is_reached"), [(0.01, True), (0.003, False)])
def test_a_target_below_the_laws_error_adds_sizes_for_the_gap(target, is_reached):
    sizes = [Size.of(side) for side in (16, 24, 32)]
    fields = {"automatic_sizes": True, "has_loose_target": True, "boundary_sizes": sizes}
    result = analyze_series(build_inputs(5, MEASURED_EXCESSES[5], **fields))
    plan = plan_refinement(result, target / CRITICAL)
    expected = RefinementStatus.REACHED if is_reached else RefinementStatus.NEEDS_LARGER_SIZES
    assert plan.status is expected and not plan.requests


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"single_ion": 0.05}, True),
        ({"zz": 0.98, "lattice": "honeycomb", "coupling": -1.0}, True),
        ({"zz": 0.0}, False),
        ({"single_ion": -0.05}, False),
        ({"single_ion": 0.05, "dilution": 0.1}, False),
        ({"single_ion": 0.4, "zz": 1.19}, False),
    ],
)
def test_the_law_applies_only_where_the_anisotropy_gives_the_one_length(keys, expected):
    hamiltonian = build_hamiltonian(Model("heisenberg", **keys))
    assert predict_transitions(hamiltonian).has_weak_easy_plane == expected
