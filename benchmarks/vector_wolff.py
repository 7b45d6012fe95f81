"""The yardstick for three components: Wolff's chain for the square lattice with zz = 0.

Clusters reflect a planar component, over-relaxation mirrors each spin in its planar field, and
Metropolis steps move S_z.
"""

import itertools
import math
import time
from typing import Any

import numpy as np
from numba import njit

from cansweep.models.point import Point, Series
from cansweep.sampling.independent.wolff import flip_cluster
from cansweep.sampling.streams import create_scalar_state, uniform
from cansweep.statistics.autocorrelation import integrated_time


def vector_wolff_cost(size: int, beta: float) -> float:
    """Of the helicity, with the best of a few mixtures of moves."""
    lattice, state = Point(Series(), size, beta).graph.lattice, create_scalar_state(1)
    spins = np.tile([1.0, 0.0, 0.0], (lattice.sites, 1))
    tables = lattice.neighbours.astype(np.uint32), lattice.bonds.astype(np.uint32)

    def cost(moves: tuple[int, int], cycles: int = 15_000) -> float:
        series, started = np.empty(cycles), time.process_time()
        _run(spins, *tables, beta, *moves, state, series)
        return 2 * integrated_time(series) * series.var() * (time.process_time() - started) / cycles

    cost((1, 1), 2000)
    return cost(min(itertools.product((1, 2), (1, 2, 4)), key=cost), 100_000)


@njit(fastmath=True)
def _run(
    spins: Any,
    neighbours: Any,
    bonds: Any,
    beta: float,
    clusters: int,
    relaxations: int,
    state: Any,
    series: Any,
) -> None:
    queue = np.empty(2 * len(spins), np.uint32)
    for cycle in range(len(series)):
        for _ in range(clusters):
            flip_cluster(spins, neighbours, (0, 0, 0, 0), beta, state, queue)
        for sweep in range(relaxations):
            for site in range(len(spins)):
                field_x = field_y = 0.0
                for other in neighbours[site]:
                    field_x, field_y = field_x + spins[other, 0], field_y + spins[other, 1]
                x, y, z = spins[site, 0], spins[site, 1], spins[site, 2]
                along = x * field_x + y * field_y
                twice, scale = 2 * along / (field_x**2 + field_y**2 + 1e-30), 1.0
                new = z + 1.5 * (uniform(state) - 0.5) if sweep == 0 else 1.0
                if abs(new) < 1:
                    change = math.sqrt((1 - new * new) / (x * x + y * y))
                    if (change > 1 and along > 0) or uniform(state) < math.exp(
                        beta * along * (change - 1)
                    ):
                        scale, spins[site, 2] = change, new
                spins[site, 0] = scale * (twice * field_x - x)
                spins[site, 1] = scale * (twice * field_y - y)
        series[cycle] = 0
        for kind in range(2):
            cosines = sines = 0.0
            for start, end in bonds[kind]:
                cosines += spins[start, 0] * spins[end, 0] + spins[start, 1] * spins[end, 1]
                sines += spins[start, 0] * spins[end, 1] - spins[start, 1] * spins[end, 0]
            series[cycle] += (cosines - beta * sines**2) / (2 * len(spins))
