import csv
import json
import shutil
from pathlib import Path

import pytest

import lamina
from lamina import LaminaError
from lamina.datasets import assign_splits, open_dataset
from lamina.phantoms import write_phantoms
from lamina.runtime.hardware import Hardware
from lamina.studies import runner, shipped_studies, study
from lamina.studies.results import RunScores, compare_variants
from lamina.studies.runner import StudyFile
from lamina.training.plan import Request, read_config
from lamina.training.planning import planner
from lamina.training.planning.planner import make_plan
from tests.training.settings import SMALL_TOML, write_layers

BUILT = {}
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def test_variants_are_crossed_with_the_grid():
    study = StudyFile(
        settings={"batch": 2, "augmentation": {"gamma": 1}},
        variants={"a": {}, "b": {"batch": 3}},
        grid={"augmentation": {"noise": [0, 1]}},
    )
    variants = dict(study.expanded())
    assert list(variants) == ["a, noise=0", "a, noise=1", "b, noise=0", "b, noise=1"]
    assert variants["b, noise=1"] == {"batch": 3, "augmentation": {"gamma": 1, "noise": 1}}
    with pytest.raises(LaminaError, match="grid.batch must be a list"):
        StudyFile.parse({"grid": {"batch": 2}}, "study.toml")


def scores(dice, learned=True):
    return RunScores(
        dice=dice,
        hd95=10 * dice,
        unit="mm",
        hd95_definition="the larger directed percentile",
        structures={"<liver>": {"dice": dice, "hd95": 10 * dice}},
        patients={name: dice + n / 100 for n, name in enumerate("abc")},
        learned=learned,
        parameters=1,
        multiply_adds=1,
        seconds=30,
    )


def compared(**variants):
    runs = {
        name: {f"{name}{n}": run for n, run in enumerate(own)} for name, own in variants.items()
    }
    return compare_variants("", Path(), runs)


def test_a_comparison_by_hand():
    results = compared(old=[scores(0.7)], new=[scores(0.8), scores(0.9)])
    first, row = results.rows
    assert (row.dice, row.spread, row.difference) == pytest.approx((0.85, 0.1 / 2**0.5, 0.15))
    assert (row.p_value, row.minutes, row.folders, first.low) == (2 / 8, 0.5, "new0 new1", None)
    # All patients gain alike, so only the seeds count: a variance of 0.005, and t = 12.706.
    reach = 12.706 * (0.005 * (1 / 2 + 1)) ** 0.5
    assert (row.low, row.high) == pytest.approx((0.15 - reach, 0.15 + reach), abs=1e-4)
    assert (row.verdict, row.largest_effect) == ("cannot tell", row.high)
    assert list(results.to_frame()["hd95_<liver>"]) == pytest.approx([7, 8.5])
    page = results._repr_html_()
    assert "cannot tell; at most 1.2504" in page and "<th>&lt;liver&gt;</th>" in page
    (interval,) = results.plot().axes[1].collections[-1].get_segments()
    assert list(interval[:, 0]) == [row.low, row.high]


def test_a_verdict_needs_seeds_that_agree_or_enough_patients():
    assert compared(a=[scores(0.9), scores(0.901)], b=[scores(0.7)]).rows[1].verdict == "worse"
    assert compared(a=[scores(0.9)], b=[scores(0.7)]).rows[1].verdict == "cannot tell"


def test_a_variant_that_learned_nothing_shows_no_score():
    results = compared(a=[scores(0.9)], b=[scores(0.0123, learned=False)])
    page = results._repr_html_()
    assert "b: 1 of 1 run learned nothing" in page and "0.0123" not in page
    assert results.rows[1].verdict is None


@pytest.mark.slow
def test_a_study_runs_over_folds_and_resumes(phantoms, tmp_path, monkeypatch):
    file, out = tmp_path / "study.toml", tmp_path / "out"
    grid = '[variants."=1+1"]\n[grid]\nnetwork_options.widths = [[8, 16], [8, 32]]'
    file.write_text(f"epochs = 1\nfolds = [0, 1]\n[settings]\n{SMALL_TOML}\n{grid}")
    plain, wider = rows = study(file, phantoms, out).rows
    assert plain.runs == 2 and plain.p_value is None and wider.p_value is not None
    # The coarse level, at 16 × 16 pixels, has a 3×3 filter in, one within and a 1×1 filter out.
    weights = 9 * 8 * (32 - 16) + 9 * (32**2 - 16**2) + 8 * (32 - 16)
    assert wider.parameters - plain.parameters == weights + 2 * 2 * (32 - 16)  # two batch norms
    assert wider.multiply_adds - plain.multiply_adds == weights * 16 * 16
    names = ["1-1-widths-8-16_seed-0-fold-0", "1-1-widths-8-16_seed-0-fold-1"]
    assert plain.folders.split() == names
    with (out / "results.csv").open() as results:
        row = next(csv.DictReader(results))
    assert row["variant"] == "'=1+1, widths=[8, 16]"
    each = [lamina.evaluate(out / name / "valid", phantoms).labels[2].mean for name in names]
    for metric in ("dice", "hd95"):
        expected = (each[0][metric] + each[1][metric]) / 2
        assert float(row[f"{metric}_myocardium"]) == pytest.approx(expected, abs=1e-3)

    # An earlier release named the folders by digests, and kept no index.
    for digest, name in json.loads((out / "runs.json").read_text()).items():
        (out / name).rename(out / digest)
    (out / "runs.json").unlink()
    monkeypatch.setattr(runner, "train", None)
    assert [row.dice for row in study(file, phantoms, out).rows] == [row.dice for row in rows]


NETWORK = """
from torch import nn
WIDTH = {width}
def block(channels):  # {comment}
    return [nn.Conv2d(channels, WIDTH, 3, padding=1), nn.{activation}()]
class Net(nn.Sequential):
    def __init__(self, classes, channels):
        super().__init__(*block(channels), nn.Conv2d(WIDTH, classes, 1))
"""


@pytest.mark.slow
def test_an_edited_network_trains_again_and_changed_masks_are_refused(tmp_path):
    data = write_layers(tmp_path / "data", 3)

    def folder(width=4, activation="ReLU", comment=""):
        cell = {"__name__": "__main__"}
        exec(NETWORK.format(width=width, activation=activation, comment=comment), cell)
        design = {"epochs": 1, "variants": {"Mine": {"network": cell["Net"]}}}
        return lamina.study(design, open_dataset(data), tmp_path / "out").rows[0].folders

    assert folder() == folder(comment="only a comment") == "mine_seed-0"
    assert (folder(activation="GELU"), folder(width=5)) == ("mine_seed-0_2", "mine_seed-0_3")
    shutil.copy(data / "labels/eye0.png", data / "labels/eye1.png")
    with pytest.raises(LaminaError, match="masks of .* have changed"):
        folder()


def test_a_setting_that_is_gone_is_refused_in_a_new_run(phantoms, tmp_path):
    with pytest.raises(LaminaError, match="learned_weights is not a setting"):
        study({"settings": {"learned_weights": True}}, phantoms, tmp_path, epochs=1)


def test_a_misspelt_name_is_refused_before_any_run(phantoms, tmp_path):
    with pytest.raises(LaminaError, match="does not exist.*merit-table6"):
        study("merit-table9", phantoms, tmp_path / "out")
    with pytest.raises(LaminaError, match="absent:Net cannot be imported"):
        study({"grid": {"network": ["unet", "absent:Net"]}}, phantoms, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_studies())
def test_every_shipped_variant_makes_a_plan_of_its_own(name, tmp_path, monkeypatch):
    def once(network, own, options, survey, build=planner._example_network):
        key = network, json.dumps(options, sort_keys=True)  # a MERIT takes a second to build
        return BUILT.get(key) or BUILT.setdefault(key, build(network, own, options, survey))

    monkeypatch.setattr(planner, "_example_network", once)
    study = StudyFile.parse(read_config(shipped_studies()[name]), name)
    dataset = assign_splits(open_dataset(write_layers(tmp_path, 5)))
    recipes = set()
    for variant in study.expanded():
        request = Request(recipe=study.recipe, config=variant.settings, pretrained=False)
        plan = make_plan(dataset, request, Hardware.choose("cpu"), None)
        recipes.add(plan.recipe.model_dump_json())
    assert len(recipes) == len(list(study.expanded())) > 1


@pytest.mark.slow
def test_a_paper_s_study_runs_by_name_in_miniature(tmp_path):
    brief = {"epochs": 1, "seeds": [0], "config": "miniature", "pretrained": False}
    data = write_phantoms(tmp_path / "data", patients=3, size=(32, 32, 2))
    rows = study("merit-table7", data, tmp_path / "out", **brief).rows
    assert len(rows) == 4 and rows[0].parameters > rows[1].parameters
