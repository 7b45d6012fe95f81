"""The survey and the analysis of each change, on curves whose transitions are known."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit

from cansweep.analysis import spin_waves
from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.kt.flow import compute_flow
from cansweep.analysis.prediction import TransitionPrediction
from cansweep.analysis.registry import analyze_series
from cansweep.analysis.search import SearchState
from cansweep.analysis.survey import propose_survey_point
from cansweep.models.candidate_orders import BrokenGroup, CandidateOrder
from cansweep.models.geometry import Size
from cansweep.scan.results.estimate import build_estimate
from tests.core.test_kt_analysis import build_geometry, build_synthetic_curves

AXIS = CandidateOrder("axis", "the order along z", BrokenGroup.Z2, 1, has_net_moment=True)
PLANE = CandidateOrder("plane", "the order in the plane", BrokenGroup.U1, 2)
ZIGZAG = CandidateOrder("zigzag", "the zigzag order", BrokenGroup.OTHER, 3)
NEMATIC = CandidateOrder("nematic", "the nematic order", BrokenGroup.Z3, 2, is_magnetic=False)
SURVEY_BETAS = [1.25**step for step in range(-3, 12)]
SIZES = 8, 12, 16, 24


def build_step(critical, nu=1.0, level=0.9):
    """Return a Binder cumulant of size and beta that rises from 0 to 1, through `level`."""
    offset = np.log(level / (1 - level))
    return lambda size, beta: expit(offset + np.log(beta / critical) * size ** (1 / nu))


def build_prediction(*candidates, **fields):
    return TransitionPrediction(
        no_kt_reason="undecided",
        has_crossings=False,
        is_surveyed=True,
        candidates=candidates,
        **fields,
    )


def analyze_survey(prediction, critical_betas, **observables):
    """Give the smallest size the survey's points, and every size those at `critical_betas`."""
    curves = [
        build_synthetic_curves(
            size,
            [*critical_betas, *(SURVEY_BETAS if size == SIZES[0] else ())],
            np.zeros_like,
            **{name: lambda beta, f=f, size=size: f(size, beta) for name, f in observables.items()},
        )
        for size in SIZES
    ]
    return analyze_series(AnalysisInput(prediction, curves))


def list_transitions(result):
    return [(t.kind, t.name, t.order_parameter, t.temperature) for t in result.transitions]


def test_a_curie_point_and_the_reorientation_below_it_are_both_listed():
    curie, reorientation = build_step(1.1), build_step(4.0, nu=0.5, level=0.4)
    result = analyze_survey(
        build_prediction(PLANE, AXIS),
        [1.1, 4.0],
        order_axis_binder=lambda size, beta: curie(size, beta) - reorientation(size, beta),
        order_plane_binder=build_step(4.0, nu=0.5, level=0.8),
    )
    assert list_transitions(result) == [
        ("ising", "Curie", "axis", pytest.approx(1 / 1.1, rel=2e-3)),
        ("unclassified", "reorientation", "axis", pytest.approx(0.25, rel=2e-3)),
    ]
    estimate = build_estimate(result)
    assert estimate.ising_temperature == result.transitions[0].temperature
    assert not estimate.unresolved


@pytest.mark.parametrize(
    ("group", "nu", "kind"),
    [
        (BrokenGroup.Z3, 5 / 6, "potts3"),
        (BrokenGroup.S4, 2 / 3, "potts4"),
        (BrokenGroup.Z3, 1.0, "unclassified"),
        (BrokenGroup.Z2, 0.7, "unclassified"),
        (BrokenGroup.OTHER, 1.0, "unclassified"),
    ],
)
def test_a_class_needs_its_group_and_its_exponent(group, nu, kind):
    prediction = build_prediction(replace(NEMATIC, group=group))
    result = analyze_survey(prediction, [1.1], order_nematic_binder=build_step(1.1, nu))
    assert list_transitions(result) == [(kind, "nematic", "nematic", pytest.approx(1 / 1.1, 1e-4))]


@pytest.mark.parametrize(("nematic_beta", "names"), [(1.1, ["Néel"]), (1.08, ["nematic", "Néel"])])
def test_orders_that_set_in_together_make_one_transition(nematic_beta, names):
    result = analyze_survey(
        build_prediction(ZIGZAG, NEMATIC),
        [1.1],
        order_zigzag_binder=build_step(1.1),
        order_nematic_binder=build_step(nematic_beta),
    )
    assert [transition.name for transition in result.transitions] == names


def test_an_order_that_another_induces_is_no_transition():
    def compute_induced_binder(size, beta):
        signal = size**2 * np.maximum(0, np.log(beta / 1.1)) / 8
        return signal / (1 + signal)

    result = analyze_survey(
        build_prediction(ZIGZAG, NEMATIC),
        [1.1, 1.3],
        order_zigzag_binder=build_step(1.1),
        order_nematic_binder=compute_induced_binder,
    )
    assert [change.order for change in result.changes] == [ZIGZAG]
    assert len(result.transitions) == 1 and not result.unresolved


def test_a_phase_that_the_smallest_size_hides_is_found_on_the_next():
    curie, reorientation = build_step(1.1), build_step(4.0, nu=0.5, level=0.4)

    def build_curves(size):
        height = 0.8 if size == 8 else 1.0
        return build_synthetic_curves(
            size,
            SURVEY_BETAS,
            np.zeros_like,
            order_axis_binder=lambda beta: height * (curie(size, beta) - reorientation(size, beta)),
            order_plane_binder=lambda beta: reorientation(size, beta),
        )

    inputs = AnalysisInput(build_prediction(PLANE, AXIS), [build_curves(8)])
    state = SearchState({Size.of(8): SURVEY_BETAS, Size.of(12): ()}, (), 1, 1.0)
    all_betas = [state.round_beta(Size.of(8), beta, digits=3) for beta in 1.25 ** np.arange(20)]
    state = replace(state, betas=state.betas | {Size.of(8): all_betas})
    assert propose_survey_point(inputs, state).point[0] == Size.of(12)
    changes = analyze_series(replace(inputs, curves=[build_curves(8), build_curves(12)])).changes
    assert [(c.order, c.is_reorientation) for c in changes] == [(AXIS, False), (AXIS, True)]


def test_a_cumulant_that_rises_ever_colder_with_size_is_unresolved():
    def compute_binder(size, beta):
        return expit(8 * np.log(beta / np.log(size)) + 2)

    result = analyze_survey(
        build_prediction(AXIS), [2.1, 2.5, 2.8], order_axis_binder=compute_binder
    )
    (sentence,) = result.unresolved
    assert not result.transitions and "the order along z sets in" in sentence


@pytest.mark.parametrize(
    ("candidates", "reason"),
    [
        ((), "crossover"),
        ((replace(AXIS, group=BrokenGroup.NONABELIAN),), "Mermin"),
        ((PLANE,), "no order sets in at L=24"),
    ],
)
def test_without_a_breakable_order_that_sets_in_there_is_no_number(candidates, reason):
    result = analyze_survey(
        build_prediction(*candidates),
        [1.1],
        order_axis_binder=build_step(1.1),
        order_plane_binder=lambda size, beta: 0.8 + 0 * beta,
    )
    assert not result.transitions and reason in build_estimate(result).reason


def test_a_kt_point_without_a_twist_comes_from_the_correlation_length():
    action = spin_waves.compute_wave_action(build_geometry(8), None)
    critical_ratio, derivative = spin_waves.compute_correlation_ratio(action)

    def compute_ratio(size, beta):
        excess = compute_flow(np.log(size) + 1.5) + np.log(size) * np.tanh(np.log(beta / 1.1))
        return critical_ratio + derivative * excess

    result = analyze_survey(
        build_prediction(replace(PLANE, group=BrokenGroup.CLOCK), stiffness_shape=(1, 0, 0, 1)),
        [1.1],
        order_plane_binder=build_step(1.1, level=0.982),
        order_plane_correlation_ratio=compute_ratio,
    )
    expected = "kt", "Kosterlitz-Thouless", "plane", pytest.approx(1 / 1.1, rel=2e-3)
    assert list_transitions(result) == [expected]
    assert result.transitions[0].method == "correlation-ratio"
    assert "second KT transition" in result.unresolved[0]  # the number of states is not given


@pytest.mark.parametrize("critical", [0.4, 2.0, 9.0])
def test_the_survey_spans_from_above_the_transition_to_a_fifth_of_it(critical):
    size, betas, binder = Size.of(8), [], build_step(critical)
    while True:
        curves = build_synthetic_curves(
            8, betas, np.zeros_like, order_axis_binder=lambda beta: binder(8, beta)
        )
        result = analyze_series(AnalysisInput(build_prediction(AXIS), [curves]))
        state = SearchState({size: betas}, (), 1, 1.0)
        point, blocking = propose_survey_point(result.inputs, state)
        if point is None:
            break
        betas.append(point[1])
    assert not blocking and min(betas) < 0.8 * critical and 4.5 * critical < max(betas)
    assert len(betas) == len(set(betas)) < 21


@pytest.mark.parametrize(("growth", "is_complete"), [(0.0, True), (0.02, False)])
def test_an_order_that_builds_up_only_on_larger_sizes_extends_the_survey(growth, is_complete):
    plane = build_step(4.0, nu=0.5, level=0.8)

    def build_axis_binder(size, beta):
        return (0.6 + growth * (size - SIZES[0])) * np.exp(-8 * np.log(beta / 3) ** 2)

    prediction = build_prediction(PLANE, AXIS, may_reorient=True)
    inputs = analyze_survey(
        prediction, [3.0], order_axis_binder=build_axis_binder, order_plane_binder=plane
    ).inputs
    betas = {
        curves.size: {patch.beta for patch in curves.list_patches()} for curves in inputs.curves
    }
    first = Size.of(SIZES[0])
    # The first size has every survey point, and each further one is proposed until none is left.
    betas[first] |= {float(f"{1.25**step:.3g}") for step in range(-8, 19)}
    state, proposed = SearchState(betas, set(), 1, 1.0), []
    while point := propose_survey_point(inputs, state).point:
        betas[point[0]].add(point[1])
        proposed.append(point)
    assert {size.x for size, _ in proposed} == (set() if is_complete else set(SIZES[1:]))
    assert all(beta < 1.25**2 * 4.5 for _, beta in proposed)


def test_a_competing_phase_narrower_than_a_step_is_found():
    """The axis orders only from beta = 2.55 to 2.75, between the steps 2.44 and 3.05."""
    plane = build_step(3.5, nu=0.5, level=0.8)

    def compute_axis_binder(size, beta):
        return min(0.99, 0.55 + 0.03 * size) * np.exp(-9 * np.log(beta / 2.64) ** 2)

    betas = {Size.of(size): [] for size in SIZES}
    prediction = build_prediction(PLANE, AXIS, may_reorient=True)
    while True:
        curves = [
            build_synthetic_curves(
                size.x,
                size_betas,
                np.zeros_like,
                order_axis_binder=partial(compute_axis_binder, size.x),
                order_plane_binder=partial(plane, size.x),
            )
            for size, size_betas in betas.items()
            if size_betas
        ]
        inputs = AnalysisInput(prediction, curves)
        if not (point := propose_survey_point(inputs, SearchState(betas, (), 1, 1.0)).point):
            break
        betas[point[0]].append(point[1])
    assert analyze_series(inputs).changes[0].order == AXIS
    assert min(betas[Size.of(12)]) > 1.5  # the paramagnet is not measured again
