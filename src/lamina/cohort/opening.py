"""Opening a cohort, and opening any data so that readers' decisions govern it.

`datasets` knows nothing of decisions: to it a cohort is a table of a model's masks. So whatever
uses masks opens them here.
"""

import os
from dataclasses import fields, replace
from pathlib import Path

from lamina.cohort import migrations
from lamina.cohort.cohort import Cohort
from lamina.cohort.corrections import CORRECTED
from lamina.cohort.decisions import DECISIONS_FILE, CohortCase
from lamina.core.errors import LaminaError
from lamina.datasets.case import Case
from lamina.datasets.checks import survey
from lamina.datasets.checks.result import CheckResult
from lamina.datasets.dataset import AnyMasks, Dataset
from lamina.datasets.gathering import as_dataset
from lamina.datasets.joining import Data, open_together
from lamina.datasets.layouts.challenges import Benchmark
from lamina.datasets.listing import TABLE_FILE, is_predictions
from lamina.datasets.opening import is_dataset, open_dataset


def open_cohort(
    path: str | os.PathLike[str], *, second_reading: bool = False, check_scans: bool = True
) -> Cohort:
    """Open the folder that `predict` wrote, to read or to record what readers make of its cases.

    Args:
        path: The folder. A review.csv or a `NAME-labelled` folder of an earlier Lamina opens the
            folder that it is about, with its decisions, notes and corrections.
        second_reading: Open the second reading, which starts from the predictions, sees nothing of
            the first, and never changes the table.
        check_scans: False opens thousands of DICOM series at once. A scan that has changed then
            shows only when its case is read, decided or measured.

    Example:
        >>> cohort = lamina.open_cohort(lamina.predict("run", "scan.nii.gz", "reviewed").folder)
        >>> cohort.accept("scan", reader="AB")
        <case scan: accepted>
    """
    path = Path(path)
    folder = _folder_of(path)
    if folder is None:
        found = "is not a folder that `predict` wrote" if path.exists() else "does not exist"
        raise LaminaError(f"{path} {found}. Give the folder that holds the predicted masks.")
    cohort = Cohort(folder, second_reading, check_scans=check_scans)
    if not second_reading:
        migrations.import_earlier_work(cohort, path)
    cohort.save_edits()
    return cohort


def is_cohort(path: str | os.PathLike[str]) -> bool:
    """Whether `open_cohort` takes this path."""
    return _folder_of(Path(path)) is not None


def open_reviewed(masks: AnyMasks) -> Dataset:
    """Open masks to measure or show: each case of a cohort comes with the mask that counts.

    Args:
        masks: A cohort, or masks in any other form. Those that lie in a cohort are looked up there.
    """
    if isinstance(masks, str | os.PathLike) and is_cohort(masks):
        return open_cohort(masks).dataset
    return _with_decisions(as_dataset(masks))


def open_predictions(masks: AnyMasks) -> Dataset:
    """Open masks to score: of a cohort, the model's own, whatever readers made of them."""
    is_path = isinstance(masks, str | os.PathLike)
    dataset = open_cohort(masks).dataset if is_path and is_cohort(masks) else as_dataset(masks)
    if not any(isinstance(case, CohortCase) for case in dataset.cases):
        return dataset
    return replace(dataset, cases=tuple(map(_as_predicted, dataset.cases)))


def open_for_training(
    data: Data, benchmark: Benchmark | None = None, *, strict: bool = True, pooled: bool = False
) -> Dataset:
    """As `datasets.open_together`, with the mask that counts for each case of a cohort.

    A mask that was flagged, excluded or withheld is marked `flagged`, and is never trained on. A
    review.csv or a `NAME-labelled` folder gives only the masks that a reader has worked on.
    """
    sources = [data] if isinstance(data, str | os.PathLike | Dataset) else data
    opened = [_for_training(source, strict) for source in sources]
    return open_together(opened, benchmark, strict=strict, pooled=pooled)


def _for_training(source: str | os.PathLike[str] | Dataset, strict: bool) -> Dataset:
    if isinstance(source, Dataset):
        return _with_decisions(source)
    path = Path(source)
    folder = _folder_of(path)
    # A folder may hold a data set of drawn masks beside its predictions.
    if folder is None or (folder == path and is_dataset(path)):
        return _with_decisions(open_dataset(path, strict=strict))
    cohort = open_cohort(path)
    dataset = cohort.dataset
    cases = [case for case in cohort.cases if case.label or case.decision != "excluded"]
    if path.name.lower() != TABLE_FILE and path != folder:
        cases = [case for case in cases if case.decision or case.corrected]
        if not cases:
            raise LaminaError(f"No case of {folder} has been reviewed. Run `lamina review` first.")
    return replace(dataset, cases=tuple(cases))


def check(data: Data) -> CheckResult:
    """Say what a data set holds and list its problems, as training would see it.

    Args:
        data: A folder, a cases.csv or an open data set; or a list of them, checked as one.

    Example:
        >>> result = lamina.check("data")
        >>> result.errors, len(result.to_frame())
        ((), 20)
    """
    return survey.check(open_for_training(data, strict=False))


def _folder_of(path: Path) -> Path | None:
    """The cohort that a path stands for. An earlier manual names files that are no longer made."""
    if path.suffix.lower() in (".csv", ".tsv") and not os.path.isdir(path):  # noqa: PTH112
        named = path.name.lower() in (TABLE_FILE, DECISIONS_FILE) or migrations.is_review(path)
        return path.parent if named and is_predictions(path.parent) else None
    if source := migrations.source_of_project(path):
        return _folder_of(source) if source != path.resolve() else None
    if path.name.endswith(migrations.PROJECT_SUFFIX) and not os.path.lexists(path):
        path = path.with_name(path.name.removesuffix(migrations.PROJECT_SUFFIX) or path.name)
    return path if os.path.isdir(path) and is_predictions(path) else None  # noqa: PTH112


def _with_decisions(dataset: Dataset) -> Dataset:
    """`dataset`, in which each mask that lies in a cohort gives way to the mask that counts."""
    plain = [case.label for case in dataset.cases if case.label and type(case) is Case]
    homes = {mask.parent.parent if mask.parent.name == CORRECTED else mask.parent for mask in plain}
    by_mask = {
        os.path.realpath(mask): case
        for home in homes
        if is_predictions(home)
        for case in open_cohort(home).cases
        for mask in (case.predicted, case.label)
        if mask
    }
    if not by_mask:
        return dataset
    cases = []
    for case in dataset.cases:
        if case.label and (known := by_mask.get(os.path.realpath(case.label))):
            # The data set has the last word on the scan and the patient; the cohort on the mask.
            stated = {part.name: getattr(case, part.name) for part in fields(Case) if part.init}
            for name in ("label", "author", "flagged", "findings"):
                stated.pop(name, None)
            case = replace(known, **stated) if case.images else known
        cases.append(case)
    return replace(dataset, cases=tuple(cases))


def _as_predicted(case: Case) -> Case:
    if not isinstance(case, CohortCase):
        return case
    given = {part.name: getattr(case, part.name) for part in fields(Case) if part.init}
    own = case.author == "person" or (case.corrected and case.label == case.predicted)
    author = case.author if own else "model"
    return replace(Case(**given), label=case.predicted, author=author, flagged=False)
