"""Every observable, large lattices and three-component spins, beside Wolff's chain.

    python -m benchmarks.chains [observables] [large] [target] [vectors] [public]

Cost is error squared times core-seconds. Seeds count up from 1.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common import KT_BETA, row, seconds_of, table
from benchmarks.costs import tuned_wolff
from benchmarks.public import spinmc_costs
from benchmarks.vector_wolff import vector_wolff_cost
from cansweep.kernels.launch import Groups
from cansweep.models.settings import Model
from cansweep.observables.registry import Measurement
from cansweep.sampling import streams
from cansweep.sampling.chain.initial_spins import draw_initial_spins
from cansweep.sampling.execution import prepare_process
from cansweep.sampling.moments import (
    Reweighter,
    build_block,
    compute_moments,
    compute_sample_helicity,
)
from cansweep.sampling.sweeper import Sweeper
from cansweep.scan.config.loading import validate_config
from cansweep.scan.driver.inline import run_inline
from cansweep.statistics.autocorrelation import integrated_time
from cansweep.statistics.blocks import concatenate
from cansweep.statistics.value import Value
from tests.core.helpers import build_test_model

NAMES = (
    "helicity",
    "energy",
    "specific_heat",
    "susceptibility",
    "vortex_density",
    "correlation_length",
)
XX0, XX0_BETA = Model("xxz", zz=0.0), 1.444


def ours(size: int, repeats: int, error: float, **settings: Any) -> tuple[dict[str, float], Value]:
    """Each observable's cost in whole scans of one point, and their mean helicity.

    Chains' equilibration counts, and a network's training does not.
    """
    costs, helicities = [], []
    for seed in range(repeats + 1):  # the first only compiles
        document = {"sizes": size if seed else 32, "betas": KT_BETA, "seed": seed, **settings}
        document["measurement"] = {"helicity_error": error if seed else 1}
        document["sampler"] = settings.get("sampler", "network" if size <= 32 else "chain")
        with tempfile.TemporaryDirectory() as folder:
            if size <= 32 and not seed:
                document["sizes"] = 4
            scan = run_inline(validate_config(document), Path(folder))
            (stored,), (values,) = scan.stored.values(), scan.rows()
        seconds = stored.measuring_seconds
        seconds += stored.attempt.trials[0].seconds * (stored.attempt.sampler == "chain")
        costs.append([values[f"{name}_error"] ** 2 * seconds for name in NAMES])
        helicities.append((values["helicity"], values["helicity_error"] ** 2))
    mean, variance = np.mean(helicities[1:], 0)
    return dict(zip(NAMES, np.mean(costs[1:], 0), strict=True)), Value(
        mean, (variance / repeats) ** 0.5
    )


def wolff_costs(size: int, blocks: int = 200, cycles: int = 160) -> dict[str, float]:
    """With the vortices and the waves measured at every cycle, and counted as free."""
    model = build_test_model(size, KT_BETA)
    wolff, reweighter = tuned_wolff(model), Reweighter(model, -1.44 * size**2)
    groups, parts = Groups(cycles, model.device), []
    for _ in range(blocks):
        sums, spins = zip(*((wolff.advance(1), wolff.spins) for _ in range(cycles)), strict=True)
        columns = reweighter.series(torch.cat(sums))[0]
        columns |= reweighter.measure_snapshots(groups, groups.pack(torch.cat(spins, 2)))
        parts.append(build_block({**columns, "weight": 1, "walkers": cycles}))
    measurement = Measurement(concatenate(parts), model.lattice.geometry, KT_BETA)
    timed = 2**24 // size**2
    started, _ = time.process_time(), wolff.advance(timed)
    seconds = (time.process_time() - started) * blocks * cycles / timed
    return {name: measurement[name].error ** 2 * seconds for name in NAMES}


def observables(pool: Executor) -> bool:
    table("L", "Sampler", *(name.replace("_", " ").capitalize() for name in NAMES))
    cases = [(16, "network", 8, 2e-4), (16, "chain", 8, 2e-4), (64, "chain", 6, 4e-4)]
    theirs = {size: pool.submit(wolff_costs, size) for size in (64, 16)}
    jobs = [pool.submit(ours, size, *rest, sampler=sampler) for size, sampler, *rest in cases]
    met = True
    for (size, sampler, *_), job in zip(cases, jobs, strict=True):
        ratios = [job.result()[0][name] / theirs[size].result()[name] for name in NAMES]
        row([size, sampler, *(f"{ratio:.2f}" for ratio in ratios)])
        met &= max(ratios) <= 0.5 and (size < 64 or ratios[0] <= 0.25)
    return met


def _wolff_helicity(size: int, seconds: float, beta: float = KT_BETA) -> tuple[float, Value]:
    model = build_test_model(size, beta)
    wolff, parts, started = tuned_wolff(model), [], time.process_time()
    while (spent := time.process_time() - started) < seconds or not parts:
        if not parts:
            started = time.process_time()
        parts.append(
            compute_sample_helicity(model, compute_moments(model, wolff.advance(1000)))
            .flatten()
            .numpy()
        )
    series = np.concatenate(parts)
    error = (2 * integrated_time(series) * series.var() / len(series)) ** 0.5
    return error**2 * spent, Value(series.mean(), error)


def large(pool: Executor) -> bool:
    table("L", "Helicity", "Wolff's", "Cost", "Wolff's cost", "Ratio")
    jobs = [
        (size, pool.submit(ours, size, repeats, 4e-4), pool.submit(_wolff_helicity, size, size / 3))
        for size, repeats in ((256, 2), (128, 3))
    ]
    met = True
    for size, own, theirs in jobs[::-1]:
        (costs, value), (cost, truth) = own.result(), theirs.result()
        row([size, value, truth, costs["helicity"], cost, f"{costs['helicity'] / cost:.2f}"])
        met &= costs["helicity"] < cost / 2 and abs(value.sigmas_from(truth)) < 4
    return met


def _time_scan(size: int, beta: float, error: float) -> tuple[float, Value]:
    """Return the core-seconds of a whole scan of one point to `error`, and its helicity."""
    document = {"sizes": size, "betas": beta, "measurement": {"helicity_error": error}}
    started = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        (values,) = run_inline(validate_config(document), Path(directory)).rows()
    return time.process_time() - started, Value(values["helicity"], values["helicity_error"])


def target(pool: Executor) -> bool:
    """Compare the time to a given error, so that overshooting it counts too."""
    size, beta, error = 160, 1.09, 4e-4
    scan = pool.submit(_time_scan, size, beta, error)
    wolff_cost, expected = pool.submit(_wolff_helicity, size, 60, beta).result()
    (seconds, helicity), wolff_seconds = scan.result(), wolff_cost / error**2
    table("L", "Helicity", "Wolff's", "Core-seconds", "Wolff's core-seconds", "Ratio")
    row([size, helicity, expected, seconds, wolff_seconds, seconds / wolff_seconds])
    return seconds < 0.7 * wolff_seconds and abs(helicity.sigmas_from(expected)) < 4


def vectors(pool: Executor) -> bool:
    table("Three components at L=32", "Ratio")
    scalar = pool.submit(vector_wolff_cost, 32, XX0_BETA)
    own = pool.submit(
        ours, 32, 8, 3e-4, model={"name": "xxz", "zz": 0}, betas=XX0_BETA, sampler="chain"
    )
    ratios = {"the helicity's cost over Wolff's": own.result()[0]["helicity"] / scalar.result()}
    shells = {"lattice": "honeycomb", "coupling_2": 0.1, "coupling_3": -0.05}
    for name, planar, vector in (
        ("square, zz = 0", Model(), XX0),
        ("three shells and single_ion", Model(**shells), Model("xxz", single_ion=0.05, **shells)),
    ):
        ratios[f"a cycle over a planar one: {name}"] = _cycle(vector) / _cycle(planar)
    for name, ratio in ratios.items():
        row([name, f"{ratio:.2f}"])
    first, *others = ratios.values()
    return first <= 0.5 and max(others) <= 2


def _cycle(settings: Model) -> float:
    model, generator = build_test_model(32, XX0_BETA, settings), streams.create_generator(1)
    sweeper, spins = Sweeper(model, model.beta), draw_initial_spins(model, generator)
    return min(seconds_of(lambda: sweeper.advance(spins, 500, generator)) for _ in range(5))


def public(pool: Executor) -> bool:
    """Needs `pip install spinmc`. That code has no helicity."""
    theirs, own = pool.submit(spinmc_costs, 16, KT_BETA), pool.submit(ours, 16, 8, 2e-4)
    table("Observable at L=16", "spinmc's cost", "Ours over it")
    for name, cost in theirs.result().items():
        row([name, cost, own.result()[0][name] / cost])
    return True


def main() -> None:
    parts = {part.__name__: part for part in (observables, large, target, vectors, public)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    prepare_process(1)
    with ProcessPoolExecutor(initializer=prepare_process, initargs=(1,)) as pool:
        sys.exit(not all([parts[name](pool) for name in chosen]))  # noqa: C419


if __name__ == "__main__":
    main()
