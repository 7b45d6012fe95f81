"""Small scans for tests."""

import json

from cansweep.scan.config.loading import validate_config
from cansweep.scan.driver.inline import run_inline

SMALL = {"sizes": 4, "betas": 1.0, "training": {"steps": 24, "learning_rate": 1e-2}}
ONE_TRIAL = {"resources": {"max_trials": 1}}  # each further worker loads torch


def small_config(**changes):
    return validate_config(SMALL | changes)


def run_here(folder, **changes):
    return run_inline(small_config(**changes), folder)


def write_config(folder, **changes):
    path = folder / "config.yaml"
    path.write_text(json.dumps(SMALL | changes))
    return path


def block_files(folder):
    return {
        file.relative_to(folder): file.read_bytes() for file in folder.glob("points/*/*/blocks-*")
    }


def assert_whole(scan):
    """Every point is trusted, and no block appears twice."""
    assert [row["status"] for row in scan.rows()] == ["ok"] * len(scan.config.points)
    for stored in scan.stored.values():
        weights = stored.load_measurement().blocks["weight"]
        assert len(set(weights)) == len(weights)
