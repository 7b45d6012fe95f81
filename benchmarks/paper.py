"""The two estimators of arXiv:2005.04857 as its supplement's table computes them, from a scan.

python -m benchmarks.paper DIR

Each entry of that table is one ensemble of 1000 draws, so its scatter is measured over many. The
weighted estimator is printed even where `export` withholds it: it is then biased.
"""

import math
import sys
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.common import row, table
from cansweep.networks.base import Network
from cansweep.observables.thermal import compute_vortex_moments
from cansweep.sampling import streams
from cansweep.sampling.batching import compute_ess_fraction
from cansweep.sampling.checkpoints import load_network
from cansweep.scan.results.scan import Scan
from cansweep.statistics.value import Value

ENSEMBLE_SIZE, ENSEMBLE_COUNT = 1000, 200


def measure_ensemble(network: Network, seed: int) -> dict[str, float]:
    model, generator = network.model, streams.create_generator(seed)
    draws, log_prob = network.sample(ENSEMBLE_SIZE, generator)
    log_weights = network.log_target(draws, network.beta) - log_prob
    spins, site_count = network.complete(draws, generator), model.lattice.sites
    samples: dict[str, Tensor] = {
        "energy": model.compute_totals(model.compute_sums(spins)).energy / site_count,
        "vortex pairs": compute_vortex_moments(model, spins)["vortices"] / (2 * site_count),
    }
    means = {"effective draws": ENSEMBLE_SIZE * compute_ess_fraction(log_weights)}
    for name, values in samples.items():
        means[f"direct {name}"] = float(values.mean())
        means[f"weighted {name}"] = float((log_weights.softmax(0) * values).sum())
    return means


def print_estimators(directory: Path) -> None:
    table("Point", "Quantity", "Mean", "Standard deviation of one ensemble")
    for point, stored in Scan(directory).stored.items():
        if not (stored.state and stored.sampler.has_network):
            continue
        network = load_network(stored.read_checkpoint())
        ensembles = [measure_ensemble(network, seed) for seed in range(ENSEMBLE_COUNT)]
        for name in ensembles[0]:
            values = torch.tensor([ensemble[name] for ensemble in ensembles])
            deviation, mean = map(float, torch.std_mean(values))
            error = deviation / math.sqrt(ENSEMBLE_COUNT)
            row([f"{point.series.label} {point.label}", name, Value(mean, error), deviation])


if __name__ == "__main__":
    print_estimators(Path(sys.argv[1]))
