"""One known 4D phantom, written as DICOM in the many ways that scanners and archives have."""

from dataclasses import dataclass, fields
from itertools import groupby

import numpy as np
from pydicom import uid

from tests.formats.builders import LPS, decimals, item, oblique

AFFINE = oblique(spacing=(0.7, 0.9, 8))
GATED = ("cine", "gated CT", "gated PET")
DYNAMIC = ("perfusion", "dynamic MR", "dynamic CT")
CHANNELS = ("echoes", "diffusion")
MAKERS = ("public", "SIEMENS", "GE MEDICAL SYSTEMS", "Philips")
# The functional group in which an enhanced file has each classic attribute, and its name there.
GROUPS = {
    "ImagePositionPatient": ("PlanePositionSequence", "ImagePositionPatient"),
    "TriggerTime": ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    "NominalPercentageOfCardiacPhase": (
        "CardiacSynchronizationSequence",
        "NominalPercentageOfCardiacPhase",
    ),
    "TemporalPositionIdentifier": ("FrameContentSequence", "TemporalPositionIndex"),
    "AcquisitionNumber": ("FrameContentSequence", "FrameAcquisitionNumber"),
    "AcquisitionDateTime": ("FrameContentSequence", "FrameAcquisitionDateTime"),
    "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
    "DiffusionBValue": ("MRDiffusionSequence", "DiffusionBValue"),
}


@dataclass(frozen=True)
class Way:
    """How the phantom is written. In `CHOICES` are the values that each field can have."""

    kind: str
    storage: str = "classic"
    numbers: str = "by volume"
    acquisitions: str = "one"
    clock: str = "true"
    maker: str = "public"
    indexed: bool = False  # whether it numbers its time points
    retake: str = ""
    lost: str = ""
    start_s: int = 36_000
    slices: int = 4
    frames: int = 6

    @property
    def enhanced(self):
        return "enhanced" in self.storage

    @property
    def ordinary(self):
        """Whether its headers say enough, and nothing is lost."""
        timed = self.clock in ("true", "jittered")
        if self.lost or (self.retake and not timed):
            return False
        counted = self.numbers in ("by volume", "by slice", "anew in each slice")
        numbered = self.acquisitions in ("by volume", "by image") or self.indexed
        return self.kind not in DYNAMIC or timed or numbered or (counted and not self.enhanced)


CHOICES = {
    "kind": (*GATED, "cine", "cine", *DYNAMIC, *CHANNELS),
    "storage": (
        *("classic", "classic", "a series for each slice", "a folder for each slice"),
        *("enhanced", "enhanced by slice", "enhanced by volume", "an enhanced series by slice"),
    ),
    "numbers": (
        *("by volume", "by slice", "anew in each volume", "anew in each slice", "shuffled", "none"),
    ),
    "acquisitions": ("one", "one", "none", "by volume", "by slice", "by image"),
    "clock": ("true", "jittered", "jittered", "stopped", "none"),
    "maker": MAKERS,
    "indexed": (False, False, True),
    "retake": ("", "", "in place", "a little higher"),
    "lost": ("", "", "", "", "one image", "another image of each slice"),
    "start_s": (36_000, 86_390),
    "slices": (4, 5, 6),
    "frames": (3, 4, 6),
}


def random_way(random):
    own = {f.name: CHOICES[f.name][random.integers(len(CHOICES[f.name]))] for f in fields(Way)}
    if own["kind"] != "cine":
        own["retake"] = ""
        if own["storage"].startswith("a"):  # a short series of one slice may be a scan of its own
            own["lost"] = ""
    if own["kind"] == "dynamic CT":
        own["frames"] = 6  # fewer passes are phases of contrast, and a scan each
    if own["storage"] == "enhanced by volume" and own["numbers"] == "shuffled":
        own["numbers"] = "by volume"  # any order of whole volumes would be as true as another
    own["indexed"] &= own["kind"] not in CHANNELS
    return Way(**own)


def phantom(way):
    """voxels[i, j, k, frame]: no two images are alike, and none is symmetric."""
    i, j, k, t = np.indices((5, 4, way.slices, way.frames))
    return (1000 * k + 100 * t + 10 * j + i).astype(np.int16)


def save_export(folder, way, random):
    voxels = phantom(way)
    repeated = int(random.integers(way.slices)) if way.retake else None
    shuffled = random.permutation((way.slices + 1) * way.frames) + 1
    lost = _lost(way, random)
    images = []
    for take, k in enumerate([*range(way.slices), *([repeated] if way.retake else [])]):
        spoilt = k == repeated and take == k
        higher = 0.04 if spoilt and way.retake == "a little higher" else 0
        beat_ms = random.uniform(800, 1000)
        for t in range(way.frames):
            tags = _numbers(way, take, t, shuffled) | _timing(way, take, t, beat_ms, random)
            tags["ImagePositionPatient"] = decimals((LPS @ AFFINE @ [0, 0, k + higher, 1])[:3])
            if (k, t) not in lost:
                images.append((take, t, voxels[:, :, k, t].T * (-1 if spoilt else 1), tags))
    file_of = {
        "enhanced": lambda image: 0,
        "enhanced by slice": lambda image: image[0],
        "an enhanced series by slice": lambda image: image[0],
        "enhanced by volume": lambda image: image[1],
    }.get(way.storage, lambda image: image[:2])
    images = sorted((images[n] for n in random.permutation(len(images))), key=file_of)
    names = iter(random.permutation(len(images)))
    for _, own in groupby(images, file_of):
        takes, _, pictures, tags = zip(*own, strict=True)
        series = takes[0] + 1 if way.storage.startswith("a") else 1
        path = folder / (f"SE{series}" if "folder" in way.storage else "") / f"{next(names)}.dcm"
        path.parent.mkdir(parents=True, exist_ok=True)
        _file(way, series, np.array(pictures), tags).save_as(path, enforce_file_format=True)


def _lost(way, random):
    if way.lost == "one image":
        return {(random.integers(way.slices), random.integers(way.frames))}
    first = random.integers(way.frames)
    return {(k, (first + k) % way.frames) for k in range(way.slices) if way.lost}


def _numbers(way, take, t, shuffled):
    retaken = take >= way.slices
    by_slice = take * way.frames + t + 1
    by_volume = by_slice if retaken else t * way.slices + take + 1
    number = {
        "by volume": by_volume,
        "by slice": by_slice,
        "anew in each volume": take + 1,
        "anew in each slice": t + 1,
        "shuffled": int(shuffled[by_slice - 1]),
    }.get(way.numbers)
    acquisition = {
        "one": 1,
        "by volume": t + 1,
        "by slice": take + 1,
        "by image": by_slice if way.kind == "cine" else by_volume,
    }.get(way.acquisitions)
    tags = {"InstanceNumber": number, "AcquisitionNumber": acquisition}
    tags["TemporalPositionIdentifier"] = t + 1 if way.indexed else None
    return {name: value for name, value in tags.items() if value is not None}


def _timing(way, take, t, beat_ms, random):
    jitter = random.uniform(-1, 1) * (way.clock == "jittered")
    tags, seconds = {}, 20 * t + 0.4 * take + 0.15 * jitter
    if way.kind == "cine":
        tags["TriggerTime"] = round(beat_ms * (t + 0.15 + 0.1 * jitter) / way.frames, 1)
        seconds = 30 * take + 0.04 * t + jitter
    elif way.kind == "gated CT" and (way.maker == "public" or way.enhanced):
        tags["NominalPercentageOfCardiacPhase"], seconds = 10.0 + 15 * t, take + 0.1 * jitter
    elif way.kind == "gated CT":
        tags["percent"], seconds = 10 + 15 * t, take + 0.1 * t
    elif way.kind == "gated PET":
        tags["TriggerTime"], seconds = 125.0 * t, 0
    elif way.kind == "perfusion":
        tags["TriggerTime"] = round(100 + 110 * take + random.uniform(-20, 20), 1)
        seconds = 0.9 * t + 0.11 * take + 0.05 * jitter
    elif way.kind == "echoes":
        tags["EchoTime"], seconds = 2.3 * (t + 1), take + 0.1 * jitter
    elif way.kind == "diffusion":
        tags["DiffusionBValue"], seconds = 400.0 * t, 20 * (way.frames - t) + 0.4 * take
    if way.clock != "none":
        day, seconds = divmod(way.start_s + 2 + seconds * (way.clock != "stopped"), 86_400)
        minutes, ms = divmod(int(1000 * seconds), 60_000)
        clock = f"{minutes // 60:02}{minutes % 60:02}{ms / 1000:06.3f}"
        tags["AcquisitionDateTime"] = f"2020010{day + 1:.0f}{clock}"
    return tags


def _file(way, series, pictures, tags):
    modality = "CT" if "CT" in way.kind else "PT" if "PET" in way.kind else "MR"
    classic, enhanced = {
        "CT": (uid.CTImageStorage, uid.EnhancedCTImageStorage),
        "MR": (uid.MRImageStorage, uid.EnhancedMRImageStorage),
        "PT": (uid.PositronEmissionTomographyImageStorage, uid.EnhancedPETImageStorage),
    }[modality]
    dataset = item(
        SOPClassUID=enhanced if way.enhanced else classic,
        Modality=modality,
        Manufacturer=way.maker,
        PatientID="7",
        StudyInstanceUID="1.2.3",
        StudyDate="20200101",
        StudyTime="090000",
        FrameOfReferenceUID="1.2.4",
        SeriesInstanceUID=f"1.2.5.{series}",
        SeriesNumber=series,
        ImageType=["ORIGINAL", "PRIMARY", "M"],
    )
    dataset.set_pixel_data(pictures if way.enhanced else pictures[0], "MONOCHROME2", 16)
    axes = (LPS @ AFFINE)[:3, :2]
    plane = item(ImageOrientationPatient=decimals((axes / [0.7, 0.9]).T))
    measures = item(PixelSpacing=[0.9, 0.7], SliceThickness=8)
    if way.enhanced:
        shared = item(PlaneOrientationSequence=[plane], PixelMeasuresSequence=[measures])
        dataset.SharedFunctionalGroupsSequence = [shared]
        dataset.PerFrameFunctionalGroupsSequence = list(map(_groups, tags))
        dataset.InstanceNumber = min(own.get("InstanceNumber", 1) for own in tags)
    else:
        dataset.update(plane), dataset.update(measures)
        _add_classic(dataset, way.maker, dict(tags[0]))
    implicit = way.maker == "Philips"
    syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _groups(tags):
    groups = {}
    for classic, (group, name) in GROUPS.items():
        if classic in tags:
            groups.setdefault(group, [item()])[0].update({name: tags[classic]})
    return item(**groups)


def _add_classic(dataset, maker, tags):
    def private(group, creator, element, vr, value):
        dataset.private_block(group, creator, create=True).add_new(element, vr, value)

    if when := tags.pop("AcquisitionDateTime", None):
        dataset.AcquisitionDate, dataset.AcquisitionTime = when[:8], when[8:]
    if "percent" in tags:
        percent = tags.pop("percent")
        if maker == "SIEMENS":
            dataset.ScanOptions = ["XOP", "A4DS", f"TP{percent}PC0500"]
        elif maker == "Philips":
            private(0x01F1, "ELSCINT1", 0x41, "LO", f"{percent}%")
        else:
            private(0x0045, "GEMS_HELIOS_01", 0x33, "CS", str(percent))
    if "DiffusionBValue" in tags and maker != "public":
        b_value = tags.pop("DiffusionBValue")
        if maker == "SIEMENS":
            private(0x0019, "SIEMENS MR HEADER", 0x0C, "IS", int(b_value))
        elif maker == "Philips":
            private(0x2001, "Philips Imaging DD 001", 0x03, "FL", b_value)
        else:
            private(0x0043, "GEMS_PARM_01", 0x39, "IS", [10**9 + int(b_value), 8, 0, 0])
    dataset.update({name: f"{v:g}" if name == "EchoTime" else v for name, v in tags.items()})
