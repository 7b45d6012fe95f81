"""Kills at random moments on a cluster, and a scan of 1000 short points.

    python -m benchmarks.resilience [kills] [thousand]

The kills need root, for network namespaces.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.common import row, table
from benchmarks.scans import command
from cansweep.scan.results.scan import Scan
from tests.cluster.network import ADDRESSES, cluster_of_namespaces
from tests.processes import CANSWEEP, assert_gone, family, kill, started, trial_actors, wait_for
from tests.scans import assert_whole, write_config
from tests.stores import assert_mirrored, open_store

KILLS = 20


def kills(folder: Path) -> None:
    dice, out, done = random.Random(1), folder / "scan", Counter()
    grid = {"start": 0.9, "stop": 1.2, "count": 70}
    config = write_config(
        folder, sizes=8, betas=grid, training={"steps": 96}, measurement={"helicity_error": 5e-4}
    )

    def stored() -> set[str]:
        points = Scan(out).stored.values() if (out / "scan.json").exists() else []
        return {
            file.digest
            for point in points
            for attempt in point.record.attempts
            for file in attempt.block_files
        }

    with cluster_of_namespaces() as cluster:

        def start_driver():
            return cluster.start(
                "head",
                *CANSWEEP,
                "run",
                config,
                "--out",
                out,
                "--ray-address",
                f"{ADDRESSES['head']}:6379",
            )

        driver, kept = start_driver(), set()
        for _ in range(KILLS):
            wait_for(lambda before=kept: stored() > before, explain=driver.output)
            time.sleep(dice.uniform(0, 2))
            assert driver.poll() is None, "the scan ended before the kills did"
            kept, victim = stored(), dice.choice(["trial", "node", "driver"])
            busy = wait_for(
                lambda: [
                    host for host in ("worker1", "worker2") if trial_actors(cluster.nodes[host])
                ]
            )
            host = dice.choice(busy)
            if victim == "trial":
                kill(trial_actors(cluster.nodes[host]))
            elif victim == "node":
                kill(family(cluster.nodes[host]))
                cluster.start_worker(host)
            else:
                driver.kill()
                assert_gone(driver)
                wait_for(lambda: not any(trial_actors(node) for node in cluster.nodes.values()))
                driver = start_driver()
            done[victim] += 1
        assert driver.wait(900) == 0 and kept <= stored(), driver.output()
    scan = Scan(out)
    assert_whole(scan)
    assert_mirrored(open_store(f"sqlite:///{out}/mlflow/mlflow.db"), scan)
    print(
        f"Killed {dict(done)}. All {len(scan.stored)} points are whole, "
        "in the folder and in MLflow."
    )


def thousand(folder: Path) -> None:
    config, out = (
        write_config(
            folder,
            estimator="helicity",
            sizes=[4, 6, 8, 10],
            betas={"start": 0.9, "stop": 1.25, "count": 250},
        ),
        folder / "scan",
    )
    memory, began = {}, time.monotonic()
    with started(*CANSWEEP, "run", config, "--out", out) as driver:
        while driver.poll() is None:
            memory.setdefault(
                len(list(out.glob("points/*/*"))) // 100,
                psutil.Process(driver.pid).memory_info().rss / 1e6,
            )
            time.sleep(2)
        assert driver.returncode == 0, driver.output()
    table("1000 short points", "Result")
    row(["Seconds in all", f"{time.monotonic() - began:.0f}"])
    row(["Busy share of the trial slots", f"{Scan(out).status()['busy_share']:.1%}"])
    row(
        [
            "Driver's memory at 100, 500 and 900 points, MB",
            ", ".join(f"{memory[i]:.0f}" for i in (1, 5, 9)),
        ]
    )
    for query in ("status", "kt", "report"):
        row([f"`cansweep {query}`, seconds", command(query, out)])
    row(["Report, MB", (out / "report.html").stat().st_size / 1e6])


if __name__ == "__main__":
    for name in sys.argv[1:] or ["kills", "thousand"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"kills": kills, "thousand": thousand}[name](Path(scratch))
