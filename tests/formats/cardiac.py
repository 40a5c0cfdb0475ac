"""Cardiac studies as a PACS exports them. A pixel is 100 × its series' number + its frame."""

import numpy as np
from pydicom import uid

from tests.formats.builders import decimals, save_image

SHORT_AXIS = np.array([[0.6, 0.8, 0], [-0.36, 0.27, -0.893]])
SHORT_AXIS /= np.linalg.norm(SHORT_AXIS, axis=1, keepdims=True)
NORMAL = np.cross(*SHORT_AXIS)
LONG_AXIS = np.array([NORMAL, SHORT_AXIS[0]])
AXIAL = np.eye(3)[:2]


def save_cine(folder, number, places, plane=SHORT_AXIS, frames=3, person="MRN4711", **attributes):
    """One series, with a slice at each of `places`, which are 8 mm apart."""
    study = attributes.get("StudyDate", "20200301")
    facts = {
        "SOPClassUID": uid.MRImageStorage,
        "Modality": "MR",
        "PatientID": person,
        "PatientName": "Phantom^Synthetic",
        "StudyDate": study,
        "StudyInstanceUID": uid.generate_uid(entropy_srcs=[person, study]),
        "SeriesInstanceUID": uid.generate_uid(entropy_srcs=[person, study, str(number)]),
        "SeriesNumber": number,
        "AcquisitionTime": f"10{number:02}00",
        "ImageOrientationPatient": decimals(plane),
        "SliceThickness": 8,
    } | attributes
    prefix = f"{facts['SeriesInstanceUID'][-6:]}{facts['AcquisitionTime']}"
    for k, frame in ((k, frame) for k in places for frame in range(frames)):
        position = decimals(8 * k * np.cross(*plane))
        own = {"ImagePositionPatient": position, "TriggerTime": 40 * frame + number} | facts
        pixels = np.full((3, 4), 100 * number + frame)
        save_image(folder / f"{prefix}-{k}-{frame}.dcm", pixels, None, **own)


def save_stack(folder, places=range(4), first=10, apart=False, **attributes):
    """A series for each slice. With `apart`, each has a folder."""
    for number, k in enumerate(places, first):
        named = {"SeriesDescription": f"cine_b{number}"} | attributes
        save_cine(folder / (f"SE{number}" if apart else ""), number, [k], **named)


def series_in(scan):
    """The series that each slice is from, once its frames are seen to be in order."""
    pixels = scan.voxels[0, 0].reshape(scan.geometry.shape[2], -1)
    assert (pixels % 100 == np.arange(pixels.shape[1])).all()
    assert (pixels // 100 == pixels[:, :1] // 100).all()
    return (pixels[:, 0] // 100).tolist()
