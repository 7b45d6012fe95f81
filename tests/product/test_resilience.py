"""Real processes, really killed. benchmarks/resilience.py does the same at random moments."""

import os
import signal
import socket

import pytest
import torch

from cansweep.scan.config.loading import load_config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.results.scan import Scan
from tests.processes import (
    CANSWEEP,
    assert_gone,
    can_run,
    cansweep,
    kill,
    started,
    trial_actors,
    wait_for,
)
from tests.scans import ONE_TRIAL, assert_whole, block_files, write_config
from tests.stores import assert_mirrored, open_store


def test_kills_and_signals_lose_nothing(tmp_path):
    config, folder = (
        write_config(
            tmp_path,
            betas={"start": 0.8, "stop": 1.2, "count": 16},
            measurement={"helicity_error": 4e-4},
        ),
        tmp_path / "scan",
    )
    stored = {}

    def await_more_blocks(process):
        count = len(block_files(folder))
        wait_for(lambda: len(block_files(folder)) > count + 1, explain=process.output)

    def kill_trial_then_driver(process):
        second = cansweep("run", config, "--out", folder)
        assert second.returncode == 2 and "another run is using" in second.stderr
        kill(trial_actors(process)[:1])
        wait_for(lambda: "A worker died" in process.output()[1], explain=process.output)
        await_more_blocks(process)
        assert Scan(folder).state == "running" and Scan(folder).kt()["partial"]
        process.kill()

    for end, status in (
        (lambda process: os.killpg(process.pid, signal.SIGINT), 130),
        (lambda process: process.terminate(), 143),
        (kill_trial_then_driver, -9),
    ):
        with started(*CANSWEEP, "run", config, "--out", folder) as process:
            await_more_blocks(process)
            end(process)
            assert process.wait(60) == status and "Traceback" not in process.output()[1], (
                process.output()
            )
            assert_gone(process)
        assert Scan(folder).state == "stopped"
        now = {
            name: value
            for s in Scan(folder).stored.values()
            for file in s.attempt.block_files
            for name, value in [((s.point, file.name), file.digest)]
        }
        assert stored.items() < now.items()
        stored = now
    run_inline(load_config(config), folder)
    assert cansweep("run", config, "--out", folder).returncode == 0
    assert_whole(Scan(folder))
    assert_mirrored(open_store(f"sqlite:///{folder}/mlflow/mlflow.db"), Scan(folder))


@pytest.mark.deployment
def test_a_full_disk_ends_the_run_cleanly_and_it_resumes(tmp_path):
    disk, folder = tmp_path / "disk", tmp_path / "rescued"
    disk.mkdir()
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not can_run([*small_disk, f"mount -t tmpfs none {disk}"]):
        pytest.skip("cannot mount a small disk here")
    config = write_config(tmp_path, betas={"start": 0.8, "stop": 1.2, "count": 8}, **ONE_TRIAL)
    script = (
        f'mount -t tmpfs -o size=400k none {disk} && "$@"; status=$?; cp -r '
        f"{disk}/scan {folder}; exit $status"
    )
    result = cansweep(
        "run",
        config,
        "--out",
        disk / "scan",
        "--tracking-uri",
        f"sqlite:///{tmp_path}/other.db",
        prefix=[*small_disk, script, "sh"],
        cwd=tmp_path,
    )
    assert (
        result.returncode == 2
        and "No space left on device" in result.stderr
        and "Traceback" not in result.stderr
    )
    assert 0 < Scan(folder).status()["ok"] < 8
    assert_whole(run_inline(load_config(config), folder))


@pytest.mark.deployment
def test_two_scans_side_by_side_outlive_a_dead_server_and_then_share_one_store(tmp_path):
    config = write_config(
        tmp_path, training={"steps": 24, "learning_rate": [1e-2, 1e6]}, **ONE_TRIAL
    )
    folders = [tmp_path / "first", tmp_path / "second"]

    def run_both(uri):
        with (
            started(
                *CANSWEEP, "run", config, "--out", folders[0], "--tracking-uri", uri, cwd=tmp_path
            ) as first,
            started(
                *CANSWEEP, "run", config, "--out", folders[1], "--tracking-uri", uri, cwd=tmp_path
            ) as second,
        ):
            assert (first.wait(200), second.wait(200)) == (0, 0), (first.output(), second.output())
            return [process.output()[1] for process in (first, second)]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        messages = run_both(f"http://user:hunter2@127.0.0.1:{closed.getsockname()[1]}")
    assert all("MLflow is not up to date" in text and "hunter2" not in text for text in messages)
    uri = f"sqlite:///{tmp_path}/shared.db"
    assert all("MLflow" not in text for text in run_both(uri))
    client = open_store(uri)
    for scan in map(Scan, folders):
        assert_whole(scan)
        assert_mirrored(client, scan)
        assert scan.rows()[0]["learning_rate"] == 1e-2 and scan.status()["trials"] == {
            "diverged": 1,
            "finished": 1,
        }


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_that_is_not_there_is_refused_before_any_work(tmp_path):
    result = cansweep(
        "run", write_config(tmp_path, resources={"device": "cuda"}), "--out", tmp_path / "scan"
    )
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1
    assert result.stderr.startswith("Error: resources.device: no GPU can be used on this machine: ")
    assert not (tmp_path / "scan/scan.json").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_scan_on_a_real_gpu(tmp_path):
    config = write_config(tmp_path, betas=[0.9, 1.0], resources={"gpus_per_trial": 0.5})
    assert cansweep("run", config, "--out", tmp_path / "scan").returncode == 0
    scan = Scan(tmp_path / "scan")
    assert_whole(scan)
    assert all(stored.attempt.winner.worker.endswith("cuda") for stored in scan.stored.values())
    assert scan.kt()["beta"] == pytest.approx(0.98537, abs=1e-3)
