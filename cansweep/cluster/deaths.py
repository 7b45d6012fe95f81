"""Finding out where a worker died, and why."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray._private import state, worker
from ray.exceptions import RayError

# Ray's words for any process that vanished, followed by a list of guesses.
_VANISHED = "Worker unexpectedly exits with a connection error"
_LOW_ON_MEMORY = "running low on memory"
_LOG_SECONDS = 10.0


def explain_death(message: str) -> tuple[str | None, str]:
    """From Ray's long message: the id of the worker's node, if it is known, and the cause."""
    if _LOW_ON_MEMORY in message:
        return None, "Ray killed a worker, as its node was running low on memory."
    cause = message.strip().splitlines()[-1].strip()  # after the ids, or a traceback's frames
    named = re.search(r"actor_id[:=] ?([0-9a-f]+)", message)
    if not named or not (actor := state.actors(named[1])):
        return None, cause
    node = actor["Address"]["NodeID"]
    if _VANISHED in cause:
        reading = ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node})(_cause_in_log)
        cause = "Its process vanished, and its node does not answer."
        with suppress(RayError):
            cause = ray.get(reading.remote(actor["Pid"]), timeout=_LOG_SECONDS)
    return node, cause


def _cause_in_log(process_id: int) -> str:
    """Runs on the dead worker's node. A crash leaves Python's last words there; SIGKILL, none."""
    node: Any = worker.global_worker.node
    logs = Path(node.get_logs_dir_path())
    text = "".join(
        file.read_text(errors="replace") for file in logs.glob(f"worker-*-{process_id}.err")
    )
    if crash := re.search(r"Fatal Python error: (.*)(?s:.*?)\n  (File .*)", text):
        return f"It crashed: {crash[1]}, {crash[2]}"
    # Ray's own marks in the log start with a colon.
    said = [line for line in text.splitlines() if line.strip() and not line.startswith(":")]
    last_words = f" Its last words: {said[-1]}" if said else ""
    return f"It was killed, as the kernel does when memory runs out, or it exited.{last_words}"
