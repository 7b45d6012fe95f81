"""The definition of an observable, and the measured data that its formula reads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cansweep.common.arrays import Floats
from cansweep.models.geometry import GRID_CENTRE, Geometry, build_beta_grid
from cansweep.statistics.blocks import Blocks
from cansweep.statistics.jackknife import Jackknife
from cansweep.statistics.value import Value

if TYPE_CHECKING:
    from torch import Tensor

    from cansweep.models.spin_model import SpinModel, Totals

Moments = dict[str, "Tensor"]  # by the name of their column in the blocks


class SampledBlocks(Jackknife):
    """A point's blocks, with the geometry, beta and reference values that formulas need."""

    def __init__(
        self,
        blocks: Blocks,
        geometry: Geometry,
        beta: float,
        log_weight_reference: float = 0.0,
        energy_reference: float = 0.0,
    ) -> None:
        super().__init__(blocks)
        self.geometry, self.beta, self.betas = geometry, beta, build_beta_grid(beta, geometry.sites)
        self.log_weight_reference, self.energy_reference = log_weight_reference, energy_reference

    @property
    def anisotropic(self) -> bool:
        return "current_xy" in self.blocks

    def get_central_value(self, replicas: Floats) -> Value:
        return self.value(replicas[:, GRID_CENTRE])

    def mask_unresolved(self, replicas: Floats) -> Floats:
        """Return `replicas`, or NaN unless 8 errors above 0, as a root or log requires."""
        errors = np.linalg.norm(self.fluctuations(replicas), axis=0)
        return np.where(replicas[0] > 8 * errors, replicas, np.nan)


@dataclass(frozen=True)
class Observable:
    """The definition of one observable, read by the sampler, the tables and the figures."""

    name: str  # of its column in `export` and MLflow
    label: str  # on a figure's axis
    formula: Callable[
        [SampledBlocks], Floats
    ]  # gives [replicas, betas], or NaN where it is undefined
    # The moments that it adds to the blocks: cheap ones at every cycle, and others from the spins
    # [sites, 2, walkers] at the end of a walk. Each has one value for each sample.
    cycle_moments: Callable[["Totals"], Moments] | None = None
    from_spins: Callable[["SpinModel", "Tensor"], Moments] | None = None
    walked: bool = False  # whether a walk measures the latter itself, far more often
    only_with: str | None = None  # a column of the blocks, without which tables leave it out
    exported: bool = True
    plotted: bool = True  # among the report's panels
    resolution: Callable[[SampledBlocks], float] | None = None  # the minimum error of a count

    def value(self, sampled: SampledBlocks) -> Value:
        """Return the observable with its error at the beta of `sampled`."""
        value, error = sampled.get_central_value(self.formula(sampled))
        return Value(value, math.hypot(error, self.resolution(sampled) if self.resolution else 0))
