"""Prepared slices on disk, two NumPy files a volume, so that memory does not grow with the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lamina.datasets import Case, Dataset
from lamina.errors import LaminaError
from lamina.files import atomic, digest, write_text
from lamina.formats import files_of
from lamina.labels import count_labels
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
    """`digests` identify the files that the scan and mask were read from, wherever they lie."""

    volumes: tuple[Volume, ...]
    digests: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Cache:
    folder: Path
    info: ModelInfo
    _digests: dict[tuple[Path, ...], str] = field(default_factory=dict)  # cases may share a zip

    def add(self, dataset: Dataset, case: Case) -> bool:
        """Prepare a case, unless it is there already. Returns whether its files had changed."""
        digests = tuple(self._digest(path) for path in (*case.images, case.label) if path)
        known = self._read(case).digests if self._index(case).exists() else None
        if known == digests:
            return False
        if known:
            _refuse_new_labels(dataset, case, self.info)
        # The index is written last, so no kill leaves an old one beside new slices.
        self._index(case).unlink(missing_ok=True)
        volumes = tuple(
            self._write(f"{case.name}.{frame}", stack, classes)
            for frame, (stack, classes) in enumerate(prepared(dataset, case, self.info))
        )
        cached = CachedCase(volumes=volumes, digests=digests)
        write_text(self._index(case), cached.model_dump_json())
        return known is not None

    def volumes(self, cases: Sequence[Case]) -> list[Volume]:
        return [volume for case in cases for volume in self._read(case).volumes]

    def images(self, volume: Volume, slices: slice, box: tuple[slice, ...] = ()) -> np.ndarray:
        """Network input [slice, channel, row, column], as `Stack.slab` gives it."""
        stored = np.load(self.folder / f"{volume.stem}.images.npy", mmap_mode="r")
        return np.array(stored[slices, :, *box])

    def classes(self, volume: Volume, slices: slice, box: tuple[slice, ...] = ()) -> np.ndarray:
        stored = np.load(self.folder / f"{volume.stem}.classes.npy", mmap_mode="r")
        return np.array(stored[slices, *box])

    def _index(self, case: Case) -> Path:
        return self.folder / f"{case.name}.json"

    def _read(self, case: Case) -> CachedCase:
        return CachedCase.model_validate_json(self._index(case).read_bytes())

    def _digest(self, path: Path) -> str:
        files = tuple(files_of(path))
        if files not in self._digests:
            try:
                self._digests[files] = digest(files)
            except OSError as error:
                raise LaminaError(
                    f"{error.filename} cannot be read: {error.strerror}. Put it back, and resume."
                ) from None
        return self._digests[files]

    def _write(self, stem: str, stack: Stack, classes: np.ndarray) -> Volume:
        classes = stack.flatten(classes, self.info.background[0])
        images = np.empty((stack.depth, len(stack.windows), *stack.size), np.float16)
        for chunk in stack.chunks(_CHUNK_PIXELS):
            images[chunk] = stack.slab(chunk).half().numpy()
        slices, rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for old, new in zip(classes.shape, (stack.depth, *stack.size), strict=True)
        )
        resized = classes[np.ix_(slices, rows, columns)]
        for kind, array in (("images", images), ("classes", resized)):
            with atomic(self.folder / f"{stem}.{kind}.npy") as scratch:
                np.save(scratch, np.ascontiguousarray(array))
        count = len(self.info.values)
        present = np.stack([np.bincount(p.ravel(), minlength=count)[:count] for p in resized])
        return Volume(
            stem=stem,
            slices=stack.depth,
            voxels=classes.size,
            size=stack.size,
            holding={
                n: tuple(np.flatnonzero(present[:, n]).tolist()) for n in self.info.foreground
            },
            profile=profile(stack, classes, self.info.foreground),
            drawn=tuple(np.flatnonzero(present.any(axis=1)).tolist()),
        )


def _refuse_new_labels(dataset: Dataset, case: Case, info: ModelInfo) -> None:
    """The network has no class for one, so its voxels would pass as unlabelled."""
    mask = dataset.read_mask(case)
    if new := sorted(set(count_labels(mask.voxels)) - {*info.values, info.description.ignore}):
        what = "an overlap of labels" if new[0] in mask.overlaps else f"the value {new[0]}"
        raise LaminaError(
            f"{case.label} holds {what}, which no mask had when this run began. "
            "Start a new run, with --init to keep what this one has learned."
        )


def prepared(dataset: Dataset, case: Case, info: ModelInfo) -> Iterator[tuple[Stack, np.ndarray]]:
    """Each frame of a case: its stack, and its true classes on the scan's own slices."""
    scan, mask = dataset.read(case)
    labels = info.preprocessing.slices_of(mask)
    for frame, stack in enumerate(info.preprocessing.prepare(scan)):
        yield stack, info.to_classes(labels[..., frame if mask.frame_count > 1 else 0])
