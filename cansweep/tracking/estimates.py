"""Reading an estimate back from an MLflow store, without the scan folder."""

from pathlib import Path
from typing import Any

from cansweep.common.errors import CansweepError, UnknownScanError, UnreachableError
from cansweep.scan.store.root import scan_id
from cansweep.tracking.artifacts import read_estimate
from cansweep.tracking.client import SQLITE, connect
from cansweep.tracking.experiment import KEY_TAG, SCAN_TAG
from cansweep.tracking.runs import SUMMARY_KEY


def tracked_estimate(uri: str, scan: str | None) -> dict[str, Any]:
    """`scan` is an experiment's name or a submitted scan's id; a lone scan needs neither."""
    if uri.startswith(SQLITE) and not Path(uri.removeprefix(SQLITE)).is_file():
        raise CansweepError("that MLflow database does not exist")  # MLflow would create it
    try:
        client = connect(uri)
        ours = [
            each for each in client.search_experiments(max_results=10_000) if SCAN_TAG in each.tags
        ]
        matching = [each for each in ours if scan in (None, each.name, scan_id(each.name))]
        if len(matching) != 1:
            names = ", ".join(sorted(each.name for each in ours)) or "none"
            raise UnknownScanError(f"name one of the store's scans with --name. It has: {names}")
        runs = client.search_runs(
            [matching[0].experiment_id],
            f"tags.`{KEY_TAG}` = '{SUMMARY_KEY}' AND tags.kind = 'summary'",
        )
        if not runs:
            raise CansweepError("that scan has not written its summary yet")
        return read_estimate(client, runs[0].info.run_id)
    except CansweepError:
        raise
    except (
        Exception
    ) as error:  # MLflow, requests and SQLAlchemy each raise their own, quoting the URI
        raise UnreachableError(f"cannot read that MLflow store ({type(error).__name__})") from None
