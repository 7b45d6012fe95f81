"""A series' estimate depends on its stored points and its estimator, and on no later config."""

import shutil

import pytest

from cansweep.scan.config.loading import validate_config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.results.scan import Scan

SETTINGS = {"sizes": [4, 6, 8, 12], "betas": [1.1], "sampler": "chain"}


def run_scan(directory, **changes):
    return run_inline(validate_config(SETTINGS | changes), directory)


def get_estimate(scan, anisotropy=1):
    (series,) = (series for series in scan.series if series.model.anisotropy == anisotropy)
    estimate = scan.series_estimates[series]
    return estimate.method, estimate.temperature, estimate.error, estimate.sizes


@pytest.fixture(scope="module")
def helicity_scan(tmp_path_factory):
    """A finished scan without boundary points."""
    return run_scan(tmp_path_factory.mktemp("helicity"), estimator="helicity").folder.path


@pytest.fixture(scope="module")
def boundary_scan(helicity_scan, tmp_path_factory):
    directory = shutil.copytree(helicity_scan, tmp_path_factory.mktemp("boundaries") / "scan")
    return run_scan(directory).folder.path


pytestmark = pytest.mark.xdist_group("stored_estimates")


@pytest.mark.parametrize(
    "changes",
    [
        {"sizes": [6]},
        {"sizes": [6], "tilt": False},
        {"sizes": [6], "sampler": "network"},
        {"sizes": [4], "model": {"anisotropy": 0.8}},
        {"sizes": [4], "model": {"anisotropy": 0.8}, "estimator": "helicity"},
        {"sizes": [4], "model": {"anisotropy": [1, 0.8]}},
    ],
)
def test_a_later_config_leaves_the_estimate_unchanged(boundary_scan, tmp_path, changes):
    expected = get_estimate(Scan(boundary_scan))
    assert expected[0] == "boundaries"
    scan = run_scan(shutil.copytree(boundary_scan, tmp_path / "scan"), **changes)
    assert get_estimate(scan) == expected and not scan.unfinished


def test_a_series_keeps_the_estimator_of_its_own_latest_run(boundary_scan, tmp_path):
    directory = shutil.copytree(boundary_scan, tmp_path / "scan")
    expected = get_estimate(run_scan(directory, estimator="helicity"))
    assert expected[0] == "rg-flow"
    assert get_estimate(run_scan(directory, sizes=[4], model={"anisotropy": 0.8})) == expected


def test_tilted_and_straight_tori_give_one_estimate_under_either_config(boundary_scan, tmp_path):
    directory = shutil.copytree(boundary_scan, tmp_path / "scan")
    with_straight_config = get_estimate(run_scan(directory, tilt=False))
    assert get_estimate(run_scan(directory)) == with_straight_config
    assert with_straight_config[2] <= get_estimate(Scan(boundary_scan))[2]


def test_fewer_sizes_with_a_smaller_target_refine_the_reported_estimate(boundary_scan, tmp_path):
    _, _, error, sizes = get_estimate(Scan(boundary_scan))
    directory = shutil.copytree(boundary_scan, tmp_path / "scan")
    scan = run_scan(directory, sizes=[6], target_error=0.9 * error)
    method, _, refined_error, refined_sizes = get_estimate(scan)
    assert (method, refined_sizes) == ("boundaries", sizes) and refined_error <= 0.9 * error


def test_a_named_estimator_is_never_replaced_by_another(helicity_scan):
    assert get_estimate(Scan(helicity_scan))[0] == "rg-flow"
    document = Scan(helicity_scan, estimator="boundaries").kt()
    assert document["temperature"] is None and "boundaries measured" in document["reason"]
    assert document["checks"][0]["method"] == "rg-flow" and document["checks"][0]["temperature"]


def test_a_config_that_names_boundaries_has_no_estimate_before_they_exist(helicity_scan, tmp_path):
    directory = shutil.copytree(helicity_scan, tmp_path / "scan")
    scan = run_scan(directory, estimator="boundaries", time_limit="1e-9s")
    assert scan.unfinished and scan.kt()["temperature"] is None


@pytest.mark.parametrize("estimator", ["boundaries", "correlation-ratio"])
def test_one_size_s_crossing_is_not_reported_for_another_estimator(small_scan, estimator):
    assert Scan(small_scan).kt()["method"] == "crossing"
    document = Scan(small_scan, estimator=estimator).kt()
    assert document["temperature"] is None and "needs three sizes" in document["reason"]
