"""The survey: temperatures that span the whole range, and one analysis input for each change.

It applies where the ground state does not determine the transitions.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.order_changes import (
    OrderChange,
    count_surveyed_sizes,
    find_competing_peak,
    find_order_changes,
    has_short_range_order,
    is_conclusive,
    list_breakable_orders,
)
from cansweep.analysis.search import PointProposal, SearchState
from cansweep.models.candidate_orders import CandidateOrder
from cansweep.models.geometry import Size
from cansweep.observables.candidate_orders import get_observable_name
from cansweep.statistics.curves import Curves

_BETA_RATIO = 1.25  # between adjacent points
# The number of those steps below the mean-field temperature: at least, and at most.
_MIN_STEPS, _MAX_STEPS = 8, 18
_MAX_HOTTER_STEPS = 8
MAX_SURVEY_POINTS = _MAX_HOTTER_STEPS + 1 + _MAX_STEPS
_MIN_RELAXED_SIDE = 24  # in cells: smaller sizes cost too little to be worth omitting
_MIN_RANGE = 5  # the ratio of the hottest transition's temperature to the coldest point's


def propose_survey_point(inputs: AnalysisInput, state: SearchState) -> PointProposal:
    """Return the survey's next point. It goes on to a larger size while none is conclusive.

    The proposal is blocking until the survey has its data, as any point may add a change.
    """
    candidates = inputs.prediction.candidates
    count = count_surveyed_sizes(inputs.curves, candidates)
    window: Sequence[float] = ()
    for size in list(state.betas)[: count if list_breakable_orders(candidates) else 1]:
        curves = [size_curves for size_curves in inputs.curves if size_curves.size == size]
        changes = find_order_changes(curves, candidates)
        steps = window or _list_survey_steps(inputs, changes)
        if (proposal := _propose_at_size(inputs, steps, state, size)).blocking:
            return proposal
        larger = [
            size_curves for size_curves in inputs.curves if size_curves.size.cells > size.cells
        ]
        if curves and is_conclusive(curves + larger, candidates):
            break
        if inputs.prediction.may_reorient and changes and curves:
            window = _narrow_steps(inputs, steps, curves[0], changes[-1])
    return PointProposal()


def _narrow_steps(
    inputs: AnalysisInput, steps: Sequence[float], curves: Curves, last: OrderChange
) -> list[float]:
    """Return where a size larger than that of `curves` may show a competing order.

    It can hide only between the paramagnet and the `last` change, and its phase may be narrower
    than a step. So a third of a step is added to either side of its largest cumulant.
    """
    candidates, betas = inputs.prediction.candidates, _compute_step_betas(inputs, steps)
    whole = {step: beta for step, beta in zip(steps, betas, strict=True) if step == round(step)}
    ordered = (s for s, beta in whole.items() if has_short_range_order(curves, candidates, beta))
    first_step, last_step = next(ordered, min(whole)), _count_steps(inputs, last.beta)
    narrowed = [step for step in whole if first_step - 1 <= step <= last_step + 1]
    if peak := find_competing_peak(curves, candidates, betas):
        centre = round(3 * steps[betas.index(peak)])
        narrowed += [(centre + offset) / 3 for offset in (-1, 0, 1)]
    return sorted(set(narrowed))


def _propose_at_size(
    inputs: AnalysisInput, steps: Sequence[float], state: SearchState, size: Size
) -> PointProposal:
    existing, is_busy = state.betas[size], size in state.busy_sizes
    measured = {p.beta for c in inputs.curves if c.size == size for p in c.list_patches()}
    betas = [state.round_beta(size, beta, digits=3) for beta in _compute_step_betas(inputs, steps)]
    unmeasured = [beta for beta in betas if beta not in measured]
    if missing := [beta for beta in betas if beta not in existing]:
        # Beyond the minimum range, the need for a point depends on the one before it.
        may_start = not is_busy or 0 <= steps[betas.index(missing[0])] <= _MIN_STEPS
        return PointProposal((size, missing[0]) if may_start else None, blocking=True)
    return PointProposal(blocking=is_busy and bool(unmeasured))


def _compute_step_betas(inputs: AnalysisInput, steps: Sequence[float]) -> list[float]:
    """Return the beta that lies each of `steps` beyond that of the mean-field temperature."""
    origin = 1 / inputs.prediction.mean_field_temperature
    return [origin * _BETA_RATIO**step for step in steps]


def _count_steps(inputs: AnalysisInput, beta: float) -> int:
    """Return the number of steps from the mean-field temperature that reach `beta`."""
    return math.ceil(math.log(beta * inputs.prediction.mean_field_temperature, _BETA_RATIO))


def _list_survey_steps(inputs: AnalysisInput, changes: Sequence[OrderChange]) -> range:
    """Return the range that begins above all `changes`, and ends in the ground state's order."""
    first, last = 0, _MIN_STEPS
    if changes:
        first = max(-_MAX_HOTTER_STEPS, min(first, _count_steps(inputs, changes[0].beta) - 2))
        last = max(last, _count_steps(inputs, _MIN_RANGE * changes[0].beta))
    if not _has_ground_state_order(inputs, changes):
        last = _MAX_STEPS
    return range(first, last + 1)


def _has_ground_state_order(inputs: AnalysisInput, changes: Sequence[OrderChange]) -> bool:
    """Return whether `changes` end in the first order that can set in; true if none can."""
    breakable = list_breakable_orders(inputs.prediction.candidates)
    return not breakable or any(
        # A reorientation is listed under one of its two orders only.
        change.is_reorientation or change.order == breakable[0]
        for change in changes
    )


def build_change_input(inputs: AnalysisInput, change: OrderChange) -> AnalysisInput:
    """Return `inputs` for the analyses of `change`: its range of betas, and its prediction."""
    low, high = change.beta_range
    is_kt = change.has_vortices and change.is_onset and not change.is_reorientation
    aliases = _list_kt_aliases(change) if is_kt else {}
    curves = [size_curves.select_range(low, high, aliases) for size_curves in inputs.curves]
    min_side = inputs.prediction.min_side
    if inputs.prediction.may_reorient and not is_kt:
        # Anisotropies that nearly cancel at T = 0 do not near T_c, so the fits' checks decide.
        min_side = min(min_side, max(_MIN_RELAXED_SIDE, inputs.prediction.anisotropy_length))
    prediction = replace(
        inputs.prediction,
        change=change,
        min_side=min_side,
        has_crossings=is_kt,
        chiral=is_kt and "chirality" in (order.name for order in inputs.prediction.candidates),
        no_kt_reason=None if is_kt else f"{change.order.label} has no KT point.",
    )
    return replace(
        inputs,
        prediction=prediction,
        curves=[size_curves for size_curves in curves if size_curves.list_patches()],
        coexistences=[entry for entry in inputs.coexistences if low < entry.beta.value < high],
    )


def _list_kt_aliases(change: OrderChange) -> dict[str, str]:
    """Return the observables of `change` that the KT analysis reads, by its names for them."""
    quantities = {"susceptibility": "bragg_peak"}
    if change.order.component_count == 2:  # the spin waves' ratios are those of one planar vector
        quantities |= {"binder": "binder", "correlation_ratio": "correlation_ratio"}
    if change.order.state_count:
        quantities["anisotropy"] = "anisotropy"
    return {
        alias: get_observable_name(change.order.name, quantity)
        for alias, quantity in quantities.items()
    }


def explain_unbreakable_orders(candidates: Sequence[CandidateOrder]) -> str | None:
    """Return why none of `candidates` can set in at T > 0, or None if one can."""
    if not candidates:
        return (
            "the field leaves no symmetry for an order to break, so the magnetisation grows "
            "through a crossover, which has no temperature of its own."
        )
    if not list_breakable_orders(candidates):
        return (
            f"{candidates[0].label} would break a continuous symmetry of more than one axis, which "
            "has no transition at any T > 0 (Mermin and Wagner 1966)."
        )
    return None


def explain_missing_changes(inputs: AnalysisInput) -> str:
    """Return why the curves of `inputs` show no transition."""
    if reason := explain_unbreakable_orders(inputs.prediction.candidates):
        return reason
    curves = next((curves for curves in reversed(inputs.curves) if curves.list_patches()), None)
    if curves is None:
        return "no point is trusted yet."
    betas = [patch.beta for patch in curves.list_patches()]
    span = f"from T = {1 / min(betas):.4g} down to" if len(set(betas)) > 1 else "at"
    return f"no order sets in at L={curves.size}, {span} T = {1 / max(betas):.4g}."
