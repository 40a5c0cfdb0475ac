"""`review.csv`: decisions, each tied by a digest to the scan and mask that the reviewer saw."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lamina.cohort.cases_table import OWNED, Rows, images_in
from lamina.cohort.digests import mask_digest, scan_digest
from lamina.cohort.records import Record, Records
from lamina.core.files import path_from_cell
from lamina.datasets.dataset import is_present
from lamina.datasets.layouts.cases_csv import TABLE_FILE
from lamina.datasets.listing import as_on_disk
from lamina.datasets.tables import read_rows

REVIEW_FILE = "review.csv"
CORRECTED = "corrected"

_DECIDED = ("decision", "note", "prediction", "digest", "rejected")
_SCORE_TOLERANCE = 1e-4  # a spreadsheet may round the last digit


def correction_of(records: Records, record: Record) -> Path | None:
    """The correction of a recorded mask, if one was saved."""
    mask = records.mask(record)
    file = mask and records.folder / CORRECTED / mask.name
    return file if file and file.exists() else None


def review_digest(images: Sequence[Path], mask: Path | None, folder: Path) -> str:
    """The scan's digest and the mask's; either is empty if its files cannot be read."""
    return f"s{scan_digest(images, folder).content}m{mask_digest(mask)}"


@dataclass(frozen=True)
class Verdict:
    """A row of review.csv, beside the `listed` row of its case in cases.csv, which may be empty."""

    folder: Path
    line: int
    cells: Mapping[str, str]
    listed: Mapping[str, str]

    @property
    def decision(self) -> str:
        return self.cells.get("decision", "").casefold()

    @property
    def label(self) -> Path | None:
        return self._path(self.cells, "label")

    @property
    def reviewed(self) -> Path | None:
        return self._path(self.cells, "prediction")

    @cached_property
    def seen(self) -> str:
        """The digest of the mask that was reviewed. A row without one trusts that file."""
        return self._digests[1] if self.cells.get("digest") else mask_digest(self.reviewed)

    @property
    def rejected(self) -> set[str]:
        """The digests of this case's masks that were flagged, in this review or one before it."""
        earlier = {word.removeprefix("m") for word in self.cells.get("rejected", "").split()}
        return (earlier | ({self.seen} if self.decision == "flagged" else set())) - {""}

    @cached_property
    def row(self) -> dict[str, str]:
        """The cells, with what cases.csv says of the case, such as its eye."""
        own = {column: cell for column, cell in self.cells.items() if cell}
        if own.get("patient") == own.get("case"):  # as when none is known
            own.pop("patient", None)
        shared, scan = [], images_in(self.listed.get("image", ""), self.folder)
        if scan and all(map(is_present, scan)):  # the review's may have moved, or be another's
            own["image"] = self.listed["image"]
        if self.label == self._path(self.listed, "label"):
            shared += ["message", "uncertainty"]
        stated = {
            column: cell
            for column, cell in self.listed.items()
            if cell and (column in shared or column not in (*OWNED, "from_split", *_DECIDED))
        }
        return {**self.cells, **stated, **own}

    def mismatch(self) -> str | None:
        """Why the decision is not about the files that are there."""
        corrected = self.decision != "accepted" and self.label and self.label.exists()
        scan = self._digests[0]
        images = images_in(self.row.get("image", ""), self.folder)
        if scan and scan_digest(images, self.folder).content not in ("", scan):
            return f"was made on another scan than {images[0]}"
        if corrected:  # which is a mask of this scan, whatever became of the one it corrects
            return None
        if self.cells.get("digest"):
            differs = self.seen and mask_digest(self.reviewed) not in ("", self.seen)
        else:
            differs = self._scores_differ()
        return f"was made on another mask than {self.reviewed}" if differs else None

    @property
    def _digests(self) -> tuple[str, str]:
        scan, _, mask = self.cells.get("digest", "").removeprefix("s").partition("m")
        return scan, mask

    def _scores_differ(self) -> bool:
        """With no digest, the review score is what tells one prediction from another."""
        if self.listed.get("status") == "ok":
            with suppress(KeyError, ValueError):
                then, now = (float(row["review_score"]) for row in (self.cells, self.listed))
                return abs(then - now) > _SCORE_TOLERANCE
        return False

    def _path(self, row: Mapping[str, str], column: str) -> Path | None:
        return as_on_disk(path_from_cell(row[column], self.folder)) if row.get(column) else None


def read_verdicts(path: Path) -> list[Verdict]:
    table = path.with_name(TABLE_FILE)
    joined = table.is_file() and table != path
    listed = Rows([row for _, row in read_rows(table)] if joined else [])
    return [Verdict(path.parent, line, row, listed.find(row)) for line, row in read_rows(path)]
