"""The tutorial's commands, as its page gives them, lead to the table that it promises."""

import csv
import re
import shlex
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest

from lamina.cli import run
from tests.report.builders import decide, download

TEXT = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")


def review(page):
    """What the page asks of its reader: flag one patient, accept the rest, and save."""
    for _ in Path("scans").iterdir():
        if page.inner_text("#name").startswith("patient4"):
            decide(page, "f")
            page.keyboard.press("n")
        else:
            decide(page, "a")
    assert len(download(page, Path("masks/review.csv"))) == 12


def left_ventricle_ml(path):
    mask = nibabel.load(path)
    return np.count_nonzero(mask.get_fdata() == 3) * np.prod(mask.header.get_zooms()) / 1000


def table(name):
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_commands_lead_from_the_folder_to_the_table(tmp_path, monkeypatch, visit):
    monkeypatch.chdir(tmp_path)
    for line in "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)).splitlines():
        program, *words = shlex.split(re.sub(r"--minutes \d+", "--epochs 2", line))
        if program == "cd":
            monkeypatch.chdir(*words)
        elif program == "lamina":
            assert run(words) == 0, line
        else:
            subprocess.run(line, shell=True, check=True)
        if line.startswith("lamina report"):
            review(visit(Path("report.html").resolve()))

    hearts = {row["patient"]: row for row in table("volumes-heart.csv")}
    assert sorted(hearts) == [f"patient{n}" for n in range(1, 7)]
    for patient, row in hearts.items():
        folder = "answers" if patient == "patient4" else "masks"
        full, empty = (left_ventricle_ml(f"{folder}/{patient}_frame0{n}.nii.gz") for n in (1, 2))
        assert float(row["lv_edv_ml"]) == pytest.approx(full, abs=0.01)
        fraction = float(row["lv_ejection_fraction_percent"])
        assert fraction == pytest.approx(100 * (full - empty) / full, abs=0.01)
    assert hearts["patient4"]["cut_off"].lower() == "false"

    # Every file and column that the text names is there.
    named = set(re.findall(r"`([\w/-]+\.(?:csv|png|html|toml))`", TEXT))
    assert [name for name in named if not list(Path().glob(f"**/{name}"))] == []
    columns = {*hearts["patient4"], *table("test-agreement.csv")[0]}
    headings = re.findall(r"^\| `.*\|\n\| ---", TEXT, re.MULTILINE)
    shown = set(re.findall(r"`(\w+)`", "".join(headings)))
    assert "lv_edv_ml" in shown and shown | {"cut_off", "note"} <= columns
