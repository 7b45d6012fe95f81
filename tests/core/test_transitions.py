"""The list of transitions, on curves and histograms whose answer is known."""

import json
from dataclasses import replace

import numpy as np
import pytest

from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.coexistence import find_coexistence
from cansweep.analysis.first_order import FirstOrderAnalysis, FirstOrderResult
from cansweep.analysis.prediction import (
    PLAIN_KT,
    TransitionPrediction,
    Z2Order,
    predict_transitions,
)
from cansweep.analysis.refinement import RefinementStatus
from cansweep.analysis.registry import analyze_series
from cansweep.analysis.search import PointProposal, SearchState
from cansweep.analysis.transition import TransitionKind
from cansweep.models.builtin import build_hamiltonian
from cansweep.models.geometry import Size
from cansweep.models.settings import Model
from cansweep.observables.histogram import HISTOGRAM
from cansweep.observables.observable import SampledBlocks
from cansweep.scan.results.documents import ScanResult, SeriesResult
from cansweep.scan.results.estimate import build_estimate
from cansweep.scan.results.text import describe_kt
from cansweep.statistics.curves import Curves
from tests.core.test_kt_analysis import (
    analyze_curves,
    build_flow_curves,
    build_synthetic_curves,
    compute_series_excess,
    plan_refinement,
)

CRITICAL = 1.3
EASY_AXIS = TransitionPrediction(
    no_kt_reason="no KT point.", has_crossings=False, z2_order=Z2Order.AXIS
)


def build_ratio_curves(
    size, nu=1.0, drift=lambda size: 0, error=3e-4, random=None, critical=lambda size: CRITICAL
):
    def curve(level, steepness):
        def of(beta):
            scaled = (beta - critical(size)) * size ** (1 / nu)
            return level + drift(size) + steepness * np.tanh(scaled / 2)

        return build_synthetic_curves(size, [CRITICAL], of, error, random)

    binder, length = curve(0.9, 0.15), curve(0.95, 0.8)
    observables = {
        name: each.patches[0][0].observables["universal_stiffness"]
        for name, each in (("ising_binder", binder), ("ising_correlation_ratio", length))
    }
    return Curves(
        binder.geometry, {0: [replace(binder.patches[0][0], observables=observables, seconds=1.0)]}
    )


def analyze_ising(sizes=(8, 16, 32, 64), prediction=EASY_AXIS, **settings):
    return analyze_series(
        AnalysisInput(prediction, [build_ratio_curves(size, **settings) for size in sizes])
    )


@pytest.mark.parametrize(
    "drift",
    [
        lambda size: 0,
        lambda size: -0.2 / size,
        lambda size: 0.03 * size**-0.3,
        lambda size: size**-1.75,
    ],
)
def test_the_bar_covers_the_transition_whatever_the_corrections(drift):
    estimate = build_estimate(analyze_ising(drift=drift, error=1e-5))
    assert abs(estimate.ising_temperature - 1 / CRITICAL) < 2 * estimate.ising_error < 1e-3
    assert estimate.temperature is None and estimate.ising_order == "axis"


@pytest.mark.parametrize("nu", [0.8, 1.0])
def test_the_exponent_is_fitted(nu):
    estimate = build_estimate(analyze_ising(nu=nu, sizes=(8, 12, 16, 24), error=1e-5))
    assert estimate.ising_exponent == pytest.approx(nu, abs=0.02)


def test_the_statistical_error_covers_the_scatter_of_repeats():
    random = np.random.default_rng(1)
    found = [build_estimate(analyze_ising(random=random)) for _ in range(30)]
    z_scores = [(e.ising_temperature - 1 / CRITICAL) / e.ising_statistical_error for e in found]
    assert 0.5 < np.sqrt(np.mean(np.square(z_scores))) < 1.3


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"sizes": (8, 16)}, "three sizes"),
        ({"nu": 5.0}, "unlike a continuous"),
        ({"prediction": replace(EASY_AXIS, min_side=20)}, "sizes below 20 show only a crossover"),
    ],
)
def test_what_is_no_ising_transition_gets_no_temperature(settings, reason):
    estimate = build_estimate(analyze_ising(**settings))
    assert estimate.ising_temperature is None and reason in estimate.ising_reason


def sample_coexistence(size, beta, tension, random):
    """Two Gaussian phases at -1 and 0, with a floor between them. They meet at CRITICAL - 0.8/N."""
    edges, sites = np.linspace(-2, 1, 257), size**2
    energies = (edges[1:] + edges[:-1]) / 2
    shape = sum(np.exp(-sites * (energies - centre) ** 2) for centre in (-1, 0))
    shape += (
        np.exp(-tension * size) * (abs(energies + 0.5) < 0.5)
        if tension
        else 9 * np.exp(-sites * (energies + 0.5) ** 2 / 40)
    )
    shape *= np.exp(-(beta - CRITICAL + 0.8 / sites) * sites * (energies + 0.5))
    counts = random.multinomial(20_000, shape / shape.sum(), 32) / 20_000
    geometry = build_synthetic_curves(size, [beta], np.log).geometry
    return find_coexistence(
        SampledBlocks({"weight": np.ones(32), HISTOGRAM: counts}, geometry, beta), edges
    )


def analyze_histograms(coexistences):
    return analyze_series(AnalysisInput(PLAIN_KT, [], coexistences=coexistences))


def test_two_peaks_with_a_growing_barrier_are_a_first_order_transition():
    random = np.random.default_rng(1)
    found = [sample_coexistence(size, CRITICAL, 0.15, random) for size in (8, 12, 16)]
    assert [peak.value for peak in found[-1].peaks] == pytest.approx([-1, 0], abs=0.02)
    estimate = build_estimate(analyze_histograms(found))
    assert (
        abs(estimate.first_order_temperature - 1 / CRITICAL) < 3 * estimate.first_order_error < 0.01
    )
    assert "first order" in estimate.reason and len(estimate.energy_peaks) == 3
    beta, width = (
        analyze_histograms(found).get_fit(FirstOrderResult).predict_coexistence(Size(32, 32))
    )
    assert abs(beta - (CRITICAL - 0.8 / 1024)) < width


def test_one_peak_or_a_barrier_that_stays_is_none():
    random = np.random.default_rng(2)
    assert sample_coexistence(8, CRITICAL, 0, random) is None
    steady = [sample_coexistence(size, CRITICAL, 1.5 / size, random) for size in (12, 16, 24)]
    steady = [replace(each, barrier=steady[0].barrier) for each in steady]
    assert analyze_histograms(steady).get_fit(FirstOrderResult).discontinuity is None


def build_document(result):
    """Return the JSON that `kt --json` prints for the `AnalysisResult` `result`."""
    fields = vars(build_estimate(result))
    series = SeriesResult(**fields, label="test", model={}, network="multiscale", channels=0)
    return json.loads(json.dumps(ScanResult("test", False, [series]).as_json()))


def list_labels(document):
    keys = "kind", "name", "order_parameter", "method"
    return [tuple(transition[key] for key in keys) for transition in document["transitions"]]


def build_kt_curves(critical=CRITICAL, sizes=(8, 16, 32)):
    return [build_flow_curves(size, critical, compute_series_excess(size)) for size in sizes]


def test_a_kt_transition_is_listed():
    document = build_document(analyze_curves(build_kt_curves()))
    assert document["transitions"] == [
        {
            "kind": "kt",
            "name": "Kosterlitz-Thouless",
            "order_parameter": None,
            "temperature": pytest.approx(1 / CRITICAL),
            "error": document["error"],
            "method": "rg-flow",
            "roots": [],
            "sensitivities": {},
            "sensitivity_reason": None,
            "coupling_error": None,
        }
    ]


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "Curie"),
        ({"lattice": "honeycomb"}, "Curie"),
        ({"coupling": -1.0}, "Néel"),
        ({"coupling": -1.0, "lattice": "honeycomb"}, "Néel"),
    ],
)
def test_an_easy_axis_transition_is_named_by_its_ground_state(settings, name):
    prediction = predict_transitions(build_hamiltonian(Model("xxz", single_ion=-2.0, **settings)))
    document = build_document(analyze_ising(prediction=prediction))
    assert list_labels(document) == [("ising", name, "axis", "binder")]
    (transition,) = document["transitions"]
    assert transition["temperature"] == pytest.approx(1 / CRITICAL)
    assert transition["error"] == document["ising_error"]


@pytest.mark.parametrize(
    ("kt_beta", "names"),
    [(1.2, ["Kosterlitz-Thouless", "chiral"]), (1.4, ["chiral", "Kosterlitz-Thouless"])],
)
def test_two_transitions_are_listed_hottest_first(kt_beta, names):
    curves = [
        Curves(kt.geometry, {0: kt.patches[0] + build_ratio_curves(kt.size.x).patches[0]})
        for kt in build_kt_curves(kt_beta)
    ]
    document = build_document(
        analyze_curves(curves, TransitionPrediction(z2_order=Z2Order.CHIRALITY))
    )
    assert [transition["name"] for transition in document["transitions"]] == names
    temperatures = [transition["temperature"] for transition in document["transitions"]]
    assert temperatures == pytest.approx([1 / beta for beta in sorted([kt_beta, CRITICAL])])


@pytest.mark.parametrize(("kt_beta", "kinds"), [(1.29, []), (1.0, ["kt"])])
def test_a_first_order_transition_replaces_a_kt_fit_unless_they_are_apart(kt_beta, kinds):
    random = np.random.default_rng(1)
    coexistences = [sample_coexistence(size, CRITICAL, 0.15, random) for size in (8, 12, 16)]
    inputs = AnalysisInput(PLAIN_KT, build_kt_curves(kt_beta), coexistences=coexistences)
    result = analyze_series(inputs)
    document = build_document(result)
    assert [label[0] for label in list_labels(document)] == [*kinds, "first_order"]
    assert document["transitions"][-1]["temperature"] == document["first_order_temperature"]
    if not kinds:
        assert plan_refinement(result, 0.1).status is RefinementStatus.REACHED
        assert plan_refinement(result, 1e-6).status is RefinementStatus.NEEDS_LARGER_SIZES


def test_a_crossing_or_a_model_without_order_lists_no_transition():
    crossing = build_flow_curves(16, CRITICAL, compute_series_excess(16), [1.15, 1.22, 1.3])
    document = build_document(analyze_curves([crossing]))
    assert document["method"] == "crossing" and document["transitions"] == []
    isotropic = predict_transitions(build_hamiltonian(Model("xxz")))
    document = build_document(analyze_ising(prediction=isotropic))
    assert "Mermin" in document["reason"] and document["transitions"] == []


@pytest.mark.parametrize(
    ("nu", "kind"),
    [
        (1, TransitionKind.ISING),
        (0.95, TransitionKind.ISING),  # a small correction to scaling, however significant
        (5 / 6, TransitionKind.UNCLASSIFIED),
        (0.8, TransitionKind.UNCLASSIFIED),
        (2 / 3, TransitionKind.UNCLASSIFIED),
    ],
)
def test_an_exponent_that_excludes_1_keeps_its_temperature_but_is_not_ising(nu, kind):
    document = build_document(analyze_ising(nu=nu, sizes=(8, 12, 16, 24), error=1e-5))
    (transition,) = document["transitions"]
    assert transition["kind"] == kind
    assert transition["temperature"] == pytest.approx(1 / CRITICAL)
    text = describe_kt(ScanResult.from_json(document))
    assert ("Ising transition" in text) == (kind is TransitionKind.ISING)


def test_an_exponent_too_noisy_to_exclude_1_is_ising():
    def add_slope_noise(curves):
        (patch,) = curves.patches[0]
        binder = patch.observables["ising_binder"]
        covariance = binder.covariance.copy()
        covariance[1, 1] = (0.03 * binder.coefficients[1]) ** 2
        observables = patch.observables | {"ising_binder": binder._replace(covariance=covariance)}
        return Curves(curves.geometry, {0: [replace(patch, observables=observables)]})

    curves = [add_slope_noise(build_ratio_curves(size, nu=0.85)) for size in (8, 12, 16)]
    document = build_document(analyze_curves(curves, EASY_AXIS))
    assert document["ising_exponent"] < 0.9 and document["ising_exponent_error"] > 0.06
    assert [label[0] for label in list_labels(document)] == ["ising"]


def test_a_document_loads_with_and_without_its_transitions():
    result = analyze_ising()
    document = build_document(result)
    loaded = ScanResult.from_json(document)
    assert loaded.series[0].transitions == result.transitions
    del document["series"][0]["transitions"]  # as earlier releases wrote it
    (restored,) = ScanResult.from_json(document).series[0].transitions
    assert restored == replace(result.transitions[0], name="Ising")


def test_a_first_order_search_balances_each_size_and_blocks_the_other_searches():
    random = np.random.default_rng(1)
    coexistences = [sample_coexistence(size, CRITICAL, 0.15, random) for size in (8, 12, 16)]
    result = analyze_histograms(coexistences)

    def propose(sizes, busy_sizes=()):
        state = SearchState({Size.of(size): {1.0} for size in sizes}, busy_sizes, 1, 1.0)
        fit = result.get_fit(FirstOrderResult)
        return FirstOrderAnalysis().propose_points(result.inputs, fit, state)

    assert propose([6, 8, 12, 16]) == PointProposal(blocking=True)
    assert propose([8, 32], [Size.of(32)]) == PointProposal(blocking=True)
    size, beta = propose([8, 32]).point
    assert size.x == 32 and beta == pytest.approx(CRITICAL - 0.8 / 32**2, abs=1e-3)


def test_a_false_crossing_of_the_correlation_length_is_covered():
    """The values and slopes are measured ones, for `single_ion: -0.05` with T_c = 0.6762(5)."""
    readings = {
        12: (0.7762, 1.899, 0.7072, 3.54),
        16: (0.8093, 2.703, 0.7017, 6.22),
        24: (0.8379, 4.327, 0.7119, 9.05),
        32: (0.8399, 6.074, 0.7098, 13.38),
    }
    curves = [
        build_synthetic_curves(
            size,
            [1 / 0.6866],
            np.zeros_like,
            error=2e-3,
            ising_binder=lambda beta, r=reading: r[0] + r[1] * (0.6866 - 1 / beta),
            ising_correlation_ratio=lambda beta, r=reading: r[2] + r[3] * (0.6866 - 1 / beta),
        )
        for size, reading in readings.items()
    ]
    estimate = build_estimate(analyze_curves(curves, EASY_AXIS))
    assert abs(estimate.ising_temperature - 0.6762) < 2 * estimate.ising_error < 0.03


def test_a_crossing_at_a_low_cumulant_is_within_its_error_of_the_critical_one():
    def estimate_at_level(level):
        prediction = replace(EASY_AXIS, min_side=8)
        return build_estimate(analyze_ising(prediction=prediction, drift=lambda size: level - 0.9))

    # Along the largest size's curve, which is a fifth further than along its tangent.
    distance = 2 * np.arctanh(0.1 / 0.15) / 64 / CRITICAL**2
    assert estimate_at_level(0.8).ising_error == pytest.approx(distance, rel=0.05)
    assert estimate_at_level(0.91).ising_error < estimate_at_level(0.8).ising_error / 5


def test_a_crossovers_error_above_the_target_asks_for_a_larger_size_and_no_samples():
    result = analyze_ising(prediction=replace(EASY_AXIS, min_side=8), drift=lambda size: -0.1)
    plan = plan_refinement(result, 0.01)
    assert plan.status is RefinementStatus.NEEDS_LARGER_SIZES and not plan.requests
    assert "crossover leaves an error of 0.015" in plan.outcome


def test_sizes_far_from_a_critical_cumulant_give_no_temperature():
    curves = [build_ratio_curves(size, drift=lambda size: -0.08) for size in (8, 10, 12)]
    estimate = build_estimate(analyze_curves(curves, replace(EASY_AXIS, min_side=8)))
    assert not estimate.transitions and "only the crossover" in estimate.ising_reason
