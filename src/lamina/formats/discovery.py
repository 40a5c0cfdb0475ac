"""Which scans a file or a folder holds."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lamina.core.errors import LaminaError, warn
from lamina.formats.filenames import (
    Found,
    case_name,
    dangling_message,
    is_dangling,
    is_dicom_file,
    is_hidden,
    is_scan_file,
)
from lamina.formats.streams import refusing
from lamina.formats.table import DICOM, ending, format_of

_SLICE_ENDINGS = {"", *DICOM.endings} - {".zip"}


def find_scans(path: str | Path, skip: Callable[[Path], bool] = lambda _: False) -> list[Found]:
    """Every scan in a file, a zip, or a folder and those below it, in a stable order.

    A damaged file or a broken link is listed, so that it fails by name and the others carry on.

    Args:
        path: Where to look.
        skip: Says which of the files and folders below `path` to pass over.

    Example:
        >>> [found.name for found in lamina.formats.find_scans("scan.nii.gz")]
        ['scan']
    """
    path = Path(path)
    with refusing(path):
        if path.is_dir():
            listed = (found for folder in _folders(path, skip) for found in _in_folder(*folder))
            return _joined([one for one in listed if one.path == path or not skip(one.path)])
        if is_dangling(path):
            return [Found(case_name(path), path)]
        if not path.exists() and container_of(path) is None:
            raise LaminaError(f"{path} does not exist. Check the path.")
    if path.name.upper() == "DICOMDIR":
        return find_scans(path.parent)
    if is_dicom_file(path):
        with suppress(LaminaError):
            if sharing := dicom_series(path):
                return sharing
    return _in_file(path) or [Found(case_name(path), path)]


def container_of(path: Path) -> Path | None:
    """The file that a path leads into: a zip, an E2E archive or a DICOM file."""
    return next((parent for parent in path.parents if os.path.isfile(parent)), None)  # noqa: PTH113


def dicom_series(path: Path) -> list[Found]:
    """The series directly in a folder or anywhere in a zip, or those that share one file."""
    # Through the package: threads that import its modules directly can deadlock.
    from lamina.formats import dicom

    return dicom.scans_at(path)


def _joined(found: list[Found]) -> list[Found]:
    if not any(scan.outline and scan.outline.joinable for scan in found):
        return found
    from lamina.formats import dicom

    return dicom.joined_across(found)


def _folders(root: Path, skip: Callable[[Path], bool]) -> Iterator[tuple[Path, list[Path], bool]]:
    """Each folder once, however links loop, with its scan files and whether it has subfolders.

    Of a folder's DICOM slices only one is listed, since the DICOM index looks at them all.
    """
    seen = set()
    for name, folders, files in os.walk(root, onerror=_skipped, followlinks=True):
        folder = Path(name)
        real = folder.resolve()
        if real in seen or real in root.resolve().parents:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if not (is_hidden(n) or skip(folder / n)))
        with os.scandir(folder) as entries:
            links = {entry.name for entry in entries if entry.is_symlink()}
        scans, others, has_slice = list[Path](), list[Path](), False
        for file in sorted(files):
            if has_slice and file not in links and ending(file) in _SLICE_ENDINGS:
                continue
            if not (is_hidden(file) or skip(path := folder / file)):
                (scans if is_scan_file(path) else others).append(path)
                has_slice = has_slice or (path in scans[-1:] and _is_slice(path))
        note_broken_links(others)
        yield folder, scans, bool(folders)


def note_broken_links(paths: list[Path]) -> None:
    """These may stand for folders, DICOM slices or XML exports, which names do not give away."""
    unclear = (path for path in paths if ending(path) or not path.suffix[1:].isalpha())
    if links := list(filter(is_dangling, unclear)):
        names = ", ".join(link.name for link in links[:20]) + ", …" * (len(links) > 20)
        warn(f"Left out, as broken links: {names}. {dangling_message(links[0])}")


def _skipped(error: OSError) -> None:
    warn(f"{error.filename} could not be listed ({error.strerror}), and is left out.")


def _in_folder(folder: Path, files: list[Path], has_subfolders: bool) -> list[Found]:
    others = [path for path in files if not _is_slice(path)]
    scans = [p for p in _less_exported(others) if not (format_of(p) or DICOM).mask_only]
    found = [scan for path in scans for scan in _in_file(path)]
    series = dicom_series(folder) if len(others) < len(files) else []
    if [scan.name for scan in series] == [case_name(folder)] and not (found or has_subfolders):
        return [replace(series[0], path=folder)]
    return sorted(found + series, key=lambda scan: scan.path)


def _is_slice(path: Path) -> bool:
    """Whether a scan file is left to the search for its folder's DICOM series."""
    return ending(path) in _SLICE_ENDINGS and not is_dangling(path)


def _less_exported(files: list[Path]) -> list[Path]:
    """Leave out the pictures of Spectralis XML exports, which are slices and not scans."""
    named: set[str] = set()
    for path in files:
        if ending(path) == ".xml":
            from lamina.formats import heidelberg

            with suppress(LaminaError):
                named |= heidelberg.picture_names(path)
    kinds = {ending(Path(name)) for name in named}
    if strays := [path for path in files if ending(path) in kinds and path.name not in named]:
        warn(
            f"Left out, as no part of the XML export beside them: {len(strays)} picture(s), such "
            f"as {strays[0]}. Move them to another folder if they are scans."
        )
    return [path for path in files if ending(path) not in kinds]


def _in_file(path: Path) -> list[Found]:
    name = case_name(path)
    if is_dangling(path):
        return [Found(name, path)]
    with suppress(LaminaError):
        if ending(path) == ".zip":
            found = dicom_series(path)
            if not found:
                warn(f"{path} holds no DICOM images. Unpack it, if it holds other scans.")
            return found if len(found) != 1 else [replace(found[0], name=name, path=path)]
        if is_dicom_file(path):
            return dicom_series(path) or [Found(name, path)]
        if ending(path) == ".e2e":
            from lamina.formats import heidelberg

            if (count := heidelberg.count_series(path)) > 1:
                return [Found(f"{name}_{n}", path / str(n)) for n in range(1, count + 1)]
    return [Found(name, path)]
