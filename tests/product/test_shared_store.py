"""Copied and moved scan directories that write to one MLflow store."""

import shutil

import pytest

from cansweep.tracking.experiment import Experiment
from cansweep.tracking.mirror import Mirror
from cansweep.tracking.ownership import OWNER_TAG
from tests.scans import run_here
from tests.stores import copy_to_mlflow, open_store

BETAS = [0.9, 1.0]  # of small_scan


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the store's artifacts
    return open_store(f"sqlite:///{tmp_path}/shared.db")


@pytest.fixture
def original(small_scan, client, tmp_path):
    directory = shutil.copytree(small_scan, tmp_path / "original")
    run_and_copy(client, directory)
    return directory


def run_and_copy(client, directory, *added_betas):
    scan = run_here(directory, betas=[*BETAS, *added_betas])
    mirror = Mirror(Experiment(client, scan, own_artifacts=None))
    mirror.copy_points(scan, live=False, stop=lambda: False)
    assert not mirror.failures
    return mirror.experiment


def list_betas(client):
    """Return the betas of each experiment's points, oldest experiment first."""
    identifiers = sorted(int(each.experiment_id) for each in client.search_experiments())
    runs = (client.search_runs([str(each)], "tags.kind = 'point'") for each in identifiers[1:])
    return [sorted(float(run.data.params["beta"]) for run in each) for each in runs]


def count_deleted_runs(client):
    from mlflow.entities import ViewType

    identifiers = [each.experiment_id for each in client.search_experiments()]
    return len(client.search_runs(identifiers, run_view_type=ViewType.DELETED_ONLY))


def test_each_copy_gets_an_experiment_and_the_original_keeps_its_own(client, original, tmp_path):
    first, second = (shutil.copytree(original, tmp_path / name) for name in ("first", "second"))
    run_and_copy(client, first, 0.5)
    run_and_copy(client, second)
    run_and_copy(client, original, 0.6)
    run_here(first, betas=[*BETAS, 0.5])
    assert copy_to_mlflow(first, client.tracking_uri) == []
    assert list_betas(client) == [[0.6, *BETAS], [0.5, *BETAS], BETAS]
    assert count_deleted_runs(client) == 0


def test_a_moved_or_remounted_directory_continues_its_runs(client, original, tmp_path):
    moved = original.rename(tmp_path / "moved")
    run_and_copy(client, moved)
    (mount := tmp_path / "mount").symlink_to(moved)
    run_and_copy(client, mount, 0.5)
    run_and_copy(client, moved, 0.5)
    assert list_betas(client) == [[0.5, *BETAS]] and count_deleted_runs(client) == 0


def test_copies_that_cannot_see_each_other_separate(client, original, tmp_path):
    """As on two machines, where each has the same path."""
    running = run_and_copy(client, original)
    hidden = shutil.copytree(original, tmp_path / "hidden")
    assert running.is_owned()
    run_and_copy(client, original, 0.5)
    assert not running.is_owned()
    original.rename(tmp_path / "elsewhere")
    run_and_copy(client, hidden.rename(original), 0.6)
    assert list_betas(client) == [[0.5, *BETAS], [0.6, *BETAS]]
    assert count_deleted_runs(client) == 0


def test_an_experiment_without_owner_is_continued_by_the_copy_that_wrote_it(
    client, original, tmp_path
):
    other = shutil.copytree(original, tmp_path / "other")
    run_and_copy(client, original, 0.5)
    client.delete_experiment_tag("1", OWNER_TAG)  # 0.5.0 wrote none
    run_and_copy(client, other)
    run_and_copy(client, original, 0.5, 0.6)
    assert list_betas(client) == [[0.5, 0.6, *BETAS], BETAS]
    assert count_deleted_runs(client) == 0
