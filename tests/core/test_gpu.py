"""Tests on a CUDA device, and checks of the GPU code path that need no device."""

import gc
import math
import weakref
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cansweep.models.boundary_conditions import ALL_BOUNDARIES
from cansweep.models.gap_symmetry import find_gap_symmetries
from cansweep.models.point import Point, Series
from cansweep.models.settings import Model
from cansweep.networks.building import build_network
from cansweep.networks.registry import NETWORKS, Shape
from cansweep.observables.ratios import compute_boundary_ratios, compute_discrete_gap
from cansweep.sampling import streams
from cansweep.sampling.batching import Batching, round_gpu_walkers
from cansweep.sampling.chain.sampler import TEMPERED
from cansweep.sampling.moments import compute_moments
from cansweep.sampling.network import replay
from cansweep.sampling.network.training import Trainer
from cansweep.sampling.registry import SAMPLERS
from cansweep.sampling.replica import Replica
from cansweep.sampling.replica_batch import ReplicaBatch
from cansweep.sampling.sweeper import Sweeper
from cansweep.sampling.tasks import Training, TrialConfig
from cansweep.sampling.updates.local import Overrelaxation
from cansweep.statistics.value import Value
from tests import reference
from tests.core.helpers import (
    assert_agrees,
    build_test_model,
    build_test_point,
    draw_random_spins,
    equilibrate_test_chains,
    measure_with_chains,
    measure_with_network,
    train_test_network,
)
from tests.core.seams import build_network_gap, train_boundary_networks
from tests.core.step_cases import (
    STEP_CASES,
    assert_components_flip_together,
    assert_walkers_agree,
    use_zero_states,
)
from tests.core.tensor_models import ALL_TERMS, KITAEV_FIELD
from tests.core.textbook import MODELS
from tests.emulator.driver import mock_gpu_kernels
from tests.reference import THERMODYNAMIC

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


class HostReads(TorchDispatchMode):
    """Records operations that force a host synchronisation."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags):
            # Indexing is tagged because of masks; with integer indices its shape is known.
            masked = function is not torch.ops.aten.index.Tensor or any(
                i is not None and i.dtype == torch.bool for i in arguments[1]
            )
            self.operations += [function] * masked
        return function(*arguments, **options or {})


@pytest.mark.parametrize("name", NETWORKS)
def test_sampling_sweeps_and_gradient_do_not_synchronise_with_the_host(name):
    network, generator = (
        build_network(Point(Series(), 6, 1.0), Shape(name)),
        streams.create_generator(1),
    )
    sweeper = Sweeper(network.model, 1.0)
    with HostReads() as reads:
        spins, _ = next(Batching(16, 16).iterate_draws(network, 16, generator))
        sweeper.advance(network.complete(spins, generator), 2, generator)
        network.log_prob(spins).sum().backward()
        assert reads.operations == []
        float(spins.sum())
    assert len(reads.operations) == 1


@pytest.mark.parametrize("name", NETWORKS)
def test_all_tensors_are_on_the_network_device(name):
    """The meta device, like CUDA, rejects operations with a CPU tensor."""
    options = {"dtype": "float64"} if name == "pixelcnn" else {}  # which launches no kernel
    point = Point(Series(Model("phi4", flux=0.5)), 6, 1.0)
    network = build_network(point, Shape(name, options=options), 1, "meta")
    model, spins = network.model, torch.empty(36, 2, 16, device="meta")
    moments = compute_moments(model, torch.empty(model.layout.row_count, 2, 16, device="meta"))
    results = network.log_prob(spins), model.compute_windings(spins), *moments.values()
    assert {result.device.type for result in results} == {"meta"}


def test_a_trainer_and_its_graphs_are_freed_without_the_garbage_collector():
    network = build_network(Point(Series(), 4, 1.0), Shape())
    trainer = Trainer(network, Training(8), 1, Batching(512, 64))
    trainer.advance()
    graphs = [weakref.ref(owner._replayer) for owner in (trainer, trainer._optimizer)]
    gc.disable()
    try:
        del trainer
        assert [graph() for graph in graphs] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("max_walkers", "expected"), [(10**6, 4224), (2490, 2112), (620, 528), (90, 90)]
)
def test_walker_count_loads_gpu_processors_evenly(max_walkers, expected):
    assert round_gpu_walkers(132, max_walkers) == expected


@needs_gpu
@pytest.mark.parametrize("size", [5, 16, 45, 64, 96, 128, 192])
def test_deterministic_gpu_sweeps_match_the_cpu(size):
    """On an H100 the lattice of size 192 does not fit in shared memory."""

    def run_sweep(device):
        model = build_test_model(size, 1e-9).to(device)
        batch = ReplicaBatch([Replica(model, 1e-9)], [Overrelaxation()])
        packed = batch.pack([draw_random_spins(size**2, 48)])
        return batch.advance(
            packed, 1, [streams.create_generator(1, device)]
        ).sums.cpu(), packed.cpu()

    (sums, spins), (expected_sums, expected_spins) = run_sweep("cuda"), run_sweep("cpu")
    # A weak field magnifies rounding errors. Unrelated spins would differ by about `size`.
    assert torch.allclose(sums, expected_sums, atol=0.01 * size)
    assert (spins - expected_spins).abs().median() < 1e-4


@needs_gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_gpu_and_cpu_give_the_same_density(name):
    on_cpu, on_gpu = (
        build_network(Point(Series(), 8, 1.0), Shape(name), 1, device) for device in ("cpu", "cuda")
    )
    spins, log_prob = on_gpu.sample(64, streams.create_generator(1, "cuda"))
    assert torch.allclose(on_cpu.log_prob(spins.cpu()), log_prob.cpu(), atol=5e-3)


@needs_gpu
@pytest.mark.parametrize("size", [4, 16])
def test_gpu_training_and_measuring_agree_with_the_reference(size):
    measurement = measure_with_network(train_test_network(size, 1.0, 400, device="cuda"))
    assert SAMPLERS["network"].assess_convergence(measurement).trusted
    for name, expected in (
        reference.EXACT_4[1.0] if size == 4 else reference.WOLFF[16, 1.0]
    ).items():
        assert_agrees(measurement[name], expected, 0.1)


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
def test_every_model_measures_the_same_on_a_gpu(name):
    model, size, beta = MODELS[name]
    network = train_test_network(size, beta, 160, device="cuda", model=model)
    on_gpu = measure_with_network(network, batching=Batching.from_memory_limit(2e8, network))
    on_cpu = measure_with_network(network.cpu())
    for observable in (*THERMODYNAMIC, "chirality"):
        if not math.isnan((expected := on_cpu[observable]).value):
            assert_agrees(on_gpu[observable], expected, expected.error)


@needs_gpu
@pytest.mark.parametrize(("name", "optimizer"), [("multiscale", "soap"), ("pixelcnn", "adam")])
def test_graph_replay_matches_eager_steps(name, optimizer, monkeypatch):
    def compute_training_curve():
        network = build_network(Point(Series(), 8, 1.0), Shape(name), 1, "cuda")
        settings = Training(
            16, steps_per_draw=4, relaxed_share=0, optimizer=optimizer, annealing=0.9
        )
        trainer = Trainer(network, settings, 1, Batching(512, 32))
        return [trainer.advance()["train_free_energy"] for _ in range(4)]

    replayed = compute_training_curve()
    monkeypatch.setattr(replay, "_WARM_UP_CALLS", math.inf)
    assert replayed == pytest.approx(compute_training_curve(), rel=2e-3)


@needs_gpu
def test_the_gap_on_a_gpu_is_the_exact_one():
    networks_by_boundary = train_boundary_networks(4, 1.0, 96, device="cuda")
    measurements = {
        name: measure_with_network(network)
        for name, network in networks_by_boundary.items()
        if name
    }
    reading = build_network_gap(measurements).at(1.0)
    expected = reference.BOUNDARY_RATIOS["xy", 4, 1.0]["gap"]
    assert_agrees(Value(reading.value, reading.error), expected, 2e-4)


@needs_gpu
@pytest.mark.parametrize("case", STEP_CASES)
def test_steps_with_constant_random_numbers_match_the_cpu(monkeypatch, case):
    use_zero_states(monkeypatch)
    assert_walkers_agree(case("cuda", 5, 20.0), case("cpu", 5, 20.0))


@needs_gpu
@pytest.mark.parametrize("size", [12, 64, 128, 256])
def test_union_find_flips_exactly_the_connected_components(size):
    """On an H100 the labels of size 128 are in global memory, and at 256 the spins are too."""
    assert_components_flip_together(size)


@pytest.fixture
def gpu():
    """A real device if there is one. Otherwise mock tensors, with the CPU's kernels."""
    if torch.cuda.is_available():
        yield
        return
    pytest.importorskip("numba_cuda")
    with mock_gpu_kernels():
        yield


def measure_on_both_devices(point, recipe=None):
    return [
        measure_with_chains(point, measurer=equilibrate_test_chains(point, 1, recipe, device))
        for device in ("cuda", "cpu")
    ]


@pytest.mark.parametrize(
    ("model", "size", "beta", "recipe"),
    [
        pytest.param(Model(), 32, 1.1, None, marks=needs_gpu),
        (Model(flux=0.5), 4, 2.0, TrialConfig(TEMPERED, cycles=2**15)),
        (Model("xxz", zz=0.5, single_ion=0.2), 4, 1.4, None),
        pytest.param(KITAEV_FIELD, 6, 1.4, None, marks=needs_gpu),
        (ALL_TERMS, 4, 1.0, None),
    ],
)
def test_chains_measure_the_same_on_a_gpu(gpu, model, size, beta, recipe):
    point = build_test_point(size, beta, model)
    on_gpu, on_cpu = measure_on_both_devices(point, recipe)
    has_helicity = point.hamiltonian.symmetry.rotation
    for observable in ("energy", "helicity" if has_helicity else "magnetisation", "vortex_density"):
        assert_agrees(on_gpu[observable], on_cpu[observable], 0.01)
    assert SAMPLERS["chain"].assess_convergence(on_gpu).trusted


def test_boundary_ratios_on_a_gpu_are_exact_and_outweigh_those_of_a_core(gpu):
    point = build_test_point(4, 1.0, seams=ALL_BOUNDARIES)
    on_gpu = measure_with_chains(point, 2, measurer=equilibrate_test_chains(point, device="cuda"))
    for name, ratios in compute_boundary_ratios(on_gpu).items():
        value, expected = (
            on_gpu.value(ratios[:, 0]),
            reference.BOUNDARY_RATIOS["xy", 4, 1.0][f"z_{name}"],
        )
        assert_agrees(value, expected, 0.004)
        assert abs(value.sigmas_from(Value(expected.value + 0.03, 0))) > 4
    on_cpu = measure_with_chains(point, 1)
    samples_per_weight = [each.total("samples") / each.total("weight") for each in (on_gpu, on_cpu)]
    assert samples_per_weight[0] == pytest.approx(samples_per_weight[1])
    assert on_gpu.total("samples") != 2 * on_cpu.total("samples")


@pytest.mark.parametrize(
    ("model", "beta", "uses_ladder"),
    [
        (Model("xxz", single_ion=-0.5), 1.17, False),
        (Model("ising", coupling_2=-0.05), 0.45, False),
        (Model("heisenberg", single_ion_xx=-0.5, single_ion=0.2, coupling_2=-0.1), 0.5, True),
    ],
)
def test_discrete_gaps_are_the_same_on_a_gpu(gpu, model, beta, uses_ladder):
    point = build_test_point(4, beta, model)
    point = replace(point, seams=next(iter(find_gap_symmetries(point.hamiltonian))))
    assert point.gap_symmetry.uses_ladder == uses_ladder
    on_gpu, on_cpu = (
        each.get_central_value(compute_discrete_gap(each, 2))
        for each in measure_on_both_devices(point)
    )
    assert_agrees(on_gpu, on_cpu, 0.03)
