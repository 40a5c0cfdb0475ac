"""Which scans a file or a folder holds."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lamina.errors import LaminaError, warn
from lamina.formats.endings import FORMATS, case_name, ending
from lamina.formats.sniffing import is_hidden, is_scan_file
from lamina.formats.streams import refusing


@dataclass(frozen=True)
class Found:
    """A scan that `read_scan(path)` reads. `name` is safe as a file name, but may repeat."""

    name: str
    path: Path


def find_scans(path: str | Path) -> list[Found]:
    """Every scan in a file, a zip, or a folder and those below it, in a stable order.

    A damaged file is listed, so that reading it fails by name and the others carry on.
    """
    path = Path(path)
    if path.is_dir():
        with refusing(path):
            return [found for folder in _folders(path) for found in _in_folder(*folder)]
    if not path.exists() and container_of(path) is None:
        raise LaminaError(f"{path} does not exist. Check the path.")
    if path.name.upper() == "DICOMDIR":
        return find_scans(path.parent)
    return _in_file(path) or [Found(case_name(path), path)]


def container_of(path: Path) -> Path | None:
    """The zip or E2E file that a path leads into."""
    return next((p for p in path.parents if ending(p) in (".zip", ".e2e") and p.is_file()), None)


def series_in_zip(path: Path) -> list[Found]:
    from lamina.formats.dicom.series import find_series
    from lamina.formats.dicom.store import Store

    with Store(path) as store:
        folders = store.zip_folders()
        return [Found(*series) for folder in folders for series in find_series(folder, store)]


def _folders(root: Path) -> Iterator[tuple[Path, list[Path], bool]]:
    """Each folder once, however links loop, with its scan files and whether it has subfolders."""
    seen = set()
    for name, folders, files in os.walk(root, onerror=_skipped, followlinks=True):
        folder = Path(name)
        real = folder.resolve()
        if real in seen or real in root.resolve().parents:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        paths = [folder / name for name in sorted(files)]
        yield folder, [path for path in paths if is_scan_file(path)], bool(folders)


def _skipped(error: OSError) -> None:
    warn(f"{error.filename} could not be listed ({error.strerror}), and is left out.")


def _in_folder(folder: Path, files: list[Path], has_subfolders: bool) -> list[Found]:
    parts: set[str] = set()
    for path in files:
        if ending(path) == ".xml":
            from lamina.formats.heidelberg.xml_export import picture_names

            with suppress(LaminaError):
                parts |= picture_names(path)
    others = [f for f in files if ending(f) == ".zip" or FORMATS.get(ending(f), "dicom") != "dicom"]
    scans = [path for path in others if path.name not in parts and ending(path) != ".seg.nrrd"]
    found = [scan for path in scans for scan in _in_file(path)]
    if len(others) < len(files):
        from lamina.formats.dicom.series import find_series
        from lamina.formats.dicom.store import Store

        with Store(folder) as store:
            series = [Found(*series) for series in find_series(folder, store)]
        if (
            len(series) == 1
            and series[0].name == case_name(folder)
            and not (found or has_subfolders)
        ):
            return [Found(series[0].name, folder)]
        found += series
    return sorted(found, key=lambda scan: scan.path)


def _in_file(path: Path) -> list[Found]:
    name = case_name(path)
    with suppress(LaminaError):
        if ending(path) == ".zip":
            found = series_in_zip(path)
            if not found:
                warn(f"{path} holds no DICOM images. Unpack it, if it holds other scans.")
            if len(found) != 1:
                return found
        elif ending(path) == ".e2e":
            from lamina.formats.heidelberg.e2e import count_series

            if (count := count_series(path)) > 1:
                return [Found(f"{name}_{n}", path / str(n)) for n in range(1, count + 1)]
    return [Found(name, path)]
