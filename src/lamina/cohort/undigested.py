"""Records without a digest of their scan, as Lamina 0.1 wrote them: is their work still good?"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lamina import formats
from lamina.cohort.records import Record, Records
from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap
from lamina.datasets.case import Case

# Another machine's arithmetic moves a few voxels, and the review score's last digits.
_MOVED_SHARE = 0.01
_SCORE_TOLERANCE = 0.002


def dates_match(records: Records, case: Case, record: Record, settings: Sequence[str]) -> bool:
    """Whether the record's key, a sum of `settings` and of paths, sizes and dates, still holds."""
    with suppress(OSError, LaminaError):
        files = []
        for image in case.images:
            image = next(path for path in (image, *image.parents) if path.exists())
            folder = image if image.is_dir() else image.parent
            beside = sorted(filter(Path.is_file, folder.iterdir())) if _is_series(image) else []
            files += [image, *beside]
        stamps = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        patient = (record.row or {}).get("patient", case.patient)  # headers may have named it since
        facts = (*settings, patient, [image.name for image in case.images], stamps)
        if record.key == hashlib.sha256(ascii(facts).encode()).hexdigest():
            # That key leaves out files such as the .raw behind an .mhd.
            read = (file for image in case.images for file in formats.files_of(image))
            written = records.file(case.name).stat().st_mtime_ns
            return all(file.stat().st_mtime_ns <= written for file in read)
    return False


def result_matches(records: Records, record: Record, mask: LabelMap, score: float | None) -> bool:
    """Whether segmenting again gave the recorded mask or, if that was edited, its review score."""
    file = records.mask(record)
    if file is None or record.row is None:
        return False
    if file in records.edited(record):
        return abs((score or 0) - (record.row.get("review_score") or 0)) <= _SCORE_TOLERANCE
    with suppress(LaminaError):
        earlier = formats.read_mask(file, like=mask).voxels
        if file.suffix == ".dcm":  # a SEG numbers its segments from 1
            return _agree(earlier > 0, mask.voxels > 0)
        return _agree(earlier, mask.voxels)
    return False


def _agree(earlier: np.ndarray, voxels: np.ndarray) -> bool:
    moved = np.count_nonzero(earlier != voxels) if earlier.shape == voxels.shape else np.inf
    return bool(moved <= _MOVED_SHARE * np.count_nonzero(voxels))


def _is_series(file: Path) -> bool:
    if not file.is_file():
        return True
    with file.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"
