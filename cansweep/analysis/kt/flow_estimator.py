"""What the estimators that fit the KT flow share: the choice of sizes, and the checks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.kt.estimator import ErrorBudget, EstimatorResult
from cansweep.analysis.kt.flow import ExcessFunction, FlowFit, fit_flow
from cansweep.analysis.kt.kt_validation import VALIDATED_OBSERVABLES, find_violation
from cansweep.analysis.limits import MAX_RELATIVE_ERROR, MIN_P_VALUE, MIN_SIZES
from cansweep.analysis.refinement import (
    FLOOR_FACTOR,
    MeasurementRequest,
    Refinement,
    RefinementPlan,
)
from cansweep.analysis.search import guess_crossing
from cansweep.analysis.stiffness import Stiffness
from cansweep.models.geometry import MAX_SIZE, select_common_shape
from cansweep.statistics.curves import Curves

_MAX_WINDOWS = 10
_MAX_SHIFT = 0.1  # relative, of a narrower fit's beta. A larger one follows noisy tangents
_MIN_FLOW_SIGMAS = 5  # curves with no transition fit too, with a flow of zero
_MIN_EXCESS_ERROR = 3e-5  # at one size. Smaller errors take hours and gain little
_RESOLVED_EXCESS_ERROR = 2e-4  # a flow that even these errors hide needs larger sizes instead
_NO_DATA = (
    "no point is trusted, or too few to make a curve. Finish the scan, or raise training.attempts "
    "if its points were withheld."
)


@dataclass(frozen=True, kw_only=True)
class FlowResult(EstimatorResult):
    """`fit` gave the estimate or was rejected, and `curves` are those of its sizes."""

    fit: FlowFit | None = None
    curves: Sequence[Curves] = ()
    noisy: bool = False  # rejected only because the flow is not significant

    def add_note(self, note: str) -> "FlowResult":
        return replace(self, notes=[*self.notes, note])


class FlowRefinement(Refinement[FlowFit]):
    def suggest_sizes(self, target_error: float) -> str:
        """Name the smallest multiples of the largest sizes that could reach `target_error`."""
        largest = [curves.size for curves in self.curves[-3:]]
        for factor in (1.5, 2, 3, 4, 6, 8, 12, 16):
            scaled = [size.scale_by(factor) for size in largest]
            if max(scaled[-1]) > MAX_SIZE:
                break
            sides = np.union1d(self.fit.sizes, np.sqrt([size.cells for size in scaled]))
            if _compute_error_floor(self.fit.forecast_at(sides)) < target_error / FLOOR_FACTOR:
                added = [size for size in scaled if size not in largest]
                return f"Adding sizes {added} would reach it."
        return f"No sizes up to {MAX_SIZE} would reach it."


class FlowEstimator(ABC):
    """Implements `Estimator`. A subclass converts its observable to the stiffness's excess."""

    name: str
    method: str
    observables: tuple[str, ...] = (Stiffness.OBSERVABLE, *VALIDATED_OBSERVABLES)
    correction_power: float  # of 1/L in the observable's leading lattice correction
    correction_scale: float = 1  # the standard deviation of that correction's coefficient

    @abstractmethod
    def build_excess(self, stiffness: Stiffness, reference_beta: float) -> ExcessFunction:
        """Return x on the torus of `stiffness` as a function of beta, near `reference_beta`."""

    def fit(self, inputs: AnalysisInput, helicity: EstimatorResult | None) -> FlowResult:
        """Fit the widest range of sizes in `inputs` that passes every check."""
        if inputs.prediction.no_kt_reason or not inputs.stiffnesses:
            return FlowResult(reason=inputs.prediction.no_kt_reason or _NO_DATA)
        seed_counts = (stiffness.curves.disorder_seeds for stiffness in inputs.stiffnesses)
        disorder_seeds = min(filter(None, seed_counts), default=None)
        return replace(self._fit_eligible_sizes(inputs), disorder_seeds=disorder_seeds)

    def plan_refinement(self, result: FlowResult, target_error: float | None) -> RefinementPlan:
        fit = result.fit
        if fit and result.noisy and not result.disorder_seeds:
            return RefinementPlan(_request_doubling(fit, result.curves), is_urgent=True)
        if not (target_error and fit and result.value):
            return RefinementPlan()
        floor = _compute_error_floor(fit)
        refinement = FlowRefinement(fit, result.value.error, fit.beta, result.curves, floor)
        return refinement.plan(target_error)

    def _fit_eligible_sizes(self, inputs: AnalysisInput) -> FlowResult:
        large = [torus for torus in inputs.stiffnesses if inputs.exceeds_min_side(torus.size)]
        if len(large) < min(MIN_SIZES, len(inputs.stiffnesses)):
            beta = guess_crossing(inputs.stiffnesses[-1])
            return FlowResult(reason=inputs.prediction.describe_min_side(), beta=beta)
        sizes = select_common_shape([torus.size for torus in large])  # C depends on the shape
        tori = [torus for torus in large if torus.size in sizes]
        if len(tori) >= MIN_SIZES:
            result = self._extrapolate_in_size(tori)
            omitted = [torus.size for torus in large if torus not in tori]
            note = f"Sizes {omitted} are left out: a fit needs tori of one shape."
            return result.add_note(note) if omitted else result
        advice = f"Add larger ones, such as {sizes[-1].scale_by(2)}."
        if missing := sorted(set(inputs.sizes) - set(sizes)):
            advice = f"Sizes {missing} are left out, have another shape or have no trusted data."
        return FlowResult(
            reason=f"a fit needs three sizes to be tested, and has only {sizes}. {advice}",
            beta=self._fit_flow(tori, guess_crossing(tori[-1])).beta if len(tori) > 1 else None,
        )

    def _fit_flow(self, tori: Sequence[Stiffness], start: float) -> FlowFit:
        factories = [partial(self.build_excess, torus) for torus in tori]
        sizes = [torus.size for torus in tori]
        prediction, lattice = tori[0].prediction, (self.correction_power, self.correction_scale)
        length = prediction.anisotropy_length if prediction.has_helicity else 0.0
        return fit_flow(sizes, factories, start, *lattice, length)

    def _extrapolate_in_size(self, tori: Sequence[Stiffness]) -> FlowResult:
        """Fit `tori`, dropping the smallest until a fit passes its checks."""
        # The tangent of one large size can be noise.
        start = float(np.median([guess_crossing(torus) for torus in tori[-MIN_SIZES:]]))
        last = len(tori) - MIN_SIZES
        firsts = np.linspace(0, last, min(last + 1, _MAX_WINDOWS)).round().astype(int)
        fits = [self._fit_flow(tori[first:], start) for first in firsts]
        covered = [fit for fit in fits if fit.covered]
        rejected, reason = None, None
        for index, fit in enumerate(covered):
            if (reason := _explain_rejection(fit, tori[-len(fit.sizes) :])) is None:
                return self._accept_fit(covered[index:], rejected, tori)
            rejected = fit
        if rejected is None or not fits[0].covered:
            return self._drop_uncovered(tori, fits[0])
        # A narrower fit may lie where there are no data yet, so the search goes there.
        betas = (fit.beta for fit in fits if not fit.covered)
        beta = next((b for b in betas if abs(b / rejected.beta - 1) < _MAX_SHIFT), rejected.beta)
        return replace(self._build_result(rejected, tori), reason=reason, beta=beta)

    def _accept_fit(
        self, fits: Sequence[FlowFit], rejected: FlowFit | None, tori: Sequence[Stiffness]
    ) -> FlowResult:
        """Report `fits[0]` unless it is too noisy. The other `fits` are narrower."""
        fit, result = fits[0], self._build_result(fits[0], tori)
        sizes = list(result.sizes)
        if fit.flow_sigmas < _MIN_FLOW_SIGMAS or fit.error * fit.beta > MAX_RELATIVE_ERROR:
            reason = (
                f"sizes {sizes} show no clear KT flow near beta = {fit.beta:.3g}. Add betas around "
                f"it, ask for smaller errors, or add larger sizes, such as {sizes[-1].scale_by(2)}."
            )
            return replace(result, reason=reason, noisy=True)
        windows = [window.summarize(sizes) for window in fits]
        result = replace(result, budget=ErrorBudget.from_fit(fit, rejected), windows=windows)
        note = f"Sizes below {sizes[0]} are left out: a fit with them fails its checks."
        return result.add_note(note) if rejected else result

    def _build_result(self, fit: FlowFit, tori: Sequence[Stiffness]) -> FlowResult:
        """Describe `fit`, whose sizes are the largest of `tori`."""
        curves = [torus.curves for torus in tori[-len(fit.sizes) :]]
        sizes = [size_curves.size for size_curves in curves]
        return FlowResult(beta=fit.beta, method=self.method, fit=fit, sizes=sizes, curves=curves)

    def _drop_uncovered(self, tori: Sequence[Stiffness], fit: FlowFit) -> FlowResult:
        """Refit those of `tori` that have data at the beta of `fit`."""
        covered = [t for t, error in zip(tori, fit.errors, strict=True) if np.isfinite(error)]
        missing = [torus.size for torus in tori if torus not in covered]
        if len(covered) >= MIN_SIZES:
            note = f"Sizes {missing} are left out: they have no data near beta = {fit.beta:.3g}."
            result = self._extrapolate_in_size(covered).add_note(note)
            # A failed fit of the smaller sizes must not keep the search from the larger ones' beta.
            return result if result.value else replace(result, beta=fit.beta)
        reason = (
            f"the fit needs every size near beta = {fit.beta:.3g}, a rough guess at the "
            f"transition. Add betas around it for sizes {missing}."
        )
        return FlowResult(reason=reason, beta=fit.beta)


def _explain_rejection(fit: FlowFit, tori: Sequence[Stiffness]) -> str | None:
    if reason := find_violation(tori, fit.beta, fit.binder_deficits):
        return reason
    # The flow is a series in 1/l, which is invalid below l = 1.
    if fit.p_value < MIN_P_VALUE or fit.lengths[0] < 1:
        sizes = [torus.size for torus in tori]
        return (
            f"sizes {sizes} do not follow the KT flow (p = {fit.p_value:.1g}, l from "
            f"{fit.lengths[0]:.2g}). Add larger sizes, such as {sizes[-1].scale_by(2)}."
        )
    return None


def _request_doubling(fit: FlowFit, curves: Sequence[Curves]) -> list[MeasurementRequest]:
    """Double the time of the sizes of `fit` where a second resolves the flow best."""
    patches = [size_curves.nearest(fit.beta) for size_curves in curves]
    errors, seconds = fit.statistical_errors, np.array([patch.seconds for patch in patches])
    gains = np.where(errors > _RESOLVED_EXCESS_ERROR, (fit.solver[1] * errors) ** 2 / seconds, 0)
    return [
        MeasurementRequest(size_curves.size, patch.beta, patch.seconds)
        for size_curves, patch, gain in zip(curves, patches, gains, strict=True)
        if gain > gains.max() / 4
    ]


def _compute_error_floor(fit: FlowFit) -> float:
    return fit.with_errors(np.minimum(fit.errors, _MIN_EXCESS_ERROR)).error
