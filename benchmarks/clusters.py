"""The yardsticks for the gap: scalar, compiled chains of Swendsen-Wang clusters.

Given their sizes, the signs of S_x and of S_y are two independent Ising models. A component's sign
can change across a seam wherever none of its clusters winds across that seam an odd number of
times (Hasenbusch 1993). A component's boundary is a number: 1 for a change at the first seam, plus
2 for one at the second.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numba import njit

from cansweep.common.arrays import Floats
from cansweep.kernels.formulas import overrelax, rotate, to_local_frame
from cansweep.models.boundary_conditions import HALF_TWIST_WEIGHT, SAMPLED
from cansweep.models.point import Point, Series
from cansweep.models.spin_model import SpinModel
from cansweep.sampling.chain.twists import Twists
from cansweep.sampling.streams import create_scalar_state, uniform
from cansweep.statistics.jackknife import Jackknife
from cansweep.statistics.value import Value

_CYCLES = 2000  # of a block
# By the boundaries of S_x and S_y: those that are alike by symmetry.
_PERIODIC, _HALF = [(0, 0)], [(1, 1), (2, 2)]
_MIRROR, _HALF_MIRROR = [(0, 1), (0, 2), (1, 0), (2, 0)], [(1, 3), (2, 3), (3, 1), (3, 2)]


def flipping_gap(
    size: int, beta: float, relaxations: int, half: float, mirror: float, seconds: float
) -> tuple[Value, float]:
    """The gap and its seconds, from a chain that flips its boundary.

    It visits those with a `half` turn or a `mirror` so many times more often than their Z would
    have it. Its sums give the turned ratios as cansweep's do, and the time of that is not counted.
    """
    weights, graph = np.zeros((4, 4)), Point(Series(), size, beta).graph
    for group, weight in ((_PERIODIC, 1), (_HALF, half), (_MIRROR + _HALF_MIRROR, mirror)):
        weights[tuple(np.transpose(group))] = weight
    twists = [
        Twists(SpinModel(replace(graph, seams=SAMPLED[n]), beta), beta) for n in ("0_0", "half_0")
    ]

    def turns(sums: Floats, boundaries: Floats) -> dict[str, float]:
        found: dict[str, float] = {}
        sums = np.where((boundaries == 2).all(1)[:, None, None], sums[:, ::-1], sums)
        for turned, each in enumerate(twists):
            here = (boundaries[:, 0] == boundaries[:, 1]) & (boundaries.any(1) == turned)
            rows = [each.names.index(name) for name in ("0_quarter", "half_quarter")]
            total = each.weights(torch.from_numpy(sums[here]).permute(1, 2, 0))[rows].sum()
            found |= {f"turns_{turned}": float(total), f"samples_{turned}": here.sum()}
        return found

    blocks, spent = _measured(size, beta, relaxations, weights, seconds, turns)
    turned = (
        HALF_TWIST_WEIGHT * blocks.ratio("half", "weight") * blocks.ratio("turns_1", "samples_1")
    )
    above = blocks.ratio("turns_0", "samples_0") + turned + blocks.ratio("both", "weight")
    return blocks.value(above / blocks.ratio("mirror", "weight") - 1), spent


def counting_cost(size: int, beta: float, relaxations: int, seconds: float) -> float:
    """Error squared times seconds, of a chain that stays periodic and counts its chances to flip.

    It gives only the mirrored ratios, so this is a lower bound on its cost for the gap.
    """
    weights = np.zeros((4, 4))
    weights[0, 0] = 1
    blocks, spent = _measured(size, beta, relaxations, weights, seconds)
    mirror, both = blocks.ratio("mirror", "weight"), blocks.ratio("both", "weight")
    turned = mirror[0] - both[0]  # as the gap is nearly 0
    return blocks.value((both + turned) / mirror).error ** 2 * spent


def _measured(
    size: int,
    beta: float,
    relaxations: int,
    weights: Floats,
    seconds: float,
    more: Callable[[Floats, Floats], dict[str, float]] = lambda *_: {},
) -> tuple[Jackknife, float]:
    """`weights` say how often each boundary is visited, over its partition function.

    `more` gives further columns from a block's sums and boundaries.
    """
    groups = {"weight": _PERIODIC, "half": _HALF, "mirror": _MIRROR, "both": _HALF_MIRROR}
    lattice = Point(Series(), size, beta).graph.lattice
    parities = lattice.crossings % 2 @ [1, 2]
    bonds = np.c_[lattice.bonds.reshape(-1, 2), parities.ravel()].astype(np.uint32)
    around = np.stack([lattice.neighbours, lattice.gather_by_site(parities, parities)], 2).astype(
        np.uint32
    )
    spins, boundary = np.tile([1.0, 0.0], (lattice.sites, 1)), np.zeros(2, np.int64)
    chain = spins, boundary, bonds, around, beta, relaxations, weights
    state, blocks, spent = create_scalar_state(size + 100 * relaxations), [], 0.0
    _run(*chain, state)
    while spent < seconds:
        started = time.process_time()
        chances, *records = _run(*chain, state)
        spent += time.process_time() - started
        means = {name: np.mean([chances[each] for each in own]) for name, own in groups.items()}
        blocks.append(means | more(*records))
    return Jackknife({name: np.array([each[name] for each in blocks]) for name in blocks[0]}), spent


@njit(inline="always")
def _sign(crossed: int, boundary: int) -> float:
    return (1.0, -1.0, -1.0, 1.0)[crossed & boundary]


@njit(inline="always")
def _find(parents: Any, windings: Any, site: int) -> tuple[int, int]:
    """A site's root, and the parities of the seams crossed on the way there."""
    winding = 0
    while parents[site] != site:
        parent = parents[site]
        windings[site] ^= windings[parent]
        parents[site] = parents[parent]
        winding ^= windings[site]
        site = parents[site]
    return site, winding


@njit(fastmath=True)
def _flip_clusters(
    values: Any,
    own: int,
    weights: Any,
    bonds: Any,
    beta: float,
    state: Any,
    scratch: Any,
    free: Any,
) -> int:
    """Returns the component's next boundary. `free` gets 1 for each that it could have had."""
    parents, windings, signs = scratch
    for site in range(len(values)):
        parents[site], windings[site] = site, 0
        signs[site] = 1.0 if uniform(state) < 0.5 else -1.0
    loops = 0
    for index in range(len(bonds)):
        start, end = np.int64(bonds[index, 0]), np.int64(bonds[index, 1])
        x = 2 * beta * values[start] * values[end] * _sign(bonds[index, 2], own)
        if x > 0 and uniform(state) > math.exp(-x):
            root, winding = _find(parents, windings, start)
            other, more = _find(parents, windings, end)
            winding ^= more ^ bonds[index, 2]
            if root == other:
                loops |= 1 << winding
            else:
                parents[other], windings[other] = root, winding
    chosen, total = own, 0.0
    for change in range(4):
        free[own ^ change] = loops & (0, 0b1010, 0b1100, 0b0110)[change] == 0
        weight = free[own ^ change] * weights[own ^ change]
        total += weight
        if uniform(state) * total < weight:
            chosen = own ^ change
    for site in range(len(values)):
        root, winding = _find(parents, windings, site)
        values[site] *= signs[root] * _sign(winding, own ^ chosen)
    return chosen


@njit(fastmath=True)
def _relax(spins: Any, boundary: Any, around: Any) -> None:
    for site in range(len(spins)):
        field_x = field_y = 0.0
        for slot in range(4):
            other, crossed = around[site, slot, 0], around[site, slot, 1]
            x, y = spins[other, 0], spins[other, 1]
            if crossed:
                x, y = x * _sign(crossed, boundary[0]), y * _sign(crossed, boundary[1])
            field_x, field_y = field_x + x, field_y + y
        spins[site, 0], spins[site, 1] = overrelax(spins[site, 0], spins[site, 1], field_x, field_y)


@njit(fastmath=True)
def _turn_and_sum(spins: Any, own: int, bonds: Any, state: Any, sums: Any) -> None:
    """Without a mirror all spins can be turned, which gives the clusters new axes."""
    angle = 2 * math.pi * uniform(state)
    cos, sin = math.cos(angle), math.sin(angle)
    for site in range(len(spins)):
        x, y = spins[site, 0], spins[site, 1]
        scale = 1.5 - (x * x + y * y) / 2
        spins[site, 0], spins[site, 1] = rotate(x, y, scale * cos, scale * sin)
    for kind in range(len(sums)):
        for index in range(kind * len(spins), (kind + 1) * len(spins)):
            start, end, sign = bonds[index, 0], bonds[index, 1], _sign(bonds[index, 2], own)
            x, y = to_local_frame(spins[end, 0], spins[end, 1], spins[start, 0], spins[start, 1])
            sums[kind, 0] += sign * x
            sums[kind, 1] += sign * y


@njit(fastmath=True)
def _run(
    spins: Any,
    boundary: Any,
    bonds: Any,
    around: Any,
    beta: float,
    relaxations: int,
    weights: Any,
    state: Any,
) -> tuple[Floats, Floats, Floats]:
    """The boundaries' relative Z [4, 4], and each cycle's sums over the bonds and its boundary."""
    sites, flips = len(spins), np.count_nonzero(weights) > 1
    scratch = np.empty(sites, np.int64), np.empty(sites, np.int64), np.empty(sites)
    chances, free = np.zeros((4, 4)), np.zeros((2, 4))
    sums, boundaries = np.zeros((_CYCLES, 2 * flips, 2)), np.zeros((_CYCLES, 2))
    for cycle in range(_CYCLES):
        boundaries[cycle] = boundary
        if boundary[0] == boundary[1]:
            _turn_and_sum(spins, boundary[0], bonds, state, sums[cycle])
        for axis in range(2):
            own = weights[:, boundary[1]] if axis == 0 else weights[boundary[0], :]
            arguments = own, bonds, beta, state, scratch, free[axis]
            boundary[axis] = _flip_clusters(spins[:, axis], boundary[axis], *arguments)
        # Given both sets of clusters, every boundary that they allow is as likely as its weight.
        total = 0.0
        for x, y in np.ndindex(4, 4):
            total += free[0, x] * free[1, y] * weights[x, y]
        for x, y in np.ndindex(4, 4):
            chances[x, y] += free[0, x] * free[1, y] / total
        for _ in range(relaxations):
            _relax(spins, boundary, around)
    return chances, sums, boundaries
