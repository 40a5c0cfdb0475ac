"""Cases as training takes them: each frame resampled and normalised once, and kept on disk.

A volume is two NumPy files, so memory does not grow with the data.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from lamina.core.errors import LaminaError
from lamina.core.files import atomic, digest, write_text
from lamina.core.labels import count_labels
from lamina.core.settings import Settings
from lamina.datasets import Case, Dataset
from lamina.datasets.splits import MOSTLY_UNDRAWN
from lamina.formats import files_of
from lamina.model.info import ModelInfo
from lamina.model.preprocessing import Stack, Window
from lamina.model.review import Profile, profile
from lamina.training.partial_labels import spread_background

_UNLABELLED_FRAMES = 3  # of a cine, whose other frames would add little
_CHUNK_PIXELS = 2**20
_IDENTITY_WINDOW = Window(low=-1e5, high=1e5, centre=0, width=1)


class Frame(NamedTuple):
    """One frame of a case in memory: the network's input, and the true classes.

    `classes` lie on the scan's own slices. `undrawn` are the structures that they leave out.
    """

    stack: Stack
    classes: np.ndarray
    undrawn: tuple[int, ...] = ()


def read_frames(dataset: Dataset, case: Case, info: ModelInfo) -> Iterator[Frame]:
    """Read a case's frames. Those of a scan with no mask are unlabelled throughout."""
    if case.label is None:
        scan = dataset.read_scan(case)
        shape = info.preprocessing.slices_of(scan).shape[:3]
        step = ceil(info.preprocessing.frames(scan) / _UNLABELLED_FRAMES)
        for stack in islice(info.preprocessing.prepare(scan), 0, None, step):
            yield Frame(stack, np.full(shape, info.unlabelled, np.min_scalar_type(info.unlabelled)))
        return
    scan, mask = dataset.read(case)
    labels = info.preprocessing.slices_of(mask)
    for frame, stack in enumerate(info.preprocessing.prepare(scan)):
        classes = info.to_classes(labels[..., frame if mask.frame_count > 1 else 0])
        yield Frame(stack, classes, tuple(mask.undrawn))


def is_mostly_undrawn(classes: np.ndarray, info: ModelInfo) -> bool:
    return bool(np.count_nonzero(classes == info.unlabelled) >= MOSTLY_UNDRAWN * classes.size)


class Volume(Settings):
    """The record of one cached frame.

    Attributes:
        holding: For each foreground class, the slices that have it.
        drawn: The slices with any labelled pixel, background included; None stands for all.
        is_partial: Whether people left most voxels undrawn.
        undrawn: The structures that they left out.
        round: The round whose pseudo-labels complete the mask, or 0.
    """

    stem: str
    slices: int
    voxels: int
    size: tuple[int, int]
    holding: dict[int, tuple[int, ...]]
    profile: Profile
    drawn: tuple[int, ...] | None = None
    is_partial: bool = False
    undrawn: tuple[int, ...] = ()
    round: int = 0
    digest: str = ""

    @property
    def labels_name(self) -> str:
        return f"{self.stem}.{self.round}.taught" if self.round else f"{self.stem}.classes"

    @property
    def pixels(self) -> int:
        """At the network's resolution; `voxels` counts those of the scan."""
        return self.slices * self.size[0] * self.size[1]


class CachedCase(Settings):
    """The record of one case: its frames, and digests of the files that they were read from."""

    volumes: tuple[Volume, ...]
    digests: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Cache:
    """A folder of cases, prepared as the model of `info` sees them."""

    folder: Path
    info: ModelInfo
    _digests: dict[tuple[Path, ...], str] = field(default_factory=dict)  # cases may share a zip

    def add(self, dataset: Dataset, case: Case) -> bool:
        """Prepare a case, unless it is there already. Returns whether its files had changed."""
        digests = tuple(self._digest(path) for path in (*case.images, case.label) if path)
        known = self._read(case).digests if self._index(case).exists() else None
        if known == digests:
            return False
        if known and case.label:
            _refuse_new_labels(dataset, case, self.info)
        # The index is written last, so no kill leaves an old one beside new slices.
        self._index(case).unlink(missing_ok=True)
        volumes = tuple(
            self._write(f"{case.name}.{number}", frame, spread=case.split != "valid")
            for number, frame in enumerate(read_frames(dataset, case, self.info))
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
        stored = np.load(self.folder / f"{volume.labels_name}.npy", mmap_mode="r")
        return np.array(stored[slices, *box])

    def stack(self, volume: Volume) -> Stack:
        """The volume as a scan whose own grid is the network's."""
        stored = np.load(self.folder / f"{volume.stem}.images.npy", mmap_mode="r")
        return Stack(np.moveaxis(stored, 1, 3), volume.size, (_IDENTITY_WINDOW,) * stored.shape[1])

    def frame(self, volume: Volume) -> Frame:
        return Frame(self.stack(volume), self.classes(volume, slice(None)), volume.undrawn)

    def relabel(self, volume: Volume, classes: np.ndarray, number: int) -> Volume:
        """Store the pseudo-labels of round `number`, beside the classes that people drew."""
        described = profile(self.stack(volume), classes, self.info.foreground)
        changes = {"round": number, "profile": described, **self._slices_with(classes)}
        volume = volume.model_copy(update=changes)
        self._save(volume.labels_name, classes)
        return volume

    def keep_labels(self, volumes: Sequence[Volume]) -> None:
        """Delete all pseudo-labels but those of `volumes`."""
        kept = {volume.labels_name for volume in volumes}
        for file in self.folder.glob("*.taught.npy"):
            if file.stem not in kept:
                file.unlink()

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

    def _write(self, stem: str, frame: Frame, spread: bool) -> Volume:
        stack = frame.stack
        classes = stack.flatten(frame.classes, self.info.background[0])
        images = np.empty((stack.depth, len(stack.windows), *stack.size), np.float16)
        for chunk in stack.chunks(_CHUNK_PIXELS):
            images[chunk] = stack.slab(chunk, torch.device("cpu")).half().numpy()
        slices, rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for old, new in zip(classes.shape, (stack.depth, *stack.size), strict=True)
        )
        resized = classes[np.ix_(slices, rows, columns)]
        is_partial = is_mostly_undrawn(frame.classes, self.info)
        if is_partial and spread and not frame.undrawn:
            spread_background(resized, self.info)
        self._save(f"{stem}.images", images)
        self._save(f"{stem}.classes", resized)
        return Volume(
            stem=stem,
            slices=stack.depth,
            voxels=classes.size,
            size=stack.size,
            profile=profile(stack, classes, self.info.foreground),
            is_partial=is_partial,
            undrawn=frame.undrawn,
            digest=hashlib.sha1(images.data, usedforsecurity=False).hexdigest(),
            **self._slices_with(resized),
        )

    def _save(self, name: str, array: np.ndarray) -> None:
        with atomic(self.folder / f"{name}.npy") as scratch:
            np.save(scratch, np.ascontiguousarray(array))

    def _slices_with(self, classes: np.ndarray) -> dict[str, Any]:
        """A volume's `holding` and `drawn`."""
        count = len(self.info.values)
        present = np.stack([np.bincount(p.ravel(), minlength=count)[:count] for p in classes])
        holding = {n: tuple(np.flatnonzero(present[:, n]).tolist()) for n in self.info.foreground}
        return {"holding": holding, "drawn": tuple(np.flatnonzero(present.any(axis=1)).tolist())}


def _refuse_new_labels(dataset: Dataset, case: Case, info: ModelInfo) -> None:
    """The network has no class for a new label, so its voxels would pass as unlabelled."""
    mask = dataset.read_mask(case)
    if new := sorted(set(count_labels(mask.voxels)) - {*info.values, info.description.ignore}):
        what = "an overlap of labels" if new[0] in mask.overlaps else f"the value {new[0]}"
        raise LaminaError(
            f"{case.label} holds {what}, which no mask had when this run began. "
            "Start a new run, with `init=` to keep what this one has learned."
        )
