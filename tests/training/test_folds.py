"""`train --folds`, and the methods paragraph of a finished run."""

import csv
import json
import re
import shutil

import numpy as np
import pytest

import lamina
from lamina import LaminaError, LaminaWarning
from lamina.model.file import read_info
from lamina.networks.methods_text import PAPERS
from lamina.networks.table import NETWORKS
from lamina.phantoms import write_phantoms
from lamina.training.cross_validation import FoldsRecord
from lamina.training.plan import Request
from lamina.training.watcher import Watcher
from tests.training.settings import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


class Stopper(Watcher):
    def advance(self, stage, share, status=""):
        if stage == "Training fold-1":
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Four patients, and one for test, in three folds: stopped in the second, and resumed."""
    root = tmp_path_factory.mktemp("folds")
    data = write_phantoms(root / "data", patients=5, size=(48, 40, 4))
    with pytest.raises(KeyboardInterrupt):
        lamina.train(data, root / "run", folds=3, epochs=8, config=SMALL, watcher=Stopper())
    shutil.copytree(root / "run", root / "stopped")
    return root, lamina.train(data, root / "run", resume=True)


def plans(root):
    return [json.loads((root / f"run/fold-{n}/plan.json").read_text()) for n in range(3)]


@pytest.mark.slow
def test_each_patient_is_held_out_once_under_one_plan(project):
    root, _ = project
    held = [
        {name.split("_")[0] for name, split in plan["cases"].items() if split == "valid"}
        for plan in plans(root)
    ]
    assert sorted(patient for fold in held for patient in fold) == [
        f"phantom0{n}" for n in range(1, 5)
    ]
    assert [sum(s == "valid" for s in plan["cases"].values()) for plan in plans(root)] == [4, 2, 2]
    views = [plan["info"]["preprocessing"] for plan in plans(root)]
    assert views[0] == views[1] == views[2]
    first = "fold-0/model.safetensors"
    assert (root / "run" / first).read_bytes() == (root / "stopped" / first).read_bytes()


@pytest.mark.slow
def test_each_case_is_scored_by_the_fold_that_did_not_train_on_it(project):
    root, run = project
    scores = []
    for model, plan in zip(run.folds, plans(root), strict=True):
        for name in (name for name, split in plan["cases"].items() if split == "valid"):
            own = lamina.load_model(model).predict(root / f"data/images/{name}.nii.gz").voxels
            assert (lamina.read_mask(root / f"run/out-of-fold/{name}.nii.gz").voxels == own).all()
            true = lamina.read_mask(root / f"data/labels/{name}.nii.gz").voxels
            pairs = [(own == value, true == value) for value in (1, 2, 3)]
            scores += [2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs]
    assert run.info.validation.cases == 8
    assert run.info.validation.dice == pytest.approx(np.mean(scores))
    with (root / "run/scores.csv").open(encoding="utf-8-sig") as table:
        listed = [float(row["dice"]) for row in csv.DictReader(table)]
    assert sorted(listed) == pytest.approx(sorted(scores), abs=1e-4)


@pytest.mark.slow
def test_the_run_predicts_as_the_ensemble_and_a_fold_finds_its_split(project, tmp_path):
    root, run = project
    scan = root / "data/images/phantom01_frame01.nii.gz"
    together = lamina.load_model(run.folds).predict(scan).voxels
    assert len(lamina.load_model(root / "run").members) == 3
    assert (lamina.load_model(root / "run").predict(scan).voxels == together).all()
    assert not lamina.predict(run, scan, tmp_path / "all").failures
    with pytest.warns(LaminaWarning, match="out-of-fold"):
        lamina.predict(root / "run", root / "data", tmp_path / "unfair", split="valid")
    shutil.copy(run.folds[2], tmp_path)  # away from its plan
    rows = lamina.predict(
        tmp_path / "model.safetensors", root / "data", tmp_path / "o", split="valid"
    ).rows
    assert {row["case"] for row in rows} == {
        name for name, split in plans(root)[2]["cases"].items() if split == "valid"
    }


@pytest.mark.slow
def test_what_cannot_be_done_with_folds_is_refused(project, tmp_path):
    root, _ = project
    data = root / "data"
    with pytest.raises(LaminaError, match="finished 1 of its 3 folds"):
        lamina.load_model(root / "stopped")
    with pytest.raises(LaminaError, match="already holds a run"):
        lamina.train(data, root / "run", folds=3)
    with pytest.raises(LaminaError, match="begun with folds = 3, not 2"):
        lamina.train(data, root / "stopped", folds=2, resume=True)
    with pytest.raises(LaminaError, match="is an ensemble.*fold-0"):
        lamina.train(data, tmp_path / "new", init=root / "run")
    with pytest.raises(LaminaError, match="4 patient.*too few for 5 folds"):
        lamina.train(data, tmp_path / "new", folds=5)
    assert not (tmp_path / "new").exists()
    more = write_phantoms(tmp_path / "more", patients=7, size=(48, 40, 4))
    with pytest.raises(LaminaError, match="other patients"):
        lamina.train(more, root / "stopped", resume=True)


def test_the_folds_share_one_budget():
    def minutes(request, **spent):
        return FoldsRecord(request=Request(folds=5, **request), split={}, **spent).next_minutes()

    assert 5 < minutes({}) < 30 / 5
    # 600 s, less 240 spent and 13 to score, leave 3 folds 115.7 s each, of which 13 go to predict.
    spent = {"seconds": (130, 110), "predicting_seconds": 10, "scoring_seconds": 2}
    assert minutes({"minutes": 10}, **spent) == pytest.approx((347 / 3 - 13) / 60, abs=1e-4)
    assert minutes({"minutes": 1}, **spent) > 0
    assert minutes({"epochs": 3}) is minutes({"recipe": "lightreseg"}) is None


@pytest.mark.slow
def test_the_methods_state_what_the_run_did(trained, project):
    text = (trained.model.parent / "methods.md").read_text()
    for words in (
        "right ventricle, myocardium and left ventricle",
        "16 labelled scans of 8 patients, and held out 2 labelled scans of 1 patient",
        f"{trained.steps} steps",
        "batches of 8 patches of size 32 × 32",
        "learning rate of 0.01",
        f"{read_info(trained.model).validation.dice:.3f}",
        "U-Net [1]",
        "1. Ronneberger",
    ):
        assert words in text
    assert "ImageNet" not in text and "MUTATION" not in text
    assert {*re.findall(r"\[(.*?)\]", text)} == {*re.findall(r"^(\d+)\. ", text, re.M)}
    text = (project[0] / "run/methods.md").read_text()
    assert "3-fold cross-validation, by patient, on 8 labelled scans of 4 patients" in text
    assert f"{project[1].dice:.3f} (95%" in text


def test_the_3d_network_cites_the_3d_paper():
    (cited,) = re.findall(r"\[(.*?)\]", NETWORKS["unet-3d"].methods_text({}, False))
    assert "Çiçek" in PAPERS[cited] and "1606.06650" in PAPERS[cited]


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_says_what_to_cite(name):
    entry = NETWORKS[name]
    cited = re.findall(r"\[(.*?)\]", entry.methods_text(entry.options, True))
    assert cited and set(cited) <= PAPERS.keys()
    assert "ImageNet" not in entry.methods_text(entry.options, False)
