"""Arguments that several commands share, and how answers are printed."""

import json
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Estimator(StrEnum):
    AUTO = "auto"
    BOUNDARIES = "boundaries"
    HELICITY = "helicity"
    CORRELATION_RATIO = "correlation-ratio"


MinSize = Annotated[int, typer.Option(help="Leave smaller sizes out.")]
WhichEstimator = Annotated[
    Estimator,
    typer.Option(case_sensitive=False, help="The one that gives T_KT; auto is the config's."),
]
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A scan folder.")]
FolderOrId = Annotated[
    str, typer.Argument(metavar="SCAN", help="A scan folder, or a submitted scan's id.")
]
Address = Annotated[
    str | None,
    typer.Option(
        envvar="CANSWEEP_ADDRESS",
        metavar="URL",
        help="A cluster's Jobs URL. [default: the one submitted to]",
    ),
]
Port = Annotated[int, typer.Option(min=1, max=65535)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key, as in --set training.steps=500."
    ),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        envvar="CANSWEEP_TRACKING_URI", help="An MLflow store to use instead of the embedded one."
    ),
]


def print_notice(message: str) -> None:
    print(message, file=sys.stderr)


def answer(document: Any, as_json: bool, describe: Callable[[Any], str]) -> None:
    print(json.dumps(document, indent=1, allow_nan=False) if as_json else describe(document))
