"""The manual's examples, run as they stand."""

import re
import shutil
import sys

import pytest
import typer
from ruamel.yaml import YAML

from cansweep.cli.app import app
from cansweep.scan.config.loading import _known_keys, load_config, validate_config
from cansweep.scan.config.schema import Config
from cansweep.scan.driver.inline import run_inline
from cansweep.scan.results.text import describe_kt
from tests.exchange_files import honeycomb_file
from tests.processes import REPOSITORY, cansweep, started

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def test_the_first_scan_and_the_python_page_run(quick_scan, tmp_path):
    # The starter config has the quick scan's points, so only the extension is computed anew.
    shutil.copytree(quick_scan[0], tmp_path / "scans/first")
    lines = "".join(blocks(REPOSITORY / "docs/first-scan.md", "sh")).splitlines()
    shell = "\n".join(line for line in lines if not line.startswith("cansweep ui"))  # it never ends
    shell = shell.replace("12, 16]", "12, 5]")  # a quicker extension
    shell = shell.replace("--size 8 --seconds 1", "--size 4 --seconds 0")
    python = "".join(blocks(REPOSITORY / "docs/python.md", "python"))
    for command in (["sh", "-ec", shell], [sys.executable, "-c", python]):
        with started(*command, cwd=tmp_path) as process:
            assert process.wait(500) == 0 and "T_KT = 0.89" in process.output()[0], process.output()
    assert (tmp_path / "figures/helicity.pdf").exists()


def test_the_own_model_page_runs_on_a_small_lattice(tmp_path):
    page = REPOSITORY / "docs/own-model.md"
    (tmp_path / "steep.py").write_text(*blocks(page, "python"))
    (tmp_path / "steep.yaml").write_text(*blocks(page, "yaml"))
    config = load_config(tmp_path / "steep.yaml", ["sizes=4", "training.steps=32"])
    text = describe_kt(run_inline(config, tmp_path / "scan").result())
    assert "parameter_power = 2: Crossing at L=4" in text


def test_the_magnets_page_is_checked_as_it_says(tmp_path):
    (tmp_path / "exchange.out").write_text(honeycomb_file((2.0, 0.2, -0.1)))
    (tmp_path / "magnet.yaml").write_text(*blocks(REPOSITORY / "docs/magnets.md", "yaml"))
    result = cansweep("check", tmp_path / "magnet.yaml")
    assert result.returncode == 0 and "Expected: a KT transition" in result.stdout, result


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_configs_and_links_exist(page):
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(
        r"(?m)\bcansweep ([a-z]+)([^#|>\n]*)", "".join(blocks(page, "sh"))
    ):
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert set(re.findall(r" (--[\w-]+)", rest)) <= known | {"--num-cpus", "--num-gpus"}
    for text in blocks(page, "yaml"):
        config = validate_config(YAML().load(text))
        assert config.sizes or config.target_error
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_config_key_is_documented():
    page = "".join(each.read_text() for each in PAGES if re.search("config|model", each.name))
    assert [
        key for key in _known_keys(Config, "") if not re.search(rf"\b{key.split('.')[-1]}\b", page)
    ] == []
