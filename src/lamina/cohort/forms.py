"""What a reviewer's page needs in order to write review.csv."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lamina.cohort.cases_table import Rows, image_cell
from lamina.cohort.digests import mask_digest
from lamina.cohort.reading import Output
from lamina.cohort.reviews import (
    CORRECTED,
    REVIEW_FILE,
    Verdict,
    read_verdicts,
    review_digest,
)
from lamina.core.errors import LaminaError, warn
from lamina.core.files import path_as_cell, path_from_cell
from lamina.datasets.case import SCAN_COLUMNS, Case
from lamina.datasets.dataset import Dataset
from lamina.datasets.layouts.cases_csv import TABLE_FILE


@dataclass(frozen=True)
class ReviewForm:
    """A case's row of review.csv, less its `case`, `decision`, `note` and `label`.

    `label` is `accepted_label` if the mask is accepted, and else `correction`. `saved` is the
    case's row in the folder's review; `decision` and `note` are its, if it is about this mask.
    """

    digest: str
    accepted_label: str
    correction: str
    cells: Mapping[str, str | float | None]
    saved: Mapping[str, str] | None = None
    decision: str = ""
    note: str = ""


def review_forms(dataset: Dataset) -> dict[str, ReviewForm]:
    """Each case's form, by its name."""
    verdicts = _saved(dataset)
    rows, by_cells = Rows([v.cells for v in verdicts]), {id(v.cells): v for v in verdicts}
    forms = {}
    for case in dataset.cases:
        saved = rows.find({"case": case.name, "image": image_cell(case.images, dataset.root)})
        forms[case.name] = _form(case, dataset.root, by_cells.get(id(saved)))
    return forms


def _form(case: Case, folder: Path, saved: Verdict | None) -> ReviewForm:
    mask = path_as_cell(case.label, folder) if case.label else ""
    name = case.label.name if case.label else f"{case.name}.nii.gz"
    correction = path_as_cell(folder / CORRECTED / name, folder)
    if saved and saved.decision != "accepted" and saved.label != saved.reviewed:
        correction = saved.cells.get("label") or correction  # the user may have named another
    digest, said = review_digest(case.images, case.label, folder), case.prediction
    cells: dict[str, str | float | None] = {
        "image": image_cell(case.images, folder),
        "patient": case.patient,
        "prediction": mask,
        "review_score": said.review_score if said else None,
        "reasons": ("; ".join(said.reasons) if case.label else said.message) if said else None,
        "digest": digest,
    }
    if not (folder / TABLE_FILE).exists():  # from which they would be read
        cells |= {column: case.cells[column] for column in SCAN_COLUMNS if column in case.cells}
    if saved is None:
        return ReviewForm(digest, mask, correction, cells)
    own = {k: v for k, v in saved.cells.items() if k not in ("case", "decision", "note", "label")}
    corrected = mask_digest(path_from_cell(correction, folder))
    if corrected in saved.rejected and correction != mask:
        cells["rejected"] = f"m{corrected}"
    same = saved.reviewed == case.label and saved.seen == mask_digest(case.label)
    decision, note = (saved.decision, saved.cells.get("note", "")) if same else ("", "")
    return ReviewForm(digest, mask, correction, own | cells, saved.cells, decision, note)


def _saved(dataset: Dataset) -> list[Verdict]:
    file = (isinstance(dataset, Output) and dataset.review) or dataset.root / REVIEW_FILE
    try:
        verdicts = read_verdicts(file) if file.is_file() else []
    except LaminaError as error:
        warn(f"The saved decisions are not shown. {error}")
        return []
    valid = [verdict for verdict in verdicts if not verdict.mismatch()]
    if stale := len(verdicts) - len(valid):
        warn(f"{file} holds {stale} decision(s) on other scans or masks. Review those cases again.")
    return valid
