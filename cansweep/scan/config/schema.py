"""The validated config. docs/config.md describes every key."""

import itertools
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cansweep.analysis.estimator_setting import allows_boundaries, requires_boundaries
from cansweep.analysis.field_sweeps import find_field_sweeps
from cansweep.analysis.limits import MIN_LOOSE_TARGET, MIN_SIZES
from cansweep.analysis.prediction import predict_transitions
from cansweep.common.errors import CansweepError
from cansweep.models.boundary_conditions import (
    ALL_BOUNDARIES,
    explain_unsupported_boundaries,
)
from cansweep.models.builtin import build_hamiltonian
from cansweep.models.gap_symmetry import find_gap_symmetries
from cansweep.models.geometry import Size
from cansweep.models.point import Point, Series
from cansweep.models.settings import Model
from cansweep.models.tilts import choose_tilt, is_fourfold
from cansweep.networks.registry import DEFAULT_NETWORK, NETWORKS
from cansweep.sampling.registry import (
    ANCHORED_SAMPLERS,
    AUTO_SAMPLER,
    SAMPLERS,
    SINGLE_ANCHOR_SAMPLER,
    SamplerChoice,
)
from cansweep.sampling.tasks import SamplerOptions
from cansweep.scan.config.fields import (
    Bytes,
    Count,
    Lowered,
    Number,
    Positive,
    Seconds,
    Section,
    Share,
    Target,
    Whole,
    absolute,
    list_or,
    one_or_more,
)
from cansweep.scan.config.ranges import MOST_POINTS, Range, SizeRange, Torus
from cansweep.scan.config.rows import DisplayName, ModelSection
from cansweep.scan.config.sizes import (
    FIRST_SIZES,
    MAX_CURVE_SITES,
    check_sizes,
    explain_short_ladder,
    ladder,
    network_fits,
)

if TYPE_CHECKING:
    from cansweep.scan.config.network_budget import NetworkBudget

FIGURES = (
    "roots",
    "helicity",
    "extrapolation",
    "ising",
    "histogram",
    "magnetisation",
    "susceptibility",
    "structure_factor",
    "observables",
    "entropy",
    "correlation",
    "spins",
    "training",
    "free_energy",
    "estimators",
    "channels",
    "cost",
    "phase_diagram",
)
# These are in units of each model's energy scale.
_HELICITY_ERROR, _ROUGH_HELICITY_ERROR, _LEAST_ERROR = 1e-3, 2e-2, 1e-6
_LOOSE_TARGET = f"{100 * MIN_LOOSE_TARGET}%"
_LEAST_BETA, _MOST_BETA = 1e-4, 1e4
_MOST_VILLAIN_BETA = 100.0  # its cosine series lengthens with beta, to a thousand terms here
_MAX_TABLE_POINTS = 100 * MOST_POINTS
_ROUNDING = 1 - 1e-9  # so that a limit itself is accepted


def _sizes(given: list[Any] | SizeRange) -> list[Any]:
    return [round(size) for size in given.values()] if isinstance(given, SizeRange) else given


if TYPE_CHECKING:
    Sizes = list[int | tuple[int, int]]
    NetworkName = str
    SamplerName = str
    Grid = list[float] | Range
    Channels = list[int]
    Rates = list[float]
    Figures = list[str]
else:
    Figures = one_or_more(Annotated[Literal[FIGURES], Lowered], len(FIGURES))
    Channels = one_or_more(Annotated[Count, Field(le=200)], 8)
    Grid = list_or(Range, one_or_more(Positive, MOST_POINTS))
    Sizes = Annotated[list_or(SizeRange, one_or_more(Torus, 128)), AfterValidator(_sizes)]
    NetworkName = Annotated[Literal[tuple(NETWORKS)], Lowered]
    SamplerName = Annotated[Literal[(AUTO_SAMPLER, *SAMPLERS, *ANCHORED_SAMPLERS)], Lowered]
    Rates = one_or_more(Annotated[Positive, Field(le=1e6)], 8)


class Compare(Section):
    compare: Channels


if TYPE_CHECKING:
    ChannelChoice = list[int] | Compare
else:
    ChannelChoice = list_or(Compare, Channels)


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


class NetworkConfig(Section):
    name: NetworkName = DEFAULT_NETWORK
    channels: ChannelChoice | None = None
    width: Annotated[Count, Field(le=256)] | None = None
    seen: Annotated[Whole, Field(ge=4, le=48)] | None = None
    depth: Annotated[Whole, Field(ge=2, le=16)] | None = None
    kernel: Literal[3, 5, 7] | None = None
    residual: bool | None = None
    dtype: Annotated[Literal["float32", "float64"], Lowered] | None = None

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "channels"}, exclude_none=True)

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if foreign := sorted(self.options.keys() - NETWORKS[self.name].options):
            raise ValueError(f"'{foreign[0]}' is not a setting of {self.name}")
        return self


class TrainingConfig(Section):
    """What is left out takes the network's own default."""

    learning_rate: Rates | None = None
    steps: Annotated[Count, Field(le=10**7)] | None = None
    attempts: Annotated[Count, Field(le=6)] | None = None
    batch: Annotated[Whole, Field(ge=8, le=65536)] | None = None
    steps_per_draw: Annotated[Count, Field(le=16)] | None = None
    relaxed_share: Annotated[Number, Field(ge=0, le=1)] | None = None
    optimizer: Annotated[Literal["soap", "adam"], Lowered] | None = None
    momentum: Share | None = None
    schedule: Annotated[Literal["linear", "plateau"], Lowered] | None = None
    plateau_factor: Annotated[Positive, Field(le=1)] | None = None
    plateau_patience: Count | None = None
    annealing: Share | None = None
    clip: Positive | None = None
    tolerance: Share | None = None
    warm_start: bool | None = None


class MeasurementConfig(Section):
    helicity_error: Positive | None = None


class ResourcesConfig(Section):
    device: Annotated[Literal["auto", "cpu", "cuda"], Lowered] = "auto"
    cpus_per_trial: Annotated[Count, Field(le=1024)] = 1
    gpus_per_trial: Annotated[Number, Field(ge=0.01, le=1)] | None = None
    max_trials: Annotated[Count, Field(le=10_000)] | None = None
    memory: Bytes = 2e9

    @property
    def needs_gpu(self) -> bool:
        return self.device == "cuda" or self.gpus_per_trial is not None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.device == "cpu" and self.gpus_per_trial:
            raise ValueError("gpus_per_trial contradicts device: cpu")
        return self


class Config(Section):
    name: DisplayName = "scan"
    sizes: Sizes | None = None
    betas: Grid | None = None
    temperatures: Grid | None = None
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 1
    model: Annotated[ModelSection, BeforeValidator(_named)] = ModelSection()
    sampler: SamplerName = AUTO_SAMPLER
    estimator: Annotated[Literal["auto", "boundaries", "helicity"], Lowered] = "auto"
    tilt: bool = True
    network: Annotated[NetworkConfig, BeforeValidator(_named)] = NetworkConfig()
    training: TrainingConfig = TrainingConfig()
    measurement: MeasurementConfig = MeasurementConfig()
    resources: ResourcesConfig = ResourcesConfig()
    target_error: Target | None = None
    ising_target_error: Target | None = None
    time_limit: Seconds | None = None
    figures: Figures | None = None

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.sizes is None and self.target_error is None:
            raise ValueError("sizes: this key is required, unless a target_error is given")
        if self.betas is not None and self.temperatures is not None:
            raise ValueError("betas and temperatures: give one of the two, not both")
        if self.sampler in ANCHORED_SAMPLERS and not self.grid:
            raise ValueError(
                f"sampler: {self.sampler} needs temperatures or betas; it anchors the hottest"
            )
        if self.model.is_unread:  # all is checked again once the files have been read
            return self
        series_by_folder = dict[str, Series]()
        for label, series in self.series_by_label.items():
            try:
                self._check_series(series)
                # Among 10,000 exchange files, two share a 32-bit digest once in a hundred tables.
                if series_by_folder.setdefault(series.folder, series) != series:
                    raise ValueError(
                        f"another model has the same directory name, {series.folder}; change the "
                        "last digit of one number"
                    )
            except ValueError as error:
                prefix = f"model.table: {label!r}: " if self.model.rows else ""
                raise ValueError(f"{prefix}{error}") from None
        self._check_point_count()
        return self

    def _check_series(self, series: Series) -> None:
        model, section = series.model, self.model.get_section(series.model)
        if not self.model.rows:  # see `skip_reasons`
            self._check_sizes(series)
        if model.boundary == "open" and self.adaptive:
            raise ValueError(
                "model.boundary: open boundaries leave the helicity undefined, so there is no T_KT "
                "to search for or refine. Give betas or temperatures, and no target_error"
            )
        # Until a user's function has been run, its scale and its wells are not known.
        if not (section.is_built_in or section.harmonics):
            return
        self._check_betas(model)
        self._check_errors(model)
        needs_kt_gap = requires_boundaries(self.estimator) and not self._has_discrete_gap(model)
        if needs_kt_gap and (reason := self._unfit_for_boundaries(model)):
            raise ValueError(f"estimator: {self.estimator} does not apply, as {reason}")

    def _check_point_count(self) -> None:
        if self.model.rows:
            torus_count, limit = len(self.sizes or range(FIRST_SIZES)), _MAX_TABLE_POINTS
        else:
            torus_count, limit = len(self.tori), MOST_POINTS
        lattices = sum(len(self.model.seeds_of(each.model)) for each in self.listed_series)
        if (count := lattices * torus_count * max(1, len(self.grid))) > limit:
            key = "temperatures" if self.temperatures else "betas"
            raise ValueError(
                f"sizes and {key}: that is {count:,} points, and the limit is {limit:,}"
            )

    def _check_sizes(self, series: Series) -> None:
        model, tori = series.model, self.first_tori(series)
        memory, is_network_only = self.resources.memory, self._sampler_choice.is_network_only
        if self.sizes is None and len(tori) < MIN_SIZES:
            raise ValueError(f"sizes: {explain_short_ladder(model, memory, is_network_only)}")
        square = not any(torus.size_y for torus in tori)
        if unfit := NETWORKS[self.network.name].unfit_for(series.hamiltonian, square):
            raise ValueError(f"network.name: {self.network.name} {unfit}")
        check_sizes(model, tori, is_network_only, memory)

    @cached_property
    def _sampler_choice(self) -> SamplerChoice:
        is_studied = self.network.name != DEFAULT_NETWORK or isinstance(
            self.network.channels, Compare
        )
        return SamplerChoice(
            self.sampler,
            is_network_configured=self.network != NetworkConfig(),
            is_training_configured=self.training != TrainingConfig(),
            is_network_studied=is_studied,
            lowest_beta=self.lowest_beta,
        )

    @property
    def lowest_beta(self) -> float | None:
        return self.grid[0] if self.grid else None

    @cached_property
    def _network_budgets(self) -> "dict[Series, NetworkBudget]":
        # The forecasts import this module, and scipy, which validation must not wait for.
        from cansweep.scan.config.network_budget import NetworkBudget

        return {series: NetworkBudget(self, series) for series in self.listed_series}

    @cached_property
    def _unanchored_series(self) -> frozenset[Series]:
        """Return the series whose ln Z is to be integrated from another field's."""
        sweeps = find_field_sweeps(self.series if self.sampler == SINGLE_ANCHOR_SAMPLER else ())
        return frozenset(series for series, sweep in sweeps.items() if series != sweep.weakest)

    def samplers_for(self, point: Point) -> tuple[str, ...]:
        """By name. Each takes over where the one before has failed."""
        fits = network_fits(point.hamiltonian, point.torus)
        return self._sampler_choice.list_samplers(
            point, fits, self._unanchored_series, self._is_in_network_budget
        )

    def _is_in_network_budget(self, point: Point) -> bool:
        budget = self._network_budgets.get(point.series)  # a stored series may not be listed
        return budget is not None and budget.includes_point(point)

    def seams_for(self, series: Series) -> tuple[str, ...]:
        """Of the points that give one size's gap."""
        return self._sampler_choice.list_boundary_points(series.hamiltonian)

    def tilt_for(self, series: Series, torus: Size) -> int:
        """Of that size's boundary points."""
        return choose_tilt(series.hamiltonian, torus) if series in self._tilted else 0

    @cached_property
    def _tilted(self) -> set[Series]:
        """Tilted and straight tori follow different laws, so a series has only one kind."""
        return {
            series
            for series in self.series
            if self.tilt
            and self.seams_for(series) == (ALL_BOUNDARIES,)
            and is_fourfold(series.hamiltonian)
            if not any(torus.size_y for torus in self.ladder(series))
        }

    def _unfit_for_boundaries(self, model: Model) -> str | None:
        if self._sampler_choice.is_network_only and not NETWORKS[self.network.name].learns_seams:
            return "it needs chains, or the ln Z of the multiscale network"
        if self.sizes is not None and len(self.sizes) < MIN_SIZES:
            return "it needs three sizes"
        return explain_unsupported_boundaries(build_hamiltonian(model))

    def _has_discrete_gap(self, model: Model) -> bool:
        if self._sampler_choice.is_network_only or (self.sizes and len(self.sizes) < MIN_SIZES):
            return False
        return bool(find_gap_symmetries(build_hamiltonian(model)))

    def uses_boundaries(self, series: Series) -> bool:
        """Whether `series` is to have boundary points, once its periodic ones show a transition."""
        return self.uses_kt_gap(series) or self.uses_discrete_gap(series)

    def uses_kt_gap(self, series: Series) -> bool:
        return self._allows_boundaries(series) and not self._unfit_for_boundaries(series.model)

    def uses_discrete_gap(self, series: Series) -> bool:
        return self._allows_boundaries(series) and self._has_discrete_gap(series.model)

    def _allows_boundaries(self, series: Series) -> bool:
        return allows_boundaries(self.estimator) and self.has_series(series)

    def _check_betas(self, model: Model) -> None:
        scale = build_hamiltonian(model).energy_scale
        most = _MOST_BETA if build_hamiltonian(model).potential.linear else _MOST_VILLAIN_BETA
        low, high = _LEAST_BETA / scale, most / scale
        for beta in self.grid[:1] + self.grid[-1:]:
            if low * _ROUNDING <= beta <= high / _ROUNDING:
                continue
            if self.temperatures:
                raise ValueError(
                    f"temperatures: {model.label} takes from {1 / high:g} to {1 / low:g}, "
                    f"and not {1 / beta:g}"
                )
            raise ValueError(
                f"betas: {model.label} takes from {low:g} to {high:g}, and not {beta:g}"
            )

    def _check_errors(self, model: Model) -> None:
        least = _LEAST_ERROR * build_hamiltonian(model).energy_scale
        for key, error in (
            ("measurement.helicity_error", self.measurement.helicity_error),
            ("target_error", self.target_error),
            ("ising_target_error", self.ising_target_error),
        ):
            if isinstance(error, float) and error < least * _ROUNDING:
                raise ValueError(f"{key}: {model.label} takes {least:g} or more, and not {error:g}")

    def helicity_error(self, model: Model) -> float:
        """The largest error at each of this model's points. One that is given is absolute."""
        hamiltonian = build_hamiltonian(model)
        potential = hamiltonian.potential
        stiffer = potential.curvature / potential.depth if potential.narrow else 1
        # Such searches ask for the precision that they need by themselves.
        prediction = predict_transitions(hamiltonian)
        has_law = prediction.has_weak_easy_plane and self.target_error and self.sizes is None
        is_rough = self.has_loose_target(model) or (
            self.adaptive and (has_law or not prediction.has_crossings)
        )
        default = _HELICITY_ERROR * hamiltonian.energy_scale
        if is_rough:  # with many shells, the helicity and its noise far exceed one bond's energy
            scale = max(hamiltonian.energy_scale, hamiltonian.mean_field_temperature)
            default = _ROUGH_HELICITY_ERROR * scale
        return self.measurement.helicity_error or default * stiffer

    def has_loose_target(self, model: Model) -> bool:
        """Return whether `model` is a magnet with no listed points, and all targets are loose."""
        hamiltonian = build_hamiltonian(model)
        if self.sizes is not None or self.grid or not hamiltonian.spin_space.has_axis:
            return False
        scale, targets = hamiltonian.energy_scale, (self.target_error, self.ising_target_error)
        errors = filter(None, (absolute(target, scale) for target in targets))
        return min(errors, default=0) >= _ROUNDING * (absolute(_LOOSE_TARGET, scale) or 0)

    @cached_property
    def grid(self) -> list[float]:
        """The betas asked for; none when the transition is to be searched for."""
        given = self.betas or self.temperatures or []
        values = given.values() if isinstance(given, Range) else given
        return sorted(1 / value if self.temperatures else value for value in values)

    @cached_property
    def tori(self) -> list[Size]:
        """Those that any series begins with, smallest first."""
        chosen = {torus for series in self.series for torus in self.first_tori(series)}
        return sorted(chosen, key=lambda torus: (torus.cells, torus))

    def first_tori(self, series: Series) -> list[Size]:
        tori = self.ladder(series)[: None if self.sizes else FIRST_SIZES]
        if self.has_loose_target(series.model):  # a fourth size is then kept only for M(T)
            max_cells = MAX_CURVE_SITES / len(series.hamiltonian.cell.basis)
            return tori[:MIN_SIZES] + [t for t in tori[MIN_SIZES:] if t.cells <= max_cells]
        return tori

    def ladder(self, series: Series) -> list[Size]:
        """All the sizes that the series may come to have, smallest first."""
        if self.sizes is not None:
            return sorted(map(Size.of, self.sizes), key=lambda torus: (torus.cells, torus))
        tori = ladder(series.model, self.resources.memory)
        return [
            t
            for t in tori
            if not self._sampler_choice.is_network_only or network_fits(series.hamiltonian, t)
        ]

    @cached_property
    def sampler_options(self) -> SamplerOptions:
        """What a sampler needs to know of the config."""
        network, training = self.network, self.training
        return SamplerOptions(
            network=network.name,
            channels=tuple(network.channels) if isinstance(network.channels, list) else (),
            options=network.options,
            training=training.model_dump(exclude_none=True, exclude={"attempts", "warm_start"}),
            warm_start=training.warm_start,
            attempts=training.attempts,
        )

    @property
    def adaptive(self) -> bool:
        """Whether the planner may choose betas of its own."""
        return bool(self.target_error or self.ising_target_error) or (
            self.betas is None and self.temperatures is None
        )

    @cached_property
    def series_by_label(self) -> dict[str, Series]:
        """Under the labels of a table's rows, or else their own. Equal rows share a series."""
        channels = self.network.channels
        counts = channels.compare if isinstance(channels, Compare) else [0]
        if not self.model.rows:
            series = (Series(m, self.network.name, n) for m in self.model.models for n in counts)
            return {each.label: each for each in series}
        return {
            row.label + f"-{count}ch" * bool(count): Series(row.models[0], self.network.name, count)
            for row in self.model.rows
            for count in counts
        }

    @cached_property
    def listed_series(self) -> list[Series]:
        """With those that are skipped."""
        return list(dict.fromkeys(self.series_by_label.values()))

    @cached_property
    def series(self) -> list[Series]:
        """Those to be sampled."""
        return [series for series in self.listed_series if series not in self.skip_reasons]

    def has_series(self, series: Series) -> bool:
        """Return whether `series` is to be sampled, in constant time."""
        return series in self._series_set

    @cached_property
    def _series_set(self) -> frozenset[Series]:
        return frozenset(self.series)

    @cached_property
    def skip_reasons(self) -> dict[Series, str]:
        """For the rows of a table that no size fits.

        This takes every row's ground state, which is too slow for validation.
        """
        reasons = {series: self.explain_skip(series) for series in self.listed_series}
        return {series: reason for series, reason in reasons.items() if reason}

    def list_skipped_rows(self) -> dict[str, str]:
        """Return `skip_reasons` by label. Raise CansweepError if no row is left to sample."""
        labelled, reasons = self.series_by_label.items(), self.skip_reasons
        skipped = {label: reasons[series] for label, series in labelled if series in reasons}
        if not self.series:
            label, reason = next(iter(skipped.items()))
            raise CansweepError(f"model.table: {label!r}: {reason}")
        return skipped

    def explain_skip(self, series: Series) -> str | None:
        """Return why `series`, a row of the table, cannot be sampled; None if it can."""
        try:
            if self.model.rows:
                self._check_sizes(series)
        except (ValueError, ArithmeticError) as error:  # numpy's LinAlgError is a ValueError
            return str(error).removeprefix("sizes: ").replace(series.model.label, "this model")
        return None

    def select_series(self, series: Series) -> "Config":
        """Return this config for `series` alone. No query of it takes time for the others."""
        selected = Config.model_construct(**{key: vars(self)[key] for key in Config.model_fields})
        # The other cached properties derive from these.
        vars(selected).update(series_by_label={series.label: series}, skip_reasons={})
        for name in ("_unanchored_series", "_network_budgets"):  # these depend on all series
            vars(selected)[name] = getattr(self, name)
        return selected

    def points_at(self, series: Series, torus: Size, beta: float, seams: str = "") -> list[Point]:
        """One for each disorder seed."""
        seeds = self.model.seeds_of(series.model)
        tilt = self.tilt_for(series, torus) if seams == ALL_BOUNDARIES else 0
        return [Point.on(series, torus, beta, seed, seams, tilt) for seed in seeds]

    def is_its_kind(self, point: Point) -> bool:
        """Whether a boundary point is of the kind that this config makes."""
        if point.gap_symmetry:
            return True
        if point.seams not in self.seams_for(point.series):
            return False
        return point.tilt == self.tilt_for(point.series, point.torus)

    @cached_property
    def points(self) -> list[Point]:
        places = (
            (series, *place)
            for series in self.series
            for place in itertools.product(self.first_tori(series), self.grid)
        )
        return sorted({point for place in places for point in self.points_at(*place)})
