"""What .ci/run must check: the README's test command, and that the source imports on 3.12."""

import re
import subprocess
import sys

import pytest

from tests.processes import REPOSITORY


def test_ci_installs_only_with_the_readmes_test_command():
    (command,) = re.findall(r"(?m)^ +(.*pytest.*)$", (REPOSITORY / "README.md").read_text())
    lines = (REPOSITORY / ".ci/run").read_text().splitlines()
    assert [line for line in lines if "install.sh" in line] == [f"{command} || exit"]


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        ("try:\n    pass\nexcept OSError, KeyError:\n    raise\n", "invalid-syntax"),
        ('TEMPLATE = t"{1}"\n', "invalid-syntax"),
        ("class Box[T = int]: ...\n", "invalid-syntax"),
        ("class Node:\n    def copy(self) -> Node: ...\n", "F821"),
        ("class Tree:\n    root: Node\nclass Node: ...\n", "F821"),
        ("def build() -> Node: ...\nclass Node: ...\n", "F821"),
        ('def build() -> "Node" | None: ...\nclass Node: ...\n', "TC010"),
        (
            "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from torch import Tensor\n"
            "def build() -> Tensor: ...\n",
            "TC004",
        ),
    ],
)
def test_ruff_rejects_source_that_python_312_cannot_import(source, rule):
    options = ["--output-format=concise", "--stdin-filename=cansweep/example.py"]
    result = subprocess.run(
        [sys.executable, "-m", "ruff", "check", *options],
        input=source,
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and rule in result.stdout, result.stdout
