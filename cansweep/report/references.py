"""The works that a methods paragraph cites, numbered in the order in which it does."""

import re
from functools import cache
from importlib.resources import files


@cache
def _entries() -> dict[str, str]:
    text = files("cansweep.report").joinpath("references.bib").read_text(encoding="utf-8")
    return {
        entry.partition("{")[2].partition(",")[0]: entry for entry in text.strip().split("\n\n")
    }


class References:
    """Call it with keys of references.bib, to cite them."""

    def __init__(self) -> None:
        self.cited: list[str] = []

    def __call__(self, *keys: str) -> str:
        self.cited += [key for key in keys if key not in self.cited]
        return f"[{', '.join(str(n) for n in sorted(self.cited.index(key) + 1 for key in keys))}]"

    @property
    def bibtex(self) -> str:
        return "".join(f"% [{n}]\n{_entries()[key]}\n\n" for n, key in enumerate(self.cited, 1))

    @property
    def lines(self) -> list[str]:
        """As a journal lists them."""
        lines = []
        for key in self.cited:
            fields = dict(
                re.findall(r"(author|journal|volume|pages|year) = \{(.*?)\}", _entries()[key])
            )
            names = (" ".join(name.split(", ")[::-1]) for name in fields["author"].split(" and "))
            place = f" {fields['volume']}, {fields['pages']}" if "volume" in fields else ""
            lines.append(f"{', '.join(names)}, {fields['journal']}{place} ({fields['year']}).")
        return lines
