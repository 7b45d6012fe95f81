"""The networks, each with its own settings and defaults. Reading this needs no torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from cansweep.models.ground_state import Order, find_ground_state
from cansweep.models.hamiltonian import Hamiltonian
from cansweep.models.point import Point

Start = Literal["cold", "far", "near"]  # from no network, another point's, or a close one's

DEFAULT_NETWORK = "multiscale"
MAX_TILT_LENGTH = 0.6  # in cells: the equivariant form draws S_z from its nearest neighbours alone
_MAX_IRREGULAR_CARTESIAN_SITES = 1200  # its start diagonalises a matrix over all of them


@dataclass(frozen=True)
class Shape:
    """A network's architecture: its registered name and its constructor's settings."""

    name: str = DEFAULT_NETWORK
    channels: int = 3
    options: dict[str, Any] = field(default_factory=dict)
    beta: float | None = None  # where it draws, if that is hotter than its point
    is_cartesian: bool = False  # selects the form of `multiscale` that assumes no symmetry


@dataclass(frozen=True)
class NetworkKind:
    """One entry of the registry."""

    implementation: str  # module:class, a subclass of `base.Network`
    options: frozenset[str]  # the config's keys that its constructor takes
    defaults: Callable[[int, Start], dict[str, Any]]  # of training, for so many sites
    site_seconds: Callable[[Shape], float]  # of a step, for one site of one draw
    attempts: int = 3
    warm_start: bool = True
    learns_seams: bool = False  # whether it can draw under twisted and mirrored boundaries
    is_published: bool = False  # whether results are also given as in arXiv:2005.04857
    unfit_for: Callable[[Hamiltonian, bool], str | None] = lambda hamiltonian, square: None


def is_translation_invariant(hamiltonian: Hamiltonian) -> bool:
    """Return whether every cell of `hamiltonian` has the same bonds, with the same phases."""
    return hamiltonian.uniform and not hamiltonian.flux


def fits_cartesian_form(hamiltonian: Hamiltonian, site_count: int) -> bool:
    """Return whether the Cartesian form of `multiscale` can be built for `site_count` sites."""
    return is_translation_invariant(hamiltonian) or site_count <= _MAX_IRREGULAR_CARTESIAN_SITES


def needs_cartesian_form(point: Point) -> bool:
    """Return whether the equivariant form of `multiscale` is invalid or poor at `point`."""
    hamiltonian = point.hamiltonian
    if point.seams or point.series.network != DEFAULT_NETWORK:
        return False
    if hamiltonian.symmetry.is_broken:
        return True
    if not (hamiltonian.spin_space.has_axis and fits_cartesian_form(hamiltonian, point.sites)):
        return False
    state = find_ground_state(hamiltonian)
    return state.needs_survey or state.order is Order.AXIS or state.length > MAX_TILT_LENGTH


def _multiscale_defaults(sites: int, start: Start) -> dict[str, Any]:
    steps = max(200, round(25 * math.sqrt(sites)))
    if start == "cold" and sites > 256:
        steps *= 2
    if start == "far" and sites < 200:  # from another size's weights, the ESS is soon near 90%
        steps //= 2
    return {
        "channels": [3],
        "learning_rate": [3e-3, 1e-2],
        "steps": steps // 4 if start == "near" else steps,
        "batch": max(16, min(64, 2**15 // sites)),
    }


def _published_defaults(_sites: int, _start: Start) -> dict[str, Any]:
    """The schedule of arXiv:2005.04857."""
    return {
        "channels": [50],
        "learning_rate": [1e-3],
        "steps": 10_000,
        "batch": 1000,
        "steps_per_draw": 1,
        "relaxed_share": 0.0,
        "optimizer": "adam",
        "momentum": 0.5,
        "schedule": "plateau",
        "annealing": 0.998,
    }


def _needs_an_image(hamiltonian: Hamiltonian, square: bool) -> str | None:
    if hamiltonian.symmetry.is_broken:
        return "takes no field, biquadratic term or clock spins, and anisotropy only about one axis"
    if square and len(hamiltonian.cell.basis) == 1 and len(hamiltonian.cell.nearest) == 2:
        return None
    return "reads an image, so it needs the square lattice, L x L and one layer"


NETWORKS = {
    DEFAULT_NETWORK: NetworkKind(
        implementation="cansweep.networks.multiscale:Multiscale",
        options=frozenset({"width", "seen"}),
        defaults=_multiscale_defaults,
        site_seconds=lambda shape: 2.0e-6 if shape.is_cartesian else 0.55e-6,
        learns_seams=True,
    ),
    "pixelcnn": NetworkKind(
        implementation="cansweep.networks.pixelcnn:PixelCNN",
        options=frozenset({"width", "depth", "kernel", "residual", "dtype"}),
        defaults=_published_defaults,
        site_seconds=lambda shape: (1 + 0.06 * shape.channels) * 1e-6,
        attempts=1,  # the published schedule is one long run
        warm_start=False,
        is_published=True,
        unfit_for=_needs_an_image,
    ),
}
