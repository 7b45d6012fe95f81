"""An equal-weight mixture of Beta distributions on s = angle/2pi.

s and 1 - s are carried apart, since either can be far smaller than float32 resolves next to 1.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cansweep.kernels.beta_mixture import sum_components
from cansweep.kernels.launch import Groups
from cansweep.kernels.simd import WIDTH

_SMALLEST = 1e-30
# Below this, draws fall closer to the seam than float32 can hold. Their density is then wrong, and
# so is the gradient, which drives the parameter further down.
_MIN_PARAMETER = 0.2


def convert_to_parameters(outputs: Tensor) -> Tensor:
    """Return the Beta parameters that a network's `outputs` stand for."""
    return functional.softplus(outputs).clamp_min(_MIN_PARAMETER)


def unit_interval(spins: Tensor) -> tuple[Tensor, Tensor]:
    """s and 1 - s of spins [..., 2, batch], both positive."""
    turn = torch.atan2(spins[..., 1, :], spins[..., 0, :]) / (2 * math.pi)
    s, rest = turn.where(turn >= 0, 1 + turn), (1 - turn).where(turn >= 0, -turn)
    return s.clamp_min(_SMALLEST), rest.clamp_min(_SMALLEST)


def log_prob(outputs: Tensor, s: Tensor, rest: Tensor) -> Tensor:
    """Return the log density at `s` [rows, columns], where `rest` is 1 - s.

    `outputs` [rows, 2 channels, columns] give every component's a, and then every b.
    """
    logs = torch.stack([s, rest], 1).log()
    if outputs.dtype == torch.float32:
        log_sum = _ComponentSum.apply(outputs, logs)
    else:
        a, b = convert_to_parameters(outputs).chunk(2, 1)
        normaliser = (a + b).lgamma() - a.lgamma() - b.lgamma()
        log_sum = normaliser.addcmul(a, logs[:, :1]).addcmul(b, logs[:, 1:]).logsumexp(1)
    return log_sum - logs.sum(1) - math.log(outputs.shape[1] // 2)


class _ComponentSum(torch.autograd.Function):
    """`sum_components`, which is differentiable by `outputs` only."""

    @staticmethod
    def forward(context: Any, outputs: Tensor, logs: Tensor) -> Tensor:
        column_count = outputs.shape[2]
        if spare := -column_count % WIDTH:
            outputs, logs = (functional.pad(tensor, (0, spare)) for tensor in (outputs, logs))
        outputs = outputs.detach().contiguous()
        sums, slopes = torch.empty_like(outputs[:, 0]), torch.empty_like(outputs)
        arguments = outputs, logs.contiguous(), np.float32(_MIN_PARAMETER), sums, slopes
        groups = Groups(len(outputs) * WIDTH, outputs.device)  # one group for each row
        groups.run(sum_components, *arguments, scratch=outputs.shape[1] // 2)
        context.save_for_backward(slopes[..., :column_count])
        return sums[:, :column_count]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (slopes,) = context.saved_tensors
        return slopes * gradient[:, None], None


def draw_log_odds(parameters: Tensor, generator: torch.Generator) -> Tensor:
    """Return ln(s / (1 - s)) [sites, batch] for one component's `parameters` [sites, 2, batch].

    s = G(a) / (G(a) + G(b)) for gamma variates G. G(a) underflows at small a, so it is drawn as
    ln G(a + 1) + ln(U) / a, where -ln(U) is an exponential variate.
    """
    exponentials = torch.empty_like(parameters).exponential_(generator=generator)
    # The sampler behind torch.distributions.Gamma, which takes no generator.
    variates = torch._standard_gamma(parameters + 1, generator)
    first, second = variates.log_().addcdiv_(exponentials, parameters, value=-1).unbind(1)
    return first - second


def convert_to_spins(log_odds: Tensor) -> Tensor:
    """Return the spins [sites, 2, batch] that have `log_odds` [sites, batch]."""
    nearer_end = (-log_odds.abs()).sigmoid().clamp_min(_SMALLEST)
    angle = 2 * math.pi * nearer_end.copysign(-log_odds)
    return torch.stack([angle.cos(), angle.sin()], 1)
