"""Names for backups."""

import itertools
import os
from pathlib import Path


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, `path`-2, `path`-3 and so on that does not exist."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))
