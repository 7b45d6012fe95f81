"""The transition of a discrete order. The fitted nu decides whether it has its symmetry's class.

Any model that orders on cooling has a root of the gap, so the Binder fit must find a transition
first. The gap then gives the estimate wherever it is more precise, and the Binder fit checks it.
Only an unfrustrated easy axis must have a transition, so its gap may also stand alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cansweep.analysis.base import AnalysisInput, Discontinuity, DiscreteGapInput
from cansweep.analysis.discrete_gap import fit_discrete_gaps
from cansweep.analysis.estimator_setting import (
    BOUNDARY_ESTIMATOR,
    allows_boundaries,
    requires_boundaries,
)
from cansweep.analysis.kt.analysis import Check
from cansweep.analysis.kt.boundaries import GapResult, plan_gap_refinement
from cansweep.analysis.limits import MAX_DISAGREEMENT_SIGMAS, MIN_LOOSE_TARGET, MIN_SIZES
from cansweep.analysis.prediction import Z2Order
from cansweep.analysis.ratio_fit import BinderCurve, RatioResult, fit_exponent, fit_widest_range
from cansweep.analysis.refinement import Refinement, RefinementPlan, RefinementStatus
from cansweep.analysis.search import PointProposal, SearchState, guess_crossing, search_crossings
from cansweep.analysis.transition import Transition, TransitionKind
from cansweep.models.candidate_orders import BrokenGroup
from cansweep.models.geometry import Size
from cansweep.observables.candidate_orders import get_observable_name
from cansweep.observables.ratios import GAP
from cansweep.statistics.value import Value

BINDER_METHOD = "binder"
_TARGET_NAME = "the Ising transition's target"
# Of the Binder fit's error over the target. Below it, refining that fit costs less than a ladder.
_MIN_LADDER_GAIN = 3
_MIN_GAP_SIDE_RATIO = 4 / 3  # to `min_side`, of the smallest size whose gap may stand alone
_MIN_GAP_BINDER = 0.78  # likewise, near the transition: the ground state's length may be too short
_CROSSOVER_BINDER_GUESS = 0.87  # at the transition. It only places the gap's first points
# Where anisotropies nearly cancel, affordable sizes stay far below the critical Binder ratio.
_MIN_SLOW_LENGTH, _SLOW_CROSSOVER_BINDER = 8, 0.82
_CROSSOVER_BINDER_RANGE = 0.8, 0.96  # of the largest size, at a root that stands alone
_ORDER_RATIOS = ("ising_binder", "ising_correlation_ratio")
_SPIN_RATIOS = ("binder", "correlation_ratio")
_TRANSITION_NAMES = {
    Z2Order.CHIRALITY: "chiral",
    Z2Order.STRIPES: "stripe",
    Z2Order.SPINS: "nematic-to-magnetic",
}
# The class of each group, with its exact nu (Wu 1982).
_CLASSES = {
    BrokenGroup.Z2: (TransitionKind.ISING, 1.0),
    BrokenGroup.Z3: (TransitionKind.POTTS3, 5 / 6),
    BrokenGroup.Z4: (TransitionKind.ISING, 1.0),  # only at one point of a line of fixed points
    BrokenGroup.S4: (TransitionKind.POTTS4, 2 / 3),
}
# nu excludes a class if it differs by more than both of these. The tolerance allows for the
# corrections to scaling, and is half the distance to the next class.
_NU_TOLERANCE, _NU_SIGMAS = 1 / 12, 3


class _DiscreteOrder(NamedTuple):
    name: str
    transition_name: str
    ratio_names: tuple[str, ...]  # the observables: the Binder ratio, and perhaps xi / L
    level: float  # a guess at the critical Binder ratio
    group: BrokenGroup | None = BrokenGroup.Z2  # None if no class is expected
    sign: int = 1  # of the ratios' slopes against beta


@dataclass(frozen=True, kw_only=True)
class IsingResult(RatioResult):
    """`order` is None, and the other fields are empty, if the analysis does not apply."""

    order: str | None = None
    ratio_names: Sequence[str] = ()  # the observables: the Binder ratio, and xi / L
    binder_curves: Sequence[BinderCurve] = ()
    binder_value: Value | None = None  # the ratio fit's temperature, whichever method is reported
    gap: GapResult | None = None  # None if the order has none, or no transition is known yet

    @property
    def reported_gap(self) -> GapResult | None:
        """`gap`, if `value` is its temperature."""
        return self.gap if self.gap and self.value and self.gap.value == self.value else None

    @property
    def checks(self) -> Sequence[Check]:
        """The results of the methods that did not give `value`, where there are two."""
        if not (self.gap and self.gap.roots and self.binder_value):
            return []
        binder = [Check(BINDER_METHOD, *self.binder_value)] * (self.value != self.binder_value)
        return binder + [Check.from_result(BOUNDARY_ESTIMATOR, self.gap)] * (not self.reported_gap)

    @property
    def sizes(self) -> Sequence[Size]:
        """Those that `value` was fitted to."""
        gap = self.reported_gap
        return gap.sizes if gap else [curves.size for curves in self.curves]


class IsingAnalysis:
    """Implements `TransitionAnalysis`."""

    observables: tuple[str, ...] = (*_ORDER_RATIOS, *_SPIN_RATIOS)
    target_keys: tuple[str, ...] = ("ising_target_error", "target_error")

    def fit(self, inputs: AnalysisInput, discontinuity: Discontinuity | None) -> IsingResult:
        if discontinuity or (order := _select_order(inputs)) is None:
            return IsingResult()
        binder_curves = [
            BinderCurve(curves.size, curve, order.level, order.sign)
            for curves in inputs.curves
            if (curve := curves.get(order.ratio_names[0]))
        ]
        result = IsingResult(
            **vars(fit_widest_range(inputs, order.ratio_names, binder_curves)),
            order=order.name,
            ratio_names=order.ratio_names,
            binder_curves=binder_curves,
        )
        if result.value and result.exponent:
            size_count = len(result.curves)
            result = replace(result, binder_value=result.value, fitted_size_count=size_count)
            gap = _fit_gap(inputs, order.name, result.sizes, result.beta)
            result = _select_estimate(inputs, replace(result, gap=gap))
        else:
            reason = inputs.pending_reason or result.reason
            result = _fit_gap_alone(inputs, replace(result, reason=reason, fitted_size_count=0))
        if result.value is None:
            return result
        gap, exponent = result.reported_gap, _combine_exponents(result)
        kind = _classify_exponent(exponent, order.group)
        method, roots = (BOUNDARY_ESTIMATOR, [*gap.roots]) if gap else (BINDER_METHOD, [])
        transition = Transition(
            kind, order.transition_name, order.name, *result.value, method, roots
        )
        return replace(result, transitions=[transition], exponent=exponent)

    def propose_points(
        self, inputs: AnalysisInput, result: IsingResult, state: SearchState
    ) -> PointProposal:
        if result.order is None:
            return PointProposal()
        return PointProposal(search_crossings(state, result.binder_curves, result.beta))

    def plan_refinement(
        self, inputs: AnalysisInput, result: IsingResult, target_error: float | None
    ) -> RefinementPlan | None:
        if result.order is None:
            return None
        if plan := _plan_gap(inputs, result, target_error):
            return replace(plan, selects_sizes=True)
        if not (target_error and result.value and result.best_fit and result.beta):
            return RefinementPlan()
        assert result.binder_value is not None
        error = (result.value if result.value.error <= target_error else result.binder_value).error
        if min(error, result.crossover_error) > target_error:
            outcome = (
                f"{_TARGET_NAME} {target_error:g} is out of reach: the weak anisotropy's crossover "
                f"leaves an error of {result.crossover_error:.2g}. Add larger sizes, such as "
                f"{result.curves[-1].size.scale_by(2)}."
            )
            return RefinementPlan(status=RefinementStatus.NEEDS_LARGER_SIZES, outcome=outcome)
        return Refinement(
            result.best_fit, error, result.beta, result.curves, target_name=_TARGET_NAME
        ).plan(target_error)


def _fit_gap(
    inputs: AnalysisInput, order: str, sizes: Sequence[Size], start: float | None
) -> GapResult | None:
    """Fit the gap of `order` from beta = `start`, if it has one and sets in from disorder."""
    points, change = inputs.discrete_gaps.get(order), inputs.prediction.change
    is_onset = change is None or (change.is_onset and not change.is_reorientation)
    if not (points and is_onset and allows_boundaries(inputs.estimator) and start):
        return None
    if points.uses_ladder and change and not change.is_first_magnetic:
        return None  # the twist may be time reversal, which is already broken above the transition
    return fit_discrete_gaps(inputs, points, sizes, start)


def _fit_gap_alone(inputs: AnalysisInput, result: IsingResult) -> IsingResult:
    """Return `result`, whose Binder fit failed, with the gap's estimate if that may stand alone.

    The Binder ratios of a weak anisotropy cross only on sizes twice as large as the gap needs.
    """
    points = inputs.discrete_gaps.get(result.order or "")
    curves = [curves for curves in inputs.curves if inputs.exceeds_min_side(curves.size)]
    if not (points and _is_transition_certain(inputs, points) and len(curves) >= MIN_SIZES):
        return result
    largest = result.binder_curves[-1]
    start = guess_crossing(replace(largest, level=min(largest.level, _CROSSOVER_BINDER_GUESS)))
    is_started = inputs.has_loose_target and not inputs.pending_sizes
    if not (points.curves or is_started):
        return result
    min_cells = (_MIN_GAP_SIDE_RATIO * inputs.prediction.min_side) ** 2
    sizes = [
        binder.size
        for binder in result.binder_curves
        if binder.size.cells >= min_cells and binder.curve.at(start).value > _MIN_GAP_BINDER
    ]
    if not (sizes and (gap := _fit_gap(inputs, result.order or "", sizes, start))):
        return result
    result = replace(result, gap=gap, beta=gap.beta)
    if inputs.has_loose_target:  # the Binder ratios need no crossing, and so no further samples
        result = replace(result, noise_requests=())
    if gap.budget and gap.value and gap.beta:
        binder = largest.curve.at(gap.beta)
        is_critical = _CROSSOVER_BINDER_RANGE[0] < binder.value < _CROSSOVER_BINDER_RANGE[1]
        if not (is_critical and math.isfinite(binder.error)):
            return result
        result = replace(
            result,
            value=gap.value,
            statistical_error=gap.budget.statistical_error,
            exponent=_fit_crossover_exponent(gap),
            curves=curves,
            reason=None,
        )
    if inputs.has_loose_target and (gap.value or gap.unmeasured_sizes):
        result = replace(result, fitted_size_count=None)
    return result


def _is_transition_certain(inputs: AnalysisInput, points: DiscreteGapInput) -> bool:
    """Return whether an unfrustrated easy axis orders from the paramagnet (Peierls 1936)."""
    if points.uses_ladder or not inputs.prediction.min_side:
        return False
    if (change := inputs.prediction.change) is None:
        return inputs.z2_order is Z2Order.AXIS
    is_axis = change.order.group is BrokenGroup.Z2 and change.order.is_magnetic
    return is_axis and change.is_first_magnetic and not change.is_secondary


def _fit_crossover_exponent(gap: GapResult) -> Value | None:
    """Return nu, with the remaining gaps as its corrections; None if a size lacks its slope."""
    assert gap.fit is not None
    nu, error = _fit_gap_exponent(gap)
    return Value(nu, math.hypot(error, gap.fit.values[0] / 2)) if math.isfinite(error) else None


def _fit_gap_exponent(gap: GapResult) -> Value:
    assert gap.beta is not None
    return fit_exponent([entry.curves for entry in gap.gaps], GAP, gap.beta)


def _select_estimate(inputs: AnalysisInput, result: IsingResult) -> IsingResult:
    """Return `result` with the more precise of its two estimates, or with none if they disagree."""
    gap, binder, is_required = (
        result.gap,
        result.binder_value,
        requires_boundaries(inputs.estimator),
    )
    assert binder is not None
    is_optional = gap and not gap.roots and inputs.discrete_gaps[result.order or ""].uses_ladder
    if (
        gap and (gap.value or gap.unmeasured_sizes) and not is_optional
    ):  # the check needs no further size
        result = replace(result, fitted_size_count=None)
    if not (gap and gap.budget and gap.value):
        reason = gap.reason if gap else f"estimator {inputs.estimator} does not apply."
        return (
            replace(result, value=None, statistical_error=None, reason=reason)
            if is_required
            else result
        )
    if abs(gap.value.sigmas_from(binder)) > MAX_DISAGREEMENT_SIGMAS:
        reason = (
            f"the {BOUNDARY_ESTIMATOR} and {BINDER_METHOD} estimates disagree, at {gap.value} and "
            f"{binder}. Add larger sizes, such as {result.curves[-1].size.scale_by(2)}."
        )
        return replace(
            result, value=None, statistical_error=None, reason=reason, fitted_size_count=0
        )
    if gap.value.error > binder.error and not is_required:
        return result
    return replace(result, value=gap.value, statistical_error=gap.budget.statistical_error)


def _combine_exponents(result: IsingResult) -> Value | None:
    """Return the weighted mean of nu from the Binder ratio's slopes and from the reported gap's."""
    binder, gap = result.exponent, result.reported_gap
    if not (binder and gap and result.binder_value):
        return binder
    other = _fit_gap_exponent(gap)
    if not math.isfinite(other.error):
        return binder
    weight = binder.error**2 / (binder.error**2 + other.error**2)
    # A crossover biases the two differently, so their difference counts as an error.
    difference = other.value - binder.value
    variance = weight * (other.error**2 + (1 - weight) * difference**2)
    return Value(binder.value + weight * difference, math.sqrt(variance))


def _plan_gap(
    inputs: AnalysisInput, result: IsingResult, target_error: float | None
) -> RefinementPlan | None:
    """Return the plan of the gap in `result`; None if the Binder fit is to be refined instead."""
    gap, binder, is_required = (
        result.gap,
        result.binder_value,
        requires_boundaries(inputs.estimator),
    )
    if not gap or (gap.value and not result.value):
        return None
    if not binder:
        plan = plan_gap_refinement(gap, target_error, _TARGET_NAME)
        return plan if gap.value or plan.requests else None
    is_precise = result.value and not (target_error and result.value.error > target_error)
    points = inputs.discrete_gaps[result.order or ""]
    max_target = min(binder.error / _MIN_LADDER_GAIN, MIN_LOOSE_TARGET * binder.value)
    is_distant = target_error and target_error < max_target
    if points.uses_ladder and not (points.curves or is_distant or is_required):
        return None
    if not gap.value:
        # A Binder fit that suffices is not worth a size beyond its own.
        sizes = [size for size in gap.unmeasured_sizes if size in result.sizes or not is_precise]
        plan = plan_gap_refinement(replace(gap, unmeasured_sizes=sizes), target_error)
        return plan if plan.requests else None
    if not is_required and (is_precise or not _is_gap_cheaper(gap, result)):
        return None
    return plan_gap_refinement(gap, target_error, _TARGET_NAME)


def _is_gap_cheaper(gap: GapResult, binder: IsingResult) -> bool:
    """Compare variance times seconds. Frustration can make the gap's ratios rare events."""
    assert gap.fit and binder.binder_value
    beta = gap.fit.beta
    gap_seconds = sum(entry.curves.nearest(beta).seconds for entry in gap.gaps)
    binder_seconds = sum(curves.nearest(beta).seconds for curves in binder.curves)
    return (
        gap.fit.statistical_error**2 * gap_seconds < binder.binder_value.error**2 * binder_seconds
    )


def _select_order(inputs: AnalysisInput) -> _DiscreteOrder | None:
    """Return the discrete order that the ground state or the survey of `inputs` predicts."""
    prediction, order = inputs.prediction, inputs.z2_order
    if order is not None:
        magnetic_name = "Curie" if prediction.has_net_moment else "Néel"
        names, level = (_SPIN_RATIOS, 0.8) if order is Z2Order.SPINS else (_ORDER_RATIOS, 0.9)
        return _DiscreteOrder(
            order.value, _TRANSITION_NAMES.get(order, magnetic_name), names, level
        )
    if (change := prediction.change) is None or prediction.has_crossings:
        return None
    name, group = change.order.name, change.order.group
    names = get_observable_name(name, "binder"), get_observable_name(name, "correlation_ratio")
    sign = 1 if change.is_onset else -1
    if change.is_reorientation:  # the spins stay ordered, so xi / L does not become universal
        return _DiscreteOrder(name, "reorientation", names[:1], 0.6, None, sign)
    level = 0.9 if group is BrokenGroup.Z2 else 0.85
    if prediction.may_reorient and prediction.anisotropy_length >= _MIN_SLOW_LENGTH:
        level = _SLOW_CROSSOVER_BINDER
    return _DiscreteOrder(name, change.name_transition("magnetic"), names, level, group, sign)


def _classify_exponent(nu: Value | None, group: BrokenGroup | None) -> TransitionKind:
    """Return the class that `group` implies, unless `nu` excludes it."""
    if group is None or group not in _CLASSES:
        return TransitionKind.UNCLASSIFIED
    kind, exact = _CLASSES[group]
    is_excluded = nu and abs(nu.value - exact) > max(_NU_TOLERANCE, _NU_SIGMAS * nu.error)
    return TransitionKind.UNCLASSIFIED if is_excluded else kind
