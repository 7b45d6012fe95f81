"""Whole searches of models whose transitions the survey decides."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cansweep.analysis.base import AnalysisInput, FitResult
from cansweep.analysis.prediction import predict_transitions
from cansweep.analysis.refinement import MeasurementRequest, RefinementPlan
from cansweep.analysis.registry import AnalysisResult
from cansweep.models.point import Point
from cansweep.report.methods import methods
from cansweep.report.references import References
from cansweep.scan.config.loading import validate_config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.planner.sizes import find_larger_point
from cansweep.statistics.value import Value

FEPS3 = {
    "name": "heisenberg",
    "lattice": "honeycomb",
    "unit": "meV",
    "coupling": 11.68,
    "coupling_2": -0.32,
    "coupling_3": -7.68,
    "single_ion": -10.64,
}


def run_scan(directory, model, **settings):
    return run_inline(validate_config({"model": model, **settings}), directory, notify=len)


def build_rotated_model(rotation_vector, field):
    """Return an easy axis in the transverse `field`, with all spin axes rotated."""
    rotation = Rotation.from_rotvec(rotation_vector).as_matrix()
    tensor = (rotation @ np.diag([1.0, 0.8, 2.0]) @ rotation.T).round(8).tolist()
    return {
        "name": "heisenberg",
        "bonds": [
            {"from": 0, "to": 0, "cell": cell, "tensor": tensor} for cell in ([1, 0], [0, 1])
        ],
        "field": dict(zip("xyz", (rotation @ [field, 0, 0]).round(8).tolist(), strict=True)),
    }


def test_rotating_the_tensors_and_the_field_changes_no_transition(tmp_path):
    def find_curie_point(name, *arguments):
        scan = run_scan(tmp_path / name, build_rotated_model(*arguments), sizes=[4, 6, 8])
        (estimate,) = scan.series_estimates.values()
        (transition,) = estimate.transitions
        temperatures = [point.temperature for point in scan.stored]
        assert min(temperatures) < transition.temperature / 4.9 < max(temperatures) / 6
        assert (transition.kind, transition.name) == ("ising", "Curie") and transition.error < 0.02
        return transition.value

    plain = find_curie_point("plain", [0, 0, 0], 1.0)
    assert abs(find_curie_point("rotated", [0.3, -0.8, 0.5], 1.0).sigmas_from(plain)) < 4
    assert plain.sigmas_from(Value(1.7673, 0.0005)) < -4  # the same easy axis with no field


def test_a_field_along_the_easy_axis_gives_a_crossover_and_no_number(tmp_path):
    model = {"name": "xxz", "single_ion": -0.5, "field": {"z": 0.1}}
    scan = run_scan(tmp_path, model, target_error="1%")
    (estimate,) = scan.series_estimates.values()
    assert not estimate.transitions and "crossover" in estimate.reason and not scan.partial


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_order_that_is_zero_in_a_saturating_field_does_not_set_in(tmp_path):
    """The staggered sum of aligned spins is 0 at L=8, and a rounding error at L=6."""
    model = {"name": "ising", "coupling": -1, "field": {"x": 5}}
    settings = {"sizes": [6, 8], "temperatures": [0.05, 1], "measurement": {"helicity_error": 1.0}}
    scan = run_scan(tmp_path, model, **settings)
    (estimate,) = scan.result().series
    assert not estimate.changing_orders and estimate.reason.startswith("no order sets in")
    assert [row["order_axis_binder"] is None for row in scan.rows()] == [False, True] * 2


def test_a_cold_zigzag_loses_its_domain_walls_in_the_first_attempt(tmp_path):
    scan = run_scan(
        tmp_path, FEPS3, sizes=[16], temperatures=[18], measurement={"helicity_error": 1.0}
    )
    (stored,) = scan.stored.values()
    assert stored.trusted and len(stored.record.attempts) == 1
    assert stored.load_measurement()["order_zigzag"].value == pytest.approx(0.97, abs=0.02)


def test_a_cold_frustrated_ferromagnet_loses_its_skyrmions_within_a_few_stages(tmp_path):
    model = {"name": "xxz", "lattice": "triangular", "zz": 1.01}
    model |= {"coupling_2": 0.07, "coupling_3": -0.27}
    settings = {"sizes": [24], "temperatures": [0.12], "measurement": {"helicity_error": 1.0}}
    (stored,) = run_scan(tmp_path, model, **settings).stored.values()
    assert stored.trusted and len(stored.record.attempts) == 1
    assert stored.attempt.winner.step <= 2048


@pytest.mark.parametrize(("seconds", "expected_size"), [(1, None), (20, 24)])
def test_a_loose_target_adds_a_size_once_a_small_one_has_had_much_time(seconds, expected_size):
    model = {"name": "xxz", "lattice": "honeycomb", "single_ion": -0.03}
    config = validate_config({"model": model, "target_error": "1%"})
    (series,) = config.series
    points = [
        SimpleNamespace(
            point=Point.on(series, size, 3.0),
            measuring_seconds=seconds if index == 0 else 1,
            is_settled=lambda _: True,
        )
        for index, size in enumerate(config.first_tori(series))
    ]
    inputs = AnalysisInput(predict_transitions(series.hamiltonian), [], has_loose_target=True)
    leaf = AnalysisResult(inputs, {"binder": FitResult(beta=3.0)})
    plans = [RefinementPlan([MeasurementRequest(points[0].point.torus, 3.0, 2.0)])]
    point = find_larger_point(config, series, points, leaf, plans)
    assert (point and point.size) == expected_size


def test_a_weak_easy_plane_reaches_one_percent_on_three_sizes_and_reports_its_law(tmp_path):
    scan = run_scan(tmp_path, {"name": "xxz", "single_ion": 0.055}, target_error="1%")
    ((series, estimate),) = scan.series_estimates.items()
    assert abs(estimate.value.sigmas_from(Value(0.5857, 0.0004))) < 4  # from the gap
    assert estimate.error < 0.01 * estimate.temperature
    assert {point.size for point in scan.stored} == {12, 16, 24}
    (result,) = scan.result().series
    assert "3.02 cells fixed C" in methods(scan, series, result, References())
