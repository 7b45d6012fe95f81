"""The samplers, by the name used in the config and the scan directory."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass

from cansweep.models.boundary_conditions import ALL_BOUNDARIES, BOUNDARIES
from cansweep.models.ground_state import Order, find_ground_state
from cansweep.models.hamiltonian import Hamiltonian
from cansweep.models.point import Point, Series
from cansweep.networks.registry import MAX_TILT_LENGTH
from cansweep.sampling.chain.sampler import ChainSampler
from cansweep.sampling.network.cooling import get_drawing_beta
from cansweep.sampling.network.sampler import NetworkSampler
from cansweep.sampling.sampler import Sampler

AUTO_SAMPLER, NETWORK_SAMPLER, CHAIN_SAMPLER = "auto", "network", "chain"
SINGLE_ANCHOR_SAMPLER = "single_anchor"  # one network for a whole field sweep
ANCHORED_SAMPLERS = ("anchored", SINGLE_ANCHOR_SAMPLER)
SAMPLERS: dict[str, Sampler] = {NETWORK_SAMPLER: NetworkSampler(), CHAIN_SAMPLER: ChainSampler()}

_MAX_SITES = 1200
_MAX_COOLED_SITES = 50
_MAX_FRUSTRATED_SITES = 100


def is_network_worthwhile(point: Point) -> bool:
    """Return whether a network should converge at `point`, within a few times the chains' cost."""
    hamiltonian = point.hamiltonian
    state = find_ground_state(hamiltonian)
    if hamiltonian.symmetry.is_broken or state.needs_survey or state.order is Order.AXIS:
        return False
    if hamiltonian.potential.narrow or state.length > MAX_TILT_LENGTH:
        return False
    if get_drawing_beta(point) == point.beta:
        return point.sites <= _MAX_SITES
    return point.sites <= (_MAX_FRUSTRATED_SITES if state.frustrated else _MAX_COOLED_SITES)


def can_anchor(point: Point, lowest_beta: float | None, network_fits: bool) -> bool:
    """Return whether `point` is at the config's `lowest_beta`, and small enough to be trained."""
    is_hottest = math.isclose(point.beta, lowest_beta or 0.0, rel_tol=1e-9)
    return is_hottest and network_fits and point.sites <= _MAX_SITES


@dataclass(frozen=True)
class SamplerChoice:
    """The config's `sampler`, and what its `network` and `training` sections imply for `auto`."""

    name: str = AUTO_SAMPLER
    is_network_configured: bool = False  # so it is used wherever it fits
    is_training_configured: bool = False  # so the network is used wherever it is worthwhile
    is_network_studied: bool = False  # it is the subject of the scan, so chains never replace it
    lowest_beta: float | None = None  # of the config's list, where `anchored` trains its network

    @property
    def is_network_only(self) -> bool:
        return self.name == NETWORK_SAMPLER or (
            self.name == AUTO_SAMPLER and self.is_network_studied
        )

    def list_samplers(
        self,
        point: Point,
        network_fits: bool,
        unanchored_series: Container[Series],
        is_in_budget: Callable[[Point], bool],
    ) -> tuple[str, ...]:
        """Return the names of the samplers for `point`. Each takes over if the one before fails."""
        if point.seams:
            return (NETWORK_SAMPLER,) if point.seams in BOUNDARIES else (CHAIN_SAMPLER,)
        if self.is_network_only:
            return (NETWORK_SAMPLER,)
        if self.name in ANCHORED_SAMPLERS:
            is_trained = can_anchor(point, self.lowest_beta, network_fits)
            is_trained &= point.series not in unanchored_series
        elif self.name == AUTO_SAMPLER:
            is_trained = self._is_requested(point, network_fits) or is_in_budget(point)
        else:
            return (self.name,)
        return (NETWORK_SAMPLER, CHAIN_SAMPLER) if is_trained else (CHAIN_SAMPLER,)

    def _is_requested(self, point: Point, network_fits: bool) -> bool:
        """Return whether the config's sections select the network at `point`, at any cost."""
        if self.is_network_configured:  # with a broken symmetry, chains cost far less than training
            return network_fits and not point.hamiltonian.symmetry.is_broken
        return self.is_training_configured and is_network_worthwhile(point)

    def list_boundary_points(self, hamiltonian: Hamiltonian) -> tuple[str, ...]:
        """Return the `Point.seams` of the points that give one size's gap for `hamiltonian`."""
        by_networks = self.name == NETWORK_SAMPLER and not hamiltonian.spin_space.has_axis
        return tuple(BOUNDARIES) if by_networks else (ALL_BOUNDARIES,)
