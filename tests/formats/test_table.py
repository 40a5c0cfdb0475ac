"""The files behind a scan: which they are, and what happens when they are odd or missing."""

import gzip
import json
import os
import struct
import sys
import unicodedata
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from lamina import LaminaError, LaminaWarning, read_mask, read_scan
from lamina.formats import files_of, find_scans, limits, streams
from tests.formats import builders
from tests.formats.builders import intensities, labels, oblique, save_itk, save_nifti

MHD = "NDims = 2\nDimSize = 2 2\nElementType = MET_UCHAR\nElementDataFile = {}\n"
NHDR = "NRRD0004\ntype: uchar\nsizes: 2 2\nencoding: raw\ndata file: {}\n"


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.xml", "ct"])
def test_files_of_lists_what_a_scan_was_saved_as_and_not_its_neighbours(tmp_path, name):
    path = tmp_path / name
    if name == "ct":
        path = builders.save_series(tmp_path, intensities(), oblique())[0]
    elif name == "a.xml":
        builders.save_xml(path, np.zeros((2, 4, 4), np.uint8))
    else:
        save_itk(path, intensities(), oblique())
    own = set(tmp_path.iterdir())
    save_itk(tmp_path / "other.mhd", intensities(), oblique())
    builders.save_series(tmp_path, intensities(), oblique(), prefix="X", SeriesInstanceUID="1.9")
    assert set(files_of(path)) == own
    assert files_of(tmp_path / "absent.mhd") == [tmp_path / "absent.mhd"]


def test_broken_links_are_named(tmp_path):
    for name in ("a.nii.gz", "b.dcm", "c.zip", "patient7", "notes.txt"):
        (tmp_path / name).symlink_to("drive/gone")
    (tmp_path / "d.mhd").write_text(MHD.format("d.raw"))
    (tmp_path / "d.raw").symlink_to("drive/gone")
    with pytest.warns(LaminaWarning, match=r"broken links: patient7\. "):
        found = find_scans(tmp_path)
    assert [scan.name for scan in found] == ["a", "b", "c", "d"]
    for path in [*(scan.path for scan in found), tmp_path / "patient7" / "a.nii"]:
        with pytest.raises(LaminaError, match=r"is a link to drive.gone, which is missing"):
            read_scan(path)


def test_a_series_that_lacks_a_linked_slice_says_so(tmp_path):
    last = builders.save_series(tmp_path, intensities(), oblique())[-1]
    last.unlink()
    last.symlink_to("gone")
    with pytest.warns(LaminaWarning) as caught:
        read_scan(tmp_path)
    assert any(f"broken links: {last.name}" in str(warning.message) for warning in caught)


def test_a_header_and_its_voxels_may_both_be_links_into_an_annex(tmp_path):
    for name, content in ("a.mhd", MHD.format("a.raw")), ("a.raw", "1234"):
        (folder := tmp_path / ".git" / "annex" / "objects" / name).mkdir(parents=True)
        (folder / "key").write_text(content)
        (tmp_path / name).symlink_to(folder / "key")
    assert read_scan(tmp_path / "a.mhd").slices.tobytes() == b"1234"


def test_finding_passes_over_what_it_is_told_to(tmp_path):
    for name in ("a.nii", "b.nii", "out/c.nii"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_scans(tmp_path, skip=lambda path: path.name in ("out", "b.nii"))
    assert [scan.name for scan in found] == ["a"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these names")
@pytest.mark.parametrize("stem", [os.fsdecode(b"M\xfcller"), "Mu\u0308ller", "a\\b = |", "x" * 250])
def test_any_name_that_the_system_allows(tmp_path, stem):
    (tmp_path / f"{stem}.raw").write_bytes(b"1234")
    for ending, header in (".mhd", MHD), (".nhdr", NHDR):
        named = unicodedata.normalize("NFC", f"{stem}.raw")
        (path := tmp_path / f"{stem}{ending}").write_bytes(os.fsencode(header.format(named)))
        assert read_scan(path).slices.tobytes() == b"1234"
    deep = np.arange(60, dtype=np.uint16).reshape(4, 5, 3) * 1000
    sitk.WriteImage(sitk.GetImageFromArray(deep, isVector=True), tmp_path / "deep.png")
    scan = read_scan((tmp_path / "deep.png").rename(tmp_path / f"{stem}.PNG"))
    assert np.array_equal(scan.slices[0], deep)
    assert {found.name for found in find_scans(tmp_path)} == {stem}


@pytest.mark.parametrize("shape", [(11, 9, 5), (2, 2, 1)])  # more and fewer bytes than the header
def test_a_nrrd_header_over_the_end_of_a_gzipped_file(tmp_path, monkeypatch, shape):
    save_nifti(tmp_path / "a.nii.gz", intensities(shape), oblique())
    (path := tmp_path / "a.nhdr").write_text(
        f"NRRD0004\ntype: short\nsizes: {' '.join(map(str, shape))}\nendian: little\n"
        "encoding: gzip\nByteSkip: -1\ndatafile: a.nii.gz\n"
    )
    assert np.array_equal(read_scan(path).voxels, intensities(shape))
    for module in limits, streams:
        monkeypatch.setattr(module, "MAX_HEADER_BYTES", 1000)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(bytes(10**6)))
    with pytest.raises(LaminaError, match="header of 1,001 bytes or more"):
        read_scan(path)


@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
def test_a_tiff_takes_nnunets_spacing_from_the_file_beside_it(tmp_path, photometric):
    stack = labels().T[1:4]
    planar = {"planarconfig": "separate"} if photometric == "rgb" else {}
    for name in ("c_0000.tif", "c.tif"):
        tifffile.imwrite(tmp_path / name, stack, photometric=photometric, **planar)
    (tmp_path / "c.json").write_text(json.dumps({"spacing": [3, 0.5, 0.25]}))
    for read in read_scan(tmp_path / "c_0000.tif"), read_mask(tmp_path / "c.tif"):
        assert read.geometry.slices_spacing_mm == (3, 0.5, 0.25)
        assert np.array_equal(read.slices, stack)
    assert tmp_path / "c.json" in files_of(tmp_path / "c_0000.tif")
    (tmp_path / "c.json").write_text(json.dumps({"spacing": [3, 0, 0.25]}))
    with pytest.warns(LaminaWarning, match=r"c\.json gives the spacing"):
        assert read_scan(tmp_path / "c_0000.tif").geometry.unit == "px"


def test_gipl_is_read_with_its_spacing_unless_it_is_cut_short(tmp_path):
    path = save_itk(tmp_path / "a.gipl", intensities() / np.float32(3), oblique())
    assert np.array_equal(read_scan(path).voxels, intensities() / np.float32(3))
    assert read_scan(path).geometry.spacing_mm == pytest.approx((0.7, 0.9, 2.5))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(LaminaError, match="cut short"):
        read_scan(path)


def test_an_oversize_png_is_called_too_large(tmp_path):
    chunks = [b"IHDR" + struct.pack(">2I5B", 20000, 20000, 8, 0, 0, 0, 0), b"IDAT"]
    body = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    with pytest.raises(LaminaError, match=r"more than 178,956,970 pixels, the limit"):
        read_scan(tmp_path / "a.png")
