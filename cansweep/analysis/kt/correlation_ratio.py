"""T_KT from the correlation length over L, which does not read the helicity's size.

In the Gaussian theory that ratio is a function R of the stiffness, so it measures the excess too:
x = (xi/L - R) / R'. On a square torus the flow then reads xi/L = 0.7507 + 0.2124 / (l + ln(l)/2)
(Hasenbusch, cond-mat/0502556).
"""

from cansweep.analysis import spin_waves
from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.kt.flow import ExcessFunction
from cansweep.analysis.kt.flow_estimator import FlowEstimator
from cansweep.analysis.stiffness import Stiffness
from cansweep.statistics.curves import Reading

_RATIO = "correlation_ratio"


class CorrelationRatioEstimator(FlowEstimator):
    """For models whose spins order where integer vortices unbind."""

    name = method = "correlation-ratio"
    observables = (*FlowEstimator.observables, _RATIO)
    correction_power = 7 / 4  # the susceptibility's smooth background, beside its leading L^(7/4)
    correction_scale = 3  # x is 2.4 times as sensitive as xi/L, and more with several sites a cell

    def is_applicable(self, inputs: AnalysisInput) -> bool:
        return all(torus.fraction == 1 and torus.curves.get(_RATIO) for torus in inputs.stiffnesses)

    def build_excess(self, stiffness: Stiffness, reference_beta: float) -> ExcessFunction:
        curve = stiffness.curves.get(_RATIO)
        assert curve is not None
        action = stiffness.compute_wave_action(reference_beta)
        critical_ratio, derivative = spin_waves.compute_correlation_ratio(action)

        def read_excess(beta: float) -> Reading:
            value, slope, statistical, interpolation = (x / derivative for x in curve.at(beta))
            return Reading(value - critical_ratio / derivative, slope, statistical, interpolation)

        return read_excess
