"""What a config would compute, for `cansweep check`."""

import math
from typing import Any

from cansweep.analysis.prediction import predict_transitions
from cansweep.common.forecast import Forecast, describe_forecast
from cansweep.common.sequences import select_evenly
from cansweep.models.builtin import build_hamiltonian
from cansweep.models.geometry import Size
from cansweep.models.point import Point
from cansweep.models.settings import Model
from cansweep.sampling.registry import SAMPLERS
from cansweep.scan.config.cost import STARTUP_SECONDS
from cansweep.scan.config.expected_work import forecast_core_seconds
from cansweep.scan.config.loading import replace_rows
from cansweep.scan.config.model import ModelConfig
from cansweep.scan.config.refusals import explain_refusal
from cansweep.scan.config.rows import RowConfig
from cansweep.scan.config.schema import Config
from cansweep.scan.config.sizes import chain_bytes, get_required_multiple
from cansweep.scan.results.hamiltonians import describe_model, model_facts
from cansweep.scan.results.text import jump_name

_DRIVER_BYTES, _ACTOR_BYTES, _WORKING_BYTES = 0.9e9, 0.4e9, 0.4e9
_STARTUP = f"about {STARTUP_SECONDS:.0f} s to start, or 30 s if the kernels are not compiled yet"
_MOST_DESCRIBED = 3
_MAX_EXAMINED_ROWS = 50
_OBSERVABLE_LABELS = {"helicity": "the helicity", "energy": "the energy per site"}


def outline(config: Config) -> dict[str, Any]:
    """Return the document of `check --json`."""
    plan = _outline_table(config) if config.model.rows else _outline_models(config)
    return plan | {"config": config.model_dump(mode="json", exclude_none=True)}


def _outline_table(config: Config) -> dict[str, Any]:
    """Return the plan of some evenly spaced rows, with its counts scaled to the whole table.

    A ground state can take a second, so those of the other rows wait for the run.
    """
    rows = [first for first, *_ in config.model.rows_by_model.values()]
    sample = replace_rows(config, select_evenly(rows, _MAX_EXAMINED_ROWS))
    if not sample.series:  # the other rows may still fit
        sample = config
    skipped = sample.list_skipped_rows()
    plan, scale = _outline_models(sample), len(rows) / len(sample.model.models)
    return plan | {
        "series": list(config.series_by_label),
        "points": plan["points"] and round(scale * plan["points"]),
        "core_seconds": scale * plan["core_seconds"],
        "core_seconds_range": [scale * bound for bound in plan["core_seconds_range"]],
        "table": {"rows": len(config.model.rows or ()), "models": len(rows), "skipped": skipped},
    }


def _outline_models(config: Config) -> dict[str, Any]:
    series, first = config.series, Point.on(config.series[0], config.tori[0], 1.0)
    recipes = SAMPLERS[config.samplers_for(first)[0]].build_trial_configs(
        first, config.sampler_options, None
    )
    models = dict.fromkeys(each.model for each in series)
    forecast = forecast_core_seconds(config)
    chains = max(chain_bytes(s.hamiltonian, config.first_tori(s)[-1]) for s in series)
    return {
        "name": config.name,
        "refusal": explain_refusal(config.model),
        "models": [_collect_facts(config.model.get_section(model), model) for model in models],
        "sizes_chosen": config.sizes is None,
        "series": [each.label for each in series],
        "sizes": [torus if torus.size_y else torus.x for torus in config.tori],
        "size_multiple": math.lcm(*(get_required_multiple(each.hamiltonian) for each in series)),
        "jumps": list(dict.fromkeys(_jump(each.model) for each in series)),
        "betas": sorted({point.beta for point in config.points}),
        "searchable": any(predict_transitions(each.hamiltonian).is_searchable for each in series),
        "points": len(config.points) or None,
        "trials": [recipe.name for recipe in recipes],
        "helicity_error": max(config.helicity_error(each.model) for each in series),
        "bounded_observables": sorted({each.hamiltonian.bounded_observable for each in series}),
        "target_error": config.target_error,
        "time_limit": config.time_limit,
        "core_seconds": forecast.expected,
        "core_seconds_range": [forecast.low, forecast.high],
        "memory_bytes": {
            "driver": _DRIVER_BYTES + 0.35 * chains,  # their checkpoints pass through it
            "per_trial": _ACTOR_BYTES + max(chains, min(config.resources.memory, _WORKING_BYTES)),
        },
    }


def _collect_facts(section: ModelConfig, model: Model) -> dict[str, Any]:
    label = section.label if isinstance(section, RowConfig) else model.label
    return model_facts(model, section.dropped) | {"label": label}


def _jump(model: Model) -> str:
    prediction = predict_transitions(build_hamiltonian(model))
    if prediction.no_kt_reason:
        return f"none: {prediction.no_kt_reason}"
    names = (jump_name(prediction.universal_jump * n**2) for n in prediction.fractions)
    return " or ".join(names).replace("π", "pi")


def _describe_series(plan: dict[str, Any]) -> list[str]:
    if not (table := plan.get("table")):
        return [f"Series: {', '.join(plan['series'])}"]
    summary = f"Table: {table['rows']:,} rows, with {table['models']:,} distinct models."
    if (count := len(plan["models"]) + len(table["skipped"])) < table["models"]:
        summary += f" The sizes and the time below are estimated from {count} of them."
    return [summary, *(f"Skipped {label}: {reason}" for label, reason in table["skipped"].items())]


def _summarise_model(facts: dict[str, Any]) -> str:
    source = facts["dropped"] and facts["dropped"]["conversion"] and facts["dropped"]["program"]
    suffix = f" Converted from {source}: {facts['dropped']['conversion']}." if source else ""
    return f"Ground state of {facts['label']}: {facts['ground_state']}.{suffix}"


def describe_outline(plan: dict[str, Any]) -> str:
    models = [line for facts in plan["models"][:_MOST_DESCRIBED] for line in describe_model(facts)]
    if "table" in plan:
        models += map(_summarise_model, plan["models"][_MOST_DESCRIBED:])
    elif (more_models := len(plan["models"]) - _MOST_DESCRIBED) > 0:
        models.append(f"--json describes {more_models} more.")
    if plan["refusal"]:
        return "\n".join(models)
    betas = [f"{beta:.6g}" for beta in plan["betas"]]
    shown = betas if len(betas) <= 12 else [*betas[:3], "...", betas[-1]]
    multiple = plan["size_multiple"]
    fitting = f" (only multiples of {multiple} fit)" if multiple > 1 else ""
    fitting += ", and larger ones as the estimate needs" * plan["sizes_chosen"]
    missing_betas = "to be searched for" if plan["searchable"] else "none. Give temperatures"
    has_jump = "table" not in plan and not all(jump.startswith("none") for jump in plan["jumps"])
    bounded = " or ".join(_OBSERVABLE_LABELS[name] for name in plan["bounded_observables"])
    lines = [
        f"{plan['name']}: the config is valid.",
        *_describe_series(plan),
        *models,
        f"Sizes: {', '.join(str(Size.of(size)) for size in plan['sizes'])}{fitting}",
        *[f"Universal jump: {'; '.join(plan['jumps'])}"] * has_jump,
        f"Betas: {', '.join(shown)} ({plan['points']} points in all)"
        if betas
        else f"Betas: {missing_betas}",
        f"Trials at each point: {'; '.join(plan['trials'])}",
        f"Error of {bounded} at each point: at most {plan['helicity_error']:g}",
    ]
    if plan["target_error"]:
        lines.append(f"Target error on the estimate: {plan['target_error']}")
    if plan["time_limit"]:
        lines.append(f"Time limit: {plan['time_limit']:g} s")
    forecast = describe_forecast(Forecast(plan["core_seconds"], *plan["core_seconds_range"]))
    lines.append(f"Time: {forecast} of one core, after {_STARTUP}")
    driver, per_trial = (amount / 1e9 for amount in plan["memory_bytes"].values())
    lines.append(
        f"Memory: about {driver:.1f} GB, and up to {per_trial:.1f} GB for each CPU trial at a time"
    )
    return "\n".join(lines)
