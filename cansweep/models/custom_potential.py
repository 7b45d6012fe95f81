"""From a user's bond energy to its cosine series."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from cansweep.common.errors import CansweepError
from cansweep.models.builtin import BUILT_IN
from cansweep.models.key_advice import correct_typo, find_advice

ENTRY_POINTS = "cansweep.models"
MAX_HARMONIC = 128
_SAMPLES = 2048
_NEGLIGIBLE = 1e-7  # of the energy's range


def compute_custom_harmonics(
    name: str, file: Path | None, combinations: list[dict[str, float]]
) -> list[list[float]]:
    """Of the function `name`, in `file` or installed, for each combination of its parameters."""
    energy = _from_file(name, file) if file else _installed(name)
    # No sample falls on 0 or pi, where a formula is likeliest to divide by zero.
    angles = np.pi * ((2 * np.arange(_SAMPLES) + 1) / _SAMPLES - 1)
    harmonics = []
    for arguments in combinations:
        whole = {key: int(v) if v.is_integer() else v for key, v in arguments.items()}
        with _running(name):
            function = energy(**whole) if isinstance(energy, type) else partial(energy, **whole)
            values = np.array([float(function(angle)) for angle in angles])
        harmonics.append(_cosine_series(name, angles, values))
    return harmonics


def list_installed_models() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


def describe_unknown_name(name: str) -> str | None:
    """None if a model of this name is built in or installed."""
    if name in (known := [*BUILT_IN, *list_installed_models()]):
        return None
    if advice := find_advice(name, known):
        return advice
    intended = correct_typo(name, known)
    advice = f"did you mean {intended}?" if intended else f"there are {', '.join(known)}."
    return f"{name} is not installed; {advice} For a function of your own, give model.file too"


def _from_file(name: str, file: Path) -> Any:
    if not file.is_file():
        raise CansweepError(f"model.file: there is no file {file}")
    with _running(str(file)):
        defined = runpy.run_path(str(file))
    if not callable(defined.get(name)):
        raise CansweepError(f"model.name: {file} defines no function or class named {name}")
    return defined[name]


def _installed(name: str) -> Any:
    if problem := describe_unknown_name(name):
        raise CansweepError(f"model.name: {problem}")
    with _running(name):
        return entry_points(group=ENTRY_POINTS)[name].load()


@contextmanager
def _running(what: str) -> Iterator[None]:
    """Standard output may be carrying JSON, so a user's prints go elsewhere."""
    try:
        with redirect_stdout(sys.stderr), np.errstate(all="ignore"):
            yield
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        ours = frame.filename == __file__ or frame.filename.startswith("<")
        line = "" if ours else f" at line {frame.lineno} of {Path(frame.filename).name}"
        raise CansweepError(f"model: {what} raised {type(error).__name__}{line}: {error}") from None


def _cosine_series(name: str, angles: Any, values: Any) -> list[float]:
    if not np.isfinite(values).all():
        raise CansweepError(
            f"model: {name} is not finite at d = {angles[~np.isfinite(values)][0]:.3g}"
        )
    tolerance = _NEGLIGIBLE * np.ptp(values) + 1e-12
    if np.abs(values - values[::-1]).max() > 10 * tolerance:
        raise CansweepError(f"model: {name} must give the same energy for d and -d")
    ks = np.arange(_SAMPLES // 2)
    series = (np.fft.rfft(values)[:-1] * np.exp(-1j * ks * angles[0])).real * 2 / _SAMPLES
    series[0] /= 2
    highest = ks[np.abs(series) > tolerance].max(initial=1)
    if highest > MAX_HARMONIC:
        raise CansweepError(
            f"model: {name} has a kink, a step or too narrow a well, perhaps at d = pi. It must be "
            f"smooth around the circle, and need no harmonic beyond cos({MAX_HARMONIC} d)"
        )
    return [round(float(term), 10) + 0.0 for term in series[: highest + 1]]
