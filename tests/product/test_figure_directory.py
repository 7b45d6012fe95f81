"""A directory of figures shows one result, and loses none of the user's files."""

import shutil

import pytest

from cansweep.common.errors import CansweepError
from cansweep.report.directory import MANIFEST, update_directory
from cansweep.scan.results.scan import Scan
from tests.processes import cansweep


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).write_bytes(data)


def test_report_removes_the_figures_of_an_earlier_estimate(small_scan, tmp_path):
    figures = tmp_path / "figures"
    command = ["report", shutil.copytree(small_scan, tmp_path / "scan"), "--figures", figures]
    assert cansweep(*command).returncode == 0 and (figures / "observables.pdf").exists()
    write_files(figures, {"roots.png": b"mine", "paper.tex": b"mine"})
    result = cansweep(*command, "--min-size", 6)  # leaves out every point
    assert result.returncode == 0 and not result.stderr, result.stderr
    assert set(read_files(figures)) == {"methods.txt", "references.bib", "roots.png", "paper.tex"}


def test_files_of_the_same_result_stay_and_edited_ones_are_backed_up(small_scan, tmp_path):
    scan, messages = Scan(small_scan), []
    update_directory(tmp_path, {"roots.pdf": b"1", "methods.txt": b"1"}, scan, messages.append)
    update_directory(tmp_path, {"cost.pdf": b"1"}, scan, messages.append)
    assert set(read_files(tmp_path)) == {"roots.pdf", "methods.txt", "cost.pdf"} and not messages
    write_files(tmp_path, {"methods.txt": b"edited"})
    update_directory(tmp_path, {"methods.txt": b"2"}, Scan(small_scan, 6), messages.append)
    assert read_files(tmp_path) == {"methods.txt": b"2", "replaced/methods.txt": b"edited"}
    assert len(messages) == 1 and "methods.txt" in messages[0]


@pytest.mark.parametrize(
    ("existing", "expected"),
    [
        (["references.bib", "roots.pdf"], ["replaced/references.bib", "roots.pdf"]),
        (
            ["helicity.pdf", "roots.pdf", "a.pdf"],
            ["replaced/helicity.pdf", "replaced/roots.pdf", "a.pdf"],
        ),
    ],
    ids=["the user's directory", "figures of 0.5.0"],
)
def test_without_a_manifest_nothing_is_deleted(small_scan, tmp_path, existing, expected):
    write_files(tmp_path, dict.fromkeys(existing, b"old"))
    files = {"helicity.pdf": b"new", "references.bib": b"new"}
    update_directory(tmp_path, files, Scan(small_scan), print)
    assert read_files(tmp_path) == files | dict.fromkeys(expected, b"old")


def test_a_file_in_place_of_the_directory_is_an_error(small_scan, tmp_path):
    (tmp_path / "figures").touch()
    with pytest.raises(CansweepError, match=r"cannot update .*figures: File exists"):
        update_directory(tmp_path / "figures", {}, Scan(small_scan), print)
