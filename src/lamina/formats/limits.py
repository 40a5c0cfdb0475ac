"""The most that Lamina reads. Sizes are checked against headers, before memory is taken."""

import math
from collections.abc import Iterable
from pathlib import Path

from lamina.core.errors import LaminaError

MAX_VOXELS = 2_000_000_000  # ten whole-body CTs of 512 × 512 × 735
MAX_LABELS = 255  # values other than 0 in one mask
MAX_ARCHIVE_BYTES = 8 * 2**30  # of a zip, once unpacked
MAX_ARCHIVE_FILES = 100_000
MAX_DEFLATED_BYTES = 2**30  # of a deflated DICOM file, once unpacked
MAX_FRAMES = 200_000  # in one DICOM file
MAX_HEADER_BYTES = 64 * 2**20
MAX_MODEL_METADATA_BYTES = 16 * 2**20


def check_shape(path: Path, shape: Iterable[int]) -> None:
    """Refuse a header that claims no voxels, or too many."""
    sizes = [int(size) for size in shape]
    text = " × ".join(map(str, sizes)) or "no"
    if not sizes or min(sizes) < 1:
        raise LaminaError(f"{path} claims {text} voxels, so it holds no image. Export it again.")
    if math.prod(sizes) > MAX_VOXELS:
        raise LaminaError(
            f"{path} claims {text} voxels, and the limit is {MAX_VOXELS:,}. "
            "If its header is right, crop or split the scan."
        )


def check_header(path: Path, size_bytes: int) -> None:
    """Refuse a header that is too large."""
    if size_bytes > MAX_HEADER_BYTES:
        raise LaminaError(
            f"{path} has a header of {size_bytes:,} bytes or more, and the limit is "
            f"{MAX_HEADER_BYTES:,}. It is probably damaged; export it again."
        )
