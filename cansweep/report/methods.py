"""One series' methods paragraph. Every sentence rests on what the folder holds."""

from collections.abc import Iterator, Sequence

from cansweep.analysis.kt.analysis import KtResult
from cansweep.analysis.kt.boundaries import GapResult
from cansweep.analysis.kt.correlation_ratio import CorrelationRatioEstimator
from cansweep.analysis.kt.easy_plane import LAW, EasyPlaneFit
from cansweep.analysis.kt.gap_routes import LogZGap
from cansweep.analysis.kt.locking import LOCKING, LockingResult
from cansweep.analysis.transition import TransitionKind
from cansweep.models.point import Series
from cansweep.report.budgets import find_ratio_fit
from cansweep.report.clock_methods import describe_locking, describe_upper_gap
from cansweep.report.model_methods import join_phrases, state_model
from cansweep.report.references import References
from cansweep.report.sensitivity_methods import describe_sensitivities
from cansweep.sampling.chain.sampler import TEMPERED
from cansweep.sampling.updates.selection import select_cluster_updates
from cansweep.scan.points import StoredPoint
from cansweep.scan.results.documents import SeriesResult
from cansweep.scan.results.estimate import Estimate
from cansweep.scan.results.findings import (
    KIND_LABELS,
    describe_kind,
    format_error,
    format_temperature,
    get_first_sentence,
    get_order_label,
    list_missing,
)
from cansweep.scan.results.scan import Scan
from cansweep.scan.results.text import jump_name
from cansweep.statistics.value import Value

_NEGLIGIBLE_FRACTION = 1e-3  # of the total error
_METHODS = {
    "boundaries": "the boundaries' gap",
    "rg-flow": "the helicity modulus",
    "correlation-ratio": "the correlation length",
}


def methods(scan: Scan, series: Series, estimate: SeriesResult, cite: References) -> str:
    """Empty until a point is trusted."""
    trusted = [stored for stored in scan.points_of(series) if stored.trusted]
    if not trusted:
        return ""
    parts = (
        state_model(scan, series, trusted, cite),
        _sampling(trusted, estimate, cite),
        _describe_orders(estimate),
        _kt(scan, series, estimate, cite),
        _ratio_fits(scan, series, estimate, cite),
        _first_order(estimate, cite),
        describe_locking(scan.analyses[series].get_fit(LockingResult), estimate, cite),
        _further_transitions(estimate),
        describe_sensitivities(scan, series, estimate),
        _cautions(scan, series, estimate),
    )
    return " ".join(sentence for part in parts for sentence in part)


def _sampling(
    trusted: Sequence[StoredPoint], estimate: Estimate, cite: References
) -> Iterator[str]:
    def share(points: Sequence[StoredPoint]) -> str:
        count = len({(stored.point.torus, stored.point.beta) for stored in points})
        return "At every point" if len(points) == len(trusted) else f"At {count} of the points"

    moves = "over-relaxation, Metropolis and winding moves"
    if not trusted[0].point.hamiltonian.symmetry.rotation:
        moves = "over-relaxation and Metropolis moves"
    if (point := trusted[0].point).hamiltonian.spin_space.has_axis and point.graph.uses_tensors:
        moves = f"heat-bath, {moves}"
    if trusted[0].point.hamiltonian.spin_space.state_count:
        moves = "Metropolis moves"
    if networks := [stored for stored in trusted if stored.sampler.has_network]:
        checks = [stored.summary.convergence.diagnostics for stored in networks if stored.summary]
        yield (
            f"{share(networks)} a continuous autoregressive network {cite('wang2020')} drew "
            f"independent configurations. They were resampled by weight, and averaged along "
            f"{moves}."
        )
        if any(stored.attempt.protocol and stored.attempt.protocol.cooling for stored in networks):
            yield f"Hotter draws were cooled by annealed importance sampling {cite('neal2001')}."
        tails = [value for each in checks for name, value in each.items() if "tail_index" in name]
        bound = f", with Pareto tail indices of at most {max(tails):.2f}" if tails else ""
        yield (
            f"Each rests on at least {min(each['effective_draws'] for each in checks):.0f} "
            f"effective draws{bound}."
        )
    if chains := [stored for stored in trusted if not stored.sampler.has_network]:
        yield (
            f"{share(chains)}, 32 Markov chains of {moves} were run, half from hot and half from "
            "ordered starts, until the two halves agreed and the run had lasted for many "
            "autocorrelation times."
        )
        current = [s for s in chains if s.summary and s.summary.has_chain_blocks]
        if clustered := {
            s.point.torus
            for s in current
            if select_cluster_updates(s.point.hamiltonian, s.point.sites)
        }:
            sources = cite("swendsen1987", "wolff1989")
            yield f"From L = {min(clustered)} on they had cluster moves too {sources}."
        if tempered := sum(s.attempt.trials[0].name == TEMPERED for s in chains):
            yield f"Of these runs, {tempered} had parallel tempering {cite('hukushima1996')}."
    errors = "a jackknife over independent blocks"
    if estimate.disorder_seeds:
        errors = f"the scatter of at least {estimate.disorder_seeds} disorder realisations"
    yield (
        f"Averages were reweighted to nearby temperatures {cite('ferrenberg1988')}, and their "
        f"statistical errors come from {errors}."
    )


def _kt(scan: Scan, series: Series, estimate: SeriesResult, cite: References) -> Iterator[str]:
    if estimate.value is None:
        return
    found, sizes = format_temperature(estimate.value, estimate), ", ".join(map(str, estimate.tori))
    if estimate.is_crossing:
        yield (
            f"The helicity modulus crosses {jump_name(estimate.jump)} {cite('nelson1977')} at "
            f"T = {found}; no extrapolation in size was made."
        )
        return
    yield f"We located the Kosterlitz-Thouless transition {cite('kosterlitz1973')} as follows."
    reduction = scan.analyses[series].get_fit(KtResult).reported
    if isinstance(reduction, GapResult) and series.hamiltonian.spin_space.state_count:
        yield describe_upper_gap(reduction, cite)
    elif isinstance(reduction, GapResult) and reduction.fit:
        routes = {isinstance(gap, LogZGap) for gap in reduction.gaps}
        ways = ["by a network for each boundary"] if True in routes else []
        if False in routes:
            ways.append(
                f"by Markov chains, from reweighted twists {cite('bennett1976')} and the "
                f"windings of clusters {cite('hasenbusch1993')}"
            )
        yield (
            "With Z(a, b) the partition function of a torus whose spins are twisted by an angle, "
            "or mirrored (M), across its two boundaries, the gap "
            "[Z(0, π/2) + Z(π, π/2) + Z(π, M)]/Z(0, M) "
            f"\N{MINUS SIGN} 1 vanishes there by the symmetry behind level spectroscopy "
            f"{cite('nomura1998', 'ueda2021')}. We measured it {' or '.join(ways)}, and fitted "
            f"L = {sizes} to {reduction.fit.law} at one temperature."
        )
        if estimate.tilts:
            yield (
                f"Those tori had the periods (L, t) and (\N{MINUS SIGN}t, L), with t = "
                f"{', '.join(map(str, estimate.tilts))}. Near φ = 22.5° the square lattice's "
                "correction in 1/L², which goes as cos 4φ, cancels."
            )
    else:
        isotropic = all(s.point.graph.isotropic for s in scan.points_of(series)[-1:])
        what = "helicity modulus Y" if isotropic else "root Y of the helicity tensor's determinant"
        if estimate.method == CorrelationRatioEstimator.method:
            what = "stiffness Y that the correlation length implies"
        yield (
            f"The {what} was fitted for L = {sizes} to Y/(wY₀) \N{MINUS SIGN} 1 = 1/(2l + ln l) "
            f"{cite('hasenbusch2005')}, with the universal jump Y₀ = {jump_name(estimate.jump)} "
            f"{cite('nelson1977')}, l = ln L + C and w the correction for winding sectors."
        )
        if isinstance(reduction.fit, EasyPlaneFit):
            yield (
                f"The anisotropy length \N{SCRIPT SMALL L} = {reduction.fit.anisotropy_length:.3g} "
                f"cells fixed C and the crossover from isotropic spins, as {LAW}. Those "
                "coefficients were calibrated on other easy-plane models."
            )
    yield (
        f"The fit has χ² = {estimate.chi_squared:.1f} for {estimate.degrees_of_freedom} "
        f"degree{'s' * (estimate.degrees_of_freedom != 1)} of freedom "
        f"(p = {estimate.p_value:.2f}), and gives T_KT = {found}."
    )
    sources = ["the terms that the law omits, which the fit treats as correlated errors"]
    sources += ["the shift between fits to different sizes"] * bool(estimate.shift_error)
    statistical, finite_size, interpolation = (
        format_error(error or 0, estimate)
        for error in (
            estimate.statistical_error,
            estimate.finite_size_error,
            estimate.interpolation_error,
        )
    )
    if (estimate.interpolation_error or 0) < _NEGLIGIBLE_FRACTION * estimate.value.error:
        interpolation = "a negligible part"
    yield (
        f"The error adds in quadrature {statistical} from statistics, "
        f"{finite_size} from {', and from '.join(sources)}, and "
        f"{interpolation} from interpolation."
    )
    for check in (check for check in estimate.checks if check.value):
        assert check.value is not None
        name = _METHODS.get(check.method, check.method)
        yield f"As a check, {name} gives {format_temperature(check.value, estimate)}."


def _describe_orders(estimate: SeriesResult) -> Iterator[str]:
    if labels := estimate.order_labels.values():
        yield f"We measured the orders that the symmetry allows: {join_phrases(labels)}."
    if not (peaks := estimate.susceptibility_peaks):
        return
    yield (
        "The susceptibility of an order parameter m of N sites is χ = N(⟨m²⟩ \N{MINUS SIGN} "
        "⟨|m|⟩²)/T."
    )
    for name, peak in {peak.observable: peak for peak in peaks}.items():
        label = estimate.susceptibilities[name]
        temperature = format_temperature(Value(peak.temperature, peak.error), estimate)
        subject = f"that of {label}" if label else "it"
        yield f"At L = {peak.torus}, {subject} peaks at T = {temperature}."


def _ratio_fits(
    scan: Scan, series: Series, estimate: SeriesResult, cite: References
) -> Iterator[str]:
    for transition in estimate.transitions:
        if not (fit := find_ratio_fit(scan.analyses[series], transition)):
            continue
        order = get_order_label(transition.order_parameter or "", estimate)
        sizes = join_phrases(curves.size for curves in fit.curves)
        if fit.binder_value:
            yield (
                f"For {order}, the Binder ratio {cite('binder1981')} and the correlation length "
                f"over L were each fitted for L = {sizes} to one value at one temperature, with "
                "corrections in powers of 1/L as correlated errors."
            )
        else:
            yield (
                f"For {order}, the Binder ratio {cite('binder1981')} at L = {fit.curves[-1].size} "
                "only bracketed the transition, and no crossing of sizes was fitted."
            )
        if fit.reported_gap and fit.binder_value:
            yield f"That gives T = {format_temperature(fit.binder_value, estimate)}, as a check."
        if fit.reported_gap:
            yield (
                "At the transition the partition functions under all twists of the broken group "
                "Z_q sum to q times the periodic one. Their ratios were measured from the windings "
                f"of clusters {cite('swendsen1987', 'hasenbusch1993')} for L = "
                f"{join_phrases(fit.sizes)}, and the sum's deviation was fitted to b/L³, with "
                "corrections as correlated errors."
            )
        yield (
            f"This gives the {transition.name} transition at "
            f"T = {format_temperature(transition.value, estimate)}, of whose error "
            f"{format_error(fit.statistical_error or 0, estimate)} is statistical."
        )
        if fit.exponent is None:
            continue
        verdict = f"consistent with the {KIND_LABELS[transition.kind]} universality class"
        if transition.kind is TransitionKind.UNCLASSIFIED:
            verdict = "which does not establish a universality class"
        slopes = "The slopes" if fit.binder_value else "The deviation's slopes"
        yield (
            f"{slopes} against temperature give the effective exponent "
            f"\N{GREEK SMALL LETTER NU} = {fit.exponent}, {verdict}."
        )


def _first_order(estimate: Estimate, cite: References) -> Iterator[str]:
    if peaks := estimate.energy_peaks:
        barriers = join_phrases(
            f"{Value(p.barrier, p.barrier_error)} at L = {p.size}" for p in peaks
        )
        yield (
            "The energy's distribution has two peaks, and the barrier between them grows with "
            f"size, as at a first-order transition {cite('lee1990')}: it is {barriers}."
        )
    if estimate.first_order:
        yield (
            "The temperatures at which they weigh the same, extrapolated in 1/N, give "
            f"T = {format_temperature(estimate.first_order, estimate)}."
        )


def _further_transitions(estimate: SeriesResult) -> Iterator[str]:
    """The flat fields, which the other sentences read, have only the hottest of each kind."""
    for transition in estimate.transitions:
        is_described = transition.name == LOCKING or transition.temperature in (
            estimate.temperature,
            estimate.first_order_temperature,
        )
        if transition.kind in (TransitionKind.KT, TransitionKind.FIRST_ORDER) and not is_described:
            yield (
                f"In the same way we find a {describe_kind(transition, estimate)} at "
                f"T = {format_temperature(transition.value, estimate)}."
            )


def _cautions(scan: Scan, series: Series, estimate: SeriesResult) -> Iterator[str]:
    # A reason or a note may end in advice to the user, which has no place in a paper.
    for subject, reason in [] if estimate.energy_peaks else list_missing(estimate):
        verb = "There is" if estimate.excludes_transition else "We give"
        yield f"{verb} no {subject}, as {get_first_sentence(reason)}."
    unresolved = (
        text.replace("No estimate", "We give no estimate") for text in estimate.unresolved
    )
    notes = [] if estimate.is_crossing else estimate.notes
    yield from (f"{get_first_sentence(text)}." for text in (*unresolved, *notes))
    if scan.min_size:
        yield f"Sizes below {scan.min_size} were left out by choice."
    if estimate.withheld:
        yield f"Points that failed their checks were left out: {len(estimate.withheld)} in all."
    if scan.is_partial(estimate):
        yield "The scan was not finished."
    used = (stored for stored in scan.list_all_points(series) if stored.trusted)
    seeds = sorted({file.seed for stored in used for file in stored.attempt.block_files})
    yield f"The random seed{'s were' if len(seeds) > 1 else ' was'} {join_phrases(seeds)}."
    runs = [run.versions for run in scan.record.runs]
    versions = (
        f"{name} {join_phrases(dict.fromkeys(run[name] for run in runs if name in run))}"
        for name in runs[-1]
    )
    yield f"Software: {', '.join(versions)}."
