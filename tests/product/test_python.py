"""The Python interface, and what can be taken away from a scan."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pytest

import cansweep
from cansweep import CansweepError, Value
from cansweep.scan.results.scan import Scan
from tests import processes, reference
from tests.scans import run_here


def energy(angles):
    return -sum(np.cos(angles - np.roll(angles, 1, axis)) for axis in (1, 2)).mean((1, 2))


def test_a_users_observable_gets_an_honest_error_bar(small_scan):
    results = cansweep.open_scan(small_scan)
    measured = results.measure(energy, beta=1.0)
    assert (
        abs(measured.sigmas_from(reference.EXACT_4[1.0]["energy"])) < 4 and measured.error < 0.006
    )
    assert abs(results.measure(energy, beta=0.9).sigmas_from(measured)) > 4
    with pytest.raises(CansweepError, match="for each configuration"):
        results.measure(np.mean, beta=1.0)
    with pytest.raises(CansweepError, match="several points fit"):
        results.measure(energy)


def test_samples_are_right_with_their_weights_and_biased_without(tmp_path):
    folder = run_here(tmp_path / "scan", training={"steps": 4, "learning_rate": 1e-3}).folder.path
    result = processes.cansweep(
        "sample", folder, "--count", 300_000, "--out", tmp_path / "draws.npz"
    )
    assert "ESS" in result.stdout
    draws = np.load(tmp_path / "draws.npz")
    energies, weights, truth = (
        energy(draws["angles"]),
        draws["weights"],
        reference.EXACT_4[1.0]["energy"],
    )
    weighted = Value(weights @ energies, np.linalg.norm(weights * (energies - weights @ energies)))
    assert (
        abs(weighted.sigmas_from(truth))
        < 4
        < abs(Value(energies.mean(), weighted.error).sigmas_from(truth))
    )
    assert weighted.error < 1e-3


def test_every_format_holds_the_same_table(small_scan, tmp_path):
    points = cansweep.open_scan(small_scan).points()
    processes.cansweep("export", small_scan, "--out", tmp_path / "points.parquet")
    for table in (
        pd.read_parquet(tmp_path / "points.parquet"),
        pd.read_csv(io.StringIO(processes.cansweep("export", small_scan).stdout)),
        pd.DataFrame(json.loads(processes.cansweep("export", small_scan, "--json").stdout)),
    ):
        pd.testing.assert_frame_equal(table.dropna(axis=1), points.dropna(axis=1))


def test_the_raw_bins_reproduce_the_points(small_scan):
    bins = pd.read_csv(
        io.StringIO(processes.cansweep("export", small_scan, "--table", "bins").stdout)
    )
    totals = bins.groupby("beta")[["energy[4]", "one[4]"]].sum()
    assert (totals["energy[4]"] / totals["one[4]"] / 16).tolist() == pytest.approx(
        cansweep.open_scan(small_scan).points()["energy"].tolist()
    )


def test_correlations_follow_from_the_energy_and_from_spin_waves(tmp_path):
    results = cansweep.train(16, 8.0, tmp_path, training={"steps": 100, "learning_rate": 1e-2})
    (point,), correlation = (
        results.points().to_dict("records"),
        results.correlations()["correlation"],
    )
    assert correlation[0] == pytest.approx(1) and correlation[1] == pytest.approx(
        -point["energy"] / 2, abs=5e-4
    )
    assert (
        abs(point["eta"] - 1 / (2 * np.pi * 8 * point["helicity"])) < 4 * point["eta_error"] < 0.003
    )
    assert point["binder"] == pytest.approx(1, abs=1e-3) and point["correlation_length"] > 16
    assert results.estimate.value is None and "Add betas" in results.estimate.reason


def test_running_leaves_the_callers_ray_and_mlflow_alone(tmp_path):
    program = """
import os, pathlib, cansweep
from cansweep.scan.results.scan import Scan
from cansweep.cluster.session import ray_session
from cansweep.scan.config.schema import ResourcesConfig
with ray_session(ResourcesConfig(), None):
    import mlflow, ray
    mine, kept, environment = mlflow.start_run(), ray.put(7), dict(os.environ)
    config = {"name": "é😀", "sizes": 4, "betas": 1, "training": {"steps": 16}}
    config["resources"] = {"max_trials": 1}
    results = cansweep.run(config, "scan")
    assert ray.get(kept) == 7 and mlflow.active_run() is mine and dict(os.environ) == environment
    assert len(mlflow.search_runs(search_all_experiments=True)) == 1
print(results.estimate.value)
"""
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    with processes.started(sys.executable, "-c", program, cwd=tmp_path, **quiet) as process:
        assert process.wait(200) == 0, process.output()
        assert process.output()[0].splitlines()[-1].startswith("1.01")


def test_measure_reweights_to_a_temperature_and_takes_arrays(small_scan):
    def structure_factor(angles):
        return abs(np.fft.fft2(np.exp(1j * angles))) ** 2 / 16

    results = cansweep.open_scan(small_scan)
    measured = results.measure(structure_factor, temperature=1.0)
    assert measured.value.shape == measured.error.shape == (4, 4)
    assert measured.value.mean() == pytest.approx(1, abs=1e-4)  # Parseval
    peak = Value(measured.value[0, 0], measured.error[0, 0])
    assert abs(peak.sigmas_from(reference.WOLFF[4, 1.0]["susceptibility"])) < 4
    curve = Scan(small_scan).find(4, 1.0).load_measurement()
    reweighted = results.measure(energy, temperature=1 / curve.betas[6])
    assert abs(reweighted.sigmas_from(curve.value(curve.compute_replicas("energy")[:, 6]))) < 4
    assert abs(reweighted.sigmas_from(curve["energy"])) > 4
    with pytest.raises(CansweepError, match="reweight"):
        results.measure(energy, temperature=0.1)


def test_dir_shows_the_interface():
    assert {"run", "open_scan", "Value", "CansweepError"} <= set(dir(cansweep))
