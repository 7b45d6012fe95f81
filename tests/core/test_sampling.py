import math

import pytest
import safetensors.torch
import torch

from cansweep.models.point import Point, Series
from cansweep.networks.building import build_network
from cansweep.networks.registry import Shape
from cansweep.observables.registry import COMMON
from cansweep.sampling import streams
from cansweep.sampling.batching import Batching, compute_ess_fraction
from cansweep.sampling.independent.chain import Chain
from cansweep.sampling.moments import compute_moments, compute_sample_helicity
from cansweep.sampling.network.training import DivergedError, Trainer
from cansweep.sampling.registry import SAMPLERS
from cansweep.sampling.sweeper import Sweeper
from cansweep.sampling.tasks import Training
from cansweep.statistics.curves import Curve, Curves
from cansweep.statistics.value import Value
from tests import reference
from tests.core.helpers import (
    assert_agrees,
    build_spins_from_angles,
    build_test_model,
    draw_random_spins,
    measure_with_network,
    train_test_network,
)

MAX_ERRORS = {
    "energy": 1e-3,
    "helicity": 2e-3,
    "vortex_density": 2e-3,
    "specific_heat": 0.02,
    "susceptibility": 0.2,
    "log_z": 3e-4,
}


@pytest.fixture(scope="module")
def source_network():
    return train_test_network(8, 1.0, 400)


@pytest.mark.parametrize(("size", "beta"), [point for point in reference.WOLFF if point[0] <= 16])
def test_observables_agree_with_the_reference(source_network, size, beta):
    # Enough blocks that the noise of the error bars is negligible over this many comparisons.
    network, seed = (
        train_test_network(size, beta, 64, source_network),
        round(1e5 * beta + 100 * size),
    )
    measurement = measure_with_network(network, 96, seed)
    assert SAMPLERS["network"].assess_convergence(measurement).trusted
    exact = reference.EXACT_4[beta] if size == 4 else {}
    for name, expected in (reference.WOLFF[size, beta] | exact).items():
        assert_agrees(measurement[name], expected, MAX_ERRORS[name] * math.sqrt(32 / 96))


def test_reference_check_detects_one_percent_error_in_beta(source_network):
    measurement = measure_with_network(train_test_network(8, 1.01, 0, source_network))
    assert abs(measurement["energy"].sigmas_from(reference.WOLFF[8, 1.0]["energy"])) > 10


@pytest.mark.parametrize(("size", "beta"), [(5, 0.7), (9, 1.1), (16, 0.05), (16, 20.0)])
def test_odd_sizes_and_extreme_temperatures_agree_with_wolff(source_network, size, beta):
    from_network, from_wolff = (
        measure_with_network(train_test_network(size, beta, 120, source_network)),
        Chain(Point(Series(), size, beta), 3).measure(0),
    )
    assert SAMPLERS["network"].assess_convergence(from_network).trusted
    for name in MAX_ERRORS.keys() - {"log_z"}:
        assert_agrees(from_network[name], from_wolff[name], MAX_ERRORS[name])
    if beta == 20:
        assert from_network["energy"].value == pytest.approx(-2 + 1 / (2 * beta), abs=3e-4)


def test_wolff_agrees_with_the_exact_values():
    measurement = Chain(Point(Series(), 4, 0.8), 1).measure(0)
    for name in ("energy", "helicity", "specific_heat"):
        assert_agrees(measurement[name], reference.EXACT_4[0.8][name], 0.03)


@pytest.mark.parametrize("beta", [0.6, 1.0])
def test_sweeps_alone_reach_the_exact_values(beta):
    model, spins = build_test_model(4, beta), draw_random_spins(16, 512)
    sums = Sweeper(model, beta).advance(spins, 400, streams.create_generator(1))[100:]
    moments = compute_moments(model, sums)
    for name, series in (
        ("energy", moments["energy"] / 16),
        ("helicity", compute_sample_helicity(model, moments)),
    ):
        walkers = series.mean(0)
        assert_agrees(
            Value(float(walkers.mean()), float(walkers.std()) / 512**0.5),
            reference.EXACT_4[beta][name],
            2e-3,
        )
    assert torch.allclose(spins.norm(dim=1), torch.ones(1), atol=1e-5)


def test_sweeps_escape_a_winding_sector_that_traps_local_updates():
    model = build_test_model(16, 5.0)
    spins = build_spins_from_angles(
        torch.tensor(2 * math.pi * model.lattice.coordinates[:, [0]] / 16).repeat(1, 16)
    )
    currents = compute_moments(
        model, Sweeper(model, 5.0).advance(spins, 60, streams.create_generator(1))
    )["current_x"]
    assert currents[0].min() > 80 and currents[-1].abs().max() < 10


def test_reweighted_values_agree_with_direct_ones(source_network):
    measurement = measure_with_network(train_test_network(8, 1.08, 0, source_network), blocks=64)
    curve = Curve("helicity", [measurement.patch(["helicity"])])
    for beta in (1.0, 1.04, 1.12, 1.16):
        reading = curve.at(beta)
        assert_agrees(Value(reading.value, reading.error), reference.HELICITY[8, beta], 2e-3)
    assert curve.at(1.5).error == math.inf


def test_reweighted_curves_match_measurements_at_another_beta(source_network):
    hot, cold = (
        measure_with_network(train_test_network(8, b, 24, source_network), 64, int(1e4 * b))
        for b in (1.0, 1.08)
    )
    curves = Curves(hot.geometry, {0: [hot.patch(COMMON)]})
    for name in COMMON:
        assert_agrees(curves.near(name, 1.08), cold[name], 0.1 * abs(cold[name].value))
        covariance = curves.get(name).covariance([1.0, 1.001])
        assert covariance[0, 0] ** 0.5 == pytest.approx(hot[name].error, rel=0.02)
        assert covariance[0, 1] / covariance[0, 0] == pytest.approx(1, abs=0.05)
    assert abs(curves.near("log_z", 1.079).sigmas_from(cold["log_z"])) > 4


@pytest.mark.parametrize("steps", [0, 8, 24])
def test_undertrained_network_is_correct_or_untrusted(steps):
    measurement = measure_with_network(train_test_network(16, 1.0, steps))
    diagnostics = SAMPLERS["network"].assess_convergence(measurement)
    if diagnostics.trusted:
        for name, expected in reference.WOLFF[16, 1.0].items():
            assert_agrees(measurement[name], expected, MAX_ERRORS[name])
    else:
        assert "effective draws" in diagnostics.reason or "heavy-tailed" in diagnostics.reason
    assert (
        abs(
            measurement.value(measurement.ratio("direct_energy", "draws")).sigmas_from(
                reference.WOLFF[16, 1.0]["energy"]
            )
        )
        > 4
    )


def test_network_restricted_to_zero_winding_is_unbiased(source_network):
    network = train_test_network(8, 0.9, 120, source_network)
    unrestricted, sample, log_prob = (
        measure_with_network(network, 96),
        network.sample,
        network.log_prob,
    )

    def has_zero_winding(spins):
        full = (
            network.complete(spins.clone(), streams.create_generator(0))
            if spins[network.last].abs().sum() == 0
            else spins
        )
        coarse = torch.atan2(full[:, 1], full[:, 0]).view(8, 8, -1)[::2, ::2]
        windings = [
            ((coarse.roll(-1, axis) - coarse) / (2 * math.pi)).round().sum(axis).mean(0)
            for axis in (0, 1)
        ]
        return (windings[0].abs() < 0.25) & (windings[1].abs() < 0.25)

    fraction = float(
        has_zero_winding(sample(100_000, streams.create_generator(5))[0]).float().mean()
    )

    def sample_zero_winding(count, generator):
        spins, density = sample(2 * count + 50, generator)
        indices = has_zero_winding(spins).nonzero()[:count, 0]
        return spins[..., indices], density[indices] - math.log(fraction)

    network.sample = sample_zero_winding
    network.log_prob = lambda spins: (log_prob(spins) - math.log(fraction)).where(
        has_zero_winding(spins), -math.inf
    )
    restricted, expected = (
        measure_with_network(network, 96, seed=500),
        Chain(Point(Series(), 8, 0.9), 2).measure(0),
    )
    assert SAMPLERS["network"].assess_convergence(restricted).trusted
    assert_agrees(restricted["helicity"], expected["helicity"], 1e-3)
    assert_agrees(restricted["helicity"], unrestricted["helicity"], 1e-3)
    assert_agrees(restricted["log_z"], unrestricted["log_z"], 2e-4)
    assert (
        restricted.value(restricted.ratio("unswept_helicity", "weight")).sigmas_from(
            unrestricted["helicity"]
        )
        > 4
    )


def test_memory_limit_changes_batch_size_but_not_results(source_network):
    network, counts = train_test_network(4, 1.0, 64, source_network), []
    sample = network.sample

    def sample_with_memory_limit(count, generator):
        if count > 40:
            raise torch.OutOfMemoryError
        counts.append(count)
        return sample(count, generator)

    network.sample = sample_with_memory_limit
    measurement = measure_with_network(network)
    assert 16 < max(counts) <= 40
    for name, expected in reference.EXACT_4[1.0].items():
        assert_agrees(measurement[name], expected, MAX_ERRORS[name])
    assert_agrees(
        measurement.value(measurement.ratio("unswept_energy", "weight")),
        reference.EXACT_4[1.0]["energy"],
        0.02,
    )


@pytest.mark.parametrize("relaxed_share", [0.0, 0.5])
def test_training_lowers_the_variational_free_energy_towards_the_true_one(relaxed_share):
    def compute_gap_and_ess(steps):
        network = train_test_network(4, 1.0, steps, relaxed_share=relaxed_share)
        log_weights = Batching(4096, 4096).sample_log_weights(
            network, 20_000, streams.create_generator(1)
        )
        return 16 * reference.EXACT_4[1.0]["log_z"].value - float(
            log_weights.mean()
        ), compute_ess_fraction(log_weights)

    (before, _), (after, ess) = compute_gap_and_ess(0), compute_gap_and_ess(200)
    assert before > 0.05 and -0.003 < after < 0.012 and ess > 0.97


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("multiscale", {}),
        (
            "pixelcnn",
            {"optimizer": "adam", "schedule": "plateau", "plateau_patience": 3, "annealing": 0.9},
        ),
    ],
)
def test_resumed_training_equals_uninterrupted_training(name, settings):
    def build_trainer():
        network = build_network(Point(Series(), 4, 1.0), Shape(name), 3)
        return Trainer(network, Training(48, **settings), 11, Batching(512, 512))

    uninterrupted, interrupted, resumed = build_trainer(), build_trainer(), build_trainer()
    for _ in range(3):
        interrupted.advance()
    resumed.restore(safetensors.torch.load(safetensors.torch.save(interrupted.get_state_tensors())))
    for trainer in (uninterrupted, resumed):
        while not trainer.finished:
            trainer.advance()
    torch.testing.assert_close(
        resumed.get_state_tensors(), uninterrupted.get_state_tensors(), rtol=0, atol=0
    )


def test_the_published_schedule_anneals_decays_and_stops_on_convergence():
    network = build_network(Point(Series(), 4, 0.5), Shape("pixelcnn", 2, {"width": 4}))
    settings = Training(
        10_000, 1e-3, 64, 1, 0.0, "adam", 0.5, "plateau", 0.5, 20, annealing=0.9, tolerance=0.1
    )
    trainer = Trainer(network, settings, 1, Batching(64, 64))
    assert trainer.annealed_beta == pytest.approx(0.05)
    while not trainer.finished:
        trainer.advance()
    assert 200 <= trainer.step < 1000
    assert trainer.annealed_beta == pytest.approx(0.5) and trainer.learning_rate < 1e-3


@pytest.mark.parametrize("name", ["multiscale", "pixelcnn"])
def test_a_nan_is_reported_as_divergence(name):
    network = build_network(Point(Series(), 4, 1.0), Shape(name))
    next(network.parameters()).data.fill_(math.nan)
    with pytest.raises(DivergedError):
        Trainer(network, Training(16), 1, Batching(512, 512)).advance()
