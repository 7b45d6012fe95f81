"""Where `sampler: auto` trains a network, if the config asks for none."""

import pytest

import cansweep
from cansweep.scan.config.cost import STARTUP_SECONDS
from cansweep.scan.config.expected_work import forecast_core_seconds, list_expected_points
from cansweep.scan.config.loading import validate_config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.results.scan import Scan
from cansweep.statistics.value import Value
from tests.core.helpers import assert_agrees
from tests.reference.ising import compute_exact_values

XY_GRID = {"sizes": [8, 16, 32], "betas": [0.9, 1.0, 1.1, 1.2]}
MAGNET_GRID = {
    "model": {"name": "heisenberg", "single_ion": -0.5},
    "sizes": [8, 16, 32, 64],
    "temperatures": {"start": 0.6, "stop": 1.3, "count": 15},
}


def list_trained_points(settings):
    config = validate_config(settings)
    points = (point for series in config.series for point in list_expected_points(config, series))
    return [(p.torus.x, round(p.beta, 3)) for p in points if config.samplers_for(p)[0] == "network"]


@pytest.mark.parametrize(
    "settings",
    [
        XY_GRID,
        XY_GRID | {"model": "villain"},
        XY_GRID | {"model": {"anisotropy": [0.5, 0.75, 1.0]}},
        XY_GRID | {"sizes": [4, 8, 32], "model": {"dilution": 0.1, "disorder_seeds": 8}},
        MAGNET_GRID,
        {"target_error": 1e-3},
        {"target_error": 2e-5},
    ],
)
def test_networks_at_most_double_the_forecast(settings):
    automatic, chains = (
        STARTUP_SECONDS + forecast_core_seconds(validate_config(settings | change)).expected
        for change in ({}, {"sampler": "chain"})
    )
    assert chains < automatic <= 2 * chains


def test_the_hottest_points_of_the_smallest_sizes_come_first():
    assert list_trained_points(XY_GRID) == [(8, 0.9), (16, 0.9)]
    assert list_trained_points(MAGNET_GRID) == [(8, 0.769), (16, 0.769)]


def test_a_longer_scan_trains_more_sizes():
    loose, tight = (list_trained_points({"target_error": error}) for error in (1e-3, 2e-5))
    assert max(loose)[0] < max(tight)[0]


def test_a_magnet_is_not_trained_in_its_ordered_phase_or_in_a_search():
    assert not list_trained_points(MAGNET_GRID | {"temperatures": [0.3, 0.4, 0.5]})
    assert not list_trained_points({"model": MAGNET_GRID["model"], "target_error": 1e-5})


@pytest.mark.parametrize("section", [{"training": {"steps": 500}}, {"network": {"channels": 2}}])
def test_a_section_for_the_network_overrides_the_budget(section):
    assert len(list_trained_points(XY_GRID | section)) == 12


def test_a_series_has_the_same_budget_in_its_own_config():
    config = validate_config(XY_GRID | {"model": {"anisotropy": [0.5, 0.75, 1.0]}})
    for point in config.points:
        assert config.select_series(point.series).samplers_for(point) == config.samplers_for(point)


def test_configs_with_cached_budgets_compare_equal():
    first, second = (validate_config(XY_GRID) for _ in range(2))
    for config in (first, second):
        config.samplers_for(config.points[0])
    assert first == second


def test_train_has_no_budget(tmp_path):
    assert not list_trained_points({"sizes": 32, "betas": 1.0})
    cansweep.train(32, 1.0, tmp_path, time_limit="1s")
    config = Scan(tmp_path).config
    assert config.samplers_for(config.points[0]) == ("network", "chain")


def test_a_default_scan_gives_the_exact_ising_free_energy(tmp_path):
    config = validate_config({"model": "ising", "sizes": 4, "temperatures": [2.0, 2.4, 3.0]})
    rows = run_inline(config, tmp_path).rows()
    assert [row["sampler"] for row in rows] == ["network", "chain", "chain"]
    for row in rows:
        exact = compute_exact_values(row["beta"], 0)
        assert_agrees(Value(row["log_z"], row["log_z_error"]), Value(exact["log_z"], 0.0), 0.01)
