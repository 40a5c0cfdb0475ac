"""Lamina's own parser of headers and plain pixels, held equal to pydicom."""

import ast
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.datadict import dictionary_VR, get_private_entry, tag_for_keyword

from lamina import read_scan
from lamina.formats import dicom, find_scans
from lamina.formats.dicom import images
from lamina.formats.dicom.headers import ATTRIBUTES, PIXELS, PRIVATE_ATTRIBUTES, Header, parse
from tests.formats.builders import item, save_image

pytestmark = pytest.mark.filterwarnings("ignore")
DATA = Path(pydicom.__file__).parent / "data"
# These are damaged on purpose, or do not say how they are encoded.
BROKEN = ("truncated", "badVR", "no_meta.dcm", "BigEndNoMeta")
FILES = [
    file
    for folder in ("test_files", "charset_files")
    for file in sorted((DATA / folder).glob("*.dcm"))
    if not any(word in file.name for word in BROKEN)
]


def assert_equal(ours, theirs):
    for name, (tag, _) in ATTRIBUTES.items():
        if tag >> 16 == 2 or name in PIXELS:
            continue
        element = theirs.get(tag)
        if element is None or element.is_empty:
            assert not ours.stored(name) or name == "SpecificCharacterSet", name  # items inherit it
            continue
        values = element.value if element.VM > 1 or element.VR == "SQ" else [element.value]
        if element.VR == "SQ":
            for pair in zip(ours.sequence(name), values, strict=True):
                assert_equal(*pair)
        elif element.VR in ("DS", "IS", "US", "SS", "UL", "SL", "FL", "FD"):
            assert ours.numbers(name) == tuple(map(float, values)), name
        else:
            assert ours.text(name).rstrip("=") == "\\".join(map(str, values)), name


def test_every_file_that_comes_with_pydicom():
    assert len(FILES) > 70
    for file in FILES:
        with file.open("rb") as stream:
            header = parse(stream)
        assert not header.cut_short, file
        assert_equal(header, pydicom.dcmread(file, force=True))


@pytest.mark.parametrize("undefined", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
    ],
)
def test_sequences_and_long_headers_in_every_encoding(syntax, undefined):
    content = item(DimensionIndexValues=[1, 70_000], FrameAcquisitionNumber=3)
    icon = item(Rows=1, Columns=1, ReferencedImageSequence=[item(Rows=2)])
    dataset = item(
        SOPClassUID=uid.EnhancedMRImageStorage,
        SOPInstanceUID="1.2",
        Rows=3,
        IconImageSequence=[icon],
        PerFrameFunctionalGroupsSequence=[item(FrameContentSequence=[content]), item()] * 200,
    )
    dataset.private_block(0x0019, "other", create=True).add_new(0x0C, "OB", bytes(50_000))
    siemens = dataset.private_block(0x0019, "SIEMENS MR HEADER", create=True)
    siemens.add_new(0x0C, "IS", 800), siemens.add_new(0x0E, "FD", [0.5, 0, -1])
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined
            for own in element.value:
                own.is_undefined_length_sequence_item = undefined
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(stream := io.BytesIO(), enforce_file_format=True)
    whole = stream.getvalue()
    header = parse(io.BytesIO(whole))
    assert_equal(header, pydicom.dcmread(io.BytesIO(whole)))
    assert (header.number("b_value"), header.numbers("gradient")) == (800, (0.5, 0, -1))
    assert not header.cut_short and parse(io.BytesIO(whole[:-61])).cut_short


def test_the_tables_are_the_standards_and_the_makers():
    for name, (tag, vr) in ATTRIBUTES.items():
        assert (tag_for_keyword(name), vr in dictionary_VR(tag) or name in PIXELS) == (tag, True)
    for (creator, group), elements in PRIVATE_ATTRIBUTES.items():
        for element, (vr, _) in elements.items():
            if creator not in ("LAMINA 1", "Image Private Header"):
                assert get_private_entry((group, 0x1000 + element), creator)[0] == vr


def keywords_in(node):
    texts = (own.value for own in ast.walk(node) if isinstance(own, ast.Constant))
    return {text for text in texts if isinstance(text, str) and text and tag_for_keyword(text)}


def test_every_attribute_that_is_asked_for_is_parsed():
    files = Path(dicom.__file__).parent.glob("*.py")
    asked = set().union(*(keywords_in(ast.parse(file.read_bytes())) for file in files))
    assert asked - ATTRIBUTES.keys() == {"HighBit", "PlanarConfiguration"}  # for pydicom alone


def test_a_setup_is_told_of_every_attribute_that_it_reads(monkeypatch):
    asked = set()

    class Watched(Header):
        def get(self, name, default=None):
            asked.add(name)
            return super().get(name, default)

        def __contains__(self, name):
            asked.add(name)
            return super().__contains__(name)

    monkeypatch.setattr(images, "_header", lambda *_: Watched(Rows=(1,), Columns=(1,)))
    images._setup.__wrapped__(())
    images._exam.cache_clear()
    assert "EchoTime" in asked and asked <= set(images._SETUP)


@pytest.mark.parametrize("dtype", ["u1", "i1", "<u2", "<i2", "<u4", "<i4"])
@pytest.mark.parametrize("unused_bits", [0, 3])
def test_plain_pixels(tmp_path, dtype, unused_bits):
    size = np.dtype(dtype).itemsize
    dataset = pydicom.dcmread(save_image(tmp_path / "a.dcm", np.zeros((2, 3, 4)), None))
    dataset.PixelData = np.random.default_rng(0).bytes(24 * size)
    dataset.BitsAllocated, dataset.BitsStored = 8 * size, 8 * size - unused_bits
    dataset.HighBit, dataset.PixelRepresentation = dataset.BitsStored - 1, int("i" in dtype)
    dataset.save_as(tmp_path / "a.dcm")
    assert np.array_equal(read_scan(tmp_path / "a.dcm").slices, dataset.pixel_array)


def test_a_plain_scan_is_read_without_pydicom(tmp_path):
    save_image(tmp_path / "a.dcm", np.zeros((3, 4)), (0, 0, 0))
    script = "import sys, lamina; lamina.read_scan(sys.argv[1]); print('pydicom' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b"False"


@pytest.mark.parametrize("size", ["1.75E0", "175e-2", "+1.75", "1,75", "175"])
def test_a_height_in_any_notation(tmp_path, size):
    path = save_image(tmp_path / "a.dcm", np.zeros((3, 4)), (0, 0, 0), PatientSize="9.9999")
    path.write_bytes(path.read_bytes().replace(b"9.9999", size.ljust(6).encode()))
    assert find_scans(tmp_path)[0].outline.exam.height_cm == 175


@pytest.mark.parametrize(
    ("tags", "age"),
    [
        ({"PatientAge": "063Y"}, 63),
        ({"PatientAge": "006M"}, 0.5),
        ({"PatientAge": "097Y"}, 90),
        ({"PatientAge": "000Y"}, None),
        ({"PatientBirthDate": "19600102"}, 59),
        ({"PatientBirthDate": "19000101"}, None),
    ],
)
def test_age_sex_and_weight(tmp_path, tags, age):
    save_image(tmp_path / "a", np.zeros((3, 4)), None, PatientSex="F", PatientWeight="8E1", **tags)
    exam = dicom.exam_at(tmp_path)
    assert (exam.age_years, exam.sex, exam.weight_kg) == (age, "female", 80)
