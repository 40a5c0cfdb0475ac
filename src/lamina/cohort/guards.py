"""Folders that `predict` may not write into, since a user's data would be replaced or misread."""

import os
from collections.abc import Sequence
from pathlib import Path

from lamina import formats
from lamina.cohort.records import RECORDS
from lamina.core.errors import LaminaError
from lamina.datasets.case import Case
from lamina.datasets.description_file import DESCRIPTION_FILE
from lamina.datasets.layouts.cases_csv import TABLE_FILE
from lamina.datasets.recognition import is_dataset


def another_folder(conflict: str) -> LaminaError:
    return LaminaError(f"{conflict}. Give --out another folder.")


def check_place(folder: Path, cases: Sequence[Case]) -> None:
    """Refuse a folder that holds the inputs, or that is a data set."""
    real = os.path.realpath(folder)
    for file in (file for case in cases for file in (*case.images, case.label) if file):
        target = os.path.realpath(file)
        if real in (target, str(Path(target).parent), os.path.realpath(file.parent)):
            raise another_folder(
                f"{folder} holds the input {file.name}, which a mask could replace"
            )
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        if formats.format_of(folder) or folder.suffix.lower() == ".csv":
            raise another_folder(f"{folder} is named as a file, but masks go into a folder")
    elif not (folder / RECORDS).is_dir():
        for file in folder.iterdir():
            if file.name.lower() in (TABLE_FILE, DESCRIPTION_FILE):
                raise another_folder(
                    f"{file} was not written by `lamina predict`, and would be replaced"
                )
        if is_dataset(folder):
            raise another_folder(
                f"{folder} is a data set, and predictions would be taken for its true masks"
            )
