"""Telling a lasting failure from bad luck."""

import itertools
from collections.abc import Hashable


class Streaks:
    """Failures in a row, for each of many things: points, or places in a cluster.

    Tasks that were under way together count once, since one event can end them all. A streak grows
    only when a task fails that was given after the last failure: a true second try.
    """

    def __init__(self) -> None:
        self._clock = itertools.count()
        self._began: dict[str, int] = {}  # by ticket
        self._streaks: dict[Hashable, tuple[int, int]] = {}  # the length, and when it last grew

    def begin(self, ticket: str) -> None:
        self._began[ticket] = next(self._clock)

    def end(self, ticket: str) -> None:
        self._began.pop(ticket, None)

    def succeed(self, thing: Hashable) -> None:
        self._streaks.pop(thing, None)

    def fail(self, thing: Hashable, ticket: str) -> int:
        """Returns the streak's new length, or 0 if this failure does not count."""
        length, grew = self._streaks.get(thing, (0, -1))
        if self._began[ticket] < grew:
            return 0
        self._streaks[thing] = length + 1, next(self._clock)
        return length + 1
