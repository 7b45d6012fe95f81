"""The contract tests run over the registry, so that a new network cannot be left out."""

import numpy as np
import pytest
import torch

from cansweep.kernels.formulas import rotate, to_local_frame
from cansweep.models.point import Point, Series
from cansweep.networks import beta_mixture, von_mises
from cansweep.networks.building import build_network
from cansweep.networks.registry import NETWORKS, Shape
from cansweep.networks.sequence import site_sequence
from cansweep.sampling import streams
from cansweep.sampling.checkpoints import dump_checkpoint, load_network
from tests.core.helpers import build_spins_from_angles, build_test_model, draw_random_spins


def network_of(name, size, beta=1.0, channels=3, **options):
    return build_network(
        Point(Series(network=name), size, beta), Shape(name, channels, options), seed=7
    )


def order_and_conditionals(network, spins):
    """The sites in drawing order, and a row of conditional parameters for each."""
    parts = network.compute_conditionals(spins)
    if hasattr(network, "sites"):
        return network.sites.tolist(), torch.cat(parts, 1)[..., 0]
    return list(range(len(spins))), parts[0].T


@pytest.mark.parametrize("size", [4, 7, 12])
@pytest.mark.parametrize("name", NETWORKS)
def test_sampling_reports_the_density_of_its_draws(name, size):
    network = network_of(name, size)
    spins, log_prob = network.sample(32, streams.create_generator(1))
    assert torch.allclose(log_prob, network.log_prob(spins), atol=2e-3)
    assert torch.allclose(
        network.complete(spins, streams.create_generator(2)).norm(dim=1), torch.ones(1), atol=1e-4
    )


@pytest.mark.parametrize("size", [5, 6])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_site_cannot_change_its_own_or_earlier_conditionals(name, size):
    network, spins = network_of(name, size), draw_random_spins(size**2, 1)
    order, before = order_and_conditionals(network, spins)
    for position, site in enumerate(order):
        changed = spins.clone()
        changed[site] *= -1
        after = order_and_conditionals(network, changed)[1]
        assert torch.equal(after[: position + 1], before[: position + 1])
        assert position > 2 or not torch.equal(after, before)


@pytest.mark.parametrize("name", NETWORKS)
def test_density_is_normalised(name):
    """Given causality, normalised conditionals suffice; the last can be integrated alone."""
    network, nodes = (
        network_of(name, 4, dtype="float64") if name == "pixelcnn" else network_of(name, 4),
        4000,
    )
    with torch.no_grad():
        if name == "pixelcnn":
            network.layers[-1].linear.bias += 3  # so that the density is finite on the seam
        spins = draw_random_spins(16, 1).repeat(1, 1, nodes)
        site = order_and_conditionals(network, spins)[0][-1]
        spins[site] = build_spins_from_angles(
            (2 * torch.pi * (torch.arange(nodes) + 0.5) / nodes)[None]
        )[0]
        density = network.log_prob(spins).softmax(0) * nodes
        own = last_conditional(network, spins).exp()
    assert float(own.mean()) == pytest.approx(1, abs=1e-4)
    assert torch.allclose(own.double(), density, rtol=1e-3, atol=1e-4)


def last_conditional(network, spins):
    parts = network.compute_conditionals(spins)
    if hasattr(network, "sites"):
        return parts.log_prob(
            *to_local_frame(*spins[network.sites].split(1, 1), parts.frame_x, parts.frame_y)
        )[-1]
    return beta_mixture.log_prob(parts, *(part.T for part in beta_mixture.unit_interval(spins)))[
        :, -1
    ]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_checkpoint_loads_by_itself(name):
    network, spins = network_of(name, 5, width=8), draw_random_spins(25, 4)
    tensors = {f"network.{key}": value for key, value in network.state_dict().items()}
    data = dump_checkpoint(
        tensors, Point(Series(network=name), 5, 1.0), Shape(name, 3, {"width": 8})
    )
    assert torch.equal(load_network(data).log_prob(spins), network.log_prob(spins))


@pytest.mark.parametrize(
    "options", [{}, {"depth": 5, "residual": True}, {"kernel": 5, "dtype": "float64"}, {"depth": 2}]
)
def test_pixelcnn_cached_conditionals_equal_the_full_pass(options):
    network, spins = network_of("pixelcnn", 7, **options), draw_random_spins(49, 5)
    inputs = torch.zeros(50, 1, 5, dtype=network.dtype)
    inputs[network.ranks, 0] = beta_mixture.unit_interval(spins)[0].to(network.dtype)
    with torch.no_grad():
        full = network.compute_conditionals(spins).permute(2, 1, 0)
        outputs = torch.cat([outputs for _, outputs in network.iterate_outputs(inputs)])
    torch.testing.assert_close(outputs[network.ranks], full)


@pytest.mark.parametrize("options", [{"depth": 4, "residual": True}, {"kernel": 5}])
def test_pixelcnn_gradient_equals_finite_differences(options):
    network = network_of("pixelcnn", 4, width=2, dtype="float64", **options)
    spins, weight = draw_random_spins(16, 3), network.layers[0].linear.weight
    # gradcheck perturbs `weight` in place, and its gradient passes through every later layer.
    assert torch.autograd.gradcheck(lambda _: network.log_prob(spins), [weight])


def test_pixelcnn_draws_stay_off_the_seam_when_its_outputs_collapse():
    network = network_of("pixelcnn", 4, dtype="float64")
    network.layers[-1].linear.bias.data -= 30
    spins = network.draw_spins(2000, streams.create_generator(1))
    assert min(part.min() for part in beta_mixture.unit_interval(spins)) > 1e-29


def test_multiscale_is_invariant_under_a_global_rotation():
    network = network_of("multiscale", 8)
    spins = network.sample(16, streams.create_generator(1))[0]
    turned = torch.stack(rotate(spins[:, 0], spins[:, 1], np.cos(1.3), np.sin(1.3)), 1)
    assert torch.allclose(network.log_prob(turned), network.log_prob(spins), atol=1e-3)


@pytest.mark.parametrize("size", [4, 5])
def test_integrating_the_last_sites_out_gives_the_plain_weight(size):
    network = network_of("multiscale", size, beta=1.2)
    spins = network.complete(
        network.sample(16, streams.create_generator(1))[0], streams.create_generator(2)
    )
    natural = 1.2 * network.model.field(spins, network.last)
    log_conditional = (
        (natural * spins[network.last]).sum(1) - von_mises.log_normaliser(natural.norm(dim=1))
    ).sum(0)
    plain = network.model.log_weight(network.model.compute_sums(spins), 1.2) - log_conditional
    assert torch.allclose(network.log_target(spins, 1.2), plain.double(), atol=1e-4)


@pytest.mark.parametrize("size", [*range(4, 20), 33, 48])
def test_the_ordering_draws_every_site_once_and_looks_only_back(size):
    sequence = site_sequence(build_test_model(size).graph, 20)
    assert sorted([0, *sequence.sites, *sequence.last]) == list(range(size**2))
    for part in sequence.passes:
        assert np.isin(sequence.context[part], [0, *sequence.sites[: part.start]]).all()
    assert len(sequence.passes) <= 14 * np.log2(size)


def test_multiscale_inherits_across_sizes_and_channel_counts():
    source, heir = network_of("multiscale", 8, channels=3), network_of("multiscale", 13, channels=2)
    for parameter in source.parameters():
        parameter.data += 1
    heir.inherit(source.state_dict())
    for name, value in heir.state_dict().items():
        assert torch.equal(value, source.state_dict()[name][: len(value)])
