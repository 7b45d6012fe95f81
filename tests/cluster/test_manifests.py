"""The files are validated and their commands run as processes, with no engine or scheduler."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from requests.utils import should_bypass_proxies

from cansweep.scan.config.loading import parse_config
from cansweep.scan.results.scan import Scan
from tests.cluster.manifests import (
    COMPOSE,
    KUBERNETES,
    VOLUME,
    compose_service,
    rayjob_command,
    read_image_stages,
)
from tests.cluster.network import ADDRESSES, SMALL_STORE, hosts, namespaces_available
from tests.processes import REPOSITORY, assert_gone, can_run, wait_for
from tests.scans import assert_whole, block_files, write_config

needs_namespaces = pytest.mark.skipif(not namespaces_available(), reason="needs root and iproute2")


def test_shell_scripts_pass_shellcheck():
    scripts = [
        REPOSITORY / name
        for name in ("install.sh", ".ci/run", "jobs/submit.sh", "jobs/slurm.sbatch")
    ]
    result = subprocess.run(
        [Path(sys.executable).with_name("shellcheck"), *scripts], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def closed(schema):
    """Kubernetes drops unknown keys silently, so a misspelt one has to be made an error here."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | inner
        if schema.get("type") == "object" and "properties" in schema
        else inner
    )


def test_the_rayjob_fits_kuberays_schema():
    assert parse_config(KUBERNETES["ConfigMap"]["data"]["scan.yaml"].encode()).resources.needs_gpu
    file = REPOSITORY.parent / "shared/reference/kuberay_rayjob_v1.schema.json"
    if not file.exists():
        pytest.skip("KubeRay's RayJob schema is not beside the checkout")
    schema, job = closed(json.loads(file.read_text())), KUBERNETES["RayJob"]
    jsonschema.validate(job, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job | {"spec": job["spec"] | {"entrypoints": ""}}, schema)


def test_deleting_the_rayjob_keeps_its_volume_and_its_workers_are_as_many_as_it_says():
    cluster = KUBERNETES["RayJob"]["spec"]["rayClusterSpec"]
    assert set(KUBERNETES) == {"ConfigMap", "RayJob"}
    claim = {"claimName": VOLUME["metadata"]["name"]}
    volumes = cluster["headGroupSpec"]["template"]["spec"]["volumes"]
    assert claim in [volume.get("persistentVolumeClaim") for volume in volumes]
    (group,) = cluster["workerGroupSpecs"]
    assert group["minReplicas"] == group["replicas"] == group["maxReplicas"]


@pytest.mark.parametrize(("status", "retried"), [(0, False), (3, False), (2, True), (137, True)])
def test_kuberay_retries_a_failure_but_not_the_time_limit(tmp_path, status, retried):
    command = rayjob_command(tmp_path, {"cansweep run": f"sh -c 'exit {status}'"})
    assert bool(subprocess.run(command).returncode) == retried


def test_each_cuda_image_has_its_extra_and_finds_gkes_driver():
    stages = read_image_stages()
    for target, extra in (("cuda12", "cuda12"), ("cuda13", "cuda13"), ("cuda", "cuda13")):
        assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in stages[target]
        assert f"[{extra},postgres]" in stages[target]


def test_compose_builds_its_image_once_and_pulls_no_other_of_that_name():
    ours = [each for each in COMPOSE["services"].values() if each["image"] == "cansweep:cpu"]
    assert sum("build" in service for service in ours) == 1
    assert [service["pull_policy"] for service in ours] == ["never"] * 4


def test_composes_head_reaches_mlflow_without_the_proxy():
    variables = COMPOSE["services"]["head"]["environment"]
    assert should_bypass_proxies(variables["CANSWEEP_TRACKING_URI"], variables["no_proxy"])


def test_compose_publishes_on_loopback_and_has_no_default_secret():
    services = COMPOSE["services"].values()
    assert [port.split(":")[0] for service in services for port in service.get("ports", [])] == [
        "127.0.0.1"
    ] * 3
    secret = [
        value
        for service in services
        for key, value in service["environment"].items()
        if key.endswith(("TOKEN", "PASSWORD"))
    ]
    assert len(secret) == 6 and all(value.startswith("${") and ":?" in value for value in secret)


def test_compose_accepts_the_file_only_with_its_secrets():
    compose = next(
        (c for c in (["docker", "compose"], ["docker-compose"]) if can_run([*c, "version"])), None
    )
    if compose is None:
        pytest.skip("docker compose is not installed")
    command = [
        *compose,
        "--env-file",
        os.devnull,
        "-f",
        REPOSITORY / "docker/compose.yaml",
        "config",
        "--quiet",
    ]
    secrets = dict.fromkeys(["RAY_AUTH_TOKEN", "CANSWEEP_TOKEN", "POSTGRES_PASSWORD"], "x")
    statuses = [
        subprocess.run(
            command, env={"PATH": os.environ["PATH"]} | given, capture_output=True
        ).returncode
        for given in (secrets, {})
    ]
    assert statuses[0] == 0 and statuses[1] != 0


@needs_namespaces
@pytest.mark.deployment
def test_the_compose_nodes_run_the_rayjobs_entrypoint(tmp_path):
    with hosts() as cluster:
        for service, host in (("head", "head"), ("worker", "worker1")):
            here = {
                "$(hostname -i)": ADDRESSES[host],
                "head:6379": f"{ADDRESSES['head']}:6379",
                " --num": f" {SMALL_STORE} --num",
            }
            command, variables = compose_service(service, here, RAY_AUTH_TOKEN=cluster.token)
            node = cluster.start(
                host, *command, **variables, CANSWEEP_ROOT=cluster.root, RAY_TMPDIR=cluster.folder
            )
            wait_for(
                lambda node=node: "Ray runtime started" in "".join(node.output()),
                explain=node.output,
            )
        here = {"/config/scan.yaml": write_config(tmp_path), "/scans": cluster.root}
        driver = cluster.start("head", *rayjob_command(tmp_path, here), RAY_TMPDIR=cluster.folder)
        assert driver.wait(200) == 0, driver.output()
        assert_whole(Scan(cluster.root / "kuberay"))


@needs_namespaces
@pytest.mark.deployment
def test_the_slurm_script_stops_requeues_and_resumes(tmp_path):
    config, out = (
        write_config(tmp_path, betas={"start": 0.8, "stop": 1.2, "count": 16}),
        tmp_path / "scan",
    )
    with hosts() as cluster:
        # Stand-ins for Slurm's two commands: a node's name is its address.
        places = "".join(
            f"--nodelist={address}) host={host};; " for host, address in ADDRESSES.items()
        )
        stand_ins = {
            "srun": f'while [ "${{1#--}}" != "$1" ]; do case $1 in {places}esac; shift; done\n'
            f'exec ip netns exec {cluster.folder.name}-$host "$@" {SMALL_STORE}',
            "scontrol": (
                f'[ "$1" = show ] && exec printf "%s\\n" $3\necho "$@" >> {tmp_path}/requeued'
            ),
        }
        for name, script in stand_ins.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        slurm = {
            "PATH": os.pathsep.join(
                [str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
            "SLURM_JOB_NODELIST": f"{ADDRESSES['head']} {ADDRESSES['worker1']}",
            "SLURM_JOB_ID": 42,
            "SLURM_CPUS_PER_TASK": 1,
        }
        command = [shutil.which("bash"), REPOSITORY / "jobs/slurm.sbatch", config, out]
        first = cluster.start("head", *command, **slurm)
        wait_for(lambda: block_files(out), explain=first.output)
        first.send_signal(signal.SIGUSR1)
        assert first.wait(100) == 0 and (tmp_path / "requeued").read_text() == "requeue 42\n", (
            first.output()
        )
        assert_gone(first)
        assert Scan(out).state == "stopped"
        second = cluster.start("head", *command, **slurm)
        assert second.wait(200) == 0 and "Crossing at L=4" in second.output()[0], second.output()
    assert_whole(Scan(out))
