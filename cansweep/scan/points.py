"""A stored point together with what its blocks say, and the one rule for its status."""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import cached_property

from cansweep.analysis.base import AnalysisInput, BoundaryCurves, DiscreteGapInput
from cansweep.analysis.coexistence import find_coexistence
from cansweep.analysis.discrete_gap import DiscreteGap
from cansweep.analysis.kt.gap_routes import get_gap_route
from cansweep.analysis.prediction import predict_transitions
from cansweep.analysis.registry import ANALYZED_OBSERVABLES
from cansweep.common.errors import CansweepError
from cansweep.common.migrations import has_time_blocks
from cansweep.models.gap_symmetry import find_gap_symmetries
from cansweep.models.geometry import Size
from cansweep.models.point import Point, Series
from cansweep.observables.histogram import HISTOGRAM, get_energy_bins
from cansweep.observables.ratios import build_discrete_patch
from cansweep.observables.registry import Measurement
from cansweep.sampling.registry import AUTO_SAMPLER, SAMPLERS
from cansweep.sampling.sampler import Remedy, Sampler
from cansweep.sampling.tasks import Checkpoint, TrialConfig
from cansweep.scan.config.schema import Config
from cansweep.scan.store.folder import ScanFolder
from cansweep.scan.store.records import Attempt, PointRecord, TrialStatus
from cansweep.statistics.curves import Curves, Patch


class PointStage(StrEnum):
    """What a point needs next."""

    PREPARING = "preparing"
    MEASURING = "measuring"
    FAILED = "failed"  # with attempts left
    OK = "ok"
    WITHHELD = "withheld"  # failed, with no attempts left


class PointStatus(StrEnum):
    """A point's stage as the tables show it, in order from worst to best."""

    WITHHELD = "withheld"
    UNFINISHED = "unfinished"
    OK = "ok"


class Summary:
    """The part of a measurement that the planner and the analyses read."""

    def __init__(
        self, measurement: Measurement, sampler: Sampler, seconds: float, point: Point
    ) -> None:
        self.has_chain_blocks = not has_time_blocks(measurement.blocks)
        self.convergence = sampler.assess_convergence(measurement)
        self.batches, self.blocks = round(measurement.total("batches")), measurement.count
        self.weight = measurement.total("weight")
        self.patch, self.error, self.direct_helicity, self.coexistence = None, 0.0, None, None
        if point.seams:  # only the gap is meaningful there, and the analysis sets its target error
            if self.convergence.trusted and (symmetry := point.gap_symmetry):
                self.patch = build_discrete_patch(measurement, symmetry.state_count, seconds)
            elif self.convergence.trusted:
                self.patch = get_gap_route(point.seams).build_patch(measurement, seconds)
            return
        if self.convergence.diagnostics and "direct_helicity" in measurement.blocks:
            self.direct_helicity = measurement.value(measurement.ratio("direct_helicity", "draws"))
        if not self.convergence.trusted:
            return
        self.patch = measurement.patch(
            [*ANALYZED_OBSERVABLES, *measurement.order_observables], seconds
        )
        edges = get_energy_bins(point.hamiltonian) if HISTOGRAM in measurement.blocks else None
        if edges is not None:
            self.coexistence = find_coexistence(measurement, edges)
        if not self.coexistence:  # the helicity of a mixture of two phases needs no precision
            self.error = measurement[point.hamiltonian.bounded_observable].error


class StoredPoint:
    """A snapshot, which caches its analysis: make a new one after changing the record.

    Results come from the latest attempt. Earlier ones failed their checks; they stay on disk.
    """

    def __init__(self, folder: ScanFolder, record: PointRecord) -> None:
        self.folder, self.record, self.point = folder, record, record.point
        self._stage: tuple[Config, PointStage] | None = None
        self._measurement_ref: Callable[[], Measurement | None] = lambda: None

    @property
    def attempt(self) -> Attempt:
        return self.record.attempts[-1]

    @property
    def sampler(self) -> Sampler:
        return SAMPLERS[self.attempt.sampler]

    @cached_property
    def state(self) -> Checkpoint | None:
        """The winning trial's checkpoint: a network, or chains in equilibrium."""
        winner = self.attempt.winner
        return Checkpoint(self.point, winner.checkpoint) if winner and winner.checkpoint else None

    def read_checkpoint(self) -> bytes:
        """Read the file that `state` names."""
        data = self.state and self.folder.read_checkpoint(self.state)
        if not data:
            raise CansweepError(f"{self.point.label} has no intact checkpoint; run the scan again")
        return data

    def load_measurement(self) -> Measurement | None:
        """Load the blocks. They are cached only while a caller holds them, to bound memory."""
        if measurement := self._measurement_ref():
            return measurement
        protocol, blocks = self.attempt.protocol, self.folder.read_attempt(self.point, self.attempt)
        if blocks is None or protocol is None:
            return None
        references = protocol.log_weight_reference, protocol.energy_reference
        measurement = Measurement(blocks, self.record.geometry, self.point.beta, *references)
        self._measurement_ref = weakref.ref(measurement)
        return measurement

    @cached_property
    def summary(self) -> Summary | None:
        if (measurement := self.load_measurement()) is None:
            return None
        return Summary(measurement, self.sampler, self.measuring_seconds, self.point)

    @property
    def trusted(self) -> bool:
        return self.summary is not None and self.summary.convergence.trusted

    @property
    def measuring_seconds(self) -> float:
        return sum(file.seconds for file in self.attempt.block_files)

    @property
    def failure(self) -> str | None:
        """Why the latest attempt failed in a way that more blocks cannot fix."""
        trials = self.attempt.trials
        if not any(trial.status in (TrialStatus.FINISHED, TrialStatus.RUNNING) for trial in trials):
            return next((trial.note for trial in trials if trial.note), "no trial finished")
        if self.attempt.failure or self.summary is None:
            return self.attempt.failure
        return (
            self.summary.convergence.reason
            if self.summary.convergence.remedy is Remedy.PREPARATION
            else None
        )

    def count_attempts(self, sampler: str) -> int:
        return sum(attempt.sampler == sampler for attempt in self.record.attempts)

    def select_next_sampler(self, config: Config) -> str | None:
        """Return the first sampler of `config` that has attempts left at this point."""
        names = config.samplers_for(self.point)
        if config.sampler == AUTO_SAMPLER and self.record.attempts[0].sampler == names[-1]:
            names = names[-1:]  # a change of the network budget must not reopen a withheld point
        for name in names:
            max_attempts = SAMPLERS[name].get_max_attempts(config.sampler_options)
            if name != names[-1] and not config.training.attempts:
                max_attempts = 1  # a second training takes longer than chains do
            if self.count_attempts(name) < max_attempts:
                return name
        return None

    def compute_batch_ratio(self, config: Config) -> float:
        """Return the batches that the point needs under `config`, over those that it has."""
        if self.summary is None:
            return math.inf
        for_error = (self.summary.error / config.helicity_error(self.point.series.model)) ** 2
        return max(self.summary.convergence.growth, for_error)

    def list_untried_trials(self, config: Config) -> list[TrialConfig]:
        """Return the unstarted trials of `config`; none once the first attempt is measuring."""
        record, source = self.record, self.attempt.source
        if record.streams or len(record.attempts) > 1 or not config.has_series(self.point.series):
            return []
        recipes = self.sampler.build_trial_configs(
            self.point, config.sampler_options, source.point if source else None
        )
        return [recipe for recipe in recipes if self.attempt.trial(recipe.name) is None]

    def get_stage(self, config: Config) -> PointStage:
        """Return the stage under `config`. It is cached, as every plan asks about every point."""
        if self._stage is None or self._stage[0] is not config:
            self._stage = config, self._find_stage(config)
        return self._stage[1]

    def is_settled(self, config: Config) -> bool:
        """Return whether the point needs no further task of its own under `config`."""
        return self.get_stage(config) in (PointStage.OK, PointStage.WITHHELD)

    def _find_stage(self, config: Config) -> PointStage:
        if any(
            trial.status == TrialStatus.RUNNING for trial in self.attempt.trials
        ) or self.list_untried_trials(config):
            return PointStage.PREPARING
        if self.failure:
            return PointStage.FAILED if self.select_next_sampler(config) else PointStage.WITHHELD
        return PointStage.MEASURING if self.compute_batch_ratio(config) > 1 else PointStage.OK


def get_point_status(stored: StoredPoint | None, config: Config) -> PointStatus:
    """Return the status of `stored`. A trusted point is ok even while it takes more blocks."""
    if stored and stored.trusted:
        return PointStatus.OK
    is_withheld = stored and stored.get_stage(config) is PointStage.WITHHELD
    return PointStatus.WITHHELD if is_withheld else PointStatus.UNFINISHED


def read_points(folder: ScanFolder, series: Series | None = None) -> list[StoredPoint]:
    """Return the points of `series` in `folder`, or all of them, sorted."""
    points = [StoredPoint(folder, folder.read_point(file)) for file in folder.point_files(series)]
    return sorted(points, key=lambda stored: stored.point)


def build_curves(points: Iterable[StoredPoint], names: Sequence[str] | None = None) -> list[Curves]:
    """Return each torus's curves from one series' `points`: of `names`, or the analysed ones."""
    by_torus: dict[Size, list[StoredPoint]] = {}
    for stored in points:
        by_torus.setdefault(stored.point.torus, []).append(stored)
    curves = []
    for torus in sorted(by_torus, key=lambda torus: (torus.cells, torus)):
        by_seed: dict[int, list[Patch]] = {stored.point.disorder: [] for stored in by_torus[torus]}
        for stored in by_torus[torus]:
            if stored.summary and (patch := stored.summary.patch):
                if names and (measurement := stored.load_measurement()):
                    patch = measurement.patch(names, patch.seconds)
                by_seed[stored.point.disorder].append(patch)
        curves.append(Curves(by_torus[torus][0].record.geometry, by_seed))
    return curves


def build_analysis_input(
    series: Series,
    points: Iterable[StoredPoint],
    config: Config,
    min_size: int = 0,
    estimator: str | None = None,
) -> AnalysisInput:
    """Return what the analyses are given of `series`, from `points` of any series.

    The estimate depends on the points from `min_size` up and on `estimator`, which defaults to the
    config's. The rest of `config` determines only what is still to be measured.
    """
    all_points = [stored for stored in points if stored.point.series == series]
    points = [stored for stored in all_points if not stored.point.gap_symmetry]
    listed = list_active_sizes(config, series, points) if config.has_series(series) else []
    started = {stored.point.torus for stored in points}
    sizes = {*listed, *started}
    used = [stored for stored in points if stored.point.size >= min_size]
    periodic = [stored for stored in used if not stored.point.seams]
    # Disorder rounds a first-order transition off.
    summaries = [s.summary for s in periodic if s.summary and not s.point.disorder]
    tilts = {size: tilt for size in sizes if (tilt := config.tilt_for(series, size))}
    pending = (sizes - started) | {
        s.point.torus for s in periodic if get_point_status(s, config) is PointStatus.UNFINISHED
    }
    return AnalysisInput(
        predict_transitions(series.hamiltonian),
        build_curves(periodic),
        sizes,
        pending_sizes=[size for size in listed if size.x >= min_size and size in pending],
        automatic_sizes=config.sizes is None,
        has_loose_target=config.has_loose_target(series.model),
        coexistences=[summary.coexistence for summary in summaries if summary.coexistence],
        estimator=estimator or config.estimator,
        boundaries=_build_boundary_curves(s for s in used if bool(s.point.tilt) == bool(tilts)),
        other_boundaries=_build_boundary_curves(
            s for s in used if bool(s.point.tilt) != bool(tilts)
        ),
        boundary_sizes=_list_boundary_sizes(config, series, points, listed),
        seams=config.seams_for(series),
        tilts=tilts,
        discrete_gaps=_build_discrete_gaps(config, series, all_points, min_size),
    )


def _build_discrete_gaps(
    config: Config, series: Series, points: Sequence[StoredPoint], min_size: int
) -> dict[str, DiscreteGapInput]:
    """Return the input of each order of `series` that has a gap, from `points` of `min_size` up."""
    ladder, inputs = config.ladder(series) if config.uses_discrete_gap(series) else [], {}
    for seams, symmetry in find_gap_symmetries(series.hamiltonian).items():
        matching = [s for s in points if s.point.seams == seams and s.point.size >= min_size]
        withheld = [s for s in matching if get_point_status(s, config) is PointStatus.WITHHELD]
        # A larger size's chains would be slower still.
        max_sites = min([DiscreteGap.max_sites, *(stored.point.sites - 1 for stored in withheld)])
        sizes = [size for size in ladder if Point.on(series, size, 1.0).sites <= max_sites]
        inputs[symmetry.order] = DiscreteGapInput(
            seams, build_curves(matching), sizes, symmetry.uses_ladder
        )
    return inputs


def _list_boundary_sizes(
    config: Config, series: Series, points: Sequence[StoredPoint], sizes: Sequence[Size]
) -> list[Size] | None:
    """Return those of `sizes` that may get boundary points; None if `series` is to have none."""
    if not config.uses_kt_gap(series):
        return None
    withheld = {
        stored.point.torus
        for stored in points
        if config.is_its_kind(stored.point)
        if get_point_status(stored, config) is PointStatus.WITHHELD
    }
    max_sites = get_gap_route(config.seams_for(series)[0]).max_sites
    affordable = (size for size in sizes if Point.on(series, size, 1.0).sites <= max_sites)
    return [size for size in affordable if size not in withheld]


def _build_boundary_curves(points: Iterable[StoredPoint]) -> BoundaryCurves:
    """Return the curves of the boundary points among `points`."""
    points_by_seams: dict[str, list[StoredPoint]] = defaultdict(list)
    curves_by_size: dict[Size, dict[str, Curves]] = defaultdict(dict)
    for stored in (stored for stored in points if stored.point.seams):
        points_by_seams[stored.point.seams].append(stored)
    for seams, group in points_by_seams.items():
        for curves in build_curves(group):
            curves_by_size[curves.size][seams] = curves
    return dict(curves_by_size)


def list_active_sizes(config: Config, series: Series, points: Iterable[StoredPoint]) -> list[Size]:
    """Return the sizes of `config` or, if it lists none, the first ones and those in `points`."""
    first = config.first_tori(series)
    if config.sizes is not None:
        return first
    started = {s.point.torus for s in points if s.point.series == series and not s.point.seams}
    return [torus for torus in config.ladder(series) if torus in first or torus in started]


def find_nearest_points(points: Iterable[StoredPoint], beta: float) -> dict[Size, StoredPoint]:
    """Return, for each size, the one of `points` that is nearest to `beta`."""
    return {s.point.torus: s for s in sorted(points, key=lambda s: -abs(s.point.beta - beta))}
