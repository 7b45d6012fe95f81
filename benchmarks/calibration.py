"""Do the error bars cover the truth as often as they claim?

    python -m benchmarks.calibration [networks] [chains]

Seeds count up from 1, and every one is reported.
"""

import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import row, table
from cansweep.models.point import derive_stream_seed
from cansweep.observables.registry import Measurement
from cansweep.sampling.batching import Batching
from cansweep.sampling.checkpoints import load_network
from cansweep.sampling.execution import prepare_process
from cansweep.sampling.network.measurer import NetworkMeasurer
from cansweep.sampling.registry import SAMPLERS
from cansweep.scan.config.loading import validate_config
from cansweep.scan.driver.inline import run_inline
from cansweep.statistics.blocks import MIN_BLOCKS, concatenate
from cansweep.statistics.value import Value
from tests import reference

SMALL_SEEDS, LARGE_NETWORKS, MEASUREMENTS, COOLED_SEEDS = 200, 3, 20, 80


def small_lattice_misses(seed: int, **settings: object) -> dict[str, float]:
    """In sigmas, for a whole scan of one point. The error asked for makes it top up its draws."""
    given = {
        "sizes": 4,
        "betas": 1.0,
        "seed": seed,
        "sampler": "network",
        "measurement": {"helicity_error": 4e-4},
    }
    with tempfile.TemporaryDirectory() as folder:
        scan = run_inline(validate_config(given | settings), Path(folder))
        (point,), (crossing,) = scan.rows(), scan.kt()["crossings"]
    misses = {
        name: Value(point[name], point[f"{name}_error"]).sigmas_from(reference.EXACT_4[1.0][name])
        for name in ("energy", "helicity", "log_z")
        if point[name] is not None or name != "log_z"
    }
    return misses | {
        "crossing": Value(crossing["beta"], crossing["beta_error"]).sigmas_from(
            reference.CROSSING_AT_4
        )
    }


def large_lattice_misses(seed: int) -> list[float]:
    """Independent measurements with one network, each of the fewest blocks that are trusted."""
    config = validate_config(
        {"sizes": [16, 32], "betas": reference.KT_BETA, "seed": seed, "sampler": "network"}
    )
    with tempfile.TemporaryDirectory() as folder:
        scan = run_inline(config, Path(folder))
        stored = scan.stored[config.points[-1]]
        network = load_network(stored.read_checkpoint())
    measurer, misses = NetworkMeasurer(network, Batching.from_memory_limit(1e9, network)), []
    for repeat in range(MEASUREMENTS):
        protocol = measurer.run_pilot(
            derive_stream_seed(seed, stored.point, "pilot", repeat)
        ).protocol
        blocks, wanted = [], MIN_BLOCKS
        while len(blocks) < wanted:
            seeds = (
                derive_stream_seed(seed, stored.point, "calibrate", repeat, i)
                for i in range(len(blocks), wanted)
            )
            blocks += [measurer.measure_block(protocol, each) for each in seeds]
            measurement = Measurement(
                concatenate(blocks), stored.record.geometry, stored.point.beta
            )
            verdict = SAMPLERS["network"].assess_convergence(measurement)
            wanted = int(np.ceil(wanted * verdict.growth))
        helicity = measurement["helicity"]
        misses.append(
            helicity.sigmas_from(reference.HELICITY_AT_KT[32]) if verdict.trusted else np.nan
        )
    return misses


def cooled_misses(seed: int) -> dict[str, float]:
    """Exact cases: cos 2d is the XY model in 2 phi, and no chirality is preferred."""

    def scanned(size: int, beta: float, **model: object) -> dict[str, Any]:
        given = {"sizes": size, "betas": beta, "seed": seed, "model": model, "sampler": "network"}
        given |= {
            "training": {"steps": 48, "learning_rate": 1e-2},
            "measurement": {"helicity_error": 0.01},
        }
        with tempfile.TemporaryDirectory() as folder:
            return run_inline(validate_config(given), Path(folder)).rows()[0]

    def miss(point: dict[str, Any], name: str, truth: float) -> float:
        return np.nan if point[name] is None else (point[name] - truth) / point[f"{name}_error"]

    nematic, exact = scanned(4, 1.0, name="generalised", delta=0), reference.EXACT_4[1.0]
    return {
        "L=4 nematic helicity": miss(nematic, "helicity", 4 * exact["helicity"].value),
        "L=4 nematic log_z": miss(nematic, "log_z", exact["log_z"].value),
        "L=8 signed chirality": miss(scanned(8, 2.5, flux=0.5), "signed_chirality", 0),
    }


def chain_misses(seed: int) -> dict[str, float]:
    """As the network's; and at L=32, where chains have cluster moves."""
    misses = {f"L=4 {k}": z for k, z in small_lattice_misses(seed, sampler="chain").items()}
    if seed <= COOLED_SEEDS:
        point = chain_row(seed, sizes=32, betas=reference.KT_BETA)
        helicity = Value(point["helicity"] or np.nan, point["helicity_error"] or 1)
        misses["L=32 helicity"] = helicity.sigmas_from(reference.HELICITY_AT_KT[32])
    return misses


def chain_row(seed: int, **settings: object) -> dict[str, Any]:
    """From the shortest run that is trusted."""
    given = {"sampler": "chain", "seed": seed, "measurement": {"helicity_error": 1}} | settings
    with tempfile.TemporaryDirectory() as folder:
        return run_inline(validate_config(given), Path(folder)).rows()[0]


def frustrated_row(seed: int) -> dict[str, Any]:
    """At the chiral transition, where chains are slowest."""
    return chain_row(seed, sizes=24, temperatures=0.453, model={"flux": 0.5})


def chains(pool: Executor) -> list[bool]:
    """No exact value is known of the frustrated model, so its runs are held against their mean."""
    misses = list(pool.map(chain_misses, range(1, SMALL_SEEDS + 1)))
    met = [
        report(f"chains, {name}", (each[name] for each in misses if name in each), *limits)
        for name in misses[0]
        for limits in [((0.83, 1.17), 0.25) if "L=4" in name else ((0.7, 1.3), 0.4)]
    ]
    rows = list(pool.map(frustrated_row, range(1, COOLED_SEEDS + 1)))
    for name in ("energy", "helicity", "ising_binder"):
        values, errors = (
            np.array([r.get(k) for r in rows], float) for k in (name, f"{name}_error")
        )
        z = (values - np.nanmean(values)) / errors
        met.append(report(f"chains, frustrated L=24 {name}", z, (0.7, 1.3)))
    return met


def report(
    name: str, misses: Iterable[float], rms_range: tuple[float, float], most_mean: float = np.inf
) -> bool:
    everything = np.array(list(misses))
    z = everything[np.isfinite(everything)]
    rms = np.sqrt(np.mean(z**2))
    met = bool(rms_range[0] <= rms <= rms_range[1] and abs(z.mean()) <= most_mean)
    figures = f"{rms:.2f}", f"{z.mean():+.2f}", f"{np.abs(z).max():.1f}"
    row([name, len(z), len(everything) - len(z), *figures, "yes" if met else "NO"])
    return met


def networks(pool: Executor) -> list[bool]:
    large = pool.map(large_lattice_misses, range(1, LARGE_NETWORKS + 1))
    small = list(pool.map(small_lattice_misses, range(1, SMALL_SEEDS + 1)))
    met = [
        report(f"L=4 {name}", (each[name] for each in small), (0.83, 1.17), 0.25)
        for name in small[0]
    ]
    cooled = list(pool.map(cooled_misses, range(1, COOLED_SEEDS + 1)))
    met += [report(name, (each[name] for each in cooled), (0.7, 1.3), 0.4) for name in cooled[0]]
    return [*met, report("L=32 helicity", np.concatenate(list(large)), (0.7, 1.3))]


def main() -> None:
    parts = [
        part for part in (networks, chains) if part.__name__ in sys.argv[1:] or not sys.argv[1:]
    ]
    table("Quantity", "Results", "Withheld", "RMS z", "Mean z", "Largest", "In range")
    with ProcessPoolExecutor(initializer=prepare_process, initargs=(1,)) as pool:
        met = [each for part in parts for each in part(pool)]
    sys.exit(not (met and all(met)))


if __name__ == "__main__":
    main()
