"""Checks whether this process can use its GPU, and diagnoses a failure.

Only a test launch decides. Versions are compared afterwards, to explain a failure.
"""

import re
import sys
from importlib.util import find_spec
from typing import Any

import torch

from cansweep.kernels import nvidia
from cansweep.kernels.launch import Groups
from cansweep.kernels.simd import WIDTH, get_group_range, get_thread_range, kernel, load, store


@kernel
def add_one(_random: Any, _scratch: Any, values: Any) -> None:
    for group in get_group_range(len(values)):
        for row in get_thread_range(0, values.shape[1]):
            store(values[group], row, load(values[group], row) + 1.0)


def run_test_launch(device: torch.device) -> None:
    """Run a cansweep kernel, a torch kernel and a matrix product on `device`, as a trial does."""
    groups = Groups(WIDTH, device)
    values = groups.zeros(2)
    groups.run(add_one, values)
    if (values[0] @ values[0].T).tolist() != [[WIDTH, WIDTH], [WIDTH, WIDTH]]:
        raise RuntimeError("a test kernel gave a wrong result")


def diagnose_gpu(device: str = "cuda") -> str | None:
    """Return None if `device` works, otherwise the cause of the failure and its remedy."""
    try:
        run_test_launch(torch.device(device))
    except Exception as error:
        first_lines = " ".join(str(error).strip().splitlines()[:2])
        return (
            _diagnose_installation()
            or f"a test launch failed with {type(error).__name__}: {first_lines}"
        )
    return None


def _diagnose_installation() -> str | None:
    if sys.platform == "darwin":  # no build of torch supports CUDA on macOS
        return nvidia.diagnose_missing_driver()
    if torch.version.cuda is None:
        hint = _format_install_hint("cuda12 or cuda13")
        return f"torch {torch.__version__} is a build without CUDA; {hint}"
    torch_cuda_major = int(torch.version.cuda.split(".")[0])
    if not find_spec("numba_cuda"):
        return f"numba-cuda is not installed; {_format_install_hint(f'cuda{torch_cuda_major}')}"
    driver = nvidia.driver_version()
    if driver is None:
        return nvidia.diagnose_missing_driver()
    if driver[0] < torch_cuda_major:
        alternative = f", or {_format_install_hint('cuda12')}" if driver[0] == 12 else ""
        return (
            f"the driver supports CUDA {driver[0]}.{driver[1]}, but torch is built for CUDA "
            f"{torch.version.cuda}; update the driver{alternative}"
        )
    return _diagnose_architecture(torch_cuda_major) if torch.cuda.is_available() else None


def _diagnose_architecture(torch_cuda_major: int) -> str | None:
    try:
        properties = torch.cuda.get_device_properties()
    except RuntimeError:  # the device properties cannot be queried
        return None
    architectures = [
        int(number) for number in re.findall(r"\d+", " ".join(torch.cuda.get_arch_list()))
    ]
    oldest, newest = min(architectures, default=0), max(architectures, default=0)
    if oldest <= 10 * properties.major + properties.minor and properties.major <= newest // 10:
        return None
    cause = (
        f"this build of torch does not support the {properties.name} "
        f"(compute capability {properties.major}.{properties.minor})"
    )
    required_major = 13 if properties.major > newest // 10 else 12
    return (
        cause
        if required_major == torch_cuda_major
        else f"{cause}; {_format_install_hint(f'cuda{required_major}')}"
    )


def _format_install_hint(extra: str) -> str:
    return f"run ./install.sh {extra}"
