"""Kosterlitz-Thouless temperatures of 2D spin models, with error bars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cansweep.api import CansweepError, Estimate, Results, Value, check, open_scan, run, train

__version__ = "0.10.0"
__all__ = ["CansweepError", "Estimate", "Results", "Value", "check", "open_scan", "run", "train"]


def __getattr__(name: str) -> Any:
    """On first use, so that importing any one module does not load pandas and pydantic."""
    if name in __all__:
        return getattr(import_module("cansweep.api"), name)
    raise AttributeError(f"module 'cansweep' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
