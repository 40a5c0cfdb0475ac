import json
import subprocess
import sys

import pytest

from lamina.cli import COMMANDS, run
from tests.training.settings import SMALL_TOML


def lamina(*words):
    return run([str(word) for word in words])


def test_a_folder_becomes_masks_scores_measurements_and_a_report(phantoms, tmp_path, capsys):
    (tmp_path / "small.toml").write_text(SMALL_TOML, encoding="utf-8-sig")
    model, masks = tmp_path / "run", tmp_path / "masks"
    assert (
        lamina(
            "train", phantoms, "--out", model, "--epochs", 6, "--config", tmp_path / "small.toml"
        )
        == 0
    )
    assert "32 rows × 32 columns" in capsys.readouterr().out
    assert lamina("predict", model, phantoms, "--split", "test", "--out", masks) == 0
    assert lamina("evaluate", masks, phantoms, "--json", tmp_path / "scores.json") == 0
    rows = json.loads((tmp_path / "scores.json").read_text())["rows"]
    assert len(rows) == 6 and {row["unit"] for row in rows} == {"mm"}
    assert lamina("measure", masks, "--csv", tmp_path / "sizes.csv") == 0
    assert lamina("report", masks, "--out", tmp_path / "report.html", "--truth", phantoms) == 0
    assert "phantom10_frame01" in (tmp_path / "report.html").read_text()


def test_a_failed_case_is_named_and_exits_with_1(trained, phantoms, tmp_path, capsys):
    (tmp_path / "cut.nii").write_bytes(b"\0" * 100)
    good = phantoms / "images" / "phantom01_frame01.nii.gz"
    assert (
        lamina("predict", trained.model, tmp_path / "cut.nii", good, "--out", tmp_path / "out") == 1
    )
    assert "cut.nii" in capsys.readouterr().err and (tmp_path / "out" / good.name).exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train absent --out run", "absent"),
        ("train DATA --out run --minutes 1 --epochs 1", "not both"),
        ("train DATA --out run --minutes -1", "minutes"),
        ("train DATA --out run --epochs many", "many"),
        ("train DATA --out run --recipe best", "best"),
        ("train DATA --out run --config absent.toml", "absent.toml"),
        ("train DATA --out run --fold 9", "fold"),
        ("train DATA", "--out"),
        ("predict absent DATA --out out", "absent"),
        ("predict MODEL absent.nii --out out", "absent.nii"),
        ("predict MODEL DATA --out out --split holdout", "holdout"),
        ("predict MODEL DATA --out out --spacing-mm 0 1", "spacing"),
        ("export MODEL --out model.bin", ".onnx"),
        ("study absent.toml --data DATA --out out", "absent.toml"),
        ("segment", "segment"),
    ],
)
def test_a_refusal_is_a_sentence_and_exits_with_2(
    trained, phantoms, tmp_path, monkeypatch, capsys, words, cause
):
    monkeypatch.chdir(tmp_path)
    paths = {"DATA": phantoms, "MODEL": trained.model}
    assert lamina(*(paths.get(word, word) for word in words.split())) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_the_demo_says_it_is_synthetic_and_ends_in_a_report(tmp_path, capsys):
    assert lamina("demo", "--out", tmp_path, "--minutes", 0.2) == 0
    assert "synthetic" in capsys.readouterr().out
    assert (tmp_path / "overlay.png").exists() and (tmp_path / "report.html").exists()
    assert lamina("demo", "--out", tmp_path) == 2


def test_help_and_the_light_commands_never_load_torch(phantoms, tmp_path):
    script = f"""
import sys
from lamina.cli import run
assert run(["--help"]) == 0 and "numpy" not in sys.modules
assert run(["check", {str(phantoms)!r}]) == 0
assert run(["evaluate", {str(phantoms / "labels")!r}, {str(phantoms)!r}]) == 0
assert run(["measure", {str(phantoms)!r}, "--out", "results"]) == 0
assert run(["report", {str(phantoms)!r}, "--out", "report.html"]) == 0
assert "torch" not in sys.modules
"""
    text = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert all(command in text for command in COMMANDS)
