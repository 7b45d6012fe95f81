"""The von Mises distribution, exp(kappa cos(angle)) / I0(kappa) against d(angle)/2pi."""

from functools import cache

import numpy as np
import torch
from scipy import special
from torch import Tensor

_NORMALISER_STEPS = 4096


def log_normaliser(kappa: Tensor) -> Tensor:
    """ln I0(kappa), differentiable. A table gives it to float32 accuracy, faster than torch."""
    shifted = kappa + 1
    position = _NORMALISER_STEPS / shifted
    index = position.detach().int().clamp_(0, _NORMALISER_STEPS).flatten()
    offset, slope = (
        t.index_select(0, index).view_as(kappa) for t in _normaliser_table(kappa.device)
    )
    return torch.addcmul(offset, slope, position).add(shifted.log(), alpha=-0.5) + kappa


@cache
def _normaliser_table(device: torch.device) -> tuple[Tensor, Tensor]:
    """Line segments through ln(I0(kappa) exp(-kappa) sqrt(1 + kappa)), against 1/(1 + kappa)."""
    position = np.arange(_NORMALISER_STEPS + 2.0)
    shifted = _NORMALISER_STEPS / position.clip(1e-9)
    kappa = shifted - 1
    value = np.log(special.i0e(kappa) * np.sqrt(shifted)) + np.abs(kappa) - kappa
    slope = np.diff(value)
    offset = value[:-1] - slope * position[:-1]
    return torch.tensor(offset).float().to(device), torch.tensor(slope).float().to(device)
