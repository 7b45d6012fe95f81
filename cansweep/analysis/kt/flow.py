"""The fit to the renormalisation-group flow.

At T_KT the stiffness exceeds its jump by the fraction x = 1 / (2 l + ln l) at every size, with
l = ln L + C (Hasenbusch, cond-mat/0502556). The fit finds that beta and C.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cansweep.analysis.extrapolation import Extrapolation
from cansweep.common.arrays import Floats
from cansweep.models.geometry import Size
from cansweep.statistics.curves import Reading

_MIN_LENGTH, _MAX_LENGTH = 0.5, 100.5  # of l; the flow's denominator vanishes just below
# Of T, over (anisotropy length / mean size)^2: the flow's measured distance from the gap's root.
_CROSSOVER_SHIFT = 0.25
_MAX_STEPS = 20
_BETA_TOLERANCE, _CONSTANT_TOLERANCE = 1e-5, 1e-3  # of the last step; the first is relative

# One torus's x against beta. The conversion from an observable to x depends weakly on beta, and is
# held fixed during an iteration: a factory returns the function for that reference beta.
ExcessFunction = Callable[[float], Reading]
ExcessFactory = Callable[[float], ExcessFunction]


def compute_flow(length: Floats) -> Floats:
    """Return x at l = `length`."""
    return np.asarray(1 / (2 * length + np.log(length)))


@dataclass(frozen=True)
class FlowFit(Extrapolation):
    """`values` are each size's x."""

    constant: float
    # The C at which the corrections are sized. Were it fitted with them, a bad fit could lower it
    # until they explained anything.
    rough_constant: float
    power: float  # of 1/L in the lattice's leading correction
    scale: float  # the standard deviation of that correction's coefficient
    aspects: Floats  # the logarithm of each torus's ratio of sides, less the largest one's
    anisotropy_length: float  # in cells, of an easy plane; 0 for planar spins

    @property
    def lengths(self) -> Floats:
        return np.asarray(np.log(self.sizes) + self.constant)

    @property
    def deviations(self) -> Floats:
        return self.values - self.evaluate_law(self.sizes)

    @property
    def design(self) -> Floats:
        return np.c_[self.slopes, compute_flow(self.lengths) ** 2 * (2 + 1 / self.lengths)]

    @cached_property
    def corrections(self) -> Floats:
        return self._build_corrections(self.sizes, self.aspects)

    @property
    def flow_sigmas(self) -> float:
        """The significance of the flow at the largest size, in standard errors."""
        constant_error = self.propagate_error(self.solver[1])
        return float(compute_flow(self.lengths)[-1] / self.design[-1, 1] / constant_error)

    @property
    def irreducible_error(self) -> float:
        """The part of the temperature's error that neither samples nor larger sizes reduce."""
        return 0.0

    @property
    def binder_deficits(self) -> Floats:
        """By how much each size's Binder ratio is expected to lie below the spin waves' value."""
        return np.zeros(len(self.sizes))

    def evaluate_law(self, sizes: Floats) -> Floats:
        """Return the fitted flow without its corrections at `sizes`."""
        return compute_flow(np.log(sizes) + self.constant)

    def evaluate_at(self, sizes: Floats) -> Floats:
        """Return the fitted flow with its corrections at `sizes`."""
        corrections = self._build_corrections(sizes, np.interp(sizes, self.sizes, self.aspects))
        return self.evaluate_law(sizes) + corrections @ self.coefficients

    def forecast_at(self, sizes: Floats) -> "FlowFit":
        """Forecast the fit at other `sizes`. Near the transition, slopes are linear in ln L."""
        line = np.polyfit(np.log(self.sizes), self.slopes, 1)
        slopes = np.polyval(line, np.log(sizes)).astype(float)
        values = self.evaluate_law(sizes)
        moved = replace(self, sizes=sizes, slopes=slopes, values=values, aspects=0 * sizes)
        return moved.with_errors(np.interp(sizes, self.sizes, self.errors))

    def _build_corrections(self, sizes: Floats, aspects: Floats) -> Floats:
        """Return the flow's terms 1/l, ln(l)/2l, 1/l^2 and `aspects`, the lattice's and a shift."""
        length = np.log(sizes) + self.rough_constant
        flow_terms = np.array([1 / length, np.log(length) / (2 * length), 1 / length**2, aspects])
        leading = self.scale * sizes**-self.power
        lattice_terms = np.array([leading, 1 / (length * sizes**2), 16 / sizes**4])
        # The crossover from isotropic spins mimics a steeper flow, which a few sizes cannot tell.
        shift = _CROSSOVER_SHIFT * self.anisotropy_length**2 / np.exp(2 * np.log(self.sizes).mean())
        crossover = shift * self.beta * np.interp(sizes, self.sizes, self.slopes)
        return np.r_[-(compute_flow(length) ** 2) * flow_terms, lattice_terms, [crossover]].T


def fit_flow(
    tori: Sequence[Size],
    factories: Sequence[ExcessFactory],
    start: float,
    power: float,
    scale: float,
    anisotropy_length: float,
) -> FlowFit:
    """Fit the excesses of `tori`, built by `factories`, near beta = `start`.

    `power` and `scale` describe the leading lattice correction. The solution may lie outside the
    curves, where the errors are infinite.
    """
    sizes, aspects = np.sqrt([t.cells for t in tori]), np.log([t.x / t.y for t in tori])
    min_constant = _MIN_LENGTH - np.log(sizes.min())

    def linearize_fit(
        excesses: list[ExcessFunction], beta: float, constant: float, rough: float
    ) -> FlowFit:
        value, slope, statistical, interpolation = np.array([x(beta) for x in excesses]).T
        data = sizes, value, slope, statistical, interpolation
        shapes = aspects - aspects[-1]
        return FlowFit(beta, *data, constant, rough, power, scale, shapes, anisotropy_length)

    def solve_fit(fit: FlowFit, whitening: Floats) -> FlowFit:
        excesses = [factory(fit.beta) for factory in factories]
        fit = linearize_fit(excesses, fit.beta, fit.constant, fit.rough_constant)
        for _ in range(_MAX_STEPS):
            beta_step, constant_step = _compute_step(fit, whitening)
            beta = float(np.clip(fit.beta + beta_step, start / 2, 2 * start))
            is_converged = abs(beta - fit.beta) < _BETA_TOLERANCE * beta
            fit = linearize_fit(excesses, beta, fit.constant + constant_step, fit.rough_constant)
            if is_converged and abs(constant_step) < _CONSTANT_TOLERANCE:
                break
        return fit

    rough_weights = np.diag(sizes)  # small sizes have the larger corrections
    fit = linearize_fit(
        [factory(start) for factory in factories], start, min_constant + 2, min_constant + 2
    )
    fit = solve_fit(fit, rough_weights)
    fit = replace(fit, rough_constant=fit.constant)
    for _ in range(2):  # the weights depend on beta
        fit = solve_fit(fit, fit.whitening if fit.covered else rough_weights)
    return fit


def _compute_step(fit: FlowFit, whitening: Floats) -> tuple[float, float]:
    """Return the Gauss-Newton steps in beta and in C. That in C may at most double or halve l."""
    design = whitening @ fit.design
    constant_step = -np.linalg.lstsq(design, whitening @ fit.deviations)[0][1]
    length = fit.lengths.min()
    limits = max(_MIN_LENGTH, length / 2), min(_MAX_LENGTH, 2 * length)
    constant_step = float(np.clip(length + constant_step, *limits) - length)
    deviations = whitening @ (fit.values - compute_flow(fit.lengths + constant_step))
    return -float(np.linalg.lstsq(design[:, :1], deviations)[0][0]), constant_step
