"""Writing an output folder, in an order that keeps its table true wherever a command is killed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lamina.cohort.cases_table import PENDING, about, write_table
from lamina.cohort.digests import scan_digest
from lamina.cohort.drafts import Draft
from lamina.cohort.guards import another_folder
from lamina.cohort.records import Record, Records, Row
from lamina.cohort.reviews import CORRECTED, REVIEW_FILE, correction_of
from lamina.cohort.triage import Job, Task, triage
from lamina.core.description import Description
from lamina.core.errors import collect_warnings
from lamina.core.files import write_bytes
from lamina.core.scan import Scan
from lamina.datasets.case import Case
from lamina.datasets.description_file import DESCRIPTION_FILE, read_description, write_description
from lamina.datasets.layouts.cases_csv import TABLE_FILE


@dataclass
class OutputFolder:
    """One command's work in a folder, whose lock it holds: `begin`, a `Draft` a case, `end`."""

    path: Path
    job: Job
    cases: Sequence[Case]
    description: Description
    _tasks: dict[str, Task] = field(default_factory=dict)
    _relabelled: bool = False

    @property
    def records(self) -> Records:
        return Records(self.path)

    def begin(self) -> dict[str, Row]:
        """Clear the way for the cases to segment, and give the rows of all the others by name."""
        records, earlier = self.records, self.records.load_all()
        written = records.root / DESCRIPTION_FILE
        self._relabelled = written.exists() and (
            read_description(written).model_dump() != self.description.model_dump()
        )
        for case in self.cases:
            task = triage(records, self.job, case, earlier.get(case.name))
            if self._relabelled and task.action == "confirm":
                task = replace(task, action="segment")
            self._tasks[case.name] = task
        self._protect(earlier)
        leaving = {
            name: task.record
            for name, task in self._tasks.items()
            if task.record and (task.action == "segment" or not self._stands(task))
        }
        records.root.mkdir(exist_ok=True)
        self._list(earlier, hidden=leaving)
        for name, record in leaving.items():
            if not self._stands(self._tasks[name]):
                records.save(name, record.model_copy(update={"outdated": True}))
            records.withdraw(name, record)
        self._describe()
        rows = {}
        for case in self.cases:
            task = self._tasks[case.name]
            if task.action == "skip" and task.record and task.record.row:
                if task.record != earlier[case.name]:
                    records.save(case.name, task.record)
                records.place(case.name, task.record)
                rows[case.name] = task.record.row
            elif task.action == "fail":
                rows[case.name] = self.failure(case, task.message)
        records.tidy(TABLE_FILE, DESCRIPTION_FILE)
        if rows:
            self.update(rows)
        return rows

    def draft(self, case: Case, read: Callable[[Case], Scan]) -> Draft:
        """Read a case. Its digest comes first, so that a scan that changes meanwhile is redone."""
        warnings: list[str] = []
        with collect_warnings(warnings):
            source = scan_digest(case.images, self.path)
            return Draft(self.records, self.job, case, read(case), source, warnings)

    def failure(self, case: Case, message: str) -> Row:
        said = {"status": "failed", "message": message, "model": self.job.model}
        return about(case, self.path) | said

    def update(self, rows: Mapping[str, Row]) -> None:
        """Bring the table up to date. `rows` says which cases have failed."""
        self._list(self.records.load_all(), rows)

    def end(self, rows: Mapping[str, Row]) -> None:
        """Give the cases that failed their earlier masks back, where those are still true."""
        for name, task in self._tasks.items():
            if task.record and rows[name]["status"] != "ok" and self._stands(task):
                self.records.place(name, task.record)
        self.update(rows)

    def _stands(self, task: Task) -> bool:
        """Whether a case's earlier mask remains one of its scan, under the folder's labels."""
        return task.action == "skip" or not (task.scan_changed or self._relabelled)

    def _protect(self, earlier: Mapping[str, Record]) -> None:
        records, folder = self.records, self.path
        for name, task in self._tasks.items():
            record = task.record
            if not record or not records.is_listed(record):
                continue
            changes = task.action == "segment" or not self._stands(task)
            if changes and (folder / REVIEW_FILE).exists():
                raise another_folder(
                    f"{folder} holds a review, and the mask of {name} would change under it"
                )
            if task.scan_changed and (correction := correction_of(records, record)):
                raise another_folder(f"{correction} was drawn on a scan that has changed since")
        if not self._relabelled:
            return
        ours = {name for name, task in self._tasks.items() if not task.namesake}
        others = [record for name, record in earlier.items() if name not in ours]
        if any(map(records.is_listed, others)) or any((folder / CORRECTED).glob("[!.]*")):
            raise another_folder(
                f"{folder} holds masks with other labels or spacing, which would be misread"
            )
        shown, written = folder / DESCRIPTION_FILE, records.root / DESCRIPTION_FILE
        if shown.exists() and shown.read_bytes() != written.read_bytes():
            raise another_folder(f"{shown} was edited for other labels or spacing than these")

    def _describe(self) -> None:
        """The copy among the records shows whether the user has edited dataset.toml."""
        shown, written = self.path / DESCRIPTION_FILE, self.records.root / DESCRIPTION_FILE
        if self._relabelled:
            shown.unlink(missing_ok=True)
        if self._relabelled or not written.exists():
            write_description(self.description, written)
        if not shown.exists():
            write_bytes(shown, written.read_bytes())

    def _list(
        self,
        earlier: Mapping[str, Record],
        outcomes: Mapping[str, Row] | None = None,
        hidden: Mapping[str, Record] | None = None,
    ) -> None:
        """List this command's cases, and after them the masks that earlier commands left."""
        recorded = {name: record.row for name, record in earlier.items() if record.row}
        masks = {
            name: row
            for name, row in recorded.items()
            if name not in (hidden or ()) and self.records.is_listed(earlier[name])
        }
        rows = []
        for case in self.cases:
            mask, outcome = masks.pop(case.name, None), (outcomes or {}).get(case.name)
            facts = {} if self._tasks[case.name].namesake else about(case, self.path)
            if mask and outcome and outcome["status"] != "ok":
                said = filter(None, (mask["message"], f"Not replaced: {outcome['message']}"))
                rows.append(mask | facts | {"message": "; ".join(said)})
            elif mask:
                rows.append(mask | facts)
            elif outcome and outcome["status"] != "ok":
                rows.append(outcome)
            else:
                rows.append(about(case, self.path) | {"status": "pending", "message": PENDING})
        write_table(self.path, [*rows, *masks.values()], list(recorded.values()))
