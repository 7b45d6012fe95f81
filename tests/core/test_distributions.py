import numpy as np
import pytest
import torch
from scipy import special, stats

from cansweep.networks import beta_mixture, von_mises
from cansweep.sampling import streams
from tests.core.helpers import build_spins_from_angles, sample_von_mises

KAPPAS = [0.0, 1e-8, 0.01, 0.7, 3.0, 6.0, 12.0, 40.0, 1e3, 1e5]


@pytest.mark.parametrize("scale", [0.3, 5, 100])
def test_the_beta_mixture_and_its_gradient_match_scipy_and_double_precision(scale):
    generator = streams.create_generator(1)
    outputs = (scale * torch.randn(7, 6, 21, generator=generator)).requires_grad_()
    s, weights = torch.rand(2, 7, 21, generator=generator)
    results = []
    for dtype in (torch.float32, torch.float64):  # the kernel, and torch's operations
        values = beta_mixture.log_prob(outputs.to(dtype), s, 1 - s)
        results.append((values.detach(), *torch.autograd.grad((values * weights).sum(), outputs)))
    a, b = beta_mixture.convert_to_parameters(outputs.detach().double()).chunk(2, 1)
    expected = special.logsumexp(stats.beta(a, b).logpdf(s[:, None]), 1, b=1 / 3)
    for values, _ in results:
        np.testing.assert_allclose(values, expected, atol=1e-5 * max(1, scale))
    np.testing.assert_allclose(results[0][1], results[1][1], atol=2e-5 * max(1, scale))


def test_the_beta_mixture_propagates_a_diverged_output():
    outputs, s = torch.zeros(1, 4, 2), torch.full((1, 2), 0.5)
    outputs[0, 1, 0] = torch.nan
    assert beta_mixture.log_prob(outputs, s, s).isnan().tolist() == [[True, False]]


def test_von_mises_normaliser_and_its_slope_match_scipy():
    kappa = torch.tensor(KAPPAS, requires_grad=True)
    value = von_mises.log_normaliser(kappa)
    value.sum().backward()
    exact = kappa.detach().double().numpy()
    assert value.tolist() == pytest.approx(np.log(special.i0e(exact)) + exact, rel=3e-7, abs=1e-6)
    assert kappa.grad.tolist() == pytest.approx(special.i1e(exact) / special.i0e(exact), abs=1e-3)


def test_von_mises_sampling_terminates_on_nan():
    assert sample_von_mises(torch.full((1, 2, 16), torch.nan)).isnan().all()


@pytest.mark.parametrize("kappa", KAPPAS)
def test_von_mises_draws_are_unit_vectors_around_the_mean(kappa):
    natural = kappa * build_spins_from_angles(torch.full((1, 100_001), 2.0))
    x, y = sample_von_mises(natural)[0]
    assert torch.allclose(x**2 + y**2, torch.ones(1), atol=1e-5)
    angles = (torch.complex(x, y) * np.exp(-2j)).angle()
    assert stats.kstest(angles, stats.vonmises(max(kappa, 1e-12)).cdf).pvalue > 1e-4
    assert stats.kstest(angles, stats.vonmises(1.2 * kappa + 0.1).cdf).pvalue < 1e-4


def draw_beta_spins(a, b, seed):
    parameters = torch.tensor([a, b])[None, :, None].repeat(1, 1, 20_000)
    log_odds = beta_mixture.draw_log_odds(parameters, streams.create_generator(seed))
    return beta_mixture.convert_to_spins(log_odds)


@pytest.mark.parametrize(("a", "b"), [(0.2, 0.2), (0.15, 3.0), (2.0, 5.0), (3000.0, 1000.0)])
def test_beta_draws_follow_their_distribution(a, b):
    spins = draw_beta_spins(a, b, seed=2)
    s, complement = (part[0].double() for part in beta_mixture.unit_interval(spins))
    s = s.where(s < 0.5, 1 - complement)
    assert stats.kstest(s, stats.beta(a, b).cdf).pvalue > 1e-4
    assert stats.kstest(s, stats.beta(1.2 * a, b).cdf).pvalue < 1e-4


def test_beta_is_finite_at_the_branch_cut_and_splits_its_mass_at_tiny_parameters():
    spins = draw_beta_spins(1e-6, 3e-6, seed=3)
    spins[..., 0] = torch.tensor([1.0, 0.0])
    s, complement = beta_mixture.unit_interval(spins)
    assert beta_mixture.log_prob(torch.full((1, 2, 20_000), -30.0), s, complement).isfinite().all()
    assert float((s > 0.5).float().mean()) == pytest.approx(0.25, abs=4 * 0.0031)


def test_streams_depend_on_the_high_bits_of_their_seed():
    first, same, other = (
        torch.rand(2000, generator=streams.create_generator(seed)) for seed in (5, 5, 5 + 2**40)
    )
    assert torch.equal(first, same)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.1
    assert stats.kstest(other, "uniform").pvalue > 1e-4
