"""A lock between processes that does not outlive its holder, on any filesystem.

The kernel frees an `flock` when its holder dies. Some cluster filesystems have no `flock`, and a
plain lock file there would be left behind by a job that is killed, and stall the job that follows
on another node. So the lock is then a lease, which lapses unless its holder keeps renewing it.
"""

import fcntl
import math
import tempfile
import time
from contextlib import AbstractContextManager
from pathlib import Path

import filelock

LEASE_SECONDS = 15.0


def acquire(path: Path, timeout: float = math.inf) -> AbstractContextManager[object]:
    """Use the result in a `with` statement. Raises `filelock.Timeout` if the holder lives on."""
    lock = _lock(path)
    if not isinstance(lock, filelock.FileLock):
        timeout += LEASE_SECONDS + 1  # it takes that long to see that nobody renews it
    return lock.acquire(timeout if math.isfinite(timeout) else -1)


def is_held(path: Path) -> bool:
    """False also where it cannot be tried, as in a read-only copy."""
    try:
        lock = _lock(path)
        file = Path(lock.lock_file)
        renewed = file.stat().st_mtime
        with lock.acquire(timeout=0):
            return False
    except filelock.Timeout:
        return isinstance(lock, filelock.FileLock) or time.time() < renewed + LEASE_SECONDS
    except OSError:
        return False


def _lock(path: Path) -> filelock.BaseFileLock:
    if _has_flock(path.parent):
        return filelock.FileLock(path)
    # Under another name, since a folder that was copied here brings flock's file along.
    return filelock.SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)


def _has_flock(folder: Path) -> bool:
    with tempfile.TemporaryFile(prefix=".", dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
