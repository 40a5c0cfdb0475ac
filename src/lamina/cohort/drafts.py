"""One case's new files, on their way into the folder. Any process of a command may add them."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lamina import formats
from lamina.cohort.cases_table import about
from lamina.cohort.digests import ScanDigest
from lamina.cohort.records import Record, Records, Row, kept
from lamina.cohort.reviews import CORRECTED
from lamina.cohort.triage import Job, current
from lamina.cohort.undigested import result_matches
from lamina.core.errors import LaminaError, collect_warnings
from lamina.core.files import digest, path_as_cell
from lamina.core.scan import LabelMap, Scan
from lamina.datasets.case import Case
from lamina.formats.table import RTSTRUCT

_ENDINGS = {"nifti": ".nii.gz", "nrrd": ".seg.nrrd", "dicom-seg": ".dcm", "rtstruct": RTSTRUCT}
_NO_CASE = ("uncertainty", CORRECTED)  # the folder's own folders


@dataclass(frozen=True)
class Draft:
    """Write the `mask`, and any `report` and `uncertainty`, at these paths. Then `add` them."""

    records: Records
    job: Job
    case: Case
    scan: Scan
    source: ScanDigest
    warnings: list[str]

    @property
    def mask(self) -> Path:
        if self.job.format == "per-label":
            name = self.case.name
            taken = name.casefold() in _NO_CASE or formats.format_of(name) or name.endswith(".csv")
            return self._aside / (f"{name}_structures" if taken else name)
        ending = _ENDINGS.get(self.job.format) or formats.mask_ending(self.scan)
        return self._aside / f"{self.case.name}{ending}"

    @property
    def report(self) -> Path:
        return self._aside / f"{self.case.name}.sr.dcm"

    @property
    def uncertainty(self) -> Path:
        ending = ".png" if formats.mask_ending(self.scan) == ".png" else ".nii.gz"
        return self._aside / "uncertainty" / f"{self.case.name}{ending}"

    def save(self, mask: LabelMap) -> None:
        if self.job.format != "per-label":
            return mask.save(self.mask)
        shutil.rmtree(self.mask, ignore_errors=True)  # an earlier one of ours, which was set aside
        formats.write_per_label(mask, self.mask)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep the writers' warnings, and let their refusals name the files as users know them."""
        try:
            with collect_warnings(self.warnings):
                yield
        except LaminaError as error:
            raise LaminaError(self._reworded(str(error))) from error

    def confirm(self, mask: LabelMap, score: float | None) -> Row | None:
        """The row of any mask that is still in the folder, if `mask` shows it to be this job's."""
        records, folder = self.records, self.records.folder
        record = records.load(self.case.name)
        if record is None or not records.is_listed(record):
            return None
        if records.mask(record) != folder / self.mask.name or not result_matches(
            records, record, mask, score
        ):
            raise LaminaError(
                f"{records.mask(record)} was reviewed or edited, so it is kept, though "
                f"{self.case.file} now gives another mask. Give --out another folder."
            )
        record = current(record, self.job, self.case, self.source, folder)
        records.save(self.case.name, record)
        return record.row

    def add(self, files: Sequence[Path], score: float | None, reasons: Sequence[str]) -> Row:
        """Record `files` as the case's, and move them into the folder."""
        records, folder, key = self.records, self.records.folder, self.job.key(self.source)
        names = {file: file.relative_to(self._aside).as_posix() for file in files}
        for name in names.values():
            if (folder / name).exists():  # ours were withdrawn, so it is a person's
                raise LaminaError(kept(folder / name))
        cells = {file: path_as_cell(folder / name, folder) for file, name in names.items()}
        said = (self._reworded(text).removeprefix(f"{self.scan.title}: ") for text in self.warnings)
        row = about(self.case, folder) | {
            "label": cells[self.mask],
            "status": "ok",
            "review_score": None if score is None else round(score, 5),
            "reasons": None if score is None else "; ".join(reasons),
            "uncertainty": cells.get(self.uncertainty),
            "message": "; ".join(dict.fromkeys(said)),
            "model": self.job.model,
        }
        digests: dict[str, str | None] = {name: digest([file]) for file, name in names.items()}
        earlier = records.load(self.case.name)
        if earlier and earlier.key == key:  # the same mask in other formats stays beside it
            digests = records.at_hand(self.case.name, earlier) | digests
        record = Record(key=key, row=row, files=digests, scan=self.source, format=self.job.format)
        records.save(self.case.name, record)
        records.place(self.case.name, record)
        return row

    def _reworded(self, message: str) -> str:
        return message.replace(str(self._aside), str(self.records.folder))

    @property
    def _aside(self) -> Path:
        return self.records.aside(self.case.name)
