"""The transition of a Z_q order, from the partition functions under twisted boundaries.

    gap = sum over a, b of Z(a, b) / Z(0, 0) - q

with the group's elements a and b applied at the two boundaries. It is q^2 - q when hot and 1 - q
when cold. Duality reverses it, so at the transition only operators that are odd under duality
contribute: the energy's descendants, the first of which shifts the root as 1/L^4.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from cansweep.analysis.base import AnalysisInput, DiscreteGapInput
from cansweep.analysis.gap_curve import GapCurve
from cansweep.analysis.kt.boundaries import GapResult, fit_gap_range
from cansweep.analysis.kt.gap_fit import GapFit, compute_log_aspect
from cansweep.analysis.limits import MIN_SIZES
from cansweep.common.arrays import Floats
from cansweep.models.geometry import Size
from cansweep.observables.ratios import GAP
from cansweep.statistics.curves import Curves, Reading

_MAX_UNSETTLED_AREA = 9  # over the largest periodic one, of a size added while no fit converges
# The gap spans -1 to 2 or more, and its slope changes by less than half over such a rise.
_MAX_TANGENT_RISE, _TANGENT_ERROR = 0.6, 0.3  # the error is relative to the rise
_MAX_TANGENT_SHIFT, _MAX_SEARCH_STEP, _MAX_BINDER_SHIFT = 0.02, 0.05, 0.2  # relative to beta
_SLOW_FRACTION = 0.5  # of the smallest size's gap, that may decay as 1/L
_MIN_AMPLITUDE = 0.5  # the corrections need not be small where the amplitude happens to be


class DiscreteGap(GapCurve):
    """From the `curves` of one size's points with `seams`."""

    max_sites = 70_000
    # The slope grows as fast as the samples' number falls, so only their correlation adds cost.
    cost_exponent, setup_seconds_per_cell = 1.3, 0.0006

    def __init__(self, curves: Curves, seams: str) -> None:
        super().__init__(curves)
        curve = curves.get(GAP)
        assert curve is not None
        self._curve, self.seams = curve, seams

    def at(self, beta: float) -> Reading:
        reading = self._curve.at(beta)
        return reading if self._curve.supports(beta) else reading._replace(statistical_error=np.inf)

    def compute_contributions(self, beta: float) -> dict[str, tuple[float, float]]:
        return {self.seams: (self.at(beta).error ** 2, self.compute_point_cost())}

    def read_nearest_to_root(self) -> tuple[float, Reading]:
        """Return the beta in the points' range that is nearest to the root, and the gap there."""
        curve = self._curve
        if curve.at(curve.low).value <= 0:
            beta = curve.low
        elif curve.at(curve.high).value >= 0:
            beta = curve.high
        else:
            beta = float(brentq(lambda b: curve.at(b).value, curve.low, curve.high, xtol=1e-14))
        return beta, curve.at(beta)

    def guess_root(self) -> float:
        """Return the beta for a further point. The step is capped, as a distant gap is flat."""
        beta, (value, slope, *_) = self.read_nearest_to_root()
        return beta * math.exp(value / max(-slope * beta, abs(value) / _MAX_SEARCH_STEP, 1e-9))


class LinearGap(DiscreteGap):
    """The tangent at a gap's root. A crossover's roots lie too far apart for one beta to reach."""

    def __init__(self, gap: DiscreteGap, root_beta: float, reading: Reading) -> None:
        super().__init__(gap.curves, gap.seams)
        self.root_beta, self._reading = root_beta, reading

    @classmethod
    def from_gap(cls, gap: DiscreteGap) -> "LinearGap | None":
        """Return None unless the points of `gap` bracket its root, or end just short of it."""
        beta, reading = gap.read_nearest_to_root()
        rise = abs(reading.value)
        if reading.slope >= 0 or rise > _MAX_TANGENT_RISE:
            return None
        root_beta = beta - reading.value / reading.slope
        if abs(root_beta / beta - 1) > _MAX_TANGENT_SHIFT:
            return None
        error = reading.interpolation_error + _TANGENT_ERROR * rise
        return cls(gap, root_beta, reading._replace(interpolation_error=error))

    def at(self, beta: float) -> Reading:
        return self._reading._replace(value=self._reading.slope * (beta - self.root_beta))


class DiscreteFit(GapFit):
    """The gap's slope is about linear in L, so a root's 1/L^4 is a gap's 1/L^3."""

    power, law, max_gap = 3, "b/L³", 0.1

    compute_shape = staticmethod(compute_log_aspect)

    @cached_property
    def corrections(self) -> Floats:
        """A crossover follows no power, so the gap may decay more slowly or faster than the law."""
        scale, relative_sizes = (
            max(self.rough_amplitude, _MIN_AMPLITUDE),
            self.sizes / self.sizes[0],
        )
        terms = relative_sizes / 2, relative_sizes**-2, 4 * self.shapes
        return np.asarray(scale / self.sizes**3 * np.array(terms)).T

    def forecast_slope(self, side: float) -> float:
        return float(self.slopes[-1] * side / self.sizes[-1])


class CrossoverFit(DiscreteFit):
    """For sizes of a few anisotropy lengths, whose roots may still converge as slowly as 1/L^2."""

    max_gap = 0.5

    @cached_property
    def corrections(self) -> Floats:
        scale = max(abs(self.amplitude), self.rough_amplitude) / self.sizes[0] ** 2
        return np.c_[super().corrections, _SLOW_FRACTION * scale / self.sizes]

    def compute_drift(self, sigmas: float = 1) -> float:
        """It is at least what remains if the last two roots go on converging as 1/L^3.

        Noise in the smallest size can hide from the fit that the largest is still drifting.
        """
        roots, errors = self.values / self.slopes, self.errors / np.abs(self.slopes)
        step = math.sqrt(max(0, (roots[-1] - roots[-2]) ** 2 - errors[-2:] @ errors[-2:]))
        remainder = step / ((self.sizes[-1] / self.sizes[-2]) ** 3 - 1) / self.beta**2
        return max(super().compute_drift(sigmas), float(remainder))


def fit_discrete_gaps(
    inputs: AnalysisInput, points: DiscreteGapInput, periodic: Sequence[Size], start: float
) -> GapResult:
    """Fit `points`, where the Binder ratios of the sizes `periodic` give beta = `start`."""
    gaps, max_cells = [], math.inf
    for curves in points.curves:
        selected = curves.select_range(*inputs.prediction.beta_range, {})
        if selected.get(GAP):
            gaps.append(DiscreteGap(selected, points.seams))
        elif selected.list_patches():  # frustration hides a ratio, and more so at larger sizes
            max_cells = min(max_cells, curves.size.cells)
    allowed = [size for size in points.sizes if periodic[0].cells <= size.cells < max_cells]
    linear = [line for gap in gaps if (line := LinearGap.from_gap(gap))]
    # The Binder fit may be off by more than a large size's points can be reweighted.
    if len(gaps) >= MIN_SIZES:
        roots = (line.root_beta for line in reversed(linear))
        start = next((beta for beta in roots if abs(beta / start - 1) < _MAX_BINDER_SHIFT), start)
    covered = [gap for gap in gaps if math.isfinite(gap.at(start).error)]
    result = fit_gap_range(covered, _list_other_sizes(allowed, covered), start, DiscreteFit)
    if result.value is None and inputs.prediction.min_side:
        result = _fit_roots(inputs, gaps, linear, allowed, start)
    if result.value is None:
        max_cells = _MAX_UNSETTLED_AREA * periodic[-1].cells
        unmeasured = [size for size in result.unmeasured_sizes if size.cells <= max_cells]
        result = replace(result, unmeasured_sizes=unmeasured)
    return replace(result, new_seams=[points.seams])


def _list_other_sizes(sizes: Sequence[Size], gaps: Sequence[DiscreteGap]) -> list[Size]:
    return [size for size in sizes if all(gap.size != size for gap in gaps)]


def _fit_roots(
    inputs: AnalysisInput,
    gaps: Sequence[DiscreteGap],
    linear: Sequence[LinearGap],
    allowed: Sequence[Size],
    start: float,
) -> GapResult:
    """Fit a crossover's roots `linear`. Without an estimate, search for the next size's root."""
    rootless = _list_other_sizes(allowed, linear)
    result = fit_gap_range(linear, rootless, start, CrossoverFit)
    # Competing anisotropies make `start` a poor guess, so one size must find its root first.
    if result.value or not (result.unmeasured_sizes and (gaps or inputs.prediction.may_reorient)):
        return result
    size = result.unmeasured_sizes[0]
    if gap := next((gap for gap in gaps if gap.size == size), None):
        start = gap.guess_root()
    elif smaller := [line.root_beta for line in linear if line.size.cells < size.cells]:
        start = smaller[-1] * (smaller[-1] / smaller[-2:][0]) ** 0.5  # their steps about halve
    return replace(result, beta=start, required_size_count=1)
