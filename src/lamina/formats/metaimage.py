"""ITK's own formats: MetaImage (.mha, or .mhd with its voxels in a second file) and GIPL.

MetaImage's header is parsed here, as ITK follows any path in it and reads no spacing as 1 mm.
"""

import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.geometry import Geometry
from lamina.formats.filenames import beside
from lamina.formats.stored import (
    LPS,
    NOTE_KEY,
    Stored,
    annotate,
    as_volume,
    mark_placeholder_spacing,
    restore,
)
from lamina.formats.streams import Inflating, header_lines, read_voxels, reader_of, skip_to_voxels

_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
}
_SYNONYMS = {
    "Position": "Offset",
    "Origin": "Offset",
    "Rotation": "TransformMatrix",
    "Orientation": "TransformMatrix",
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}

_GIPL_HEADER_BYTES = 256


def read(path: Path, *, mask: bool) -> Stored:
    """The content of a `.mha` or `.mhd` file."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        fields = _read_header(file, path)
        for detached in _detached(fields, path):
            file = stack.enter_context(detached.open("rb"))
        sizes = tuple(map(int, fields["DimSize"].split()))
        shape = (int(fields.get("ElementNumberOfChannels", 1)), *sizes)
        order = ">" if _is_true(fields, "BinaryDataByteOrderMSB") else "<"
        dtype = np.dtype(order + _TYPES[fields["ElementType"]])
        skip_to_voxels(file, path, int(fields.get("HeaderSize", 0)), shape, dtype)
        stream = Inflating(file) if _is_true(fields, "CompressedData") else file
        voxels = np.moveaxis(read_voxels(stream, path, shape, dtype), 0, -1)
    voxels = as_volume(voxels[:, :, None] if len(sizes) == 2 else voxels, path)
    geometry = _geometry(fields, len(sizes), voxels.shape[:3])
    if mask and not {"TransformMatrix", "Offset"} & fields.keys():  # it is wherever its scan is
        geometry = Geometry.unoriented(geometry.shape, geometry.spacing_mm)
    return restore(Stored(voxels, mark_placeholder_spacing(geometry)), fields.get(NOTE_KEY))


def files(path: Path) -> list[Path]:
    """The header, and any second file with its voxels."""
    with path.open("rb") as file:
        return [path, *_detached(_read_header(file, path), path)]


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """Save as one compressed `.mha` file."""
    stored, note = annotate(stored, path)
    voxels, geometry = stored.voxels, stored.geometry
    affine = LPS @ geometry.affine
    packer, little = zlib.compressobj(1), voxels.dtype.newbyteorder("<")
    planes = (plane.astype(little).tobytes() for plane in voxels.swapaxes(0, 2))
    content = b"".join([*map(packer.compress, planes), packer.flush()])
    fields = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": len(content),
        "TransformMatrix": _text((affine[:3, :3] / geometry.steps).T),
        "Offset": _text(affine[:3, 3]),
        "ElementSpacing": _text(geometry.steps),
        "DimSize": _text(geometry.shape),
        "ElementNumberOfChannels": voxels.shape[3] if voxels.ndim == 4 else 1,
        **({NOTE_KEY: note} if note else {}),
        "ElementType": next(name for name, code in _TYPES.items() if code == little.str[1:]),
        "ElementDataFile": "LOCAL",
    }
    header = "".join(f"{name} = {value}\n" for name, value in fields.items())
    scratch.write_bytes(header.encode() + content)


def _detached(fields: dict[str, str], path: Path) -> list[Path]:
    name = fields["ElementDataFile"]
    return [] if name.upper() == "LOCAL" else [beside(path, name)]


def _text(numbers: Any) -> str:
    return " ".join(map(repr, np.ravel(numbers).tolist()))


def _is_true(fields: dict[str, str], name: str, default: str = "False") -> bool:
    return fields.get(name, default)[:1] in ("T", "t", "1")


def _read_header(file: Any, path: Path) -> dict[str, str]:
    fields = {}
    for line in header_lines(file, path):
        name, _, value = (part.strip() for part in line.partition("="))
        fields[_SYNONYMS.get(name, name)] = value
        if name == "ElementDataFile":
            break
    if missing := {"DimSize", "ElementType", "ElementDataFile"} - fields.keys():
        raise LaminaError(f"{path} has no {min(missing)} in its header. Export it again.")
    if fields["ElementType"] not in _TYPES or not _is_true(fields, "BinaryData", "True"):
        raise LaminaError(
            f"{path} holds {fields['ElementType']} values, or holds them as text. "
            "Save it as binary numbers."
        )
    return fields


def _geometry(fields: dict[str, str], axes: int, shape: Any) -> Geometry:
    spacing = np.array(fields.get("ElementSpacing", fields.get("ElementSize", "")).split(), float)
    if axes == 2 or not (spacing.size or "TransformMatrix" in fields):
        return Geometry.unoriented(shape, np.abs(spacing[:2]).tolist())
    # Each run of numbers is the direction of one axis.
    matrix = np.array(fields.get("TransformMatrix", _text(np.eye(axes))).split(), float)
    affine = np.eye(4)
    affine[:3, :3] = matrix.reshape(axes, axes)[:3, :3].T * (spacing[:3] if spacing.size else 1)
    affine[:3, 3] = np.array(fields.get("Offset", "0 0 0").split()[:3], float)
    known = bool(spacing.size)
    return Geometry(shape, LPS @ affine, (known, known, known))


def read_gipl(path: Path, *, mask: bool) -> Stored:
    """GIPL, which nnU-Net takes, states a spacing and no orientation."""
    import SimpleITK as sitk

    with reader_of(path, "GiplImageIO") as reader:
        image = reader.Execute()
    voxels = as_volume(sitk.GetArrayFromImage(image).T, path)
    if path.stat().st_size < _GIPL_HEADER_BYTES + voxels.nbytes:  # which ITK lets pass
        raise LaminaError(f"{path} is cut short. Copy or export it again.")
    return Stored(
        voxels, mark_placeholder_spacing(Geometry.unoriented(voxels.shape[:3], image.GetSpacing()))
    )
