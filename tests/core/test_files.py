import errno
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lamina import LaminaError, LaminaWarning
from lamina.core import files
from lamina.core.files import unless_held, write_text


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        (OSError(errno.ENOSPC, "No space left"), LaminaError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_write_leaves_the_last_good_file_and_nothing_else(tmp_path, fault, seen):
    files.write_text(path := tmp_path / "new" / "a.txt", "good")
    with pytest.raises(seen), files.atomic(path) as scratch:
        scratch.write_text("half")
        raise fault
    assert [file.read_text() for file in path.parent.iterdir()] == ["good"]


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LaminaError, match=r"a\.txt could not be written"):
        files.write_text(tmp_path / "file" / "a.txt", "text")


def test_the_longest_name_that_a_disk_takes_can_be_written(tmp_path):
    path = tmp_path / ("é" * 124 + ".nii.gz")
    with files.atomic(path) as scratch:
        assert scratch.name.endswith(".nii.gz")
        scratch.write_text("whole")
    assert path.read_text() == "whole"


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    rows = [{"case": "=1+1", "value": -2.5}, {"case": "ü,b", "value": None}]
    files.write_csv(tmp_path / "a.csv", ["case", "value"], rows)
    assert (tmp_path / "a.csv").read_bytes().decode() == 'case,value\r\n\'=1+1,-2.5\r\n"ü,b",\r\n'


@given(st.text("'=+-@\t\r a1", max_size=5))
def test_a_cell_never_opens_a_formula_and_comes_back_unchanged(text):
    cell = files.as_cell(text)
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert files.from_cell(cell) == text


def test_json_holds_no_nan(tmp_path):
    with pytest.raises(ValueError, match="JSON"):
        files.write_json(tmp_path / "a.json", {"dice": float("nan")})
    assert not list(tmp_path.iterdir())


@pytest.fixture
def held(monkeypatch):
    """As on Windows: replacing a file fails as long as `held` lists a reason."""
    reasons, replace = [], os.replace

    def as_on_windows(source, target):
        if reasons:
            raise reasons.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    return reasons


def test_a_virus_scanner_that_holds_a_file_for_a_moment_is_waited_for(tmp_path, held):
    held += [PermissionError(errno.EACCES, "Access is denied"), OSError(errno.EBUSY, "Busy")]
    write_text(tmp_path / "a.csv", "new")
    assert (tmp_path / "a.csv").read_text() == "new"


def test_a_file_that_is_open_in_excel_is_named_and_kept(tmp_path, held):
    (path := tmp_path / "a.csv").write_text("old")
    held += [PermissionError(errno.EACCES, "Access is denied")] * 99
    with pytest.raises(LaminaError, match=r"a\.csv is open in another program"):
        write_text(path, "new")
    with pytest.warns(LaminaWarning, match="out of date"), unless_held():
        write_text(path, "new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.csv", "old")]
