"""MLflow's notes, in which cansweep rewrites its own part and keeps the user's text."""

import re

NOTE_TAG = "mlflow.note.content"
_MAX_NOTE_LENGTH = 8000  # MLflow truncates a run's tag beyond it
# The second alternative is the block as it was written before it had a marker.
_SUMMARY_BLOCK = re.compile(
    r"```cansweep\n.*?\n```|\A```\n(?=(?:(?!```).)*(?:T_KT|[Ee]stimate|Crossing)).*?\n```",
    re.DOTALL,
)
_SUMMARY_LINK = re.compile(r"^.* \(\[summary run\]\([^)]*\)\)", re.MULTILINE)


def merge_summary_note(note: str, text: str) -> str:
    """Return `note` with `text` in cansweep's block. `text` is shortened to make it fit."""
    user_text = _SUMMARY_BLOCK.sub("", note, count=1).strip()
    available = _MAX_NOTE_LENGTH - len(user_text) - len("```cansweep\n\n```\n\n")
    if available <= 0:
        return user_text
    return f"```cansweep\n{text[-available:]}\n```\n\n{user_text}".strip()


def merge_experiment_note(note: str, estimate: str, link: str) -> str:
    """Return `note` with `estimate` and `link` in cansweep's line."""
    user_text = _SUMMARY_LINK.sub("", note, count=1).strip()
    return f"{estimate[:2000]} ([summary run]({link}))\n\n{user_text}".strip()
