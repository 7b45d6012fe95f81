"""The transitions that a Hamiltonian allows, known before any measurement."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np

from cansweep.analysis.order_changes import OrderChange, list_breakable_orders
from cansweep.models.candidate_orders import CandidateOrder, list_candidate_orders
from cansweep.models.ground_state import (
    ISOTROPIC,
    GroundState,
    Order,
    compute_axis_stiffnesses,
    compute_ground_stiffness,
    find_ground_state,
)
from cansweep.models.hamiltonian import Hamiltonian
from cansweep.models.percolation import is_percolating
from cansweep.models.settings import MODEL_CACHE_SIZE
from cansweep.models.symmetry import BROKEN_SYMMETRY

_OPEN_BOUNDARIES = (
    "the helicity is undefined with open boundaries, where a twist costs nothing. Use periodic "
    "ones for T_KT."
)
_EASY_AXIS = "spins on an easy axis have no KT point. Their transition is an Ising one."
_MIN_WEAK_LENGTH = 0.9  # in cells: below it the lattice sets the size of a vortex core
_MIN_CROSSOVER_LENGTHS = 3  # along a torus's side, for its spins to act as planar or Ising ones


class Z2Order(StrEnum):
    """The order parameters whose symmetry group is Z2. The values are those of `ising_order`."""

    AXIS = "axis"
    CHIRALITY = "chirality"
    STRIPES = "stripes"
    SPINS = "spins"  # which select one of the two directions along a nematic axis


@dataclass(frozen=True)
class TransitionPrediction:
    """Which analyses apply to a Hamiltonian, and with which constants."""

    layer_count: int = 1  # of independent layers, each of which adds one universal jump
    fractions: tuple[int, ...] = (1,)  # the q for which vortices of charge 1/q may unbind
    chiral: bool = False  # a chiral transition may lie close to T_KT
    no_kt_reason: str | None = None  # why the model can have no T_KT
    excludes_transition: bool = False  # no order can set in at any T > 0
    has_crossings: bool = True  # whether to search for the helicity's crossings
    z2_order: Z2Order | None = None
    has_net_moment: bool = True  # of the ground state: a Curie point, or else a Néel point
    min_side: float = 0.0  # in cells, of a torus that may be fitted
    has_weak_easy_plane: bool = False  # and no other length, so `kt.easy_plane` gives its flow
    # If `is_surveyed`, the data decide which of `candidates` set in, and the fields above describe
    # only `change`, one of those that the survey found.
    is_surveyed: bool = False
    candidates: tuple[CandidateOrder, ...] = ()
    mean_field_temperature: float = 1.0
    may_reorient: bool = False  # its anisotropies compete
    change: OrderChange | None = None
    # Without a twist, the stiffness tensor at T = 0 over the root of its determinant; else None.
    stiffness_shape: tuple[float, ...] | None = None

    @property
    def beta_range(self) -> tuple[float, float]:
        return self.change.beta_range if self.change else (0.0, math.inf)

    @property
    def has_helicity(self) -> bool:
        return self.stiffness_shape is None

    @property
    def universal_jump(self) -> float:
        """beta Y at which integer vortices unbind (Nelson and Kosterlitz 1977)."""
        return 2 / math.pi * self.layer_count

    @property
    def is_searchable(self) -> bool:
        """Whether there is a crossing or an order to search for."""
        return self.has_crossings or self.z2_order is not None or self.is_surveyed

    @property
    def min_sampled_side(self) -> float:
        """In cells. A survey needs one length only, and its smaller sizes guide the search."""
        return self.anisotropy_length if self.is_surveyed else self.min_side

    @property
    def anisotropy_length(self) -> float:
        """In cells; 0 if the spins have no crossover."""
        return self.min_side / _MIN_CROSSOVER_LENGTHS

    def describe_min_side(self) -> str:
        """Return why sizes below `min_side` give no estimate."""
        side = 2 * math.ceil(self.min_side / 2)
        return (
            f"the anisotropy is so weak that sizes below {side} show only a crossover of isotropic "
            f"spins. A fit needs three beyond it, such as {side}, {3 * side // 2} and {2 * side}."
        )


PLAIN_KT = TransitionPrediction()


@lru_cache(maxsize=MODEL_CACHE_SIZE)
def predict_transitions(hamiltonian: Hamiltonian) -> TransitionPrediction:
    """Derive the prediction from the ground state and the bond potential of `hamiltonian`."""
    if hamiltonian.flaw or not hamiltonian.periodic:
        return TransitionPrediction(no_kt_reason=hamiltonian.flaw or _OPEN_BOUNDARIES)
    state, fractions = find_ground_state(hamiltonian), hamiltonian.potential.fractions
    if reason := _explain_no_search(hamiltonian, state):
        return TransitionPrediction(no_kt_reason=reason, has_crossings=False)
    if reason := _explain_no_transition(hamiltonian, state):
        return TransitionPrediction(
            no_kt_reason=reason, excludes_transition=True, has_crossings=False
        )
    if state.needs_survey:
        return _predict_survey(hamiltonian, state)
    z2_order = Z2Order(state.order) if state.order and state.twofold else None
    if fractions == (1, 2) and not state.frustrated and hamiltonian.independent_layers == 1:
        z2_order = Z2Order.SPINS
    pattern = state.pattern
    return TransitionPrediction(
        layer_count=hamiltonian.independent_layers,
        fractions=(1,) if state.frustrated else fractions,
        chiral=state.order is Order.CHIRALITY,
        no_kt_reason=None if state.has_jump else _explain_missing_jump(state),
        has_crossings=state.order is not Order.AXIS,
        z2_order=z2_order,
        has_net_moment=pattern is not None and not any(pattern.wave) and sum(pattern.signs) != 0,
        min_side=_MIN_CROSSOVER_LENGTHS * state.length,
        has_weak_easy_plane=_has_weak_easy_plane(hamiltonian, state),
    )


def _has_weak_easy_plane(hamiltonian: Hamiltonian, state: GroundState) -> bool:
    is_one_clean_layer = hamiltonian.cell.layers == 1 and not hamiltonian.vacancies
    is_collinear_plane = state.order is Order.MAGNETISATION and state.has_jump
    is_weak = hamiltonian.potential.cosine and state.length > _MIN_WEAK_LENGTH
    return is_one_clean_layer and is_collinear_plane and is_weak


def _predict_survey(hamiltonian: Hamiltonian, state: GroundState) -> TransitionPrediction:
    shape, stiffness = None, compute_ground_stiffness(hamiltonian)
    softer, stiffer = sorted(compute_axis_stiffnesses(hamiltonian, stiffness))
    # The state's length is along the stiffer axis. `min_side` is the mean of a torus's two sides.
    length = state.length * (softer / stiffer) ** 0.25 if math.isfinite(state.length) else 0.0
    if not hamiltonian.symmetry.rotation:
        shape = tuple((stiffness / math.sqrt(np.linalg.det(stiffness))).flatten().tolist())
    return TransitionPrediction(
        layer_count=hamiltonian.independent_layers,
        no_kt_reason="the survey of the temperatures decides which transitions there are",
        has_crossings=False,
        min_side=_MIN_CROSSOVER_LENGTHS * length,
        excludes_transition=not list_breakable_orders(list_candidate_orders(hamiltonian)),
        is_surveyed=True,
        candidates=list_candidate_orders(hamiltonian),
        mean_field_temperature=hamiltonian.mean_field_temperature,
        may_reorient=state.may_reorient,
        stiffness_shape=shape,
    )


def _explain_no_search(hamiltonian: Hamiltonian, state: GroundState) -> str | None:
    """Return why no transition of `hamiltonian`, with the ground state `state`, can be located."""
    if hamiltonian.symmetry.is_broken and hamiltonian.flux:
        return BROKEN_SYMMETRY
    if not state.is_commensurate:
        return (
            f"the ground state is {state.name}. Every torus strains it by a different amount, so "
            "its transitions cannot be extrapolated in size. It is sampled at given temperatures."
        )
    return None


def _explain_no_transition(hamiltonian: Hamiltonian, state: GroundState) -> str | None:
    """Return why `hamiltonian`, with the ground state `state`, has no transition at T > 0."""
    if state.length == math.inf and not state.needs_survey:
        return f"{ISOTROPIC}. Give single_ion, or a zz other than 1."
    if not is_percolating(hamiltonian):
        return (
            f"with {hamiltonian.vacancies:.0%} of its sites vacant, the lattice is past its "
            "percolation threshold and falls apart, so it has no transition. Lower the dilution."
        )
    return None


def _explain_missing_jump(state: GroundState) -> str:
    if state.order is Order.AXIS:
        return _EASY_AXIS
    name = state.name or "not the aligned one"
    return (
        f"no universal jump is established for this model, whose ground state is {name}. The "
        "crossings are those with 2T/pi."
    )
