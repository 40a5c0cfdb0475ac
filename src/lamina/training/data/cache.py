"""Prepared slices on disk, two NumPy files a volume, so that memory does not grow with the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lamina.datasets import Case, Dataset
from lamina.files import atomic, write_text
from lamina.model.info import ModelInfo
from lamina.model.preprocessing import Stack
from lamina.model.review.evidence import Profile, profile
from lamina.settings import Settings

_CHUNK_PIXELS = 2**20


class Volume(Settings):
    """One frame of a case. `holding` lists, for each foreground class, the slices that have it.

    `drawn` lists the slices that hold any labelled pixel, background included; None stands for all.
    """

    stem: str
    slices: int
    voxels: int
    size: tuple[int, int]
    holding: dict[int, tuple[int, ...]]
    profile: Profile
    drawn: tuple[int, ...] | None = None

    @property
    def pixels(self) -> int:
        """At the network's resolution; `voxels` counts those of the scan."""
        return self.slices * self.size[0] * self.size[1]


class CachedCase(Settings):
    volumes: tuple[Volume, ...]


@dataclass(frozen=True)
class Cache:
    folder: Path
    info: ModelInfo

    def add(self, dataset: Dataset, case: Case) -> None:
        """Prepare a case, unless it is there already. Its entry is written last."""
        if not self._entry(case).exists():
            volumes = [
                self._write(f"{case.name}.{frame}", stack, classes)
                for frame, (stack, classes) in enumerate(prepared(dataset, case, self.info))
            ]
            write_text(self._entry(case), CachedCase(volumes=tuple(volumes)).model_dump_json())

    def volumes(self, cases: Sequence[Case]) -> list[Volume]:
        entries = (CachedCase.model_validate_json(self._entry(case).read_bytes()) for case in cases)
        return [volume for entry in entries for volume in entry.volumes]

    def images(self, volume: Volume, slices: slice, box: tuple[slice, ...] = ()) -> np.ndarray:
        """Network input [slice, channel, row, column], as `Stack.images` gives it."""
        stored = np.load(self.folder / f"{volume.stem}.images.npy", mmap_mode="r")
        return np.array(stored[slices, :, *box])

    def classes(self, volume: Volume, slices: slice) -> np.ndarray:
        return np.array(np.load(self.folder / f"{volume.stem}.classes.npy", mmap_mode="r")[slices])

    def _entry(self, case: Case) -> Path:
        return self.folder / f"{case.name}.json"

    def _write(self, stem: str, stack: Stack, classes: np.ndarray) -> Volume:
        images = np.empty((len(stack), len(stack.windows), *stack.size), np.float16)
        for chunk in stack.chunks(_CHUNK_PIXELS):
            images[chunk] = stack.images(chunk).half().numpy()
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for old, new in zip(classes.shape[1:], stack.size, strict=True)
        )
        resized = classes[:, rows][:, :, columns]
        for kind, array in (("images", images), ("classes", resized)):
            with atomic(self.folder / f"{stem}.{kind}.npy") as scratch:
                np.save(scratch, np.ascontiguousarray(array))
        count = len(self.info.values)
        present = np.stack([np.bincount(p.ravel(), minlength=count)[:count] for p in resized])
        return Volume(
            stem=stem,
            slices=len(stack),
            voxels=classes.size,
            size=stack.size,
            holding={
                n: tuple(np.flatnonzero(present[:, n]).tolist()) for n in self.info.foreground
            },
            profile=profile(stack, classes, self.info.foreground),
            drawn=tuple(np.flatnonzero(present.any(axis=1)).tolist()),
        )


def prepared(dataset: Dataset, case: Case, info: ModelInfo) -> Iterator[tuple[Stack, np.ndarray]]:
    """Each frame of a case: its stack, and its true classes on the stack's own grid."""
    scan, mask = dataset.read(case)
    labels = info.preprocessing.slices_of(mask)
    for frame, stack in enumerate(info.preprocessing.prepare(scan)):
        yield stack, info.to_classes(labels[..., frame if mask.frame_count > 1 else 0])
