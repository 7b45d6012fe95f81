"""Evenly spaced sizes, betas or temperatures, with both ends included."""

import math
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    WithJsonSchema,
    model_validator,
)

from cansweep.models.geometry import MAX_SIZE, Size
from cansweep.scan.config.fields import Number, Positive, Section, Whole

MOST_POINTS = 10_000

Side = Annotated[Whole, Field(ge=4, le=MAX_SIZE)]


def _typed_pair(given: Any) -> Any:
    return tuple(Size.of(given)) if isinstance(given, str) else given


def _form(given: Any) -> str:
    is_pair = isinstance(given, list | tuple) or (isinstance(given, str) and "x" in given.lower())
    return "<pair>" if is_pair else "<side>"


def _shortest(given: int | tuple[int, int]) -> int | tuple[int, int]:
    return given[0] if isinstance(given, tuple) and given[0] == given[1] else given


_Pair = Annotated[
    tuple[Side, Side], BeforeValidator(_typed_pair), WithJsonSchema({"type": ["array", "string"]})
]
# 16 for a square torus; [32, 10] or 32x10 for another.
Torus = Annotated[
    Annotated[Side, Tag("<side>")] | Annotated[_Pair, Tag("<pair>")],
    Discriminator(_form),
    AfterValidator(_shortest),
]


class Range(Section):
    start: Positive
    stop: Positive
    count: Annotated[Whole, Field(ge=2, le=MOST_POINTS)] | None = None
    step: Number | None = None  # its sign follows from the two ends

    @model_validator(mode="after")
    def _steps_fit(self) -> Self:
        if self.start == self.stop:
            raise ValueError("start and stop are equal")
        if (self.count is None) == (self.step is None):
            raise ValueError("give start, stop, and one of count and step")
        if self.step is not None:
            if abs(self.step) * MOST_POINTS <= abs(self.stop - self.start):
                raise ValueError(f"a step of {self.step:g} makes over {MOST_POINTS:,} values")
            if not math.isclose(self._steps, round(self._steps), rel_tol=1e-7):
                raise ValueError(
                    f"steps of {self.step:g} from {self.start:g} miss {self.stop:g}; "
                    "change stop, or give count in place of step"
                )
        return self

    @property
    def _steps(self) -> float:
        return abs((self.stop - self.start) / self.step) if self.step else (self.count or 0) - 1

    def values(self) -> list[float]:
        steps = round(self._steps)
        return [self.start + (self.stop - self.start) * i / steps for i in range(steps + 1)]


class SizeRange(Range):
    start: Side
    stop: Side

    @model_validator(mode="after")
    def _sizes_are_whole(self) -> Self:
        if broken := [size for size in self.values() if size != round(size)]:
            raise ValueError(f"the range holds {broken[0]:g}, and a size is a whole number")
        return self
