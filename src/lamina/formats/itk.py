"""Files that only ITK decodes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk

from lamina.formats.limits import check_shape


@contextmanager
def reader_of(path: Path, decoder: str) -> Iterator[sitk.ImageFileReader]:
    """A reader that has seen the header and found its size within the limit."""
    with TemporaryDirectory() as folder:
        # ITK opens only names that are valid UTF-8, with endings in lower case.
        copy = shutil.copyfile(path, Path(folder, f"image{path.suffix.lower()}"))
        reader = sitk.ImageFileReader()
        reader.SetImageIO(decoder)
        reader.SetFileName(str(copy))
        reader.ReadImageInformation()
        check_shape(path, reader.GetSize())
        yield reader
