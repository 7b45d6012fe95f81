"""The KT flow of a weak easy plane, whose anisotropy length fixes the flow's constant.

Below that length the spins are isotropic, so vortices have cores of its size. At T_KT the excess is
then nearly one function of L / length for every lattice and coupling:

    x = 1 / (2 l + ln l) - 2.3 (length / L)^2 + 2.5 / L^2,    l = ln(L / length).

Its coefficients were measured at the gap's root (docs/method.md), and only beta is fitted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cansweep.analysis.kt.flow import ExcessFunction, FlowFit, compute_flow
from cansweep.analysis.stiffness import Stiffness
from cansweep.common.arrays import Floats
from cansweep.models.geometry import Size
from cansweep.statistics.curves import Curve

_CROSSOVER_COEFFICIENT, _LATTICE_COEFFICIENT = 2.3, 2.5
LAW = (
    f"C = \N{MINUS SIGN}ln \N{SCRIPT SMALL L} and a further term ({_LATTICE_COEFFICIENT} "
    f"\N{MINUS SIGN} {_CROSSOVER_COEFFICIENT}\N{SCRIPT SMALL L}²)/L²"
)
_FLOW_ERROR = 0.6  # over x^2: the constant of l differs between models
_CROSSOVER_ERRORS = 0.3, 3.0  # of the coefficients of (length / L)^2 and (length / L)^4
# Relative to T. Precise data would otherwise turn the law's shape into a smaller error than it has.
_TEMPERATURE_ERROR = 0.004
# dx / d ln beta is a line in ln(L / length).
_SLOPE_OFFSET, _SLOPE_OFFSET_ERROR, _SLOPE_GROWTH = 3.0, 1.0, 0.8
_SECANT_SPAN = 0.03  # in ln(beta), to either side
_BINDER_DEFICIT = 0.65  # over (length / L)^2: the order's tilt out of the plane lowers the ratio
_MIN_WINDING_FACTOR = 0.99  # below it a torus is oblong, and its mean side is not the flow's scale
_MAX_STEPS, _BETA_TOLERANCE = 30, 1e-5
_DAMPING = 0.7  # of a step, as a noisy curve can be locally steeper than the law


def has_compact_tori(tori: Sequence[Stiffness], beta: float) -> bool:
    """Return whether the periods of all `tori` are about equally stiff, as the law assumes."""
    return min(torus.compute_winding_factor(beta) for torus in tori) > _MIN_WINDING_FACTOR


def compute_critical_excess(sizes: Floats, length: float) -> Floats:
    """Return x at T_KT on tori of the mean sides `sizes`, for the anisotropy `length`."""
    correction = _LATTICE_COEFFICIENT - _CROSSOVER_COEFFICIENT * length**2
    return np.asarray(compute_flow(np.log(sizes / length)) + correction / sizes**2)


@dataclass(frozen=True)
class CriticalLevel:
    """A `CrossingCurve`: one size's helicity, which meets the law near T_KT itself."""

    stiffness: Stiffness

    @property
    def size(self) -> Size:
        return self.stiffness.size

    @property
    def curve(self) -> Curve:
        return self.stiffness.curve

    def compute_excess(self, beta: float) -> float:
        side, length = np.sqrt([self.size.cells]), self.stiffness.prediction.anisotropy_length
        (excess,) = compute_critical_excess(side, length).tolist()
        return self.stiffness.compute_excess(beta) - excess * self.stiffness.level / beta


class EasyPlaneFit(FlowFit):
    """`constant` is fixed, and its uncertainty is one of the corrections."""

    @property
    def design(self) -> Floats:
        return np.c_[self.slopes, np.zeros(len(self.sizes))]

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.sizes) - 1

    @property
    def flow_sigmas(self) -> float:
        """An unfrustrated easy plane must have a KT point, so the data need not prove the flow."""
        return math.inf

    @property
    def irreducible_error(self) -> float:
        return _TEMPERATURE_ERROR / self.beta

    @property
    def binder_deficits(self) -> Floats:
        return _BINDER_DEFICIT * (self.anisotropy_length / self.sizes) ** 2

    def evaluate_law(self, sizes: Floats) -> Floats:
        return compute_critical_excess(sizes, self.anisotropy_length)

    def _build_corrections(self, sizes: Floats, aspects: Floats) -> Floats:
        """Return the terms of the flow, the crossover and the lattice, and a shift of T."""
        flow_terms = self.evaluate_law(sizes) ** 2 * np.array([_FLOW_ERROR + 0 * sizes, aspects])
        ratio = self.anisotropy_length / sizes
        crossover_terms = np.c_[list(_CROSSOVER_ERRORS)] * np.array([ratio**2, ratio**4])
        shift = _TEMPERATURE_ERROR * self.beta * np.interp(sizes, self.sizes, self.slopes)
        return np.r_[flow_terms, crossover_terms, [1 / sizes**2, 16 / sizes**4, shift]].T


def fit_easy_plane(
    tori: Sequence[Stiffness], excesses: Sequence[ExcessFunction], start: float
) -> EasyPlaneFit:
    """Fit the `excesses` of `tori` by Newton's method from beta = `start`."""
    sizes = np.sqrt([torus.size.cells for torus in tori])
    aspects = np.log([torus.size.x / torus.size.y for torus in tori])
    length = tori[0].prediction.anisotropy_length
    constant = -math.log(length)
    slopes = _estimate_slopes(tori, excesses, np.log(sizes / length), start)

    def linearize_fit(beta: float) -> EasyPlaneFit:
        values, _, statistical, interpolation = np.array([x(beta) for x in excesses]).T
        data = sizes, values, slopes / beta, statistical, interpolation
        return EasyPlaneFit(beta, *data, constant, constant, 2, 1, aspects - aspects[-1], length)

    fit = linearize_fit(start)
    for _ in range(_MAX_STEPS):
        if fit.covered:
            step = float(fit.solver[0] @ fit.deviations)
        else:  # beyond its points a curve is a noisy tangent, so the law's slope replaces it
            edges = [min(max(fit.beta, torus.curve.low), torus.curve.high) for torus in tori]
            values = np.array([x(edge).value for x, edge in zip(excesses, edges, strict=True)])
            roots = edges - (values - fit.evaluate_law(sizes)) / fit.slopes
            step = fit.beta - float(roots.mean())
        fit = linearize_fit(float(np.clip(fit.beta - _DAMPING * step, start / 2, 2 * start)))
        if abs(step) < _BETA_TOLERANCE * fit.beta:
            break
    return fit


def _estimate_slopes(
    tori: Sequence[Stiffness], excesses: Sequence[ExcessFunction], log_sizes: Floats, beta: float
) -> Floats:
    """Return dx / d ln beta near `beta` at each ln(L / length) in `log_sizes`.

    A reweighted slope's noise grows as L, and would pass for information on the constant. So all
    the sizes' secants give one offset, together with its prior.
    """
    offsets, variances = [_SLOPE_OFFSET], [_SLOPE_OFFSET_ERROR**2]
    interval = beta * np.exp([-_SECANT_SPAN, _SECANT_SPAN])
    for torus, excess, log_size in zip(tori, excesses, log_sizes.tolist(), strict=True):
        ends = np.clip(interval, torus.curve.low, torus.curve.high)
        if (width := math.log(ends[1] / ends[0])) > 0:
            hot, cold = map(excess, ends.tolist())
            offsets.append((cold.value - hot.value) / width - _SLOPE_GROWTH * log_size)
            variances.append((hot.error**2 + cold.error**2) / width**2)
    return np.average(offsets, weights=np.reciprocal(variances)) + _SLOPE_GROWTH * log_sizes
