"""The attributes that Lamina needs of a DICOM file, parsed straight from its bytes.

A hospital's export has hundreds of thousands of files, each with hundreds of attributes. This
parser keeps only those in `ATTRIBUTES` and `PRIVATE_ATTRIBUTES`, and converts a value only when it
is asked for. A test holds it equal to pydicom. The encoding is that of DICOM PS3.5, section 7.

To use another attribute, add it to one of the two tables.
"""

import math
import struct
from collections.abc import Iterator
from functools import cache, lru_cache
from io import BytesIO
from typing import IO, Any, NamedTuple

from lamina.core.errors import LaminaError
from lamina.formats.limits import MAX_DEFLATED_BYTES
from lamina.formats.streams import CHUNK_BYTES, Inflating

# Each is a tag, a value representation (VR) and a keyword, from DICOM PS3.6.
_DICTIONARY = """
00020002 UI MediaStorageSOPClassUID  00020010 UI TransferSyntaxUID  00080005 CS SpecificCharacterSet
00080008 CS ImageType  00080016 UI SOPClassUID  00080018 UI SOPInstanceUID  00080020 DA StudyDate
00080021 DA SeriesDate  00080022 DA AcquisitionDate  0008002A DT AcquisitionDateTime
00080030 TM StudyTime  00080031 TM SeriesTime  00080032 TM AcquisitionTime  00080033 TM ContentTime
00080050 SH AccessionNumber  00080060 CS Modality  00080070 LO Manufacturer
00080090 PN ReferringPhysicianName  00080100 SH CodeValue  00080102 SH CodingSchemeDesignator
00080104 LO CodeMeaning  00080119 UC LongCodeValue  00081030 LO StudyDescription
0008103E LO SeriesDescription  00081115 SQ ReferencedSeriesSequence
0008114A SQ ReferencedInstanceSequence  00081150 UI ReferencedSOPClassUID
00081155 UI ReferencedSOPInstanceUID  00081160 IS ReferencedFrameNumber
00081200 SQ StudiesContainingOtherReferencedInstancesSequence  00082112 SQ SourceImageSequence
00082218 SQ AnatomicRegionSequence  00082220 SQ AnatomicRegionModifierSequence
00089007 CS FrameType  00089124 SQ DerivationImageSequence  00089208 CS ComplexImageComponent
00100010 PN PatientName  00100020 LO PatientID  00100021 LO IssuerOfPatientID
00100030 DA PatientBirthDate  00100040 CS PatientSex  00101010 AS PatientAge
00101020 DS PatientSize  00101030 DS PatientWeight  00180015 CS BodyPartExamined
00180020 CS ScanningSequence  00180022 CS ScanOptions  00180024 SH SequenceName
00180050 DS SliceThickness  00180060 DS KVP  00180081 DS EchoTime  00180082 DS InversionTime
00180086 IS EchoNumbers  00180088 DS SpacingBetweenSlices  00181060 DS TriggerTime
00181062 IS NominalInterval  00181088 IS HeartRate  00181090 IS CardiacNumberOfImages
00181210 SH ConvolutionKernel  00181314 DS FlipAngle  00189005 SH PulseSequenceName
00189070 FD CardiacRRIntervalSpecified  00189074 DT FrameAcquisitionDateTime
00189076 SQ DiffusionGradientDirectionSequence  00189079 FD InversionTimes
00189082 FD EffectiveEchoTime  00189087 FD DiffusionBValue  00189089 FD DiffusionGradientOrientation
00189112 SQ MRTimingAndRelatedParametersSequence  00189114 SQ MREchoSequence
00189115 SQ MRModifierSequence  00189117 SQ MRDiffusionSequence
00189118 SQ CardiacSynchronizationSequence  00189151 DT FrameReferenceDateTime
00189226 SQ MRImageFrameTypeSequence  00189314 SQ CTReconstructionSequence
00189325 SQ CTXRayDetailsSequence  00189329 SQ CTImageFrameTypeSequence
00189364 SQ MultienergyCTCharacteristicsSequence  0018937C FD MonoenergeticEnergyEquivalent
00189751 SQ PETFrameTypeSequence  0020000D UI StudyInstanceUID  0020000E UI SeriesInstanceUID
00200010 SH StudyID  00200011 IS SeriesNumber  00200012 IS AcquisitionNumber
00200013 IS InstanceNumber  00200032 DS ImagePositionPatient  00200037 DS ImageOrientationPatient
00200052 UI FrameOfReferenceUID  00200060 CS Laterality  00200062 CS ImageLaterality
00200100 IS TemporalPositionIdentifier  00201040 LO PositionReferenceIndicator
00201041 DS SliceLocation  00204000 LT ImageComments  00209056 SH StackID
00209071 SQ FrameAnatomySequence  00209072 CS FrameLaterality  00209111 SQ FrameContentSequence
00209113 SQ PlanePositionSequence  00209116 SQ PlaneOrientationSequence
00209128 UL TemporalPositionIndex  00209153 FD NominalCardiacTriggerDelayTime
00209156 US FrameAcquisitionNumber  00209157 UL DimensionIndexValues
00209170 SQ UnassignedSharedConvertedAttributesSequence
00209171 SQ UnassignedPerFrameConvertedAttributesSequence
00209241 FL NominalPercentageOfCardiacPhase  00209245 FL NominalPercentageOfRespiratoryPhase
00209251 FD RRIntervalTimeNominal  00209253 SQ RespiratorySynchronizationSequence
00209255 FD NominalRespiratoryTriggerDelayTime  0020930D FD TemporalPositionTimeOffset
00209310 SQ TemporalPositionSequence  00220031 SQ OphthalmicFrameLocationSequence
00220032 FL ReferenceCoordinates  00280002 US SamplesPerPixel  00280004 CS PhotometricInterpretation
00280008 IS NumberOfFrames  00280010 US Rows  00280011 US Columns  00280030 DS PixelSpacing
00280100 US BitsAllocated  00280101 US BitsStored  00280103 US PixelRepresentation
00280120 US PixelPaddingValue  00281052 DS RescaleIntercept  00281053 DS RescaleSlope
00282110 CS LossyImageCompression  00283000 SQ ModalityLUTSequence
00289110 SQ PixelMeasuresSequence  00289145 SQ PixelValueTransformationSequence  0040A124 UI UID
00480006 UL TotalPixelMatrixColumns  00540070 US TimeSlotVector  00540080 US SliceVector
00541300 DS FrameReferenceTime  00620001 CS SegmentationType  00620002 SQ SegmentSequence
00620003 SQ SegmentedPropertyCategoryCodeSequence  00620004 US SegmentNumber
00620005 LO SegmentLabel  0062000A SQ SegmentIdentificationSequence
0062000B US ReferencedSegmentNumber  0062000D US RecommendedDisplayCIELabValue
0062000E US MaximumFractionalValue  0062000F SQ SegmentedPropertyTypeCodeSequence
00620011 SQ SegmentedPropertyTypeModifierCodeSequence  00620020 UT TrackingID
00620021 UI TrackingUID  00660001 UL NumberOfSurfaces
30060010 SQ ReferencedFrameOfReferenceSequence  30060012 SQ RTReferencedStudySequence
30060014 SQ RTReferencedSeriesSequence  30060016 SQ ContourImageSequence
30060020 SQ StructureSetROISequence  30060022 IS ROINumber
30060024 UI ReferencedFrameOfReferenceUID  30060026 LO ROIName  3006002A IS ROIDisplayColor
30060039 SQ ROIContourSequence  30060040 SQ ContourSequence  30060042 CS ContourGeometricType
30060050 DS ContourData  30060080 SQ RTROIObservationsSequence  30060084 IS ReferencedROINumber
30060086 SQ RTROIIdentificationCodeSequence  52009229 SQ SharedFunctionalGroupsSequence
52009230 SQ PerFrameFunctionalGroupsSequence  7FE00008 OW FloatPixelData
7FE00009 OW DoubleFloatPixelData  7FE00010 OW PixelData
"""
ATTRIBUTES = {
    keyword: (int(tag, 16), vr)
    for tag, vr, keyword in zip(*[iter(_DICTIONARY.split())] * 3, strict=True)
}
# By private creator and group: each element's VR, and the name that Lamina gives it.
PRIVATE_ATTRIBUTES = {
    ("SIEMENS MR HEADER", 0x0019): {0x0C: ("IS", "b_value"), 0x0E: ("FD", "gradient")},
    ("GEMS_ACQU_01", 0x0019): {
        0xBB: ("DS", "gradient_x"),
        0xBC: ("DS", "gradient_y"),
        0xBD: ("DS", "gradient_z"),
    },
    ("GEMS_PARM_01", 0x0043): {0x2F: ("SS", "component"), 0x39: ("IS", "ge_b_value")},
    ("GEMS_HELIOS_01", 0x0045): {0x33: ("CS", "phase_percent")},
    ("LAMINA 1", 0x0063): {0x01: ("UT", "lamina_note")},
    ("Image Private Header", 0x0065): {0x09: ("FD", "b_value")},  # United Imaging
    ("ELSCINT1", 0x01F1): {0x41: ("LO", "phase_percent")},  # Philips CT
    ("Philips Imaging DD 001", 0x2001): {
        0x03: ("FL", "b_value"),
        0x08: ("IS", "phase_number"),
        0x17: ("SL", "phase_count"),
    },
}
# Anonymisers remove creators, so a maker's own elements are also looked for in their usual block.
_USUAL_CREATORS = {
    "GE": ("GEMS_ACQU_01", "GEMS_PARM_01", "GEMS_HELIOS_01"),
    "SIEMENS": ("SIEMENS MR HEADER",),
    "PHILIPS": ("Philips Imaging DD 001",),
}

IMPLICIT, EXPLICIT = "1.2.840.10008.1.2", "1.2.840.10008.1.2.1"
DEFLATED, BIG_ENDIAN = "1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.2"
PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
SEGMENTS = ("SegmentSequence", "StructureSetROISequence")

_FIRST_READ_BYTES = 8192
_UNDEFINED = 0xFFFFFFFF
_NUMBER_FORMATS = {b"US": "H", b"SS": "h", b"UL": "I", b"SL": "i", b"FL": "f", b"FD": "d"}
_SHORT_VRS = frozenset(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())


class Header(dict[str, Any]):
    """Attributes by keyword: text as bytes, binary numbers as a tuple, a sequence as a list.

    An attribute with no value is absent.
    """

    cut_short = False  # whether the file ends in the middle of an attribute

    def stored(self, name: str) -> str:
        """An attribute's characters byte for byte, as is right for UIDs, dates and code strings."""
        value = self.get(name, b"")
        if isinstance(value, tuple):
            return "\\".join(map(str, value))
        return str(value, "latin-1").rstrip("\0 ")

    def text(self, name: str) -> str:
        """A name or a description, decoded from the file's character set."""
        stored = self.stored(name)
        if stored.isascii() and "\x1b" not in stored:
            return stored
        import pydicom

        encodings = pydicom.charset.convert_encodings(list(self.words("SpecificCharacterSet")))
        delimiters = pydicom.valuerep.TEXT_VR_DELIMS
        return pydicom.charset.decode_bytes(stored.encode("latin-1"), encodings, delimiters)

    def words(self, name: str) -> tuple[str, ...]:
        """The values of an attribute that may have several."""
        stored = self.stored(name)
        return tuple(word.strip() for word in stored.split("\\")) if stored else ()

    def numbers(self, name: str) -> tuple[float, ...]:
        """The values as numbers. Raises `ValueError` if they are something else."""
        value = self.get(name, ())
        if isinstance(value, tuple):
            return value
        if not (value := value.strip(b"\0 \\")):
            return ()
        return tuple(map(float, value.replace(b",", b".").split(b"\\")))

    def number(self, *names: str) -> float | None:
        """The first value of the first of these attributes that holds a finite number.

        Others are passed over, since anonymisers leave words where numbers belong.
        """
        for name in names:
            if name in self:
                try:
                    numbers = self.numbers(name)
                except ValueError:
                    continue
                if numbers and math.isfinite(numbers[0]):
                    return numbers[0]
        return None

    def sequence(self, name: str) -> list["Header"]:
        """The items of a sequence, which take this header's character set."""
        items: list[Header] = self.get(name, [])
        if character_set := self.get("SpecificCharacterSet"):
            for item in items:
                item.setdefault("SpecificCharacterSet", character_set)
        return items

    def item(self, name: str) -> "Header":
        """The first item of a sequence, or an empty header."""
        return next(iter(self.sequence(name)), Header())

    @property
    def frame_count(self) -> int:
        return int(self.number("NumberOfFrames") or 1)

    def frames(self) -> Iterator["Header"]:
        """For each frame, the header that it would have as a classic, single-frame file.

        An enhanced file keeps in functional groups what a classic one has at the top. Here they
        are lifted to the top, so that no other code needs to tell the two kinds apart.
        """
        shared = self
        if "SharedFunctionalGroupsSequence" in self:
            shared = self._with_groups(self.item("SharedFunctionalGroupsSequence"))
        own = self.get("PerFrameFunctionalGroupsSequence")
        if own and len(own) < self.frame_count:
            raise LaminaError("It is cut short: it describes only some frames. Export it again.")
        for index in range(self.frame_count):
            yield shared._with_groups(own[index]) if own else shared

    def _with_groups(self, groups: "Header") -> "Header":
        lifted = Header(self)
        for name, items in groups.items():
            if isinstance(items, list):
                lifted[name] = items
                lifted.update(items[0])
        return lifted


def parse(file: IO[bytes], stop_at: tuple[str, ...] = PIXELS, head: bytes = b"") -> Header:
    """Read attributes up to the first of `stop_at`, which is noted as present but not read.

    `head` is what has already been read from `file`.
    """
    parser = _Parser(file, head + file.read(_FIRST_READ_BYTES if stop_at else -1), stop_at)
    header = Header()
    try:
        at = 132 if parser.data[128:132] == b"DICM" else 0
        at = parser.elements(header, at, _META, explicit=True)
        syntax = header.stored("TransferSyntaxUID")
        if syntax == DEFLATED:
            parser, at = _Parser(_inflating(parser.data[at:] + file.read()), b"", stop_at), 0
        parser.big_endian = syntax == BIG_ENDIAN
        # Some files are not encoded as they claim, so the first attribute decides.
        parser.elements(header, at, _TO_END_OF_FILE, explicit=parser.is_explicit(at))
    except EOFError:
        header.cut_short = True
    return header


def _inflating(packed: bytes) -> Inflating:
    """A deflated data set as a file, once it is known to be within the limit."""
    stream, size = Inflating(BytesIO(packed), window_bits=-15), 0
    while chunk := stream.read(CHUNK_BYTES):
        if (size := size + len(chunk)) > MAX_DEFLATED_BYTES:
            raise LaminaError(
                f"It unpacks to more than {MAX_DEFLATED_BYTES:,} bytes, the limit for deflated "
                "DICOM. Export it with another compression."
            )
    return Inflating(BytesIO(packed), window_bits=-15)


_META, _TO_DELIMITER, _TO_END_OF_FILE = -1, -2, -3  # where a run of attributes ends
_Entry = tuple[str, bytes]  # a name and a VR


class _ByteOrder(NamedTuple):
    """What unpacks a file's numbers. A tag is looked up as the number that its four bytes make."""

    mark: str
    explicit: struct.Struct
    implicit: struct.Struct
    entries: dict[int, _Entry]
    item_end: int
    sequence_end: int


def _key(tag: int, mark: str) -> int:
    return tag if mark == ">" else (tag & 0xFFFF) << 16 | tag >> 16


@cache
def _byte_order(mark: str) -> _ByteOrder:
    entries = {_key(tag, mark): (name, vr.encode()) for name, (tag, vr) in ATTRIBUTES.items()}
    for _, group in PRIVATE_ATTRIBUTES:
        creators = range(group << 16 | 0x10, group << 16 | 0x100)
        entries |= {_key(tag, mark): ("creator", b"LO") for tag in creators}
    ends = _key(0xFFFEE00D, mark), _key(0xFFFEE0DD, mark)
    return _ByteOrder(
        mark, struct.Struct(f"{mark}I2sH"), struct.Struct(f"{mark}II"), entries, *ends
    )


@lru_cache(maxsize=256)
def _private_block(creator: bytes, key: int, mark: str) -> dict[int, _Entry | None]:
    """The elements of the block that a creator reserves. None undoes a guess from the maker."""
    group, block = divmod(_key(key, mark), 0x10000)
    name = creator.decode("latin-1").strip("\0 ").upper()
    entries: dict[int, _Entry | None] = {}
    for (known, known_group), elements in PRIVATE_ATTRIBUTES.items():
        for element, (vr, keyword) in elements.items() if known_group == group else ():
            own = _key(group << 16 | block << 8 | element, mark)
            entries[own] = (keyword, vr.encode()) if known.upper() == name else entries.get(own)
    return entries


@lru_cache(maxsize=64)
def _usual_blocks(maker: bytes, mark: str) -> dict[int, _Entry | None]:
    name = maker.decode("latin-1").upper()
    usual = next((own for start, own in _USUAL_CREATORS.items() if name.startswith(start)), ())
    entries: dict[int, _Entry | None] = {}
    for creator, group in PRIVATE_ATTRIBUTES:
        if creator in usual:
            entries |= _private_block(creator.encode(), _key(group << 16 | 0x10, mark), mark)
    return entries


class _Parser:
    """A walk through one file, of which no more is read than is needed."""

    def __init__(self, file: IO[bytes] | Inflating, data: bytes, stop_at: tuple[str, ...]) -> None:
        self.file, self.data, self.stop_at = file, data, stop_at
        self.big_endian = False

    def reach(self, size: int) -> bool:
        """Read on until `size` bytes are at hand. False if the file ends first."""
        while len(self.data) < size:
            if not (more := self.file.read(max(len(self.data), _FIRST_READ_BYTES))):
                return False
            self.data += more
        return True

    def need(self, size: int) -> bytes:
        if not self.reach(size):
            raise EOFError
        return self.data

    def is_explicit(self, at: int) -> bool:
        self.reach(at + 6)
        vr = self.data[at + 4 : at + 6]
        return vr in _SHORT_VRS or vr in _LONG_VRS

    def elements(self, header: Header, at: int, end: int, *, explicit: bool) -> int:
        """Add the attributes from `at` to `end`, and return the offset after them."""
        order = _byte_order(">" if self.big_endian else "<")
        mark, entries, item_end = order.mark, order.entries, order.item_end
        unpack_explicit, unpack_implicit = order.explicit.unpack_from, order.implicit.unpack_from
        private: dict[int, _Entry | None] = {}
        data, size, stop = self.data, len(self.data), end if end >= 0 else math.inf
        meta, short_vrs = end == _META, _SHORT_VRS
        while at < stop:
            if at + 12 > size:
                self.reach(at + 12)
                if len(self.data) == at and end in (_META, _TO_END_OF_FILE):
                    break
                data = self.need(at + 8)
                size = len(data)
            if meta and data[at : at + 2] != b"\2\0":
                break
            key, vr, length = unpack_explicit(data, at)
            if explicit and vr in short_vrs:
                start = at + 8
            elif explicit and vr in _LONG_VRS:
                data, start = self.need(at + 12), at + 12
                length = unpack_implicit(data, at + 4)[1]
            else:
                vr, length, start = b"UN", unpack_implicit(data, at)[1], at + 8
                if key == item_end and end != _TO_END_OF_FILE:
                    return start
            at = start + length
            if (entry := entries.get(key) or private.get(key)) is None:
                if length == _UNDEFINED:
                    at = self.items(None, start, length, explicit=explicit)
                continue
            name, usual_vr = entry
            if usual_vr in (b"SQ", b"OW") or length == _UNDEFINED:
                if name in self.stop_at and end == _TO_END_OF_FILE:
                    header[name] = []
                    break
                at = self.large_value(header, entry, start, length, explicit=explicit)
                continue
            if at > size:
                data = self.need(at)
                size = len(data)
            if name == "creator":
                private |= _private_block(data[start:at], key, mark)
            elif not length:
                continue
            elif code := _NUMBER_FORMATS.get(usual_vr if vr == b"UN" else vr):
                count = length // struct.calcsize(code)
                header[name] = struct.unpack_from(f"{mark}{count}{code}", data, start)
            else:
                header[name] = data[start:at]
                if name == "Manufacturer":
                    private |= _usual_blocks(data[start:at], mark)
        return at

    def large_value(
        self, header: Header, entry: _Entry, start: int, length: int, *, explicit: bool
    ) -> int:
        """Add a sequence or pixels. Compressed pixels are only noted, as pydicom decodes them."""
        name, vr = entry
        items: list[Header] = []
        if vr == b"OW" and length != _UNDEFINED:
            header[name] = memoryview(self.need(start + length))[start : start + length]
            return start + length
        if vr != b"SQ":
            if vr == b"OW":
                header[name] = []
            return self.items(None, start, length, explicit=explicit)
        try:
            return self.items(items, start, length, explicit=explicit)
        finally:
            if items or name in SEGMENTS:
                header[name] = items

    def items(self, items: list[Header] | None, at: int, length: int, *, explicit: bool) -> int:
        """Add a sequence's items to `items`, or pass over them. Returns the offset after them."""
        order = _byte_order(">" if self.big_endian else "<")
        stop = math.inf if length == _UNDEFINED else at + length
        while at < stop:
            key, size = order.implicit.unpack_from(self.need(at + 8), at)
            at += 8
            if key == order.sequence_end:
                break
            if items is None and size != _UNDEFINED:
                at += size
                continue
            item, end = Header(), _TO_DELIMITER if size == _UNDEFINED else at + size
            # The items of a sequence that was passed on as unknown (UN) are implicit.
            after = self.elements(item, at, end, explicit=explicit and self.is_explicit(at))
            at = after if size == _UNDEFINED else end
            if items is not None:
                items.append(item)
        return at if length == _UNDEFINED else int(stop)
