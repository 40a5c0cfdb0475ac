"""Which images of a folder make one scan."""

import gc
import os
import shutil
from collections import Counter

import numpy as np
import pydicom
import pytest
from pydicom import uid

from lamina import LaminaError, LaminaWarning, read_scan
from lamina.formats import dicom, find_scans
from lamina.formats.dicom import index, store
from lamina.formats.dicom.images import Image
from tests.formats.builders import item, save_image

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
SAGITTAL, CORONAL = [0, 1, 0, 0, 0, -1], [1, 0, 0, 0, 0, -1]
CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
FOUR = (0, 5, 10, 15)
MR = {"Modality": "MR"}


def save(folder, *runs):
    """Each run is (positions, attributes). Its pixels are 100 × its number + the slice's."""
    for n, (positions, attributes) in enumerate(runs, 1):
        for k, z in enumerate(positions):
            own = {key: v(k) if callable(v) else v for key, v in attributes.items()}
            save_image(folder / f"{n}-{k}.dcm", np.full((3, 4), 100 * n + k), (z, z, z), **own)


def runs_in(folder):
    """For each scan, the runs that its images come from: [slice], or [slice][frame]."""
    return [(read_scan(found.path).voxels[0, 0] // 100).tolist() for found in find_scans(folder)]


def typed(*words):
    return MR | {"ImageType": ["ORIGINAL", "PRIMARY", *words]}


def acquired(number, **others):
    return {"AcquisitionNumber": number, **others}


@pytest.mark.parametrize(
    ("positions", "first", "second"),
    [
        ((2.5, 7.5, 12.5, 17.5), acquired(1), acquired(2)),
        (FOUR, acquired(1), acquired(2)),
        ((10, 15, 20, 25), acquired(1), acquired(2)),
        ((200, 205, 210, 215), acquired(1), acquired(2)),
        ((2.5, 7.5, 12.5, 17.5), acquired(lambda k: k // 2), acquired(lambda k: 2 + k // 2)),
        ((2.5, 7.5, 12.5, 17.5), acquired(lambda k: k), acquired(lambda k: 4 + k)),
        ((2.5, 7.5, 12.5, 17.5), {"AcquisitionTime": "1000"}, {"AcquisitionTime": "1001"}),
        ((2.5, 7.5, 12.5, 17.5), acquired(1, **MR), acquired(2, **MR)),
        (FOUR, typed("M"), typed("P")),
        (FOUR, typed("DIXON", "WATER"), typed("DIXON", "FAT")),
        ((20, 25, 30, 35), typed("M"), MR | {"ImageType": ["DERIVED", "PRIMARY", "ADC"]}),
        (FOUR, {"ConvolutionKernel": "B30f"}, {"ConvolutionKernel": "B70f"}),
        ((0, 1, 2, 3), {}, {"SliceThickness": 1}),
        (FOUR, {}, {"ImageOrientationPatient": SAGITTAL}),
    ],
)
def test_acquisitions_and_kinds_of_image_are_a_scan_each(tmp_path, positions, first, second):
    save(tmp_path / "exam", (FOUR, first), (positions, second))
    assert runs_in(tmp_path) == [[1] * 4, [2] * 4]
    assert [found.name for found in find_scans(tmp_path)] == ["exam_2_1", "exam_2_2"]
    assert {file.name[0] for file in dicom.files(tmp_path / "exam/2-1.dcm")} == {"2"}


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(FOUR, acquired(lambda k: k))], [1] * 4),
        ([(FOUR, acquired(lambda k: [0, 2, 1, 3][k], **MR))], [1] * 4),
        ([(FOUR, {"AcquisitionTime": lambda k: ["235958", "235959", "00", "000001"][k]})], [1] * 4),
        (
            [((0, 5), acquired(1)), ((20, 25), acquired(2)), ((10, 15), acquired(3))],
            [1, 1, 3, 3, 2, 2],
        ),
        ([((0, 10), acquired(1, **MR)), ((5, 15), acquired(2, **MR))], [1, 2, 1, 2]),
        ([((0, 5), {}), ((12.5, 22.5), {"SliceThickness": 10})], [1, 1, 2, 2]),
    ],
    ids=["per slice", "MR in turns", "midnight", "per table position", "packages", "thicker top"],
)
def test_one_pass_stays_one_scan(tmp_path, runs, expected):
    save(tmp_path, *runs)
    assert runs_in(tmp_path) == [expected]


@pytest.mark.parametrize(
    ("count", "attributes", "axis"),
    [
        (2, lambda n: acquired(lambda k: k, TriggerTime=40 * n, **MR), "frames"),
        (2, lambda n: acquired(lambda k: 9 * n + k, TriggerTime=40 * n, **MR), "frames"),
        (2, lambda n: acquired(n, TemporalPositionIdentifier=n + 1), "frames"),
        (3, lambda n: acquired(n, **MR), "unstated"),
        (6, acquired, "unstated"),
        (2, lambda n: MR | {"EchoTime": 10 + 70 * n}, "channels"),
        (2, lambda n: MR | {"DiffusionBValue": 800 * n}, "channels"),
        (2, lambda n: {"InstanceNumber": n}, "unstated"),
    ],
)
def test_what_a_fourth_axis_holds(tmp_path, count, attributes, axis):
    save(tmp_path, *[(FOUR, attributes(n)) for n in range(count)])
    assert runs_in(tmp_path) == [[list(range(1, count + 1))] * 4]
    assert read_scan(tmp_path).fourth_axis == axis


@pytest.mark.parametrize("name", ["AcquisitionNumber", "EchoTime"])
def test_two_cines_in_a_series_are_not_woven_into_one(tmp_path, name):
    save(tmp_path, *[(FOUR, MR | {name: n, "TriggerTime": t + n}) for n in (1, 2) for t in (0, 40)])
    assert runs_in(tmp_path) == [[[1, 2]] * 4, [[3, 4]] * 4]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", ["StackID", "ComplexImageComponent"])
def test_the_scans_of_one_enhanced_file_are_numbered(tmp_path, zipped, name):
    group = "FrameContentSequence" if name == "StackID" else "MRImageFrameTypeSequence"
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])],
            **{group: [item(**{name: word})]},
        )
        for z in FOUR
        for word in ("MAGNITUDE", "PHASE")
    ]
    pixels = np.broadcast_to(np.tile([100, 200], 4)[:, None, None], (8, 3, 4))
    path = save_image(tmp_path / "a/mr", pixels, None, PerFrameFunctionalGroupsSequence=frames)
    root = shutil.make_archive(tmp_path / "a", "zip", path.parent) if zipped else path
    assert [found.name for found in find_scans(root)] == ["mr_1", "mr_2"]
    assert runs_in(root) == [[1] * 4, [2] * 4]
    with pytest.warns(LaminaWarning, match="holds 2 scans"):
        read_scan(path)
    with pytest.raises(LaminaError, match="none is"):
        read_scan(path / "3")


@pytest.mark.parametrize("copied", [[2], [0, 0, 3], [0, 1, 2, 3]])
@pytest.mark.parametrize("times", [1, 2])
def test_copies_are_read_once(tmp_path, copied, times):
    save(tmp_path, *[(FOUR, {"TriggerTime": time}) for time in range(times)])
    expected = read_scan(tmp_path).voxels
    for n, k in enumerate(copied):
        copy = pydicom.dcmread(tmp_path / f"1-{k}.dcm")
        copy.SOPInstanceUID, copy.InstanceNumber = f"1.2.{n + 7}", 50 + n
        copy.save_as(tmp_path / f"copy{n}.dcm")
    with pytest.warns(LaminaWarning, match=rf"{len(copied)} image\(s\) twice, such as 1-"):
        assert np.array_equal(read_scan(tmp_path).voxels, expected)


def test_images_that_differ_are_no_copies_and_blank_frames_stay(tmp_path):
    save(tmp_path, (FOUR, {}), ((5,), {}))
    with pytest.raises(LaminaError, match=r"1-1\.dcm and 2-0\.dcm"):
        read_scan(tmp_path)
    save(tmp_path, (FOUR, {"InstanceNumber": 1}), (FOUR, {"InstanceNumber": 2}))
    for n in (1, 2):
        save_image(tmp_path / f"{n}-2.dcm", np.zeros((3, 4)), (10, 10, 10), InstanceNumber=n)
    assert runs_in(tmp_path) == [[[1, 2], [1, 2], [0, 0], [1, 2]]]


def planes(description):
    named = MR | {"SeriesDescription": description}
    return [(FOUR, named | {"ImageOrientationPatient": plane}) for plane in (SAGITTAL, CORONAL)]


@pytest.mark.parametrize(
    ("runs", "kind"),
    [
        ([((9, 9, 9), CAPTURE)], "screen capture"),
        ([((9,), CAPTURE | {"ImageType": ["DERIVED", "SECONDARY", "REF_SURVIEW"]})], "screen"),
        ([(FOUR, {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]})], "screen capture"),
        ([((0,), CAPTURE | {"SeriesDescription": "Dose Report"})], "screen capture"),
        (planes("3-pl Loc"), "localizer"),
        (planes("SURVEY"), "localizer"),
        (planes("T/S/C RF FAST PILOT"), "localizer"),
        ([((0,), {"SeriesDescription": "Topogram 0.6"})], "localizer"),
    ],
)
def test_localizers_and_screen_captures_are_left_out_with_a_note(tmp_path, runs, kind):
    save(tmp_path, *runs)
    with pytest.warns(LaminaWarning, match=f"{kind}.*such as"):
        assert find_scans(tmp_path) == []
    assert read_scan(tmp_path / "1-0.dcm").voxels.max() >= 100


@pytest.mark.parametrize(
    "runs",
    [
        [(FOUR, CAPTURE)],
        [((0,), CAPTURE)],
        [(FOUR, {"SeriesDescription": "Skeletal survey"})],
        planes("T2 block"),
    ],
)
def test_scans_that_only_resemble_them_are_kept(tmp_path, runs):
    save(tmp_path, *runs)
    assert len(find_scans(tmp_path)) == len(runs)


def save_at(folder, depths, thickness):
    for k, z in enumerate(depths):
        save_image(folder / f"{k}.dcm", np.full((3, 4), k), (0, 0, z), SliceThickness=thickness)
    return read_scan(folder).geometry


@pytest.mark.parametrize(("step", "decimals"), [(0.625, 1), (0.33, 1), (1.25, 1), (2.5, 0)])
def test_rounded_positions_are_an_even_series_until_a_slice_is_missing(tmp_path, step, decimals):
    true = -7.04 + step * np.arange(24)
    geometry = save_at(tmp_path, true.round(decimals), step)
    assert geometry.slice_offsets_mm is None
    found = geometry.positions([[0, 0, k] for k in range(24)])[:, 2]
    assert np.abs(found - true).max() < 0.5 * 10**-decimals
    (tmp_path / "11.dcm").unlink()
    assert read_scan(tmp_path).geometry.slice_offsets_mm is not None


@pytest.mark.parametrize("depths", [(0, 2, 4, 7, 9), (0, 1, 2, 4, 5), (0, 0.6, 1.2, 2, 2.8)])
def test_uneven_steps_are_not_taken_for_rounding(tmp_path, depths):
    assert save_at(tmp_path, depths, 2).slice_offsets_mm == pytest.approx(depths)


def test_a_slice_that_is_a_broken_link_is_named(tmp_path):
    save(tmp_path, (FOUR, {}))
    (tmp_path / "IM5").symlink_to(tmp_path / "not fetched")
    with pytest.warns(LaminaWarning, match="IM5 is a link to"):
        read_scan(tmp_path / "1-0.dcm")


def test_a_file_alone(tmp_path, monkeypatch):
    save(tmp_path, (FOUR, {}))
    path = dicom.alone(tmp_path / "1-2.dcm")
    monkeypatch.delattr(store.Store, "names_in")  # it needs no look at the others
    assert read_scan(path).voxels[0, 0].tolist() == [102]
    assert dicom.files(path) == [tmp_path / "1-2.dcm"]


@pytest.mark.parametrize(("numbers", "known"), [((1, 2, 3, 4), True), ((4, 3, 2, 1), False)])
def test_whether_programs_agree_on_the_order_of_slices(tmp_path, numbers, known):
    save(tmp_path, (FOUR, {"InstanceNumber": numbers.__getitem__}))
    assert read_scan(tmp_path).source.slice_order_known == known


@pytest.fixture
def flat(tmp_path, monkeypatch):
    """A folder of six series that counts as large, and as settled."""
    monkeypatch.setattr(index, "_SMALL_FOLDER", 0)
    monkeypatch.setattr(index, "_CLOCK_TICK_NS", -(10**18))
    save(tmp_path / "flat", *[(FOUR, {"SeriesInstanceUID": f"1.2.{n}"}) for n in range(1, 7)])
    os.utime(tmp_path / "flat", (0, 0))
    return tmp_path / "flat"


@pytest.mark.parametrize("zipped", [False, True])
def test_each_header_of_a_flat_folder_is_parsed_once(flat, monkeypatch, zipped):
    calls = []

    def counted(owner, name):
        function = getattr(owner, name)

        def counting(*arguments, **options):
            calls.append(name)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, counting)

    counted(store, "parse"), counted(store.Store, "names_in"), counted(store, "open_zip")
    for found in find_scans(shutil.make_archive(flat, "zip", flat) if zipped else flat):
        assert len(dicom.files(found.path)) == (1 if zipped else 4)
        read_scan(found.path)
    assert calls.count("parse") == 24
    assert calls.count("names_in") == 1
    assert calls.count("open_zip") == zipped


def test_only_the_last_studies_stay_in_memory_with_all_their_folders(tmp_path):
    for study, series in np.ndindex(12, 6):
        uids = {"StudyInstanceUID": f"1.{study}", "SeriesInstanceUID": f"1.{study}.{series}"}
        save(tmp_path / f"{study:02}" / str(series), (FOUR, uids))
    found = find_scans(tmp_path)
    gc.collect()
    held = [o.folder for o in gc.get_objects() if type(o) is Image and tmp_path in o.folder.parents]
    assert Counter(folder.parent.name for folder in held) == dict.fromkeys(
        ["08", "09", "10", "11"], 6 * 4
    )
    assert len(found) == 72 and read_scan(found[0].path).voxels.shape[2] == 4


def test_a_flat_folder_stays_while_its_scans_are_read_between_other_studies(flat, monkeypatch):
    found, listed, names_in = find_scans(flat), [], store.Store.names_in
    monkeypatch.setattr(store.Store, "names_in", lambda *a: listed.append(a[1]) or names_in(*a))
    for n, scan in enumerate(found):
        save(flat.parent / str(n), (FOUR, {"StudyInstanceUID": f"2.{n}"}))
        read_scan(flat.parent / str(n))
        read_scan(scan.path)
    assert listed and flat not in listed


def test_a_changed_added_or_removed_file_is_seen(flat):
    def depths():
        scan = read_scan(flat / "1-0.dcm")
        return scan.geometry.positions([[0, 0, k] for k in range(scan.voxels.shape[2])])[:, 2]

    def put(name, z):
        save_image(flat / name, np.ones((3, 4)), (z, z, z), SeriesInstanceUID="1.2.1")

    assert depths() == pytest.approx(FOUR)
    put("1-3.dcm", -5)
    assert depths() == pytest.approx((-5, 0, 5, 10))
    (flat / "new.dcm").write_bytes(b"being copied")
    assert depths() == pytest.approx((-5, 0, 5, 10))
    put("new.dcm", 15)
    assert depths() == pytest.approx((-5, 0, 5, 10, 15))
    (flat / "1-3.dcm").unlink()
    assert depths() == pytest.approx(FOUR)
