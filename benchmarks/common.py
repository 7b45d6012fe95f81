"""Shared by the benchmarks. Needs only torch, numpy and scipy."""

import time
from collections.abc import Callable, Iterable

import torch

from cansweep.models.point import Point, Series
from cansweep.networks.base import Network
from cansweep.networks.building import build_network
from cansweep.networks.registry import Shape
from cansweep.sampling import streams
from cansweep.sampling.batching import Batching, compute_ess_fraction
from cansweep.sampling.moments import compute_moments, compute_sample_helicity
from cansweep.sampling.network.training import Trainer
from cansweep.sampling.tasks import Training

KT_BETA = 1.1199


def table(*headings: str) -> None:
    print()
    row(headings)
    print("|---" * len(headings) + "|")


def row(cells: Iterable[object]) -> None:
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def train(
    size: int,
    steps: int,
    source: Network | None = None,
    seed: int = 1,
    device: str = "cpu",
    batch: int = 64,
) -> Network:
    network = build_network(Point(Series(), size, KT_BETA), Shape(), seed, device)
    if source:
        network.inherit(source.state_dict())
    trainer = Trainer(
        network,
        Training(steps, batch=batch),
        10**6 * seed,
        Batching.from_memory_limit(2e9, network),
    )
    while not trainer.finished:
        trainer.advance()
    return network


def weighted_helicities(
    network: Network, count: int, generator: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """The network alone: log weights and helicities of one batch. The energy is measured too."""
    spins, log_weights = next(Batching(count, count).iterate_draws(network, count, generator))
    moments = compute_moments(
        network.model, network.model.compute_sums(network.complete(spins, generator))
    )
    return log_weights, compute_sample_helicity(network.model, moments)


def ess_and_rate(
    network: Network, seconds: float = 5.0, memory: float = 2e9
) -> tuple[float, float]:
    """The ESS, and effective draws per second."""
    count, generator = (
        Batching.from_memory_limit(memory, network).limit,
        streams.create_generator(99, network.device),
    )
    weighted_helicities(network, count, generator)[0].cpu()
    parts, started = [], time.perf_counter()
    while time.perf_counter() - started < seconds:
        parts.append(weighted_helicities(network, count, generator)[0].cpu())
    elapsed, ess = time.perf_counter() - started, compute_ess_fraction(torch.cat(parts))
    return ess, ess * count * len(parts) / elapsed
