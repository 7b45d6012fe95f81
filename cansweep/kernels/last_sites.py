"""Kernels for mutually non-adjacent sites, whose conditionals are exactly von Mises.

Both kernels modify spins [groups, sites, 2] in place. See `spins.sum_neighbours` for the tables.
"""

from typing import Any

from cansweep.kernels.simd import broadcast_scalar, get_group_range, get_thread_range, kernel
from cansweep.kernels.spins import store_spin, sum_neighbours
from cansweep.kernels.von_mises import compute_concentration_and_peak, draw_von_mises


@kernel
def draw_last_sites(random: Any, _scratch: Any, groups: Any, visits: Any, couplings: Any) -> None:
    for group in get_group_range(len(groups)):
        spins = groups[group]
        for visit in get_thread_range(0, len(visits)):
            x, y = sum_neighbours(spins, visits, couplings, visit)
            x, y = draw_von_mises(random, x, y)
            store_spin(spins, visits[visit, 0], x, y)


@kernel
def remove_last_sites(
    _random: Any, _scratch: Any, groups: Any, visits: Any, couplings: Any, parameters: Any
) -> None:
    """Zero the spins in `visits`, and store each conditional's concentration and peak density.

    The output `parameters` has shape [groups, visits, 2].
    """
    for group in get_group_range(len(groups)):
        spins = groups[group]
        for visit in get_thread_range(0, len(visits)):
            x, y = sum_neighbours(spins, visits, couplings, visit)
            kappa, peak = compute_concentration_and_peak(x, y)
            store_spin(parameters[group], 2 * visit, kappa, peak)
            store_spin(spins, visits[visit, 0], broadcast_scalar(0.0), broadcast_scalar(0.0))
