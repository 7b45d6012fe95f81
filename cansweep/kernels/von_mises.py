"""The von Mises distribution, exp(natural . s) / I0(|natural|) relative to d(angle)/2pi."""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from cansweep.kernels.formulas import compute_double_angle, evaluate_cosine_series, rotate
from cansweep.kernels.simd import any_lane, broadcast_scalar, exp, inlined, sqrt, uniform, where


def _compute_reduced_peak(position: Any) -> Any:
    kappa = 4 * (1 + position) / (1 - position)
    return 1 / (special.i0e(kappa) * np.sqrt(1 + kappa))


_PEAK_SERIES = chebyshev.chebinterpolate(_compute_reduced_peak, 19).astype(np.float32)


@inlined
def _compute_norm(x: Any, y: Any) -> Any:
    return sqrt(x * x + y * y)


@inlined
def compute_concentration_and_peak(natural_x: Any, natural_y: Any) -> Any:
    """Return kappa and the maximum density, exp(kappa) / I0(kappa)."""
    kappa = _compute_norm(natural_x, natural_y)
    return kappa, evaluate_cosine_series(_PEAK_SERIES, (kappa - 4.0) / (kappa + 4.0)) * sqrt(
        kappa + 1.0
    )


@inlined
def compute_von_mises_density(natural_x: Any, natural_y: Any, x: Any, y: Any) -> Any:
    kappa, peak = compute_concentration_and_peak(natural_x, natural_y)
    return exp(natural_x * x + natural_y * y - kappa) * peak


@inlined
def draw_von_mises(random: Any, natural_x: Any, natural_y: Any) -> Any:
    """Return a unit vector, by Best and Fisher's (1979) rejection from a wrapped Cauchy proposal.

    The half-angle form is accurate at any concentration, and accepts over half of its proposals.
    Comparisons with NaN accept, so the loop always terminates.
    """
    natural_x = natural_x + 1e-12  # defines a reference direction at kappa = 0
    kappa = _compute_norm(natural_x, natural_y)
    floor = 0.5 + 0.5 / (sqrt(1.0 + kappa * kappa * 4.0) + kappa * 2.0)
    width, zero = sqrt(floor / (floor + kappa * 2.0)), broadcast_scalar(0.0)
    tangent, pending = zero, broadcast_scalar(1.0)
    while any_lane(zero < pending):
        along, across = uniform(random), uniform(random) * 2.0 - 1.0
        tangent = where(zero < pending, width * across / along, tangent)
        excess = floor + kappa * 2.0 * tangent * tangent / (1.0 + tangent * tangent)
        rejected = where(excess * exp(1.0 - excess) < uniform(random), pending, zero)
        pending = where(broadcast_scalar(1.0) < along * along + across * across, pending, rejected)
    cos, sin = compute_double_angle(tangent)
    return rotate(natural_x / kappa, natural_y / kappa, cos, sin)
