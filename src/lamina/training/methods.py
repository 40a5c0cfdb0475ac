"""`methods.md`: what a finished run did, as a paragraph for a paper, with what to cite."""

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from lamina.core.display import counted
from lamina.datasets import Dataset
from lamina.model.file import build_network
from lamina.model.info import ModelInfo
from lamina.networks import NetworkChoice, entry_of, is_own
from lamina.networks.base import Network
from lamina.networks.methods_text import PAPERS
from lamina.training.plan import Plan, Recipe
from lamina.training.result import learned_nothing

METHODS_FILE = "methods.md"

_OPTIMISERS = {
    "muon": "Muon [muon] for weight matrices and AdamW [adamw] for the rest",
    "adamw": "AdamW [adamw]",
    "adam": "Adam [adam]",
}
_SCHEDULES = {
    "cosine": "with cosine decay",
    "constant": "held constant",
    "halving": "halved in steps",
}
_NORMALISATIONS = {
    "z-score": "standardised in each scan",
    "range": "scaled to each scan's range",
    "window": "clipped to a fixed window",
}
_AUGMENTATIONS = {
    **dict.fromkeys(("flip_across", "flip_down", "flip_between"), "mirroring"),
    "turn_and_flip": "quarter turns with mirroring",
    "zoom": "scaling",
    "stretch": "stretching",
    "elastic_px": "elastic deformation",
    "resolution": "lowered resolution",
    "shadows": "vessel shadows",
    "other_contrast": "changes of each tissue's brightness",
}
_REMINDER = (
    "Lamina wrote this from the run's plan; plan.json has every setting. Add where the scans came "
    "from and who drew the masks, and cite any public data."
)


def methods(
    plan: Plan,
    info: ModelInfo,
    dataset: Dataset,
    steps: Sequence[int],
    interval: tuple[float, float] | None = None,
    network: NetworkChoice | None = None,
) -> str:
    """The text of `methods.md`.

    Args:
        plan: The run's; with folds, the first one's.
        info: The finished model's.
        dataset: What it was trained on.
        steps: How many the run made, or each fold.
        interval: That of the mean Dice, if it has one.
        network: The user's own class, if the plan names one.
    """
    origin, folds = info.provenance, len(steps)
    built, images = network_to_count(plan, network)
    with torch.no_grad():
        outputs = len(built(images))
    sentences = [
        f"We segmented {_listed(info.description.structures.values())} with Lamina "
        f"{origin['lamina']} on PyTorch {origin['torch'].partition('+')[0]}.",
        _data(plan, dataset, folds),
        *_network(plan, info, sum(weight.numel() for weight in built.parameters())),
        *_training(plan, steps, outputs),
        *_self_training(plan, info, folds),
        *_result(plan, info, steps, interval),
    ]
    paragraph = " ".join(sentences)
    cited = list(dict.fromkeys(k for k in re.findall(r"\[([\w-]+)\]", paragraph) if k in PAPERS))
    for number, key in enumerate(cited, 1):
        paragraph = paragraph.replace(f"[{key}]", f"[{number}]")
    references = "\n".join(f"{number}. {PAPERS[key]}" for number, key in enumerate(cited, 1))
    return f"# Methods\n\n{paragraph}\n\n## References\n\n{references}\n\n*{_REMINDER}*\n"


def network_to_count(plan: Plan, network: NetworkChoice | None) -> tuple[Network, Tensor]:
    """The plan's network as it trains, and two patches for it, to count its size and its maps.

    Lamina's own networks are built on the meta device, where a call computes nothing.
    """
    with nullcontext() if is_own(plan.info.network.name) else torch.device("meta"):
        images = torch.zeros(2, plan.info.preprocessing.channels, *plan.patch_shape)
        return build_network(plan.info, network=network).requires_grad_(False), images


def _data(plan: Plan, dataset: Dataset, folds: int) -> str:
    def scans(*splits: str) -> str:
        cases = [case for case in dataset.cases if plan.cases.get(case.name) in splits]
        patients = len({case.patient for case in cases})
        return f"{counted(len(cases), 'labelled scan')} of {counted(patients, 'patient')}"

    if folds > 1:
        words = f"We used {folds}-fold cross-validation, by patient, on {scans('train', 'valid')}."
    elif "valid" in plan.cases.values():
        words = f"We trained on {scans('train')}, and held out {scans('valid')} for validation."
    else:
        words = f"We trained on {scans('train')}, and held none out."
    used = [case for case in dataset.cases if case.name in plan.cases]
    if predicted := sum(case.author != "person" for case in used):
        words += f" Of the training masks, {predicted} began as a model's predictions."
    if plan.info.description.ignore is not None or any(case.undrawn for case in used):
        words += " Where a mask was drawn in part, the scores count only what was drawn."
    return words


def _network(plan: Plan, info: ModelInfo, parameters: int) -> Iterable[str]:
    view, entry = info.preprocessing, entry_of(info.network.name)
    if view.size:
        grid = f"Slices were resized to {view.size} × {view.size} pixels"
    elif view.spacing_mm:
        grid = "Slices were resampled to {:.3g} × {:.3g} mm".format(*view.spacing_mm)
    else:
        grid = "Slices were resized by {:.3g} in height and {:.3g} in width".format(*view.scale)
    if view.between_mm:
        grid += f", {view.between_mm:.3g} mm apart"
    elif view.scale_between != 1:
        grid += f", their number was scaled by {view.scale_between:.3g}"
    flattened = ", each was flattened along the layers" * bool(view.band)
    yield f"{grid}{flattened}, and intensities were {_NORMALISATIONS[view.normalisation]}."
    # Whose weights a local file or a starting model holds is not known here.
    known = not (plan.request.init or "weights" in plan.recipe.network_options)
    account = entry.methods_text(
        {**entry.options, **info.network.options}, plan.request.pretrained and known
    )
    size = f"{round(parameters / 1e6, 1 if parameters > 1e6 else 3):g} million parameters"
    yield f"The network ({info.network.name}, {size}) was {account}."
    if plan.request.init:
        yield "It was fine-tuned from an earlier model."


def _training(plan: Plan, steps: Sequence[int], outputs: int) -> Iterable[str]:
    recipe = plan.recipe
    length = f"{min(steps):,}" + f" to {max(steps):,}" * (max(steps) > min(steps))
    yield (
        f"{'Each fold' if steps[1:] else 'It'} was trained for {length} steps ({plan.hardware}) on "
        f"batches of {recipe.batch} patches of size {' × '.join(map(str, plan.patch_shape))}, with "
        f"{_OPTIMISERS[recipe.optimiser]}, at a learning rate of {recipe.learning_rate:g} "
        f"{_SCHEDULES[recipe.schedule]}."
    )
    terms = {"Dice loss [dice]": recipe.dice_weight, "cross-entropy": 1 - recipe.dice_weight}
    weighted = [f"{term} (weight {weight:.3g})" for term, weight in terms.items() if weight]
    yield f"The loss was {_listed(weighted)}{_over_outputs(plan, outputs)}."
    if changes := _augmentations(recipe):
        yield f"Patches were augmented by random {_listed(changes)}."


def _self_training(plan: Plan, info: ModelInfo, folds: int) -> Iterable[str]:
    if "unlabelled_scans" in info.provenance:
        yield (
            f"In up to {counted(plan.recipe.rounds, 'round')} of self-training, an exponential "
            "moving average of the weights gave pseudo-labels where nobody had drawn and it was "
            "confident"
            f"{', with boxes pasted between scans' * bool(plan.recipe.paste)}."
        )
    if offered := info.provenance.get("unlabelled_scans"):
        yield (
            f"Of {counted(offered, 'unlabelled scan')}, {info.provenance['unlabelled_used']} "
            f"passed an automatic review and were used{' in the first fold' * (folds > 1)}."
        )


def _over_outputs(plan: Plan, outputs: int) -> str:
    if outputs == 1 or plan.recipe.subsets == "sum":
        return ""
    mixed = plan.recipe.subsets == "all"
    return f", over the network's {outputs} outputs" + " and their sums (MUTATION [merit])" * mixed


def _augmentations(recipe: Recipe) -> list[str]:
    settings = recipe.augmentation.model_dump(exclude_defaults=True)
    used = (key for key in settings if not key.endswith("_degrees"))
    return list(dict.fromkeys(_AUGMENTATIONS.get(key, key.replace("_", " ")) for key in used))


def _result(
    plan: Plan, info: ModelInfo, lengths: Sequence[int], interval: tuple[float, float] | None
) -> Iterable[str]:
    decoding, folds = info.decoding, len(lengths)
    steps = ["averaged over mirrored views"] * bool(decoding.flips)
    steps += ["constrained to keep the layers in order"] * (decoding.layers != "free")
    if biased := [info.description.name_of(label) for label in decoding.logit_bias]:
        steps.append(f"thresholded in favour of {_listed(biased)}")
    if cleaned := [info.description.name_of(label) for label in decoding.largest_only]:
        steps.append(f"reduced to the largest connected component of {_listed(cleaned)}")
    if specked := [info.description.name_of(label) for label in decoding.min_component_size]:
        steps.append(f"cleared of small components of {_listed(specked)}")
    if steps:
        yield f"Predictions{' of the first fold' * (folds > 1)} were {_listed(steps)}."
    if learned_nothing(info.validation, sum(lengths) // folds):
        yield "**The model learned nothing of use, so it has no score to report.**"
        return
    if not (validation := info.validation):
        yield "The model was not validated."
        return
    dice = f"{validation.dice:.3f}"
    dice += " (95% confidence interval {:.3f} to {:.3f})".format(*interval) if interval else ""
    if folds > 1:
        yield f"Each scan was scored by the fold that had not trained on it: mean Dice was {dice}."
        yield "New scans are segmented by the mean of all folds' logits."
    else:
        yield f"Mean Dice over {counted(validation.cases, 'validation scan')} was {dice}."
    if validation.partial:
        yield f"As {validation.partial} masks were mostly undrawn, it is not Dice of whole masks."
    if validation.kept:
        kept = "starting" if validation.kept == "starting" else "fine-tuned"
        yield (
            f"On the same {counted(validation.compared, 'scan')}, the starting model scored "
            f"{validation.starting:.3f} and the fine-tuned one {validation.tuned:.3f}; the {kept} "
            "weights were kept."
        )
    if plan.recipe.tune or plan.recipe.validations != 0:
        yield (
            "The same scans served to choose the weights or the post-processing, so this estimate "
            "may be optimistic."
        )


def _listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last
