"""What docs/code.md promises: one entry and its registration is all that each of these needs."""

from dataclasses import replace

import pytest

from cansweep.analysis import registry
from cansweep.analysis.base import FitResult
from cansweep.analysis.kt import analysis as kt_analysis
from cansweep.analysis.kt.helicity_flow import HelicityEstimator
from cansweep.analysis.refinement import RefinementPlan, RefinementStatus
from cansweep.analysis.search import PointProposal
from cansweep.analysis.transition import Transition, TransitionKind
from cansweep.models import builtin
from cansweep.models.cells import UNIT_CELLS, Pair, UnitCell
from cansweep.models.point import Point, Series
from cansweep.models.settings import Model
from cansweep.observables.observable import Observable
from cansweep.observables.registry import OBSERVABLES
from cansweep.sampling.independent.chain import Chain
from cansweep.statistics.value import Value
from tests import reference
from tests.core.helpers import assert_agrees, measure_with_network, train_test_network
from tests.core.test_kt_analysis import estimate_exact_flow
from tests.scans import run_here


def test_a_new_model(monkeypatch, tmp_path):
    def doubled(model):
        return builtin.build_xy(replace(model, coupling=2 * model.coupling))

    monkeypatch.setitem(builtin.BUILT_IN, "doubled", doubled)
    (row,) = run_here(tmp_path, model="doubled", betas=0.5).rows()
    assert_agrees(Value(row["log_z"], row["log_z_error"]), reference.EXACT_4[1.0]["log_z"], 1e-3)


def test_a_new_lattice(monkeypatch):
    pairs = Pair(0, 1), Pair(0, 2), Pair(1, 0, (1, 0)), Pair(2, 0, (0, 1))
    lieb = UnitCell(((2.0, 0.0), (0.0, 2.0)), ((0.0, 0.0), (0.5, 0.0), (0.0, 0.5)), pairs)
    monkeypatch.setitem(UNIT_CELLS, "lieb", lieb)
    assert [len(face) for face in lieb.plaquettes] == [8]
    model = Model(lattice="lieb", coupling=-1.0)
    ours = measure_with_network(train_test_network(4, 1.8, 96, model=model))
    theirs = Chain(Point(Series(model), 4, 1.8), 1).measure(0)
    for name in ("helicity", "susceptibility", "vortex_density"):
        assert_agrees(ours[name], theirs[name], 0.1)


def test_a_new_observable(monkeypatch, tmp_path):
    entry = Observable(
        "alignment",
        "Alignment",
        lambda sampled: sampled.mean("alignment"),
        from_spins=lambda model, spins: {"alignment": (spins[0] * spins[1]).sum(0)},
    )
    run_here(tmp_path)  # blocks from before it existed
    monkeypatch.setitem(OBSERVABLES, entry.name, entry)
    (row,) = run_here(tmp_path, measurement={"helicity_error": 2e-4}).rows()
    truth = Value(-reference.EXACT_4[1.0]["energy"].value / 2, 0)
    assert_agrees(Value(row["alignment"], row["alignment_error"]), truth, 0.01)


def test_a_new_estimator(monkeypatch):
    class Twin(HelicityEstimator):
        name = method = "twin"

    monkeypatch.setattr(kt_analysis, "ESTIMATORS", (*kt_analysis.ESTIMATORS, Twin()))
    (check,) = estimate_exact_flow().checks
    assert (check.method, check.temperature) == ("twin", pytest.approx(1 / 1.3))


def test_a_new_analysis(monkeypatch, tmp_path):
    class FixedAnalysis:
        """Reports the temperature 2 once the smallest size has a curve there."""

        observables, target_keys = (), ("target_error",)

        def fit(self, inputs, discontinuity):
            curves = [size_curves.get("specific_heat") for size_curves in inputs.curves]
            if not any(curve and curve.supports(0.5) for curve in curves):
                return FitResult()
            kind = TransitionKind.UNCLASSIFIED
            return FitResult(transitions=[Transition(kind, "new", None, 2.0, 0.1, "test")])

        def propose_points(self, inputs, result, state):
            ((size, betas),) = state.betas.items()
            return PointProposal(None if 0.5 in betas else (size, 0.5))

        def plan_refinement(self, inputs, result, target_error):
            return RefinementPlan(status=RefinementStatus.REACHED, outcome=f"new {target_error}")

    monkeypatch.setattr(registry, "ANALYSES", (*registry.ANALYSES, FixedAnalysis()))
    scan = run_here(tmp_path, sampler="chain", target_error=0.1)
    assert 0.5 in [point.beta for point in scan.stored] and scan.outcome.endswith("new 0.1")
    assert [transition["name"] for transition in scan.kt()["transitions"]] == ["new"]
