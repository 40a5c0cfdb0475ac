import json
import shutil

import pytest

import lamina
from lamina import LaminaError, LaminaWarning
from tests.training.settings import SMALL

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(phantoms, tmp_path_factory):
    """Trained on two folders, which state no split."""
    root = tmp_path_factory.mktemp("splitting")
    for name in "images", "labels":
        shutil.copytree(phantoms / name, root / "data" / name)
    for file in list((root / "data").glob("*/*_frame02*")):
        file.unlink()
    lamina.train(root / "data", root / "run", epochs=1, config=SMALL, pretrained=False)
    return root / "run"


def validation_cases(run):
    cases = json.loads((run / "plan.json").read_text())["cases"]
    return [name for name, split in cases.items() if split == "valid"]


def test_scores_of_a_drawn_split_miss_no_training_case(run, tmp_path):
    data = run.with_name("data")
    model = shutil.copy(run / "model.safetensors", tmp_path)
    out = lamina.predict(model, data, tmp_path / "out", split="valid").folder
    result = lamina.evaluate(out, data)
    assert list(result.cases) == validation_cases(run) and not result.missing
    assert any("swapped" in note for note in lamina.evaluate(data, out).notes)


def test_changed_data_never_validates_on_trained_patients(run, tmp_path):
    data = shutil.copytree(run.with_name("data"), tmp_path / "data")
    gone, *left = validation_cases(run)
    for file in list(data.glob(f"*/{gone}*")):
        file.unlink()
    with pytest.warns(LaminaWarning, match="changed since training"):
        rows = lamina.predict(run, data, tmp_path / "out", split="valid").rows
    assert [row["case"] for row in rows] == left != []
    model = shutil.copy(run / "model.safetensors", tmp_path)
    with pytest.raises(LaminaError, match="cannot be found again"):
        lamina.predict(model, data, tmp_path / "other", split="valid")
