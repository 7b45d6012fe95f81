"""The points of a magnet's M(T): from a fifth of its ordering temperature to above it."""

import math

from cansweep.analysis.registry import AnalysisResult
from cansweep.analysis.search import SearchState
from cansweep.models.geometry import Size
from cansweep.scan.config.sizes import FIRST_SIZES, MAX_CURVE_SITES, RELATIVE_TEMPERATURES

_MIN_SPACING = 0.04  # relative to the ordering temperature, from any other point
_MAX_WEAKLY_ANISOTROPIC_SITES = 2500


def find_curve_point(state: SearchState, result: AnalysisResult) -> tuple[Size, float] | None:
    """Return the next point, on one moderate size, once `result` has its hottest transition."""
    if not (transitions := result.leaves[0].transitions):
        return None
    size = next(iter(state.betas))
    for larger in list(state.betas)[:FIRST_SIZES]:  # a later size would repeat the whole curve
        limit = (
            MAX_CURVE_SITES
            if result.inputs.exceeds_min_side(size)
            else _MAX_WEAKLY_ANISOTROPIC_SITES
        )
        size = larger if larger.cells * state.sites_per_cell <= limit else size
    ordering_temperature = transitions[0].temperature
    existing = [1 / (beta * ordering_temperature) for beta in state.betas[size]]
    for relative in RELATIVE_TEMPERATURES:
        # The lowest point must not lie above a fifth.
        spacing = _MIN_SPACING if relative > RELATIVE_TEMPERATURES[0] else _MIN_SPACING / 4
        if min((abs(relative - other) for other in existing), default=math.inf) > spacing:
            beta = state.round_beta(size, 1 / (relative * ordering_temperature))
            if beta not in state.betas[size]:
                return size, beta
    return None
