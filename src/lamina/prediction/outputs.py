"""The folder that `predict` fills: masks, `cases.csv`, and a record of what is finished."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lamina.datasets import Case, write_description
from lamina.datasets.dataset import is_present
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.files import write_csv, write_json
from lamina.formats import mask_ending, write_scan
from lamina.formats.finding import container_of
from lamina.model.predictor import Prediction
from lamina.scan import Scan

Format = Literal["same", "nifti", "nrrd", "dicom-seg"]
Row = dict[str, Any]

COLUMNS = (
    "case",
    "image",
    "label",
    "status",
    "review_score",
    "reasons",
    "patient",
    "uncertainty",
    "message",
    "model",
)
# What a data set says of a case, which `measure` and `evaluate` need beside its mask.
_PASSED_ON = ("phase", "eye", "laterality", "centre_column", "centre_slice", "from_split")
_ENDINGS = {"nifti": ".nii.gz", "nrrd": ".seg.nrrd", "dicom-seg": ".dcm"}
RECORDS = ".lamina"


@dataclass(frozen=True)
class Outputs:
    """`model` identifies the weights, and `settings` all else that could change a mask."""

    folder: Path
    format: Format
    model: str
    settings: str

    def earlier_rows(self) -> dict[str, Row]:
        """The rows of all finished cases whose masks are still here, by name."""
        records = map(self._recall, sorted((self.folder / RECORDS).glob("*.json")))
        rows = (record["row"] for record in records if record and record["row"])
        return {row["case"]: row for row in rows if (self.folder / row["label"]).exists()}

    def description_is_edited(self) -> bool:
        shown, written = self.folder / "dataset.toml", self.folder / RECORDS / "dataset.toml"
        return shown.exists() and written.exists() and shown.read_bytes() != written.read_bytes()

    def finished(self, case: Case) -> Row | None:
        """The case's row, if this model has already segmented these very files."""
        record = self._recall(self._record(case)) if all(map(is_present, case.images)) else None
        if not record or not record["row"] or record["key"] != self._key(case):
            return None
        return record["row"] if all((self.folder / f).exists() for f in record["files"]) else None

    def write(self, case: Case, scan: Scan, prediction: Prediction, notes: Sequence[str]) -> Row:
        label = case.name + (_ENDINGS.get(self.format) or mask_ending(scan))
        files = {"label": label}
        if self.format == "dicom-seg":
            files["report"] = f"{case.name}.sr.dcm"
        if prediction.uncertainty is not None:
            ending = ".png" if mask_ending(scan) == ".png" else ".nii.gz"
            files["uncertainty"] = f"uncertainty/{case.name}{ending}"
        self._reserve(case, list(files.values()))
        prediction.mask.save(self.folder / label)
        if "report" in files and prediction.mask.voxels.any():
            from lamina.measures import write_structured_report

            write_structured_report(
                prediction.mask, self.folder / label, self.folder / files["report"]
            )
        elif "report" in files:  # with nothing to measure, an earlier report would mislead
            (self.folder / files.pop("report")).unlink(missing_ok=True)
        if prediction.uncertainty is not None:
            write_scan(prediction.uncertainty, self.folder / files["uncertainty"])
        review = prediction.review
        row = self._row(case, "ok", "; ".join(notes)) | {
            "label": _as_path(label),
            "uncertainty": files.get("uncertainty"),
            "review_score": round(review.score, 5) if review else None,
            "reasons": "; ".join(review.reasons) if review else None,
        }
        stamps = {name: self._digest(name) for name in files.values()}
        write_json(self._record(case), {"key": self._key(case), "row": row, "files": stamps})
        return row

    def failure(self, case: Case, message: str) -> Row:
        return self._row(case, "failed", message)

    def close(self, cases: Sequence[Case], rows: Sequence[Row], description: Description) -> None:
        """List these cases, and after them those that earlier commands left."""
        if not self.description_is_edited():
            (self.folder / "dataset.toml").unlink(missing_ok=True)
            for folder in self.folder / RECORDS, self.folder:
                write_description(description, folder / "dataset.toml")
        table = {c.name: row | _passed_on(c) for c, row in zip(cases, rows, strict=True)}
        table |= {name: row for name, row in self.earlier_rows().items() if name not in table}
        extra = [key for key in _PASSED_ON if any(row.get(key) for row in table.values())]
        write_csv(self.folder / "cases.csv", [*COLUMNS, *extra], table.values())

    def _reserve(self, case: Case, names: Sequence[str]) -> None:
        """Replace only masks that are ours and as we left them: one may have been corrected."""
        record = self._recall(self._record(case)) or {"files": {}, "row": None}
        ours = record["files"]
        if record["row"] and record["row"]["image"] != self._row(case, "", "")["image"]:
            earlier = self.folder / record["row"]["image"].split("|")[0]
            # A DICOM series that has gained slices may be known by another of its files.
            sibling = earlier.resolve().parent == case.file.resolve().parent and _is_series(
                case.file
            )
            if (
                is_present(earlier)
                and not sibling
                and any((self.folder / f).exists() for f in ours)
            ):
                raise LaminaError(
                    f"{case.file} would replace the mask of {earlier}, which has the same name. "
                    "Give both in one command, or give --out another folder."
                )
        for name in names:
            if not (self.folder / name).exists():
                continue
            if name not in ours or ours[name] not in (None, self._digest(name)):
                raise LaminaError(
                    f"{self.folder / name} is not as `lamina predict` wrote it, so it is kept. "
                    "Move it, or give --out another folder."
                )
        files = ours | dict.fromkeys(names)
        write_json(self._record(case), {"key": None, "row": None, "files": files})

    def _row(self, case: Case, status: str, message: str) -> Row:
        images = (Path(os.path.relpath(f.absolute(), self.folder.resolve())) for f in case.images)
        return {
            "case": case.name,
            "image": "|".join(_as_path(image.as_posix()) for image in images),
            "status": status,
            "patient": case.patient,
            "message": message,
            "model": self.model,
            **_passed_on(case),
        }

    def _record(self, case: Case) -> Path:
        return self.folder / RECORDS / f"{case.name}.json"

    def _recall(self, record: Path) -> Mapping[str, Any] | None:
        try:
            return json.loads(record.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _key(self, case: Case) -> str:
        files = []
        for image in (container_of(image) or image for image in case.images):
            # One DICOM file stands for its series, which may have gained or lost slices.
            folder = image if image.is_dir() else image.parent
            files += [
                image,
                *(sorted(filter(Path.is_file, folder.iterdir())) if _is_series(image) else ()),
            ]
        stamps = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        facts = (
            self.model,
            self.settings,
            self.format,
            case.patient,
            [i.name for i in case.images],
            stamps,
        )
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def _digest(self, name: str) -> str:
        return digest([self.folder / name])


def digest(files: Sequence[Path]) -> str:
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:16]


def _passed_on(case: Case) -> Row:
    return {key: case.extra.get(key) for key in _PASSED_ON}


def _is_series(file: Path) -> bool:
    if not file.is_file():
        return True
    with file.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def _as_path(path: str) -> str:
    """A relative path that a spreadsheet cannot take for a formula, and that still opens."""
    return path if path[0].isalnum() or path[0] in "._" else f"./{path}"
