"""`sampler: chain`, and tori that are not square, from a config to the tables."""

import shutil

import numpy as np
import pytest
import torch

import cansweep
from cansweep import CansweepError, Value
from cansweep.models.settings import Model
from cansweep.observables.registry import Measurement
from cansweep.report.page import render_report
from cansweep.sampling.registry import SAMPLERS
from cansweep.scan.config.loading import parse_config
from cansweep.scan.results.scan import Scan
from cansweep.scan.verify import choose_points, compare
from tests import processes, reference
from tests.core.helpers import (
    assert_agrees,
    build_spins_from_angles,
    build_test_model,
    build_test_point,
    equilibrate_test_chains,
    measure_with_chains,
)
from tests.product.test_python import energy
from tests.scans import ONE_TRIAL, run_here, small_config, write_config
from tests.stores import open_store, runs_of


def value_of(row, name):
    return Value(row[name], row[f"{name}_error"])


def test_chains_give_the_exact_values_and_no_log_z(tmp_path):
    scan = run_here(tmp_path, sampler="chain", measurement={"helicity_error": 3e-4})
    (row,) = scan.rows()
    for name in ("energy", "helicity", "specific_heat"):
        assert_agrees(value_of(row, name), reference.EXACT_4[1.0][name], 4e-3)
    assert (row["sampler"], row["log_z"], row["ess"]) == ("chain", None, None)
    assert scan.kt()["beta"] == pytest.approx(0.98537, abs=1e-3)
    assert "32 Markov chains" in render_report(scan)

    results, truth = cansweep.open_scan(tmp_path), reference.EXACT_4[1.0]["energy"]
    assert_agrees(results.measure(energy), truth, 0.006)
    energies = energy(results.sample(count=3000).angles)
    assert_agrees(Value(energies.mean(), energies.std() / 3000**0.5), truth, 0.006)
    with pytest.raises(CansweepError, match="has no network"):
        results.network()


def test_chains_have_calibrated_error_bars(tmp_path):
    """Each bound is four sigma for 60 values."""
    rows = [run_here(tmp_path / str(n), sampler="chain", seed=n).rows()[0] for n in range(30)]
    exact = reference.EXACT_4[1.0]
    z = [
        value_of(row, n).sigmas_from(exact[n])
        for row in rows
        for n in ("helicity", "specific_heat")
    ]
    assert 0.64 < np.sqrt(np.mean(np.square(z))) < 1.36 and abs(np.mean(z)) < 0.52


def shifted(measurement, chains, widths):
    """As if these chains were stuck, so many thermal widths from the others' energy."""
    blocks = {name: column.copy() for name, column in measurement.blocks.items()}
    weight, slow, squares = blocks["weight"], blocks["slow"][:, 0], blocks["slow_2"][:, 0]
    shift = widths * np.sqrt(squares.sum() / weight.sum() - (slow.sum() / weight.sum()) ** 2)
    squares[chains] += 2 * shift * slow[chains] + shift**2 * weight[chains]
    slow[chains] += shift * weight[chains]
    blocks["energy"][chains] += shift * blocks["one"][chains]
    return Measurement(blocks, measurement.geometry, measurement.beta)


def test_stuck_chains_give_a_wide_bar_or_no_value(tmp_path):
    measurement, assess = (
        run_here(tmp_path, sampler="chain").find(4, 1.0).load_measurement(),
        SAMPLERS["chain"].assess_convergence,
    )
    assert assess(measurement).trusted
    assert "hot and cold" in assess(shifted(measurement, slice(16), 0.2)).reason
    assert "autocorrelation times" in assess(shifted(measurement, slice(1), 5)).reason
    mildly = shifted(measurement, slice(1), 1)["energy"]
    assert abs(mildly.sigmas_from(reference.EXACT_4[1.0]["energy"])) < 1.5
    assert mildly.error > 3 * measurement["energy"].error


def test_chains_that_are_cut_short_or_hold_a_domain_wall_are_not_trusted():
    point, assess = build_test_point(24, 3.2, Model(flux=0.5)), SAMPLERS["chain"].assess_convergence
    measurer = equilibrate_test_chains(point)
    assert assess(measure_with_chains(point, measurer=measurer)).trusted
    walled = measurer._membership.packed[0]
    walled[: len(walled) // 2, 1] *= -1  # in this gauge a mirror reverses the chirality
    assert not assess(measure_with_chains(point, 2, measurer=measurer)).trusted
    slow = build_test_point(24, 2.2, Model(flux=0.5))
    assert "long enough" in assess(measure_with_chains(slow, 1)).reason


def test_frozen_chains_are_withheld_unless_exchanges_may_thaw_them(tmp_path):
    settings = {"sizes": 10, "betas": 20, "model": {"flux": "2/5"}, "sampler": "chain"}
    settings |= {"measurement": {"helicity_error": 0.01}}
    (row,) = run_here(tmp_path, training={"attempts": 1}, **settings).rows()
    assert row["status"] == "withheld" and "chains" in row["reason"] and row["energy"] is None
    automatic = settings | {"sampler": "auto", "training": {"attempts": 1}}
    config, stored = small_config(**automatic), Scan(tmp_path).find(10, 20)
    assert config.samplers_for(stored.point)[0] == "network" and stored.is_settled(config)
    scan = run_here(tmp_path, training={"attempts": 2}, **settings)
    assert scan.rows()[0]["status"] == "ok"
    assert scan.find(10, 20).attempt.winner.name == "tempered chains"


def test_further_blocks_go_on_from_where_the_chains_were(tmp_path):
    first = run_here(tmp_path, sampler="chain").find(4, 1.0)
    before = first.read_checkpoint(), first.load_measurement()["helicity"].error
    later = run_here(tmp_path, sampler="chain", measurement={"helicity_error": 2e-4}).find(4, 1.0)
    assert (
        later.read_checkpoint() != before[0]
        and len(list(tmp_path.glob("points/*/*/network-*"))) == 1
    )
    assert (
        later.load_measurement().count == 32
        and later.load_measurement()["helicity"].error < before[1] / 2
    )


def test_auto_takes_chains_beyond_the_network_and_where_it_fails(tmp_path):
    training = {"steps": 2, "learning_rate": 1e6, "attempts": 1}
    scan = run_here(
        tmp_path, sizes=[4, 36], training=training, measurement={"helicity_error": 0.01}
    )
    assert [(row["sampler"], row["status"]) for row in scan.rows()] == [("chain", "ok")] * 2
    tried = [[a.sampler for a in stored.record.attempts] for stored in scan.stored.values()]
    assert tried == [["network", "chain"], ["chain"]]


def test_sizes_are_limited_by_the_memory_or_by_the_network():
    assert parse_config(b"sizes: 1024").tori == [(1024, 1024)]
    for text, message in (
        (b"{sizes: 1024, resources: {memory: 1GB}}", "Raise resources.memory"),
        (b"{sizes: 256, sampler: network}", "sampler: auto"),
    ):
        with pytest.raises(CansweepError, match=message):
            parse_config(text)


def test_stripes_have_an_ising_order_that_a_scalar_chain_confirms(tmp_path):
    scan = run_here(tmp_path, sizes=6, betas=1.1, model={"coupling_2": -1}, sampler="chain")
    (comparison,) = compare(scan, choose_points(scan, [], [], False), 0.5)
    assert (
        comparison["agrees"]
        and 0.2 < comparison["observables"]["ising_binder"]["scan"]["value"] < 1
    )
    model = build_test_model(6, 1.1, Model(coupling_2=-1.0))
    stripes = build_spins_from_angles(torch.pi * torch.from_numpy(model.lattice.cells))
    assert model.compute_totals(model.compute_sums(stripes)).ising.tolist() == pytest.approx(
        [-1, 1]
    )
    assert model.compute_ising_density(stripes).sum((0, 1)).tolist() == pytest.approx([-1, 1])


@pytest.mark.deployment
def test_chains_run_on_ray_beside_a_network_s_points_and_reach_mlflow(small_scan, tmp_path):
    folder = shutil.copytree(small_scan, tmp_path / "scan")
    config = write_config(tmp_path, sampler="chain", sizes=[4, [6, 4]], **ONE_TRIAL)
    result = processes.cansweep("run", config, "--out", folder)
    assert result.returncode == 0 and "Crossing at L=6x4" in result.stdout, result
    scan, client = Scan(folder), open_store(f"sqlite:///{folder}/mlflow/mlflow.db")
    assert [(row["sampler"], row.get("size_y")) for row in scan.rows()] == [
        ("network", None),
        ("network", None),
        ("chain", 4),
    ]
    (run,) = (r for r in runs_of(client, scan) if r.data.tags.get("sampler") == "chain")
    assert run.data.metrics["helicity_y"] == scan.rows()[2]["helicity_y"]
    assert run.data.params["size_y"] == "4" and run.info.status == "FINISHED"


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_oblong_torus_with_second_neighbours_agrees_with_a_scalar_chain(tmp_path, sampler):
    settings = {"sizes": [[10, 4]], "betas": 0.9, "model": {"coupling_2": 0.15}}
    scan = run_here(tmp_path, sampler=sampler, training={"steps": 64}, **settings)
    (comparison,) = compare(scan, choose_points(scan, ["10x4"], [], False), 0)
    assert comparison["agrees"] and "correlation_length" in comparison["observables"]
    assert scan.rows()[0]["helicity_y"] > scan.rows()[0]["helicity_x"] + 0.02
    assert cansweep.open_scan(tmp_path).sample((10, 4), count=2).angles.shape == (2, 4, 10)
    assert "10x4" in render_report(scan)


def test_a_pair_of_sides_may_be_typed_in_either_way():
    configs = (b"sizes: [[32, 10], [8, 8]]", b"sizes: [32x10, 8]", b"sizes:\n- 32 X 10\n- 8")
    assert {tuple(parse_config(text).sizes) for text in configs} == {((32, 10), 8)}
    for text, message in (
        (b"[[8, 8], 8]", "listed twice"),
        (b"[[8, 8, 8]]", "at most 2"),
        (b"[8x2]", "4"),
    ):
        with pytest.raises(CansweepError, match=f"sizes: .*{message}"):
            parse_config(b"sizes: " + text)


def test_the_correlation_length_gives_the_known_t_kt(tmp_path):
    settings = {
        "sampler": "chain",
        "estimator": "helicity",
        "measurement": {"helicity_error": 3e-4},
    }
    document = run_here(tmp_path, sizes=[8, 16, 32], betas=1.12, **settings).kt()
    (check,) = document["checks"]
    assert (document["method"], check["method"]) == ("rg-flow", "correlation-ratio")
    assert abs(check["temperature"] - reference.T_KT) < 3 * check["error"] < 0.04
