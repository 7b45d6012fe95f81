"""The Python interface; `cansweep` exports these names. See docs/python.md."""

import reprlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cansweep.common.errors import CansweepError
from cansweep.report.notebook import Figure, Plan, convert_table, render_result
from cansweep.sampling.registry import AUTO_SAMPLER, is_network_worthwhile
from cansweep.scan.config.loading import load_config, validate_config, with_own_model
from cansweep.scan.config.schema import FIGURES, Config
from cansweep.scan.results.estimate import Estimate
from cansweep.scan.results.outline import outline
from cansweep.scan.results.scan import Scan, one_beta
from cansweep.scan.results.text import describe_kt
from cansweep.statistics.value import Value

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cansweep.networks.base import Network
    from cansweep.scan.draws import Angles, Spins, WeightedDraws

__all__ = ["CansweepError", "Estimate", "Results", "Value", "check", "open_scan", "run", "train"]

SizeName = int | str | tuple[int, int]  # 16, "32x10" or (32, 10)
ConfigSource = Mapping[str, Any] | str | Path


class Results:
    """A scan folder as it was when opened. A point needs only enough arguments to single it out."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan

    def __repr__(self) -> str:
        return describe_kt(self._scan.result())

    def _repr_html_(self) -> str:
        return render_result(self._scan.result())

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """By the label of their series."""
        return {each.label: each for each in self._scan.result().series}

    @property
    def estimate(self) -> Estimate:
        estimate, *others = self.estimates.values()
        if others:
            raise CansweepError(
                f"this scan has several series; use `estimates`: {list(self.estimates)}"
            )
        return estimate

    def points(self) -> pd.DataFrame:
        """The table of `cansweep export`."""
        return pd.DataFrame(self._scan.rows())

    def phase_diagram(self) -> pd.DataFrame:
        """One row for each series: its model's parameters and its estimate."""
        return pd.DataFrame(self._scan.estimates())

    def transitions(self) -> pd.DataFrame:
        """One row for each transition of each series, hottest first."""
        return pd.DataFrame(self._scan.list_transition_rows())

    def figure(self, name: str, series: str | None = None) -> Figure:
        """The report's figure `name`. A scan with several series needs the label `series`."""
        from cansweep.report.directory import FORMATS
        from cansweep.report.figures import SERIES_FIGURES, draw

        scan = self._scan
        if name not in FIGURES:
            raise CansweepError(f"name: expected one of {', '.join(FIGURES)}, got {name!r}")
        chosen = [each for each in scan.series if series in (None, *scan.labels[each])]
        if name in SERIES_FIGURES and len(chosen) != 1:
            labels = [scan.labels[each][0] for each in scan.series]
            raise CansweepError(f"series: expected one of {reprlib.repr(labels)}, got {series!r}")
        for drawn in draw(scan, scan.rows(), [name], FORMATS, only_series=chosen):
            return Figure(drawn.stem, drawn.files)
        raise CansweepError(f"the figure {name} has no data in this scan")

    def structure_factor(
        self,
        size: SizeName | None = None,
        beta: float | None = None,
        *,
        temperature: float | None = None,
        series: str | None = None,
    ) -> pd.DataFrame:
        """S(q) from fresh draws. By default at one size, in each phase and at each transition."""
        beta = one_beta(beta, temperature)
        return pd.DataFrame(self._scan.compute_structure_factor(size, beta, series))

    def realisations(self) -> pd.DataFrame:
        """`points`, with a row for each disorder seed instead of their average."""
        return pd.DataFrame(self._scan.realisations())

    def correlations(self) -> pd.DataFrame:
        return pd.DataFrame(self._scan.correlations())

    def boundaries(self) -> pd.DataFrame:
        """One row for each size with boundary points: its ratios of Z, their gap and its root."""
        return pd.DataFrame(self._scan.boundaries())

    def curves(self) -> pd.DataFrame:
        """Every observable of each size, reweighted to all the betas that its points reach."""
        return pd.DataFrame(self._scan.curves())

    def bins(self) -> pd.DataFrame:
        return pd.DataFrame(self._scan.bins())

    def network(
        self,
        size: SizeName | None = None,
        beta: float | None = None,
        *,
        temperature: float | None = None,
        series: str | None = None,
        disorder_seed: int | None = None,
    ) -> "Network":
        """The trained torch module. A point that chains measured has none."""
        from cansweep.sampling.checkpoints import load_network

        return load_network(
            self._scan.find(
                size, one_beta(beta, temperature), series, disorder_seed
            ).read_checkpoint()
        )

    def sample(
        self,
        size: SizeName | None = None,
        beta: float | None = None,
        *,
        temperature: float | None = None,
        count: int = 1000,
        seed: int = 0,
        series: str | None = None,
        disorder_seed: int | None = None,
    ) -> "WeightedDraws":
        """`count` configurations from the nearest point, weighted to `beta` or `temperature`."""
        from cansweep.scan.draws import PointSampler

        beta = one_beta(beta, temperature)
        stored, beta = self._scan.find_reweighted(size, beta, series, disorder_seed)
        return PointSampler(stored, seed).draw(count, beta)

    def measure(
        self,
        observable: "Callable[[Angles | Spins], ArrayLike]",
        size: SizeName | None = None,
        beta: float | None = None,
        *,
        temperature: float | None = None,
        spins: bool = False,
        batches: int = 64,
        seed: int = 0,
        series: str | None = None,
        disorder_seed: int | None = None,
    ) -> Value:
        """The thermal average of a function from angles [draws, L, L] to values [draws, ...].

        With `spins`, `observable` is given the Cartesian components [draws, L, L, 2 or 3].
        Where no point lies at that beta or temperature, the nearest one is reweighted to it.
        """
        from cansweep.scan.draws import PointSampler

        beta = one_beta(beta, temperature)
        stored, beta = self._scan.find_reweighted(size, beta, series, disorder_seed)
        return PointSampler(stored, seed).measure(observable, batches, beta, takes_spins=spins)


def open_scan(folder: str | Path, min_size: int = 0, estimator: str = "auto") -> Results:
    """The last two are as in `cansweep kt`."""
    return Results(Scan(Path(folder), min_size, estimator))


def check(config: ConfigSource) -> Plan:
    """`cansweep check`: validate `config`, and return what a run would compute."""
    return Plan(outline(_validated(config)))


def run(config: ConfigSource, out: str | Path) -> Results:
    """`cansweep run`, in a process of its own, so the caller's Ray and MLflow are left alone."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".yaml") as file:
        file.write(_validated(config).model_dump_json(exclude_none=True))
        file.flush()
        command = [sys.executable, "-P", "-m", "cansweep", "run", file.name, f"--out={out}"]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            assert process.stderr is not None
            line = ""
            try:
                for line in process.stderr:
                    print(line, end="", flush=True)  # a notebook shows only what Python prints
            except KeyboardInterrupt:
                process.terminate()
                process.communicate()
                raise
    if process.returncode not in (0, 3):  # 3 is a time limit, which leaves a scan worth opening
        raise CansweepError(line.strip().removeprefix("Error: "))
    return open_scan(out)


def train(
    size: SizeName, beta: float, out: str | Path, device: str = "cpu", **settings: Any
) -> Results:
    """Train and measure one point in this process, with no Ray. `settings` are keys of a config."""
    from cansweep.scan.driver.inline import run_inline

    settings = {"sizes": [size], "betas": beta, **settings}
    config = _validated(settings)
    is_budgeted = config.sampler == AUTO_SAMPLER and "network" not in settings
    if is_budgeted and any(map(is_network_worthwhile, config.points)):
        config = _validated(settings | {"sampler": "anchored"})  # which has no time budget
    return Results(run_inline(config, Path(out), device))


def _validated(config: ConfigSource) -> Config:
    if isinstance(config, Mapping):
        return with_own_model(validate_config(convert_table(config)), Path())
    return load_config(Path(config))
