"""The number of walkers in one batch of a network's measurement, on a CPU."""

_MAX_CHEAP_HARMONICS = 4
WALKER_COUNT, _LONG_SERIES_WALKER_COUNT = 64, 16


def get_walker_limit(harmonic_count: int) -> int:
    """Return fewer walkers if the potential's `harmonic_count` makes every cycle expensive.

    The fewest blocks of 16 walkers still reach the default `helicity_error`.
    """
    return WALKER_COUNT if harmonic_count <= _MAX_CHEAP_HARMONICS else _LONG_SERIES_WALKER_COUNT
