"""Which sizes fit a model, and those that cansweep chooses where the config names none."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

from cansweep.analysis.limits import MIN_SIZES
from cansweep.analysis.prediction import predict_transitions
from cansweep.models.builtin import build_hamiltonian
from cansweep.models.candidate_orders import find_order_definitions
from cansweep.models.eigenspaces import SpinOrder
from cansweep.models.geometry import MAX_SIZE, Size
from cansweep.models.graph import Graph
from cansweep.models.ground_state import (
    compute_axis_stiffnesses,
    compute_ground_stiffness,
    find_ground_state,
)
from cansweep.models.hamiltonian import Hamiltonian
from cansweep.models.minimisation import MAX_SHORT_PERIOD
from cansweep.models.settings import MODEL_CACHE_SIZE, Model
from cansweep.networks.registry import fits_cartesian_form

FIRST_SIZES = 4  # of a ladder: one more than a fit needs, so that it can be seen to hold still
MAX_CURVE_SITES = 600  # of the size that gives M(T), unless the anisotropy needs a larger one
# The temperatures of M(T), over the ordering temperature.
RELATIVE_TEMPERATURES = (0.19, 0.3, 0.42, 0.54, 0.66, 0.76, 0.85, 0.93, 1.07, 1.16, 1.3, 1.5)
_NETWORK_SIDE, _NETWORK_SITES, _IRREGULAR_NETWORK_SITES = 128, 49_152, 5_000
_MOST_CHOSEN_SITES = 1 << 18
_MAX_COMMON_PERIOD = 6
_BYTES_PER_SITE, _BYTES_PER_BOND = 1150, 330  # of a trial with chains, for planar spins
_BYTES_PER_TENSOR_BOND, _BYTES_PER_ORDER_BOND = 20, 160


def network_fits(hamiltonian: Hamiltonian, torus: Size) -> bool:
    """Without translation symmetry it needs the resistance between every two sites."""
    most = _NETWORK_SITES if hamiltonian.uniform else _IRREGULAR_NETWORK_SITES
    site_count = torus.cells * len(hamiltonian.cell.basis)
    if hamiltonian.symmetry.is_broken and not fits_cartesian_form(hamiltonian, site_count):
        return False
    return max(torus) <= _NETWORK_SIDE and site_count <= most


def chain_bytes(hamiltonian: Hamiltonian, torus: Size) -> float:
    """Return the peak memory of one trial's chains on `torus`."""
    per_site = _BYTES_PER_SITE * hamiltonian.spin_space.components / 2
    return torus.cells * (
        per_site * len(hamiltonian.cell.basis)
        + _get_bytes_per_bond(hamiltonian) * len(hamiltonian.bonds)
    )


def _get_bytes_per_bond(hamiltonian: Hamiltonian) -> float:
    """A survey with the tensor kernels tabulates the bonds only for an order of the bonds."""
    if find_ground_state(hamiltonian).needs_survey and Graph(hamiltonian, Size(1, 1)).uses_tensors:
        has_bond_order = not all(o.is_magnetic for o in find_order_definitions(hamiltonian))
        return _BYTES_PER_ORDER_BOND if has_bond_order else _BYTES_PER_TENSOR_BOND
    return _BYTES_PER_BOND * (1 if hamiltonian.plain else 2)


def get_required_multiple(hamiltonian: Hamiltonian) -> int:
    """Return the number that must divide both sides of a torus. It is 1 for a long period."""
    state = find_ground_state(hamiltonian)
    is_long_period = state.needs_survey and state.size_multiple > MAX_SHORT_PERIOD
    return 1 if is_long_period or not state.is_commensurate else state.size_multiple


def check_sizes(model: Model, tori: Sequence[Size], network_only: bool, memory: float) -> None:
    """Raises ValueError for a torus that is too large, or whose seams frustrate the model."""
    hamiltonian = build_hamiltonian(model)
    multiple = get_required_multiple(hamiltonian)
    for torus in tori:
        if math.gcd(*torus) % multiple:
            raise ValueError(
                f"sizes: {model.label} fits only multiples of {multiple}, and not {torus}"
            )
        if min(torus) <= hamiltonian.reach:
            raise ValueError(
                f"sizes: bonds span {hamiltonian.reach} cells, so {torus} is too small"
            )
        if network_fits(hamiltonian, torus):
            continue
        sites = torus.cells * len(hamiltonian.cell.basis)
        if network_only:
            raise ValueError(
                f"sizes: {torus} has {sites:,} sites, which is past the network's limit for "
                f"{model.label}. Use sampler: auto"
            )
        if (needed := chain_bytes(hamiltonian, torus)) > memory:
            raise ValueError(
                f"sizes: {torus} has {sites:,} sites, whose chains need {needed / 1e9:.1f} GB. "
                "Raise resources.memory"
            )


def _choose_multiple(hamiltonian: Hamiltonian) -> int:
    """Return a period that fits the ground state and, if it stays short, its competitors too."""
    multiple = find_ground_state(hamiltonian).size_multiple
    for order in find_order_definitions(hamiltonian).values() if hamiltonian.periodic else ():
        if isinstance(order, SpinOrder) and order.period:
            common = math.lcm(multiple, order.period)
            multiple = common if common <= _MAX_COMMON_PERIOD else multiple
    return multiple


def _get_min_short_side(hamiltonian: Hamiltonian) -> int:
    """Return the lower limit, in cells, on the shorter side of an automatic size."""
    prediction = predict_transitions(hamiltonian)
    side = 8 if prediction.z2_order or prediction.is_surveyed else 4
    if find_ground_state(hamiltonian).may_reorient:  # whose chains slow down steeply with size
        side = 6
    return max(side, 2 * hamiltonian.reach)


def explain_short_ladder(model: Model, memory: float, network_only: bool) -> str:
    """Return why `model` has too few automatic sizes for a fit, and what to change."""
    hamiltonian = build_hamiltonian(model)
    side = predict_transitions(hamiltonian).min_sampled_side
    cause = "its weak anisotropy or competing order"
    if side <= _get_min_short_side(hamiltonian):
        side = _get_min_short_side(hamiltonian)
        cause = f"bonds that span {hamiltonian.reach} cells" if side > 8 else "a fit"
    largest = ladder(model, math.inf)[MIN_SIZES - 1 : MIN_SIZES]
    text = f"{model.label} needs three sizes from about {side:.0f} up, for {cause}"
    if not largest:
        return f"{text}. Those are too large to be chosen: give sizes, and raise resources.memory"
    if network_only and not network_fits(hamiltonian, largest[0]):
        return f"{text}, and {largest[0]} is past the network's limit. Use sampler: auto"
    return (
        f"{text}. The chains of {largest[0]} need {chain_bytes(hamiltonian, largest[0]) / 1e9:.2g} "
        f"GB, and resources.memory is {memory / 1e9:.2g} GB. Raise it"
    )


@lru_cache(maxsize=MODEL_CACHE_SIZE)
def ladder(model: Model, memory: float) -> tuple[Size, ...]:
    """Each is about 1.4 times the last. They begin beyond the model's own lengths.

    Their shape makes the two periods equally stiff.
    """
    hamiltonian = build_hamiltonian(model)
    multiple, prediction = _choose_multiple(hamiltonian), predict_transitions(hamiltonian)
    stiffness = compute_ground_stiffness(hamiltonian)
    along_first, along_second = compute_axis_stiffnesses(hamiltonian, stiffness)
    aspect = math.sqrt(along_first / along_second)
    aspect = 1.0 if abs(math.log(aspect)) < 0.25 else aspect
    least = _get_min_short_side(hamiltonian)
    tori: list[Size] = []
    for side in (base * 2**power for power, base in itertools.product(range(9), (4, 6))):
        short = multiple * math.ceil(side / multiple)
        long = multiple * round(short * max(aspect, 1 / aspect) / multiple)
        torus = Size(long, short) if aspect > 1 else Size(short, long)
        if short < least or math.sqrt(torus.cells) < prediction.min_sampled_side or torus in tori:
            continue
        sites = torus.cells * len(hamiltonian.cell.basis)
        if sites <= _MOST_CHOSEN_SITES and long <= MAX_SIZE:
            tori += [torus] if chain_bytes(hamiltonian, torus) <= memory else []
    return tuple(tori)
