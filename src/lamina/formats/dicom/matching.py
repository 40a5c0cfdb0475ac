"""Which scan each segmentation or structure set was drawn on, from headers alone."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.formats.dicom import finding, rt_reader, studies
from lamina.formats.dicom.headers import content_of, uid_text
from lamina.formats.dicom.seg_fitting import Origin, origin_of_seg
from lamina.formats.dicom.store import Store
from lamina.formats.reading import only_file
from lamina.formats.streams import refusing
from lamina.formats.table import DICOM, format_of


def scans_of(masks: Sequence[Path], scans: Sequence[Path]) -> dict[Path, list[Path]]:
    """For each SEG or RTSTRUCT among `masks`, those of `scans` that it could have been drawn on."""
    drawn = {mask: origin for mask in masks if (origin := _drawn_on(mask))}
    index: dict[tuple[str, str], dict[Path, None]] = {}
    for scan in scans if drawn else ():
        for keys in _keys(_origin_of(scan)):
            for key in keys:
                index.setdefault(key, {})[scan] = None
    found = {}
    for mask, origin in drawn.items():
        images, series, space = _keys(origin)
        # A frame of reference is shared by a whole session, so it counts only if nothing else does.
        steps = (images, series) if series else (images, space)
        matches = (sorted({s for key in keys for s in index.get(key, ())}) for keys in steps)
        found[mask] = next(filter(None, matches), [])
    return found


def _keys(origin: Origin | None) -> list[list[tuple[str, str]]]:
    if origin is None:
        return []
    kinds = {
        "image": origin.instances,
        "series": origin.series,
        "space": {origin.frame_of_reference},
    }
    return [[(kind, uid) for uid in uids if uid] for kind, uids in kinds.items()]


def _drawn_on(mask: Path) -> Origin | None:
    with suppress(LaminaError), refusing(mask):
        if format_of(mask) in (None, DICOM) and (store := Store(mask)).is_file(mask):
            header = store.read(mask, pixels=False)
            if "StructureSetROISequence" in header:
                return rt_reader.origin_of(header)
            return origin_of_seg(header, []) if content_of(header) == "segmentation" else None
    return None


def _origin_of(scan: Path) -> Origin | None:
    with suppress(LaminaError), refusing(scan):
        if format_of(path := only_file(scan)) in (None, DICOM) and not path.is_dir():
            store = Store(path)
            whole = studies.joined_at(path, store)
            if stack := (whole[0] if whole else finding.stack_at(path, store)[0]):
                header = store.read(finding.split_path(path, store)[0], pixels=False)
                return Origin(
                    frozenset(frame.file.series.uid for frame in stack.frames),
                    frozenset(frame.file.uid for frame in stack.frames),
                    uid_text(header, "FrameOfReferenceUID"),
                    "",
                )
    return None
