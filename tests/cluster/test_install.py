"""install.sh, with mocks of Python, pip, pyenv, uv and nvidia-smi, and what must agree with it."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.cluster.manifests import read_image_stages
from tests.processes import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
TORCH = {"cpu": "2.16.0+cpu", "cuda12": "2.14.1+cu126", "cuda13": "2.16.0"}
TORCH_INDEX_ROOT = "https://download.pytorch.org/whl"
SPECIAL_BUILDS = f"{TORCH['cpu']}, {TORCH['cuda12']}"
MOCK_PYTHON = """
case "$*" in
-c*) exec {python} -S -c "import sys
sys.version_info, sys.abiflags, sys.executable = {version_info}, '{abiflags}', '{path}'
$2" "$3" ;;
*venv*) mkdir -p .venv/bin && cp -n {path} .venv/bin/python ;;
*"pip list"*) printf '%s\\n' $INSTALLED ;;
*"pip index"*--index-url*) echo "Available versions: $TORCH_INDEX_VERSIONS" ;;
*"pip index"*) echo "Available versions: $DEFAULT_INDEX_VERSIONS" ;;
*) echo "$*" >> pip.log ;;
esac
"""


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_python(path, version):
    minor, abiflags = re.fullmatch(r"3\.(\d+)(t?)", version).groups()
    settings = {"version_info": (3, int(minor), 2), "abiflags": abiflags, "path": path}
    write_script(path, MOCK_PYTHON.format(python=sys.executable, **settings))


@pytest.fixture
def install(tmp_path):
    """Returns the script's result and its calls of pip. Mocks in tmp_path/bin are on PATH."""
    write_python(tmp_path / "bin/python3", "3.14")
    for name in ("python3.14", "pyenv", "uv"):
        write_script(tmp_path / "bin" / name, "exit 127")
    for name in ("install.sh", ".python-version"):
        shutil.copy(REPOSITORY / name, tmp_path)

    def run_script(*arguments, cards=None, system="Linux", **variables):
        query = f"printf '{cards}\\n'" if cards else "echo No devices were found; exit 6"
        write_script(tmp_path / "bin/nvidia-smi", query)
        write_script(tmp_path / "bin/uname", f"echo {system}")
        (log := tmp_path / "pip.log").write_text("")
        defaults = {
            "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
            "DEFAULT_INDEX_VERSIONS": TORCH["cuda13"],
            "TORCH_INDEX_VERSIONS": SPECIAL_BUILDS,
        }
        result = subprocess.run(
            [tmp_path / "install.sh", *arguments],
            env=defaults | variables,
            capture_output=True,
            text=True,
        )
        return result, log.read_text().splitlines()

    return run_script


def assert_installs(calls, build, extras):
    """pip keeps an installed torch that satisfies the requirement, so no other build may."""
    requirement, requested = re.search(r"(torch\S+) --editable \.\[?([\w,]*)", calls[-1]).groups()
    specifier = Requirement(requirement).specifier
    assert [name for name, version in TORCH.items() if version in specifier] == [build]
    assert requested == extras and set(extras.split(",")) <= {"", *PROJECT["optional-dependencies"]}
    if local := TORCH[build].partition("+")[2]:
        assert calls[-2].endswith(f"{requirement} --index-url {TORCH_INDEX_ROOT}/{local}")


@pytest.mark.parametrize(
    ("cards", "build"),
    [
        (None, "cpu"),
        ("580.65.06, 9.0", "cuda13"),  # H100
        ("590.48.01, 12.0", "cuda13"),
        ("550.54.15, 8.0", "cuda12"),  # A100 on a CUDA 12 driver
        ("580.65.06, 7.0", "cuda12"),  # V100
        ("580.65.06, 8.6\\n580.65.06, 7.0", "cuda12"),
        ("570.86.10, 10.0", "cpu"),  # too new for CUDA 12.6, on a driver too old for 13
        ("515.43.04, 8.0", "cpu"),
        ("580.65.06, [N/A]", "cpu"),
    ],
)
def test_without_a_choice_the_driver_and_cards_decide(install, cards, build):
    result, calls = install(cards=cards)
    assert result.returncode == 0, result.stderr
    assert_installs(calls, build, "" if build == "cpu" else build)
    assert f"Choosing the {build} build" in result.stdout and "[cpu|cuda12|cuda13]" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cards", "build", "extras"),
    [
        (["cuda13"], None, "cuda13", "cuda13"),  # on a login node
        (["cuda12", "dev"], None, "cuda12", "cuda12,dev"),
        (["cpu", "postgres"], "580.65.06, 9.0", "cpu", "postgres"),
        (["dev"], None, "cpu", "cuda13,dev"),  # without numba-cuda the kernels' tests would skip
        (["cuda"], None, "cpu", "cuda13"),
        (["cuda,dev"], "550.54.15, 8.0", "cuda12", "cuda12,dev"),
    ],
)
def test_a_choice_is_followed(install, arguments, cards, build, extras):
    assert_installs(install(*arguments, cards=cards)[1], build, extras)


def test_an_unavailable_cpu_build_falls_back_to_pypi_with_a_message(install):
    result, calls = install(TORCH_INDEX_VERSIONS="")
    assert calls == ["-m pip install --quiet torch===2.16.0 --editable ."]
    assert result.returncode == 0 and "Installing PyPI's torch instead" in result.stdout


def test_an_unavailable_cuda12_build_fails_before_anything_is_removed(install):
    result, calls = install("cuda12", TORCH_INDEX_VERSIONS="", INSTALLED="cuda-toolkit==13.2.2")
    assert result.returncode == 2 and "2.14.1+cu126 is not available" in result.stderr
    assert calls == []


def test_a_mirror_replaces_pytorchs_index(install):
    _, calls = install(DEFAULT_INDEX_VERSIONS=SPECIAL_BUILDS)
    assert calls == ["-m pip install --quiet torch==2.16.0+cpu --editable ."]
    _, calls = install(TORCH_INDEX_ROOT="file:///mirror")
    assert calls[0].endswith("torch==2.16.0+cpu --index-url file:///mirror/cpu")


@pytest.mark.parametrize("build", TORCH)
@pytest.mark.parametrize("major", [12, 13])
def test_only_the_other_cuda_versions_libraries_are_removed(install, build, major):
    _, calls = install(build, INSTALLED=f"numpy==2.4 nvidia-cublas==1.0 cuda-toolkit=={major}.2")
    removal = "-m pip uninstall --quiet --yes torch nvidia-cublas cuda-toolkit"
    assert (calls[0] == removal) == ((build == "cuda12") == (major == 13))


def test_a_mac_gets_pypis_torch_and_no_cuda_extra(install):
    _, calls = install("dev", system="Darwin")
    assert calls == ["-m pip install --quiet torch===2.16.0 --editable .[dev]"]


@pytest.mark.parametrize(
    ("arguments", "machine", "message"),
    [
        (["cuda11"], {}, "not a choice"),
        (["cpu", "cuda12"], {}, "choose one"),
        (["cuda13"], {"system": "Darwin"}, "Linux only"),
        ([], {"PYTHON": "python3.14"}, "PYTHON=python3.14 is not"),  # although python3 would do
    ],
)
def test_an_impossible_choice_installs_nothing(install, arguments, machine, message):
    result, calls = install(*arguments, **machine)
    assert result.returncode == 2 and message in result.stderr and calls == []


@pytest.mark.parametrize("version", ["3.13", "3.14", "3.15"])
def test_the_script_and_the_package_take_the_same_pythons(install, tmp_path, version):
    write_python(tmp_path / "bin/python3", version)
    allowed = f"{version}.2" in SpecifierSet(PROJECT["requires-python"])
    assert (install()[0].returncode == 0) == allowed == (version == "3.14")


@pytest.mark.parametrize("source", ["PATH", "pyenv", "uv", "PYTHON"])
def test_the_required_python_is_found_when_python3_is_newer(install, tmp_path, source):
    write_python(tmp_path / "bin/python3", "3.15")
    python = tmp_path / ("bin/python3.14" if source == "PATH" else "prefix/bin/python3")
    write_python(python, "3.14")
    if output := {"pyenv": tmp_path / "prefix", "uv": python}.get(source):
        write_script(tmp_path / "bin" / source, f"echo {output}")
    result, _ = install(PYTHON=str(python) if source == "PYTHON" else "")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / ".venv/bin/python").read_text() == python.read_text()


@pytest.mark.parametrize("version", ["3.15", "3.14t"])
def test_a_missing_python_is_explained_and_the_environment_kept(install, tmp_path, version):
    write_python(tmp_path / "bin/python3", version)
    write_python(tmp_path / ".venv/bin/python", "3.11")
    result, calls = install()
    assert result.returncode == 2 and "uv python install 3.14" in result.stderr and calls == []
    assert (tmp_path / ".venv/bin/python").exists()


@pytest.mark.parametrize("version", ["3.11", "3.14", None])
def test_only_another_interpreters_environment_is_replaced(install, tmp_path, version):
    python, package = tmp_path / ".venv/bin/python", tmp_path / ".venv/package"
    if version:
        write_python(python, version)
    else:  # its interpreter was uninstalled
        python.parent.mkdir(parents=True)
        python.symlink_to(tmp_path / "missing")
    package.touch()
    result, _ = install()
    assert result.returncode == 0 and "Replacing .venv" in result.stdout and not package.exists()
    package.touch()
    assert install()[0].returncode == 0 and package.exists()


@pytest.mark.parametrize("build", TORCH)
def test_each_image_has_the_scripts_python_and_torch(build):
    stage = read_image_stages()[build]
    assert f"FROM python:{(REPOSITORY / '.python-version').read_text().strip()}-slim" in stage
    assert re.search(r"torch==(\S+)", stage)[1] == TORCH[build]


def parse_bounds(requirements):
    return {each.name: each.specifier for each in map(Requirement, requirements)}


def test_what_the_kernels_build_on_is_bounded_and_admits_what_is_installed():
    bounds = parse_bounds(PROJECT["dependencies"])
    for name in ("torch", "numba", "llvmlite"):
        assert metadata.version(name) in bounds[name] and "99" not in bounds[name]
    assert all(version in bounds["torch"] for version in TORCH.values())


@pytest.mark.parametrize(
    ("build", "pinned_toolkit", "next_toolkit"),
    [("cuda12", "12.6.3", "12.8.0"), ("cuda13", "13.2.2", "13.3.0")],
)
def test_a_cuda_extra_admits_no_toolkit_newer_than_its_torch(build, pinned_toolkit, next_toolkit):
    """Otherwise pip backtracks through torch's releases, and downloads each."""
    bounds = parse_bounds(PROJECT["optional-dependencies"][build])
    assert TORCH[build] in bounds["torch"]
    assert pinned_toolkit in bounds["cuda-toolkit"] and next_toolkit not in bounds["cuda-toolkit"]
