"""All that knows an earlier stored format. docs/format.md describes the current one.

It works on plain documents and arrays, so that a checkpoint loads without the scan's layer.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cansweep.common.arrays import Floats

MISWIRED_REASON = (
    "cansweep 0.2.0 measured these points with every other horizontal bond weakened too. Run the "
    "scan again for the model that the config describes."
)
_MAX_SCATTER = 2.6  # a variance ratio that 32 chains exceed by chance once in 200,000 times
_MAX_SIGMAS = 4.5


def migrate_config(document: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the config `document` of format `version`, with that format's defaults spelled out."""
    if version < 4:
        # `auto` was the network, and only networks gave boundaries. At first nothing did.
        uses_chains = document.get("sampler") == "chain"
        document = {"estimator": "helicity"} | document
        document |= {"estimator": "helicity"} if uses_chains else {"sampler": "network"}
    return {"tilt": False} | document if version < 5 else document


def migrate_point(fields: Any) -> Any:
    """Return a point's stored `fields` with today's meaning. Anything but a dict is unchanged."""
    if not isinstance(fields, dict):
        return fields
    series, model = fields["series"], fields["series"]["model"]
    return fields | {"series": series | {"model": {"miswired": was_miswired(model)} | model}}


def was_miswired(model: Mapping[str, Any]) -> bool:
    """Return whether format 2 gave the settings `model` another Hamiltonian than they have now."""
    return model["lattice"] == "kagome" and model.get("anisotropy", 1) != 1


def migrate_boundary_names(names: Sequence[str], stored_count: int) -> list[str]:
    """Return the boundary conditions of a checkpoint that has chains under `stored_count` of them.

    `names` are those that a new point would have. Format 4 also sampled (pi, M) for each (pi, 0),
    and such a point continues with the columns that it has.
    """
    if stored_count <= len(names):
        return list(names)
    return [
        added
        for name in names
        for added in dict.fromkeys([name, name.replace("half_0", "half_mirror")])
    ]


def has_time_blocks(blocks: Mapping[str, Floats]) -> bool:
    """Return whether the chains' `blocks` are of format 3, where each follows all the chains."""
    return "planned" not in blocks


def check_time_blocks(blocks: Mapping[str, Floats]) -> str | None:
    """Return why such `blocks` are not trusted, if the chains' means scatter beyond their noise.

    See Gelman and Rubin (1992).
    """
    for name in ("energy", "helicity", "order"):
        by_chain = blocks[f"chain_{name}"]
        means, variance = by_chain.sum(0), by_chain.var(1, ddof=1).sum()
        if not means.var(ddof=1) <= _MAX_SCATTER * variance:
            return f"the chains' {name} scatters more than their noise"
        hot, cold = np.split(means, 2)
        if abs(hot.mean() - cold.mean()) > _MAX_SIGMAS * math.sqrt(2 * variance / len(hot)):
            return f"chains started hot and cold disagree on the {name}"
    return None
