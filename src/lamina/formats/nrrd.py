"""NRRD, with its header attached or in a .nhdr file.

pynrrd parses the header. Its voxel reader unpacks without limit and opens any path, and its writer
takes only ASCII names, so both are done here.
"""

import bz2
import gzip
import io
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import nrrd as pynrrd
import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.geometry import Geometry
from lamina.formats import notes
from lamina.formats.limits import check_shape
from lamina.formats.links import beside
from lamina.formats.nrrd_header import Header, escape, read_header
from lamina.formats.stored import LPS, Stored, as_volume
from lamina.formats.streams import header_lines, read_voxels, skip_to_voxels, write_voxels

_FLOATS = {"float32": "float", "float64": "double"}
_UNPACKERS = {"gz": gzip, "gzip": gzip, "bz2": bz2, "bzip2": bz2}
_TEXT = ("ascii", "text", "txt")
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
_MM_PER_UNIT = {"": 1, "mm": 1, "m": 1e3, "cm": 10, "nm": 1e-6}
_MM_PER_UNIT |= dict.fromkeys(("um", "µm", "micron", "microns"), 1e-3)
_IN_SPACE = ("domain", "space", "???", "none")


def read(path: Path, *, mask: bool) -> Stored:
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        header, keys = read_header(file, path)
        for detached in _detached(header, path):
            file = stack.enter_context(detached.open("rb"))
        voxels = _read_data(file, header, path)
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * voxels.ndim)]
    vectors = header.get("space directions", np.zeros((voxels.ndim, 1)))
    space = [n for n, kind in enumerate(kinds) if kind in _IN_SPACE and _is_given(vectors[n])]
    voxels = np.moveaxis(voxels, space, range(len(space)))
    voxels = as_volume(voxels[:, :, None] if len(space) == 2 else voxels, path)
    colour = bool({"rgb-color", "rgba-color"} & set(kinds))
    stored = Stored(
        voxels[..., :3] if colour else voxels,
        _geometry(header, space[:3], voxels.shape[:3], path),
        rgb=colour,
        stated_axis="frames" if "time" in kinds else None,
    )
    if "Segment0_ID" in keys or "Segment0_Name" in keys:
        from lamina.formats.slicer import merge_segments  # which builds on this module

        stored = merge_segments(stored, keys, path)
    return notes.restore(stored, keys.get(notes.KEY))


def files(path: Path) -> list[Path]:
    with path.open("rb") as file:
        return [path, *_detached(read_header(file, path)[0], path)]


def write(stored: Stored, path: Path, scratch: Path) -> None:
    stored, note = notes.annotate(stored, path)
    write_with_keys(stored, scratch, {notes.KEY: note} if note else {})


def write_with_keys(
    stored: Stored, scratch: Path, keys: Mapping[str, str], *, layered: bool = False
) -> None:
    """If the voxels are `layered`, any fourth axis is written first, as 3D Slicer does."""
    voxels = stored.voxels
    *steps, origin = (
        f"({','.join(map(repr, column))})"
        for column in (LPS @ stored.geometry.affine)[:3].T.tolist()
    )
    kinds = ["domain"] * 3
    if voxels.ndim == 4:
        place = 0 if layered else 3
        voxels = np.moveaxis(voxels, 3, place)
        steps.insert(place, "none")
        kinds.insert(place, "RGB-color" if stored.rgb else "list")
    lines = [
        "NRRD0004",
        f"type: {_FLOATS.get(voxels.dtype.name, voxels.dtype.name)}",
        f"dimension: {voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape))}",
        f"space directions: {' '.join(steps)}",
        f"kinds: {' '.join(kinds)}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
        *(f"{key}:={escape(value)}" for key, value in keys.items()),
    ]
    with scratch.open("wb") as raw:
        raw.write("\n".join([*lines, "\n"]).encode())
        with gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
            write_voxels(file, voxels, voxels.dtype.newbyteorder("<"))


def _detached(header: Header, path: Path) -> list[Path]:
    return [beside(path, header["data file"])] if header.get("data file") else []


def _is_given(vector: np.ndarray | None) -> bool:
    return vector is not None and not np.isnan(vector).all()


def _read_data(file: Any, header: Header, path: Path) -> np.ndarray:
    shape, encoding = tuple(header["sizes"].tolist()), header["encoding"].lower()
    check_shape(path, shape)
    if header["type"] == "block" or encoding not in ("raw", *_UNPACKERS, *_TEXT):
        raise LaminaError(
            f"{path} holds '{header['type']}' values as '{encoding}'. Save numbers, raw or gzipped."
        )
    # pynrrd names the type, when it is asked for no voxels.
    empty = {"dimension": 1, "sizes": np.zeros(1, int), "encoding": "raw", "type": header["type"]}
    dtype = pynrrd.read_data(empty | {"endian": header.get("endian", "little")}, io.BytesIO()).dtype
    for _ in zip(range(header.get("line skip", 0)), header_lines(file, path), strict=False):
        pass
    if encoding in _TEXT:
        return np.fromfile(file, dtype.newbyteorder("="), sep=" ").reshape(shape, order="F")
    skip = header.get("byte skip", 0)
    if encoding in _UNPACKERS:
        file = _UNPACKERS[encoding].open(file)
        if skip < 0:
            return read_voxels(file, path, shape, dtype, at_end=True)
    skip_to_voxels(file, path, skip, shape, dtype)
    return read_voxels(file, path, shape, dtype)


def _geometry(header: Header, space: list[int], shape: Any, path: Path) -> Geometry:
    if "space directions" not in header:
        units = _units(header, "units", path)
        steps = [abs(header["spacings"][n]) * units[n] for n in space if "spacings" in header]
        return Geometry.unoriented(shape, [step if step > 0 else None for step in steps])
    rows = [*(header["space directions"][n] for n in space), header.get("space origin", [0] * 3)]
    units = _units(header, "space units", path)
    *directions, origin = (np.multiply(row[:3], units[: len(row[:3])]) for row in rows)
    if len(directions[0]) == 2:
        return Geometry.unoriented(shape, np.linalg.norm(directions, axis=1).tolist())
    flat = len(directions) == 2
    if flat:
        normal = np.cross(*directions)
        directions.append(normal / np.linalg.norm(normal))
    words = header.get("space", "").lower().split("-")
    name = words[0][:3] if len(words) == 1 else "".join(word[:1] for word in words[:3])
    affine = np.eye(4)
    affine[:3] = np.column_stack([*directions, origin])
    # ITK, which wrote most files that name no anatomical space, means LPS by them.
    to_ras = np.diag([*_TO_RAS.get(name, _TO_RAS["lps"]), 1])
    return Geometry(shape, to_ras @ affine, (True, True, not flat))


def _units(header: Header, field: str, path: Path) -> list[float]:
    """Millimetres per unit along each axis. Further axes may count time, which is not used."""
    units = header.get(field, [])
    if field == "space units" and (unknown := set(units[:3]) - _MM_PER_UNIT.keys()):
        raise LaminaError(f"{path} measures space in '{min(unknown)}'. Save it in millimetres.")
    return [_MM_PER_UNIT.get(unit, np.nan) for unit in units] + [1.0] * 16
