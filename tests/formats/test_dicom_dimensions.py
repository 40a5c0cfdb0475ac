"""Each volume is one moment and one kind of image, or the series is refused."""

import pickle
import shutil
import subprocess
from dataclasses import replace

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid

from lamina import LabelMap, LaminaError, read_mask, read_scan
from lamina.core.errors import collect_findings
from lamina.formats import dicom, find_scans
from lamina.formats.exam import outline_of
from tests.formats.builders import dicom_errors, item, save_image
from tests.formats.cardiac import AXIAL, save_cine, save_stack, series_in
from tests.formats.exports import (
    AFFINE,
    CHANNELS,
    MAKERS,
    Way,
    phantom,
    random_way,
    save_export,
)

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
MR = {"Modality": "MR", "SOPClassUID": uid.MRImageStorage}


def exported(folder, way, seed=0):
    save_export(folder, way, np.random.default_rng(seed))
    (found,) = find_scans(folder)
    return found


def findings_of(path):
    with collect_findings() as findings:
        read_scan(path)
    return {(finding.code, finding.severity, finding.affects) for finding in findings}


def save_grid(folder, tags, slices=3, frames=4):
    """`tags(k, t)` gives each image's attributes. Its pixels are t, and its name misleads."""
    for k, t in np.ndindex(slices, frames):
        name = f"{(3 * t + k) % frames}-{k}-{t}.dcm"
        save_image(folder / name, np.full((3, 4), t), (0, 0, 5 * k), **MR | tags(k, t))


@pytest.mark.parametrize(
    "seeds",
    [
        range(30),
        *(pytest.param(range(n, n + 150), marks=pytest.mark.slow) for n in (30, 180, 330)),
    ],
    ids=str,
)
def test_any_export_gives_its_own_array_or_a_refusal(tmp_path, seeds):
    for seed in seeds:
        way = random_way(random := np.random.default_rng(seed))
        save_export(tmp_path / str(seed), way, random)
        found = find_scans(tmp_path / str(seed))
        assert len(found) == 1 or (found and not way.ordinary), way
        for one in found:
            try:
                scan = read_scan(one.path)
            except LaminaError:
                assert not way.ordinary, way
                continue
            assert np.array_equal(scan.voxels, phantom(way)), way
            assert np.allclose(scan.geometry.affine, AFFINE, atol=1e-4), way
            assert (scan.fourth_axis == "channels") == (way.kind in CHANNELS), way
            if way.kind in ("cine", "perfusion") and way.clock != "none" and way.ordinary:
                assert one.outline.cine == (way.kind == "cine"), way


@pytest.mark.parametrize(
    "way",
    [
        Way("cine", numbers="by slice"),
        Way("cine", numbers="by volume", clock="jittered", slices=6),
        Way("dynamic MR", acquisitions="by volume"),
        Way("dynamic MR", numbers="by slice", indexed=True),
        Way("dynamic CT", acquisitions="by volume"),
        Way("echoes", frames=3),
        Way("diffusion", maker="SIEMENS", acquisitions="by volume", clock="stopped"),
    ],
    ids=lambda way: f"{way.kind}, {way.numbers}",
)
def test_dcm2niix_agrees(tmp_path, way):
    if not shutil.which("dcm2niix"):
        pytest.skip("dcm2niix is not installed")
    scan = read_scan(exported(tmp_path / "in", way).path)
    command = ["dcm2niix", "-b", "n", "-f", "out", "-o", tmp_path, tmp_path / "in"]
    subprocess.run(command, check=True, capture_output=True)
    images = [nib.load(file) for file in sorted(tmp_path.glob("*.nii"))]
    theirs = np.concatenate([own.get_fdata().reshape(*own.shape[:3], -1) for own in images], 3)
    indices = np.indices(theirs.shape[:3]).reshape(3, -1).T
    ours = nib.affines.apply_affine(np.linalg.inv(scan.geometry.affine) @ images[0].affine, indices)
    assert np.allclose(ours, ours.round(), atol=1e-2)
    assert np.array_equal(scan.voxels[*ours.round().astype(int).T], theirs[*indices.T])


@pytest.mark.parametrize("storage", ["classic", "enhanced", "enhanced by volume"])
@pytest.mark.parametrize("acquisitions", ["one", "by volume"])
def test_perfusion_is_in_order_of_time_and_is_no_cine(tmp_path, storage, acquisitions):
    way = Way("perfusion", storage, "anew in each volume", acquisitions, slices=3, frames=12)
    found = exported(tmp_path, way)
    assert not found.outline.cine
    assert np.array_equal(read_scan(found.path).voxels, phantom(way))


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("kind", ["diffusion", "gated CT"])
def test_private_tags_order_b_values_and_phases(tmp_path, maker, kind):
    way = Way(kind, "classic", "shuffled", "by volume", "stopped", maker, frames=2)
    scan = read_scan(exported(tmp_path, way).path)
    assert np.array_equal(scan.voxels, phantom(way))
    assert scan.fourth_axis == ("channels" if kind == "diffusion" else "frames")


@pytest.mark.parametrize("storage", ["enhanced", "enhanced by slice", "enhanced by volume"])
def test_an_enhanced_cine_with_a_retake_is_read_by_its_folder_or_its_file(tmp_path, storage):
    way = Way("cine", storage, retake="in place")
    for path in (exported(tmp_path, way).path, next(tmp_path.iterdir())):
        assert np.array_equal(read_scan(path).voxels, phantom(way))
        assert findings_of(path) == {("repeated_slice", "note", "all")}


@pytest.mark.parametrize(
    "tags",
    [
        lambda k, t: {"InstanceNumber": k + 1, "AcquisitionTime": f"1010{t}0"},
        lambda k, t: {"InstanceNumber": k + 1, "ContentTime": f"1010{t}0"},
        lambda k, t: {"TriggerTime": 5000 * t + 100 * k},
        lambda k, t: {"FrameReferenceTime": 60_000 * t + 500_000 * k, "Modality": "PT"},
        lambda k, t: {"NominalPercentageOfRespiratoryPhase": 25 * t, "Modality": "CT"},
        lambda k, t: {"InstanceNumber": 1 + 3 * t + (2 - k if t % 2 else k)},
        lambda k, t: {"SequenceName": f"*ep_b{250 * t}{'t' * (t > 0)}"},
        lambda k, t: {"InversionTime": 100 + (800 + 50 * k) * t, "TriggerTime": 600 - 3 * t},
        lambda k, t: {"FlipAngle": 5 + 5 * t},
        lambda k, t: {
            "TriggerTime": 200 * t,
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0.0001 * t],
        },
    ],
    ids=["clock", "content", "GE", "PET", "breath", "shuttle", "name", "MOLLI", "flip", "drift"],
)
def test_other_attributes_that_prove_an_order(tmp_path, tags):
    save_grid(tmp_path, tags)
    assert read_scan(tmp_path).voxels[0, 0].tolist() == [[0, 1, 2, 3]] * 3


def test_positions_that_drift_between_frames_are_one_slice(tmp_path):
    for k, t in np.ndindex(3, 4):
        place = (0, 0, 5 * k + 0.02 * t)
        save_image(tmp_path / f"{k}{t}.dcm", np.full((3, 4), t), place, TriggerTime=200 * t, **MR)
    assert read_scan(tmp_path).voxels[0, 0].tolist() == [[0, 1, 2, 3]] * 3


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (lambda k, t: {}, "proves which make one volume"),
        (lambda k, t: {"InstanceNumber": k + 1}, "proves which make one volume"),
        (lambda k, t: {"TriggerTime": 100 * (t + (t > k))}, "same cardiac phases"),
        (lambda k, t: {"TriggerTime": 100 * (t + (k == 1))}, "same cardiac phases"),
        (lambda k, t: {"TemporalPositionIdentifier": t + (t > k)}, "same time points"),
        (lambda k, t: {"AcquisitionTime": f"10{t + (t > k)}000"}, "same times"),
        (lambda k, t: {"EchoTime": 10 * (1 + t + (t > k))}, "same echoes"),
    ],
)
def test_what_cannot_be_proved_is_refused_with_the_cause(tmp_path, tags, cause):
    save_grid(tmp_path, tags)
    with pytest.raises(LaminaError, match=cause):
        read_scan(tmp_path)


def test_placeholder_positions_do_not_turn_slices_into_frames(tmp_path):
    save_grid(tmp_path, lambda k, t: {"InstanceNumber": t, "SliceLocation": 5 * t}, slices=1)
    with pytest.raises(LaminaError, match="positions may be placeholders"):
        read_scan(tmp_path)


def test_directions_of_diffusion_are_never_mixed(tmp_path):
    def tags(k, t):
        direction = [float(n == t % 3) for n in range(3)]
        return {"DiffusionBValue": 800.0 * (t < 3), "DiffusionGradientOrientation": direction}

    save_grid(tmp_path, tags)
    assert read_scan(tmp_path).voxels[0, 0].tolist() == [[3, 2, 1, 0]] * 3


@pytest.mark.parametrize(
    "outer",
    [
        lambda n: {"TemporalPositionIdentifier": n + 1},
        lambda n: {"AcquisitionTime": f"10{n}000"},
        lambda n: {"SequenceName": ("tfi2d1", "fl2d1")[n]},
    ],
)
def test_two_cines_in_one_series_are_a_scan_each(tmp_path, outer):
    def tags(k, t):
        return outer(t // 2) | {"TriggerTime": 400 * (t % 2) + t, "InstanceNumber": 3 * t + k}

    save_grid(tmp_path, tags)
    scans = [read_scan(found.path).voxels[0, 0].tolist() for found in find_scans(tmp_path)]
    assert scans == [[[0, 1]] * 3, [[2, 3]] * 3]


def test_a_gated_spect_has_slices_and_frames(tmp_path):
    slots, slices = np.indices((2, 3)).reshape(2, -1) + 1
    pixels = np.broadcast_to((10 * slots + slices)[:, None, None], (6, 3, 4))
    tags = {"Modality": "NM", "TimeSlotVector": slots.tolist(), "SliceVector": slices.tolist()}
    scan = read_scan(save_image(tmp_path / "a.dcm", pixels, None, **tags))
    assert scan.voxels[0, 0].tolist() == [[11, 21], [12, 22], [13, 23]]


def test_dimension_indices_order_frames_that_have_nothing_else(tmp_path):
    order = [(1, 2), (2, 1), (2, 3), (1, 1), (1, 3), (2, 2)]
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 5 * k])],
            FrameContentSequence=[item(DimensionIndexValues=[k, t])],
        )
        for k, t in order
    ]
    pixels = np.broadcast_to(np.dot(order, [10, 1])[:, None, None], (6, 3, 4))
    path = save_image(tmp_path / "a.dcm", pixels, None, PerFrameFunctionalGroupsSequence=frames)
    assert read_scan(path).voxels[0, 0].tolist() == [[11, 12, 13], [21, 22, 23]]


def test_a_retake_that_is_off_the_grid_yields_to_the_first_take(tmp_path):
    save_stack(tmp_path, range(6), apart=True, plane=AXIAL)
    save_cine(tmp_path / "SE20", 20, [3], AXIAL, ImagePositionPatient=[0, 4, 24])
    (found,) = find_scans(tmp_path)
    assert series_in(read_scan(found.path)) == [10, 11, 12, 13, 14, 15]
    assert findings_of(found.path) == {("retake_off_grid", "warning", "all")}


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("change", ["moved", "wider", "turned", "finer"])
def test_parts_of_a_cine_with_other_fields_of_view_make_one_stack(tmp_path, apart, change):
    """The pixels are a ramp in the patient, which linear interpolation keeps exact."""
    usual = {"corner": (0, 0), "size": (6, 5), "step": 1, "axes": np.eye(2)}
    other = usual | {
        "moved": {"corner": (-1, -2), "size": (6, 5)},
        "wider": {"corner": (-2, -1), "size": (10, 8)},
        "turned": {"axes": np.eye(2)[::-1], "size": (5, 6)},
        "finer": {"step": 0.5, "size": (12, 10)},
    }[change]  # fmt: skip
    for k, t in np.ndindex(7, 2):
        own = other if k > 3 else usual
        indices = np.indices(own["size"][::-1])[::-1]
        x, y = np.einsum("n...,nm->m...", indices * own["step"], own["axes"])
        pixels = 1000 * k + 500 * t + 2 * (x + own["corner"][0]) + 20 * (y + own["corner"][1])
        tags = MR | {
            "SeriesInstanceUID": f"1.2.{k + 1}",
            "SeriesNumber": k + 1,
            "TriggerTime": 400 * t,
            "ImagePositionPatient": [*own["corner"], 5 * k],
            "ImageOrientationPatient": np.pad(own["axes"], [(0, 0), (0, 1)]).ravel().tolist(),
            "PixelSpacing": [own["step"]] * 2,
        }
        save_image(tmp_path / "exam" / (f"SE{k}" * apart) / f"{k}{t}.dcm", pixels, None, **tags)
    (found,) = find_scans(tmp_path)
    scan = read_scan(found.path)
    i, j, k, t = np.indices((5, 3, 7, 2))
    assert scan.voxels.shape == (6, 5, 7, 2)
    assert np.array_equal(scan.voxels[:5, :3], 1000 * k + 500 * t + 2 * i + 20 * j)
    assert findings_of(found.path) == {("resampled_slices", "warning", "all")}
    mask = LabelMap((scan.voxels % 4 == 2).astype("u1"), scan.geometry, scan.source)
    mask.save(tmp_path / "seg.dcm")
    assert np.array_equal(read_mask(tmp_path / "seg.dcm", like=scan).voxels, mask.voxels)
    assert dicom_errors(tmp_path / "seg.dcm") == []


@pytest.mark.parametrize(
    ("triggers", "tags", "lacks"),
    [
        (range(0, 900, 45), {"CardiacNumberOfImages": 20, "NominalInterval": 900}, False),
        (range(0, 720, 45), {"NominalInterval": 900}, False),  # prospective gating
        ((0, 45, 90), {"NominalInterval": 0}, False),
        ((0, 45, 90), {"CardiacNumberOfImages": 20}, True),
        ((0, 45, 90), {"NominalInterval": 900}, True),
        ((0, 45, 90), {"HeartRate": 66}, True),
        ((0, 45, 90, 135, 630, 675, 720), {}, True),
    ],
)
def test_missing_phases_withhold_function(tmp_path, triggers, tags, lacks):
    save_grid(tmp_path, lambda k, t: tags | {"TriggerTime": triggers[t]}, 2, len(triggers))
    assert findings_of(tmp_path) == (
        {("missing_phases", "withhold", "function")} if lacks else set()
    )


@pytest.mark.parametrize(
    ("depths", "thick", "code", "severity"),
    [
        ((0, 5, 10, 20, 25), 99, "missing_slices", "withhold"),
        ((0, 5, 15), 99, "missing_slices", "withhold"),
        ((0, 5, 11, 15, 20), 99, "uneven_slices", "warning"),
        ((0, 5, 10, 15, 22.5, 32.5), 4, "uneven_slices", "warning"),
    ],
)
def test_a_gap_withholds_unless_thicker_slices_fill_it(tmp_path, depths, thick, code, severity):
    for k, z in enumerate(depths):
        thickness = 10 if k >= thick else 5
        save_image(tmp_path / f"{k}.dcm", np.zeros((3, 4)), (0, 0, z), SliceThickness=thickness)
    assert findings_of(tmp_path) == {(code, severity, "all")}


def test_a_converters_spacing_of_one_millimetre_is_a_placeholder(tmp_path):
    for k in range(3):
        capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
        save_image(tmp_path / f"{k}.dcm", np.zeros((3, 4)), (0, 0, k), **capture)
    assert findings_of(tmp_path) == {("placeholder_spacing", "withhold", "size")}


def test_a_series_is_one_object_from_finding_to_reading(tmp_path):
    tags = {"NominalInterval": 800, "BodyPartExamined": "HEART", "SeriesDescription": "SAX rest"}
    save_stack(tmp_path, apart=True, plane=AXIAL, **tags)
    (found,) = find_scans(tmp_path)
    scan = read_scan(found.path)
    again = read_scan(found.path).source.header
    assert scan.source.header.images[2][1] is again.images[2][1]
    expected = {"heart_rate_bpm": 75, "body_part": "HEART", "frames": 3, "span_mm": (0, 24)}
    assert found.outline == replace(found.outline, **expected)
    assert (found.outline.view, found.outline.condition) == ("short axis", "rest")
    copy = pickle.loads(pickle.dumps(scan))
    assert found.outline == outline_of(copy) == dicom.outline_at(tmp_path)


def test_a_converted_enhanced_file_gives_what_its_classic_files_give(tmp_path):
    way = Way("cine", numbers="shuffled")
    exported(tmp_path / "classic", way)
    images = [pydicom.dcmread(file) for file in (tmp_path / "classic").iterdir()]
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=own.ImagePositionPatient)],
            UnassignedPerFrameConvertedAttributesSequence=[item(TriggerTime=own.TriggerTime)],
        )
        for own in images
    ]
    plane = {name: images[0].get(name) for name in ("ImageOrientationPatient", "PixelSpacing")}
    pixels = np.array([own.pixel_array for own in images])
    path = save_image(
        tmp_path / "a", pixels, None, PerFrameFunctionalGroupsSequence=frames, **plane
    )
    assert np.array_equal(read_scan(path).voxels, phantom(way))


def test_numbered_volumes_of_repeated_b_values_are_channels_of_one_scan(tmp_path):
    save_grid(
        tmp_path, lambda k, t: {"DiffusionBValue": 800.0 * (t % 2), "TemporalPositionIndex": t + 1}
    )
    assert read_scan(tmp_path).voxels[0, 0].tolist() == [[0, 2, 1, 3]] * 3


@pytest.mark.parametrize("name", ["AcquisitionNumber", "AcquisitionTime"])
def test_a_ct_whose_numbers_or_times_are_shuffled_stays_one_scan(tmp_path, name):
    for k, value in enumerate(np.random.default_rng(0).permutation(40)):
        save_image(
            tmp_path / f"{k}.dcm", np.full((3, 4), k), (0, 0, k), **{name: f"1000{value:02}"}
        )
    assert read_scan(tmp_path).voxels[0, 0].tolist() == list(range(40))
