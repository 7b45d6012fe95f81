"""Least squares in which the omitted corrections count as correlated errors.

A correction of unknown size adds its shape, times its transpose, to the data's covariance. One
generalised fit (Aitken 1935) then gives the value, the error bar and the chi-squared.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtrc

from cansweep.common.arrays import Floats
from cansweep.models.geometry import Size


@dataclass(frozen=True)
class Window:
    """The fit to one range of sizes."""

    sizes: list[int]
    temperature: float
    statistical_error: float
    truncation_error: float


@dataclass(frozen=True)
class Extrapolation(ABC):
    """A fit of beta and one more parameter, linearised at its solution. Arrays run over sizes."""

    beta: float
    sizes: Floats  # the square root of each torus's number of cells
    values: Floats
    slopes: Floats  # of the values against beta
    statistical_errors: Floats
    interpolation_errors: Floats

    @property
    @abstractmethod
    def deviations(self) -> Floats:
        """The differences of `values` from the fitted law without corrections, [sizes]."""

    @property
    @abstractmethod
    def design(self) -> Floats:
        """The deviations' derivatives by beta and by the other parameter, [sizes, 2]."""

    @property
    @abstractmethod
    def corrections(self) -> Floats:
        """The terms that the law omits, each at one standard deviation, [sizes, terms]."""

    @property
    def errors(self) -> Floats:
        return np.asarray(np.hypot(self.statistical_errors, self.interpolation_errors))

    @property
    def covered(self) -> bool:
        """Whether every size has data at the fitted beta."""
        return bool(np.isfinite(self.errors).all())

    @cached_property
    def whitening(self) -> Floats:
        """Maps `deviations` to independent numbers of unit variance, [sizes, sizes]."""
        axes, scales, _ = np.linalg.svd(np.c_[np.diag(self.errors), self.corrections], False)
        return np.asarray((axes / scales).T)

    @cached_property
    def solver(self) -> Floats:
        """Maps `deviations` to the amounts to subtract from the two parameters, [2, sizes]."""
        return np.asarray(np.linalg.pinv(self.whitening @ self.design) @ self.whitening)

    @property
    def response(self) -> Floats:
        """The change of the fitted temperature with each size's value."""
        return np.asarray(self.solver[0] / self.beta**2)

    @property
    def statistical_error(self) -> float:
        return float(np.linalg.norm(self.response * self.statistical_errors))

    @property
    def interpolation_error(self) -> float:
        return float(np.linalg.norm(self.response * self.interpolation_errors))

    @property
    def truncation_error(self) -> float:
        return float(np.linalg.norm(self.response @ self.corrections))

    @property
    def error(self) -> float:
        """The temperature's statistical, interpolation and truncation errors in quadrature."""
        return self.propagate_error(self.response)

    @property
    def coefficients(self) -> Floats:
        """The best-fit coefficient of each term of `corrections`."""
        return np.asarray((self.whitening @ self.corrections).T @ self.whitening @ self.deviations)

    @property
    def residuals(self) -> Floats:
        """`deviations` minus the fitted corrections."""
        return np.asarray(self.deviations - self.corrections @ self.coefficients)

    @property
    def chi_squared(self) -> float:
        """The residuals over their errors, squared, plus the squared coefficients."""
        return float(np.sum((self.whitening @ self.deviations) ** 2))

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.sizes) - 2

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.degrees_of_freedom, self.chi_squared))

    def summarize(self, tori: Sequence[Size]) -> Window:
        """Return this fit as a `Window`, given that its sizes are the largest of `tori`."""
        sizes = [size.x for size in tori[-len(self.sizes) :]]
        return Window(sizes, 1 / self.beta, self.statistical_error, self.truncation_error)

    def compute_drift(self, sigmas: float = 1) -> float:
        """Return the shift on dropping the smallest size, less `sigmas` errors in quadrature.

        It is computed to first order, where two sizes always have a solution.
        """
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        larger = {name: array[1:] for name, array in arrays.items() if np.ndim(array)}
        change = np.r_[0, replace(self, **larger).response] - self.response
        allowed = sigmas * self.propagate_error(change)
        return float(np.sqrt(max(0, (change @ self.deviations) ** 2 - allowed**2)))

    def with_errors(self, errors: Floats) -> Self:
        """Return the fit that data with the statistical `errors` would give."""
        return replace(self, statistical_errors=errors, interpolation_errors=0 * errors)

    def propagate_error(self, weights: Floats) -> float:
        """Return the error of the sum of `deviations` with these `weights`."""
        return float(np.linalg.norm(np.r_[weights * self.errors, weights @ self.corrections]))
