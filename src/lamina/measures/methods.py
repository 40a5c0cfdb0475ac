"""The methods paragraph: the model, the definitions, and what became of every scan."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lamina.cohort import Status
from lamina.core import __version__
from lamina.core.display import counted
from lamina.measures.checks import CODES
from lamina.measures.rows import WITH_NUMBERS, CaseStatus, Tables

_REFERENCES = {
    "acdc": "Bernard O, et al. Deep learning techniques for automatic MRI cardiac "
    "multi-structures segmentation and diagnosis: is the problem solved? IEEE Trans Med Imaging "
    "2018;37:2514–2525.",
    "duke": "Chiu SJ, et al. Kernel regression based segmentation of optical coherence tomography "
    "images with diabetic macular edema. Biomed Opt Express 2015;6:1172–1194.",
    "unet": "Ronneberger O, Fischer P, Brox T. U-Net: convolutional networks for biomedical image "
    "segmentation. MICCAI 2015.",
    "unet-3d": "Çiçek Ö, et al. 3D U-Net: learning dense volumetric segmentation from sparse "
    "annotation. MICCAI 2016.",
    "merit": "Rahman MM, Marculescu R. Multi-scale hierarchical vision transformer with cascaded "
    "attention decoding for medical image segmentation. MIDL 2023.",
    "lightreseg": "He X, et al. Lightweight retinal layer segmentation with global reasoning. "
    "IEEE Trans Instrum Meas 2024.",
    "mosteller": "Mosteller RD. Simplified calculation of body-surface area. N Engl J Med "
    "1987;317:1098.",
    "aha": "Cerqueira MD, et al. Standardized myocardial segmentation and nomenclature for "
    "tomographic imaging of the heart. Circulation 2002;105:539–542.",
    "etdrs": "Early Treatment Diabetic Retinopathy Study Research Group. ETDRS report number 10. "
    "Ophthalmology 1991;98:786–806.",
    "bland-altman": "Bland JM, Altman DG. Statistical methods for assessing agreement between two "
    "methods of clinical measurement. Lancet 1986;327:307–310.",
    "icc": "Shrout PE, Fleiss JL. Intraclass correlations: uses in assessing rater reliability. "
    "Psychol Bull 1979;86:420–428.",
}
_TRAINED_ON = {"cardiac": "the ACDC data set [@acdc]", "retina": "the Duke DME data set [@duke]"}
_OTHER_CODES = {
    "failed": "the scan could not be read or segmented",
    "scan_changed": "the scan changed after it was segmented",
    "unfamiliar_scan": "the scan is unlike those that the model learned from",
    "other_modality": "the scan is of another modality than the model's",
    "missing_slices": "slices of the series are missing",
    "missing_phases": "phases of the cine are missing",
    "placeholder_spacing": "the voxel size is a placeholder",
    "unreadable_correction": "the correction could not be read",
}
_LEGENDS = {
    "flow": "What became of the scans that were received.",
    "overlay": "The scan of median size among those with numbers, with its mask outlined.",
    "sizes": "The main measurements of each visit. Boxes show the median and the quartiles.",
    "curves": "Volume through the frames of each cine (thin lines), and the median (thick line).",
    "bulls-eye": "Mean left-ventricular wall thickness and thickening in the 16 AHA segments, seen "
    "from the apex.",
    "etdrs": "Mean thickness in the ETDRS sectors, with left eyes mirrored to match right eyes.",
    "agreement": "Bland–Altman plots against the true masks. Lines show the bias and the 95% "
    "limits of agreement.",
    "readers": "Bland–Altman plots of the first reading against the second. Lines show the bias "
    "and the 95% limits of agreement.",
}
_MOST_REASONS = 8


class Flow(NamedTuple):
    """How many scans have each status, and the reasons of those that lost numbers."""

    counts: Counter[Status]
    reasons: Mapping[Status, Sequence[tuple[str, int]]]
    patients: int

    @classmethod
    def of(cls, tables: Tables) -> "Flow":
        reasons: dict[Status, Counter[str]] = {}
        for case in tables.cases:
            if case.qc_status not in WITH_NUMBERS:
                reasons.setdefault(case.qc_status, Counter())[_reason(case)] += 1
        return cls(
            Counter(case.qc_status for case in tables.cases),
            {status: _commonest(own) for status, own in reasons.items()},
            len({row.patient for row in tables.visits}),
        )


def methods_text(tables: Tables, figures: Sequence[str] = ()) -> str:
    """The text of methods.md, with a legend for each of `figures`."""
    paragraphs = [
        " ".join(sentences)
        for sentences in (
            _segmentation(tables),
            _counts(tables),
            _definitions(tables),
            _agreement(tables),
        )
    ]
    text = "\n\n".join(filter(None, paragraphs))
    cited = list(dict.fromkeys(re.findall(r"(?<!\\)\[@([a-z0-9-]+)\]", text)))
    for number, key in enumerate(cited, 1):
        text = text.replace(f" [@{key}]", f" [{number}]")
    parts = ["# Methods", text]
    if cited:
        listed = (f"{number}. {_REFERENCES[key]}" for number, key in enumerate(cited, 1))
        parts += ["## References", "\n".join(listed)]
    if figures:
        parts += ["## Figures", "\n".join(f"- `{name}`: {_LEGENDS[name]}" for name in figures)]
    return "\n\n".join(parts) + "\n"


def _reason(case: CaseStatus) -> str:
    """One for each scan, so that they add up. A finding's own text may hold a path or a name."""
    if case.qc_status in ("excluded", "flagged"):
        return " ".join(case.reader_note.split()) or "no reason was given"
    if case.qc_status == "failed":
        return _OTHER_CODES["failed"]
    code = next(f.code for f in case.findings if f.severity in ("withhold", "invalid"))
    return CODES.get(code) or _OTHER_CODES.get(code) or code.replace("_", " ")


def _commonest(reasons: Counter[str]) -> list[tuple[str, int]]:
    listed = reasons.most_common(_MOST_REASONS)
    rest = reasons.total() - sum(count for _, count in listed)
    return listed + [("other reasons", rest)] * bool(rest)


def _plain(text: object) -> str:
    """A user's text, which Markdown then shows as it is."""
    return re.sub(r"([\\`*\[\]<>&|]|(?<!\w)_|_(?!\w))", r"\\\1", str(text))


def _listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _were(count: int, noun: str = "") -> str:
    return f"{counted(count, noun) if noun else count} {'was' if count == 1 else 'were'}"


def _segmentation(tables: Tables) -> Iterator[str]:
    names = dict.fromkeys(_plain(row.name) for row in tables.rows if row.name)
    structures = f" ({_listed(names)})" if 0 < len(names) <= 12 else ""
    if not tables.models:
        yield f"Existing masks{structures} were measured with Lamina {__version__}."
        return
    models = {model["digest"]: _model(model) for model in tables.models}
    versions = dict.fromkeys(model.get("version") or __version__ for model in tables.models)
    yield (
        f"Scans were segmented automatically{structures} with Lamina {_listed(versions)}, using "
        f"{_listed(models.values())}."
    )
    if [*versions] != [__version__]:
        yield f"The masks were measured with Lamina {__version__}."


def _model(model: Mapping[str, Any]) -> str:
    network = str(model.get("network") or "")
    known = re.fullmatch(r"(unet-3d|unet|merit|lightreseg)(-[a-z]+)*", network)
    facts = [f"network {_plain(network)}{f' [@{known[1]}]' if known else ''}"] if network else []
    if data := _TRAINED_ON.get(str(model.get("shipped")).partition("-")[0]):
        facts.append(f"trained on {data}")
    elif cases := model.get("provenance", {}).get("training_cases"):
        facts.append(f"trained on {counted(cases, 'scan')}")
    if citation := model.get("citation"):
        facts.append(_plain(citation))
    facts.append(f"file digest {_plain(model['digest'])}")
    return " ".join(filter(None, ["the model", _plain(model["name"]), f"({'; '.join(facts)})"]))


def _counts(tables: Tables) -> Iterator[str]:
    counts, reasons, patients = Flow.of(tables)
    yield (
        f"{counted(counts.total(), 'scan')} of {counted(patients, 'patient')} "
        f"{'was' if counts.total() == 1 else 'were'} received."
    )
    yield (
        "Each was checked automatically for an incomplete scan, a wrong view, "
        "placeholder inputs and impossible results; numbers that failed a check were withheld "
        "unless a reader overruled it."
    )
    readers = len({case.reader for case in tables.cases} - {""})
    by = f" by {counted(readers, 'reader')}" if readers else ""
    yield (
        f"{_were(counts['accepted'])} accepted and {_were(counts['corrected'])} corrected{by}, "
        f"and {counts['unreviewed']} passed the checks and "
        f"{'was' if counts['unreviewed'] == 1 else 'were'} not reviewed."
    )
    overruled = sum(
        any(finding.severity == "withhold" for finding in case.findings)
        for case in tables.cases
        if case.qc_status in WITH_NUMBERS
    )
    if overruled:
        yield f"A reader overruled a check in {overruled} of these."
    fates: dict[Status, str] = {
        "withheld": "withheld",
        "flagged": "flagged as wrong and not corrected",
        "excluded": "excluded",
        "failed": "failed",
    }
    parts = []
    for status, fate in fates.items():
        why = "; ".join(f"{_plain(reason)}: {count}" for reason, count in reasons.get(status, ()))
        subject = str(counts[status]) if status == "failed" else _were(counts[status])
        parts.append(f"{subject} {fate}" + (f" ({why})" if why else ""))
    yield f"Of all scans, {_listed(parts)}."


def _definitions(tables: Tables) -> Iterator[str]:
    if any(row.volume_ml is not None for row in tables.rows) and not tables.thickness:
        yield "Volumes are the sum of voxel volumes on each scan's own grid."
    hearts = [row for row in tables.heart if row.lv_ejection_fraction_percent is not None]
    if hearts:
        ways = {
            "volumes": "the frames with the largest and the smallest left ventricle",
            "stated": "as stated for the scans",
            "reader": "the frames that a reader chose, or left in place while correcting the mask",
        }
        used = Counter(str(row.phases_from) for row in hearts)
        each = (f"{ways[way]} ({counted(count, 'cycle')})" for way, count in used.most_common())
        yield f"End-diastole and end-systole were {', or '.join(each)}."
        yield "Ejection fraction is stroke volume over end-diastolic volume."
    if any(row.myocardial_mass_g for row in hearts):
        yield "Left-ventricular mass is the end-diastolic myocardial volume × 1.05 g/ml."
    if any(row.lv_cardiac_output_l_min for row in hearts):
        yield "Cardiac output is stroke volume × heart rate."
    if any(row.body_surface_area_m2 for row in hearts):
        yield "Values were indexed to body surface area by Mosteller's formula [@mosteller]."
    if any(row.ed_thickness_mm for row in tables.segments):
        yield (
            "Wall thickness was measured along 180 rays from the centre of the cavity in each "
            "short-axis section, and averaged in the 16 segments of the American Heart "
            "Association [@aha]."
        )
    if tables.thickness:
        yield "Layer thickness was measured along each A-scan, with no correction for tilt."
    if tables.etdrs:
        yield "It was averaged in the nine ETDRS sectors, within circles of 1, 3 and 6 mm [@etdrs]."
    if tables.lesions:
        yield (
            "A lesion is a set of voxels that touch by a face, an edge or a corner; its longest "
            "diameter is the greatest distance between two points of its surface."
        )
    codes = [{finding.code for finding in case.findings} for case in tables.cases]
    if assumed := sum("assumed_spacing" in own for own in codes):
        yield f"{_were(assumed, 'scan')} segmented at an assumed pixel size."
    if any("Means of" in row.note for row in tables.visits):
        yield "Repeated scans of one visit, condition and place were averaged."


def _agreement(tables: Tables) -> Iterator[str]:
    if tables.readers:
        count = max(row.count for row in tables.readers)
        yield (
            f"{_were(count, 'scan')} read a second time, starting from the predictions and blind "
            "to the first reading."
        )
    others = ["the true masks"] * bool(tables.agreement) + ["the second reading"] * bool(
        tables.readers
    )
    if others:
        yield (
            f"Agreement with {_listed(others)} is given as the bias and 95% limits of agreement "
            "[@bland-altman], and as ICC(2,1) [@icc]."
        )
