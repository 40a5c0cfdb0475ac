import pytest

import lamina
from lamina import LaminaError
from lamina.core.files import write_csv
from lamina.datasets import check, open_dataset, open_masks
from tests.datasets.builders import blocks, messages, noise, save, volumes

CLEAN = "image,label,patient,split\ni/a.png,l/a.png,Zoë,train\ni/b c.png,l/b c.png,007,valid\n"
SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "headers": CLEAN.replace("image,label,patient,split", "IMAGE,Mask,Patient ID,Split"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "title": "Retina study, spring;;\n\n" + CLEAN.replace(",", ";"),
    "title that says image": "Image\n" + CLEAN,
    "repeated header": CLEAN + "image,label,patient,split\n",
    "backslashes": CLEAN.replace("/", "\\"),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "splits": CLEAN.replace("train", "Training").replace("valid", "VAL"),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_as_spreadsheets_save_it(tmp_path, text):
    save(tmp_path / "cases.csv", text)
    dataset = open_dataset(tmp_path)
    assert [(c.name, c.images, c.label, c.patient, c.split) for c in dataset.cases] == [
        ("a", (tmp_path / "i/a.png",), tmp_path / "l/a.png", "Zoë", "train"),
        ("b c", (tmp_path / "i/b c.png",), tmp_path / "l/b c.png", "007", "valid"),
    ]
    assert dataset.problems == ()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (b"PK\x03\x04", "is a workbook"),
        (b"", "no column named image"),
        (b"scan,truth\na,b\n", "no column named image"),
        (b"image,label\n", "no cases"),
        (b"image,label,label\na,b,c\n", "two columns named label"),
        (b"image,label\na,1.png,b.png\n", "line 2, has more cells"),
        (b'image,label,notes\na.png,b.png,"oops\nc.png,d.png,\n', "unclosed quote"),
        (b"image,label,split\na.png,b.png,trian\n", "line 2: 'trian' is not a split"),
        (b"image,label\n" + b"a" * 300 + b",b\n", "not a path"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(LaminaError, match=cause) as refusal:
        open_dataset(tmp_path / "cases.csv")
    assert "cases.csv" in str(refusal.value)


def test_merged_cells_are_reported(tmp_path):
    save(tmp_path / "cases.csv", "image,label,patient\na.png,x.png,P1\nb.png,y.png,\n")
    (problem,) = open_dataset(tmp_path).problems
    assert "no patient on line 3" in problem.message


def test_a_footnote_is_not_a_case(tmp_path):
    save(tmp_path / "cases.csv", CLEAN + "Drawn by two readers,,,\n")
    dataset = open_dataset(tmp_path)
    assert [case.name for case in dataset.cases] == ["a", "b c"]
    assert "line 4, is left out" in dataset.problems[0].message


def test_a_patient_is_one_patient_in_any_letter_case(tmp_path):
    volumes(tmp_path, "ab")
    rows = [
        f"images/{n}.nii.gz,labels/{n}.nii.gz,{rest}"
        for n, rest in (("a", "P 1,train"), ("b", "p\xa01,test"))
    ]
    save(tmp_path / "cases.csv", "\n".join(["image,label,patient,split", *rows]))
    assert "Patient P 1 is in train" in messages(check(open_dataset(tmp_path)), fatal=True)


def test_predictions_open_as_a_data_set(tmp_path):
    rows = [
        {"case": "=1+1", "image": "../t1.nii|../t2.nii", "label": "=1+1.nii", "status": "ok"},
        {"case": "bad", "image": "../bad.nii", "label": "bad.nii", "status": "failed"},
    ]
    write_csv(tmp_path / "cases.csv", ["case", "image", "label", "status", "review_score"], rows)
    good, bad = open_masks(tmp_path).cases
    assert (good.name, good.label) == ("=1+1", tmp_path / "=1+1.nii")
    assert [path.name for path in good.images] == ["t1.nii", "t2.nii"]
    assert (bad.label, bad.prediction.failed) == (None, True)


def test_no_name_leads_outside_a_folder_or_is_shared(tmp_path):
    names = ["../../up", "/root", "C:\\x", "..", ".", "NUL", "a", "A", "a_2", "é" * 200, "é" * 201]
    rows = [{"case": name, "image": f"{n}.png"} for n, name in enumerate(names)]
    write_csv(tmp_path / "cases.csv", ["case", "image"], rows)
    found = [case.name for case in open_dataset(tmp_path).cases]
    assert len({name.lower() for name in found}) == len(names)
    for name in found:
        assert (tmp_path / name).resolve().parent == tmp_path.resolve()
        assert not set(name) & set("/\\:") and name[0] != "." and name != "NUL"
        assert len(name.encode()) < 200


def test_a_table_says_who_made_each_mask_and_which_is_flagged(tmp_path):
    (tmp_path / "cases.csv").write_text(
        "image,label,made_by,decision\n"
        "a.png,ma.png,Corrected,\nb.png,mb.png,AB,flagged\nc.png,mc.png,accepted,accepted\n"
    )
    cases = open_dataset(tmp_path).cases
    assert [case.author for case in cases] == ["corrected", "person", "accepted"]
    assert [case.flagged for case in cases] == [False, True, False]


def visits_of(root, heading, cells, tail=""):
    """Two scans of one patient, the later one first. It has twice the volume."""
    lines = [f"image,label,patient,{heading}"]
    for n, (values, cell) in enumerate(zip([(1, 1), (1,)], cells, strict=True)):
        save(root / f"a{n}.nii", noise(n))
        save(root / f"m{n}.nii", blocks(values))
        lines.append(f"a{n}.nii,m{n}.nii,P,{cell}")
    save(root / "cases.csv", "\n".join([*lines, tail]))
    return lamina.measure(root, intensity=False).visits


@pytest.mark.parametrize(
    ("heading", "cells", "days"),
    [
        ("visit_day", ("20240201", "20240131"), 1),
        ("visit_day", ("20240201.0", "20240131.0"), 1),
        ("visit_day", ("20240201093000", "20240131101500"), 1),
        ("visit_day", ("Day 180", "D-7"), 187),
        ("visit_day", ("2 weeks", "baseline"), 14),
        ("Study Day", ("180", "0"), 180),
        ("Timepoint", ("Month 6", "Baseline"), None),
        ("Session", ("10", "2"), None),
    ],
)
def test_visits_in_any_usual_spelling_keep_their_order_and_days(tmp_path, heading, cells, days):
    first, second = visits_of(tmp_path, heading, cells)
    assert (first.cases, second.cases, second.days_since_first) == (("a1",), ("a0",), days)


@pytest.mark.parametrize("cells", [("02/03/2024", "01/03/2024"), ("240201", "240131")])
def test_days_that_cannot_be_read_are_named_and_never_averaged(tmp_path, cells):
    visits = visits_of(tmp_path, "visit_day", cells)
    assert [visit.days_since_first for visit in visits] == [None, None]
    assert all("cell_not_read" in [one.code for one in visit.findings] for visit in visits)


@pytest.mark.parametrize("total", ["TOTAL:,,2 scans,350", ",,Mean,175", "n = 2,,,175 ± 0"])
def test_a_row_of_totals_is_no_case(tmp_path, total):
    visits_of(tmp_path, "Body Height (cm)", ("175", "175"), total)
    assert [case.height_cm for case in open_dataset(tmp_path).cases] == [175, 175]
