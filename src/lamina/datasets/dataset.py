"""A data set: which files make each case, and how a case is read."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lamina import formats
from lamina.core.description import Description
from lamina.core.display import Panel, counted, html_table, slices_figure, to_frame
from lamina.core.errors import LaminaError, quiet_notes, warn
from lamina.core.geometry import Geometry
from lamina.core.labels import count_labels, moved
from lamina.core.scan import LabelMap, Scan, panels_of
from lamina.core.structures import as_described, names_labels
from lamina.core.text import some
from lamina.datasets.case import Case, Split
from lamina.datasets.numbering import Numbering
from lamina.datasets.partial_labels import with_ignore, with_undrawn_frames, with_undrawn_slices
from lamina.formats.discovery import container_of
from lamina.formats.reading import mask_as_described, read_listed, read_scan_of
from lamina.formats.table import DICOM, TIFF
from lamina.formats.values import refuse_scan

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

BARE_MASKS = "masks"  # the layout of masks that come with no scans

_LISTED_IN_A_REFUSAL = 10
_OWN_FILES = ("cases.csv", "dataset.json", "dataset.toml", "splits_final.json")
# No file is named, so that a data set of such files gets one message.
_PLACEHOLDER_SPACING = (
    "A header has steps of 1 and no position, as a script leaves them when it saves a bare array, "
    "so its spacing is probably lost and sizes are withheld. Save it with the scan's own header, "
    "or state spacing_mm in dataset.toml, even if it is [1, 1, 1]."
)


@dataclass(frozen=True)
class Problem:
    """Something wrong with `file`. The message is whole: it names the file and the fix."""

    file: Path
    message: str
    fatal: bool = True

    def __str__(self) -> str:
        return f"{'Error' if self.fatal else 'Warning'}: {self.message}"


@dataclass(frozen=True, repr=False)
class Dataset:
    """Scans and their masks, as a list of cases that are read on demand.

    Attributes:
        root: The folder that it lies in.
        layout: The name of its layout, such as `nnU-Net`.
        description: What its labels mean. If any case is drawn by slices, it has an `ignore`.
        cases: Each scan, with its mask and what is known of it.
        problems: What showed to be wrong without reading a voxel.
        folds: Its own folds, if any. Each gives a case's split by the path of its mask.
        dropped: Labels that are read as background.
        channels: How many channels its layout says that a scan has, or 0.
        numbering: The label values that it shares with other data sets.
    """

    root: Path
    layout: str
    description: Description
    cases: tuple[Case, ...]
    problems: tuple[Problem, ...] = ()
    folds: tuple[Mapping[Path, Split], ...] = ()
    dropped: tuple[int, ...] = ()
    channels: int = field(default=0, kw_only=True)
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
        scan, *others = (self._read_image(path, case) for path in case.images)
        if others:
            channels = [_as_channel(channel, scan) for channel in (scan, *others)]
            scan = replace(scan, voxels=np.stack(channels, axis=3), stated_axis="channels")
        elif scan.fourth_axis == "unstated" and scan.components == self.channels:
            scan = replace(scan, stated_axis="channels")
        modality = self.description.modality or scan.modality
        return replace(scan, geometry=self._spaced(scan.geometry), modality=modality)

    @quiet_notes()
    def _read_image(self, path: Path, case: Case) -> Scan:
        """Only its mask tells whether a TIFF's three planes are colours or slices."""
        if case.label and formats.format_of(path) is TIFF and TIFF.module.may_be_slices(path):
            with suppress(LaminaError):  # which reading the mask raises in its turn
                return read_scan_of(path, self.read_file(case.label))
        return formats.read_scan(path)

    def _spaced(self, geometry: Geometry) -> Geometry:
        """A grid with the data set's spacing, where its own is unknown or a placeholder."""
        geometry = geometry.with_spacing(self.description.spacing_mm)
        if geometry.placeholder_spacing:
            warn(_PLACEHOLDER_SPACING, "placeholder_spacing", "withhold", "size")
        return geometry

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
            if not (has_scan(case) and (_may_be_partial(case.label) or _drawn_on(case))):
                mask = self.read_file(case.label)
                if not (has_scan(case) and self._needs_scan(mask, case)):
                    return self.described(mask, case)
            scan = self.read_scan(case)
        _refuse_if_replaced(case, scan)
        mask = self.read_file(case.label, scan)
        if mask.components not in (1, scan.frame_count):
            held = f"{scan.components} channels" if scan.channel_count > 1 else scan.frame_count
            raise LaminaError(
                f"{mask.title} has {mask.components} frames, but {scan.title} has {held}. Give a "
                "mask for every frame, or one label map for all channels."
            )
        return self.described(mask, case)

    @quiet_notes()
    def read_file(self, path: Path, like: Scan | LabelMap | None = None) -> LabelMap:
        """A mask before it is `described`, less any structures that need not be read at all."""
        own = self.numbering and self.numbering.own
        listing = own if own and names_labels(own) else self.description
        placing = {key: getattr(self.description, key) for key in ("mask_header", "spacing_mm")}
        mask = read_listed(path, like, listing.model_copy(update=placing))
        if mask.source and mask.source.left_out and not mask.names:
            warn(
                f"{path} holds {some(mask.source.left_out)}, none of which dataset.toml names, so "
                "it is read as empty. Add any that you want to the spellings under [labels].",
                "structures_left_out",
            )
        return mask

    def to_frame(self) -> "DataFrame":
        """A pandas data frame with a row for each case: its files, and what is known of it."""
        return to_frame([case.as_row() for case in self.cases])

    def plot(self, count: int = 8) -> "Figure":
        """Draw the fullest slice of some cases, each under its mask, in a matplotlib figure.

        Args:
            count: The most cases to draw. They are taken from all over the data set.

        Example:
            >>> len(lamina.datasets.open_dataset("data").plot(3).axes)
            3
        """
        cases = [case for case in self.cases if case.label] or self.cases
        if count < 1 or not cases:
            raise LaminaError(f"There is no case of {self.root} to draw.")
        picks = np.unique(np.linspace(0, len(cases) - 1, count).round().astype(int))
        return slices_figure([self._panel(cases[pick]) for pick in picks])

    def _panel(self, case: Case) -> Panel:
        scan = self.read_scan(case) if has_scan(case) or not case.label else None
        mask = self.read_mask(case, scan) if case.label else None
        index = len(scan.slices) // 2 if scan else 0
        if mask:
            unscored = (*self.description.background, self.description.ignore)
            mask = moved(mask, {value: 0 for value in unscored if value is not None})
            index = int(np.count_nonzero(mask.frame(0).slices, axis=(1, 2)).argmax())
        return panels_of(scan, mask, index, 0)[0]._replace(title=case.name[-36:])

    def __repr__(self) -> str:
        patients = counted(len({case.patient for case in self.cases}), "patient")
        masks = sum(case.label is not None for case in self.cases)
        cases = f"{counted(len(self.cases), 'case')} of {patients}, {masks} with a mask"
        return f"<Dataset: {cases} ({self.layout})>"

    def _repr_html_(self) -> str:
        return html_table([case.as_row() for case in self.cases], repr(self)[1:-1])

    def described(self, mask: LabelMap, case: Case | None = None) -> LabelMap:
        """The mask of a `case` as it was read, with the spacing, names and values it means."""
        if self.layout == BARE_MASKS:  # no check has seen them
            refuse_scan(mask, count_labels(mask.voxels))
        mask = replace(mask, geometry=self._spaced(mask.geometry))
        if self.numbering:
            mask = self.numbering.apply(mask, self.description, self.dropped)
        else:
            mask = as_described(mask, self.description, self.dropped)
        if case and case.drawn == "slices":
            mask = with_undrawn_slices(mask, self.description)
        elif case:
            mask = with_undrawn_frames(mask, case, self.description)
        if case and case.undrawn:
            moves = self.numbering.moves if self.numbering else {}
            undrawn = [moves.get(value, value) for value in case.undrawn]
            mask = replace(mask, undrawn=self.description.with_regions(undrawn))
        return mask

    def _needs_scan(self, mask: LabelMap, case: Case) -> bool:
        """Whether the scan's file can say more of the mask's grid than the mask's own does."""
        if (formats.format_of(case.file) or DICOM).bare:
            return False
        may_be_one_hot = mask.components > 1 and case.author == "person"
        return (
            may_be_one_hot or not mask.geometry.oriented or self.description.mask_header == "scan"
        )


@dataclass(frozen=True, repr=False)
class GivenMasks(Dataset):
    """Masks that a caller gave one by one. `held` has those in memory, by their cases' `label`.

    Two of these that are `listed`, and so have no names of the caller's, pair by position.
    """

    held: Mapping[Path, object] = field(default_factory=dict, compare=False)
    listed: bool = False

    @quiet_notes()
    def read_file(self, path: Path, like: Scan | LabelMap | None = None) -> LabelMap:
        if path not in self.held:
            return super().read_file(path, like)
        return mask_as_described(self.held[path], like, self.description)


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
    """Whether every file of the case's scan is there."""
    return bool(case.images) and all(map(is_present, case.images))


def _drawn_on(case: Case) -> str | None:
    """The digest of the scan that `lamina label` showed, unless a spreadsheet has rewritten it."""
    match = re.fullmatch(r"#?([0-9a-f]{16})", case.bookkeeping.get("scan_digest", ""))
    return match[1] if match and not match[1].isdigit() else None


def _refuse_if_replaced(case: Case, scan: Scan) -> None:
    is_own = scan.source is not None and scan.source.path == case.file
    if is_own and (digest := _drawn_on(case)) and digest != scan.digest:
        raise LaminaError(
            f"{case.file} has changed since {case.label} was drawn. Put the earlier scan back, or "
            "run `lamina label` on it again."
        )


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
            files += [given.root / name for name in _OWN_FILES]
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
