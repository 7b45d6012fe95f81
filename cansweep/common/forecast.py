"""A forecast of a duration with its range, and its text."""

import math
from dataclasses import dataclass

USUAL_FACTOR = 2.0  # by which a forecast that is printed without its range may be off


@dataclass(frozen=True)
class Forecast:
    """In seconds. The bounds of a sum add linearly, since its terms' errors are correlated."""

    expected: float = 0.0
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def from_seconds(cls, seconds: float, high_factor: float = USUAL_FACTOR) -> "Forecast":
        """Work is far longer than expected more often than it is far shorter."""
        return cls(seconds, seconds / math.sqrt(USUAL_FACTOR * high_factor), seconds * high_factor)

    def __add__(self, other: "Forecast") -> "Forecast":
        return Forecast(
            self.expected + other.expected, self.low + other.low, self.high + other.high
        )

    def __mul__(self, factor: float) -> "Forecast":
        return Forecast(factor * self.expected, factor * self.low, factor * self.high)

    def clip_seconds(self, minimum: float, maximum: float) -> "Forecast":
        """Return the forecast with each value limited to this interval; `minimum` prevails."""
        values = self.expected, self.low, self.high
        return Forecast(*(max(minimum, min(value, maximum)) for value in values))


def describe_forecast(forecast: Forecast) -> str:
    """Return "about" the expected time or, where that may be off by more, the range."""
    forecast = forecast.clip_seconds(1, math.inf)
    if forecast.high <= 1.25 * USUAL_FACTOR * forecast.expected:
        return f"about {format_duration(forecast.expected)}"
    return f"{format_duration(forecast.low)} to {format_duration(forecast.high)}"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
