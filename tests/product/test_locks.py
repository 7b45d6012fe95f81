"""A lock ends with its holder, also without flock and as seen from another node."""

import fcntl
import sys

import pytest
from filelock import Timeout

from cansweep.scan.store import locks
from tests.processes import started, wait_for

LEASE_SECONDS = 3.0
HOLD = f"""
import fcntl, os, pathlib, socket, sys, time
from cansweep.scan.store import locks
if sys.argv[2] == "False":
    fcntl.flock = lambda *_: os.close(-1)  # an OSError
locks.LEASE_SECONDS, socket.gethostname = {LEASE_SECONDS}, lambda: "another-node"
with locks.acquire(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    time.sleep(1000)
"""


def no_flock(*_):
    raise OSError("Function not implemented")


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_lock_is_held_for_as_long_as_its_holder_lives(tmp_path, monkeypatch, has_flock):
    path = tmp_path / ".lock"
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)
    if not has_flock:
        monkeypatch.setattr(fcntl, "flock", no_flock)
    assert not locks.is_held(path)
    with started(sys.executable, "-c", HOLD, path, has_flock) as holder:
        wait_for(lambda: holder.output()[0], explain=holder.output)
        with pytest.raises(Timeout):
            locks.acquire(path, timeout=0.5)
        assert locks.is_held(path)
        holder.kill()
    wait_for(lambda: not locks.is_held(path), 30)
    with locks.acquire(path, timeout=0.5):
        assert locks.is_held(path)
    assert not locks.is_held(path)
