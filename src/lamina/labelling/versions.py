"""Earlier versions of a case's mask: ordinary mask files, numbered as they were replaced."""

import re
from dataclasses import dataclass
from pathlib import Path
from time import time

from lamina import formats
from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap

INTERVAL_SECONDS = 60  # between versions, while a person only draws

_NAME = re.compile(r"(\d+)-with-(\d+)-finished\..+")


@dataclass(frozen=True)
class Kept:
    number: int
    finished_slices: int
    replaced: float  # in seconds since 1970
    file: Path


@dataclass(frozen=True)
class Versions:
    folder: Path

    def listed(self) -> list[Kept]:
        """The latest first."""
        named = ((_NAME.fullmatch(file.name), file) for file in self.folder.glob("*"))
        kept = [Kept(int(m[1]), int(m[2]), file.stat().st_mtime, file) for m, file in named if m]
        return sorted(kept, key=lambda version: -version.number)

    def is_due(self) -> bool:
        return all(time() - kept.replaced > INTERVAL_SECONDS for kept in self.listed()[:1])

    def keep(self, mask: LabelMap, finished_slices: int, ending: str) -> None:
        number = max((kept.number for kept in self.listed()), default=0) + 1
        name = f"{number:04}-with-{finished_slices}-finished{ending}"
        formats.write_mask(mask, self.folder / name)

    def file(self, number: int) -> Path:
        for kept in self.listed():
            if kept.number == number:
                return kept.file
        raise LaminaError(f"{self.folder} has no version {number}. Reload the page.")
