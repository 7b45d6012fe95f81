"""Random streams for torch and for the scalar chains."""

from typing import Any

import numpy as np
import torch
from numba import njit


def create_generator(seed: int, device: torch.device | str = "cpu") -> torch.Generator:
    """Return a generator on `device` with a distinct stream for each `seed`.

    torch seeds its CPU generator from the low 32 bits alone, so among the 100,000 streams of a long
    scan two would coincide. Twelve more bits therefore set how many numbers to skip.
    """
    stream = torch.Generator(device).manual_seed(seed)
    if stream.device.type == "cpu":
        torch.rand((seed >> 32) % 4096, generator=stream)
    return stream


def create_scalar_state(seed: int) -> Any:
    """Return the state for `uniform`, derived from `seed`."""
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


@njit(inline="always")
def uniform(state: Any) -> float:
    """Return a uniform random number in [0, 1), and advance the SplitMix64 `state`."""
    state[0] = bits = state[0] + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
