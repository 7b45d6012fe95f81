"""The helicity modulus (Fisher, Barber and Jasnow 1973).

With S the action and subscripts for twists, Y_ab = (<S_ab> - cov(S_a, S_b)) / (beta area).
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cansweep.common.arrays import Floats
from cansweep.observables.observable import Moments, SampledBlocks

if TYPE_CHECKING:
    from cansweep.models.spin_model import Totals


def compute_twist_moments(totals: "Totals") -> Moments:
    """Return the twist moments of `totals`: `current` is S_a / beta, `curvature` S_ab / beta."""
    if totals.currents is None:
        return {}
    (x, y), (xx, yy, xy) = totals.currents, totals.curvatures
    moments = {"curvature_xx": xx, "curvature_yy": yy, "current_x": x, "current_y": y}
    moments |= {"current_xx": x.square(), "current_yy": y.square()}
    return moments if totals.isotropic else moments | {"curvature_xy": xy, "current_xy": x * y}


def compute_helicity_terms(moments: Mapping[str, Any], beta: float, area: float) -> Any:
    """Return one term per sample of `moments`. Their mean is the helicity at zero mean current."""
    curvature = moments["curvature_xx"] + moments["curvature_yy"]
    return (curvature - beta * (moments["current_xx"] + moments["current_yy"])) / (2 * area)


def compute_component(sampled: SampledBlocks, axes: str) -> Floats:
    """Return Y_xx, Y_xy or Y_yy, as `axes` selects. NaN for open boundaries."""
    first, second = (sampled.mean(f"current_{axis}") for axis in axes)
    covariance = sampled.mean(f"current_{axes}") - first * second
    response = sampled.mean(f"curvature_{axes}") - sampled.betas * covariance
    return response / (sampled.geometry.area if sampled.geometry.periodic else np.nan)


def compute_helicity(sampled: SampledBlocks) -> Floats:
    """Return the mean of Y_xx and Y_yy."""
    return (compute_component(sampled, "xx") + compute_component(sampled, "yy")) / 2


def compute_stiffness(sampled: SampledBlocks) -> Floats:
    """Return sqrt(det Y), or NaN where the softer axis is not resolved."""
    return np.sqrt(sampled.mask_unresolved(_compute_determinant(sampled)))


def compute_universal_stiffness(sampled: SampledBlocks) -> Floats:
    """Return the modulus with the universal jump. Far below it, noise may bias the root."""
    return (
        np.sqrt(np.abs(_compute_determinant(sampled)))
        if sampled.anisotropic
        else compute_helicity(sampled)
    )


def _compute_determinant(sampled: SampledBlocks) -> Floats:
    return (
        compute_component(sampled, "xx") * compute_component(sampled, "yy")
        - compute_component(sampled, "xy") ** 2
    )
