"""Damaged files, files past a limit, and files that point elsewhere."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from pydicom import uid

from lamina import LaminaError, read_scan
from lamina.formats import case_name, find_scans, streams
from lamina.formats.dicom import headers
from tests.formats import builders
from tests.formats.builders import intensities, oblique

HEADERS = {
    "a.nhdr": "NRRD0004\ntype: uchar\nsizes: {sizes}\nencoding: raw\ndata file: {data}\n",
    "a.mhd": "NDims = 2\nDimSize = {sizes}\nElementType = MET_UCHAR\nElementDataFile = {data}\n",
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.slow
def test_500_damaged_files_each_end_in_a_result_or_a_named_refusal(tmp_path):
    command = [sys.executable, "-m", "tests.formats.corruptions", tmp_path, "500"]
    child = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, errors="replace"
    )
    assert child.returncode == 0, child.stdout[-300:] + child.stderr[-2000:]
    outcomes = [json.loads(line) for line in child.stdout.splitlines()]
    refused = [outcome for outcome in outcomes if outcome["refusal"]]
    assert len(outcomes) == 500
    assert len(refused) > 200
    assert [outcome for outcome in refused if outcome["path"] not in outcome["refusal"]] == []


@pytest.mark.parametrize("name", HEADERS)
def test_a_detached_header_stays_in_its_folder(tmp_path, name):
    (outside := tmp_path / "outside.raw").write_bytes(b"1234")
    (folder := tmp_path / "scans").mkdir()
    (folder / "link.raw").symlink_to(outside)
    for data in ("../outside.raw", "..\\outside.raw", outside, "link.raw"):
        (folder / name).write_text(HEADERS[name].format(sizes="2 2", data=data))
        with pytest.raises(LaminaError, match="outside its own folder"):
            read_scan(folder / name)
    (tmp_path / name).write_text(HEADERS[name].format(sizes="2 2", data="outside.raw"))
    assert read_scan(tmp_path / name).slices.tobytes() == b"1234"


def test_hdf5_links_are_not_followed(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = np.ones((2, 2), np.uint8)
    (tmp_path / "other.raw").write_bytes(b"1234")
    layout = h5py.VirtualLayout((2, 2), np.uint8)
    layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "x", (2, 2))
    for add in (
        lambda file: file.update(image=h5py.ExternalLink("other.h5", "x")),
        lambda file: file.update(y=h5py.ExternalLink("other.h5", "/"), image=h5py.SoftLink("/y/x")),
        lambda file: file.create_virtual_dataset("image", layout),
        lambda file: file.create_dataset("image", (2, 2), "u1", external=tmp_path / "other.raw"),
    ):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            add(file)
        with pytest.raises(LaminaError, match="has a link"):
            read_scan(tmp_path / "a.h5")


def test_an_xml_export_reaches_only_its_own_folder_and_expands_no_entities(tmp_path):
    (tmp_path / "export").mkdir()
    path = builders.save_xml(tmp_path / "export" / "a.xml", np.zeros((1, 4, 4), np.uint8))
    text = path.read_bytes()
    path.with_name("B0.tif").rename(tmp_path / "B0.tif")
    path.write_bytes(text.replace(b"file:///C:\\Export\\", b"../"))
    with pytest.raises(LaminaError, match="not beside it"):
        read_scan(path)
    path.write_bytes(b'<!DOCTYPE HEDX [<!ENTITY a "b">]>' + text)
    with pytest.raises(LaminaError, match="entities"):
        read_scan(path)


@pytest.mark.parametrize("member", ["../IM0", "/IM0", "a\\..\\..\\IM0", "C:/IM0"])
def test_a_zip_that_points_outside_itself_is_refused(tmp_path, member):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(member, "text")
    with pytest.raises(LaminaError, match="points outside"):
        read_scan(tmp_path / "a.zip")


def test_limits_on_what_unpacks(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_ARCHIVE_BYTES", 500)
    monkeypatch.setattr(headers, "MAX_DEFLATED_BYTES", 500)
    np.savez_compressed(tmp_path / "a.npz", image=intensities())
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.npz").read_bytes())

    def deflate(dataset, _):
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian

    paths = builders.save_series(tmp_path / "ct", intensities(), oblique(), edit=deflate)
    for path in (tmp_path / "a.npz", tmp_path / "a.zip", paths[0]):
        with pytest.raises(LaminaError, match=r"unpacks to.* 500 bytes"):
            read_scan(path)


def test_absurd_sizes_are_refused_from_the_header(tmp_path):
    (tmp_path / "a.raw").write_bytes(b"1234")
    for name, header in HEADERS.items():
        (tmp_path / name).write_text(header.format(sizes="60000 60000", data="a.raw"))
    with (tmp_path / "a.npy").open("wb") as file:
        claim = {"descr": "<f8", "fortran_order": False, "shape": (60000, 60000)}
        np.lib.format.write_array_header_1_0(file, claim)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("image", (60000, 60000), "f8", chunks=(8, 8))
    vol = builders.save_vol(tmp_path / "a.vol", np.ones((1, 4, 4)), np.ones((1, 1, 4))).read_bytes()
    (tmp_path / "a.vol").write_bytes(vol[:12] + 2 * (60000).to_bytes(4, "little") + vol[20:])
    builders.save_series(tmp_path / "ct", intensities(), oblique(), Rows=60000, Columns=60000)
    for name in (*HEADERS, "a.npy", "a.h5", "a.vol", "ct/IM0"):
        with pytest.raises(LaminaError, match=r"60000 ×.* 60000.*limit"):
            read_scan(tmp_path / name)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(LaminaError, match="holds object values"):
        read_scan(tmp_path / "a.npy")


def test_finding_skips_hidden_files_survives_loops_and_lists_damaged_ones(tmp_path):
    for name in ("b/2.NII.GZ", "b/._2.nii.gz", ".git/x.png", "a.v1.png", "notes.txt", "bad.dcm"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"damaged")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    found = find_scans(tmp_path)
    assert [scan.name for scan in found] == ["a.v1", "bad", "2"]
    for scan in found:
        with pytest.raises(LaminaError, match=scan.path.name):
            read_scan(scan.path)
    assert [case_name(name) for name in ("case1.npy.h5", "a.seg.nrrd")] == ["case1", "a"]
