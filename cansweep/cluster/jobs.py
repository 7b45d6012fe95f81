"""Scans on a cluster, through the Ray Jobs API."""

import asyncio
import json
import logging
import os
import shlex
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cansweep
from cansweep.cluster.refusals import other_versions, refusal
from cansweep.cluster.session import QUIET
from cansweep.common.errors import BusyError, CansweepError, UnknownScanError, UnreachableError
from cansweep.common.proxies import bypassing
from cansweep.scan.config.schema import Config
from cansweep.scan.results.submitted import CANCEL_SIGNAL, Job
from cansweep.scan.store.root import scan_id

CONFIG_PACKAGE, CONFIG_FILE = "cansweep_job_config", "config.json"
ANSWER_MARK = "cansweep-answer:"
_ID_KEY, _NAME_KEY, _NUMBER_KEY = "cansweep_id", "cansweep_name", "cansweep_number"
_QUERY_SECONDS = 120
# Ray sends SIGKILL after the wait time, and its default of three seconds is short on a busy head.
_STOP_VARIABLES = {"RAY_JOB_STOP_SIGNAL": CANCEL_SIGNAL, "RAY_JOB_STOP_WAIT_TIME_S": "30"}


@contextmanager
def _write_config_package(config: Config) -> Iterator[Path]:
    """Yield a temporary package that holds `config`, for Ray to upload with the job.

    An argument or an environment variable holds at most 128 KB, which many bonds exceed.
    """
    with tempfile.TemporaryDirectory() as directory:
        package = Path(directory, CONFIG_PACKAGE)
        package.mkdir()
        (package / "__init__.py").touch()
        (package / CONFIG_FILE).write_bytes(config.model_dump_json(exclude_none=True).encode())
        yield package


class Cluster:
    """Ray's token comes from RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token."""

    def __init__(self, address: str) -> None:
        if not address.startswith(("http://", "https://")):
            raise CansweepError(
                "--address: expected the head's Jobs URL, such as http://127.0.0.1:8265"
            )
        self.address = address.rstrip("/")
        os.environ.update(QUIET | bypassing(self.address), RAY_AUTH_MODE="token")
        # Ray prefers these to its argument.
        for overriding in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            os.environ.pop(overriding, None)
        from cansweep.cluster.jobs_client import JobsClient  # Ray reads those settings on import

        for name in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        with self._talking():
            self._client = JobsClient(self.address)

    def submit(self, config: Config) -> str:
        """Start the scan of this name, or resume it. Returns its id."""
        identity = scan_id(config.name)
        busy = BusyError(
            f"{identity} is already running; cancel it first, or give this scan another name"
        )
        latest = self.jobs().get(identity)
        if latest and latest["active"]:
            raise busy
        # Two who submit at once arrive at the same number, and Ray accepts a job's id only once.
        number = latest["number"] + 1 if latest else 1
        metadata = {_ID_KEY: identity, _NAME_KEY: config.name, _NUMBER_KEY: str(number)}
        with _write_config_package(config) as package, self._talking():
            try:
                self._start(
                    f"{identity}-{number}", ["run", identity], _STOP_VARIABLES, metadata, [package]
                )
            except RuntimeError as error:
                raise busy if "already exists" in str(error) else error from None
        return identity

    def jobs(self) -> dict[str, Job]:
        """Each scan's latest job.

        A head forgets its jobs when it restarts, though not its scans.
        """
        with self._talking():
            ours = [job for job in self._client.list_jobs() if _ID_KEY in (job.metadata or {})]
        latest: dict[str, Job] = {}
        for job in sorted(
            ours, key=lambda job: (not job.status.is_terminal(), job.start_time or 0)
        ):
            metadata = job.metadata or {}
            earlier = latest.get(metadata[_ID_KEY], {"number": 0})
            latest[metadata[_ID_KEY]] = {
                "job": job.submission_id,
                "name": metadata[_NAME_KEY],
                "number": max(earlier["number"], int(metadata.get(_NUMBER_KEY, 0))),
                "status": str(job.status.value).lower(),
                "message": (job.message or "").strip()[-300:],
                "exit_code": job.driver_exit_code,
                "started": (job.start_time or 0) / 1000,
                "active": not job.status.is_terminal(),
            }
        return latest

    def active(self) -> list[str]:
        return [identity for identity, job in self.jobs().items() if job["active"]]

    def cancel(self, identity: str) -> bool:
        """Returns whether it was running. What it has stored stays."""
        job = self._job_of(identity)
        was_running = False

        def request_stop() -> None:
            # Ray ignores the request until it has created a new job's supervisor.
            nonlocal was_running
            was_running = was_running or bool(self._client.stop_job(job))

        self._wait_for_job(job, request_stop)
        return was_running

    def logs(self, identity: str, write: Callable[[str], object], follow: bool) -> None:
        job = self._job_of(identity)

        with self._talking():
            if follow:
                asyncio.run(self._client.follow_logs(job, write))
            else:
                write(self._client.get_job_logs(job))

    def ask(self, *question: str) -> Any:
        """Read the head's folders through a short job: the Jobs API has no other way to them."""
        with self._talking():
            job = self._start(f"{question[0]}-{uuid.uuid4().hex[:12]}", list(question), {}, {})
        self._wait_for_job(job)
        with self._talking():
            log = self._client.get_job_logs(job)
            self._client.delete_job(job)
        if ANSWER_MARK not in log:
            raise CansweepError(
                "the head could not run cansweep; are its dependencies "
                f"installed there?\n{log[-1500:]}"
            )
        answer = json.loads(log.rpartition(ANSWER_MARK)[2].splitlines()[0])
        if "error" in answer:
            raise (UnknownScanError if answer["unknown"] else CansweepError)(answer["error"])
        return answer["result"]

    def _start(
        self,
        name: str,
        arguments: list[str],
        variables: dict[str, str],
        metadata: dict[str, str],
        packages: Sequence[Path] = (),
    ) -> str:
        # A job runs this code on the head's Ray, and relies on private parts of it.
        theirs, ours = self._client.ray_versions
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise other_versions(self.address, f"Ray {theirs}", f"Ray {ours}")
        return self._client.submit_job(
            # `exec`, so that Ray's signal waits for the scan and not for a shell.
            entrypoint=shlex.join(["exec", "python", "-P", "-m", "cansweep.cli.job", *arguments]),
            submission_id=f"cansweep-{name}",
            runtime_env={
                "py_modules": [str(path) for path in (Path(cansweep.__file__).parent, *packages)],
                "excludes": ["__pycache__"],
                "env_vars": variables,
            },
            metadata=metadata,
        )

    def _wait_for_job(self, job: str, on_poll: Callable[[], None] = lambda: None) -> None:
        deadline = time.monotonic() + _QUERY_SECONDS
        with self._talking():
            while not self._client.get_job_status(job).is_terminal():
                if time.monotonic() > deadline:
                    raise UnreachableError(f"the cluster at {self.address} did not answer in time")
                on_poll()
                time.sleep(0.2)

    def _job_of(self, identity: str) -> str:
        if job := self.jobs().get(identity):
            return job["job"]
        raise UnknownScanError("this cluster has run no job for that scan since it started")

    @contextmanager
    def _talking(self) -> Iterator[None]:
        from aiohttp import ClientError

        try:
            yield
        except (OSError, ClientError) as error:  # Ray's errors about tokens are among them
            silent = UnreachableError(f"no Ray cluster answers at {self.address}")
            raise refusal(error, self.address) or silent from None
        except RuntimeError as error:
            raise UnreachableError(
                f"the cluster at {self.address} refused: {str(error)[-500:]}"
            ) from None
