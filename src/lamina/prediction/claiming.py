"""Whether `predict` may write into a folder, which it may not at the cost of a user's work."""

from lamina.datasets import Dataset, read_description
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.prediction.outputs import RECORDS, Outputs

_FILE_ENDINGS = (".nii", ".nii.gz", ".nrrd", ".mha", ".dcm", ".png", ".tif", ".tiff", ".csv")


def claim(outputs: Outputs, dataset: Dataset, description: Description) -> None:
    if conflict := _overlap(outputs, dataset) or _earlier_work(outputs, dataset, description):
        raise LaminaError(f"{conflict}. Give --out another folder.")
    (outputs.folder / RECORDS).mkdir(parents=True, exist_ok=True)


def _overlap(outputs: Outputs, dataset: Dataset) -> str | None:
    folder = outputs.folder.resolve()
    for case in dataset.cases:
        for file in filter(None, (*case.images, case.label)):
            if folder in (file.resolve().parent, file.parent.resolve(), file.resolve()):
                return f"{outputs.folder} holds the input {file.name}, which a mask could replace"
    if not folder.is_dir() and folder.name.lower().endswith(_FILE_ENDINGS):
        return f"{outputs.folder} is named as a file, but masks go into a folder"
    for name in () if (folder / RECORDS).is_dir() else ("cases.csv", "dataset.toml"):
        if (file := outputs.folder / name).exists():
            return f"{file} was not written by `lamina predict`, and would be replaced"
    return None


def _earlier_work(outputs: Outputs, dataset: Dataset, description: Description) -> str | None:
    folder, earlier = outputs.folder, outputs.earlier_rows()
    if (folder / "review.csv").exists():
        for case in dataset.cases:
            if case.name in earlier and not outputs.finished(case):
                return f"{folder} holds a review, and the mask of {case.name} would change under it"
    written = folder / RECORDS / "dataset.toml"
    if written.exists() and read_description(written).model_dump() != description.model_dump():
        if earlier.keys() - {case.name for case in dataset.cases}:
            return f"{folder} holds masks with other labels or spacing, which would be misread"
        if outputs.description_is_edited():
            return f"{folder / 'dataset.toml'} was edited for other labels or spacing than these"
    return None
