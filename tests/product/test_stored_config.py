"""A folder opens whatever today's limits are."""

import json
import shutil

import pytest

from cansweep.common.errors import CansweepError
from cansweep.scan.config.loading import load_config, parse_config, validate_config
from cansweep.scan.config.stored import stored_config
from cansweep.scan.results.hamiltonians import describe_model, model_facts
from cansweep.scan.results.scan import Scan
from cansweep.scan.store.records import FORMAT_VERSION
from tests.processes import REPOSITORY
from tests.product.test_config import SHIPPED


@pytest.mark.parametrize(
    "change",
    [
        {"name": "villain", "model": {"lattice": "square"}},
        {"model": {"name": "villain", "coupling": [100.0]}, "betas": [50.0]},
        {"model": {"name": "xy", "coupling": [100.0]}, "target_error": 1e-6},
        # As if the limits on these had been wider once.
        {"sizes": [4, 6, 2048]},
        {"training": {"attempts": 20}},
        {"betas": {"start": 1e-6, "stop": 1.12, "count": 2}},
    ],
    ids=str,
)
def test_a_folder_opens_although_its_config_would_now_be_refused(change, tmp_path):
    original = Scan(REPOSITORY / "tests/formats/1")
    folder = shutil.copytree(original.folder.path, tmp_path / "scan")
    record = json.loads((folder / "scan.json").read_text())
    record["runs"][-1]["config"] |= change
    (folder / "scan.json").write_text(json.dumps(record))
    with pytest.raises(CansweepError):
        parse_config(json.dumps(record["runs"][-1]["config"]).encode())
    measured = [row["helicity"] for row in Scan(folder).rows() if row["status"] == "ok"]
    assert measured == [row["helicity"] for row in original.rows()] and len(measured) == 2


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_config_comes_back_as_it_was_stored(path):
    config = load_config(path)
    restored = stored_config(config.model_dump(mode="json", exclude_none=True), FORMAT_VERSION)
    assert restored == config and restored.points == config.points


@pytest.mark.parametrize(
    ("model", "stored_couplings", "current_couplings"),
    [
        (
            {"lattice": {"vectors": [[1, 0], [0, 1]], "sites": [[0, 0]]}, "anisotropy": [0.5]},
            {(1, 0): 0.5, (0, 1): 1},
            {(1, 0): 1, (0, 1): 0.5},
        ),
        (
            {"coupling": [2.0], "layers": [2]},
            {(1, 0): 2, (0, 1): 2, (0, 0): 1},
            {(1, 0): 2, (0, 1): 2, (0, 0): 2},
        ),
    ],
)
def test_a_config_stored_without_a_resolved_default_keeps_its_meaning(
    model, stored_couplings, current_couplings
):
    document = {"sizes": [4], "model": model}
    config = validate_config(document)
    (stored,), (current,) = stored_config(document, 5).series, config.series
    for series, expected in ((stored, stored_couplings), (current, current_couplings)):
        assert {bond.pair.offset: bond.coupling for bond in series.hamiltonian.bonds} == expected
    assert stored.folder != current.folder
    assert stored_config(config.model_dump(mode="json", exclude_none=True), 5).series == [current]


def test_a_dropped_record_without_the_later_fields_opens_and_prints():
    dropped = dict.fromkeys(("scatter", "by_bond", "dmi", "in_plane", "in_plane_noise"), 0.0)
    dropped |= {"cutoff": 6.0, "chosen": True, "largest_beyond": 0.02, "stiffness": 0.009}
    dropped |= {"stiffness_noise": 0.001, "spiral": 0.0, "interlayer": 0.0}
    section = stored_config({"sizes": [4], "model": {"name": "xxz", "dropped": dropped}}, 5).model
    assert (
        "  pairs beyond 6 angstroms: couplings of up to 0.02 meV, and +0.9% of the stiffness, "
        "where noise alone would give 0.1%"
    ) in describe_model(model_facts(section.models[0], section.dropped))


def test_a_stored_config_runs_no_code(tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    model = {"name": "mine", "file": str(tmp_path / "mine.py")}
    document = validate_config({"sizes": 4, "model": model}).model_dump(exclude_none=True)
    assert stored_config(document, FORMAT_VERSION).series and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("document", "key"),
    [
        ({"seed": "x"}, "seed"),
        ({"sizes": "big"}, "sizes"),
        ({"sizes": [4], "model": {"x": 1}}, "model.x"),
    ],
)
def test_a_damaged_one_is_named(document, key):
    with pytest.raises(CansweepError, match=f"damaged.* config.{key}"):
        stored_config(document, FORMAT_VERSION)
