"""From a config to tables and estimates, for what the plain XY model does not have."""

import json
import math
import shutil

import numpy as np
import pytest

import cansweep
from cansweep.common.errors import CansweepError
from cansweep.observables.registry import Measurement
from cansweep.report.page import render_report
from cansweep.scan.config.loading import load_config, parse_config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.results.disorder import over_disorder
from cansweep.scan.results.scan import Scan
from cansweep.scan.results.text import describe_kt
from cansweep.scan.verify import choose_points, compare
from cansweep.statistics.blocks import concatenate
from tests.processes import REPOSITORY
from tests.scans import SMALL, run_here, write_config

TRAINED = {"steps": 96, "learning_rate": 1e-2}
LOOSE = {"helicity_error": 0.01}
OWN = """
import math
import numpy as np

print("loading")

def mixed(d, share=0.5):
    return -share * math.cos(d) - (1 - share) * math.cos(2 * d)

class Mixed:
    def __init__(self, share):
        self.share = share

    def __call__(self, d):
        return mixed(d, self.share)

def kinked(d): return abs(d)
def skewed(d): return -np.cos(d - 0.1)
def flat(d): return 1
def rooted(d): return np.sqrt(np.cos(d))
def broken(d): return undefined
def silent(d): pass
"""


def own_config(folder, **model):
    (folder / "my models.py").write_text(OWN, "utf-8-sig", newline="\r\n")
    return load_config(write_config(folder, model={"file": "my models.py", **model}))


@pytest.mark.parametrize("name", ["mixed", "Mixed"])
def test_a_function_or_class_becomes_its_harmonics(tmp_path, name, capsys):
    config = own_config(tmp_path, name=name, parameters={"share": [1, 0.25]})
    assert {s.model.parameters: s.model.harmonics for s in config.series} == {
        (("share", 0.25),): (0, -0.25, -0.75),
        (("share", 1.0),): (0, -1),
    }
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "kinked"}, "has a kink"),
        ({"name": "skewed"}, "same energy for d and -d"),
        ({"name": "flat"}, "must vary with the angle"),
        ({"name": "rooted"}, "not finite"),
        ({"name": "broken"}, "NameError at line 21 of my models.py"),
        ({"name": "silent"}, "TypeError"),
        ({"name": "missing"}, "defines no function or class named missing"),
        ({"name": "mixed", "parameters": {"shar": 1}}, "unexpected keyword argument 'shar'"),
        ({"name": "mixed", "file": "other.py"}, "there is no file"),
    ],
)
def test_a_bad_bond_energy_is_refused_with_its_cause(tmp_path, model, message):
    with pytest.raises(CansweepError, match=message):
        own_config(tmp_path, **model)


def test_an_installed_model_needs_no_file(tmp_path, monkeypatch):
    (tmp_path / "lab_models.py").write_text(OWN)
    (metadata := tmp_path / "lab_models-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: lab-models\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[cansweep.models]\nlab = lab_models:mixed\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert parse_config(b"sizes: 8\nmodel: lab").series[0].model.harmonics == (0, -0.5, -0.5)


def test_a_scan_outlives_its_file_and_an_edit_starts_another_series(tmp_path):
    config = own_config(tmp_path, name="mixed", parameters={"share": 0.9})
    label = run_inline(config, tmp_path / "scan").series[0].label
    (tmp_path / "my models.py").write_text(OWN.replace("2 * d", "3 * d"))
    assert load_config(tmp_path / "config.yaml").series[0].label != label
    (tmp_path / "my models.py").unlink()
    scan = Scan(tmp_path / "scan")
    (comparison,) = compare(scan, choose_points(scan, [], [], False), 0)
    assert comparison["agrees"] and comparison["chain"] == "Metropolis"


def test_opening_a_folder_never_runs_a_file_that_it_names(small_scan, tmp_path):
    folder = shutil.copytree(small_scan, tmp_path / "scan")
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    record = json.loads((folder / "scan.json").read_text())
    record["runs"][-1]["config"]["model"] = {"name": "trap", "file": str(tmp_path / "trap.py")}
    (folder / "scan.json").write_text(json.dumps(record))
    assert Scan(folder).kt()["series"] and not (tmp_path / "ran").exists()


def test_a_list_of_couplings_gives_a_phase_diagram(tmp_path):
    scan = run_here(
        tmp_path / "scan",
        sizes=[4, 6, 10],
        betas=None,
        estimator="helicity",
        model={"coupling": [-2, 3]},
    )
    weak, strong = cansweep.open_scan(tmp_path / "scan").phase_diagram().to_dict("records")
    assert (weak["coupling"], strong["coupling"]) == (-2, 3)
    noise = math.hypot(weak["statistical_error"] / 2, strong["statistical_error"] / 3)
    assert abs(weak["temperature"] / 2 - strong["temperature"] / 3) < 4 * noise < 0.01
    assert "Phase diagram\n  coupling = -2: T_KT = 1.7" in describe_kt(scan.result())
    assert {row["coupling"] for row in scan.rows()} == {-2, 3}


def test_layers_that_have_not_locked_give_no_estimate(tmp_path):
    model = {"layers": 2, "interlayer": 0.01}
    scan = run_here(tmp_path, sizes=[4, 6, 8], betas=0.92, model=model, training=TRAINED)
    assert scan.kt()["temperature"] is None and "Binder ratio at L=4 is 0.5" in scan.kt()["reason"]


@pytest.mark.parametrize(
    ("model", "beta", "jump"),
    [
        ({"name": "own", "harmonics": [[0, 0, -1, 0, -0.4]]}, 0.75, 8),
        ({"name": "generalised", "delta": 0.7, "layers": 3, "interlayer": 0}, 1.0, 6),
    ],
)
def test_the_vortices_that_unbind_follow_from_the_order(tmp_path, model, beta, jump):
    scan = run_here(tmp_path, betas=beta, model=model, training=TRAINED, measurement=LOOSE)
    assert scan.kt()["jump"] == pytest.approx(jump / math.pi) and scan.kt()["crossings"]


def test_blocks_without_a_newer_column_join_those_with_it(tmp_path):
    scan = run_here(tmp_path, model={"name": "generalised", "delta": 0.2}, measurement=LOOSE)
    new = scan.find(4, 1.0).load_measurement()
    old = {name: column for name, column in new.blocks.items() if "harmonic" not in name}
    for parts in ([old, new.blocks], [new.blocks, old]):
        joined = Measurement(concatenate(parts), new.geometry, new.beta)
        assert joined.mean("harmonic2_2")[0] == pytest.approx(new.mean("harmonic2_2")[0])


def test_the_miswired_kagome_points_of_format_2_open_and_stay_apart(tmp_path):
    kept = REPOSITORY / "tests/formats"
    folder = shutil.copytree(kept / "2-kagome", tmp_path / "scan")
    (then,) = json.loads((kept / "2-kagome.json").read_text())
    scan = run_inline(Scan(folder).config, folder)
    right, old = scan.rows()
    assert "miswired" in old["series"] and right["series"] == then["series"]
    assert all(old[name] == pytest.approx(then[name]) for name in ("energy", "helicity", "log_z"))
    assert right["energy"] < old["energy"] - 0.05 and right["eta"] is None
    assert "horizontal bond" in scan.kt()["series"][1]["reason"]
    results = cansweep.open_scan(folder)
    couplings = [
        results.network(series=row["series"]).model.graph.couplings for row in (right, old)
    ]
    assert [each.sum() for each in couplings] == [4, 3.5]


def test_dilution_is_averaged_over_every_seed_or_not_at_all(tmp_path):
    model = {"dilution": 0.15, "disorder_seeds": 8}
    scan = run_here(tmp_path / "scan", model=model, betas=1.5, measurement=LOOSE)
    (row,), each = scan.rows(), scan.realisations()
    values = [seed["helicity"] for seed in each]
    assert [seed["disorder_seed"] for seed in each] == list(range(1, 9))
    assert row["helicity"] == pytest.approx(np.mean(values)) and row["disorder_seeds"] == 8
    assert row["helicity_error"] > np.std(values) / 8**0.5 > 10 * each[0]["helicity_error"]
    assert "disorder realisations" in render_report(scan)
    draws = cansweep.open_scan(tmp_path / "scan").sample(disorder_seed=3, count=5)
    assert draws.occupied.sum() in (13, 14)

    next(tmp_path.glob("scan/points/*/*disorder3/blocks-*")).unlink()
    damaged = Scan(tmp_path / "scan")
    assert damaged.rows()[0]["helicity"] is None and damaged.rows()[0]["status"] == "unfinished"
    assert damaged.kt()["crossings"] == [] != scan.kt()["crossings"]


def test_seeds_that_agree_exactly_keep_their_own_noise():
    row = {
        "series": "s",
        "size": 4,
        "beta": 9.0,
        "vortex_density": 0.0,
        "vortex_density_error": 1e-3,
    }
    (mean,) = over_disorder([row | {"disorder_seed": seed} for seed in range(1, 17)])
    assert mean["vortex_density_error"] == pytest.approx(2.5e-4)


def test_open_boundaries_say_that_there_is_no_helicity(tmp_path):
    scan = run_here(tmp_path / "scan", model={"boundary": "open"})
    (row,) = scan.rows()
    assert row["status"] == "ok" and row["energy"] < 0 and "undefined" in row["reason"]
    assert [name for name, value in row.items() if "helicity" in name and value] == [
        "helicity_tail_index"
    ]
    assert "undefined with open boundaries" in scan.kt()["reason"]
    assert "undefined with open boundaries" in render_report(scan)


def test_cooled_draws_of_a_frustrated_field_carry_their_weights(tmp_path):
    model = {"name": "phi4", "flux": "1/2"}
    results = cansweep.train(
        4,
        1.2,
        tmp_path / "scan",
        model=model,
        training=SMALL["training"] | {"steps": 160},
        measurement=LOOSE,
    )
    (row,), draws = results.points().to_dict("records"), results.sample(count=4000)
    assert row["chirality"] > 0.3 and row["susceptibility"] is None
    field = draws.amplitudes * np.exp(1j * draws.angles)
    bonds = np.roll(field, -1, 2) + np.roll(field, -1, 1) * (-1) ** np.arange(4)
    energies = -(bonds * field.conj()).real.mean((1, 2))
    error = energies.std() / math.sqrt(4000 * draws.ess)
    assert abs(draws.weights @ energies - row["energy"]) < 4 * error < 0.1
    assert "annealed importance sampling" in render_report(Scan(tmp_path / "scan"))
