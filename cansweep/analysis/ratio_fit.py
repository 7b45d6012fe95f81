"""A transition's temperature, from two ratios that do not depend on the size there.

Both the Binder ratio and xi / L are functions of (beta - beta_c) L^(1/nu), up to corrections that
decay with L (Binder 1981; Ferrenberg and Landau 1991). Neither their values at the transition nor
nu is assumed.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cansweep.analysis.base import AnalysisInput, FitResult
from cansweep.analysis.extrapolation import Extrapolation
from cansweep.analysis.limits import (
    MAX_DISAGREEMENT_SIGMAS,
    MAX_RELATIVE_ERROR,
    MIN_P_VALUE,
    MIN_SIZES,
)
from cansweep.analysis.prediction import TransitionPrediction
from cansweep.analysis.refinement import MeasurementRequest
from cansweep.analysis.search import guess_crossing
from cansweep.common.arrays import Floats
from cansweep.models.candidate_orders import BrokenGroup
from cansweep.models.geometry import Size, select_common_shape
from cansweep.statistics.curves import Curve, Curves
from cansweep.statistics.value import Value

_MIN_CORRECTION_SCALE = 0.01  # relative to the ratio
# At an Ising transition. It only widens the error, and moves no estimate.
_ISING_BINDER_RANGE = 0.9, 0.94
_DISTANCE_STEPS = 40  # along a curve, in the search for that range
_MAX_NU_ERROR = 0.3
_RESOLVED_BINDER_ERROR = 0.005
_CORRECTION_POWERS = np.array([0.5, 1, 2])  # of 1/L
# Outside these ranges the ratios show no continuous transition, and there is no temperature. A
# survey's range goes on to the 1/2 of a reorientation or of a weak first-order transition.
_BINDER_RANGE, _NU_RANGE = (0.6, 0.985), (0.6, 1.6)
_SURVEY_BINDER_RANGE, _SURVEY_NU_RANGE = (0.1, 0.995), (0.3, 1.6)


@dataclass(frozen=True)
class BinderCurve:
    """One size's Binder ratio, for the search. `level` is only a guess at its critical value."""

    size: Size
    curve: Curve
    level: float
    sign: int = 1

    def compute_excess(self, beta: float) -> float:
        return self.sign * (self.curve.at(beta).value - self.level)


@dataclass(frozen=True)
class RatioFit(Extrapolation):
    """`values` are each size's ratio."""

    level: float  # at the transition and infinite size
    scale: float  # of the corrections at `smallest_size`
    smallest_size: float

    @property
    def deviations(self) -> Floats:
        return self.values - self.level

    @property
    def design(self) -> Floats:
        return np.c_[self.slopes, -np.ones(len(self.sizes))]

    @cached_property
    def corrections(self) -> Floats:
        relative_sizes = self.smallest_size / self.sizes[:, None]
        return np.asarray(self.scale * relative_sizes**_CORRECTION_POWERS)

    @property
    def total_error(self) -> float:
        return math.hypot(self.error, self.compute_drift(2))


@dataclass(frozen=True, kw_only=True)
class RatioResult(FitResult):
    statistical_error: float | None = None
    exponent: Value | None = None  # nu
    curves: Sequence[Curves] = ()  # of the fitted sizes
    best_fit: RatioFit | None = None  # of the ratio that gives the smaller error
    crossover_error: float = 0.0  # the part of the error that only a larger size reduces


def fit_widest_range(
    inputs: AnalysisInput, names: Sequence[str], binder_curves: Sequence[BinderCurve]
) -> RatioResult:
    """Fit the ratios `names`, dropping the smallest sizes until every check passes."""
    sizes = [binder.size for binder in binder_curves if inputs.exceeds_min_side(binder.size)]
    if len(sizes) < min(MIN_SIZES, len(binder_curves)):
        reason = inputs.prediction.describe_min_side()
        return RatioResult(reason=reason, beta=_extrapolate_crossings(binder_curves))
    sizes = select_common_shape(sizes)
    binders = [binder for binder in binder_curves if binder.size in sizes]
    if len(binders) < MIN_SIZES:
        sizes = [binder.size for binder in binders]
        return RatioResult(reason=f"a fit needs three sizes of one shape, and has only {sizes}.")
    guesses = [(binder.curve, guess_crossing(binder)) for binder in reversed(binders)]
    start = next((beta for curve, beta in guesses if curve.supports(beta)), guesses[0][1])
    # A size with no data at `start` is left out, until the search has measured it there.
    covered = [binder.size for binder in binders if binder.curve.low < start < binder.curve.high]
    sizes = covered if len(covered) >= MIN_SIZES else sizes
    curves = [size_curves for size_curves in inputs.curves if size_curves.size in sizes]
    for first in range(len(curves) - MIN_SIZES + 1):
        if (result := _fit_range(curves[first:], names, start, inputs.prediction)).value:
            break
    return result  # if all fail, the largest sizes give the best beta for the search


def _extrapolate_crossings(binder_curves: Sequence[BinderCurve]) -> float | None:
    """Return a guess at the transition's beta, from a line in 1 / L^2 through the last two."""
    if len(binder_curves) < MIN_SIZES:
        return None
    smaller, larger = binder_curves[-2:]
    first, second = (1 / guess_crossing(binder) for binder in (smaller, larger))
    shift = (second - first) / (larger.size.cells / smaller.size.cells - 1)
    return 1 / (second + float(np.clip(shift, -second / 4, second / 4)))


def _fit_range(
    curves: Sequence[Curves], names: Sequence[str], start: float, prediction: TransitionPrediction
) -> RatioResult:
    """Fit the ratios `names` over all of `curves`, from beta = `start`, and check the fits."""
    sizes, change = [size_curves.size for size_curves in curves], prediction.change
    binder = _fit_ratio(curves, names[0], start)
    assert binder is not None
    has_crossover = prediction.min_side and not (change and change.is_reorientation)
    # Curves that are still in the crossover merge in the ordered phase, far from the transition.
    search_beta = min(binder.beta, start) if has_crossover else binder.beta

    def build_rejection(reason: str) -> RatioResult:
        advice = f"Add larger sizes, such as {sizes[-1].scale_by(2)}."
        # Noise may be the cause, and more samples cost less than a larger size.
        patches = [(size_curves, size_curves.nearest(search_beta)) for size_curves in curves]
        requests = [
            MeasurementRequest(size_curves.size, patch.beta, patch.seconds)
            for size_curves, patch in patches
            # Its own error: that at a beta beyond its reach would never fall.
            if size_curves.near(names[0], patch.beta).error > _RESOLVED_BINDER_ERROR
        ]
        return RatioResult(reason=f"{reason} {advice}", beta=search_beta, noise_requests=requests)

    if not binder.covered:
        return RatioResult(
            reason=f"the fit needs every size near beta = {search_beta:.4g}, a rough guess at the "
            "transition. Add betas around it.",
            beta=search_beta,
        )
    fits = [binder]
    others = (_fit_ratio(curves, name, binder.beta) for name in names[1:])
    fits += [fit for fit in others if fit and fit.covered]
    if min(fit.p_value for fit in fits) < MIN_P_VALUE:
        return build_rejection(f"the ratios of sizes {sizes} do not cross at one temperature.")
    # In an ordered phase 1 - U falls as 1 / L^2, and at a transition it stays.
    remainders, size_ratio = 1 - binder.values, binder.sizes[-1] / binder.sizes[0]
    if change and change.is_secondary and remainders[0] > remainders[-1] * size_ratio**0.5:
        return build_rejection("its Binder ratio rises with size, as if another order induced it.")
    nu = fit_exponent(curves, names[0], binder.beta)
    min_binder, max_binder = _SURVEY_BINDER_RANGE if change else _BINDER_RANGE
    min_nu, max_nu = _SURVEY_NU_RANGE if change else _NU_RANGE
    critical = min_binder < binder.values[-1] < max_binder
    if not (critical and min_nu - 2 * nu.error < nu.value < max_nu and nu.error < _MAX_NU_ERROR):
        return build_rejection(
            f"near beta = {binder.beta:.4g} the Binder ratio is {binder.values[-1]:.2f} and its "
            f"slopes give nu = {nu}, unlike a continuous transition's."
        )
    temperatures, errors, statistical_errors = np.transpose(
        [(1 / fit.beta, fit.total_error, fit.statistical_error) for fit in fits]
    )
    # In a weak anisotropy's crossover xi / L has a false crossing, far below its critical value.
    # Only the Binder ratio's drift shows that, so no fit counts as freer of corrections.
    errors = np.maximum(errors, np.hypot(statistical_errors, binder.truncation_error))
    if np.ptp(temperatures) > MAX_DISAGREEMENT_SIGMAS * np.linalg.norm(errors):
        return build_rejection("the Binder ratio and the correlation length disagree.")
    # The fits share their samples, so their errors add linearly. Their difference counts too.
    weights = errors**-2 / (errors**-2).sum()
    mean = float(weights @ temperatures)
    error = math.sqrt((weights @ errors) ** 2 + weights @ (temperatures - mean) ** 2)
    distance = 0.0
    if change and change.order.group is not BrokenGroup.Z2:
        # Nothing is known of such an order's corrections, so the largest sizes must cross there.
        error = math.hypot(error, _compute_crossing_distance(binder, 1 / mean))
    elif has_crossover:
        distance = _compute_crossover_distance(binder, curves[-1], names[0], 1 / mean)
        if distance > MAX_RELATIVE_ERROR * mean:
            return build_rejection(
                f"the Binder ratio at L={sizes[-1]} is {binder.values[-1]:.2f} near beta = "
                f"{binder.beta:.4g}, so these sizes show only the crossover of a weak anisotropy."
            )
        error = math.hypot(error, distance)
    if error > MAX_RELATIVE_ERROR * mean:
        return build_rejection("the ratios are too noisy to fit. Ask for smaller errors.")
    return RatioResult(
        value=Value(mean, error),
        beta=1 / mean,
        statistical_error=float(weights @ statistical_errors),
        exponent=nu,
        curves=curves,
        crossover_error=distance,
        best_fit=min(fits, key=lambda fit: (fit.error < binder.truncation_error, fit.error)),
    )


def _compute_crossing_distance(fit: RatioFit, beta: float) -> float:
    """Return how far in temperature from `beta` the two largest sizes' tangents cross."""
    value_step, slope_step = np.diff(fit.values)[-1], np.diff(fit.slopes)[-1]
    distance, noise = fit.beta - beta - value_step / slope_step, math.hypot(*fit.errors[-2:])
    return math.sqrt(max(0.0, distance**2 - (noise / slope_step) ** 2)) / beta**2


def _compute_crossover_distance(fit: RatioFit, largest: Curves, name: str, beta: float) -> float:
    """Return how far in temperature from `beta` the largest size is from a critical cumulant.

    Within a weak anisotropy's crossover the sizes cross too hot, at a value far below that one.
    """
    value = fit.values[-1] + fit.slopes[-1] * (beta - fit.beta)
    level, curve = float(np.clip(value, *_ISING_BINDER_RANGE)), largest.get(name)
    assert curve is not None
    distance = abs((value - level) / fit.slopes[-1])
    # One large point's slope is noisy, so the size's other points must confirm it.
    if value < level:
        end = min(curve.high, beta * (1 + 2 * MAX_RELATIVE_ERROR))
        betas = np.linspace(beta, end, _DISTANCE_STEPS).tolist()
        hotter = list(itertools.takewhile(lambda b: curve.at(b).value < level, betas))
        distance = max(distance, max(hotter, default=beta) - beta)
    return float(distance) / beta**2


def _fit_ratio(curves: Sequence[Curves], name: str, start: float) -> RatioFit | None:
    """Fit the ratio `name` by Newton's method from beta = `start`; None if a size lacks it.

    The corrections are as large as the ratio's whole range over the sizes.
    """
    ratios = [curve for size_curves in curves if (curve := size_curves.get(name))]
    if len(ratios) < len(curves):
        return None
    sizes = np.sqrt([size_curves.size.cells for size_curves in curves])

    def linearize_fit(beta: float) -> RatioFit:
        readings = np.array([ratio.at(beta) for ratio in ratios]).T
        values = readings[0]
        scale = max(_MIN_CORRECTION_SCALE * abs(values[-1]), np.ptp(values))
        data = sizes, values, readings[1], readings[2], readings[3]
        return RatioFit(beta, *data, values[-1], scale, sizes[0])

    fit = linearize_fit(start)
    for _ in range(6):
        if not fit.covered:
            return fit
        step, _ = (fit.solver @ fit.deviations).tolist()
        max_step = 0.3 * fit.beta / sizes[-1]
        fit = linearize_fit(fit.beta - np.clip(step, -max_step, max_step))
    return replace(fit, level=fit.level - (fit.solver @ fit.deviations)[1]) if fit.covered else fit


def fit_exponent(curves: Sequence[Curves], name: str, beta: float) -> Value:
    """Return nu, from the slopes of the ratio `name` at `beta`, which grow as L^(1/nu).

    The value is that of the larger half of the sizes. Its error includes the shift from using all.
    Where that half is too noisy and agrees with all the sizes, it is theirs.
    """
    log_sizes = np.log([size_curves.size.cells for size_curves in curves]) / 2
    log_slopes, errors, sign = [], [], 0.0
    for size_curves, size in zip(curves, np.exp(log_sizes), strict=True):
        curve = size_curves.get(name)
        assert curve is not None
        interval = beta * np.exp([-0.02 / size, 0.02 / size])
        ends = [end if curve.supports(end) else beta for end in interval]
        rise = curve.at(ends[1]).value - curve.at(ends[0]).value
        sign = sign or math.copysign(1, rise)  # an order may also vanish on cooling
        rise *= sign
        if not (rise > 0 and all(map(curve.supports, ends))):
            return Value(math.nan, math.inf)
        log_slopes.append(math.log(rise / (ends[1] - ends[0])))
        errors.append(math.sqrt(abs([-1, 1] @ curve.covariance(ends) @ [-1, 1])) / rise + 1e-9)

    def fit_power(first: int) -> tuple[float, float]:
        weights = 1 / np.array(errors[first:])
        solver = np.linalg.pinv(np.vander(log_sizes[first:], 2) * weights[:, None])[0]
        return float(solver @ (log_slopes[first:] * weights)), float(np.linalg.norm(solver))

    (overall_power, overall_error), (power, error) = fit_power(0), fit_power((len(curves) - 1) // 2)
    nu = Value(1 / power, math.hypot(error, power - overall_power) / power**2)
    is_noise = nu.error >= _MAX_NU_ERROR and abs(power - overall_power) < 2 * error
    return Value(1 / overall_power, overall_error / overall_power**2) if is_noise else nu
