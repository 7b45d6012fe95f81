"""T_KT from the gap between twisted and mirrored boundaries, which has no logarithmic drift.

Any model that stiffens on cooling has a root, so this estimator runs only where the helicity has
found a KT point, and only on the sizes that showed one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cansweep.analysis.base import AnalysisInput, BoundaryCurves
from cansweep.analysis.estimator_setting import AUTO_ESTIMATOR, BOUNDARY_ESTIMATOR
from cansweep.analysis.gap_curve import GapCurve
from cansweep.analysis.kt.estimator import ErrorBudget, EstimatorResult
from cansweep.analysis.kt.gap_fit import GapFit, fit_gaps
from cansweep.analysis.kt.gap_refinement import GapRefinement, request_first_points
from cansweep.analysis.kt.gap_routes import GAP_ROUTES, build_gap
from cansweep.analysis.limits import MAX_RELATIVE_ERROR, MIN_SIZES
from cansweep.analysis.refinement import RefinementPlan
from cansweep.models.geometry import Size

_MAX_ADDED_SIZES = 4  # that one allocation considers
_MIN_GAP_LENGTHS = 5  # below it the gap does not fall as 1/L^2
_FRACTIONAL = "fractional vortices unbind here, and the boundaries' criterion is for whole ones."


@dataclass(frozen=True, kw_only=True)
class GapResult(EstimatorResult):
    """`gaps` are those of `fit`. The other fields describe the boundary points still to come."""

    fit: GapFit | None = None
    gaps: Sequence[GapCurve] = ()
    unmeasured_sizes: Sequence[Size] = ()  # that may get boundary points
    required_size_count: int = 0  # how many of them must, whatever the target
    new_seams: Sequence[str] = ()
    new_tilts: Mapping[Size, int] = field(default_factory=dict)
    # If another kind of boundary point gives the better estimate: the result of the config's kind.
    configured: "GapResult | None" = None


class BoundaryEstimator:
    """Implements `Estimator`."""

    name = method = BOUNDARY_ESTIMATOR
    observables: tuple[str, ...] = ()

    def is_applicable(self, inputs: AnalysisInput) -> bool:
        if inputs.boundaries or inputs.other_boundaries or inputs.estimator == self.name:
            return True
        return inputs.estimator == AUTO_ESTIMATOR and inputs.boundary_sizes is not None

    def fit(self, inputs: AnalysisInput, helicity: EstimatorResult | None) -> GapResult:
        """Fit each kind of boundary point in `inputs` separately, and report the best fit.

        The kind that the config asks for affects only the further measuring.
        """
        assert helicity is not None
        configured, *others = (
            self._fit_kind(inputs, helicity, *kind) for kind in _list_point_kinds(inputs)
        )
        configured = replace(configured, new_seams=inputs.seams, new_tilts=inputs.tilts)
        best = min([configured, *others], key=_rank_result)
        if best is configured:
            return configured
        if best.fit is None:
            return replace(
                configured, reason=best.reason, roots=best.roots, lacks_data=best.lacks_data
            )
        return replace(best, required_size_count=0, configured=configured)

    def plan_refinement(self, result: GapResult, target_error: float | None) -> RefinementPlan:
        return plan_gap_refinement(result, target_error)

    def _fit_kind(
        self,
        inputs: AnalysisInput,
        helicity: EstimatorResult,
        boundaries: BoundaryCurves,
        seams: Sequence[str],
    ) -> GapResult:
        """Fit the widest range of `boundaries` that follows the law, by the route of `seams`."""
        start = helicity.beta
        assert start is not None
        if any(torus.fraction != inputs.prediction.fractions[0] for torus in inputs.stiffnesses):
            return GapResult(reason=_FRACTIONAL, lacks_data=True)
        sizes = select_gap_sizes(inputs, helicity.sizes)
        by_size = {size: build_gap(boundaries.get(size, {}), seams) for size in sizes}
        gaps = [gap for gap in by_size.values() if gap]
        unmeasured = [s for s in inputs.boundary_sizes or () if s in by_size and not by_size[s]]
        result = fit_gap_range(gaps, unmeasured, start)
        if result.fit and inputs.automatic_sizes:
            return replace(result, required_size_count=len(result.unmeasured_sizes))
        return result


def select_gap_sizes(inputs: AnalysisInput, sizes: Sequence[Size]) -> list[Size]:
    """Return those of the flow's `sizes` that lie beyond an easy plane's crossover."""
    prediction = inputs.prediction
    length = prediction.anisotropy_length * prediction.has_weak_easy_plane
    return [size for size in sizes if math.sqrt(size.cells) >= _MIN_GAP_LENGTHS * length]


def fit_gap_range(
    gaps: Sequence[GapCurve],
    unmeasured: Sequence[Size],
    start: float,
    fit_type: type[GapFit] | None = None,
) -> GapResult:
    """Fit the widest range of `gaps` that follows the law, from beta = `start`.

    The sizes in `unmeasured` may get boundary points.
    """
    sizes = [gap.size for gap in gaps]
    if (missing_count := MIN_SIZES - len(gaps)) > 0:
        all_sizes = sorted([*sizes, *unmeasured])
        return GapResult(
            reason=f"fewer than three of sizes {all_sizes} have all four boundaries measured.",
            beta=start,
            lacks_data=True,
            unmeasured_sizes=unmeasured if len(unmeasured) >= missing_count else [],
            required_size_count=missing_count,
        )
    fits = [fit_gaps(gaps[first:], start, fit_type) for first in range(len(gaps) - MIN_SIZES + 1)]
    result = GapResult(beta=start, roots=[r for gap in gaps if (r := gap.find_root(start))])
    first = next((index for index, fit in enumerate(fits) if fit.converged), None)
    if first is None:
        reason = (
            f"the roots of sizes {sizes} do not settle as 1/L^{fits[0].power} near "
            f"T = {1 / start:.4g}. The model may have a length of its own. Add larger sizes, "
            f"such as {sizes[-1].scale_by(2)}."
        )
        return replace(result, reason=reason, unmeasured_sizes=unmeasured, required_size_count=1)
    fit = fits[first]
    if fit.error * fit.beta > MAX_RELATIVE_ERROR:
        return replace(result, reason="the gaps are too noisy to extrapolate.", lacks_data=True)
    larger = [size for size in unmeasured if size.cells > sizes[-1].cells]
    note = f"Sizes below {sizes[first]} are left out: their roots have not settled."
    return replace(
        result,
        budget=ErrorBudget.from_fit(fit, fits[first - 1] if first else None, drift_sigmas=2),
        beta=fit.beta,
        method=BOUNDARY_ESTIMATOR,
        fit=fit,
        sizes=sizes[first:],
        tilts=[gap.tilt for gap in gaps[first:] if gap.tilt],
        windows=[window.summarize(sizes) for window in fits[first:] if window.covered],
        notes=[note] if first else [],
        disorder_seeds=min(filter(None, (gap.disorder_seeds for gap in gaps)), default=None),
        gaps=gaps[first:],
        unmeasured_sizes=larger,
    )


def plan_gap_refinement(
    result: GapResult, target_error: float | None, target_name: str = "target_error"
) -> RefinementPlan:
    """Request the required sizes first, and then whatever reaches `target_error` soonest."""
    beta, seams = result.beta, result.new_seams
    if beta and (required := result.unmeasured_sizes[: result.required_size_count]):
        return RefinementPlan(request_first_points(required, beta, seams))
    if not (target_error and beta and result.fit and result.value):
        return RefinementPlan()
    if result.configured and result.value.error > target_error:
        return plan_gap_refinement(result.configured, target_error)
    larger = result.unmeasured_sizes[:_MAX_ADDED_SIZES]
    return GapRefinement(
        result.fit,
        result.value.error,
        beta,
        [gap.curves for gap in result.gaps],
        target_name=target_name,
        gaps=result.gaps,
        larger_tilts={size: result.new_tilts.get(size, 0) for size in larger},
        seams=seams,
    ).plan(target_error)


def _list_point_kinds(inputs: AnalysisInput) -> list[tuple[BoundaryCurves, Sequence[str]]]:
    """Return the config's tori and seams, then the other tori and the other route, if measured."""
    kinds = [(inputs.boundaries, inputs.seams)]
    if inputs.other_boundaries:
        kinds.append((inputs.other_boundaries, inputs.seams))
    (other_route,) = (route for route in GAP_ROUTES if inputs.seams[0] not in route.seams)
    for boundaries in (inputs.boundaries, inputs.other_boundaries):
        if any(
            all(curves.keys() & route.seams for route in GAP_ROUTES)
            for curves in boundaries.values()
        ):
            kinds.append((boundaries, other_route.seams))
    return kinds


def _rank_result(result: GapResult) -> tuple[float, bool]:
    """Sort key: estimates by their error, then failed checks, then fits that lack data."""
    return result.value.error if result.value else math.inf, result.lacks_data
