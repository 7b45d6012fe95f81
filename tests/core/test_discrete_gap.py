"""The gap of Z2, Z3 and Z4 orders: its measurement, and its fit beside the Binder fit."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

from cansweep.analysis.base import AnalysisInput, DiscreteGapInput
from cansweep.analysis.ising import IsingAnalysis, IsingResult
from cansweep.analysis.refinement import RefinementStatus
from cansweep.analysis.registry import analyze_series
from cansweep.models.gap_symmetry import find_gap_symmetries
from cansweep.models.geometry import Size
from cansweep.models.point import Point
from cansweep.observables.ratios import GAP, compute_discrete_gap
from cansweep.sampling.registry import SAMPLERS
from cansweep.scan.results.estimate import build_estimate
from cansweep.statistics.curves import Curves
from cansweep.statistics.value import Value
from tests.core.gaps import build_gap_point, build_series, measure_gap, measure_root
from tests.core.helpers import assert_agrees, measure_with_chains
from tests.core.test_kt_analysis import build_synthetic_curves
from tests.core.test_transitions import CRITICAL, EASY_AXIS, build_ratio_curves

ISING_STATES = np.array(list(itertools.product((1, -1), repeat=16)), np.int8).reshape(-1, 4, 4)
SIZES = [Size.of(side) for side in (8, 12, 16, 24, 32, 48, 64, 96)]


def sum_twisted_products(values, offset, twist):
    """Sum `values` [samples, L, L] times their neighbours at `offset`, with the signs `twist`."""
    side = values.shape[1]
    factors = [
        np.where((np.arange(side) + d) // side, t, 1) for d, t in zip(offset, twist, strict=True)
    ]
    return (values * np.roll(values, np.negative(offset), (1, 2)) * np.outer(*factors)).sum((1, 2))


def build_exact_ising_gap(coupling_2):
    """Return the gap of the 4 x 4 Ising model as a function of beta, from all its states."""
    bonds = {(1, 0): 1, (0, 1): 1, (1, 1): coupling_2, (1, -1): coupling_2}
    levels = [
        np.unique(
            sum(j * sum_twisted_products(ISING_STATES, d, twist) for d, j in bonds.items()),
            return_counts=True,
        )
        for twist in itertools.product((1, -1), repeat=2)
    ]

    def compute_gap(beta):
        z = [counts @ np.exp(beta * values) for values, counts in levels]
        return sum(z) / z[0] - 2

    return compute_gap


@pytest.mark.parametrize(
    ("model", "root"),
    [
        ({"name": "ising", "coupling_2": 1}, 5.2539258),
        ({"name": "ising", "coupling": -1, "lattice": "honeycomb"}, 1.5186514),
        ({"name": "clock", "q": 3, "lattice": "triangular"}, 2.3773873),
        ({"name": "clock", "q": 4}, 1.1345927),
    ],
)
def test_discrete_spins_give_the_exact_root_on_a_small_torus(model, root):
    measured = measure_root(build_gap_point(model, 4, 1.01 * root), 4)
    assert_agrees(measured, Value(root, 0), 1e-3 * root)
    assert abs(measured.sigmas_from(Value(1.01 * root, 0))) > 4


@pytest.mark.parametrize(
    ("model", "scale"), [({"name": "ising"}, 1), ({"name": "clock", "q": 4}, 2)]
)
def test_a_frustrated_gap_and_its_reweighting_agree_with_enumeration(model, scale):
    compute_gap = build_exact_ising_gap(-0.2)
    beta = scale * brentq(compute_gap, 0.3, 1)
    gap = measure_gap(build_gap_point(model | {"coupling_2": -0.2}, 4, 1 / beta), 4)
    for factor in (0.92, 1, 1.08):
        reading = gap.at(factor * beta)
        expected = Value(compute_gap(factor * beta / scale), 0)
        assert_agrees(Value(reading.value, reading.error), expected, 0.01)


def test_frustrated_bonds_need_the_twisted_replicas():
    point = build_gap_point({"name": "ising", "coupling_2": -0.2}, 4, 1.6)
    measurement = measure_with_chains(point, 2)
    periodic = {k: v for k, v in measurement.blocks.items() if "_in_" not in k}
    periodic_only = type(measurement)(periodic, measurement.geometry, point.beta)
    gap = periodic_only.get_central_value(compute_discrete_gap(periodic_only, 2))
    assert abs(gap.sigmas_from(Value(build_exact_ising_gap(-0.2)(point.beta), 0))) > 4


@pytest.mark.parametrize(
    ("model", "size", "root"),
    [  # from an independent scalar chain that visits all four boundary conditions
        ({"name": "xxz", "single_ion": -0.5}, 4, Value(0.85643, 0.00017)),
        ({"name": "heisenberg", "single_ion": {"xx": -0.5}}, 4, Value(0.85643, 0.00017)),
    ],
)
def test_three_component_spins_give_the_reference_root(model, size, root):
    assert_agrees(measure_root(build_gap_point(model, size, 0.85), 4), root, 6e-4)


def sample_gap_uniformly(point, signs):
    """Return the gap at `point` from random spins, where a twist gives their components `signs`."""
    graph, twists = point.graph, np.array(list(itertools.product((0, 1), repeat=2)))
    spins = np.random.default_rng(1).standard_normal((point.sites, 3, 300_000), np.float32)
    spins /= np.sqrt(np.square(spins).sum(1, keepdims=True))
    energies = np.tile(graph.site_tensors[0].diagonal() @ np.square(spins).sum(0), (4, 1))
    for kind, cell in np.ndindex(graph.present.shape):
        start, end = spins[graph.lattice.bonds[kind, cell]]
        factors = np.float32(signs) ** (twists @ graph.lattice.crossings[kind, cell] % 2)[:, None]
        energies -= factors @ (np.float32(graph.exchange_tensors[kind].T) @ start * end)
        energies -= graph.biquadratic_couplings[kind] * (factors @ (start * end)) ** 2
    weights = np.exp(-point.beta * energies)
    total, periodic = weights.sum(0), weights[0]
    ratio = total.mean() / periodic.mean()
    return Value(ratio - 2, (total - ratio * periodic).std() / periodic.mean() / len(total) ** 0.5)


@pytest.mark.parametrize(
    ("terms", "signs", "uses_ladder"),
    [
        ({"biquadratic": 0.6}, (-1, 1, 1), False),
        ({"biquadratic": 0.3, "dmi": 0.2}, (-1, -1, -1), True),
        ({"coupling_2": -0.1}, (-1, 1, 1), True),
    ],
)
def test_twisted_replicas_give_the_gap_of_uniform_sampling(terms, signs, uses_ladder):
    model = {"name": "heisenberg", "single_ion": {"xx": -0.5, "zz": 0.2}} | terms
    point = build_gap_point(model, 3, 2.0)
    assert point.gap_symmetry.uses_ladder == uses_ladder
    hotter = replace(point, beta=0.9 * point.beta)
    reading, expected = (
        measure_gap(point, 4).at(hotter.beta),
        sample_gap_uniformly(hotter, signs),
    )
    assert_agrees(Value(reading.value, reading.error), expected, 0.02)
    assert expected.error < (2 - expected.value) / 8  # 2 is the gap without any bond


def test_chains_that_are_frozen_in_equivalent_states_are_trusted():
    point = Point(build_series({"name": "clock", "q": 3}), 8, 5.0)
    measurement = measure_with_chains(point)
    assert SAMPLERS["chain"].assess_convergence(measurement).trusted
    assert measurement["energy"].value == pytest.approx(-2)


@pytest.mark.parametrize(
    "model",
    [
        {"name": "xy"},
        {"name": "xxz", "single_ion": 0.5},
        {"name": "xxz", "single_ion": -0.3, "coupling": -1, "field": {"z": 0.1}},
        {"name": "ising", "dilution": 0.1},
        {"name": "villain_clock", "q": 4},
    ],
)
def test_orders_without_a_valid_cluster_symmetry_have_no_gap(model):
    assert find_gap_symmetries(build_series(model).hamiltonian) == {}


def build_gap_curves(size, compute_offset, error, critical):
    def compute_gap(beta):
        return compute_offset(size.x) - np.tanh(1.2 * size.x * np.log(beta / critical))

    curves = build_synthetic_curves(size.x, [CRITICAL], compute_gap, error, None)
    (patch,) = curves.patches[0]
    observables = {GAP: patch.observables["universal_stiffness"]}
    return Curves(curves.geometry, {0: [replace(patch, observables=observables, seconds=1.0)]})


def analyze_gaps(
    size_count, compute_offset=lambda side: 0, error=1e-4, critical=CRITICAL, **fields
):
    """Analyse gaps on the first `size_count` of `SIZES`, and Binder ratios on the first four."""
    curves = [build_gap_curves(s, compute_offset, error, critical) for s in SIZES[:size_count]]
    periodic = [build_ratio_curves(size.x) for size in SIZES[:4]]
    gaps = {"axis": DiscreteGapInput("z2_axis", curves, SIZES)}
    return analyze_series(AnalysisInput(EASY_AXIS, periodic, discrete_gaps=gaps, **fields))


def plan_refinement(result, target_error):
    return IsingAnalysis().plan_refinement(result.inputs, result.get_fit(IsingResult), target_error)


@pytest.mark.parametrize(
    "compute_offset",
    [
        lambda side: 0,
        lambda side: 40 / side**3,
        lambda side: 3 / side**2,
        lambda side: np.exp(-side / 3),
        lambda side: np.exp(-side / 6),
        lambda side: 2 * np.exp(-side / 4) - 30 / side**3,
    ],
)
def test_the_error_covers_a_crossover_of_any_shape(compute_offset):
    estimate = build_estimate(analyze_gaps(7, compute_offset))
    (transition,) = estimate.transitions
    assert transition.method == "boundaries" and len(transition.roots) == 7
    assert abs(transition.temperature - 1 / CRITICAL) < 2.5 * transition.error < 5e-5
    assert [check.method for check in estimate.ising_checks] == ["binder"]


def test_estimates_that_disagree_give_no_temperature():
    result = analyze_gaps(4, critical=1.01 * CRITICAL)
    estimate = build_estimate(result)
    assert not estimate.transitions and estimate.ising_temperature is None
    assert "disagree" in estimate.ising_reason and not plan_refinement(result, 1e-6).requests


def test_without_gap_points_the_binder_fit_is_reported_and_three_are_requested():
    result = analyze_gaps(0)
    assert [(t.method, t.roots) for t in result.transitions] == [("binder", [])]
    requests = plan_refinement(result, None).requests
    assert [(r.size, r.seams) for r in requests] == [(size, "z2_axis") for size in SIZES[:3]]
    assert not analyze_gaps(0, estimator="boundaries").transitions
    assert [t.method for t in analyze_gaps(4, estimator="helicity").transitions] == ["binder"]


def test_unsettled_roots_get_a_larger_size_only_if_the_target_needs_it():
    result = analyze_gaps(4, lambda side: 8 / side**1.5)
    assert [transition.method for transition in result.transitions] == ["binder"]
    assert [request.size for request in plan_refinement(result, 1e-6).requests] == [SIZES[4]]
    assert plan_refinement(result, 0.1).status is RefinementStatus.REACHED


@pytest.mark.parametrize(("error", "seams"), [(1e-3, "z2_axis"), (0.1, "")])
def test_the_cheaper_method_is_refined(error, seams):
    result = analyze_gaps(4, error=error)
    plan = plan_refinement(result, 0.95 * result.transitions[0].error)
    assert {request.seams for request in plan.requests} == {seams}


def test_a_ladder_is_started_only_for_a_target_far_below_the_binder_error():
    inputs = analyze_gaps(0).inputs
    gaps = {"axis": inputs.discrete_gaps["axis"]._replace(uses_ladder=True)}
    result = analyze_series(replace(inputs, discrete_gaps=gaps))
    for divisor, seams in ((1.1, ""), (10, "z2_axis")):
        plan = plan_refinement(result, result.transitions[0].error / divisor)
        assert {request.seams for request in plan.requests} == {seams}


def analyze_crossover(size_count, compute_offset, uses_ladder=False, **fields):
    """Analyse gaps of `size_count` sizes, beside Binder ratios that are parallel."""
    sizes = SIZES[2:5]
    curves = [build_gap_curves(s, compute_offset, 0.01, CRITICAL) for s in sizes[:size_count]]
    periodic = []
    for size in sizes:

        def compute_binder(beta, side=size.x):
            return 0.89 - 20 / side**2 + 0.03 * np.tanh(16 * np.log(beta / CRITICAL))

        (patch,) = build_synthetic_curves(size.x, [CRITICAL], compute_binder, 1e-4, None).patches[0]
        observables = {"ising_binder": patch.observables["universal_stiffness"]}
        geometry = build_ratio_curves(size.x).geometry
        periodic.append(Curves(geometry, {0: [replace(patch, observables=observables)]}))
    gaps = {"axis": DiscreteGapInput("z2_axis", curves, SIZES, uses_ladder)}
    prediction = replace(EASY_AXIS, min_side=12)
    return analyze_series(AnalysisInput(prediction, periodic, discrete_gaps=gaps, **fields))


@pytest.mark.parametrize("power", [1.5, 2, 3, 4])
def test_an_easy_axis_needs_no_binder_crossing_and_its_error_covers_the_crossover(power):
    result = analyze_crossover(3, lambda side: 0.3 * (16 / side) ** power)
    (transition,) = result.transitions
    assert result.get_fit(IsingResult).binder_value is None and transition.kind == "ising"
    assert abs(transition.temperature - 1 / CRITICAL) < 2 * transition.error < 0.01 / CRITICAL
    assert abs(transition.roots[0].temperature - 1 / CRITICAL) > 4 * transition.error


@pytest.mark.parametrize(("distance", "has_estimate"), [(0.3, True), (2.5, False)])
def test_a_crossovers_gaps_follow_their_tangents_only_for_a_short_rise(distance, has_estimate):
    inputs = analyze_crossover(3, lambda side: 0.3 * (16 / side) ** 3).inputs
    *smaller, largest = inputs.discrete_gaps["axis"].curves
    (patch,) = largest.patches[0]
    low = CRITICAL * np.exp(distance / (1.2 * largest.size.x))  # where the gap is -tanh(distance)
    shortened = replace(patch, low=low, high=max(patch.high, 1.001 * low))
    curves = [*smaller, Curves(largest.geometry, {0: [shortened]})]
    gaps = {"axis": inputs.discrete_gaps["axis"]._replace(curves=curves)}
    transitions = analyze_series(replace(inputs, discrete_gaps=gaps)).transitions
    assert bool(transitions) == has_estimate
    for transition in transitions:
        assert abs(transition.temperature - 1 / CRITICAL) < 2 * transition.error < 0.02 / CRITICAL


def test_a_crossovers_error_counts_the_step_between_its_last_two_roots():
    offsets = {16: 0.3, 24: 0.15, 32: 0.07}
    (transition,) = analyze_crossover(3, offsets.get).transitions
    *_, previous, last = (root.temperature for root in transition.roots)
    assert transition.error > abs(last - previous) / 2


def test_only_a_loose_target_starts_the_gap_without_a_binder_crossing():
    loose = analyze_crossover(0, None, has_loose_target=True)
    assert [request.size for request in plan_refinement(loose, 0.01).requests] == SIZES[2:5]
    assert not plan_refinement(analyze_crossover(0, None), 1e-4).requests


def test_a_frustrated_or_distant_gap_does_not_stand_alone():
    assert not analyze_crossover(3, lambda side: 0, uses_ladder=True).transitions
    assert not analyze_crossover(3, lambda side: 0.9 * (16 / side) ** 0.5).transitions


def test_a_size_whose_points_miss_the_root_is_measured_again_there():
    inputs = analyze_gaps(3).inputs
    *covering, largest = inputs.discrete_gaps["axis"].curves
    (patch,) = largest.patches[0]
    distant = replace(patch, beta=2 * patch.beta, low=2 * patch.low, high=2 * patch.high)
    curves = [*covering, Curves(largest.geometry, {0: [distant]})]
    gaps = {"axis": inputs.discrete_gaps["axis"]._replace(curves=curves)}
    (request,) = plan_refinement(analyze_series(replace(inputs, discrete_gaps=gaps)), 1e-6).requests
    assert request.size == largest.size and request.beta == pytest.approx(CRITICAL)


def test_a_crossovers_gap_that_is_too_cold_is_measured_again_at_a_higher_temperature():
    """Its first point is on the gap's plateau at -1, where the tangent gives no root."""
    result = analyze_crossover(1, lambda side: 0, has_loose_target=True)
    (curves,) = result.inputs.discrete_gaps["axis"].curves
    cold = build_gap_curves(curves.size, lambda side: 0, 0.01, 0.8 * CRITICAL)
    gaps = {"axis": result.inputs.discrete_gaps["axis"]._replace(curves=[cold])}
    result = analyze_series(replace(result.inputs, discrete_gaps=gaps))
    (request,) = plan_refinement(result, 0.01).requests
    assert request.size == curves.size and 0.8 * CRITICAL < request.beta < 0.92 * CRITICAL
