"""The tutorial's study: a hospital's export to measure, and labelled phantoms to train on."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lamina.core.errors import LaminaError
from lamina.phantoms.chest import Heart, acquire, anatomy
from lamina.phantoms.writing import FIELD_MM, write_patient, write_phantoms

LABELLED_PATIENTS, NEW_PATIENTS = 24, 6
IMPLANTED_PATIENT = 4  # no training scan has such an artefact, so the review has work to do
SIZE = (96, 80, 6)

_COLUMNS, _ROWS, _SLICES, _PHASES = 128, 100, 10, 8
_PIXEL_MM, _SLICE_MM = FIELD_MM[0] / _COLUMNS, FIELD_MM[2] / (_SLICES - 2)
_HEART_RATE_BPM = 60


class Examination(NamedTuple):
    """One study of the export. `shortening` is that of the left ventricle's radius."""

    patient: str
    sex: str
    date: str
    shortening: float
    slices: int = _SLICES  # how many of them arrived, from the apex on


EXPORT = (
    Examination("A", "F", "20240110", 0.22),
    Examination("A", "F", "20240710", 0.30),
    Examination("B", "M", "20240205", 0.36),
    Examination("B", "M", "20240812", 0.35, slices=5),
)


def write_practice_study(out: Path) -> None:
    """Write `export/` as DICOM; `data/` to train on; and `scans/`, with masks in `answers/`."""
    require_empty(out)
    write_export(out / "export")
    write_phantoms(out / "data", LABELLED_PATIENTS, size=SIZE, margin_slices=1)
    for number in range(1, NEW_PATIENTS + 1):
        write_patient(
            f"patient{number}",
            out / "scans",
            out / "answers",
            np.random.default_rng([1, number]),
            SIZE,
            margin_slices=1,
            implant=number == IMPLANTED_PATIENT,
        )


def require_empty(out: Path) -> None:
    if out.is_file() or any(out.glob("*")):
        raise LaminaError(f"{out} is not an empty folder. Remove it, or give `out=` another.")


def write_export(folder: Path) -> None:
    """Write the studies of `EXPORT`, each with localisers, a long-axis and a short-axis cine."""
    from pydicom.uid import generate_uid

    for number, exam in enumerate(EXPORT, 1):
        heart = Heart.draw(np.random.default_rng([2, ord(exam.patient)]))
        heart, random = replace(heart, shortening=exam.shortening), np.random.default_rng(number)

        def uid(*parts: object, study: int = number) -> str:
            return generate_uid(entropy_srcs=["Lamina phantom", str((study, *parts))])

        study = {
            "PatientID": f"PHANTOM-{exam.patient}",
            "PatientName": f"Phantom^{exam.patient}",
            "PatientSex": exam.sex,
            "PatientAge": "060Y",
            "PatientSize": 1.7,
            "PatientWeight": 70,
            "StudyDate": exam.date,
            "StudyInstanceUID": uid(),
            "FrameOfReferenceUID": uid("space"),
        }
        for series, (description, images) in enumerate(_series(heart, exam, random).items(), 1):
            for instance, (pixels, tags) in enumerate(images, 1):
                tags |= study | {
                    "SeriesDescription": description,
                    "SeriesNumber": series,
                    "SeriesInstanceUID": uid(series),
                    "InstanceNumber": instance,
                    "SOPInstanceUID": uid(series, instance),
                }
                _save(pixels, tags, folder / f"study{number}/series{series}/{instance:03}.dcm")


_Image = tuple[np.ndarray, dict[str, Any]]  # pixels[row, column], and the tags that place them


def _series(
    heart: Heart, exam: Examination, random: np.random.Generator
) -> dict[str, Iterator[_Image]]:
    left, back, up = np.eye(3)  # DICOM's axes

    def image(
        across: np.ndarray, down: np.ndarray, centre: np.ndarray, phase: int | None
    ) -> _Image:
        corner = centre - _PIXEL_MM * ((_COLUMNS - 1) * across + (_ROWS - 1) * down) / 2
        steps = np.indices((_COLUMNS, _ROWS, 1))[:2, ..., None] * _PIXEL_MM
        x, y, z = np.moveaxis(corner + steps[0] * across + steps[1] * down, -1, 0)
        systole = np.sin(np.pi * (phase or 0) / _PHASES) ** 2
        tissue, _ = anatomy(heart, systole, x, y, z / FIELD_MM[2] + 0.5)
        tags: dict[str, Any] = {
            "ImagePositionPatient": corner.round(3).tolist(),
            "ImageOrientationPatient": [*across.tolist(), *down.tolist()],
        }
        if phase is not None:
            tags["TriggerTime"] = 60_000 * phase / _PHASES / _HEART_RATE_BPM
            tags |= {"CardiacNumberOfImages": _PHASES, "HeartRate": _HEART_RATE_BPM}
        return acquire(tissue, np.full(2, _PIXEL_MM), random, gain=600)[..., 0].T, tags

    middle = np.array([*heart.centre_mm, 0])
    heights = (np.arange(exam.slices) - (_SLICES - 1) / 2) * _SLICE_MM
    planes = ((left, back), (left, -up), (back, -up))
    return {
        "3-plane localizer": (image(*plane, np.zeros(3), None) for plane in planes),
        "cine 4CH": (image(left, -up, middle * back, phase) for phase in range(_PHASES)),
        "cine SAX": (image(left, back, z * up, phase) for z in heights for phase in range(_PHASES)),
    }


def _save(pixels: np.ndarray, tags: dict[str, Any], path: Path) -> None:
    from pydicom import Dataset
    from pydicom.uid import MRImageStorage

    image = Dataset()
    for keyword, value in tags.items():
        setattr(image, keyword, value)
    image.SOPClassUID, image.Modality, image.BodyPartExamined = MRImageStorage, "MR", "HEART"
    image.ImageComments = "Synthetic phantom made by Lamina"
    image.PixelSpacing, image.SliceThickness = [_PIXEL_MM] * 2, _SLICE_MM
    image.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16, generate_instance_uid=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
