"""Turning a measurement request with `seams` into a boundary point.

The first point lies at the requested beta. If a long measurement is then requested, another is
placed at the improved beta. A trained point gets only one such successor, with a longer training.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from cansweep.analysis.refinement import MeasurementRequest
from cansweep.models.point import Series
from cansweep.sampling.tasks import PrepareTask
from cansweep.scan.config.schema import Config
from cansweep.scan.planner.points import build_first_task
from cansweep.scan.points import StoredPoint

_STEP_SECONDS = 0.01  # of a training step; about the same at all sizes, as their batches shrink
_MIN_STEP_RATIO = 3  # of the second training to the first
_MAX_STEPS = 20_000
_MAX_TRAINED_POINTS, _MAX_UNTRAINED_POINTS = 2, 6  # for one size and boundary
_MAX_LOG_BETA_SHIFT = 0.002  # from this distance, the slope's noise adds a tenth to the variance
_MAX_REWEIGHTED_SHIFT = 0.35  # in ln(beta) sqrt(sites): half the range of a discrete gap's point


def plan_boundary_point(
    config: Config, series: Series, request: MeasurementRequest, points: Sequence[StoredPoint]
) -> PrepareTask | None:
    """Return the first trial of a new point, if `request` needs one beyond the stored `points`."""

    def build_task(beta: float, sources: Sequence[StoredPoint]) -> PrepareTask:
        # With dilution this is the first disorder seed's: `list_planned_points` adds the others.
        point = config.points_at(series, request.size, beta, request.seams)[0]
        return build_first_task(config, point, sources)

    if not (matching := _list_matching_points(config, request, points)):
        return build_task(float(f"{request.beta:.4g}"), points)
    last, winner = matching[-1], matching[-1].attempt.winner
    if not last.trusted or winner is None:
        return None
    if len(matching) >= (_MAX_TRAINED_POINTS if winner.training else _MAX_UNTRAINED_POINTS):
        return None
    beta = float(f"{request.beta:.6g}")
    shift = abs(math.log(beta / last.point.beta))
    if last.point.gap_symmetry and shift * math.sqrt(last.point.sites) > _MAX_REWEIGHTED_SHIFT:
        return build_task(beta, [])
    if request.seconds <= 0:
        return None
    if not winner.training:
        is_far = shift > _MAX_LOG_BETA_SHIFT
        is_long = request.seconds > 4 * winner.seconds + last.measuring_seconds
        return build_task(beta, []) if is_far and is_long else None
    # The weights' variance falls about as 1 / sqrt(steps). This minimises training plus measuring.
    optimal_steps = (request.seconds / _STEP_SECONDS * winner.step**0.5 / 2) ** (2 / 3)
    steps = min(round(optimal_steps), _MAX_STEPS)
    if config.time_limit:  # a run should finish its training
        steps = min(steps, round(config.time_limit / (20 * _STEP_SECONDS)))
    if steps < _MIN_STEP_RATIO * winner.step:
        return None
    beta = beta if beta != last.point.beta else float(f"{beta * (1 + 1e-6):.7g}")
    task = build_task(beta, [last])
    assert task.recipe.training is not None
    training = replace(task.recipe.training, steps=steps)
    return replace(task, recipe=replace(task.recipe, training=training))


def find_boundary_point(
    config: Config, request: MeasurementRequest, points: Sequence[StoredPoint]
) -> StoredPoint | None:
    """Return the latest trusted one of `points` for `request`; None while a newer is unsettled."""
    for stored in reversed(_list_matching_points(config, request, points)):
        if stored.trusted:
            return stored
        if not stored.is_settled(config):
            break
    return None


def _list_matching_points(
    config: Config, request: MeasurementRequest, points: Sequence[StoredPoint]
) -> list[StoredPoint]:
    """Return those of `points` with the size and seams of `request`, oldest first."""
    matching = (
        stored
        for stored in points
        if (stored.point.torus, stored.point.seams) == (request.size, request.seams)
        if config.is_its_kind(stored.point)
    )
    return sorted(matching, key=lambda stored: stored.record.attempts[0].trials[0].started)
