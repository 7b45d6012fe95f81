"""The log density of a mixture of Beta distributions, with its gradient, in one pass.

Each of torch's operations is a pass over memory, and on a CPU its ln Gamma is a scalar loop.
"""

import math
from typing import Any

import numpy as np

from cansweep.kernels.simd import (
    WIDTH,
    broadcast_scalar,
    exp,
    get_group_range,
    get_thread_range,
    inlined,
    kernel,
    load,
    load_scratch,
    log,
    store,
    store_scratch,
    where,
)

_STIRLING_CONSTANT = np.float32((math.log(2 * math.pi) - 1) / 2)
_NEGATIVE_INFINITY = np.float32(-math.inf)


@inlined
def _compute_parameter(output: Any, minimum: Any) -> Any:
    """Return max(softplus(`output`), `minimum`), and its derivative."""
    zero = broadcast_scalar(0.0)
    is_negative = output < zero
    decay = exp(where(is_negative, output, zero - output))
    value = where(is_negative, zero, output) + log(decay + 1.0)
    slope = where(is_negative, decay, zero + 1.0) / (decay + 1.0)
    return where(value < minimum, minimum, value), where(value < minimum, zero, slope)


@inlined
def _compute_log_gamma(x: Any) -> Any:
    """Return ln Gamma(`x` + 4), Gamma(`x` + 4) / Gamma(`x`), and the digamma function at `x`.

    These are Stirling's series (DLMF 5.11.1 and 5.11.2), whose omitted terms are below 1e-6.
    """
    z, u = x + 4.0, (x + 3.0) * x
    log_z, inverse, product = log(z), 1.0 / z, (u + 2.0) * u
    square = inverse * inverse
    value = (z - 0.5) * (log_z - 1.0) + inverse * (1 / 12 - square * (1 / 360)) + _STIRLING_CONSTANT
    digamma = log_z - inverse * 0.5 - square * (1 / 12 - square * (1 / 120))
    return value, product, digamma - (x + 1.5) * (u + 1.0) * 4.0 / product


@kernel
def sum_components(
    _random: Any,
    terms: Any,
    outputs: Any,
    logs: Any,
    min_parameter: Any,
    sums: Any,
    slopes: Any,
) -> None:
    """Put ln of the sum of s^a (1 - s)^b / B(a, b) in `sums` [rows, columns].

    `outputs` [rows, 2 channels, columns] give every a and then every b, and `slopes` receives the
    derivatives by them. `logs` [rows, 2, columns] holds ln s and ln(1 - s).
    """
    channels, group_count = outputs.shape[1] // 2, outputs.shape[2] // WIDTH
    minimum, offset = broadcast_scalar(min_parameter), channels * group_count
    for row in get_group_range(len(outputs)):
        for group in get_thread_range(0, group_count):
            log_s = load(logs, 2 * row * group_count + group)
            log_rest = load(logs, (2 * row + 1) * group_count + group)
            first, largest = 2 * row * offset + group, broadcast_scalar(_NEGATIVE_INFINITY)
            for channel in range(channels):
                index = first + channel * group_count
                a, slope_a = _compute_parameter(load(outputs, index), minimum)
                b, slope_b = _compute_parameter(load(outputs, index + offset), minimum)
                value_a, product_a, digamma_a = _compute_log_gamma(a)
                value_b, product_b, digamma_b = _compute_log_gamma(b)
                value, product, digamma = _compute_log_gamma(a + b)
                term = value - value_a - value_b + log(product_a / product * product_b)
                term = term + a * log_s + b * log_rest
                largest = where(largest < term, term, largest) + term * 0.0  # which keeps a NaN
                store_scratch(terms, channel, term)
                store(slopes, index, slope_a * (digamma - digamma_a + log_s))
                store(slopes, index + offset, slope_b * (digamma - digamma_b + log_rest))
            total = broadcast_scalar(0.0)
            for channel in range(channels):
                weight = exp(load_scratch(terms, channel) - largest)
                store_scratch(terms, channel, weight)
                total = total + weight
            store(sums, row * group_count + group, largest + log(total))
            scale = 1.0 / total
            for channel in range(channels):
                weight, index = load_scratch(terms, channel) * scale, first + channel * group_count
                store(slopes, index, load(slopes, index) * weight)
                store(slopes, index + offset, load(slopes, index + offset) * weight)
