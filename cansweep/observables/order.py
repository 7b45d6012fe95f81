"""Order parameters: the magnetisation M, its higher harmonics, and the chirality."""

from typing import TYPE_CHECKING

import numpy as np

from cansweep.common.arrays import Floats
from cansweep.models.ground_state import Order
from cansweep.models.order_parameters import UNIFORM_MAGNETISATION
from cansweep.observables.observable import Moments, SampledBlocks

if TYPE_CHECKING:
    from torch import Tensor

    from cansweep.models.spin_model import SpinModel, Totals


def compute_magnetisation_moments(totals: "Totals") -> Moments:
    if (components := totals.orders.get(Order.MAGNETISATION)) is None:
        return {}
    squared = components.square().sum(0)
    return {"magnetisation_2": squared, "magnetisation_4": squared.square()}


def compute_harmonic_moments(model: "SpinModel", spins: "Tensor") -> Moments:
    """Return the moments of M_q, a layer's sum of exp(i q angle), for each q that may order."""
    moments = {}
    for q, squared in model.compute_harmonic_orders(spins).items():
        moments[f"harmonic{q}_2"] = squared.mean(0)
        moments[f"harmonic{q}_4"] = squared.square().mean(0)
    return moments


def compute_chirality_moments(totals: "Totals") -> Moments:
    if (components := totals.orders.get(Order.CHIRALITY)) is None:
        return {}
    return {"chirality": components.square().sum(0).sqrt(), "signed_chirality": components[0]}


def compute_uniform_moments(totals: "Totals") -> Moments:
    """Return the length and the components of the magnetisation per site, if it is measured."""
    if (components := totals.orders.get(UNIFORM_MAGNETISATION)) is None:
        return {}
    moments = {
        f"magnetisation_{axis}": value for axis, value in zip("xyz", components, strict=False)
    }
    return moments | {"magnetisation": components.square().sum(0).sqrt()}


def compute_susceptibility(sampled: SampledBlocks, q: int = 1) -> Floats:
    """Return <M_q^2> / N."""
    return _get_moment(sampled, q, 2) / sampled.geometry.sites


def compute_binder(sampled: SampledBlocks, q: int = 1) -> Floats:
    """Return 2 - <M_q^4> / <M_q^2>^2 (Binder 1981): 0 for independent spins, 1 if aligned."""
    return np.asarray(2 - _get_moment(sampled, q, 4) / _get_moment(sampled, q, 2) ** 2)


def _get_moment(sampled: SampledBlocks, q: int, power: int) -> Floats:
    return sampled.mean(f"magnetisation_{power}" if q == 1 else f"harmonic{q}_{power}")
