"""MLflow's own web interface on a scan's embedded store."""

import http.client
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cansweep.common.errors import CansweepError
from cansweep.common.ports import require_free_port
from cansweep.common.proxies import bypassing
from cansweep.scan.results.scan import Scan
from cansweep.tracking.client import QUIET, SchemaError, require_mlflow
from cansweep.tracking.embedded import (
    DATABASE,
    EMBEDDED_URI,
    embedded_store,
    is_damaged,
    upgrade_store,
)
from cansweep.tracking.follower import mirrored

_NO_EXTRAS = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


def serve_ui(scan: Scan, port: int, notify: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM."""
    require_mlflow()
    require_free_port("--port", "127.0.0.1", port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = scan.folder.path
    with _select_store(folder, notify) as store:
        a_run_keeps_it = scan.running and store == embedded_store(folder)
        if not a_run_keeps_it:
            with mirrored(folder, None, notify, hurry=lambda: False, store=store):
                notify("Bringing MLflow up to date.")
        if not (store / DATABASE).exists():
            raise CansweepError(
                "this scan has no embedded MLflow store yet; it is starting, or "
                "writes to a tracking server"
            )
        # The scan's experiment is the first one made in its store, after MLflow's own default.
        page = "#/experiments/1/runs?workflowType=machine_learning"
        notify("Starting MLflow.")
        ready = f"MLflow is at http://127.0.0.1:{port}/{page} (Ctrl-C ends it)."
        _serve(store, port, lambda: notify(ready))


@contextmanager
def _select_store(folder: Path, notify: Callable[[str], None]) -> Iterator[Path]:
    store = embedded_store(folder)
    paths = [path for path in (folder, store, store / DATABASE) if path.exists()]
    if not all(os.access(path, os.W_OK) for path in paths):
        notify("The folder is read-only, so MLflow shows a temporary copy.")
    elif _prepare_schema(store, notify):
        yield store
        return
    with tempfile.TemporaryDirectory(prefix="cansweep-", ignore_cleanup_errors=True) as scratch:
        yield embedded_store(Path(scratch))


def _prepare_schema(store: Path, notify: Callable[[str], None]) -> bool:
    """Return whether the server may open `store`. It would migrate an older schema in place."""
    if not (store / DATABASE).exists() or is_damaged(store):  # the copier then builds a new one
        return True
    try:
        for message in upgrade_store(store):
            notify(message)
    except (SchemaError, sqlite3.OperationalError) as error:
        notify(f"MLflow shows a temporary copy, without your notes and runs: {error}.")
        return False
    return True


def _answers(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _serve(store: Path, port: int, when_ready: Callable[[], None]) -> None:
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", EMBEDDED_URI]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--no-serve-artifacts", "--default-artifact-root", "artifacts"]
    command += ["--uvicorn-opts", "--log-level warning"]
    log = store / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command,
            cwd=store,
            env=os.environ | QUIET | _NO_EXTRAS | bypassing(),
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as server,
    ):
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                when_ready()
            status = server.wait()
            ending = log.read_text(errors="replace")[-1500:]
            raise CansweepError(f"MLflow's server ended with status {status}:\n{ending}")
        except KeyboardInterrupt:
            pass
        finally:
            with suppress(ProcessLookupError):  # the group made for it above, with its worker
                os.killpg(server.pid, signal.SIGTERM)
