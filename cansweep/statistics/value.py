"""A number with its error bar."""

import math
from typing import NamedTuple


class Value(NamedTuple):
    """`error` is one standard deviation. Prints as 0.8929(4)."""

    value: float
    error: float

    def sigmas_from(self, other: "Value") -> float:
        """The difference from an independent value, in their combined error."""
        error = math.hypot(self.error, other.error)
        if error:
            return (self.value - other.value) / error
        return 0.0 if self.value == other.value else math.inf

    def __str__(self) -> str:
        if getattr(self.value, "ndim", 0):  # of a user's observable that is an array
            return repr(self)
        if not 0 < self.error < math.inf:
            return f"{self.value:g}"
        # Two digits where rounding to one would change the bar by more than a seventh.
        leading = math.floor(math.log10(self.error))
        decimals = -leading + (self.error < 3.5 * 10.0**leading)
        digits = round(self.error * 10**decimals)
        if decimals <= 0:
            return f"{round(self.value, decimals):.0f}({digits * 10**-decimals})"
        if digits >= 10 and decimals == 1:
            return f"{self.value:.1f}({digits / 10})"
        return f"{self.value:.{decimals}f}({digits})"
