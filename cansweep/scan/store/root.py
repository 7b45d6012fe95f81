"""Where a cluster's head keeps submitted scans: one folder each, under an id made from the name."""

import hashlib
import os
import re
from pathlib import Path

from cansweep.common.errors import UnknownScanError

ROOT_VARIABLE = "CANSWEEP_ROOT"
FAILURE = ".failure.json"  # in a scan's folder, which may hold nothing else
ID_PATTERN = r"[a-z0-9-]{1,40}-[0-9a-f]{8}"


def default_root() -> Path:
    return Path(os.environ.get(ROOT_VARIABLE) or "~/cansweep-scans").expanduser().absolute()


def scan_id(name: str) -> str:
    """Readable, safe in a path or a command, and different for names that only look alike."""
    slug = re.sub("[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "scan"
    return f"{slug}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def is_scan_id(text: str) -> bool:
    return re.fullmatch(ID_PATTERN, text) is not None


def scan_path(root: Path, identity: str) -> Path:
    if not is_scan_id(identity):
        raise UnknownScanError("that is not a scan id; `cansweep list` shows them")
    return root / identity


def holds_scan(path: Path) -> bool:
    """Also one that has lost its scan.json or may not be read: reading it will say so."""
    try:
        return (path / "scan.json").exists() or (path / "points").exists()
    except PermissionError:
        return True


def stored_ids(root: Path) -> list[str]:
    paths = (path for path in root.glob("*") if is_scan_id(path.name))
    return sorted(path.name for path in paths if holds_scan(path) or (path / FAILURE).exists())
