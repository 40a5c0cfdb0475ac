"""Outlines from a box and clicks, by SAM 2.1. Ravi et al., "SAM 2: Segment Anything in Images and
Videos", 2024.

The network sees only a square crop around the box, at half of its usual size. That makes it quick
on a CPU, and shows a small organ as large as the objects that it was trained on.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lamina.core.errors import LaminaError

if TYPE_CHECKING:
    from torch import Tensor

REPOSITORY = "facebook/sam2.1-hiera-tiny"
WEIGHTS_MB = 156
WEIGHTS_VARIABLE = "LAMINA_SAM_WEIGHTS"
_FILES = ("config.json", "model.safetensors")

_SIDE = 512  # of the network's input
_CROP_OVER_BOX = 2.5
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SLACK = 0.04  # of a box's side: what readers leave around a structure, and SAM does not expect
_ELLIPSE_LOGITS, _ELLIPSE_RADIUS = 1.5, 0.92  # the prior at the box's centre, and where it is 0
_CLICK_REACH, _CLICK_CONTRAST = 0.25, 0.15  # of half a box, and of the window
_AIR_HU, _TISSUE_MARGIN_HU = -500, 200

Box = tuple[int, int, int, int]  # first row, first column, and the row and column past the last
Spacing = tuple[float, float]  # between rows, and between columns


class Click(NamedTuple):
    """A pixel that the reader marks as inside or outside the structure."""

    row: int
    column: int
    inside: bool = True


@dataclass(frozen=True)
class EncodedBox:
    """What the image encoder made of the crop around a box. Any number of clicks can reuse it."""

    shape: tuple[int, int]
    box: Box
    crop: tuple[slice, slice]
    pixels: np.ndarray  # of the crop, in grey from 0 to 1
    embeddings: "list[Tensor]"


def weights_folder(folder: str | Path | None = None) -> Path | None:
    """Where SAM's weights are on this machine, or None. It never uses the network.

    Args:
        folder: The folder that holds them. By default, the one that the environment variable
            LAMINA_SAM_WEIGHTS names, or else Hugging Face's cache.
    """
    if folder := folder or os.environ.get(WEIGHTS_VARIABLE):
        if missing := [name for name in _FILES if not Path(folder, name).is_file()]:
            raise LaminaError(
                f"{folder} has no {' or '.join(missing)}. Copy {' and '.join(_FILES)} into it "
                f"from {REPOSITORY} on Hugging Face."
            )
        return Path(folder)
    from huggingface_hub import try_to_load_from_cache

    cached = [try_to_load_from_cache(REPOSITORY, name) for name in _FILES]
    return Path(str(cached[0])).parent if all(isinstance(file, str) for file in cached) else None


def download_weights() -> Path:
    """Download SAM's weights into Hugging Face's cache, and return their folder."""
    from huggingface_hub import hf_hub_download

    try:
        files = [hf_hub_download(REPOSITORY, name) for name in _FILES]
        return Path(files[0]).parent
    except Exception as error:  # The hub's HTTP client, and so its errors, vary with its version.
        raise LaminaError(
            f"{REPOSITORY} could not be downloaded from Hugging Face ({type(error).__name__}). "
            f"Copy its {' and '.join(_FILES)} into a folder, and name that in the environment "
            f"variable {WEIGHTS_VARIABLE}."
        ) from None


class BoxSegmenter:
    """SAM 2.1 on the CPU. `encode` is the slow half, and `segment` the quick one.

    Args:
        folder: Holds the network's config.json and model.safetensors.
    """

    def __init__(self, folder: Path) -> None:
        import torch
        from safetensors import SafetensorError
        from safetensors.torch import load_file
        from transformers import Sam2Config, Sam2Model

        from lamina.runtime.hardware import Hardware

        self._hardware = Hardware.choose("cpu")
        try:
            stored = json.loads((folder / _FILES[0]).read_bytes())
            parts = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
            vision, prompts, decoder = (stored[part] for part in parts)
            vision["backbone_feature_sizes"] = [[_SIDE // stride] * 2 for stride in (4, 8, 16)]
            prompts["image_size"] = _SIDE
            config = Sam2Config(
                vision_config=vision, prompt_encoder_config=prompts, mask_decoder_config=decoder
            )
            with torch.device("meta"):
                self._network = Sam2Model(config).eval()
            # The file also holds the parts that track through a video, which are not needed.
            weights = load_file(folder / _FILES[1])
            needed = {name: weights[name] for name in self._network.state_dict()}
            self._network.load_state_dict(needed, assign=True)
        except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise LaminaError(
                f"{folder} does not hold SAM 2.1 ({type(error).__name__}: {error}). Copy its files "
                f"from {REPOSITORY} again."
            ) from None

    def encode(self, image: np.ndarray, box: Box, spacing: Spacing | None = None) -> EncodedBox:
        """Encode the surroundings of `box` in image[row, column], which may have three colours."""
        import torch
        from torch.nn import functional

        shape = image.shape[0], image.shape[1]
        box = clipped(box, shape)
        crop = _crop_around(box, shape, spacing or (1, 1))
        shown = np.atleast_3d(_windowed(image[crop], image[box[0] : box[2], box[1] : box[3]]))
        pixels = torch.from_numpy(shown).expand(-1, -1, 3).permute(2, 0, 1)[None]
        pixels = functional.interpolate(pixels, (_SIDE, _SIDE), mode="bicubic", antialias=True)
        mean, std = torch.tensor([_IMAGENET_MEAN, _IMAGENET_STD])[..., None, None]
        with torch.inference_mode(), self._hardware.autocast():
            embeddings = self._network.get_image_embeddings((pixels.clamp(0, 1) - mean) / std)
        embeddings = [each.float().contiguous() for each in embeddings]
        return EncodedBox(shape, box, crop, shown.mean(axis=2), embeddings)

    def segment(self, encoded: EncodedBox, clicks: Sequence[Click] = ()) -> np.ndarray:
        """The structure in the box, as booleans of the slice's shape, refined by any `clicks`."""
        low, high = np.reshape(encoded.box, (2, 2)).astype(float)
        slack = _SLACK * (high - low)
        low, high = low + slack, high - slack
        bounds = np.reshape(encoded.box, (2, 2))
        for click in clicks:  # a click beyond the box enlarges it
            if click.inside and not ((bounds[0] <= click[:2]) & (click[:2] < bounds[1])).all():
                low, high = np.minimum(low, click[:2] - slack), np.maximum(high, click[:2] + slack)
        bounds = np.stack([np.floor(low - slack + 1e-6), np.ceil(high + slack - 1e-6)])

        logits = self._logits(encoded, np.stack([low, high]), clicks)
        rows, columns = np.ogrid[encoded.crop]
        centre, half = bounds.mean(axis=0), (bounds[1] - bounds[0]) / 2
        down, across = (rows + 0.5 - centre[0]) / half[0], (columns + 0.5 - centre[1]) / half[1]
        # Where SAM is in doubt, the ellipse in the box decides.
        logits += _ELLIPSE_LOGITS * (1 - (down**2 + across**2) / _ELLIPSE_RADIUS**2)
        for click in clicks:
            near = ((rows - click.row) / half[0]) ** 2 + ((columns - click.column) / half[1]) ** 2
            logits += _correction(logits, encoded.pixels, near, click.inside)
        inside = (logits > 0) & (np.abs(down) < 1) & (np.abs(across) < 1)
        if not inside.any() and not clicks:
            inside = down**2 + across**2 < 1
        outline = np.zeros(encoded.shape, bool)
        outline[encoded.crop] = inside
        return outline

    def _logits(self, encoded: EncodedBox, box: np.ndarray, clicks: Sequence[Click]) -> np.ndarray:
        """SAM's logit for each pixel of the crop, given box[corner, (row, column)]."""
        import torch
        from torch.nn import functional

        origin = np.array([axis.start for axis in encoded.crop])
        size = [axis.stop - axis.start for axis in encoded.crop]

        def in_input(points: np.ndarray) -> "Tensor":
            """Points [point, (row, column)] as the network's (x, y)."""
            return torch.tensor((points - origin) * _SIDE / size - 0.5).float().flip(1)

        prompts = {"input_boxes": in_input(box).view(1, 1, 4)}
        if clicks:
            points = np.array([click[:2] for click in clicks]) + 0.5
            prompts["input_points"] = in_input(points).clamp(0, _SIDE - 1)[None, None]
            prompts["input_labels"] = torch.tensor([[[int(click.inside) for click in clicks]]])
        with torch.inference_mode():
            output = self._network(
                image_embeddings=encoded.embeddings, multimask_output=False, **prompts
            )
            logits = output.pred_masks[0]
            return functional.interpolate(logits, size, mode="bilinear", antialias=True)[
                0, 0
            ].numpy()


def clipped(box: Sequence[float], shape: tuple[int, int]) -> Box:
    """The part of `box` that lies on a slice of `shape`, in whole pixels."""
    if len(box) == 4 and np.isfinite(box).all():
        top, left, bottom, right = np.clip(np.round(box), 0, shape * 2).astype(int).tolist()
        if top < bottom and left < right:
            return top, left, bottom, right
    raise LaminaError(
        f"The box {tuple(box)} holds no pixel of a slice of {shape[0]} rows and {shape[1]} "
        "columns. Give its first row and column, then the row and column past its last."
    )


def _correction(
    logits: np.ndarray, pixels: np.ndarray, distances: np.ndarray, inside: bool
) -> np.ndarray | float:
    """What makes `logits` obey a click that SAM overruled, there and in like pixels around it.

    `distances` from the click are squared, in half sides of the box.
    """
    at, sign = np.unravel_index(distances.argmin(), distances.shape), 1 if inside else -1
    if sign * logits[at] > 0:
        return 0.0
    unlike = (pixels - pixels[at]) / _CLICK_CONTRAST
    reach = np.exp(-(distances / _CLICK_REACH**2 + unlike**2) / 2)
    return (sign * max(1.0, abs(logits[at])) - logits[at]) * reach


def _crop_around(box: Box, shape: tuple[int, int], spacing: Spacing) -> tuple[slice, slice]:
    """A square in millimetres, moved and cut so that it stays on the slice."""
    low, high = np.reshape(box, (2, 2))
    sides = np.minimum(_CROP_OVER_BOX * ((high - low) * spacing).max() / spacing, shape).round()
    starts = np.clip((low + high - sides) / 2, 0, shape - sides).round()
    rows, columns = (slice(int(a), int(a + n)) for a, n in zip(starts, sides, strict=True))
    return rows, columns


def _windowed(crop: np.ndarray, boxed: np.ndarray) -> np.ndarray:
    """Intensities from 0 to 1. In Hounsfield units, air and bone would leave soft tissue flat."""
    crop, boxed = (np.nan_to_num(each.astype(np.float32)) for each in (crop, boxed))
    low, high = np.percentile(crop, (0.5, 99.5))
    if low < _AIR_HU:
        darker, brighter = np.percentile(boxed, (25, 75))
        low, high = max(low, darker - _TISSUE_MARGIN_HU), min(high, brighter + _TISSUE_MARGIN_HU)
    return np.clip((crop - low) / (high - low or 1), 0, 1).astype(np.float32)
