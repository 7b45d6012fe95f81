"""The package, installed outside the checkout, with this environment's dependencies."""

import shutil
import subprocess
import sys

import pytest

from cansweep.scan.results.scan import Scan
from tests import reference
from tests.processes import REPOSITORY, cansweep

pytestmark = pytest.mark.deployment


def run_pip(command, *arguments):
    options = ["--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", command, *options, *arguments], check=True)


def build_wheel(directory):
    run_pip("wheel", "--wheel-dir", directory, REPOSITORY)
    return next(directory.glob("*.whl"))


def get_git_url(_directory):
    """pip installs the last commit, without uncommitted changes."""
    if not (REPOSITORY / ".git").exists():
        pytest.skip("the checkout is not a git repository")
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("get_source", [build_wheel, get_git_url])
def test_the_installed_package_runs_the_readmes_scan(tmp_path, get_source):
    site_packages = tmp_path / "site-packages"
    run_pip("install", "--no-compile", "--target", site_packages, get_source(tmp_path))
    outside = {"cwd": tmp_path, "PYTHONPATH": site_packages, "PYTHONDONTWRITEBYTECODE": ""}
    assert cansweep("init", **outside).returncode == 0 and (tmp_path / "scan.yaml").exists()
    config = shutil.copy(REPOSITORY / "configs/quick.yaml", tmp_path)
    result = cansweep("run", config, "--out", "scan", **outside)
    assert result.returncode == 0, result.stderr
    estimate = Scan(tmp_path / "scan").kt()
    assert abs(estimate["temperature"] - reference.T_KT) < 3 * estimate["error"] < 1.5e-3
    # Only a worker imports this module, and so compiles it.
    compiled = list(site_packages.rglob("execution.*.pyc"))
    assert compiled, "the workers did not use the installed copy"
