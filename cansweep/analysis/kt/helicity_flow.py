"""T_KT from the helicity modulus, whose excess over the jump is x = beta Y / (jump w) - 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.kt.crossing import CROSSING_METHOD, find_crossing
from cansweep.analysis.kt.easy_plane import fit_easy_plane, has_compact_tori
from cansweep.analysis.kt.estimator import ErrorBudget
from cansweep.analysis.kt.flow import ExcessFunction, FlowFit
from cansweep.analysis.kt.flow_estimator import FlowEstimator, FlowResult
from cansweep.analysis.limits import MAX_RELATIVE_ERROR, MIN_SIZES
from cansweep.analysis.refinement import Refinement, RefinementPlan
from cansweep.analysis.search import guess_crossing
from cansweep.analysis.stiffness import Stiffness
from cansweep.common.arrays import Floats
from cansweep.statistics.curves import Reading

_MIN_FREE_FLOW_LENGTHS = 8  # of an easy plane, along the side of a size that needs no law


@dataclass(frozen=True)
class _CrossingErrors:
    """The `ErrorModel` of one size's crossing temperature."""

    statistical_error: float
    interpolation_error: float

    @property
    def errors(self) -> Floats:
        return np.array([self.statistical_error])

    @property
    def response(self) -> Floats:
        return np.ones(1)

    @property
    def error(self) -> float:
        return math.hypot(self.statistical_error, self.interpolation_error)

    def with_errors(self, errors: Floats) -> "_CrossingErrors":
        return replace(self, statistical_error=float(errors[0]))


class _HelicityFlowEstimator(FlowEstimator):
    """The flow of the helicity's excess, with a fitted constant."""

    name, method, correction_power = "helicity", "rg-flow", 2

    def is_applicable(self, inputs: AnalysisInput) -> bool:
        return True

    def build_excess(self, stiffness: Stiffness, reference_beta: float) -> ExcessFunction:
        scale = 1 / (stiffness.level * stiffness.compute_winding_factor(reference_beta))

        def read_excess(beta: float) -> Reading:
            value, slope, statistical, interpolation = (scale * x for x in stiffness.curve.at(beta))
            errors = beta * statistical, beta * interpolation
            return Reading(beta * value - 1, value + beta * slope, *errors)

        return read_excess


class _EasyPlaneEstimator(_HelicityFlowEstimator):
    """The anisotropy length fixes the constant, unless a torus is oblong."""

    def _fit_flow(self, tori: Sequence[Stiffness], start: float) -> FlowFit:
        if not has_compact_tori(tori, start):
            return super()._fit_flow(tori, start)
        return fit_easy_plane(tori, [self.build_excess(torus, start) for torus in tori], start)


class HelicityEstimator(_HelicityFlowEstimator):
    """For a scan of one size, it reports that size's crossing."""

    def plan_refinement(self, result: FlowResult, target_error: float | None) -> RefinementPlan:
        if result.method == CROSSING_METHOD and target_error and (budget := result.budget):
            errors = _CrossingErrors(budget.statistical_error, budget.interpolation_error)
            floor = budget.interpolation_error
            refinement = Refinement(errors, errors.error, budget.beta, result.curves, floor)
            return refinement.plan(target_error)
        return super().plan_refinement(result, target_error)

    def _fit_eligible_sizes(self, inputs: AnalysisInput) -> FlowResult:
        if len({*inputs.sizes, *(stiffness.size for stiffness in inputs.stiffnesses)}) == 1:
            return _report_crossing(inputs.stiffnesses[0])
        if not inputs.prediction.has_weak_easy_plane:
            return super()._fit_eligible_sizes(inputs)
        result = _EasyPlaneEstimator()._fit_eligible_sizes(inputs)
        # Far beyond the crossover, precise data fix the constant better than the law does.
        min_side = _MIN_FREE_FLOW_LENGTHS * inputs.prediction.anisotropy_length
        large = [torus.curves for torus in inputs.stiffnesses if torus.size.cells >= min_side**2]
        if len(large) < MIN_SIZES:
            return result
        free = super()._fit_eligible_sizes(replace(inputs, curves=large))
        is_better = free.value and (not result.value or free.value.error < result.value.error)
        return free if is_better else result


def _report_crossing(stiffness: Stiffness) -> FlowResult:
    if (crossing := find_crossing(stiffness)) is None:
        return FlowResult(
            reason=f"the data at L={stiffness.size} do not bracket the crossing with the jump. "
            f"Add betas around {guess_crossing(stiffness):.3g}."
        )
    beta, error = crossing.beta, crossing.temperature.error
    if error * beta > MAX_RELATIVE_ERROR:
        return FlowResult(reason=f"the betas are too far apart. Add betas around {beta:.3g}.")
    interpolation_error = crossing.beta_interpolation_error / beta**2
    return FlowResult(
        budget=ErrorBudget(beta, math.sqrt(error**2 - interpolation_error**2), interpolation_error),
        method=CROSSING_METHOD,
        sizes=[stiffness.size],
        notes=["This is one size's crossing, not T_KT. Add two more sizes to extrapolate."],
        curves=[stiffness.curves],
    )
