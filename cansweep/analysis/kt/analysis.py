"""The KT analysis: its estimators, and how their results are combined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cansweep.analysis.base import AnalysisInput, Discontinuity, FitResult
from cansweep.analysis.estimator_setting import AUTO_ESTIMATOR
from cansweep.analysis.kt.boundaries import BoundaryEstimator, select_gap_sizes
from cansweep.analysis.kt.clock_gap import ClockGapEstimator
from cansweep.analysis.kt.correlation_ratio import CorrelationRatioEstimator
from cansweep.analysis.kt.crossing import CROSSING_METHOD, Crossing, find_crossing
from cansweep.analysis.kt.easy_plane import CriticalLevel
from cansweep.analysis.kt.estimator import Estimator, EstimatorResult
from cansweep.analysis.kt.flow import FlowFit
from cansweep.analysis.kt.flow_estimator import FlowResult
from cansweep.analysis.kt.helicity_flow import HelicityEstimator
from cansweep.analysis.limits import MAX_DISAGREEMENT_SIGMAS, MIN_SIZES
from cansweep.analysis.refinement import FLOOR_FACTOR, RefinementPlan, RefinementStatus
from cansweep.analysis.search import CrossingCurve, PointProposal, SearchState, search_crossings
from cansweep.analysis.transition import Transition, TransitionKind
from cansweep.models.clock_gap import UPPER
from cansweep.statistics.value import Value

# The first must find a KT point before the others run. The preferred one gives the estimate once
# it has its data, and the rest check it.
ESTIMATORS: tuple[Estimator[Any], ...] = (
    HelicityEstimator(),
    CorrelationRatioEstimator(),
    BoundaryEstimator(),
)
_CLOCK_GAP = ClockGapEstimator(UPPER)  # replaces the last of them for clock spins
ESTIMATOR_NAMES = (AUTO_ESTIMATOR, *(estimator.name for estimator in ESTIMATORS))
_MAX_FLOW_EXCESS = 2  # of its error over the target: more samples and one more size halve it
_MIN_RELATIVE_SEPARATION = 0.05  # of T_KT from a discontinuity, for it to be another transition


@dataclass(frozen=True)
class Check:
    """Another estimator's result for the same data."""

    method: str
    temperature: float | None
    error: float | None
    reason: str | None = None

    @classmethod
    def from_result(cls, method: str, result: EstimatorResult) -> "Check":
        temperature, error = result.value or (None, None)
        return cls(method, temperature, error, result.reason)

    @property
    def value(self) -> Value | None:
        return Value(self.temperature, self.error or 0) if self.temperature else None


@dataclass(frozen=True, kw_only=True)
class KtResult(FitResult):
    """`reported` is the preferred estimator's result, or a bare reason that replaces it."""

    reported: EstimatorResult
    results: Mapping[str, EstimatorResult]  # by method, of the estimators that ran
    crossings: Sequence[Crossing] = ()
    checks: Sequence[Check] = ()
    jump: float | None = None  # beta Y at the transition
    contradicted: bool = False  # by another estimator
    superseded: bool = False  # by a discontinuity

    @property
    def helicity(self) -> EstimatorResult:
        """The result of the first estimator, which reads xi / L where there is no helicity."""
        return next(iter(self.results.values()))


class KtAnalysis:
    """Implements `TransitionAnalysis`."""

    observables = tuple(name for estimator in ESTIMATORS for name in estimator.observables)
    target_keys: tuple[str, ...] = ("target_error",)

    def fit(self, inputs: AnalysisInput, discontinuity: Discontinuity | None) -> KtResult:
        result, no_kt_reason = _combine_estimators(inputs), inputs.prediction.no_kt_reason
        if discontinuity and not _is_separate(result.reported.value, discontinuity):
            reported = EstimatorResult(reason=discontinuity.reason)
            result = replace(result, reported=reported, checks=(), jump=None, superseded=True)
        reported, transitions = result.reported, []
        if reported.value and reported.method and reported.method != CROSSING_METHOD:
            kind, name = TransitionKind.KT, "Kosterlitz-Thouless"
            order = inputs.prediction.change.order.name if inputs.prediction.change else None
            transitions.append(
                Transition(kind, name, order, *reported.value, reported.method, [*reported.roots])
            )
        is_final = no_kt_reason or result.superseded or not reported.reason
        fitted_size_count = len(reported.sizes) if reported.value else 0
        if _starts_clock_gap(inputs, result.helicity):  # whose sizes need no periodic points
            fitted_size_count = len(result.helicity.sizes)
        return replace(
            result,
            transitions=transitions,
            value=reported.value,
            reason=reported.reason if is_final else inputs.pending_reason or reported.reason,
            beta=result.helicity.beta or (result.crossings[-1].beta if result.crossings else None),
            fitted_size_count=None if no_kt_reason or result.superseded else fitted_size_count,
        )

    def propose_points(
        self, inputs: AnalysisInput, result: KtResult, state: SearchState
    ) -> PointProposal:
        if not inputs.prediction.has_crossings:
            return PointProposal()
        curves: Sequence[CrossingCurve] = inputs.stiffnesses
        if inputs.has_loose_target and inputs.prediction.has_weak_easy_plane:
            curves = list(map(CriticalLevel, inputs.stiffnesses))  # one point a size then suffices
        point = search_crossings(state, curves, result.helicity.beta)
        return PointProposal(point, blocking=not all(state.betas.values()))

    def plan_refinement(
        self, inputs: AnalysisInput, result: KtResult, target_error: float | None
    ) -> RefinementPlan | None:
        """Refine the preferred estimator, or the first if that is optional and cannot get data."""
        prediction = inputs.prediction
        if result.superseded or (prediction.change and not prediction.has_crossings):
            return None
        if not (prediction.has_crossings or prediction.z2_order):
            outcome = f"there is no transition to refine, as {result.reason}"
            return RefinementPlan(status=RefinementStatus.NO_TRANSITION, outcome=outcome)
        if inputs.prediction.no_kt_reason and inputs.z2_order:
            return None
        if result.contradicted:
            return RefinementPlan()  # more samples would only sharpen the disagreement
        preferred = _select_estimator(inputs)
        preferred_result = result.results.get(preferred.method)
        if preferred_result and not _is_flow_sufficient(inputs, result, target_error):
            plan = preferred.plan_refinement(preferred_result, target_error)
            if (
                plan.requests
                or inputs.estimator != AUTO_ESTIMATOR
                or not preferred_result.lacks_data
            ):
                return plan
            if target_error and _awaits_gap_sizes(inputs, result):
                return RefinementPlan(status=RefinementStatus.NEEDS_LARGER_SIZES)
        return _list_estimators(inputs)[0].plan_refinement(result.helicity, target_error)


def _list_estimators(inputs: AnalysisInput) -> Sequence[Estimator[Any]]:
    """Return `ESTIMATORS`, without the helicity's if a search for `inputs` has no twist."""
    prediction = inputs.prediction
    if prediction.has_crossings and _CLOCK_GAP.is_applicable(inputs):
        return (*ESTIMATORS[1:-1], _CLOCK_GAP)
    return ESTIMATORS if prediction.has_helicity or not prediction.has_crossings else ESTIMATORS[1:]


def _is_flow_sufficient(
    inputs: AnalysisInput, result: KtResult, target_error: float | None
) -> bool:
    """Return whether the flow reaches a loose `target_error` sooner than the gap, which is unused.

    A magnet's gap settles only on sizes of about six anisotropy lengths and more.
    """
    value, fit = result.helicity.value, result.helicity.fit
    if inputs.estimator != AUTO_ESTIMATOR or inputs.boundaries or not inputs.has_loose_target:
        return False
    if not (value and target_error and isinstance(fit, FlowFit)):
        return False
    return target_error > max(FLOOR_FACTOR * fit.irreducible_error, value.error / _MAX_FLOW_EXCESS)


def _awaits_gap_sizes(inputs: AnalysisInput, result: KtResult) -> bool:
    """Return whether the planner is to add sizes until three are large enough for the gap."""
    sizes = result.helicity.sizes
    is_affordable = inputs.automatic_sizes and sizes and sizes[-1] in (inputs.boundary_sizes or ())
    return bool(is_affordable) and len(select_gap_sizes(inputs, sizes)) < MIN_SIZES


def _starts_clock_gap(inputs: AnalysisInput, flow: EstimatorResult) -> bool:
    """Unfrustrated clock spins must have a transition, so their `flow` need not be significant."""
    is_consistent = isinstance(flow, FlowResult) and (flow.value or flow.noisy)
    return bool(is_consistent and _CLOCK_GAP.is_applicable(inputs))


def _select_estimator(inputs: AnalysisInput) -> Estimator[Any]:
    """Return the estimator that `inputs` names; `auto` takes the boundaries where they apply."""
    by_name = {estimator.name: estimator for estimator in (*ESTIMATORS, *_list_estimators(inputs))}
    if inputs.estimator != AUTO_ESTIMATOR:
        return by_name[inputs.estimator]
    boundaries = by_name[BoundaryEstimator.name]
    return boundaries if boundaries.is_applicable(inputs) else _list_estimators(inputs)[0]


def _combine_estimators(inputs: AnalysisInput) -> KtResult:
    """Run the estimators on `inputs`, and withhold T_KT if any two of them disagree."""
    first, *others = _list_estimators(inputs)
    helicity, preferred = first.fit(inputs, None), _select_estimator(inputs)
    results: dict[str, EstimatorResult] = {first.method: helicity}
    stiffnesses, prediction = inputs.stiffnesses, inputs.prediction
    searched = stiffnesses if prediction.has_crossings and prediction.has_helicity else []
    result = KtResult(
        reported=helicity,
        results=results,
        crossings=list(filter(None, map(find_crossing, searched))),
        jump=stiffnesses[-1].level if stiffnesses and not prediction.no_kt_reason else None,
    )
    required = inputs.estimator != AUTO_ESTIMATOR and preferred is not first
    is_located = helicity.value or _starts_clock_gap(inputs, helicity)
    if not is_located or helicity.method == CROSSING_METHOD:
        if required and helicity.value:
            reason = f"estimator {preferred.name} needs three sizes, got {list(helicity.sizes)}."
            return replace(result, reported=EstimatorResult(reason=reason), jump=None)
        return result
    for estimator in others:
        if estimator.is_applicable(inputs):
            results[estimator.method] = estimator.fit(inputs, helicity)
    inapplicable = EstimatorResult(reason=f"estimator {preferred.name} does not apply.")
    reported = results.get(preferred.method, inapplicable)
    # With disorder the seeds' scatter is fixed, and may favour either estimator.
    is_worse = reported.value and helicity.value and reported.value.error > helicity.value.error
    if not required and (reported.lacks_data or (is_worse and inputs.curves[0].disorder_seeds)):
        reported = helicity
    rest = {method: other for method, other in results.items() if other is not reported}
    checks = [Check.from_result(method, other) for method, other in rest.items()]
    if disagreement := find_disagreement(reported, rest):
        reported = EstimatorResult(reason=disagreement, roots=reported.roots)
    return replace(result, reported=reported, checks=checks, contradicted=bool(disagreement))


def find_disagreement(
    reported: EstimatorResult, others: Mapping[str, EstimatorResult]
) -> str | None:
    """Describe the first of `others`, keyed by method, that contradicts `reported`."""
    for method, other in others.items():
        if not (reported.value and other.value):
            continue
        if abs(other.value.sigmas_from(reported.value)) > MAX_DISAGREEMENT_SIGMAS:
            largest = max(*reported.sizes, *other.sizes)
            return (
                f"the {reported.method} and {method} estimates disagree, at {reported.value} and "
                f"{other.value}. Add larger sizes, such as {largest.scale_by(2)}."
            )
    return None


def _is_separate(temperature: Value | None, discontinuity: Discontinuity) -> bool:
    if temperature is None:
        return False
    return abs(temperature.value / discontinuity.temperature - 1) > _MIN_RELATIVE_SEPARATION
