"""From an untouched export of the sample cine to a results folder, by three commands."""

import copy
import re
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

from benchmarks.reader import Reader
from lamina.cli import run
from tests.scoring.masks import read_csv

PHASES = range(0, 20, 4)
STUDIES = [
    ("A", "20240110", 10),
    ("A", "20240712", 10),
    ("B", "20240201", 10),
    ("B", "20240801", 5),
]


def write_export(archive, folder):
    """Each study has localisers, a long-axis cine, and so many slices of the short-axis cine."""
    with zipfile.ZipFile(archive) as members:
        images = [pydicom.dcmread(members.open(name)) for name in members.namelist()]
    cine = {divmod(image.InstanceNumber - 1, 20): image for image in images}
    row_way = np.array(cine[0, 0].ImageOrientationPatient[:3], float)
    normal = np.cross(row_way, np.array(cine[0, 0].ImageOrientationPatient[3:], float))
    for number, (patient, date, slices) in enumerate(STUDIES):
        study = {
            **dict.fromkeys(("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate"), date),
            **{"PatientID": f"MRN{patient}", "PatientName": f"Doe^{patient}", "PatientSex": "M"},
            **{"PatientAge": "063Y", "PatientSize": 1.8, "PatientWeight": 80, "HeartRate": 60},
            **{"StudyInstanceUID": generate_uid(), "CardiacNumberOfImages": len(PHASES)},
        }
        planes = ([1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1], [1, 0, 0, 0, 0, -1])
        long_axis = np.concatenate([row_way, normal]).round(6).tolist()
        series = {
            "3-plane loc": [(cine[4, 0], plane) for plane in planes],
            "4CH CINE": [(cine[4, phase], long_axis) for phase in PHASES],
            "SAX CINE": [(cine[k, phase], None) for k in range(slices) for phase in PHASES],
        }
        for place, (description, own) in enumerate(series.items(), 1):
            tags = {"SeriesDescription": description, "SeriesInstanceUID": generate_uid()}
            for instance, (source, orientation) in enumerate(own, 1):
                image = copy.deepcopy(source)
                image.remove_private_tags()
                image.update(study | tags | {"SeriesNumber": place, "InstanceNumber": instance})
                image.ImageOrientationPatient = orientation or image.ImageOrientationPatient
                image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
                (path := folder / f"ST{number}/SE{place}/IM{instance}").parent.mkdir(
                    parents=True, exist_ok=True
                )
                image.save_as(path)


def review(masks):
    """Exclude the worst case, erase the base of the next one's first frame, and accept another."""
    command = [sys.executable, "-m", "lamina", "review", masks, "--reader", "AB", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            reader = Reader(re.search(r"http://\S+", server.stdout.readline())[0])
            worst, edited, accepted, _ = (case["name"] for case in reader.ask("overview")["cases"])
            reader.ask("decide", case=worst, decision="excluded", note="half the stack is missing")
            frame = reader.ask("open", case=edited)["frames"]["ed"]
            places = [{"case": edited, "component": frame, "slice": k} for k in (0, 9)]
            base = max(places, key=lambda place: (reader.look(**place)["drawn"] == 3).sum())
            drawn = reader.look(**base)["drawn"]
            reader.draw(0 * drawn, finish=False, **base)
            reader.ask("decide", case=accepted, decision="accepted")
        finally:
            server.send_signal(signal.SIGTERM)
            server.communicate()
    return edited, accepted, (drawn == 3).sum() * 1.2891**2 * 8 / 1000


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore")
def test_predict_review_and_measure(shared, tmp_path, capsys):
    export, masks, results = (tmp_path / name for name in ("export", "masks", "results"))
    write_export(shared / "samples/cine-dicom/SCD0000301.zip", export)
    assert run(["predict", "cardiac-mri", str(export), "--out", str(masks)]) == 0
    assert capsys.readouterr().err.count("Warning") <= 1
    edited, accepted, erased_ml = review(masks)
    assert run(["measure", str(masks), "--out", str(results)]) == 0
    assert not capsys.readouterr().err

    visits = {row["cases"]: row for row in read_csv(results / "visits.csv")}
    assert sorted(int(row["days_since_first"]) for row in visits.values()) == [0, 0, 182, 184]
    statuses = {row["qc_status"]: row for row in visits.values()}
    assert {*statuses} == {"accepted", "corrected", "excluded", "unreviewed"}
    lost, whole = statuses["excluded"], visits[accepted]
    assert (lost["visit_number"], lost["reader"], lost["lv_edv_ml"]) == ("2", "AB", "")
    assert float(whole["lv_edv_ml"]) == pytest.approx(220, abs=20)
    assert float(whole["lv_ejection_fraction_percent"]) == pytest.approx(20, abs=5)
    assert float(whole["lv_edv_ml"]) - float(visits[edited]["lv_edv_ml"]) == pytest.approx(
        erased_ml, abs=0.1
    )
    assert (whole["sex"], float(whole["age_years"]), whole["findings"]) == ("male", 63, "")
    litres = 0.06 * float(whole["lv_stroke_volume_ml"])
    assert float(whole["lv_cardiac_output_l_min"]) == pytest.approx(litres, rel=1e-4)

    methods = (results / "methods.md").read_text("utf-8")
    assert "4 scans of 2 patients" in methods and "cardiac-mri" in methods and "Bernard" in methods
    assert {"flow", "overlay", "curves", "bulls-eye"} <= {
        f.stem for f in results.glob("figures/*.png")
    }
    written = "".join(
        f.read_text("utf-8") for f in results.rglob("*.*") if f.suffix in (".csv", ".md")
    )
    assert not re.search("MRN|Doe|2024-?0[1278]", written)
