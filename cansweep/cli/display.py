"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

import time
from typing import Self

from rich import progress as bars
from rich.console import Console

from cansweep.common.forecast import describe_forecast
from cansweep.scan.results.progress import Progress

_LINE_EVERY = 5.0


class ProgressDisplay:
    def __init__(self) -> None:
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        columns = (
            bars.SpinnerColumn(),
            bars.BarColumn(20),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.description}"),
        )
        self._bar = bars.Progress(
            *columns,
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._line_due = 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives the terminal its cursor back."""
        if self._console.is_terminal:
            self._bar.stop()

    def notify(self, message: str) -> None:
        self._console.print(message)

    def show(self, progress: Progress, activity: str) -> None:
        time_left = describe_forecast(progress.time_left)
        line = f"{progress.done}/{progress.points} points, {time_left} left" + (
            f": {activity}" if activity else ""
        )
        self._bar.update(
            self._task, description=line, completed=progress.done, total=progress.points
        )
        if not self._console.is_terminal and time.monotonic() > self._line_due:
            self._line_due = time.monotonic() + _LINE_EVERY
            self.notify(line)
