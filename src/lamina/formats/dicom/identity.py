"""What a derived file copies from its source, repaired where an anonymiser broke it."""

from datetime import datetime

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import UID, generate_uid
from pydicom.valuerep import validate_value

from lamina import __version__
from lamina.formats.dicom.headers import uid_text

# The standard wants these present, even if empty.
_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
    *("ReferringPhysicianName", "StudyID", "AccessionNumber", "PositionReferenceIndicator"),
)
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription", "PatientAge")


def valid_uid(text: str, name: str, fallback: str = "") -> UID:
    """A source's UID. One that is absent or malformed is replaced, the same way each time."""
    given = UID(text, validation_mode=config.IGNORE)
    if given.is_valid and text[:2] in ("0.", "1.", "2."):
        return given
    return generate_uid(entropy_srcs=[name, text or fallback])


def uid_of(header: Dataset, name: str, fallback: str) -> UID:
    return valid_uid(uid_text(header, name), name, fallback)


def derived_from(source: Dataset, fallback: str) -> Dataset:
    """A new instance in a new series of the source's study."""
    dataset = Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    for name in (*_REQUIRED, *_OPTIONAL):
        if (text := _valid_text(source, name)) or name in _REQUIRED:
            setattr(dataset, name, text)
    dataset.StudyInstanceUID = uid_of(source, "StudyInstanceUID", fallback)
    dataset.FrameOfReferenceUID = uid_of(source, "FrameOfReferenceUID", fallback)
    dataset.SeriesInstanceUID, dataset.SOPInstanceUID = generate_uid(None), generate_uid(None)
    dataset.SeriesNumber, dataset.InstanceNumber = 900, 1
    now = datetime.now()
    dataset.SeriesDate = dataset.ContentDate = f"{now:%Y%m%d}"
    dataset.SeriesTime = dataset.ContentTime = f"{now:%H%M%S}"
    dataset.Manufacturer = dataset.ManufacturerModelName = "Lamina"
    dataset.SoftwareVersions, dataset.DeviceSerialNumber = __version__, "0"
    return dataset


def _valid_text(source: Dataset, name: str) -> str:
    text = str(source.get(name) or "")
    if name == "PatientSex":
        return text if text in ("M", "F", "O") else ""
    try:
        validate_value(dictionary_VR(name), text, config.RAISE)
        if text and dictionary_VR(name) == "DA":
            datetime.strptime(text, "%Y%m%d")
    except ValueError:
        return ""
    return text
