"""The copy into MLflow when things go wrong, made by the real process."""

import json
import math
import shutil
import sys
from pathlib import Path

import pytest

from cansweep.scan.results.scan import Scan
from cansweep.tracking.embedded import follow_move
from cansweep.tracking.notes import NOTE_TAG, merge_summary_note
from tests import proxy
from tests.processes import (
    CANSWEEP,
    assert_gone,
    can_run,
    cansweep,
    create_startup_hook,
    family,
    free_port,
    kill,
    started,
    wait_for,
    wait_for_port,
)
from tests.scans import ONE_TRIAL, run_here, write_config
from tests.stores import assert_mirrored, copy_to_mlflow, open_store, runs_of

WITHOUT_MLFLOW = "import sys; sys.modules['mlflow'] = None"
# A cluster's filesystem, as one of its nodes sees it.
WITHOUT_FLOCK = """
import errno, fcntl, socket
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: "{node}"
"""
FOLLOW = """
import pathlib, sys, time
from cansweep.tracking.follower import mirrored
with mirrored(pathlib.Path(sys.argv[1]), None, print, lambda: False):
    time.sleep(float(sys.argv[2]))
"""


def uri_of(folder):
    return f"sqlite:///{folder}/mlflow/mlflow.db"


def of_kind(kind, folder):
    runs = runs_of(open_store(uri_of(folder)), Scan(folder))
    return [run for run in runs if run.data.tags.get("kind") == kind]


def get_artifact_path(run, name):
    return Path(run.info.artifact_uri.removeprefix("file://"), name)


def tracked_estimate(folder):
    (summary,) = of_kind("summary", folder)
    document = json.loads(get_artifact_path(summary, "estimate.json").read_text())
    assert summary.data.metrics["T_crossing"] == document["temperature"]
    return document["temperature"]


@pytest.fixture(scope="module")
def tracked(small_scan, tmp_path_factory):
    """Three points, with their embedded store. Copy it before changing it."""
    folder = shutil.copytree(small_scan, tmp_path_factory.mktemp("tracked") / "scan")
    run_here(folder, betas=[0.9, 0.95, 1.0])
    assert copy_to_mlflow(folder) == []
    return folder


def test_recomputed_points_and_bad_runs_are_replaced_and_lost_ones_go(tracked, tmp_path):
    folder = shutil.copytree(tracked, tmp_path / "scan")
    client, before = open_store(uri_of(folder)), tracked_estimate(folder)
    (kept,) = (run for run in of_kind("trial", folder) if run.data.params["beta"] == "0.9")
    own = client.create_run(kept.info.experiment_id, tags={"kind": "mine"}).info.run_id
    # This run has yet to get its checkpoint, and a file is in the way.
    client.delete_tag(kept.info.run_id, "cansweep.revision")
    shutil.rmtree(blocked := folder / "mlflow/artifacts" / kept.info.run_id)
    blocked.touch()
    (annotated,) = (run for run in of_kind("point", folder) if run.data.params["beta"] == "1.0")
    client.set_tag(annotated.info.run_id, "reviewed", "yes")
    client.set_tag(annotated.info.run_id, NOTE_TAG, "my note")
    (notes := folder / "mlflow/artifacts" / annotated.info.run_id / "artifacts/notes").mkdir(
        parents=True
    )
    (notes / "mine.txt").write_text("my text")
    for name in ("L4_beta0.95", "L4_beta1"):
        next(folder.glob(f"points/*/{name}")).rename(tmp_path / name)
    (folder / "scan.json").unlink()
    scan = run_here(folder, betas=[0.9, 1.0], training={"steps": 32, "learning_rate": 8e-3})

    assert copy_to_mlflow(folder) == []
    assert client.get_run(own).info.lifecycle_stage == "active"
    client.delete_run(own)
    assert_mirrored(client, scan)
    assert tracked_estimate(folder) == scan.kt()["temperature"] != before
    assert len(client.search_experiments()) == 2  # MLflow's default, and the scan's
    (replacement,) = (run for run in of_kind("point", folder) if run.data.params["beta"] == "1.0")
    assert replacement.info.run_id != annotated.info.run_id
    assert {"reviewed": "yes", NOTE_TAG: "my note"}.items() <= replacement.data.tags.items()
    assert get_artifact_path(replacement, "notes/mine.txt").read_text() == "my text"
    points = {run.info.run_id: run.data.params["beta"] for run in of_kind("point", folder)}
    for trial in of_kind("trial", folder):
        beta = trial.data.params["beta"]
        assert points[trial.data.tags["mlflow.parentRunId"]] == beta
        assert trial.data.params["learning_rate"] == {"0.9": "0.01", "1.0": "0.008"}[beta]
        assert len(client.list_artifacts(trial.info.run_id)) == 1


def test_a_withdrawn_estimate_leaves_the_summary_and_the_users_additions_stay(tracked, tmp_path):
    directory = shutil.copytree(tracked, tmp_path / "scan")
    follow_move(directory / "mlflow")
    client, (before,) = open_store(uri_of(directory)), of_kind("summary", directory)
    run_id, experiment_id = before.info.run_id, before.info.experiment_id
    experiment_note = client.get_experiment(experiment_id).tags[NOTE_TAG]
    client.set_experiment_tag(experiment_id, NOTE_TAG, f"{experiment_note}\nmy experiment note")
    client.set_tag(run_id, NOTE_TAG, f"my run note\n{before.data.tags[NOTE_TAG]}")
    for name in ("helicity-mine.png", "roots.png"):  # the user's, and an earlier estimate's
        client.log_text(run_id, "content", name)
    shutil.rmtree(directory / "points")
    scan = run_here(directory, betas=[0.1, 0.15, 0.2, 0.25])
    assert scan.kt()["temperature"] is None

    assert copy_to_mlflow(directory) == []
    (after,) = of_kind("summary", directory)
    assert after.info.run_id == run_id and math.isnan(after.data.metrics["T_crossing"])
    names = {artifact.path for artifact in client.list_artifacts(run_id)}
    assert "helicity-mine.png" in names and "roots.png" not in names
    assert json.loads(get_artifact_path(after, "estimate.json").read_text()) == scan.kt()
    for note, addition in (
        (after.data.tags[NOTE_TAG], "my run note"),
        (client.get_experiment(experiment_id).tags[NOTE_TAG], "my experiment note"),
    ):
        assert addition in note and after.data.tags["estimate"] in note
        assert before.data.tags["estimate"] not in note

    run_here(directory, betas=[0.1, 0.15, 0.2, 0.25], seed=5)  # only the config changes
    assert copy_to_mlflow(directory) == []
    assert json.loads(get_artifact_path(after, "config.json").read_text())["seed"] == 5


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ("```\nT_KT = 0.9(1)\n```\nmine", "```cansweep\nnew\n```\n\nmine"),  # as 0.5.0 wrote it
        ("```\nmy code\n```", "```cansweep\nnew\n```\n\n```\nmy code\n```"),
        ("x" * 8000, "x" * 8000),
    ],
    ids=["unmarked block", "user's block", "full note"],
)
def test_only_the_generated_part_of_a_note_is_replaced(note, expected):
    assert merge_summary_note(note, "new") == expected


def test_a_damaged_store_is_rebuilt_around_a_point_that_cannot_be_copied(tracked, tmp_path):
    folder = shutil.copytree(tracked, tmp_path / "scan")
    database = folder / "mlflow/mlflow.db"
    database.write_bytes(damaged := database.read_bytes()[:100_000])
    (checkpoint,) = folder.glob("points/*/L4_beta0.9/network-*")
    checkpoint.unlink()
    checkpoint.mkdir()  # which not even root can read

    (folder / "mlflow.damaged").mkdir()
    (folder / "mlflow.damaged/mlflow.db").write_text("an earlier backup")

    rebuilt, incomplete = copy_to_mlflow(folder)
    assert "damaged and is rebuilt" in rebuilt
    assert (folder / "mlflow.damaged/mlflow.db").read_text() == "an earlier backup"
    assert (folder / "mlflow.damaged-2/mlflow.db").read_bytes() == damaged
    assert "not up to date" in incomplete and "L4_beta0.9/0/" in incomplete
    assert_mirrored(open_store(uri_of(folder)), Scan(folder))
    assert tracked_estimate(folder) == Scan(folder).kt()["temperature"]


@pytest.mark.deployment
def test_nothing_shows_as_running_after_kill_9(tracked, tmp_path):
    folder = shutil.copytree(tracked, tmp_path / "scan")
    config = write_config(tmp_path, betas=0.5, training={"steps": 1_000_000}, **ONE_TRIAL)

    def statuses():
        runs = runs_of(open_store(uri_of(folder)), Scan(folder))
        return {
            run.data.tags.get("kind"): (run.info.status, run.data.tags.get("status"))
            for run in runs
            if run.data.params.get("beta") == "0.5"
        }

    with started(*CANSWEEP, "run", config, "--out", folder) as run:
        wait_for(lambda: "trial" in statuses(), explain=run.output)
        assert statuses()["trial"] == ("RUNNING", "running")
        run.kill()
        assert_gone(run)
    assert statuses() == dict.fromkeys(["point", "trial"], ("KILLED", "interrupted"))
    assert of_kind("summary", folder)[0].info.status != "RUNNING"


def test_a_scan_behind_a_proxy_needs_no_mlflow_and_a_later_run_copies_it(tracked, tmp_path):
    folder = shutil.copytree(tracked, tmp_path / "scan")
    run = ["run", write_config(tmp_path, betas=[1.0, 1.05], **ONE_TRIAL), "--out", folder]
    missing, port = create_startup_hook(tmp_path / "site", WITHOUT_MLFLOW), free_port()
    with started(*proxy.COMMAND, port) as mock:
        wait_for(lambda: mock.output()[0])
        first = cansweep(*run, **missing, **proxy.proxy_variables(port))
        assert first.returncode == 0 and "MLflow is not installed" in first.stderr, first.stderr
        assert proxy.requests_seen(mock) == []
    assert "Crossing at L=4" in first.stdout and len(of_kind("point", folder)) == 3
    assert [row["status"] for row in Scan(folder).rows()] == ["ok"] * 4
    for command in (["ui", folder, "--port", port], ["kt", uri_of(folder)]):
        result = cansweep(*command, **missing)
        assert result.returncode == 2 and "needs MLflow, which is not installed" in result.stderr
    assert "MLflow" not in cansweep(*run).stderr
    assert_mirrored(open_store(uri_of(folder)), Scan(folder))


@pytest.mark.deployment
def test_without_flock_a_killed_copier_does_not_stall_the_next_on_another_node(tracked, tmp_path):
    folder = shutil.copytree(tracked, tmp_path / "scan", ignore=shutil.ignore_patterns("*.lock"))
    run_here(folder, betas=1.05)
    first, second = (
        create_startup_hook(tmp_path / n, WITHOUT_FLOCK.format(node=n)) for n in ("one", "two")
    )
    with started(sys.executable, "-c", FOLLOW, folder, 1000, **first) as job:
        wait_for(lambda: any(file.stat().st_size for file in folder.glob(".mirror.lock*")))
        kill(family(job))
    with started(sys.executable, "-c", FOLLOW, folder, 0, **second) as requeued:
        assert requeued.wait(120) == 0 and requeued.output()[0] == ""
    assert_mirrored(open_store(uri_of(folder)), Scan(folder))


@pytest.mark.deployment
def test_ui_shows_a_read_only_folder_behind_a_proxy(tracked, tmp_path):
    mount = f'mount --bind -o ro {tracked} {tracked} && exec "$@"'
    read_only = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not can_run([*read_only, "true"]):
        pytest.skip("cannot mount a read-only folder here")
    port, proxy_port = free_port(), free_port()
    variables = proxy.proxy_variables(proxy_port) | {"TMPDIR": tmp_path}
    with (
        started(*proxy.COMMAND, proxy_port) as mock,
        started(*read_only, *CANSWEEP, "ui", tracked, "--port", port, **variables) as ui,
    ):
        wait_for_port(port, ui)
        assert_mirrored(open_store(f"http://127.0.0.1:{port}"), Scan(tracked))
        ui.terminate()
        assert ui.wait(60) == 0 and ui.output()[1] == ""
        assert_gone(ui)
        assert proxy.requests_seen(mock) == [] and not list(tmp_path.glob("cansweep-*"))
