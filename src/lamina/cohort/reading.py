"""Opening an output folder, or a review, as a data set that knows who made each mask."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from lamina.cohort.digests import mask_digest, scan_digest
from lamina.cohort.records import RECORDS, Record, Records
from lamina.cohort.reviews import CORRECTED, REVIEW_FILE, read_verdicts
from lamina.core.errors import LaminaError
from lamina.core.locking import refuse_if_locked
from lamina.core.scan import LabelMap, Scan
from lamina.datasets.case import Author, Case
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.layouts.cases_csv import TABLE_FILE, from_rows
from lamina.datasets.tables import read_rows, read_table

Made = Mapping[Path, tuple[str, Record]]  # each mask's case and record


@dataclass(frozen=True)
class Output(Dataset):
    """Predictions as they were when opened. `review` is the table, if that is a review."""

    review: Path | None = None
    made: Made = field(default_factory=dict, compare=False, repr=False)

    def read_mask(self, case: Case, scan: Scan | None = None) -> LabelMap:
        """The case's mask, unless a prediction has replaced it since the table was read."""
        mask = super().read_mask(case, scan)
        if case.label and case.label in self.made:
            name, then = self.made[case.label]
            if (now := Records(self.root).load(name)) and now.files != then.files:
                raise LaminaError(
                    f"{case.label} was predicted again while {self.root} was being read. "
                    "Let `lamina predict` finish, and run this again."
                )
        return mask


def is_output(path: Path) -> bool:
    """Whether `path` is a folder that `predict` wrote, the table of one, or a review."""
    with suppress(OSError):
        if path.is_dir():
            return (path / RECORDS).is_dir() or _is_listing(_columns(path / TABLE_FILE))
    columns = _columns(path)
    return _is_listing(columns) or _is_review(path, columns)


def open_output(path: Path) -> Dataset:
    """The cases of what `is_output` knows. A decision on other masks is a fatal problem."""
    table = path / TABLE_FILE if path.is_dir() else path
    records = Records(table.parent)
    refuse_if_locked(records.folder)
    made = {
        mask: (name, record)
        for name, record in records.load_all().items()
        if (mask := records.mask(record))
    }
    review = table if _is_review(table, _columns(table)) else None
    dataset = (_open_review if review else _open_listing)(table, made)
    parts = {part.name: getattr(dataset, part.name) for part in fields(Dataset) if part.init}
    return Output(**parts, review=review, made=made)


def unread_corrections(dataset: Dataset) -> str | None:
    """A note for whoever reads a model's masks from a folder that also holds corrections."""
    if isinstance(dataset, Output) and not dataset.review and (dataset.root / CORRECTED).is_dir():
        return (
            f"The corrections in {dataset.root / CORRECTED} were not measured. For the "
            f"reviewed cases as corrected, give {dataset.root / REVIEW_FILE}."
        )
    return None


def _open_listing(table: Path, made: Made) -> Dataset:
    folder, rejected = table.parent, {}
    with suppress(LaminaError):  # a review that cannot be read is refused when it is opened
        rejected = {v.reviewed: v.rejected for v in read_verdicts(folder / REVIEW_FILE)}
    rows = read_rows(table) if table.exists() else enumerate(_recorded_rows(folder, made))
    dataset = from_rows(table, ((line, _settled(row)) for line, row in rows))
    cases, problems = [], []
    for case in dataset.cases:
        known = made.get(case.label) if case.label else None
        if known and _scan_has_changed(case, known[1], folder):
            message = (
                f"{case.file} has changed since {case.label} was predicted. "
                "Run `lamina predict` again."
            )
            problems.append(Problem(case.file, message, fatal=False))
            said = "; ".join(filter(None, (case.cells.get("message"), message)))
            case = case.with_cells({"message": said})
        content = mask_digest(case.label)
        author = _author(
            case.label, content, made, "model" if case.cells.get("status") else "person"
        )
        cases.append(replace(case, author=author, flagged=content in rejected.get(case.label, ())))
    return replace(dataset, cases=tuple(cases), problems=(*dataset.problems, *problems))


def _open_review(table: Path, made: Made) -> Dataset:
    verdicts, problems = read_verdicts(table), []
    for verdict in verdicts:
        if mismatch := verdict.mismatch():
            message = (
                f"{table}, line {verdict.line}: the decision {mismatch}. Put the review in the "
                "folder that it is about, or make a new report and review that case again."
            )
            problems.append(Problem(table, message))
    dataset = from_rows(table, ((verdict.line, verdict.row) for verdict in verdicts))
    by_label, cases = {verdict.label: verdict for verdict in verdicts}, []
    for case in dataset.cases:
        if case.label in by_label:
            verdict, content = by_label[case.label], mask_digest(case.label)
            unknown: Author = "model" if "status" in verdict.listed else "person"
            if verdict.decision != "accepted" and verdict.label != verdict.reviewed:
                unknown = "corrected"
            author = _author(case.label, content, made, unknown)
            if verdict.decision == "accepted":
                case = replace(case, author="accepted" if author == "model" else author)
            else:
                unchanged = author == "model" and verdict.decision == "flagged"
                case = replace(
                    case, author=author, flagged=unchanged or content in verdict.rejected
                )
        cases.append(case)
    return replace(dataset, cases=tuple(cases), problems=(*dataset.problems, *problems))


def _author(mask: Path | None, content: str, made: Made, unknown: Author) -> Author:
    if mask and mask in made:
        written = made[mask][1].files.get(mask.name)
        return "model" if not content or written in (None, content) else "corrected"
    return "corrected" if mask and mask.parent.name == CORRECTED else unknown


def _scan_has_changed(case: Case, record: Record, folder: Path) -> bool:
    if record.scan is None or record.scan.is_untouched(folder):
        return False
    return scan_digest(case.images, folder).content not in ("", record.scan.content)


def _recorded_rows(folder: Path, made: Made) -> Iterator[dict[str, str]]:
    """What a table that was deleted said."""
    for _, record in made.values():
        if record.row and Records(folder).is_listed(record):
            yield {column: "" if cell is None else str(cell) for column, cell in record.row.items()}


def _settled(row: dict[str, str]) -> dict[str, str]:
    """To a reader, a case that a stopped command did not reach has failed."""
    return row | {"status": "failed"} if row.get("status") == "pending" else row


def _columns(table: Path) -> Iterable[str]:
    with suppress(OSError, LaminaError):
        if table.suffix.lower() in (".csv", ".tsv") and table.is_file():
            return read_table(table).columns
    return ()


def _is_listing(columns: Iterable[str]) -> bool:
    return {"status", "review_score"} <= set(columns)


def _is_review(table: Path, columns: Iterable[str]) -> bool:
    if "decision" not in columns or _is_listing(columns):
        return False
    return "prediction" in columns or (table.parent / RECORDS).is_dir()
