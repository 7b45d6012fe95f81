"""The fully frustrated model, where clusters fail: cansweep beside a Metropolis chain."""

import itertools
import tempfile
import time
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from benchmarks.common import row, table
from benchmarks.costs import ratio, repeats
from cansweep.models.geometry import GRID_CENTRE
from cansweep.models.spin_model import SpinModel
from cansweep.sampling import streams
from cansweep.sampling.batching import Batching
from cansweep.sampling.checkpoints import load_network
from cansweep.sampling.independent.metropolis import Metropolis
from cansweep.sampling.moments import compute_moments, compute_sample_helicity
from cansweep.sampling.network.measurer import NetworkMeasurer
from cansweep.sampling.sweeper import Sweeper
from cansweep.scan.config.loading import load_config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.results.scan import Scan
from cansweep.statistics.autocorrelation import integrated_time

CONFIG = Path(__file__).parent.parent / "configs/frustrated.yaml"
TUNING_CYCLES, TIMES_PER_BATCH = 60_000, 50


def tuned_metropolis(model: SpinModel) -> tuple[Metropolis, int]:
    """With the cycles that make a batch independent of the next."""
    chain, trials = Metropolis(model, 1), []
    chain.equilibrate()
    for chain.relaxations in (1, 3, 6):
        started = time.process_time()
        moments = compute_moments(model, chain.advance(TUNING_CYCLES))
        seconds = time.process_time() - started
        helicity_time, chirality_time = (
            integrated_time(series.flatten().numpy())
            for series in (compute_sample_helicity(model, moments), moments["chirality"])
        )
        trials.append((seconds * helicity_time, chain.relaxations, chirality_time))
    _, chain.relaxations, slowest = min(trials)
    return chain, max(2000, round(TIMES_PER_BATCH * slowest))


def compare(folder: Path, size: int, beta: float) -> list[object]:
    stored = Scan(folder).find(size, beta)
    network, protocol = load_network(stored.read_checkpoint()), stored.attempt.protocol
    model, seeds, generator = network.model, itertools.count(10**6), streams.create_generator(size)
    measurer, sweeper = (
        NetworkMeasurer(network, Batching.from_memory_limit(2e9, network)),
        Sweeper(model, beta),
    )
    (chain, cycles), (walkers, _) = (
        tuned_metropolis(model),
        measurer.sample_swept_walkers(protocol, 0),
    )

    def observed(moments: dict[str, object]) -> list[float]:
        values = compute_sample_helicity(model, moments), moments["chirality"]
        return [float(value.mean()) for value in values]

    def whole() -> list[float]:
        block = measurer.measure_block(protocol, next(seeds))
        centre = {
            name: each[0, GRID_CENTRE]
            for name, each in block.items()
            if name.startswith(("cur", "chi"))
        }
        return [block["weight"][0], *observed(centre)]

    theirs = repeats(lambda: [1.0, *observed(compute_moments(model, chain.advance(cycles)))])
    alone = repeats(
        lambda: [
            1.0,
            *observed(compute_moments(model, sweeper.advance(walkers, cycles // 2, generator))),
        ]
    )
    ours = repeats(whole)
    variances = ours[:, 1].mean(1) + theirs[:, 1].mean(1)
    sigmas = (ours[:, 0].mean(1) - theirs[:, 0].mean(1)) / np.sqrt(variances / ours.shape[2])
    return [
        *(
            size,
            f"{1 / beta:.2f}",
            f"{stored.summary.convergence.diagnostics['ess']:.0%}",
            theirs[0, 2].mean(),
        ),
        *(ratio(ours[0], theirs[0]), ratio(ours[1], theirs[1]), ratio(alone[0], theirs[0])),
        ", ".join(f"{each:+.1f}" for each in sigmas),
    ]


def run(pool: Executor) -> None:
    config = load_config(CONFIG, ["measurement.helicity_error=0.005"])
    with tempfile.TemporaryDirectory() as folder:
        run_inline(config, Path(folder))
        table(
            *("L", "T", "ESS", "The chain's cost", "Helicity", "Chirality"),
            *("Helicity, sweeps alone", "Differences in sigmas"),
        )
        places = zip(*((point.size, point.beta) for point in config.points), strict=True)
        for cells in pool.map(compare, itertools.repeat(Path(folder)), *places):
            row(cells)
