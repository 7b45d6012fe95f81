"""The form of `multiscale` that assumes no symmetry, against exact sums and quadratures."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special

from cansweep.models.settings import Model
from cansweep.models.spin_spaces import build_directions
from cansweep.networks.building import build_network
from cansweep.networks.registry import Shape
from cansweep.networks.symmetry_group import SymmetryGroup
from cansweep.sampling import streams
from cansweep.sampling.checkpoints import dump_checkpoint, load_network
from cansweep.sampling.network.measurer import NetworkMeasurer
from cansweep.sampling.registry import SAMPLERS
from cansweep.statistics.value import Value
from tests.core.helpers import (
    assert_agrees,
    build_test_point,
    measure_with_network,
    train_test_network,
)
from tests.core.tensor_models import ALL_TERMS, CHIRAL_FIELD

EASY_AXIS = Model("heisenberg", single_ion=-0.5)
MODELS = {
    "all terms": ALL_TERMS,
    "chiral": CHIRAL_FIELD,
    "easy axis": EASY_AXIS,
    "kitaev": Model("heisenberg", "honeycomb", kitaev=0.6, gamma=0.3),
    "stripes": Model("heisenberg", coupling_2=-0.8, single_ion=-0.3),
    "three sublattices": Model("heisenberg", "triangular", coupling=-1, field_z=1.5),
    "bilayer": Model("heisenberg", "kagome", layers=2, interlayer=-0.5, single_ion=-0.2),
    "open": Model("heisenberg", boundary="open", field_x=0.3, field_z=0.2),
    "flux": Model("xxz", flux=0.25, field_z=0.3),
    "sixfold": Model(clock_strength=0.3),
    "villain": Model("villain", field_x=0.3),
    "soft": Model("phi4", field_y=0.3),
    "clock": Model("clock", "triangular", q=5, coupling=-1),
    "diluted ising": Model("ising", dilution=0.3),
}


def build_perturbed_network(model, size=4, beta=1.0):
    """Return an untrained network in which every parameter matters."""
    network = build_network(build_test_point(size, beta, model), Shape(is_cartesian=True))
    generator = streams.create_generator(1)
    for parameter in network.parameters():
        parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator)
    return network


def compute_log_weights(model, spins):
    return model.log_weight(model.compute_sums(spins), model.beta)


def measure_briefly(network, monkeypatch):
    """Return 32 blocks of `network`, with short sweeps."""
    monkeypatch.setattr(NetworkMeasurer, "_choose_walkers_and_cycles", lambda *_: (16, 64))
    return measure_with_network(network)


def compute_exact_log_z(model):
    """Return ln Z / N of the clock spins of `model`, as a sum over all states."""
    state_count, site_count = model.hamiltonian.spin_space.state_count, model.lattice.sites
    states = np.indices([state_count] * site_count).reshape(site_count, -1)
    spins = torch.from_numpy(build_directions(state_count)[states]).float().mT
    log_sum = float(compute_log_weights(model, spins).logsumexp(0))
    return Value(log_sum / site_count - math.log(state_count), 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_the_kernel_and_torch_give_one_density_and_symmetries_keep_the_energy(name):
    network, generator = build_perturbed_network(MODELS[name]), streams.create_generator(2)
    spins, log_prob = network.sample(40, generator)
    assert torch.allclose(log_prob, network.log_prob(spins), atol=1e-3)
    moved = network.build_walkers(spins, generator)
    before, after = (compute_log_weights(network.model, batch) for batch in (spins, moved))
    assert torch.allclose(before, after, atol=1e-3) and before.std() > 0.1
    assert torch.allclose(moved, spins) == (name == "all terms")


def test_a_site_cannot_change_its_own_or_earlier_conditionals():
    network = build_perturbed_network(CHIRAL_FIELD, 5)
    spins, _ = network.sample(1, streams.create_generator(1))
    before, _ = network.compute_conditionals(spins)
    for index, site in enumerate(network.sites[:-1].tolist()):
        changed = spins.clone()
        changed[site] *= -1
        after, _ = network.compute_conditionals(changed)
        assert torch.equal(after[: index + 1], before[: index + 1])
        assert index > 2 or not torch.equal(after, before)


@pytest.mark.parametrize("field", [0.005, 0.1, 3.0, 200.0])
@pytest.mark.parametrize("name", ["heisenberg", "xy"])
def test_draws_follow_their_density(name, field):
    """Free spins in a field have a known ln Z, which draws of another density would miss."""
    model = Model(name, coupling=1e-6 * field, field_x=0.6 * field, field_y=-0.8 * field)
    network = build_network(build_test_point(4, 1.0, model), Shape(is_cartesian=True))
    spins, log_prob = network.sample(8000, streams.create_generator(1))
    mean = special.i0e(field) if name == "xy" else -math.expm1(-2 * field) / (2 * field)
    log_z = 16 * (field + math.log(mean))
    weights = (network.log_target(spins, 1.0) - log_prob - log_z).exp()
    value = Value(float(weights.mean()), float(weights.std()) / math.sqrt(len(weights)))
    assert_agrees(value, Value(1.0, 0.0), 0.05)
    assert abs(value.sigmas_from(Value(0.8, 0.0))) > 4


@pytest.mark.parametrize(
    ("model", "pattern", "state_count"),
    [
        (EASY_AXIS, lambda x, y: 1 + 0 * x, 2),
        (MODELS["stripes"], lambda x, y: (-1) ** x, 4),
        (MODELS["three sublattices"], lambda x, y: np.where((x - y) % 3, 1, -1), 3),
        (replace(EASY_AXIS, field_z=0.1), lambda x, y: 1 + 0 * x, 1),
    ],
)
def test_symmetries_reach_every_ordered_state_equally_often(model, pattern, state_count):
    graph = build_test_point(6, 1.0, model).graph
    spins = torch.zeros(36, 3, 1200)
    spins[:, 2] = torch.from_numpy(pattern(*graph.lattice.cells.T))[:, None]
    moved = SymmetryGroup(graph).apply_random_elements(spins, streams.create_generator(1))
    _, counts = moved[:, 2].round().unique(dim=1, return_counts=True)
    assert len(counts) == state_count
    assert (counts - 1200 / state_count).abs().max() < 4 * math.sqrt(1200 / state_count)


@pytest.mark.parametrize(
    ("model", "size", "beta"),
    [
        (Model("ising"), 4, 0.44),
        (Model("ising"), 4, 3.0),
        (Model("ising", "triangular", coupling=-1, field_x=0.5), 3, 2.0),
        (Model("clock", q=3), 3, 4.0),
        (Model("villain_clock", q=4), 3, 0.7),
    ],
)
def test_clock_spins_give_the_exact_ln_z(model, size, beta, monkeypatch):
    network = train_test_network(size, beta, 48, model=model)
    measurement, exact = measure_briefly(network, monkeypatch), compute_exact_log_z(network.model)
    assert SAMPLERS["network"].assess_convergence(measurement).trusted
    assert_agrees(measurement["log_z"], exact, 3e-3)
    one_sector = Value(exact.value - math.log(2) / size**2, 0.0)
    assert measurement["log_z"].sigmas_from(one_sector) > 4


def test_cooled_draws_give_the_exact_ln_z(monkeypatch):
    point = build_test_point(4, 0.8, Model("ising", field_x=0.05))
    network = build_network(point, Shape(beta=0.2, is_cartesian=True))
    measurement, exact = measure_briefly(network, monkeypatch), compute_exact_log_z(network.model)
    assert measurement.total("missed_probability") == 0
    assert_agrees(measurement["log_z"], exact, 3e-3)
    assert measurement["log_z"].sigmas_from(Value(exact.value - math.log(2) / 16, 0.0)) > 4


def test_a_missed_sector_is_reported_and_leaves_ln_z_unbiased(monkeypatch):
    network = train_test_network(4, 1.5, 0, model=Model("ising"))
    network.first_spin.initial[1] = -30  # so that every draw is magnetised along +x
    measurement, exact = measure_briefly(network, monkeypatch), compute_exact_log_z(network.model)
    assert_agrees(measurement["log_z"], exact, 5e-3)
    diagnostics = SAMPLERS["network"].assess_convergence(measurement)
    assert "misses states" in diagnostics.reason
    assert diagnostics.diagnostics["missed_probability"] == pytest.approx(0.5, abs=0.2)

    monkeypatch.setattr(SymmetryGroup, "apply_random_elements", lambda _, spins, __: spins)
    measurement = measure_briefly(network, monkeypatch)
    assert measurement["log_z"].sigmas_from(exact) < -4
    assert not SAMPLERS["network"].assess_convergence(measurement).trusted


def test_a_chiral_magnet_in_a_field_has_the_reference_ln_z(monkeypatch):
    """The reference is from another network, with its own energy function."""
    network = train_test_network(8, 1 / 0.6, 120, model=CHIRAL_FIELD)
    measurement = measure_briefly(network, monkeypatch)
    assert SAMPLERS["network"].assess_convergence(measurement).trusted
    assert_agrees(measurement["log_z"], Value(1.34100, 5e-5), 2e-4)
    variational = measurement.value(measurement.ratio("log_weight", "draws") / 64)
    assert variational.sigmas_from(Value(1.34100, 5e-5)) < -4


def test_a_checkpoint_loads_and_starts_another_size():
    network, point = build_perturbed_network(CHIRAL_FIELD), build_test_point(4, 1.0, CHIRAL_FIELD)
    tensors = {f"network.{name}": value for name, value in network.state_dict().items()}
    loaded = load_network(dump_checkpoint(tensors, point, Shape(is_cartesian=True)))
    spins, _ = network.sample(4, streams.create_generator(1))
    assert torch.equal(loaded.log_prob(spins), network.log_prob(spins))
    larger = build_network(replace(point, size=7), Shape(channels=2, is_cartesian=True))
    larger.inherit(network.state_dict())
    for name, value in larger.state_dict().items():
        assert torch.equal(value, network.state_dict()[name][: len(value)])
