"""The cores and the memory that this process may use.

Ray and torch count the whole machine's, though a Slurm job, a container or `taskset` may have been
given a small part of it.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# Ray would add 15 to its workers' niceness, and they would starve on a shared machine.
WORKER_ENVIRONMENT = {"RAY_worker_niceness": "0"}

OBJECT_STORE_BYTES = 200 * 2**20  # only orders and reports pass through it
_PROCESS_BYTES = 400_000_000  # a worker with torch and numba, before its first batch
SMALLEST_TRIAL_BYTES = _PROCESS_BYTES + 200_000_000
_OVERHEAD_BYTES = 1_000_000_000  # Ray's own processes, the driver and the copy into MLflow

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Allocation:
    cores: int
    memory: int  # in bytes

    @property
    def memory_for_trials(self) -> int:
        """Never too little for one trial, which may yet fit."""
        return max(SMALLEST_TRIAL_BYTES, self.memory - _OVERHEAD_BYTES)


def allocation() -> Allocation:
    """The tightest of the limits set by the machine, the affinity mask, cgroups and Slurm."""
    cores = min([_visible_cores(), *_cgroup_cores(), *_slurm_cores()])
    memory = min([psutil.virtual_memory().total, *_cgroup_memory(), *_slurm_memory()])
    return Allocation(max(1, math.floor(cores)), memory)


def batch_memory(trial_memory: float) -> float:
    """What a trial's share of a node's memory leaves for its batch."""
    return trial_memory - _PROCESS_BYTES


def ray_start_options() -> list[str]:
    """For `ray start`. Put a user's own options after these, since the last one counts."""
    ours = allocation()
    return [
        f"--num-cpus={ours.cores}",
        f"--memory={ours.memory_for_trials}",
        f"--object-store-memory={OBJECT_STORE_BYTES}",
    ]


def _visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # macOS has none
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _slurm_cores() -> Iterator[int]:
    """Not every Slurm enforces what it grants."""
    if cores := _slurm_number("SLURM_CPUS_ON_NODE"):
        yield cores


def _slurm_memory() -> Iterator[int]:
    per_core = _slurm_number("SLURM_MEM_PER_CPU") * _slurm_number("SLURM_CPUS_ON_NODE")
    if mebibytes := _slurm_number("SLURM_MEM_PER_NODE") or per_core:
        yield mebibytes * 2**20


def _slurm_number(name: str) -> int:
    """Zero where there is no limit, as in Slurm's own `--mem=0`."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _cgroup_cores() -> Iterator[float]:
    for group in _cgroups():
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                yield quota / period


def _cgroup_memory() -> Iterator[int]:
    for group in _cgroups():
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from _numbers(group / name)


def _cgroups() -> Iterator[Path]:
    """This process's cgroups and all above them: Slurm limits the job, not the task within it."""
    with suppress(OSError):  # macOS has none
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                yield _CGROUPS / controllers / group


def _numbers(file: Path) -> list[int]:
    """Leaves out "max" and "-1", which mean no limit."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdecimal()]
    except OSError:
        return []
