"""Running a Ray head or worker that contacts nothing outside its cluster."""

import os
import site
import socket
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from cansweep.cluster.janitor import cleaned_up
from cansweep.cluster.refusals import explain_join_error, token_file
from cansweep.cluster.session import LOOPBACK_ONLY, QUIET
from cansweep.cluster.startup import (
    append_process_option,
    describe_startup_error,
    disable_client_server,
    extend_startup_timeouts,
    patch_raylet_startup,
)
from cansweep.common.allocation import WORKER_ENVIRONMENT, ray_start_options
from cansweep.common.errors import CansweepError
from cansweep.common.ports import require_free_port
from cansweep.common.proxies import bypassing
from cansweep.common.tokens import token_from
from cansweep.scan.store.folder import write_atomically
from cansweep.scan.store.root import ROOT_VARIABLE


def become_head(
    root: Path, node_ip: str | None, port: int, jobs_host: str, jobs_port: int, options: list[str]
) -> None:
    require_free_port("--port", node_ip or "127.0.0.1", port)
    _prepare_environment(node_ip, jobs_host, make_token=True)
    extend_startup_timeouts(starts_gcs=True)
    os.environ[ROOT_VARIABLE] = str(root)
    _configure_api_server(root / ".ray-home")
    ports = [f"--port={port}", f"--dashboard-host={jobs_host}", f"--dashboard-port={jobs_port}"]
    # `ray start --block` ends the node if any of its processes exits, even an unused one.
    given = {option.partition("=")[0] for option in options}
    if "--ray-client-server-port" not in given:
        hook = f"{disable_client_server.__module__}.{disable_client_server.__name__}"
        os.environ.setdefault("RAY_START_HOOK", hook)
    unused = [] if "--autoscaling-config" in given else ["--no-monitor"]
    try:
        _run_ray(node_ip, ["--head", *ports, *unused, *options])
    except Exception as error:
        raise CansweepError(f"cannot start the Ray head: {describe_startup_error(error)}") from None


def become_worker(head: str, node_ip: str, options: list[str]) -> None:
    _prepare_environment(node_ip, head, make_token=False)
    extend_startup_timeouts(starts_gcs=False)
    try:
        _run_ray(node_ip, [f"--address={head}", *options])
    except Exception as error:
        raise explain_join_error(error, head) from None


def _prepare_environment(node_ip: str | None, head: str, make_token: bool) -> None:
    """Ray reads it on import, and the node's jobs and trials inherit it."""
    if not os.environ.get("RAY_AUTH_TOKEN"):
        file = token_file()
        if not (make_token or file.exists()):
            raise CansweepError(f"no Ray token: copy the head's to {file}, or set RAY_AUTH_TOKEN")
        token_from(file)
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(file)
    os.environ.update(WORKER_ENVIRONMENT | dict(os.environ))  # the user's own settings win
    os.environ.update(QUIET, RAY_AUTH_MODE="token")
    os.environ.update(bypassing(head, node_ip or "", socket.gethostname()))
    # Jobs start with `python`, which must be this one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if node_ip is None:
        os.environ.update(LOOPBACK_ONLY)


def _configure_api_server(home: Path) -> None:
    """Serve the Jobs API alone, unless `--include-dashboard` asks for all modules or for none.

    The server asks cloud metadata addresses where it is, unless its home holds a certain file. Only
    that one process gets such a home. Jobs need the user's, for its credentials and packages.
    """
    from ray._private.node import Node

    write_atomically(home / "ray_bootstrap_config.yaml", b"{}")
    moved = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
    start = Node.start_api_server  # raises if a later Ray drops this private name

    def start_api_server(node: Node, include_dashboard: bool | None, **options: Any) -> None:
        if include_dashboard is False:
            return
        parameters: Any = node._ray_params
        require_free_port("--jobs-port", parameters.dashboard_host, parameters.dashboard_port)
        # JobHead finds its agent through NodeHead. An empty list loads all modules.
        modules = "" if include_dashboard else "JobHead,NodeHead"
        with (
            patch.dict(os.environ, moved),
            append_process_option("dashboard", f"--modules-to-load={modules}"),
        ):
            # By default Ray logs the failure, and runs a head that accepts no job.
            start(node, include_dashboard=True, **options | {"raise_on_failure": True})

    Node.start_api_server = start_api_server  # type: ignore[method-assign,assignment]


def _run_ray(node_ip: str | None, options: list[str]) -> None:
    """`ray start`, in this process, so that SIGTERM to it ends the node and nothing else."""
    from ray.scripts.scripts import cli

    # Any other Ray on the machine holds the agent's usual port, and without an agent no job starts.
    defaults = ["--dashboard-agent-listen-port=0", "--include-log-monitor=false"]
    defaults += ray_start_options()
    if node_ip is not None:
        defaults.append(f"--node-ip-address={node_ip}")
    is_ready = threading.Event()
    with ExitStack() as startup:
        # Ray leaves its agents running if it fails to start. Once started, it cleans up itself.
        startup.enter_context(cleaned_up(None, by_force=lambda: not is_ready.is_set()))

        def end_startup() -> None:
            is_ready.set()
            startup.close()

        with patch_raylet_startup(keep_given_ports=True, on_ready=end_startup):
            cli.main(["start", "--block", *defaults, *options], prog_name="ray")
