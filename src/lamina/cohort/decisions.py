"""Readers' decisions: the status that they give a case, and the log that is their audit trail.

The log only grows. It is kept as one JSON object a line among the records, out of a spreadsheet's
reach, and `decisions.csv` shows the same rows. A spreadsheet may hold that file open, sort it,
reformat it or save an older copy over it, and no decision changes: the file is brought up to date
at the next chance.
"""

import csv
import io
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self, get_args

from lamina.cohort.records import short_hash
from lamina.core.errors import Affects, Finding, LaminaError
from lamina.core.files import as_cell, write_bytes
from lamina.core.tables import read_table
from lamina.datasets.case import Case

Status = Literal["failed", "flagged", "withheld", "excluded", "unreviewed", "corrected", "accepted"]
# From the least settled to the most.
STATUSES: tuple[Status, ...] = (
    "failed",
    "flagged",
    "withheld",
    "excluded",
    "unreviewed",
    "corrected",
    "accepted",
)
Ruling = Literal["accepted", "flagged", "excluded"]

DECISIONS_FILE = "decisions.csv"

# `corrected` is a whole mask that a reader handed in; `edited` is strokes, or a file that another
# program saved into the folder; `reverted` is a return to the prediction.
Action = Literal[
    "accepted",
    "flagged",
    "excluded",
    "taken back",
    "note",
    "corrected",
    "edited",
    "reverted",
    "frames",
    "series",
]
DIGESTS = ("scan", "mask", "voxels")
DIGEST_MARK = "#"  # keeps a spreadsheet from reading a digest such as 12e45 as a number


@dataclass(frozen=True, kw_only=True, repr=False)
class CohortCase(Case):
    """A case with what the checks found and what readers decided.

    Its `label` is the file of the mask that counts: the correction, else the prediction.

    Attributes:
        findings: Everything that was found about the case.
        checks: Those of the findings that come from checks on results.
        decision: `accepted`, `flagged` or `excluded`, if a reader's decision is in force.
        corrected: Whether the mask that counts is a reader's correction.
        finished: Whether a reader accepted it while drawing. That page shows no checks on results,
            so this overrules none.
        predicted: The file of the model's own mask.
        reader: Who made the decision, the correction or the note.
        note: The reader's note.
        frames: End-diastole and end-systole, counted from 1, if a reader chose them.
        edited_frames: The frames that a reader changed, counted from 1.
        review_score: From 0 to 1, higher for predictions to look at first.
        mask_digest: Identifies the file of the mask that counts.
        scan_digest: Identifies the scan.
        folder: The cohort's folder. It is None in a second reading, which stores no checks.
    """

    checks: tuple[Finding, ...] = ()
    decision: Ruling | None = None
    corrected: bool = False
    finished: bool = False
    predicted: Path | None = None
    reader: str = ""
    note: str = ""
    frames: tuple[int, int] | None = None
    edited_frames: tuple[int, ...] = ()
    review_score: float | None = None
    mask_digest: str = ""
    scan_digest: str = ""
    folder: Path | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"<case {self.name}: {self.qc_status}>"

    @property
    def qc_status(self) -> Status:
        """One of `unreviewed`, `accepted`, `corrected`, `withheld`, `flagged`, `excluded` and
        `failed`."""
        if self.decision == "excluded":
            return "excluded"
        if self.label is None and not self.corrected:
            return "failed"
        if self.decision == "flagged":
            return "flagged"
        if not self._overruled or "all" in held_by(self.findings, overruled=True):
            status = status_of(self.findings)
            return "accepted" if self.finished and status == "unreviewed" else status
        return "corrected" if self.corrected else "accepted"

    @property
    def held(self) -> frozenset[Affects]:
        """The kinds of number that may not be written for this case."""
        if self.qc_status in ("excluded", "failed", "flagged"):
            return frozenset(["all"])
        return held_by(self.findings, self._overruled)

    def with_checks(self, checks: Iterable[Finding]) -> Self:
        """The case with these findings of the checks on results, in place of the stored ones."""
        new = tuple(dict.fromkeys(checks))
        others = (finding for finding in self.findings if finding not in self.checks)
        return replace(self, findings=tuple(dict.fromkeys((*others, *new))), checks=new)

    @property
    def _overruled(self) -> bool:
        return self.corrected or self.decision == "accepted"


def held_by(findings: Iterable[Finding], overruled: bool = False) -> frozenset[Affects]:
    """The kinds of number that `findings` hold back, before or after a reader overrules them."""
    severities = ("invalid",) if overruled else ("withhold", "invalid")
    return frozenset(finding.affects for finding in findings if finding.severity in severities)


def status_of(findings: Iterable[Finding]) -> Status:
    """The status of a mask on which no reader has ruled."""
    return "withheld" if held_by(findings) else "unreviewed"


def least_settled(statuses: Iterable[Status]) -> Status:
    """The status of a row that is made from several cases."""
    return min(statuses, key=STATUSES.index)


def now(seconds: float | None = None) -> str:
    """The local time with its offset from UTC, or that of `seconds` since 1970."""
    moment = datetime.now() if seconds is None else datetime.fromtimestamp(seconds)
    return moment.astimezone().isoformat(timespec="seconds")


@dataclass(frozen=True, kw_only=True)
class Decision:
    """One row of the log.

    Attributes:
        time: When it was done.
        reader: Who did it. It is empty for work that was found in a file.
        case: The case's name.
        decision: What was done.
        note: The case's note from then on.
        ed_frame: The frame chosen as end-diastole, counted from 1.
        es_frame: The frame chosen as end-systole.
        edited_frames: The frames of a correction that a reader changed.
        series: The scan chosen for the case, as cases.csv would name it.
        scan: The digest of the scan that was seen.
        mask: The digest of the file of the mask that was seen, or saved.
        voxels: The digest of that mask's voxels and label names, which outlasts a new file.
        origin: The file of an earlier Lamina that the row was taken from, and the row's digest.
    """

    time: str = field(default_factory=now)
    reader: str = ""
    case: str
    decision: Action
    note: str = ""
    ed_frame: int | None = None
    es_frame: int | None = None
    edited_frames: tuple[int, ...] = ()
    series: str = ""
    scan: str = ""
    mask: str = ""
    voxels: str = ""
    origin: str = ""

    def is_of_scan(self, scan: str) -> bool:
        """Whether it was made on this scan. A scan that cannot be read is taken as unchanged."""
        return not (self.scan and scan) or self.scan == scan


COLUMNS = tuple(column.name for column in fields(Decision))
SHOWN_COLUMNS = (*COLUMNS, "entry")  # the rows' numbers keep their order through any sorting


class DecisionLog:
    """The log in `file`, with its copy for spreadsheets in `shown`.

    Whoever calls `append` or `show` holds the cohort's write lock.
    """

    def __init__(self, file: Path, shown: Path) -> None:
        self.file, self.shown = file, shown
        self.rows: list[Decision] = []
        self._by_case: dict[str, list[Decision]] = defaultdict(list)
        self._bytes_read = 0
        self._table = bytearray("\ufeff".encode() + _as_csv([SHOWN_COLUMNS]))
        self._rows_in_table = 0
        self._unwritten: list[Decision] = []
        if shown.exists() and not file.exists():  # the folder was copied without its hidden part
            self._unwritten = _read_shown(shown)
            self.remember(self._unwritten)
        self.read()

    def of(self, case: str) -> Sequence[Decision]:
        return self._by_case.get(case, ())

    def read(self) -> None:
        """Take in the rows that any process has added since the last call."""
        with suppress(FileNotFoundError), self.file.open("rb") as stream:
            stream.seek(self._bytes_read)
            whole, newline, _ = stream.read().rpartition(b"\n")
            self._bytes_read += len(whole) + len(newline)
            rows = list(map(_from_json, json_lines(whole)))
            self.remember(rows[len(self._unwritten) :])
            self._unwritten = self._unwritten[len(rows) :]

    def remember(self, rows: Iterable[Decision]) -> None:
        """Count rows without writing them, as is needed in a folder that is read-only."""
        for row in rows:
            self.rows.append(row)
            self._by_case[row.case].append(row)

    def append(self, *rows: Decision) -> None:
        if self._unwritten and not self.file.exists():
            append_lines(self.file, map(asdict, self._unwritten))
        append_lines(self.file, map(asdict, rows))
        self.read()

    def is_shown(self) -> bool:
        """Whether `decisions.csv` is up to date."""
        with suppress(OSError):
            return not self.rows or self.shown.read_bytes() == self._as_table()
        return False

    def show(self) -> None:
        """Bring `decisions.csv` up to date, unless another program holds it."""
        if not self.rows or self._unwritten:
            return
        table = self._as_table()
        with suppress(OSError, LaminaError), self.shown.open("a+b") as stream:
            stream.seek(0)
            there = stream.read()
            if not table.startswith(there):  # it was saved by a person, perhaps with remarks
                write_bytes(self.file.with_name(f"resaved-{short_hash(there)}.csv"), there)
                stream.truncate(0)
                there = b""
            stream.write(table[len(there) :])

    def _as_table(self) -> bytearray:
        new = enumerate(self.rows[self._rows_in_table :], self._rows_in_table + 1)
        self._table += _as_csv(_cells(entry, row) for entry, row in new)
        self._rows_in_table = len(self.rows)
        return self._table


def rulings(rows: Iterable[Decision]) -> list[Decision]:
    """Those of a case's acceptances, flags and exclusions that were not taken back, in order."""
    standing: list[Decision] = []
    for row in rows:
        if row.decision in ("accepted", "flagged", "excluded"):
            standing.append(row)
        elif row.decision == "taken back":
            del standing[-1:]
    return standing


def append_lines(file: Path, values: Iterable[object]) -> None:
    """Add a line of JSON for each value, and return once they are on disk."""
    lines = "".join(f"{json.dumps(value)}\n" for value in values).encode()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a+b") as stream:
            stream.seek(max(stream.tell() - 1, 0))
            torn = stream.read(1) not in (b"", b"\n")
            stream.write(b" torn\n" * torn + lines)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        raise LaminaError(
            f"{file} could not be written: {error.strerror or error}. Nothing was saved. Free "
            "some space, or work on a copy of the folder that you may write to."
        ) from error


def json_lines(content: bytes) -> Iterator[dict[str, Any]]:
    """The object on each line. One that a crash tore was never called saved, and is skipped."""
    for line in content.split(b"\n"):
        with suppress(ValueError):
            yield json.loads(line)


def _read_shown(file: Path) -> list[Decision]:
    """The rows of a `decisions.csv`, as Lamina wrote it or a spreadsheet sorted and saved it."""
    rows = []
    table = read_table(file, SHOWN_COLUMNS, required=("case", "decision"))
    for row in sorted(table.rows, key=lambda row: row.number("entry") or math.inf):
        values: dict[str, Any] = {column: row.get(column, "") for column in COLUMNS}
        values["decision"] = row["decision"].casefold()
        if values["decision"] not in get_args(Action):
            raise LaminaError(
                f"{file}, line {row.line}, has the decision {row['decision']!r:.40}. Write one of "
                f"{', '.join(get_args(Action))}, or delete the line."
            )
        values |= {column: values[column].removeprefix(DIGEST_MARK) for column in DIGESTS}
        for column in ("ed_frame", "es_frame"):
            values[column] = int(row.number(column) or 0) or None
        values["edited_frames"] = tuple(map(int, re.findall(r"\d+", values["edited_frames"])))
        rows.append(Decision(**values))
    return rows


def _from_json(values: dict[str, Any]) -> Decision:
    values["edited_frames"] = tuple(values["edited_frames"])
    return Decision(**values)


def _cells(entry: int, row: Decision) -> list[object]:
    cells = vars(row) | {"edited_frames": " ".join(map(str, row.edited_frames)), "entry": entry}
    cells |= {column: cells[column] and f"{DIGEST_MARK}{cells[column]}" for column in DIGESTS}
    return [as_cell(cells[column]) for column in SHOWN_COLUMNS]


def _as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
