"""Cost, error^2 x core-seconds, of the helicity: cansweep and its two halves beside Wolff."""

import itertools
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from benchmarks.common import KT_BETA, row, table, weighted_helicities
from cansweep.models.geometry import GRID_CENTRE
from cansweep.models.spin_model import SpinModel
from cansweep.sampling import streams
from cansweep.sampling.batching import Batching
from cansweep.sampling.checkpoints import load_network
from cansweep.sampling.independent.wolff import Wolff
from cansweep.sampling.moments import compute_moments, compute_sample_helicity
from cansweep.sampling.network.measurer import NetworkMeasurer
from cansweep.sampling.sweeper import Sweeper
from cansweep.scan.config.loading import validate_config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.results.scan import Scan
from cansweep.statistics.autocorrelation import integrated_time

POINTS = [
    (8, KT_BETA),
    (13, 1.0),
    (16, 0.8),
    (16, KT_BETA),
    (16, 1.4),
    (24, 1.2),
    (32, KT_BETA),
    (64, KT_BETA),
]
REPEATS, BATCHES, SECONDS = 8, 12, 0.5  # each repeat takes at least this many batches and seconds

Sampler = Callable[[], Sequence[float]]  # one batch: its weight, then weight times each observable


def tuned_wolff(model: SpinModel, seed: int = 1) -> Wolff:
    wolff = Wolff(model, seed)
    large = model.lattice.sites > 10_000
    wolff.advance(1500 if large else 3000)
    whole = max(1, round(0.35 / wolff.cluster_fraction))

    def cost(moves: tuple[int, int]) -> float:
        wolff.clusters, wolff.relaxations = moves
        started = time.process_time()
        sums = wolff.advance(max(2000 if large else 4000, 2**22 // model.lattice.sites))
        return (time.process_time() - started) * integrated_time(
            compute_sample_helicity(model, compute_moments(model, sums)).flatten().numpy()
        )

    wolff.clusters, wolff.relaxations = min(
        itertools.product({1, whole, 2 * whole}, (2, 4) if large else (1, 2, 4)), key=cost
    )
    return wolff


def repeats(sampler: Sampler) -> np.ndarray:
    """Mean, squared error and cost of each repeat, [observables, 3, repeats]."""
    results = []
    for _ in range(REPEATS):
        batches, started = [], time.process_time()
        while len(batches) < BATCHES or time.process_time() - started < SECONDS:
            batches.append(sampler())
        spent, (weights, *sums) = time.process_time() - started, np.array(batches).T
        mean = np.sum(sums, 1) / weights.sum()
        variance = (
            np.var(sums - np.outer(mean, weights), 1, ddof=1) * len(weights) / weights.sum() ** 2
        )
        results.append((mean, variance, variance * spent))
    return np.array(results).T


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    """With a 90% interval from resampling the repeats."""
    picks = np.random.default_rng(1).integers(REPEATS, size=(2, 2000, REPEATS))
    low, high = np.quantile(ours[2][picks[0]].mean(1) / theirs[2][picks[1]].mean(1), [0.05, 0.95])
    return f"{ours[2].mean() / theirs[2].mean():.2f} ({low:.2f} to {high:.2f})"


def compare(folder: Path, size: int, beta: float) -> list[object]:
    stored = Scan(folder).find(size, beta)
    network, protocol, generator = (
        load_network(stored.read_checkpoint()),
        stored.attempt.protocol,
        streams.create_generator(size),
    )
    model, batching, seeds = (
        network.model,
        Batching.from_memory_limit(2e9, network),
        itertools.count(10**6),
    )
    measurer, sweeper = NetworkMeasurer(network, batching), Sweeper(model, beta)
    wolff, (walkers, _) = tuned_wolff(model), measurer.sample_swept_walkers(protocol, 0)

    def whole() -> tuple[float, float]:
        block = measurer.measure_block(protocol, next(seeds))
        moments = {
            name: column[0, GRID_CENTRE] for name, column in block.items() if name.startswith("cur")
        }
        return block["weight"][0], compute_sample_helicity(model, moments)

    def network_alone() -> tuple[float, float]:
        log_weights, helicities = weighted_helicities(network, batching.limit, generator)
        weights = (log_weights - protocol.log_weight_reference).exp()
        return float(weights.sum()), float(weights @ helicities)

    def chain(advance: Callable[[], object]) -> Sampler:
        return lambda: (
            1.0,
            float(compute_sample_helicity(model, compute_moments(model, advance())).mean()),
        )

    (theirs,) = repeats(chain(lambda: wolff.advance(max(1000, 2**20 // model.lattice.sites))))
    (ours,), (alone,) = repeats(whole), repeats(network_alone)
    (sweeps,) = repeats(chain(lambda: sweeper.advance(walkers, 512, generator)))
    training = sum(trial.seconds for attempt in stored.record.attempts for trial in attempt.trials)
    saving = 1 - ours[2].mean() / theirs[2].mean()
    break_even = f"{training / saving:.0f} s" if saving > 0 else "never"
    scatter = np.sqrt(ours[0].var(ddof=1) / ours[1].mean())
    ratios = (ratio(each, theirs) for each in (ours, alone, sweeps))
    return [
        size,
        f"{beta:g}",
        f"{stored.summary.convergence.diagnostics['ess']:.0%}",
        theirs[2].mean(),
        *ratios,
        break_even,
        f"{scatter:.1f}",
    ]


def run(pool: Executor) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for size, beta in POINTS:  # trained as a scan would, each from its nearest predecessor
            run_inline(
                validate_config({"sizes": size, "betas": beta, "sampler": "network"}), Path(folder)
            )
        table(
            "L",
            "beta",
            "ESS",
            "Wolff's cost",
            "cansweep",
            "Network alone",
            "Sweeps alone",
            "Break-even",
            "Scatter / error",
        )
        for cells in pool.map(compare, itertools.repeat(Path(folder)), *zip(*POINTS, strict=True)):
            row(cells)
