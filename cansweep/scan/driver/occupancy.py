"""How much of their time the trial slots spent working."""

import itertools
import math


class Occupancy:
    """Seconds of reported work over slot-seconds, from the first work's start to the last report.

    All the work lies within that span, so the share cannot pass 1. Times are the driver's.
    """

    def __init__(self) -> None:
        self._slots: list[tuple[float, int]] = []  # since when there have been how many
        self._worked, self._start, self._end = 0.0, math.inf, -math.inf

    def offer(self, slots: int, now: float) -> None:
        if not self._slots or self._slots[-1][1] != slots:
            self._slots.append((now, slots))

    def report(self, seconds: float, now: float) -> None:
        self._worked += seconds
        self._start, self._end = min(self._start, now - seconds), now

    @property
    def share(self) -> float | None:
        offered = sum(
            slots * max(0.0, min(until, self._end) - max(since, self._start))
            for (since, slots), (until, _) in itertools.pairwise([*self._slots, (math.inf, 0)])
        )
        return self._worked / offered if offered else None
