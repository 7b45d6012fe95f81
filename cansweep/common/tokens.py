"""Secrets kept in a file that only their owner can read."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from cansweep.common.errors import CansweepError


def token_from(file: Path) -> str:
    """The file's token; a random one is put there first if the file does not exist."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with (
            suppress(FileExistsError),
            open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as new,
        ):
            new.write(secrets.token_hex(32))
        return file.read_text().strip()
    except OSError as error:
        raise CansweepError(f"cannot use the token file {file}: {error.strerror}") from None
