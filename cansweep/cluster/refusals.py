"""Why a cluster would not let a process in, in words that say what to do."""

import os
import re
from pathlib import Path

from cansweep.cluster.startup import describe_startup_error
from cansweep.common.errors import CansweepError, UnreachableError

_VERSIONS = re.compile(r"Ray: (\S+)\s+Python: (\S+)")  # the cluster's, and then this process's
_NO_TOKEN_ON_ONE_SIDE = "the cluster has token authentication disabled"


def token_file() -> Path:
    """Where Ray looks if RAY_AUTH_TOKEN is not set."""
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    return Path(named or "~/.ray/auth_token").expanduser().absolute()


def refusal(error: Exception, address: str) -> CansweepError | None:
    """Explains an error of `ray.init`, `ray start` or the Jobs API. None if it is no refusal."""
    from ray.exceptions import AuthenticationError

    if isinstance(error, AuthenticationError):
        return UnreachableError(f"the cluster at {address} {_token_trouble(str(error.message))}")
    match _VERSIONS.findall(str(error)):
        case [(their_ray, their_python), (our_ray, our_python)]:
            return other_versions(
                address,
                theirs=f"Ray {their_ray} on Python {their_python}",
                ours=f"Ray {our_ray} on Python {our_python}",
            )
    return None


def explain_join_error(error: Exception, address: str) -> CansweepError:
    """For any error of `ray.init` or `ray start` while joining the cluster at `address`."""
    return refusal(error, address) or UnreachableError(
        f"cannot join the Ray cluster at {address}: {describe_startup_error(error)}"
    )


def other_versions(address: str, theirs: str, ours: str) -> CansweepError:
    return UnreachableError(
        f"the cluster at {address} runs {theirs}, but this is {ours}; install the same on both"
    )


def _token_trouble(message: str) -> str:
    has_token = bool(os.environ.get("RAY_AUTH_TOKEN")) or token_file().exists()
    without = "start its head with `cansweep head`, or with RAY_AUTH_MODE=token"
    remedy = f"set RAY_AUTH_TOKEN to the head's, or copy the head's to {token_file()}"
    if not has_token:
        return f"needs its token: {remedy}. If it has none, {without}"
    # Ray has one message for a client without a token and for a cluster without one.
    if _NO_TOKEN_ON_ONE_SIDE in message:
        return f"runs without tokens, so anyone can run code on it. cansweep needs them: {without}"
    return f"needs its token, and this one is another: {remedy}"
