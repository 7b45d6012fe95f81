"""The points at which `sampler: auto` trains a network: as many as at most double a scan's time.

The times are forecasts from the config alone, so a repeated scan selects the same points.
"""

from dataclasses import dataclass
from functools import cached_property

from cansweep.models.point import Point, Series
from cansweep.sampling.registry import (
    CHAIN_SAMPLER,
    NETWORK_SAMPLER,
    can_anchor,
    is_network_worthwhile,
)
from cansweep.scan.config.cost import STARTUP_SECONDS, estimate_point_seconds
from cansweep.scan.config.expected_work import (
    forecast_refining,
    guess_temperature,
    list_expected_points,
)
from cansweep.scan.config.schema import Config
from cansweep.scan.config.sizes import network_fits


@dataclass(frozen=True, eq=False)  # comparing `config`, which caches this, would recurse
class NetworkBudget:
    """The budget of `series`: its time with chains alone, plus its share of the start-up time."""

    config: Config
    series: Series

    def includes_point(self, point: Point) -> bool:
        """Return whether the periodic `point` is to be trained."""
        rank = self._rank_point(point)
        return rank is not None and rank < self._first_excluded_rank

    def _rank_point(self, point: Point) -> tuple[bool, int] | None:
        """Return the priority of `point`, lowest first; None if no network should be trained there.

        Anchors come first, since one gives the free energy of its whole size.
        """
        is_worthwhile = is_network_worthwhile(point)
        fits = network_fits(point.hamiltonian, point.torus)
        # In an ordered phase the other models' networks train slowly, and often fail.
        is_anchor = can_anchor(point, self.config.lowest_beta, fits) and (
            is_worthwhile or point.beta * guess_temperature(self.series) <= 1
        )
        return (not is_anchor, point.sites) if is_anchor or is_worthwhile else None

    @cached_property
    def _first_excluded_rank(self) -> tuple[bool, int]:
        config, points = self.config, list_expected_points(self.config, self.series)
        chain_seconds = {
            point: estimate_point_seconds(config, point, None, CHAIN_SAMPLER) for point in points
        }
        refining = forecast_refining(config, self.series, CHAIN_SAMPLER)
        startup_seconds = STARTUP_SECONDS / len(config.listed_series)
        remaining_seconds = startup_seconds + sum(chain_seconds.values()) + refining.expected
        ranks = {p: rank for p in chain_seconds if not p.seams and (rank := self._rank_point(p))}
        source, excluded_rank = None, (False, 0)
        for point in sorted(ranks, key=ranks.__getitem__):
            network_seconds = estimate_point_seconds(config, point, source, NETWORK_SAMPLER)
            remaining_seconds -= network_seconds - chain_seconds[point]
            if remaining_seconds < 0:
                return ranks[point]
            # A size beyond the expected ones is not in the budget.
            source, excluded_rank = point, (ranks[point][0], point.sites + 1)
        return excluded_rank
