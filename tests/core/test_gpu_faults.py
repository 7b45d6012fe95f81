"""The test launch and the causes that it names. Only the GPU's faults are mocked."""

import sys
from types import SimpleNamespace

import pytest
import torch

from cansweep.kernels import nvidia, probe
from cansweep.sampling.batching import Batching, claim_gpu_memory

CUDA_12, CUDA_13 = ["sm_70", "sm_80", "sm_90"], ["sm_75", "sm_90", "sm_120", "compute_120"]


def test_the_test_launch_passes_on_a_sound_device_and_notices_a_wrong_result(monkeypatch):
    assert probe.diagnose_gpu("cuda" if torch.cuda.is_available() else "cpu") is None
    monkeypatch.setattr(probe.Groups, "run", lambda *_: None)
    with pytest.raises(RuntimeError, match="wrong result"):
        probe.run_test_launch(torch.device("cpu"))


def cause_on(
    monkeypatch,
    platform="linux",
    build="13.0",
    compiled_for=CUDA_13,
    numba_cuda=True,
    driver=(13, 0),
    card=("H100", 9, 0),
):
    def fail(_device):
        raise RuntimeError("CUDA error: something new")

    properties = SimpleNamespace(**dict(zip(("name", "major", "minor"), card, strict=True)))
    with monkeypatch.context() as machine:
        machine.setattr(probe, "run_test_launch", fail)
        machine.setattr(probe, "find_spec", lambda _name: numba_cuda)
        machine.setattr(nvidia, "driver_version", lambda: driver)
        machine.setattr(nvidia, "has_device", lambda: True)
        machine.setattr(torch.version, "cuda", build)
        machine.setattr(torch.cuda, "is_available", lambda: True)
        machine.setattr(torch.cuda, "get_arch_list", lambda: compiled_for)
        machine.setattr(torch.cuda, "get_device_properties", lambda: properties)
        machine.setattr(sys, "platform", platform)
        return probe.diagnose_gpu()


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"build": None}, ["a build without CUDA", "install.sh cuda12 or cuda13"]),
        ({"numba_cuda": False}, ["numba-cuda is not installed", "install.sh cuda13"]),
        ({"driver": (12, 4)}, ["driver supports CUDA 12.4", "CUDA 13.0", "install.sh cuda12"]),
        ({"driver": None}, ["libcuda.so.1", "LD_LIBRARY_PATH"]),
        ({"card": ("V100", 7, 0)}, ["does not support the V100", "install.sh cuda12"]),
        (
            {"card": ("B200", 10, 0), "build": "12.6", "compiled_for": CUDA_12},
            ["does not support the B200", "install.sh cuda13"],
        ),
        ({"platform": "darwin", "build": None}, ["Apple's GPU"]),
        ({}, ["RuntimeError: CUDA error: something new"]),
    ],
)
def test_a_failed_launch_names_its_cause(monkeypatch, machine, words):
    cause = cause_on(monkeypatch, **machine)
    assert all(each in cause for each in words), cause


class DriverError(Exception):
    """numba's errors are no RuntimeError."""


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        DriverError("[2] Call to cuLaunchKernel results in CUDA_ERROR_OUT_OF_MEMORY"),
    ],
)
def test_each_way_of_running_out_of_memory_halves_the_batch(error):
    batching = Batching(64, 32, memory=8e6)

    def work():
        if batching.limit > 16:
            raise error
        return "done"

    assert batching.retry_on_out_of_memory(work) == "done" and batching == Batching(
        16, 8, memory=2e6
    )


def test_another_cuda_error_is_not_taken_for_lack_of_memory():
    batching = Batching(64, 32)

    def work():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    with pytest.raises(RuntimeError):
        batching.retry_on_out_of_memory(work)
    assert batching.limit == 64


@pytest.mark.parametrize(("free", "batch"), [(16e9, 2e9), (1e9, 0.5e9)])
def test_a_trial_keeps_to_its_share_of_a_gpu_and_to_what_is_free(monkeypatch, free, batch):
    caps = []
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", caps.append)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 16e9))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 0)
    assert claim_gpu_memory(0.25) == batch and caps == [0.25]
