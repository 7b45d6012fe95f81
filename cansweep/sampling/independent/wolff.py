"""Wolff's single-cluster update with over-relaxation: the independent check and timing baseline."""

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from cansweep.kernels.compiling import cached
from cansweep.kernels.formulas import overrelax, to_local_frame
from cansweep.models.spin_model import SpinModel
from cansweep.sampling.streams import create_scalar_state, uniform


class Wolff:
    """A cycle is `clusters` reflections, then `relaxations` sweeps, then a measurement."""

    name = "Wolff"

    def __init__(
        self, model: SpinModel, seed: int, clusters: int = 1, relaxations: int = 2
    ) -> None:
        lattice = model.lattice
        self.model, self.clusters, self.relaxations = model, clusters, relaxations
        self._state = create_scalar_state(seed)
        self._spins = np.tile([1.0, 0.0], (lattice.sites, 1))
        self._sequence = np.concatenate(lattice.colours).astype(np.uint32)
        self._neighbours, self._bonds = (
            lattice.neighbours.astype(np.uint32),
            lattice.bonds.astype(np.uint32),
        )
        self.cluster_fraction = 1.0  # mean cluster size over the site count, in the last call

    @property
    def spins(self) -> Tensor:
        return torch.from_numpy(self._spins).float()[..., None]

    def equilibrate(self) -> None:
        for _ in range(4):  # tune the cluster count to flip about a third of the lattice per cycle
            self.advance(250)
            self.clusters = max(1, round(0.35 / self.cluster_fraction))

    def advance(self, cycles: int) -> Tensor:
        """Run `cycles` cycles, and return the model's sums at each, [cycles, rows, 2, 1]."""
        sums = np.empty((cycles, len(self._bonds) + 1, 2))
        tables = self._sequence, self._neighbours, (0,) * self._neighbours.shape[1], self._bonds
        flipped = _run(
            self._spins,
            *tables,
            float(self.model.beta * self.model.graph.couplings[0]),
            self.clusters,
            self.relaxations,
            self._state,
            sums,
        )
        self._spins /= np.linalg.norm(self._spins, axis=1, keepdims=True)
        self.cluster_fraction = flipped / (cycles * self.clusters * len(self._spins))
        return torch.from_numpy(sums)[..., None]


@njit(inline="always")
def _exceeds_exponential(sample: float, x: float) -> bool:
    """Return `sample` > exp(-x), for x >= 0. Two Taylor bounds avoid most exponentials."""
    if sample * (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24)))) > 1:
        return True
    return sample > 1 - x * (1 - x * (1 / 2 - x / 6)) and sample > math.exp(-x)


@njit(inline="always")
def flip_cluster(
    spins: Any, neighbours: Any, coordination: Any, beta: float, state: Any, queue: Any
) -> int:
    """Grow and reflect one cluster of `spins`, and return its size.

    A flipped spin has a negative projection on the reflection normal, so it needs no visited flag.
    """
    angle = 2 * math.pi * uniform(state)
    normal_x, normal_y = math.cos(angle), math.sin(angle)
    site = int(uniform(state) * len(spins))
    projection = spins[site, 0] * normal_x + spins[site, 1] * normal_y
    if projection < 0:
        normal_x, normal_y, projection = -normal_x, -normal_y, -projection
    spins[site, 0] -= 2 * projection * normal_x
    spins[site, 1] -= 2 * projection * normal_y
    queue[0], head, tail = site, 0, 1
    while head < tail:
        site, head = queue[head], head + 1
        strength = -2 * beta * (spins[site, 0] * normal_x + spins[site, 1] * normal_y)
        for column in range(len(coordination)):
            neighbour = neighbours[site, column]
            projection = spins[neighbour, 0] * normal_x + spins[neighbour, 1] * normal_y
            if projection > 0 and _exceeds_exponential(uniform(state), strength * projection):
                spins[neighbour, 0] -= 2 * projection * normal_x
                spins[neighbour, 1] -= 2 * projection * normal_y
                queue[tail], tail = neighbour, tail + 1
    return tail


@cached(fastmath=True)
def _run(
    spins: Any,
    sequence: Any,
    neighbours: Any,
    coordination: Any,
    bonds: Any,
    beta: float,
    clusters: int,
    relaxations: int,
    state: Any,
    sums: Any,
) -> int:
    queue, flipped = np.empty(2 * len(spins), np.uint32), 0
    for cycle in range(len(sums)):
        for _ in range(clusters):
            flipped += flip_cluster(spins, neighbours, coordination, beta, state, queue)
        for _ in range(relaxations):
            for site in sequence:
                field_x = field_y = 0.0
                for column in range(len(coordination)):
                    field_x += spins[neighbours[site, column], 0]
                    field_y += spins[neighbours[site, column], 1]
                spins[site, 0], spins[site, 1] = overrelax(
                    spins[site, 0], spins[site, 1], field_x, field_y
                )
        for direction in range(len(bonds)):
            cosines = sines = 0.0
            for bond in range(bonds.shape[1]):
                start, end = bonds[direction, bond, 0], bonds[direction, bond, 1]
                cos, sin = to_local_frame(
                    spins[end, 0], spins[end, 1], spins[start, 0], spins[start, 1]
                )
                cosines, sines = cosines + cos, sines + sin
            sums[cycle, direction, 0], sums[cycle, direction, 1] = cosines, sines
        total_x = total_y = 0.0
        for site in range(len(spins)):
            total_x, total_y = total_x + spins[site, 0], total_y + spins[site, 1]
        sums[cycle, -1, 0], sums[cycle, -1, 1] = total_x, total_y
    return flipped
