from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import lamina
from lamina.core.errors import collect_findings
from lamina.model.familiarity import check_evidence, mismatch
from lamina.model.locating import shipped_models
from lamina.model.review import Evidence, Profile, ReviewScorer
from tests.formats.cardiac import save_cine

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def evidence(doubt=(0.1, 0.1, 0.1), look=0.0, size=6.0, pieces=1):
    sizes = tuple(None if one is None else size for one in doubt)
    counts = tuple(0 if one is None else pieces for one in doubt)
    profile = Profile(appearance=(look,) * 11, sizes=sizes, pieces=counts)
    return Evidence(doubt=doubt, disagreement=0, disorder=0, profile=profile)


NOTHING, HALF_SURE = (None,) * 3, (0.45,) * 3


def causes(frames, dice=0.9, training=None):
    training = training or [evidence()] * 5
    scorer = ReviewScorer.fit([e.profile for e in training], training, [1 - dice] * len(training))
    scores = SimpleNamespace(dice=dice)
    info = SimpleNamespace(reviewer=scorer, validation=scores, foreground_names="abc")
    with collect_findings() as found:
        check_evidence(frames, info)
    return " ".join(finding.message for finding in found if finding.severity == "withhold")


def test_the_mismatch_is_the_rise_in_doubt_and_a_missing_structure_is_wholly_doubtful():
    scorer = ReviewScorer.fit([evidence().profile] * 5, [evidence()] * 5, [0.1] * 5)
    assert mismatch(evidence((0.1, 0.4, None)), scorer) == pytest.approx((0 + 0.3 + 0.9) / 3)


@pytest.mark.parametrize(
    "sound",
    [
        [evidence(look=50)],  # another contrast
        [evidence(size=9)],  # a very large organ
        [evidence((0.1, 0.1, None))],  # a cavity that closes
        [evidence(HALF_SURE)],
        [evidence(NOTHING), evidence(), evidence()],  # one bad frame
    ],
)
def test_no_single_oddity_withholds(sound):
    assert not causes(sound)


@pytest.mark.parametrize(
    ("foreign", "cause"),
    [
        (evidence(NOTHING), "found nothing"),
        (evidence((0.1, None, None)), "found no b, c"),
        (evidence((0.6,) * 3), "far less sure"),
        (evidence(HALF_SURE, pieces=6), "far less sure"),
    ],
)
def test_a_foreign_scan_is_withheld_with_its_cause(foreign, cause):
    assert cause in causes([foreign])


def test_a_weak_model_withholds_only_scans_that_look_foreign_too():
    assert not causes([evidence(NOTHING)], dice=0.3)
    assert causes([evidence(NOTHING, look=2)], dice=0.3)


def test_a_model_of_lesions_may_find_none_in_a_scan_that_looks_familiar():
    training = [evidence(), evidence(NOTHING)] * 3
    assert not causes([evidence(NOTHING)], training=training)
    assert causes([evidence(NOTHING, look=2)], training=training)


@pytest.mark.parametrize(
    ("values", "spacing", "modality", "codes"),
    [
        ((0, 300), 1.5, "ct", {"other_modality"}),
        ((-1000, 300), 1.5, None, {"other_modality"}),
        ((0, 300), 0.1, "mr", {"other_spacing"}),
        ((0, 300), 0.6, "mr", set()),
    ],
)
def test_another_modality_or_scale_withholds(values, spacing, modality, codes):
    voxels = np.random.default_rng(0).choice(values, (32, 32, 2)).astype(np.int16)
    geometry = lamina.Geometry(voxels.shape, np.diag([spacing, spacing, 8, 1]))
    with collect_findings() as found:
        scan = replace(lamina.Scan(voxels, geometry), modality=modality)
        lamina.load_model("cardiac-mri").predict(scan)
    assert {finding.code for finding in found if finding.severity == "withhold"} == codes


@pytest.mark.parametrize(
    ("header", "codes"),
    [
        ({"SeriesDescription": "cine 4ch"}, {"long_axis_view"}),
        ({"SeriesDescription": "cine sax"}, set()),
        ({"Modality": "PT"}, {"other_modality"}),
    ],
)
def test_a_dicom_header_that_names_another_view_or_modality_withholds(header, codes, tmp_path):
    save_cine(tmp_path, 3, range(3), frames=1, PixelSpacing=[2, 2], **header)
    with collect_findings() as found:
        lamina.load_model("cardiac-mri").predict(tmp_path)
    assert {finding.code for finding in found if finding.severity == "withhold"} == codes


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize("model", shipped_models())
def test_a_shipped_model_gives_sizes_of_its_own_kind_of_scan_alone(model, shared, tmp_path):
    """The scans are given as bare files, so that no description tells their modality."""
    hearts = [*shared.glob("acdc/patient00[12]/*[0-9].nii.gz")]
    eyes = [*shared.glob("samples/oct-heidelberg/m*.vol")]
    eyes += sorted(shared.glob("samples/oct-colour-masks/images/*"))[:2]
    others = [shared / "samples/ct-nifti/abdomen.nii.gz", shared / "samples/ct-dicom-jpeg2000"]
    for data in "hippocampus", "ultrasound":
        others += sorted(shared.glob(f"{data}/images/*"))[::50]
    cohort = lamina.open_cohort(lamina.predict(model, hearts + eyes + others, tmp_path))
    sized = {row.case for row in lamina.measure(cohort, intensity=False).rows if row.voxels}
    own = hearts if model.startswith("cardiac") else eyes
    assert {cohort[name].file.name for name in sized} == {file.name for file in own}
