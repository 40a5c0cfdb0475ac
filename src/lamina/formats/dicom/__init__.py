"""DICOM: series of slices, multi-frame images, and segmentations."""

from collections.abc import Callable, Iterable
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap, Scan
from lamina.formats.dicom import finding, rt_reader, rt_writer, seg_reader, seg_writer, studies
from lamina.formats.dicom import matching as matching
from lamina.formats.dicom.frames import frames_of
from lamina.formats.dicom.headers import content_of
from lamina.formats.dicom.reading import read_stack
from lamina.formats.dicom.seg_fitting import fit as fit
from lamina.formats.dicom.store import Store
from lamina.formats.finding import Found
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.formats.table import RTSTRUCT, ending

__all__ = ["alone", "files", "find_masks", "find_series", "read", "write"]


def read(
    path: Path,
    *,
    mask: bool,
    like: Scan | LabelMap | None = None,
    wanted: Callable[[str], bool] | None = None,
) -> Stored:
    """Read the scan or the segmentation that `path` stands for, which may lie in a zip.

    Args:
        path: A file of the scan, as `find_series` gives it.
        mask: Whether a mask is wanted. If not, a SEG is refused.
        like: The scan on whose grid an RTSTRUCT is filled.
        wanted: Says by name which of its structures to fill. By default, all.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> dicom.read(exam / "ct.dcm", mask=False).voxels.shape
        (128, 128, 1)
    """
    store = Store(path)
    if joined := studies.joined_at(path, store):
        whole, root = joined
        _refuse(studies.damaged_in(whole, root, store), store)
        studies.note_retakes(whole, root)
        return read_stack(whole.frames, root, store)
    file, _ = finding.split_path(path, store)
    stack, listing = finding.stack_at(path, store)
    if stack is not None:
        _refuse(finding.check_neighbours(path, stack, listing, store), store)
        return read_stack(stack.frames, file.parent, store)
    dataset = store.read(file, pixels=True)
    match content_of(dataset):
        case "segmentation" if mask and "StructureSetROISequence" in dataset:
            return rt_reader.read(dataset, file, like, wanted)
        case "segmentation" if mask:
            return seg_reader.read(dataset, file)
        case "segmentation":
            raise LaminaError(f"{file} is a DICOM segmentation. Name the scan that it belongs to.")
        case "image":  # damaged, or hidden from its folder's listing
            return read_stack(frames_of(dataset, file), file.parent, store)
    raise LaminaError(f"{file} is DICOM, but holds no image. Name a scan.")


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """Write a SEG, or an RTSTRUCT if `path` ends so. `write_mask` is the usual way to call this.

    Args:
        stored: The labels, with the header of the series that they are of.
        path: What to call the file in a message.
        scratch: Where to write it.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> from dataclasses import replace
        >>> ct = dicom.read(exam / "ct.dcm", mask=False)
        >>> bone, seg = (ct.voxels > 300).astype("uint8"), pathlib.Path("bone.dcm")
        >>> dicom.write(replace(ct, voxels=bone), seg, seg)
        >>> bool((lamina.read_mask(seg).voxels == bone).all())
        True
    """
    (rt_writer if ending(path) == RTSTRUCT else seg_writer).write(stored, path, scratch)


def find_series(path: Path) -> list[tuple[str, Path]]:
    """A name and a path for each scan directly in a folder, or anywhere in a zip.

    Args:
        path: A folder or a zip. Or a file, for the scans that share it, if there are several.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> [name for name, _ in dicom.find_series(exam)]
        ['ct']
    """
    store = Store(path)
    if path != store.archive and store.is_file(path):
        return finding.scans_sharing(path, store)
    found = (one for folder in _folders(path, store) for one in finding.stacks_in(folder, store))
    return [(name, scan) for name, scan, _ in found]


def scans_at(path: Path) -> list[Found]:
    """What `find_series` finds, with a stack in place of the series that make it together."""
    store = Store(path)
    if path != store.archive and store.is_file(path):
        return [Found(*named) for named in finding.scans_sharing(path, store)]
    found = [scan for folder in _folders(path, store) for scan in studies.scans_in(folder, store)]
    return studies.joined_across(found) if store.zipped else found


def find_masks(path: Path) -> list[tuple[str, Path]]:
    """A name and a path for each SEG and each series, any of which may be a mask.

    Args:
        path: A folder, without those below it, or a zip.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> [name for name, _ in dicom.find_masks(exam)]
        ['ct']
    """
    store = Store(path)
    segs = [seg for f in _folders(path, store) for seg in finding.segmentations_in(f, store)]
    return sorted([*segs, *find_series(path)], key=lambda found: found[1])


def alone(file: Path) -> Path:
    """The path that stands for one file without the rest of its series.

    Args:
        file: A DICOM file.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> lamina.read_scan(dicom.alone(exam / "ct.dcm")).slices.shape
        (1, 128, 128)
    """
    return file / finding.ALONE


def files(path: Path) -> list[Path]:
    """The files on disk that reading `path` reads, by name. For a zipped scan, that is its zip.

    Args:
        path: A scan's path, or a folder for all its DICOM files.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> [file.name for file in dicom.files(exam / "ct.dcm")]
        ['ct.dcm']
    """
    store = Store(path)
    if store.archive:
        return [store.archive]
    if path.is_dir():
        return sorted(store.files_in(path))
    if joined := studies.joined_at(path, store):
        return sorted({joined[1] / frame.file.name for frame in joined[0].frames})
    file, _ = finding.split_path(path, store)
    stack, _ = finding.stack_at(path, store)
    return [file] if stack is None else [file.parent / name for name in stack.names]


def _refuse(damaged: Iterable[Path], store: Store) -> None:
    for file in damaged:
        with refusing(file):  # parsed again, to refuse it with its cause
            frames_of(store.read(file, pixels=False), file)
        raise LaminaError(f"{file} could not be read a moment ago. Check its drive.")


def _folders(path: Path, store: Store) -> list[Path]:
    return [f for f in store.zip_folders() if f.is_relative_to(path)] if store.zipped else [path]
