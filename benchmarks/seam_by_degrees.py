"""The mirror with sweeps alone: the seam's coupling of S_y is taken from 1 to -1 by degrees.

ln Z(0, M) / Z(0, 0) is the integral of beta <sum of S_y S_y' over the seam>, by Gauss's rule.
"""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cansweep.common.arrays import Floats
from cansweep.models.boundary_conditions import BOUNDARIES
from cansweep.models.geometry import Size
from cansweep.models.graph import Graph
from cansweep.models.point import Series
from cansweep.models.spin_model import SpinModel
from cansweep.sampling import streams
from cansweep.sampling.chain.initial_spins import draw_initial_spins
from cansweep.sampling.sweeper import Sweeper
from cansweep.statistics.value import Value

_NODES, _COPIES, _CYCLES = 12, 8, 1000


@dataclass(frozen=True)
class _PartlyMirrored(Graph):
    factor: float = -1.0

    @cached_property
    def signs(self) -> Floats:
        return np.where(self.lattice.crossings[..., 1] % 2, self.factor, 1.0)


def log_mirror(size: int, beta: float) -> tuple[Value, float]:
    """With its error squared times the sweeps' seconds, were those shared at their best."""
    factors, weights = np.polynomial.legendre.leggauss(_NODES)
    means, errors, seconds = np.transpose([_slope(size, beta, each) for each in factors])
    value = Value(-weights @ means, float(np.linalg.norm(weights * errors)))
    return value, float(weights @ (errors * seconds**0.5)) ** 2


def _slope(size: int, beta: float, factor: float) -> tuple[float, float, float]:
    graph = _PartlyMirrored(
        Series().hamiltonian, Size(size, size), 0, BOUNDARIES["0_mirror"], 0, factor
    )
    model, generator = SpinModel(graph, beta), streams.create_generator(round(1000 * (1 + factor)))
    batch = Sweeper(model, beta).batch
    packed = batch.pack([draw_initial_spins(model, generator).repeat(1, 1, _COPIES)])
    started = time.process_time()  # one call, so that Python's overhead does not count
    batch.advance(packed, _CYCLES, [generator])
    seconds = time.process_time() - started
    starts, ends = graph.lattice.bonds[graph.signs != 1].T
    components, sums = packed.numpy()[:, :, 1], 0.0
    for _ in range(_CYCLES):
        batch.advance(packed, 1, [generator])
        sums += (components[:, starts] * components[:, ends]).sum(1, float)
    walkers = beta * np.ravel(sums) / _CYCLES
    return walkers.mean(), walkers.std(ddof=1) / len(walkers) ** 0.5, seconds
