"""The data dictionary: what each column of each table means, and its unit."""

import re
from collections.abc import Iterator, Mapping, Sequence

from lamina.measures.rows import Tables
from lamina.measures.wall import SEGMENTS

DICTIONARY_COLUMNS = ("table", "column", "unit", "meaning")

# By the ending of a column's name. The first that fits counts.
_UNITS = {
    **{"_l_min_m2": "l/min/m²", "_ml_m2": "ml/m²", "_g_m2": "g/m²", "_m2": "m²", "_l_min": "l/min"},
    **{"_ml": "ml", "_mm3": "mm³", "_mm2": "mm²", "_mm": "mm", "_um": "µm", "_g": "g"},
    **{"_percent": "%", "_px": "pixels", "voxels": "voxels", "_years": "years", "_bpm": "1/min"},
    **{"_cm": "cm", "_kg": "kg"},
    **{"days_since_first": "days", "columns": "A-scans", "coverage": "0 to 1", "dice": "0 to 1"},
    **dict.fromkeys(("_mean", "_std", "_min", "_max"), "the scan's own"),
    **dict.fromkeys(("bias", "_limit", "_error"), "that of the quantity"),
}
_VENTRICLE = {
    "edv": "end-diastolic volume",
    "esv": "end-systolic volume",
    "stroke_volume": "stroke volume: end-diastolic less end-systolic volume",
    "ejection_fraction": "ejection fraction: stroke volume over end-diastolic volume",
    "cardiac_output": "output: stroke volume times heart rate",
    "cardiac": "output",
}
_MEANINGS = {
    "case": "The name of the scan and its mask",
    "cases": "The cases behind the row, separated by |",
    "patient": "The patient, or the code that stands for them",
    "study": "The name of the cardiac cycle",
    "visit": "The visit's name, or the code that stands for its DICOM study",
    "visit_number": "The visit's place among the patient's visits, from 1",
    "days_since_first": "Time since the patient's first visit",
    "condition": "What sets the scan apart from others of its visit, such as rest or stress",
    "eye": "The eye that was scanned",
    "frame": "The frame of a 4D mask, from 1",
    "label": "The structure's value in the mask",
    "name": "The structure's name",
    "note": "Why a number is missing or rough",
    "qc_status": "unreviewed (passed the checks), accepted or corrected (by a reader), withheld "
    "(failed a check), flagged (wrong, and not yet corrected), excluded, or failed (no mask). Of "
    "several cases, the least settled",
    "findings": "What the checks found, each as a code and a sentence, separated by |",
    "reader": "Who reviewed the mask",
    "reader_note": "The reader's note, or the reason for an exclusion",
    "second_reader": "Who made the second reading",
    "review_score": "From 0 to 1, higher for predictions that are more likely to be wrong",
    "message": "Why the case gave no result",
    "sex": "The patient's sex",
    "age_years": "The patient's age at the scan; 90 for anyone older",
    "height_cm": "The patient's height",
    "weight_kg": "The patient's weight",
    "date": "The date of the scan, as cases.csv gives it",
    "heart_rate_bpm": "Heart rate during the scan",
    "voxels": "Size as a count of voxels",
    "volume_ml": "Volume",
    "volume_mm3": "Volume",
    "area_px": "Area in the slice where the structure is largest",
    "area_mm2": "Area in the slice where the structure is largest",
    "en_face_area_mm2": "Area as seen on the fundus",
    "cut_off": "Whether the structure reaches the edge of the scan, so that it may be larger. A "
    "heart's stack may end at its base",
    "partly_drawn": "Whether the structure may go on where nothing was drawn",
    "channel": "The scan's channel, from 1",
    "intensity_mean": "Mean intensity within the structure",
    "intensity_std": "Standard deviation of the intensity within the structure",
    "intensity_min": "Lowest intensity within the structure",
    "intensity_max": "Highest intensity within the structure",
    "ed_case": "The case that holds end-diastole",
    "es_case": "The case that holds end-systole",
    "ed_frame": "The frame of end-diastole, from 1",
    "es_frame": "The frame of end-systole, from 1",
    "phases_from": "What chose the two phases: a reader; a stated name or column; or the volumes, "
    "as the largest and smallest left ventricle",
    "myocardial_mass_g": "Left-ventricular mass: end-diastolic myocardial volume × 1.05 g/ml",
    "myocardial_mass_index_g_m2": "Left-ventricular mass over body surface area",
    "body_surface_area_m2": "Body surface area by Mosteller: √(height in cm × weight in kg / 3600)",
    "thickest_segment_mm": "The largest mean wall thickness of an AHA segment at end-diastole",
    "wall_note": "Why there is no wall thickness",
    "segment": "The AHA segment, from 1 to 16",
    "ed_thickness_mm": "Mean wall thickness at end-diastole",
    "es_thickness_mm": "Mean wall thickness at end-systole",
    "unphased_thickness_mm": "Mean wall thickness in a frame whose place in the cycle is unknown",
    "thickening_mm": "End-systolic less end-diastolic wall thickness",
    "thickening_percent": "Wall thickening, as a share of end-diastolic thickness",
    "thickness_um": "Mean thickness along the A-scans",
    "thickness_px": "Mean thickness along the A-scans",
    "columns": "How many A-scans hold a layer",
    "sector": "The ETDRS sector, within circles of 1, 3 and 6 mm",
    "coverage": "The share of the sector that was scanned and holds a layer",
    "lesion": "The piece's number within its case and structure, from the largest",
    "longest_diameter_mm": "The longest diameter in any direction",
    "in_slice_diameter_mm": "The longest diameter within one slice",
    **{f"centre_{n}": f"The centre's index on the mask's axis {n}, from 0" for n in "ijk"},
    **{
        f"centre_{way}_mm": f"The centre's position in the scanner, towards the patient's {side}"
        for way, side in (("right", "right"), ("anterior", "front"), ("superior", "head"))
    },
    "quantity": "The column that is compared, with its unit",
    "count": "How many cases or cycles were compared",
    "bias": "Mean difference: the masks less the truth, or the first reading less the second",
    "lower_limit": "Lower 95% limit of agreement: bias − 1.96 standard deviations",
    "upper_limit": "Upper 95% limit of agreement: bias + 1.96 standard deviations",
    "mean_absolute_error": "Mean absolute difference",
    "icc": "Intraclass correlation ICC(2,1): two-way random effects, absolute agreement",
    "left_out": "The cases or cycles that have a number only in the truth or the second reading",
    "dice": "Mean overlap of the two readings' masks; in a cine, at end-diastole and end-systole",
}
_SIZES = "thickness_um|thickness_px|volume_ml|volume_mm3|area_mm2|voxels"
_SECTOR = r"central|(?:inner|outer)_(?:superior|inferior|nasal|temporal|image_left|image_right)"


def dictionary_rows(
    columns: Mapping[str, Sequence[str]], tables: Tables
) -> Iterator[dict[str, str]]:
    """A row for each column of each table. `columns` are by the names of the tables' files."""
    own = {key for _, case in tables.sources.values() for key in case.extra}
    wide = {key for row in tables.visits for key in (*row.values, *row.held_back)}
    for table, names in columns.items():
        for column in names:
            is_own = column in own and column not in wide and column not in _MEANINGS
            if is_own or (column.startswith("user_") and column.removeprefix("user_") in own):
                unit, meaning = "", "Your own column of cases.csv"
            else:
                unit, meaning = unit_of(column), meaning_of(column)
            yield {"table": table, "column": column, "unit": unit, "meaning": meaning}


def unit_of(column: str) -> str:
    """The unit that a column's name ends in, or nothing."""
    measured = column.removesuffix("_change")
    unit = next((unit for ending, unit in _UNITS.items() if measured.endswith(ending)), "")
    return "percentage points" if unit == "%" and measured != column else unit


def meaning_of(column: str) -> str:
    """What one of Lamina's columns holds, as a phrase."""
    if column in _MEANINGS:
        return _MEANINGS[column]
    if column.endswith("_change"):
        return f"{column.removesuffix('_change')} less its value at the patient's first visit"
    if match := re.fullmatch(
        rf"([lr])v_({'|'.join(_VENTRICLE)})_(index_)?(ml|percent|l_min)(_m2)?", column
    ):
        side, what = "Left" if match[1] == "l" else "Right", _VENTRICLE[match[2]]
        indexed = f"{what.partition(':')[0]} over body surface area"
        return f"{side}-ventricular {indexed if match[3] else what}"
    if (match := re.fullmatch(r"aha(\d\d)_(.+)", column)) and match[2] in _MEANINGS:
        place = SEGMENTS[int(match[1]) - 1].name
        return f"{_MEANINGS[match[2]]}, in AHA segment {int(match[1])} ({place})"
    if match := re.fullmatch(rf"(.*?)_({_SECTOR})_um", column):
        layer, sector = (text.replace("_", " ") for text in match.groups())
        return f"Mean thickness of {layer} in the {sector} ETDRS sector"
    if match := re.fullmatch(rf"(.*)_({_SIZES})", column):
        return f"{match[1].replace('_', ' ')}: {_MEANINGS[match[2]].lower()}"
    return "Your own column of cases.csv"
