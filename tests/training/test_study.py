import csv
from pathlib import Path

import pytest

from lamina import LaminaError
from lamina.datasets import assign_splits, open_dataset
from lamina.runtime.hardware import Hardware
from lamina.studies import runner as studies
from lamina.studies.comparison import Outcome, compare
from lamina.studies.runner import run_study, size_of
from lamina.studies.study_file import Study
from lamina.training.plan import Request
from lamina.training.planning.planner import make_plan
from tests.training.settings import SMALL_TOML, write_layers

STUDIES = Path(__file__).parents[2] / "studies"


def test_variants_are_crossed_with_the_grid():
    study = Study(
        settings={"batch": 2, "augmentation": {"gamma": 1}},
        variants={"a": {}, "b": {"batch": 3}},
        grid={"augmentation": {"noise": [0, 1]}},
    )
    variants = dict(study.expanded())
    assert list(variants) == ["a, noise=0", "a, noise=1", "b, noise=0", "b, noise=1"]
    assert variants["b, noise=1"] == {"batch": 3, "augmentation": {"gamma": 1, "noise": 1}}
    with pytest.raises(LaminaError, match="grid.batch must be a list"):
        Study.parse({"grid": {"batch": 2}}, "study.toml")


def test_a_comparison_by_hand():
    def outcome(dice):
        patients = {name: dice + n / 100 for n, name in enumerate("abc")}
        return Outcome(dice=dice, patients=patients, parameters=1, multiply_adds=1, seconds=30)

    runs = {"old": {"a": outcome(0.7)}, "new": {"b": outcome(0.8), "c": outcome(0.9)}}
    first, row = compare(runs)
    assert (row.dice, row.spread, row.difference) == pytest.approx((0.85, 0.1 / 2**0.5, 0.15))
    assert (row.p_value, row.minutes, row.folders, first.low) == (2 / 8, 0.5, "b c", None)
    # All patients gain alike, so only the seeds count: a variance of 0.005, and t = 12.706.
    reach = 12.706 * (0.005 * (1 / 2 + 1)) ** 0.5
    assert (row.low, row.high) == pytest.approx((0.15 - reach, 0.15 + reach), abs=1e-4)
    assert compare({"old": runs["old"], "new": {"b": outcome(0.8)}})[1].low is None


def test_a_study_runs_over_folds_and_resumes(phantoms, tmp_path, monkeypatch):
    file = tmp_path / "study.toml"
    grid = '[variants."=1+1"]\n[grid]\nnetwork_options.widths = [[8, 16], [8, 32]]'
    file.write_text(f"epochs = 1\nfolds = [0, 1]\n[settings]\n{SMALL_TOML}\n{grid}")
    plain, wider = table = run_study(file, phantoms, tmp_path / "out")
    assert plain.runs == 2 and plain.p_value is None and wider.p_value is not None
    # The coarse level, at 16 × 16 pixels, has a 3×3 filter in, one within and a 1×1 filter out.
    weights = 9 * 8 * (32 - 16) + 9 * (32**2 - 16**2) + 8 * (32 - 16)
    assert wider.parameters - plain.parameters == weights + 2 * 2 * (32 - 16)  # two batch norms
    assert wider.multiply_adds - plain.multiply_adds == weights * 16 * 16
    with (tmp_path / "out" / "results.csv").open() as results:
        assert next(csv.DictReader(results))["variant"] == "'=1+1, widths=[8, 16]"
    monkeypatch.setattr(studies, "train", None)
    assert run_study(file, phantoms, tmp_path / "out") == table


@pytest.mark.parametrize("file", sorted(STUDIES.glob("*.toml")), ids=lambda file: file.stem)
def test_every_shipped_variant_makes_a_plan_of_its_own(file, tmp_path):
    study, dataset = Study.read(file), assign_splits(open_dataset(write_layers(tmp_path, 5)))
    recipes = set()
    for variant in study.expanded():
        request = Request(recipe=study.recipe, config=variant.settings, pretrained=False)
        plan = make_plan(dataset, request, Hardware.choose("cpu"), None)
        recipes.add(plan.recipe.model_dump_json())
    assert len(recipes) == len(list(study.expanded())) > 1 and min(size_of(plan)) > 10**5


def test_a_paper_s_study_runs_in_miniature(phantoms, tmp_path):
    config = STUDIES / "settings" / "miniature.toml"
    file = STUDIES / "merit-table7.toml"
    table = run_study(
        file, phantoms, tmp_path, epochs=1, seeds=[0], config=config, pretrained=False
    )
    assert len(table) == 4 and table[0].parameters > table[1].parameters
