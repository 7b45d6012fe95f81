"""Running the command as real processes, and finding the ones it leaves."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).parent.parent
CANSWEEP = [sys.executable, "-m", "cansweep"]
_MARK = "CANSWEEP_TEST_MARK"
_LOOPBACK_ONLY = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]


def can_run(command):
    return (
        bool(shutil.which(command[0]))
        and subprocess.run(command, capture_output=True).returncode == 0
    )


def environment(**extra):
    """A user's: MLflow turns its telemetry off by itself under pytest and CI."""
    inherited = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("CI", "PYTEST", "RAY_", "MLFLOW_", "CANSWEEP_"))
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # Ray's workers overwrite their environment with their title unless told not to.
    return (
        inherited
        | {"PATH": path, "SPT_NOENV": "1"}
        | {name: str(value) for name, value in extra.items()}
    )


def mock_gpu(behaviour="works"):
    """Variables under which a process's GPU is the one in tests/mock_gpu."""
    folders = [str(REPOSITORY / "tests/mock_gpu"), os.environ.get("PYTHONPATH")]
    return {"MOCK_GPU": behaviour, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


def create_startup_hook(directory, code):
    """Return the variables under which every Python process first runs `code`."""
    directory.mkdir()
    (directory / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": f"{directory}:{REPOSITORY}"}


def get_network_isolation():
    """Return the prefix that gives a command a loopback of its own, where that is possible."""
    return _LOOPBACK_ONLY if can_run([*_LOOPBACK_ONLY, "true"]) else []


def cansweep(*arguments, prefix=(), cwd=None, **variables):
    with started(*prefix, *CANSWEEP, *arguments, cwd=cwd, **variables) as process:
        process.wait(400)
        assert_gone(process)
        return subprocess.CompletedProcess(arguments, process.returncode, *process.output())


def traced(*arguments):
    """Also returns every address listened on or connected to, or None where strace cannot run."""
    with tempfile.NamedTemporaryFile("r") as log:
        tracer = strace(log.name)
        result = cansweep(*arguments, prefix=[*get_network_isolation(), *tracer])
        return result, addresses_in(log.read()) if tracer else None


def strace(log):
    command = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,listen",
        "-e",
        "signal=none",
        "-o",
    ]
    return [*command, log] if can_run([*command, os.devnull, "true"]) else []


def addresses_in(trace):
    """A socket that is bound but never listens only asks whether a port is free."""
    bound, used = {}, set()
    for thread, call, descriptor, rest in re.findall(r"(?m)^(\d+) +(\w+)\((\d+)(.*)", trace):
        found = re.search(r'AF_INET6?, [^"]*"(?:::ffff:)?([^"]+)"', rest)
        address = found and found[1]
        if call == "bind":
            bound[thread, descriptor] = address
        else:
            used.add(bound.get((thread, descriptor)) if call == "listen" else address)
    return used - {None}


@contextmanager
def started(*command, cwd=None, **variables):
    """Whatever it started is ended on leaving, found by a mark in its environment."""
    mark = uuid.uuid4().hex
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as errors:
        process = subprocess.Popen(
            list(map(str, command)),
            env=environment(**variables, **{_MARK: mark}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
            start_new_session=True,
        )
        process.mark = mark
        process.output = lambda: (Path(out.name).read_text(), Path(errors.name).read_text())
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            kill(family(process))
            process.wait()


def family(process):
    found = []
    for other in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                other.environ().get(_MARK) == process.mark
                and other.status() != psutil.STATUS_ZOMBIE
            ):
                found.append(other)
    return found


def trial_actors(process):
    found = []
    for member in family(process):
        with suppress(psutil.Error):
            if "ray::PointTrial" in " ".join(member.cmdline()):
                found.append(member)
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def assert_gone(process):
    wait_for(
        lambda: not family(process), 30, lambda: [member.cmdline() for member in family(process)]
    )


def wait_for(condition, seconds=120, explain=lambda: "timed out"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for_port(port, process):
    def listening():
        assert process.poll() is None, process.output()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listening, explain=process.output)
