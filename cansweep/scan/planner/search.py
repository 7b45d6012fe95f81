"""Turning the analyses' proposals into periodic points."""

from collections.abc import Sequence
from dataclasses import replace

from cansweep.analysis.limits import MIN_SIZES
from cansweep.analysis.prediction import predict_transitions
from cansweep.analysis.registry import AnalysisResult
from cansweep.analysis.search import SearchState
from cansweep.analysis.survey import MAX_SURVEY_POINTS, propose_survey_point
from cansweep.models.geometry import Size
from cansweep.models.point import Point, Series
from cansweep.scan.config.fields import absolute
from cansweep.scan.config.schema import Config
from cansweep.scan.config.sizes import FIRST_SIZES, RELATIVE_TEMPERATURES
from cansweep.scan.planner.temperature_curve import find_curve_point
from cansweep.scan.points import StoredPoint, list_active_sizes

_MAX_REORIENTATION_DISTANCE = 0.05  # relative, of a point that was chosen for one
_SLOW_SIDE = 24  # in cells, of the smallest size that can be fitted


def find_next_point(
    config: Config, series: Series, points: Sequence[StoredPoint], result: AnalysisResult
) -> Point | None:
    """Return the first point that an analysis in `result` proposes beyond the stored `points`."""
    state = build_search_state(config, series, points)
    if result.inputs.prediction.is_surveyed:
        point, blocking = propose_survey_point(result.inputs, state)
        if blocking:
            return point and build_periodic_point(series, *point)
    leaves = (leaf for leaf in result.leaves if not _is_located_reorientation(config, leaf))
    proposals = (_search_leaf(leaf, restrict_search(config, state, leaf)) for leaf in leaves)
    point = next(filter(None, proposals), None)
    if point is None and _needs_temperature_curve(series):
        point = find_curve_point(state, result)
    return point and build_periodic_point(series, *point)


def count_required_sizes(leaf: AnalysisResult) -> int:
    """Return how many automatic sizes `leaf` gets at least. It is fewer where they are slow."""
    prediction = leaf.inputs.prediction
    is_slow = prediction.change and (
        prediction.change.is_reorientation or prediction.min_side > _SLOW_SIDE
    )
    return MIN_SIZES if is_slow or leaf.inputs.has_loose_target else FIRST_SIZES


def restrict_search(config: Config, state: SearchState, leaf: AnalysisResult) -> SearchState:
    """Return the part of `state` that belongs to `leaf`."""
    size_count = len(config.sizes) if config.sizes else count_required_sizes(leaf)
    prediction = leaf.inputs.prediction
    state = state.restrict_to_range(prediction.beta_range, size_count)
    if prediction.change is None:
        return state
    # The points of M(T) lie in this range too, and must not bring their size into the search.
    centre = leaf.search_beta or prediction.change.beta
    betas = {
        size: size_betas
        for index, (size, size_betas) in enumerate(state.betas.items())
        if index < size_count
        or not prediction.change.is_reorientation
        or any(abs(beta / centre - 1) < _MAX_REORIENTATION_DISTANCE for beta in size_betas)
    }
    return replace(
        state,
        betas=betas,
        min_fitted_side=prediction.min_side,
        initial_beta=prediction.change.beta,
    )


def _is_located_reorientation(config: Config, leaf: AnalysisResult) -> bool:
    """Return whether `leaf` needs none of the larger sizes that the ordering transition adds."""
    change = leaf.inputs.prediction.change
    if not (change and change.is_reorientation and leaf.inputs.has_loose_target):
        return False
    target = config.ising_target_error or config.target_error
    return any(t.error <= (absolute(target, t.temperature) or 0) for t in leaf.transitions)


def _search_leaf(leaf: AnalysisResult, state: SearchState) -> tuple[Size, float] | None:
    for analysis, fit in leaf.fits.items():
        point, blocking = analysis.propose_points(leaf.inputs, fit, state)
        if point or blocking:
            return point
    return None


def _needs_temperature_curve(series: Series) -> bool:
    return series.hamiltonian.spin_space.has_axis


def build_search_state(
    config: Config, series: Series, points: Sequence[StoredPoint]
) -> SearchState:
    """Summarise the periodic ones of `points`, which all belong to `series`."""
    periodic = [stored for stored in points if not stored.point.seams]
    fixed_count = len(RELATIVE_TEMPERATURES) * _needs_temperature_curve(series)
    is_surveyed = predict_transitions(series.hamiltonian).is_surveyed
    fixed_count += MAX_SURVEY_POINTS * is_surveyed
    return SearchState(
        betas={
            size: {stored.point.beta for stored in periodic if stored.point.torus == size}
            for size in list_active_sizes(config, series, points)
        },
        busy_sizes={stored.point.torus for stored in periodic if not stored.is_settled(config)},
        sites_per_cell=len(series.hamiltonian.cell.basis),
        energy_scale=series.hamiltonian.energy_scale,
        listed_beta_count=len(config.grid) + fixed_count,
    )


def build_periodic_point(series: Series, size: Size, beta: float) -> Point:
    """With dilution, return the first disorder seed's: `list_planned_points` adds the others."""
    return Point.on(series, size, beta, disorder=int(series.hamiltonian.vacancies > 0))
