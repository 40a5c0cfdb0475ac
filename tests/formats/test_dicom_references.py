"""Segments and contours land on the frames and the scans that they refer to."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

from lamina import LabelMap, LaminaError, LaminaWarning, measure, read_mask, read_scan
from lamina.datasets import open_dataset
from lamina.formats import files_of, write_mask
from tests.formats.builders import item, save_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHAPE = (7, 9)  # rows and columns


def series(folder, frames=1, tags=lambda t: {"TriggerTime": 200 * t}, **others):
    """The headers of its images, by slice and frame."""
    return {
        (k, t): pydicom.dcmread(
            save_image(
                folder / f"{k}-{t}.dcm",
                np.full(SHAPE, t),
                (0, 0, 5 * k),
                **{"Modality": "MR"} | tags(t) | others,
            )
        )
        for k, t in np.ndindex(3, frames)
    }


def reference(image):
    return item(
        ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
    )


def saved(dataset, path):
    dataset.update({"SOPInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()})
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


def save_seg(path, drawn, kind="FRACTIONAL", inside=255, **tags):
    """`drawn` lists a name, an image, and the side of a square in that image's corner."""
    numbers = {name: n for n, name in enumerate(dict.fromkeys(own[0] for own in drawn), 1)}
    pixels = np.zeros((len(drawn), *SHAPE), np.uint8)
    for picture, (name, _, side) in zip(pixels, drawn, strict=True):
        picture[:side, :side] = numbers[name] if kind == "LABELMAP" else inside
    first = drawn[0][1]
    seg = item(
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        SegmentationType=kind,
        MaximumFractionalValue=255,
        FrameOfReferenceUID=first.FrameOfReferenceUID,
        ImageOrientationPatient=first.ImageOrientationPatient,
        PixelSpacing=first.PixelSpacing,
        SliceThickness=5,
        ReferencedSeriesSequence=[item(SeriesInstanceUID=first.SeriesInstanceUID)],
        SegmentSequence=[item(SegmentNumber=n, SegmentLabel=name) for name, n in numbers.items()],
        PerFrameFunctionalGroupsSequence=[
            item(
                PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
                SegmentIdentificationSequence=[item(ReferencedSegmentNumber=numbers[name])],
                DerivationImageSequence=[item(SourceImageSequence=[reference(image)])],
            )
            for name, image, _ in drawn
        ],
    )
    seg.set_pixel_data(pixels, "MONOCHROME2", 8)
    seg.update(tags)
    seg.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return saved(seg, path)


def save_contours(path, drawn):
    """As `save_seg`, but an RTSTRUCT."""
    rois = {name: image for name, image, _ in drawn}
    spaces = {image.FrameOfReferenceUID: image.SeriesInstanceUID for image in rois.values()}

    def contour(image, side):
        corners = np.array([(0, 0), (side, 0), (side, side), (0, side)]) - 0.5
        points = np.c_[corners, [float(image.ImagePositionPatient[2])] * 4]
        return item(
            ContourGeometricType="CLOSED_PLANAR",
            ContourData=points.ravel().tolist(),
            ContourImageSequence=[reference(image)],
        )

    rt = item(SOPClassUID=uid.RTStructureSetStorage, Modality="RTSTRUCT")
    rt.ReferencedFrameOfReferenceSequence = [
        item(
            FrameOfReferenceUID=space,
            RTReferencedStudySequence=[
                item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=own)])
            ],
        )
        for space, own in spaces.items()
    ]
    rt.StructureSetROISequence = [
        item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=image.FrameOfReferenceUID)
        for n, (name, image) in enumerate(rois.items(), 1)
    ]
    rt.ROIContourSequence = [
        item(
            ReferencedROINumber=n, ContourSequence=[contour(*d[1:]) for d in drawn if d[0] == name]
        )
        for n, name in enumerate(rois, 1)
    ]
    return saved(rt, path)


def sizes(mask, name):
    return mask.inside(name).sum(axis=(0, 1, 2)).tolist()


BOTH = pytest.mark.parametrize("save", [save_seg, save_contours])


@BOTH
def test_each_phase_is_on_its_own_frame(tmp_path, save):
    images = series(tmp_path / "cine", 4)
    drawn = [("LV", images[k, t], side) for k in (0, 1) for t, side in ((0, 5), (2, 3))]
    path, scan = save(tmp_path / "a.dcm", drawn), read_scan(tmp_path / "cine")
    assert sizes(read_mask(path, like=scan), "LV") == [50, 0, 18, 0]
    assert sizes(read_mask(save(path, drawn[1::2]), like=scan), "LV") == [0, 0, 18, 0]


@BOTH
def test_phases_are_never_merged_when_their_images_are_not_at_hand(tmp_path, save):
    images = series(tmp_path / "cine", 4)
    path = save(tmp_path / "a.dcm", [("LV", images[1, t], 5 - t) for t in (0, 2)])
    scan = read_scan(tmp_path / "cine")
    with pytest.raises(LaminaError, match="several images at one position"):
        read_mask(path, like=LabelMap(np.zeros(scan.geometry.shape, "u1"), scan.geometry))
    path = save(path, [("LV", images[1, 0], 5), ("LV", series(tmp_path / "b", Rows=7)[2, 0], 3)])
    with pytest.raises(LaminaError, match="its frame is not known"):
        read_mask(path, like=scan)


@BOTH
def test_phases_that_are_a_series_each(tmp_path, save):
    phases = [series(tmp_path / str(n), SeriesInstanceUID=f"1.2.{n}") for n in (1, 2)]
    path = save(tmp_path / "a.dcm", [("GTV", phases[0][1, 0], 2), ("GTV", phases[1][1, 0], 4)])
    assert [sizes(read_mask(path, read_scan(tmp_path / n)), "GTV") for n in "12"] == [4, 16]


@BOTH
@pytest.mark.parametrize("name", ["EchoTime", "TemporalPositionIdentifier"])
def test_one_echo_or_time_point_gives_a_mask_for_all(tmp_path, save, name):
    images = series(tmp_path / "mr", 3, lambda t: {name: t + 1, "AcquisitionTime": f"10{t}0"})
    path = save(tmp_path / "a.dcm", [("tumour", images[k, 1], 4) for k in (0, 1)])
    assert sizes(read_mask(path, like=read_scan(tmp_path / "mr")), "tumour") == 32


@pytest.mark.parametrize("name", ["a.dcm", "a.rtstruct.dcm"])
def test_our_own_still_mask_of_a_cine_stays_still(tmp_path, name):
    series(tmp_path / "cine", 4)
    scan = read_scan(tmp_path / "cine")
    write_mask(LabelMap(np.ones(scan.geometry.shape, "u1"), scan.geometry), tmp_path / name, scan)
    assert read_mask(tmp_path / name, like=scan).voxels.shape == scan.geometry.shape


def test_a_structure_of_a_fused_scan_is_left_out_and_named(tmp_path):
    ct = series(tmp_path / "ct")
    mr = series(tmp_path / "mr", SeriesInstanceUID="1.2.55", FrameOfReferenceUID="1.2.44")
    path = save_contours(tmp_path / "RS.dcm", [("on CT", ct[1, 0], 2), ("on MR", mr[1, 0], 4)])
    for folder, own, other, size in (("ct", "on CT", "on MR", 4), ("mr", "on MR", "on CT", 16)):
        with pytest.warns(LaminaWarning, match=f"another frame of reference: '{other}'"):
            mask = read_mask(path, like=read_scan(tmp_path / folder))
        assert (list(mask.names.values()), np.count_nonzero(mask.voxels)) == ([own], size)
    assert [case.file.name for case in open_dataset(tmp_path, strict=False).cases] == ["ct"]


@BOTH
@pytest.mark.parametrize("places", [("segs/a.dcm", "segs/b.dcm"), ("s/1/a.dcm", "s/2/a.dcm")])
def test_a_file_for_each_organ_is_one_mask(tmp_path, save, places):
    images = series(tmp_path / "ct")
    other = series(tmp_path / "other", SeriesInstanceUID="1.2.55")
    save(tmp_path / "segs/other.dcm", [("liver", other[0, 0], 1)])
    liver = save(tmp_path / places[0], [("liver", images[k, 0], 5) for k in (0, 1)])
    spleen = save(tmp_path / places[1], [("spleen", images[1, 0], 6)])
    found = {(row.case, row.name): row.voxels for row in measure(tmp_path).rows if row.voxels}
    assert found == {("ct", "liver"): 50, ("ct", "spleen"): 36, ("other", "liver"): 1}
    assert files_of(open_dataset(tmp_path, strict=False).cases[0].label) == [liver, spleen]
    save(spleen, [("Liver", images[1, 0], 6)])
    problems = open_dataset(tmp_path, strict=False).problems
    assert any(problem.fatal and "Keep one" in problem.message for problem in problems)


@pytest.mark.parametrize(
    ("inside", "tags", "size"),
    [(1, {}, 16), (128, {}, 16), (127, {}, 0), (60, {"MaximumFractionalValue": 100}, 16)],
)
def test_fractions(tmp_path, recwarn, inside, tags, size):
    drawn = [("tumour", series(tmp_path / "ct")[1, 0], 4)]
    assert (
        sizes(read_mask(save_seg(tmp_path / "a", drawn, inside=inside, **tags)), "tumour") == size
    )
    assert any("leaves 'tumour' empty" in str(own.message) for own in recwarn) == (size == 0)


def test_a_label_map_whose_background_is_not_zero(tmp_path):
    drawn = [("air", series(tmp_path / "ct")[1, 0], 4)]
    seg = pydicom.dcmread(save_seg(tmp_path / "a.dcm", drawn, "LABELMAP"))
    seg.add_new("PixelPaddingValue", "US", 1)
    with pytest.raises(LaminaError, match="segment 0, but does not describe it"):
        read_mask(saved(seg, tmp_path / "a.dcm"))
    seg.SegmentSequence.append(item(SegmentNumber=0, SegmentLabel="body"))
    mask = read_mask(saved(seg, tmp_path / "a.dcm"))
    assert (list(mask.names.values()), sizes(mask, "body")) == (["body"], 63 - 16)


def test_binary_frames_that_each_start_on_a_new_byte(tmp_path):
    images = series(tmp_path / "ct")
    seg = pydicom.dcmread(save_seg(tmp_path / "a", [("a", images[1, 0], 3)] * 17, "BINARY"))
    bits = np.packbits(seg.pixel_array.reshape(17, -1) > 0, axis=1, bitorder="little")
    seg.update({"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelData": bits.tobytes()})
    assert sizes(read_mask(saved(seg, tmp_path / "a")), "a") == 9


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        ({"SegmentationType": "HEIGHTMAP"}, "height map"),
        ({"SOPClassUID": uid.SurfaceSegmentationStorage}, "surface"),
        ({"TotalPixelMatrixColumns": 900}, "microscope slide"),
        ({"SegmentationType": "VECTOR"}, "type VECTOR"),
    ],
)
def test_other_kinds_are_refused_by_their_kind(tmp_path, tags, kind):
    path = save_seg(tmp_path / "a.dcm", [("ILM", series(tmp_path / "ct")[1, 0], 4)], **tags)
    with pytest.raises(LaminaError, match=kind):
        read_mask(path)


def test_segments_of_one_name_are_told_apart_by_their_side(tmp_path):
    images = series(tmp_path / "ct")
    seg = pydicom.dcmread(
        save_seg(tmp_path / "a", [("a", images[0, 0], 2), ("b", images[1, 0], 3)])
    )
    for segment, code in zip(seg.SegmentSequence, ("7771000", "G-A100"), strict=True):
        kidney = item(SegmentedPropertyTypeModifierCodeSequence=[item(CodeValue=code)])
        segment.SegmentLabel, segment.SegmentedPropertyTypeCodeSequence = "Kidney", [kidney]
    assert read_mask(saved(seg, tmp_path / "a")).names == {1: "Kidney left", 2: "Kidney right"}


@pytest.mark.parametrize(
    ("name", "root"),
    [
        *((name, root) for name in ("a.dcm", "a.rtstruct.dcm") for root in ("1.2.0113", "9999.1")),
        ("a.rtstruct.dcm", "5f3a9c"),
    ],
)
def test_what_we_write_names_the_sources_own_uids(tmp_path, name, root):
    names = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID")
    uids = {key: f"{root}.{n}" for n, key in enumerate(names)}
    scan = read_scan(save_image(tmp_path / "ct.dcm", np.zeros(SHAPE), (0, 0, 0), **uids))
    write_mask(LabelMap(np.ones(scan.geometry.shape, "u1"), scan.geometry), tmp_path / name, scan)
    written = pydicom.dcmread(tmp_path / name)
    assert {element.value for element in written.iterall() if element.VR == "UI"} > {*uids.values()}
    assert (written.StudyInstanceUID, written.FrameOfReferenceUID) == (f"{root}.0", f"{root}.2")


@BOTH
def test_two_drawn_phases_give_an_ejection_fraction(tmp_path, save):
    images = series(tmp_path / "cine", 4)
    save(tmp_path / "a.dcm", [("LV", images[1, t], side) for t, side in ((0, 6), (2, 3))])
    (heart,) = measure(tmp_path).heart
    assert (heart.ed_frame, heart.es_frame) == (1, 3)
