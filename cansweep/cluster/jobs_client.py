"""Ray's client for the Jobs API, which as it comes waits for ever for a head that has frozen."""

import asyncio
from collections.abc import Callable
from typing import Any

import ray
from ray.job_submission import JobSubmissionClient

ANSWER_SECONDS = 20.0  # the head itself may wait ten for its agent


class JobsClient(JobSubmissionClient):
    @property
    def ray_versions(self) -> tuple[str, str]:
        """The head's and ours."""
        return str(self._server_ray_version), ray.__version__

    async def follow_logs(self, job: str, write: Callable[[str], object]) -> None:
        """A scan can be silent for hours, so meanwhile the head is asked whether it is there."""

        async def copy() -> None:
            async for text in self.tail_job_logs(job):
                write(text)

        copying = asyncio.create_task(copy())
        while not copying.done():
            await asyncio.to_thread(self.get_job_status, job)
            await asyncio.wait([copying], timeout=ANSWER_SECONDS / 2)
        copying.result()

    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        """Every other call goes through here, and Ray has no public way to give it a time-out."""
        return super()._do_request(method, endpoint, timeout=ANSWER_SECONDS, **options)
