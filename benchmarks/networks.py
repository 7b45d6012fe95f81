"""The networks by themselves: training, drawing, and the published one by full passes."""

import math
import statistics
import tempfile
from concurrent.futures import Executor

import torch

import cansweep
from benchmarks.common import KT_BETA, ess_and_rate, row, seconds_of, table, train
from cansweep.models.point import Point, Series
from cansweep.networks import beta_mixture
from cansweep.networks.building import build_network
from cansweep.networks.pixelcnn import PixelCNN
from cansweep.networks.registry import Shape
from cansweep.sampling.batching import Batching
from cansweep.sampling.network.training import Trainer
from cansweep.sampling.tasks import Training


def ours_after(seconds: float, seed: int) -> tuple[float, float, float]:
    """Seconds really trained from cold at L=16, ESS, and effective draws per second."""
    train(16, 16)
    steps, networks = round(0.95 * seconds * 96 / seconds_of(lambda: train(16, 96))), []
    spent = seconds_of(lambda: networks.append(train(16, steps, seed=seed)))
    return spent, *ess_and_rate(networks[0])


def multiscale(pool: Executor) -> None:
    table("Sampler at L=16", "Training seconds", "ESS", "Effective draws per second")
    runs = [("multiscale", pool.submit(ours_after, 60, 1))]
    runs += [("multiscale", pool.submit(ours_after, 4, seed)) for seed in (1, 2, 3)]
    for name, result in runs:
        seconds, ess, rate = result.result()
        row([name, f"{seconds:.0f}", f"{ess:.1%}", f"{rate:,.0f}"])


@torch.no_grad()
def draw_by_full_passes(network: PixelCNN, count: int, generator: torch.Generator) -> torch.Tensor:
    """As the paper's authors do, though in the cache-sized parts that suit it best."""
    parts = []
    for part in Batching.from_memory_limit(2e9, network).split_into_passes(
        torch.zeros(network.size**2, 2, count)
    ):
        spins = part.clone()
        for site in range(len(spins)):
            outputs = network.compute_conditionals(spins)[..., site].T.unflatten(0, (2, -1))
            components = torch.randint(network.channels, outputs.shape[2:], generator=generator)
            chosen = outputs[None, :, components, torch.arange(len(components))]
            parameters = beta_mixture.convert_to_parameters(chosen)
            log_odds = beta_mixture.draw_log_odds(parameters ** bool(site), generator)
            spins[site] = beta_mixture.convert_to_spins(log_odds)[0]
        parts.append(spins)
    return torch.cat(parts, 2)


def pixelcnn_step(size: int, cached: bool) -> float:
    network = build_network(Point(Series(), size, KT_BETA), Shape("pixelcnn", 50))
    settings = Training(10, 1e-3, 1000, steps_per_draw=1, relaxed_share=0, optimizer="adam")
    trainer = Trainer(network, settings, 1, Batching.from_memory_limit(2e9, network))
    trainer.advance()
    if not cached:
        network.draw_spins = lambda count, generator: draw_by_full_passes(network, count, generator)
    return statistics.median(seconds_of(trainer.advance) for _ in range(3 if cached else 1))


def multiscale_to_error() -> float:
    """Seconds to a helicity error of 0.001 at L=8, training included."""
    with tempfile.TemporaryDirectory() as folder:
        return seconds_of(lambda: cansweep.train(8, KT_BETA, folder))


def pixelcnn(pool: Executor) -> None:
    cases = [(16, False), (8, True), (16, True), (32, True), (8, False)]
    step = dict(zip(cases, pool.map(pixelcnn_step, *zip(*cases, strict=True)), strict=True))
    table("pixelcnn, batch 1000, 50 channels", "Result")
    row(
        [
            "Training step at L=16: full passes, cached",
            f"{step[16, False]:.1f} s, {step[16, True]:.2f} s",
        ]
    )
    row(["Their ratio", step[16, False] / step[16, True]])
    row(
        [
            "Exponent of the cached step's time, L=8 to 32",
            math.log(step[32, True] / step[8, True], 4),
        ]
    )
    ours, theirs = pool.submit(multiscale_to_error).result(), 10_000 * step[8, False]
    row(
        [
            "Helicity to 0.001 at L=8: multiscale, full passes (extrapolated, training only)",
            f"{ours:.0f} s, {theirs:,.0f} s",
        ]
    )
