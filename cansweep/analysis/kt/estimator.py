"""The interface of an estimator of T_KT, and its result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.extrapolation import Extrapolation, Window
from cansweep.analysis.refinement import RefinementPlan
from cansweep.analysis.transition import Root
from cansweep.models.geometry import Size
from cansweep.statistics.value import Value


@dataclass(frozen=True)
class ErrorBudget:
    """A `beta`, with the parts of its temperature's one-sigma error, which add in quadrature."""

    beta: float
    statistical_error: float
    interpolation_error: float
    finite_size_error: float | None = None  # None if there is no extrapolation in size
    shift_error: float | None = None  # the part of that from the shifts between fits

    @classmethod
    def from_fit(
        cls, fit: Extrapolation, rejected: Extrapolation | None, drift_sigmas: float = 1
    ) -> "ErrorBudget":
        """Return the budget of `fit`. `rejected` is the next wider fit, if that failed."""
        # What made the wider fit fail has not vanished from this one, so their difference counts.
        difference = 1 / rejected.beta - 1 / fit.beta if rejected else 0.0
        shift = math.hypot(fit.compute_drift(drift_sigmas), difference)
        finite_size = math.hypot(fit.truncation_error, shift)
        return cls(fit.beta, fit.statistical_error, fit.interpolation_error, finite_size, shift)

    @property
    def systematic_error(self) -> float:
        return math.hypot(self.finite_size_error or 0, self.interpolation_error)

    @property
    def value(self) -> Value:
        """The temperature, with its total error."""
        parts = self.statistical_error, self.finite_size_error or 0, self.interpolation_error
        return Value(1 / self.beta, math.hypot(*parts))


@dataclass(frozen=True, kw_only=True)
class EstimatorResult:
    """Without a `budget`, `reason` says why. Subclasses add what their refinement needs."""

    budget: ErrorBudget | None = None
    reason: str | None = None
    lacks_data: bool = False  # the only reason is that its own points are too few or too noisy
    beta: float | None = None  # where each size needs data; may be known without a `budget`
    method: str | None = None  # set if `sizes` were fitted, even if the fit was rejected
    fit: Extrapolation | None = None
    sizes: Sequence[Size] = ()
    tilts: Sequence[int] = ()  # of `sizes`, if they are tilted
    windows: Sequence[Window] = ()
    roots: Sequence[Root] = ()
    notes: Sequence[str] = ()
    disorder_seeds: int | None = None  # the fewest at any size

    @property
    def value(self) -> Value | None:
        return self.budget.value if self.budget else None


class Estimator[Result: EstimatorResult](Protocol):
    """One method for T_KT. `analysis.ESTIMATORS` lists the implementations."""

    name: str  # in the config and on the command line
    method: str  # in `kt --json`
    observables: tuple[str, ...]  # whose curves it reads

    def is_applicable(self, inputs: AnalysisInput) -> bool:
        """Return whether the method holds for the model of `inputs`."""

    def fit(self, inputs: AnalysisInput, helicity: EstimatorResult | None) -> Result:
        """Estimate T_KT from `inputs`. All but the first estimator get its result, `helicity`."""

    def plan_refinement(self, result: Result, target_error: float | None) -> RefinementPlan:
        """Return the measuring that gives `result` an estimate, or brings it to `target_error`."""
