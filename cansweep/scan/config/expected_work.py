"""The work that a series typically needs, known before any measurement: points, then refining."""

import math
from collections.abc import Iterable

from cansweep.analysis.limits import MIN_SIZES
from cansweep.analysis.order_changes import list_breakable_orders
from cansweep.analysis.prediction import predict_transitions
from cansweep.analysis.survey import MAX_SURVEY_POINTS
from cansweep.common.forecast import USUAL_FACTOR, Forecast
from cansweep.common.sequences import select_evenly
from cansweep.models.clock_gap import list_clock_gaps
from cansweep.models.gap_symmetry import find_gap_symmetries
from cansweep.models.geometry import Size
from cansweep.models.ground_state import find_ground_state
from cansweep.models.point import Point, Series
from cansweep.scan.config.cost import compute_relative_cycle_cost, estimate_point_seconds
from cansweep.scan.config.fields import absolute
from cansweep.scan.config.schema import Config
from cansweep.scan.config.sizes import FIRST_SIZES, MAX_CURVE_SITES, RELATIVE_TEMPERATURES

_MAX_EXAMINED_SERIES = 50
# A search's first betas at the smallest size, and its two near a crossing, in units of 1 / T_c.
_FIRST_STEPS, _NEAR_CROSSING = (0.22, 0.54), (0.98, 1.02)
_SURVEY_RANGE = 0.5, 5.0  # likewise
_VILLAIN_FACTOR = 1.5  # on the temperature, as its bonds stay stiffer than cosine ones on heating
# The squared relative error of T_c times the seconds of refining, at the square XY model's speed.
_KT_GAP_COST, _DISCRETE_GAP_COST, _CLOCK_KT_GAP_COST = 1.5e-7, 3e-7, 2e-4
_UNTILTED_FACTOR = 3  # on the KT gap's cost, as the fit must then remove a larger correction
# Without a gap: the relative error of T_c that the search's own points give.
_HELICITY_FIT_ERROR = 3e-3
_BINDER_FIT_ERROR_TIMES_SIDE = 0.12  # of the largest size, as the slope grows about as L
# Upper bounds over the expected time. Only data show how many sizes a magnet needs, or how slowly
# chains relax with frustration, a reorientation or a first-order transition.
_SEARCH_FACTOR, _SLOW_SEARCH_FACTOR = 4.0, 10.0
_MAX_FAST_SIDE = 24  # in cells, of the smallest size that can be fitted


def forecast_core_seconds(config: Config) -> Forecast:
    """Return the core-seconds of a whole scan of `config`, from a sample of its series."""
    sample, total = select_evenly(config.series, _MAX_EXAMINED_SERIES), Forecast()
    for series in sample:
        seconds = sum(estimate_seconds_by_point(config, list_expected_points(config, series)))
        total += Forecast.from_seconds(seconds, get_high_factor(config, series))
        total += forecast_refining(config, series)
    return total * (len(config.series) / len(sample))


def estimate_seconds_by_point(config: Config, points: Iterable[Point]) -> list[float]:
    """Return the seconds of each of a series' `points`, each starting from the one before it."""
    seconds, source = [], None
    for point in points:
        seconds.append(estimate_point_seconds(config, point, source))
        source = point
    return seconds


def list_expected_points(config: Config, series: Series) -> list[Point]:
    """Return the listed points of `series`, and those of a typical search and of its gap."""
    steps = [(torus, beta, "") for torus in config.first_tori(series) for beta in config.grid]
    if _can_have_transition(series):
        beta = 1 / guess_temperature(series)
        if config.adaptive:
            steps += [(torus, beta * ratio, "") for torus, ratio in _list_searches(config, series)]
        tori = _list_fitted_sizes(config, series)[: MIN_SIZES if config.sizes else FIRST_SIZES]
        steps += [(torus, beta, seams) for torus in tori for seams in _list_seams(config, series)]
    elif not config.grid and predict_transitions(series.hamiltonian).is_surveyed:
        torus, beta = config.first_tori(series)[0], 1 / guess_temperature(series)
        steps += [(torus, beta * ratio, "") for ratio in _list_survey_ratios()]
    return [point for step in steps for point in config.points_at(series, *step)]


def forecast_refining(config: Config, series: Series, sampler_name: str = "") -> Forecast:
    """Return the seconds that the target errors of `series` need beyond its expected points."""
    if not _can_have_transition(series):
        return Forecast()
    prediction, temperature = predict_transitions(series.hamiltonian), guess_temperature(series)
    largest = Point.on(series, _list_fitted_sizes(config, series)[-1], 1 / temperature)
    seams, total = _list_seams(config, series), Forecast()

    def forecast_route(target: float | str | None, gap_cost: float, fit_error: float) -> Forecast:
        # More samples cannot cut the scatter between disorder seeds, so the planner takes none.
        if not (error := absolute(target, temperature)) or series.hamiltonian.vacancies:
            return Forecast()
        relative_error = error / temperature
        if gap_cost:
            seconds = gap_cost * compute_relative_cycle_cost(largest) / relative_error**2
            is_known = config.uses_kt_gap(series) and series.hamiltonian.plain
            return Forecast.from_seconds(seconds, USUAL_FACTOR if is_known else _SEARCH_FACTOR)
        # Larger sizes are added if the config lists none; otherwise the error has a floor.
        ratio = (fit_error / relative_error) ** 2
        seconds = estimate_point_seconds(config, largest, largest, sampler_name) * max(0, ratio - 1)
        return Forecast.from_seconds(seconds, _SLOW_SEARCH_FACTOR)

    if prediction.has_crossings:
        gap_cost = _KT_GAP_COST * config.uses_kt_gap(series)
        gap_cost *= 1 if config.tilt_for(series, largest.torus) else _UNTILTED_FACTOR
        total += forecast_route(config.target_error, gap_cost, _HELICITY_FIT_ERROR)
    if prediction.z2_order or prediction.is_surveyed:
        gap_cost = _DISCRETE_GAP_COST * bool(seams and not config.uses_kt_gap(series))
        if gap_cost and list_clock_gaps(series.hamiltonian):
            gap_cost = _CLOCK_KT_GAP_COST
        target = config.ising_target_error or config.target_error
        fit_error = _BINDER_FIT_ERROR_TIMES_SIDE / math.sqrt(largest.sites)
        total += forecast_route(target, gap_cost, fit_error)
    return total


def get_high_factor(config: Config, series: Series) -> float:
    """Return the upper bound on the time of the points of `series`, over its expected value."""
    hamiltonian = series.hamiltonian
    state, prediction = find_ground_state(hamiltonian), predict_transitions(hamiltonian)
    is_slow = state.frustrated or state.may_reorient or hamiltonian.potential.narrow
    if not config.adaptive:
        return _SEARCH_FACTOR if is_slow else USUAL_FACTOR
    if is_slow or prediction.min_side > _MAX_FAST_SIDE:
        return _SLOW_SEARCH_FACTOR
    has_fixed_sizes = config.sizes is not None or config.uses_kt_gap(series)
    is_plain = hamiltonian.plain and not prediction.is_surveyed
    return USUAL_FACTOR if has_fixed_sizes and is_plain else _SEARCH_FACTOR


def _can_have_transition(series: Series) -> bool:
    prediction = predict_transitions(series.hamiltonian)
    if prediction.is_surveyed:
        return bool(list_breakable_orders(prediction.candidates))
    return prediction.is_searchable


def guess_temperature(series: Series) -> float:
    """Fluctuations about halve the mean-field temperature, and frustration halves it again."""
    is_frustrated = find_ground_state(series.hamiltonian).frustrated
    temperature = series.hamiltonian.mean_field_temperature * (0.23 if is_frustrated else 0.46)
    return temperature * (1 if series.hamiltonian.potential.linear else _VILLAIN_FACTOR)


def _list_fitted_sizes(config: Config, series: Series) -> list[Size]:
    """Return the sizes of the config or, if it lists none, the fewest that the planner accepts."""
    ladder, min_side = config.ladder(series), predict_transitions(series.hamiltonian).min_side
    if config.sizes is not None:
        return ladder
    count = MIN_SIZES if config.has_loose_target(series.model) else FIRST_SIZES
    return [size for size in ladder if math.sqrt(size.cells) >= min_side][:count] or ladder[-1:]


def _list_searches(config: Config, series: Series) -> list[tuple[Size, float]]:
    """Return the size and beta T_c of each periodic point that the planner adds to the grid."""
    hamiltonian, ladder = series.hamiltonian, config.ladder(series)
    prediction, first_tori = predict_transitions(hamiltonian), config.first_tori(series)
    tori = ladder[: max(len(first_tori), 1 + ladder.index(_list_fitted_sizes(config, series)[-1]))]
    steps = []
    if prediction.is_surveyed:
        steps += [(tori[0], ratio) for ratio in _list_survey_ratios()]
    if not config.grid:  # a grid is assumed to cover the crossings
        steps += [(tori[0], ratio) for ratio in _FIRST_STEPS if not prediction.is_surveyed]
        # From the third size on, the smaller ones predict a single crossing well.
        has_two_crossings = prediction.has_crossings and prediction.z2_order
        for index, torus in enumerate(tori):
            count = 2 if index < 2 or has_two_crossings else 1
            steps += [(torus, ratio) for ratio in _NEAR_CROSSING[:count]]
    if hamiltonian.spin_space.has_axis:  # the points of M(T)
        max_cells = MAX_CURVE_SITES / len(hamiltonian.cell.basis)
        torus = next((size for size in reversed(first_tori) if size.cells <= max_cells), tori[0])
        steps += [(torus, 1 / ratio) for ratio in RELATIVE_TEMPERATURES]
    return steps


def _list_survey_ratios() -> list[float]:
    """A survey typically takes under half of the points that it may."""
    (low, high), count = _SURVEY_RANGE, int(0.4 * MAX_SURVEY_POINTS)
    return [low * (high / low) ** (index / (count - 1)) for index in range(count)]


def _list_seams(config: Config, series: Series) -> tuple[str, ...]:
    """Return the seams of the boundary points that each fitted size of `series` is to get."""
    if config.uses_kt_gap(series):
        return config.seams_for(series)
    symmetries = find_gap_symmetries(series.hamiltonian) if config.uses_discrete_gap(series) else {}
    return tuple(seams for seams, symmetry in symmetries.items() if not symmetry.uses_ladder)
