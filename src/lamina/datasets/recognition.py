"""The one recogniser of layouts: what a path holds, judged without reading a voxel."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.description_file import DESCRIPTION_FILE
from lamina.datasets.layouts.acdc import open_acdc
from lamina.datasets.layouts.cases_csv import TABLE_FILE, open_table
from lamina.datasets.layouts.folders import open_folders
from lamina.datasets.layouts.nnunet import MANIFEST_FILE, open_nnunet
from lamina.datasets.layouts.structure_folders import open_subjects
from lamina.datasets.layouts.synapse import open_prepared, open_raw_synapse
from lamina.datasets.listing import entries, file_named
from lamina.datasets.own_output import is_predictions, open_predictions
from lamina.formats.links import dangling_message, is_dangling

_LAYOUTS = (open_nnunet, open_acdc, open_raw_synapse, open_folders, open_prepared, open_subjects)
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_COPY = r"([ _-]*(\(\d+\)|copy))*"
# What editors, browsers and spreadsheets make of each name, and how to mend it.
_NEAR_MISSES = {
    TABLE_FILE: (
        re.compile(rf"cases?{_COPY}(\.(csv|tsv|txt|xls[xm]?|ods|numbers))+"),
        f'save it as "CSV UTF-8" under the name {TABLE_FILE}',
    ),
    DESCRIPTION_FILE: (
        re.compile(rf"data[ _]?sets?{_COPY}(\.(toml|tml|txt|rtf|docx?|ya?ml|ini))+"),
        f"save it as plain text under the name {DESCRIPTION_FILE}",
    ),
}


def recognise(path: Path, *, prefer_drawn: bool = False) -> Dataset | None:
    """The data set or the predictions at `path`, as its layout alone describes them.

    A folder can hold both. It then counts as predictions, unless `prefer_drawn`.
    """
    if is_dangling(path):
        raise LaminaError(dangling_message(path))
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise LaminaError(f"{path} does not exist. Check the path.")
    if path.name.lower() in (DESCRIPTION_FILE, MANIFEST_FILE) and path.is_file():
        path = path.parent
    if is_predictions(path):
        drawn = _by_folders(path) if prefer_drawn and path.is_dir() else None
        if drawn and any(case.label and case.author == "person" for case in drawn.cases):
            message = (
                f"{path} also holds predictions, which are left out. Move them, with their "
                f"{TABLE_FILE} and {DESCRIPTION_FILE}, to a folder of their own."
            )
            return replace(drawn, problems=(*drawn.problems, Problem(path, message, fatal=False)))
        return open_predictions(path)
    if path.is_dir():
        table = file_named(path, TABLE_FILE)
        return open_table(table) if table else _by_folders(path)
    if path.suffix.lower() in _WORKBOOKS:
        raise LaminaError(f'{path} is a workbook. Save it as "CSV UTF-8".')
    return open_table(path) if path.suffix.lower() in (".csv", ".tsv") else None


def is_dataset(folder: Path) -> bool:
    """Whether `folder` holds a data set other than predictions, be it sound or not."""
    try:
        if is_predictions(folder):
            found = _by_folders(folder)
            return bool(found and any(c.label and c.author == "person" for c in found.cases))
        return folder.is_dir() and recognise(folder) is not None
    except LaminaError:
        return True


def passed_over(given: Path, root: Path) -> Iterator[Problem]:
    """The files in `root` that look like a table or a description, but are not read as one."""
    files = entries(root)
    for name, (pattern, fix) in _NEAR_MISSES.items():
        if file_named(root, name) or (name == TABLE_FILE and not given.is_dir()):
            continue
        for file in (file for file in files if pattern.fullmatch(file.name.lower())):
            yield Problem(file, f"{file} is not used. To use it, {fix}.", fatal=False)


def _by_folders(folder: Path) -> Dataset | None:
    return next(filter(None, (layout(folder) for layout in _LAYOUTS)), None)
