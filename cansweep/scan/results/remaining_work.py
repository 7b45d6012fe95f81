"""What an unfinished series has so far, and what the planner would measure next."""

import itertools
import math
import statistics

from cansweep.analysis.ising import IsingResult
from cansweep.analysis.kt.analysis import KtResult
from cansweep.analysis.limits import MIN_SIZES
from cansweep.analysis.order_changes import format_rough_beta
from cansweep.analysis.registry import AnalysisResult
from cansweep.analysis.search import guess_crossing
from cansweep.models.point import Point

_MAX_CROSSING_DISTANCE = 0.2  # relative; the smallest sizes cross about 15% above T_KT


def describe_remaining_work(analysis: AnalysisResult, next_point: Point, is_new: bool) -> str:
    """Return a clause on the series of `analysis`, whose next task is at `next_point`.

    `is_new` says that `next_point` is not stored yet.
    """
    inputs = analysis.inputs
    if not any(curves.list_patches() for curves in inputs.curves):
        return "no point is measured yet"
    if next_point.seams:
        needed = f"boundary points at L = {next_point.torus}"
    elif inputs.pending_sizes:
        needed = f"points at L = {', '.join(map(str, inputs.pending_sizes))}"
    else:
        needed = f"more {'temperatures' if is_new else 'samples'} at L = {next_point.torus}"
    # Orders that change together share a range of betas, and may have one transition.
    groups = itertools.groupby(analysis.leaves, lambda leaf: leaf.inputs.prediction.beta_range)
    first_leaves = (next(leaves) for _, leaves in groups)
    betas = (_guess_beta(leaf) for leaf in first_leaves if not leaf.transitions)
    # Two significant digits, as small sizes are several percent from the transition.
    guesses = " and ".join(format_rough_beta(beta) for beta in betas if beta)
    so_far = f"so far roughly {guesses}, with no error bar; " if guesses else ""
    return f"{so_far}it still needs {needed}"


def _guess_beta(leaf: AnalysisResult) -> float | None:
    """Return where the search of `leaf` places its transition; None outside the measured range."""
    prediction, beta = leaf.inputs.prediction, leaf.search_beta
    if prediction.no_kt_reason and not (prediction.z2_order or prediction.change):
        return None  # the helicity's crossings then locate no transition
    if beta and len(kt_crossings := leaf.get_fit(KtResult).crossings) >= MIN_SIZES:
        typical = statistics.median(crossing.beta for crossing in kt_crossings)
        # One large size's noisy slope can send the search far from where all the others cross.
        beta = beta if abs(beta / typical - 1) < _MAX_CROSSING_DISTANCE else typical
    if beta is None and prediction.change and prediction.change.is_bracketed:
        beta = prediction.change.beta
    if beta is None and (binders := leaf.get_fit(IsingResult).binder_curves):
        crossings = ((binder.curve, guess_crossing(binder)) for binder in reversed(binders))
        beta = next((guess for curve, guess in crossings if curve.supports(guess)), None)
    patches = [patch for curves in leaf.inputs.curves for patch in curves.list_patches()]
    low = min((patch.low for patch in patches), default=math.inf)
    return beta if beta and low <= beta <= max(patch.high for patch in patches) else None
