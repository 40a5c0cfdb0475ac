import json

import numpy as np
import pytest
from PIL import Image

import lamina
from lamina import LaminaError
from lamina.cli import run
from lamina.scoring.case_scores import LesionCounts, count_lesions
from tests.scoring.masks import block, read_csv, save_nifti


def bar(shift=0):
    """Against no shift, Dice is 1 − shift / 10."""
    return block((shift, shift + 10), (2, 6), (1, 3))


def save(root, **folders):
    for folder, masks in folders.items():
        for n, voxels in enumerate(masks):
            if voxels is not None:
                save_nifti(root / f"{folder}/c{n}.nii", voxels)
    return [root / folder for folder in folders if folder != "true"], root / "true"


def test_the_command_pairs_by_patient_and_corrects_for_two_tests(tmp_path, capsys):
    shifts = {"base": [3] * 7, "better": [0, 2, 1, 1, 1, 1, 1], "=same": [3] * 7, "true": [0] * 7}
    folders, true = save(tmp_path, **{name: map(bar, own) for name, own in shifts.items()})
    rows = [f",c{n}.nii,p{max(n, 1)}" for n in range(7)]
    (true / "cases.csv").write_text("\n".join(["image,label,patient", *rows]))
    flags = {"--truth": true, "--json": "c.json", "--csv": "c.csv", "--figure": "c.png"}
    words = [word for flag, path in flags.items() for word in (flag, tmp_path / path)]
    assert run(["compare", *map(str, (*folders, *words))]) == 0
    base, better, same = json.loads((tmp_path / "c.json").read_text())["methods"]
    assert [base[key] for key in ("name", "difference", "interval", "p")] == ["base", *[None] * 3]
    assert (base["dice"], better["dice"], better["difference"]) == pytest.approx((0.7, 0.9, 0.2))
    assert better["interval"] == pytest.approx([0.2, 0.2])  # the two cases of p1 are one sample
    assert (better["p"], same["p"], same["difference"]) == (2 * 2 / 2**6, 1, 0)
    row = next(row for row in read_csv(tmp_path / "c.csv") if row["method"] == "better")
    assert (float(row["p_uncorrected"]), row["patients"]) == (2 / 2**6, "6")
    assert "+0.2000 [+0.2000, +0.2000]" in capsys.readouterr().out
    with Image.open(tmp_path / "c.png") as figure:
        assert figure.width == pytest.approx(180 / 25.4 * 300, abs=1)
        assert (np.asarray(figure)[..., :3] == (0, 0x72, 0xB2)).all(axis=2).any()


@pytest.mark.parametrize("how", ["absent", "cut short", "other grid", "listed as failed"])
def test_a_method_gains_nothing_by_losing_its_hard_case(tmp_path, how):
    masks = [bar(1), bar(1), bar(6)]
    folders, true = save(tmp_path, honest=masks, shy=[*masks[:2], None], true=[bar()] * 4)
    lost = tmp_path / "shy/c2.nii"
    if how == "cut short":
        lost.write_bytes((true / "c2.nii").read_bytes()[:400])
    elif how == "other grid":
        save_nifti(lost, bar(), (2, 2, 2))
    elif how == "listed as failed":
        lost.with_name("cases.csv").write_text(
            "case,image,label,status\nc0,,c0.nii,ok\nc1,,c1.nii,ok\nc2,c2.dcm,,failed"
        )
    result = lamina.compare(folders, true)
    shy = result.methods[1]
    assert (result.cases, shy.dice) == (("c0", "c1", "c2"), pytest.approx(0.6))
    assert shy.difference == pytest.approx(-0.4 / 3)
    assert (shy.missing, len(shy.failed)) == ((("c2",), 0) if how == "absent" else ((), 1))
    assert result.by_label("hd95")[0][1].by_patient["c2"] == np.linalg.norm([16, 14, 6])
    assert ["c2" in result.notes[0], "c3" in result.notes[1]] == [True, True]
    shared = lamina.compare(folders, true, shared_cases=True).methods[1]
    assert shared.dice == pytest.approx(0.9 if how == "absent" else 0.6)


def test_a_healthy_patient_rewards_an_empty_mask_but_not_a_lacking_one(tmp_path):
    empty = 0 * bar()
    masks = {"right": [bar(), empty], "false": [bar(), bar()], "lacking": [bar(), None]}
    result = lamina.compare(*save(tmp_path, **masks, true=[bar(), empty]))
    assert [method.difference for method in result.methods] == [None, -0.5, -0.5]


def test_a_truth_that_cannot_be_read_counts_against_nobody(tmp_path):
    folders, true = save(tmp_path, a=[bar(), bar()], b=[bar(), None], true=[bar(), bar()])
    (true / "c1.nii").write_bytes((true / "c1.nii").read_bytes()[:400])
    result = lamina.compare(folders, true)
    assert [(method.dice, method.failed) for method in result.methods] == [(1, ())] * 2
    assert [failure.case for failure in result.failed] == ["c1"]


def test_nnunet_s_folder_is_matched_by_its_own_label_names(tmp_path):
    truth = bar() + block((12, 15), label=2)
    swapped = np.uint8([0, 2, 1])[truth]
    folders, true = save(tmp_path, **{"a/val": [truth], "b/val": [swapped]}, true=[truth])
    (true / "dataset.toml").write_text('[labels]\n1 = "liver"\n2 = "spleen"')
    manifest = {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "spleen": 1, "liver": 2},
        "file_ending": ".nii",
    }
    (folders[1] / "dataset.json").write_text(json.dumps(manifest))
    for name in ("plans.json", "predict_from_raw_data_args.json", "c0.pkl"):
        (folders[1] / name).write_text("{}")
    np.savez(folders[1] / "c0.npz", probabilities=np.full((3, 6, 14, 16), 0.3))
    result = lamina.compare(folders, true)
    assert [(method.name, method.dice) for method in result.methods] == [("a/val", 1), ("b/val", 1)]


def spots(*starts):
    return sum(block((start, start + 2), (9, 11), (1, 3), label=2) for start in starts) + bar()


def test_lesions_are_counted_for_a_label_in_pieces(tmp_path):
    masks = {"a": [spots(0, 4), spots(0, 12)], "b": [spots(0, 4, 8), spots(0, 4)]}
    folders, true = save(tmp_path, **masks, true=masks["b"])
    result = lamina.compare(folders, true)
    (found,) = result.methods[0].lesions
    assert (found.label, found.true, found.found, found.false) == (2, 5, 3, 1)
    assert (found.sensitivity, found.precision, found.false_per_case) == (0.6, 0.75, 0.5)
    ((first, second),) = result.by_label("lesion_f1")
    assert (first.mean, second.difference) == pytest.approx(((0.8 + 0.5) / 2, (0.2 + 0.5) / 2))
    assert [own.label for own in lamina.compare(folders, true, lesions=[1]).methods[0].lesions] == [
        1
    ]
    result.write_figure(tmp_path / "f.svg")
    assert "Lesion F1" in (tmp_path / "f.svg").read_text(encoding="utf-8")


def test_a_lesion_is_matched_once_and_by_enough_overlap():
    true, blot = np.array([[1, 1, 0, 1, 1, 0, 0, 0]], bool), np.ones((1, 8), bool)
    assert count_lesions(blot, true, 0.25) == LesionCounts(true=2, predicted=1, found=1)
    assert count_lesions(true, blot, 0.26) == LesionCounts(true=1, predicted=2, found=0)
    assert count_lesions(np.eye(3, dtype=bool), np.eye(3, dtype=bool), 1) == LesionCounts(1, 1, 1)


def test_what_cannot_be_compared_is_refused(tmp_path):
    folders, true = save(tmp_path, a=[bar()], b=[None, bar()], true=[bar(), bar()])
    stranger = save_nifti(tmp_path / "other/x.nii", bar()).parent
    for predictions, options, reason in (
        (folders[:1], {}, "two or more"),
        ([folders[0], stranger], {}, "namesake"),
        (folders, {"shared_cases": True}, "no case in common"),
        (folders, {"lesions": ["cyst"]}, "cyst"),
        (folders, {"lesion_iou": float("nan")}, "from 0 to 1"),
    ):
        with pytest.raises(LaminaError, match=reason):
            lamina.compare(predictions, true, **options)
    words = ["compare", *map(str, folders), "--truth", str(true)]
    for flags in (["--figure", "f.doc"], ["--name", "one"], ["--json", str(true / "c0.nii")]):
        assert run([*words, *flags]) == 2


def test_a_perfect_sensitivity_has_an_exact_interval(tmp_path):
    two = block((1, 4), (1, 4), (1, 3)) + block((9, 12), (8, 11), (1, 3))
    for patient in range(6):
        save_nifti(tmp_path / f"p{patient}.nii", two)
    (found,) = lamina.compare([tmp_path, tmp_path], tmp_path).methods[1].lesions
    assert (found.found, found.true) == (12, 12)
    assert found.sensitivity_interval == pytest.approx((0.025 ** (1 / 12), 1))
