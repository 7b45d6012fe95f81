"""Every kernel, compiled for an H100 and run on emulated threads, against the CPU's.

The emulator also fails on a race, a divergent barrier, an invalid access or double precision.
"""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import cansweep
from cansweep.kernels import compiling
from cansweep.kernels.backends import cuda, cuda_cache, cuda_layout
from cansweep.kernels.backends.cuda_driver import DeviceProperties
from cansweep.kernels.launch import Groups
from cansweep.kernels.probe import run_test_launch
from cansweep.kernels.simd import WARP, WIDTH
from cansweep.models.point import Point, Series
from cansweep.models.settings import Model
from cansweep.networks import beta_mixture
from cansweep.networks.building import build_network
from cansweep.networks.registry import Shape
from cansweep.sampling import streams
from cansweep.sampling.updates.cluster import allocate_workspace
from cansweep.statistics.value import Value
from tests import reference
from tests.core import step_cases
from tests.core.helpers import assert_agrees, build_test_point, sample_von_mises
from tests.core.step_cases import STEP_CASES, assert_walkers_agree, use_zero_states
from tests.core.tensor_models import CHIRAL_FIELD
from tests.emulator.driver import emulate_gpu
from tests.emulator.memory import KernelFault
from tests.emulator.ptx import parse_program

pytest.importorskip("numba_cuda")
pytestmark = pytest.mark.xdist_group("emulator")  # the kernels share their compiled functions

NETWORK_KERNELS = {"draw_lattices", "draw_last_sites", "remove_last_sites", "compute_sums"}
# A kernel with a launch of its own has random states of its own.
SEQUENTIAL_CASES = [case for case in STEP_CASES if "exchange_replicas" not in STEP_CASES[case]]


@pytest.fixture
def driver():
    with emulate_gpu() as mock_driver:
        yield mock_driver


def test_no_kernel_is_left_out():
    files = (file for file in Path(cansweep.__file__).parent.rglob("*.py") if file.name != "cpu.py")
    kernels = {
        name for file in files for name in re.findall(r"@kernel\ndef (\w+)", file.read_text())
    }
    assert kernels == NETWORK_KERNELS.union(
        *STEP_CASES.values(), ["add_one", "draw_cartesian_lattices", "sum_components"]
    )


@pytest.mark.parametrize("case", SEQUENTIAL_CASES)
def test_one_thread_per_walker_repeats_the_cpu_with_the_same_random_numbers(
    driver, monkeypatch, case
):
    def draw_states(groups, shape, generators):
        states = np.random.default_rng(1).integers(-(2**31), 2**31, (shape[0], 4, WIDTH), np.int32)
        if not groups.is_on_host:
            states = np.broadcast_to(states.swapaxes(1, 2)[:, None], shape)
        return torch.from_numpy(states.copy()).to(groups.device)

    monkeypatch.setattr(Groups, "draw_states", draw_states)
    monkeypatch.setattr(cuda_layout, "_count_block_threads", lambda walkers, *_: walkers)
    assert_walkers_agree(case("cuda", 4, 1.0), case("cpu", 4, 1.0))
    assert STEP_CASES[case] <= driver.kernel_names


@pytest.mark.parametrize("case", STEP_CASES)
@pytest.mark.parametrize(("processor_count", "size"), [(1, 3), (8, 5), (132, 4)])
def test_concurrent_threads_match_the_cpu(driver, monkeypatch, case, processor_count, size):
    use_zero_states(monkeypatch)
    driver.processor_count = processor_count
    assert_walkers_agree(case("cuda", size, 20.0), case("cpu", size, 20.0))
    assert STEP_CASES[case] <= driver.kernel_names


@pytest.mark.parametrize(("shared_bytes", "has_shared_spins"), [(200, True), (100, False)])
def test_arrays_that_exceed_shared_memory_are_in_global_memory(
    driver, monkeypatch, shared_bytes, has_shared_spins
):
    use_zero_states(monkeypatch)
    driver.max_shared_bytes, case = shared_bytes, step_cases.run_plain_mirrors
    assert_walkers_agree(case("cuda", 5, 20.0), case("cpu", 5, 20.0))
    ((ptx, _),) = driver.launches
    assert "atom.global.cas" in ptx and ("ld.shared.v2" in ptx) == has_shared_spins


def test_the_comparison_fails_at_another_beta(driver, monkeypatch):
    use_zero_states(monkeypatch)
    with pytest.raises(AssertionError):
        case = step_cases.run_axial_windings
        assert_walkers_agree(case("cuda", 4, 20.0), case("cpu", 4, 30.0))


def test_concurrent_union_find_flips_exactly_the_connected_components(driver):
    driver.processor_count = 132
    step_cases.assert_components_flip_together(12)
    assert "atom.shared.cas" in driver.launches[0][0] and driver.launches[0][1] == (1, 64)


def test_concurrent_threads_sample_the_exact_energy_and_mirror_ratio(driver):
    trials = step_cases.build_mirror_trials("cuda", 4, 1.0, walker_count=64)
    generator = streams.create_generator(1, "cuda")
    (probabilities, sums), _ = trials.run_steps(32, generator)
    assert len(driver.launches) == 1
    energies = trials.batch.model.compute_totals(sums[16:]).energy.mean(0) / 16
    for samples, expected in (
        (energies, reference.EXACT_4[1.0]["energy"]),
        (
            probabilities[0, :, 8:].mean((0, 1)),
            reference.BOUNDARY_RATIOS["xy", 4, 1.0]["z_0_mirror"],
        ),
    ):
        value = Value(float(samples.mean()), float(samples.std()) / len(samples) ** 0.5)
        assert_agrees(value, expected, 0.015)
        assert abs(value.sigmas_from(Value(expected.value + 0.1, 0))) > 4


def test_network_draws_have_the_cpu_density_and_sums(driver):
    point = Point(Series(Model(flux=0.5)), 4, 1.0)
    on_gpu, on_cpu = (build_network(point, Shape(), 1, device) for device in ("cuda", "cpu"))
    generator = streams.create_generator(1, "cuda")
    with torch.no_grad():
        spins, log_prob = on_gpu.sample(18, generator)
        assert torch.allclose(log_prob.cpu(), on_cpu.log_prob(spins.cpu()), atol=1e-3)
        log_targets = on_gpu.log_target(spins, 1.0).cpu(), on_cpu.log_target(spins.cpu(), 1.0)
    assert torch.allclose(*log_targets, atol=1e-3)
    assert torch.allclose(
        on_gpu.complete(spins, generator).norm(dim=1).cpu(), torch.ones(1), atol=1e-4
    )
    assert driver.kernel_names >= NETWORK_KERNELS


@pytest.mark.parametrize("model", [CHIRAL_FIELD, Model("clock", q=3)])
def test_cartesian_draws_have_the_cpu_density(driver, model):
    point, shape = build_test_point(3, 1.0, model), Shape(is_cartesian=True)
    on_gpu, on_cpu = (build_network(point, shape, 1, device) for device in ("cuda", "cpu"))
    spins, log_prob = on_gpu.sample(3, streams.create_generator(1, "cuda"))
    assert torch.allclose(log_prob.cpu(), on_cpu.log_prob(spins.cpu()), atol=1e-3)
    assert "draw_cartesian_lattices" in driver.kernel_names


def test_von_mises_draws_follow_their_distribution(driver):
    natural = torch.tensor([2.0, 0])[:, None].expand(250, 2, WIDTH)
    x, y = sample_von_mises(natural.to("cuda")).cpu().unbind(1)
    angles = torch.atan2(y, x).flatten().numpy()
    assert stats.kstest(angles, stats.vonmises(2).cdf).pvalue > 1e-4
    assert stats.kstest(angles, stats.vonmises(3).cdf).pvalue < 1e-4


def test_a_kernel_is_compiled_once_and_then_read_from_disk(driver, monkeypatch, tmp_path):
    from cansweep.kernels.backends import cuda_compiler

    compile_kernel, compilations = cuda_compiler.compile_kernel, []

    def count_compilation(*arguments):
        compilations.append(arguments)
        return compile_kernel(*arguments)

    def launch_in_new_process():
        cuda_cache._functions.clear()
        run_test_launch(torch.device("cuda"))
        return len(compilations)

    monkeypatch.setattr(cuda_compiler, "compile_kernel", count_compilation)
    monkeypatch.setattr(cuda_cache, "find_cache_directory", lambda: tmp_path)
    assert [launch_in_new_process(), launch_in_new_process()] == [1, 1]
    (file,) = tmp_path.glob("add_one-*.cuda")
    file.write_bytes(file.read_bytes()[:100])
    assert launch_in_new_process() == 2
    monkeypatch.setattr(compiling, "read_sources", lambda *_: b"edited")
    assert launch_in_new_process() == 3


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (r"bar\.sync\s+0;", "", "race|never written"),
        (r"\.volatile", "", "race"),
        (r"(ld\.shared\.f32.*\[%\w+)\]", r"\1+40000]", "outside"),
    ],
)
def test_the_emulator_detects_a_planted_fault(driver, old, new, fault):
    trials = step_cases.build_winding_trials("cuda", 4, 20.0, [])
    trials.run_cycles(1, streams.create_generator(1, "cuda"))
    driver.modules[-1] = parse_program(re.sub(old, new, driver.modules[-1].text))
    with pytest.raises(KernelFault, match=fault):
        trials.run_cycles(1, streams.create_generator(1, "cuda"))


def test_a_tensor_on_the_host_is_refused(driver):
    with pytest.raises(ValueError, match="a kernel on cuda:0 was given a tensor on cpu"):
        cuda.list_parameters((torch.zeros(1),), torch.device("cuda", 0))


@pytest.mark.parametrize("max_bytes", [64 << 10, 227 << 10])  # a T4's and an H100's
@pytest.mark.parametrize("components", [2, 3])
@pytest.mark.parametrize("has_clusters", [False, True])
def test_walkers_fit_in_shared_memory_without_overlap_in_whole_warps(
    max_bytes, components, has_clusters
):
    for sites in (4, 25, 256, 1023, 2304, 4096, 11621, 14527, 16384, 29056, 65536):
        for group_count in (1, 2, 33, 1056):
            workspaces = [allocate_workspace(sites, 2 * sites)] * has_clusters
            shape, memory_map, buffer_words = cuda_layout.plan_layout(
                (group_count, sites, components, WIDTH),
                workspaces,
                DeviceProperties((9, 0), 132, max_bytes),
            )
            walkers, threads = shape.block[0], shape.block[0] * shape.block[1]
            assert walkers * shape.grid[1] == WIDTH and threads % WARP == 0 and threads <= 1024
            words = memory_map.scalars * memory_map.has_shared_spins
            words = memory_map.thresholds if memory_map.has_shared_labels else words
            pairs, odd = np.divmod(np.arange(walkers), 2)
            starts = pairs * memory_map.pair_stride + odd * memory_map.odd_offset
            assert (np.diff(starts) >= words).all() and not (starts % 2 * (components == 2)).any()
            assert 4 * (starts[-1] + words) <= shape.shared_bytes <= max_bytes
            assert memory_map.has_shared_spins or 4 * sites * components >= max_bytes
            assert buffer_words or (memory_map.has_shared_spins and not has_clusters)


@pytest.mark.parametrize("processor_count", [1, 132])
def test_the_beta_mixture_and_its_gradient_match_the_cpu(driver, processor_count):
    driver.processor_count = processor_count
    generator = streams.create_generator(1)
    outputs, s = (
        3 * torch.randn(3, 4, 37, generator=generator),
        torch.rand(3, 37, generator=generator),
    )
    results = []
    for device in ("cuda", "cpu"):
        inputs, intervals = outputs.to(device).clone().requires_grad_(), s.to(device)
        values = beta_mixture.log_prob(inputs, intervals, 1 - intervals)
        values.sum().backward()
        results.append(torch.cat([values.detach()[:, None], inputs.grad], 1).cpu())
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert driver.kernel_names == {"sum_components"}
