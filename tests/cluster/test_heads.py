"""Heads that have frozen, that run without tokens, or that were installed with `pip --user`."""

import socket
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.cluster.network import ADDRESSES, JOBS_URL, SMALL_STORE, hosts, namespaces_available
from tests.processes import CANSWEEP, addresses_in, family, started, strace, wait_for
from tests.scans import write_config

IMPATIENT = [
    sys.executable,
    "-c",
    "from cansweep.cluster import jobs_client; jobs_client.ANSWER_SECONDS = 0.5\n"
    "from cansweep.cli.app import main; main()",
]
needs_namespaces = pytest.mark.skipif(not namespaces_available(), reason="needs root and iproute2")


def assert_refused(process, message):
    status, errors = process.wait(120), process.output()[1]
    assert status == 2 and message in errors and "Traceback" not in errors, errors


def await_start(node):
    wait_for(lambda: "Ray runtime started" in "".join(node.output()), explain=node.output)


def test_a_head_that_never_answers_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with started(*IMPATIENT, "list", "--address", address, RAY_AUTH_TOKEN="any") as client:
            assert_refused(client, "no Ray cluster answers")


@needs_namespaces
@pytest.mark.deployment
def test_a_head_from_pip_user_is_quiet_and_runs_jobs_until_it_freezes(tmp_path):
    home = tmp_path / "home"
    packages = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": home / ".local"}))
    packages.parent.mkdir(parents=True)
    packages.symlink_to(sysconfig.get_path("purelib"))
    (python := tmp_path / "python").symlink_to(Path(sys.executable).resolve())  # outside the venv
    with hosts() as cluster:
        tracer = strace(tmp_path / "trace")
        options = ["--root", cluster.root, f"--temp-dir={cluster.folder}/ray", "--num-cpus=1"]
        head = cluster.start("head", *tracer, python, "-m", "cansweep", "head", *options, HOME=home)
        await_start(head)
        config = write_config(tmp_path, training={"steps": 1_000_000})
        identity = cluster.cansweep("submit", config, "--address", JOBS_URL).stdout.strip()
        following = cluster.start("head", *CANSWEEP, "logs", "--follow", identity)
        wait_for(lambda: list(cluster.root.glob("*/points")), explain=following.output)
        if tracer:
            assert addresses_in((tmp_path / "trace").read_text()) <= {"127.0.0.1", "::1"}
        for process in family(head):
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        listing = cluster.start("head", *CANSWEEP, "list")
        for client in (following, listing):
            assert_refused(client, "no Ray cluster answers")


@needs_namespaces
@pytest.mark.deployment
def test_a_cluster_without_tokens_is_named_as_such(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {"HOME": tmp_path, "RAY_USAGE_STATS_ENABLED": 0, "RAY_USAGE_STATS_REPORT_URL": "none"}
    with hosts() as cluster:
        command = ["ray", "start", "--head", "--block", f"--node-ip-address={ADDRESSES['head']}"]
        command += [f"--temp-dir={cluster.folder}/ray", "--num-cpus=0", SMALL_STORE]
        await_start(cluster.start("head", *command, **quiet, RAY_AUTH_MODE="disabled"))
        join = ["worker", "--head", f"{ADDRESSES['head']}:6379", "--node-ip", ADDRESSES["worker1"]]
        for host, arguments in (("worker1", join), ("head", ["list", "--address", JOBS_URL])):
            assert_refused(cluster.start(host, *CANSWEEP, *arguments), "runs without tokens")
