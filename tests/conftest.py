"""Imports stay inside fixtures, so that the GPU tests need neither ray nor pydantic."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to the same worker."""
    for item in items:
        if shared := {"quick_scan", "cluster", "stack", "teacher", "small_scan"} & set(
            item.fixturenames
        ):
            item.add_marker(pytest.mark.xdist_group(min(shared)))


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    import torch

    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _restore_subnormals():
    """`prepare_process` flushes subnormal floats to zero, which Hypothesis rejects."""
    import torch

    torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def quick_scan(tmp_path_factory):
    """configs/quick.yaml, run as a user would, with every connection traced."""
    from tests.processes import REPOSITORY, traced

    folder = tmp_path_factory.mktemp("quick") / "my scan ?50%"
    result, addresses = traced("run", REPOSITORY / "configs/quick.yaml", "--out", folder)
    assert result.returncode == 0, result.stderr
    return folder, result, addresses


@pytest.fixture(scope="session")
def small_scan(tmp_path_factory):
    """Two measured points at L=4. Copy it before changing it."""
    from tests.scans import run_here

    return run_here(tmp_path_factory.mktemp("small") / "scan", betas=[0.9, 1.0]).folder.path


@pytest.fixture(scope="module")
def browser():
    from tests.browser import launched

    yield from launched()
