"""A data set: which files make each case, and how a case is read."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import LaminaError, warn
from lamina.core.labels import count_labels
from lamina.core.scan import LabelMap, Scan
from lamina.core.structures import as_described, names_labels
from lamina.core.text import some
from lamina.datasets.case import Case, Split
from lamina.datasets.numbering import Numbering
from lamina.datasets.partial_labels import with_ignore, with_undrawn_slices
from lamina.formats.finding import container_of
from lamina.formats.objects import as_mask
from lamina.formats.reading import read_listed
from lamina.formats.table import DICOM
from lamina.formats.values import refuse_scan

BARE_MASKS = "masks"  # the layout of masks that come with no scans

_LISTED_IN_A_REFUSAL = 10


@dataclass(frozen=True)
class Problem:
    """Something wrong with `file`. The message is whole: it names the file and the fix."""

    file: Path
    message: str
    fatal: bool = True


@dataclass(frozen=True)
class Dataset:
    """Cases and their description. `problems` are those that showed without reading a voxel.

    Where a data set brings its own `folds`, each gives a case's split by the path of its mask.
    Labels in `dropped` are read as background. A `numbering` is shared with other data sets.
    If any case is drawn by slices, the description has an `ignore` value for the other slices.
    """

    root: Path
    layout: str
    description: Description
    cases: tuple[Case, ...]
    problems: tuple[Problem, ...] = ()
    folds: tuple[Mapping[Path, Split], ...] = ()
    dropped: tuple[int, ...] = ()
    numbering: Numbering | None = field(default=None, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        if any(case.drawn == "slices" for case in self.cases):
            object.__setattr__(self, "description", with_ignore(self.description))

    @property
    def held_out_patients(self) -> set[str]:
        """The patients of the validation and test splits, none of whose scans may train."""
        return {c.patient for c in self.cases if c.held_out or c.split in ("valid", "test")}

    @property
    def unlabelled(self) -> tuple[Case, ...]:
        """The scans with no mask that may train: none is of a validation or test patient."""
        barred = self.held_out_patients
        return tuple(c for c in self.cases if c.images and not c.label and c.patient not in barred)

    @property
    def numbering_notes(self) -> tuple[str, ...]:
        """What was renumbered by name in the masks read so far, and which names matched none."""
        return tuple(self.numbering.table.notes) if self.numbering else ()

    def read_scan(self, case: Case) -> Scan:
        """The case's scan, with its channels on the fourth axis."""
        if not case.images:
            raise LaminaError(f"{case.file} has no image. Give a data set that pairs it with one.")
        scan, *others = (formats.read_scan(path) for path in case.images)
        if others:
            channels = [_as_channel(channel, scan) for channel in (scan, *others)]
            scan = replace(scan, voxels=np.stack(channels, axis=3), stated_axis="channels")
        return replace(
            scan,
            geometry=scan.geometry.with_spacing(self.description.spacing_mm),
            modality=self.description.modality or scan.modality,
        )

    def read(self, case: Case) -> tuple[Scan, LabelMap]:
        """The case's scan, and its mask on the same grid."""
        scan = self.read_scan(case)
        return scan, self.read_mask(case, scan)

    def read_mask(self, case: Case, scan: Scan | None = None) -> LabelMap:
        """The case's mask, with `ignore` in undrawn slices. Give `scan` if it is already read."""
        if case.label is None:
            raise LaminaError(f"{case.file} has no mask. Add one, or leave the case out.")
        if scan is None:
            # Masks are often moved away from their scans.
            if not (has_scan(case) and _may_be_partial(case.label)):
                mask = self.read_file(case.label)
                if not (has_scan(case) and self._needs_scan(mask, case)):
                    return self.described(mask, case)
            scan = self.read_scan(case)
        mask = self.read_file(case.label, scan)
        if mask.components > 1 and (scan.rgb or mask.components != scan.components):
            raise LaminaError(
                f"{mask.title} has {mask.components} frames, but {scan.title} has "
                f"{1 if scan.rgb else scan.components}. Give a mask for every frame; if the fourth "
                "axis holds one mask per structure, merge them into one label map."
            )
        return self.described(mask, case)

    def read_file(self, path: Path, like: Scan | LabelMap | None = None) -> LabelMap:
        """A mask before it is `described`, less any structures that need not be read at all."""
        own = self.numbering and self.numbering.own
        listing = own if own and names_labels(own) else self.description
        mask = read_listed(path, like, self.description.mask_header, listing)
        if mask.source and mask.source.left_out and not mask.names:
            warn(
                f"{path} holds {some(mask.source.left_out)}, none of which dataset.toml names, so "
                "it is read as empty. Add any that you want to the spellings under [labels]."
            )
        return mask

    def check_output(self, path: Path, ending: str) -> None:
        """Refuse to write a file of another kind than its name says, or over the data."""
        if path.suffix.lower() != ending:
            raise LaminaError(f"{path} does not end in {ending}. Give a name that does.")
        own = [self.root / "dataset.json", self.root / "splits_final.json"]
        own += [file for case in self.cases for file in (*case.images, case.label) if file]
        if path.exists() and any(file.exists() and path.samefile(file) for file in own):
            raise LaminaError(f"{path} is part of the data set. Give another name.")

    def described(self, mask: LabelMap, case: Case | None = None) -> LabelMap:
        """The mask of a `case` as it was read, with the spacing, names and values it means."""
        if self.layout == BARE_MASKS:  # no check has seen them
            refuse_scan(mask, count_labels(mask.voxels))
        mask = replace(mask, geometry=mask.geometry.with_spacing(self.description.spacing_mm))
        if self.numbering:
            mask = self.numbering.apply(mask, self.description, self.dropped)
        else:
            mask = as_described(mask, self.description, self.dropped)
        if case and case.drawn == "slices":
            mask = with_undrawn_slices(mask, self.description)
        if case and case.undrawn:
            moves = self.numbering.moves if self.numbering else {}
            undrawn = [moves.get(value, value) for value in case.undrawn]
            mask = replace(mask, undrawn=self.description.with_regions(undrawn))
        return mask

    def _needs_scan(self, mask: LabelMap, case: Case) -> bool:
        """Whether the scan's file can say more of the mask's grid than the mask's own does."""
        if (formats.format_of(case.file) or DICOM).bare:
            return False
        return not mask.geometry.oriented or self.description.mask_header == "scan"


@dataclass(frozen=True, repr=False)
class GivenMasks(Dataset):
    """Masks that a caller gave one by one. `held` has those in memory, by their cases' `label`.

    Two of these that are `listed`, and so have no names of the caller's, pair by position.
    """

    held: Mapping[Path, object] = field(default_factory=dict, compare=False)
    listed: bool = False

    def read_file(self, path: Path, like: Scan | LabelMap | None = None) -> LabelMap:
        if path not in self.held:
            return super().read_file(path, like)
        return as_mask(self.held[path], like, self.description.mask_header)


def refuse(problems: Iterable[Problem]) -> None:
    """Raise the fatal ones of `problems`, if there are any, as one refusal."""
    messages = [problem.message for problem in problems if problem.fatal]
    if (rest := len(messages) - _LISTED_IN_A_REFUSAL) > 0:
        messages[_LISTED_IN_A_REFUSAL:] = [f"`lamina check` lists {rest} more."]
    if messages:
        raise LaminaError("\n".join(messages))


def is_present(path: Path) -> bool:
    """Whether a file is there, or the archive that its path leads into."""
    return os.path.exists(path) or container_of(path) is not None  # noqa: PTH110 (never raises)


def has_scan(case: Case) -> bool:
    return bool(case.images) and all(map(is_present, case.images))


def _may_be_partial(mask: Path) -> bool:
    return (formats.format_of(mask) or DICOM).partial


def _as_channel(channel: Scan, first: Scan) -> np.ndarray:
    if channel.components > 1:
        raise LaminaError(
            f"{channel.title} is one of a case's channel files, but has {channel.components} "
            "frames or colours. Save each channel as one grey volume."
        )
    order = channel.geometry.order_onto(first.geometry)
    if order is None:
        raise LaminaError(
            f"{channel.title} ({channel.geometry}) is not on the grid of {first.title} "
            f"({first.geometry}). Register and resample a case's channels to one grid."
        )
    return order.apply(channel.voxels).reshape(first.geometry.shape)


Masks = str | Path | Dataset
AnyMasks = Any  # those, a mask in any form that `as_mask` takes, or a list or dict of masks


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Masks | None]) -> None:
    """Refuse to write a result over a mask, a scan or the table of a data set."""
    files: list[Path | None] = []
    for given in inputs:
        if isinstance(given, Dataset):
            files += [given.root / name for name in ("cases.csv", "dataset.json", "dataset.toml")]
            files += [path for case in given.cases for path in (*case.images, case.label)]
        elif isinstance(given, str | os.PathLike):
            files.append(Path(given))
    for output in outputs:
        if output and output.is_dir():
            raise LaminaError(f"{output} is a folder. Give the name of a file to write.")
        if (
            output
            and output.exists()
            and any(f and f.exists() and output.samefile(f) for f in files)
        ):
            raise LaminaError(f"{output} is one of the inputs. Write the result somewhere else.")
