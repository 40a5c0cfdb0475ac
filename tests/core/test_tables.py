"""Tables and settings, as spreadsheets of any locale save them and as people type them."""

from datetime import date

import pytest

from lamina import LaminaError
from lamina.core.settings import read_json, read_toml
from lamina.core.tables import parse_date, parse_number
from lamina.datasets import open_dataset


def cases(folder, text, encoding="utf-8"):
    (folder / "cases.csv").write_bytes(text.encode(encoding))
    return open_dataset(folder).cases


@pytest.mark.parametrize(
    ("text", "number"),
    [("1.75E0", 1.75), ("68,5", 68.5), ("1 234,5", 1234.5), ("1,234.5", 1234.5), ("\u22123", -3)],
)
def test_numbers(text, number):
    assert parse_number(text, None) == number


@pytest.mark.parametrize(
    "text",
    ["20240131", "2024-01-31", "31.01.2024", "1/31/24", "31-Jan-2024", "January 31, 2024 9:05 AM"],
)
def test_dates(text):
    assert parse_date(text) == date(2024, 1, 31)


def test_what_could_mean_two_things_is_not_guessed():
    with pytest.raises(ValueError, match=r"1\.234 or 1234"):
        parse_number("1,234", None)
    with pytest.raises(ValueError, match="2024-02-01 or 2024-01-02"):
        parse_date("01/02/2024")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("image,height_cm,weight_kg,centre_column,centre_slice,made_by,arm\n"
         "a.nii,175,68.5,10,2,model,B", "utf-8"),
        ("Image,Height,Weight,Centre Column,Center Slice,Made By,Arm\r\n"
         "a.nii,1.75,68.5,10,2,Model,B", "utf-8-sig"),
        ("sep=;\nStudy 7;;\n\nIMAGE;Height (m);Weight [kg];centre-column;CentreSlice;made by;arm\n"
         "a.nii;1,75;68,5;10;2,0;model;B\n;;;;;;\nMittelwert;1,75;68,5;;;;", "utf-8"),
        ("image\theight\tweight\tcentre column\tcentre slice\tmade by\tarm\n"
         "a.nii\t175 cm\t68.5kg\t1.0E1\t2\tmodel\t B \nTotal\t175\t=SUM(C2:C2)", "utf-16"),
    ],
)  # fmt: skip
def test_one_row_however_it_was_saved(tmp_path, text, encoding):
    (case,) = cases(tmp_path, text, encoding)
    assert (case.height_cm, case.weight_kg, case.centre) == (175, 68.5, (10, 2))
    assert (case.author, case.extra) == ("model", {"arm": "B"})


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("visit_day", "20240131", "20240201"),
        ("Visit Day", "31.01.2024", "01.02.2024"),
        ("Scan Date", "1/31/2024", "2/1/2024"),
        ("date", "45322", "45323"),
    ],
)
def test_days_that_are_dates_are_one_day_apart(tmp_path, column, first, second):
    read = cases(tmp_path, f"image,{column}\na.nii,{first}\nb.nii,{second}")
    assert [(case.date, case.visit_day) for case in read] == [
        (date(2024, 1, 31), None),
        (date(2024, 2, 1), None),
    ]


def test_a_studys_own_codes_and_accents_are_kept(tmp_path):
    read = cases(tmp_path, "image,Gender,site\na.nii,F,Z\u00fcrich\nb.nii,2,Zu\u0308rich")
    assert [(case.sex, case.extra["site"]) for case in read] == [
        ("female", "Zürich"),
        ("2", "Zürich"),
    ]


@pytest.mark.parametrize("cell", ["0", "-1", "999", "tall"])
def test_a_placeholder_is_not_a_height(tmp_path, cell):
    (case,) = cases(tmp_path, f"image,height_cm\na.nii,{cell}")
    assert case.height_cm is None and repr(cell) in case.faults["height_cm"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", "modality = \u201cct\u201d", "straight"),
        ("a.toml", "modality = ct", "in quotes"),
        ("a.toml", "spacing_mm = [1,5, 2]", "decimal comma"),
        ("a.toml", 'data = "d\\new\\train"', "forward slashes"),
        ("a.toml", "flips = True", "lower case"),
        ("a.json", '{"a": 1,}', "comma after the last"),
        ("a.json", '{"a": 1, "a": 2}', "twice"),
    ],
)
def test_a_slip_in_settings_is_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(LaminaError, match=cause):
        (read_toml if name == "a.toml" else read_json)(tmp_path / name)
