"""The files in `examples/` run as they are, on phantoms."""

import csv
import runpy
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from lamina.cli import run

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")]


def test_a_monai_network_trains_in_a_study_beside_the_u_net(phantoms, tmp_path, capsys):
    (config := tmp_path / "brief.toml").write_text("patch = [32, 32]\nlearning_rate = 0.01")
    study = ["study", EXAMPLES / "monai_study.toml", "--data", phantoms, "--out", tmp_path / "out"]
    assert run(list(map(str, [*study, "--epochs", 8, "--seeds", 0, "--config", config]))) == 0
    with (tmp_path / "out/results.csv").open() as table:
        rows = {row["folders"]: row for row in csv.DictReader(table)}
    assert list(rows) == ["lamina-u-net_seed-0", "monai-u-net_seed-0"]
    assert all(float(row["dice_left ventricle"]) > 0.6 for row in rows.values())
    assert "HD95 by structure (mm)" in capsys.readouterr().out


def test_merit_learns_in_a_monai_loop(phantoms, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(phantoms), "5"])
    runpy.run_path(str(EXAMPLES / "merit_in_monai.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.5


def test_the_notebook_goes_from_scans_to_a_table_and_a_figure(tmp_path):
    notebook = nbformat.read(EXAMPLES / "scans_to_table.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output["data"] for output in outputs if "data" in output]
    assert any("\rTraining" in output.get("text", "") for output in outputs)
    assert any("ejection" in each.get("text/html", "") for each in shown)
    assert "image/png" in shown[-1]
