"""Vortex counting without computing angles.

The complex bond factors exp(i d) are multiplied around a plaquette. Its winding number is the
signed number of times that the running product crosses the negative real axis.
"""

from typing import Any, NamedTuple

from cansweep.kernels.formulas import rotate, to_local_frame
from cansweep.kernels.simd import atomic_add, broadcast_scalar, get_thread_range, inlined, where
from cansweep.kernels.spins import apply_link, load_spin


class Plaquettes(NamedTuple):
    """Tables of the plaquettes that have all their bonds.

    A plaquette with fewer corners repeats its last one, and zero entries contribute nothing. The
    arrays have a leading replica axis, which `select_plaquettes` removes.
    """

    corners: Any  # [plaquettes, corners]: row indices into the spin array
    links: Any  # [plaquettes, corners, 2]: link factor from the previous corner
    fluxes: Any  # [plaquettes, 3]: exp(-i flux), and flux / 2 pi


@inlined
def select_plaquettes(plaquettes: Any, replica: int) -> Any:
    corners, links = plaquettes.corners[replica], plaquettes.links[replica]
    return Plaquettes(corners, links, plaquettes.fluxes[replica])


@inlined
def add_vortices(spins: Any, plaquettes: Any, plain: bool, sums: Any, row: int) -> None:
    """Add the sum of |winding - flux| over `plaquettes` to row `row` of `sums`.

    If `plain` is true, the links and fluxes are not read.
    """
    corners, zero, one = plaquettes.corners, broadcast_scalar(0.0), broadcast_scalar(1.0)
    total = zero
    for plaquette in get_thread_range(0, len(corners)):
        x, y, winding = one, zero, zero
        if not plain:
            x, y = x * plaquettes.fluxes[plaquette, 0], y + plaquettes.fluxes[plaquette, 1]
            winding = winding + plaquettes.fluxes[plaquette, 2]
        previous_x, previous_y = load_spin(spins, corners[plaquette, corners.shape[1] - 1])
        for corner in range(corners.shape[1]):
            linked_x, linked_y = spin_x, spin_y = load_spin(spins, corners[plaquette, corner])
            if not plain:
                linked_x, linked_y = apply_link(spin_x, spin_y, plaquettes.links, plaquette, corner)
            cos, sin = to_local_frame(linked_x, linked_y, previous_x, previous_y)
            crossing_sign = where(zero < y * sin, where(zero < sin, one, zero - one), zero)
            x, rotated_y = rotate(x, y, cos, sin)
            winding = winding + where(rotated_y * y < zero, crossing_sign, zero)
            y, previous_x, previous_y = rotated_y, spin_x, spin_y
        total = total + where(winding < zero, zero - winding, winding)
    atomic_add(sums, row, total)
