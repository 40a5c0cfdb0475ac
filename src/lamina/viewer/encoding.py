"""Arrays as text for the page, where `decode` in assets/scripts/decode.js reads them.

Each value becomes a 16-bit code. Neighbours are alike, so the codes are stored as differences,
zigzagged to keep small negative ones small, low bytes before high, and deflated. Pictures would be
smaller, but browsers give a script only 8 bits of them, and some add noise to what it reads.
"""

import base64
import zlib
from typing import Any

import numpy as np

Encoded = dict[str, Any]
_MISSING = 0xFFFF


def encode(values: np.ndarray) -> Encoded:
    """Whole numbers that span less than 65,535 stay exact, and NaN stays NaN."""
    flat = values.ravel().astype(np.float64)
    missing = ~np.isfinite(flat)
    known = flat[~missing] if missing.any() else flat
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    whole = values.dtype.kind in "iub" or bool((known == np.rint(known)).all())
    step = 1.0 if whole and high - low < _MISSING else (high - low) / (_MISSING - 1) or 1.0
    codes = np.where(missing, _MISSING, np.rint((flat - low) / step))
    return {"data": _pack(codes), "offset": low, "step": step}


def encode_labels(labels: np.ndarray) -> Encoded:
    """Label values stay exact however far apart they are. `table` lists those present."""
    flat = labels.ravel()
    table = np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]])
    return {"data": _pack(np.searchsorted(table, flat)), "table": table.tolist()}


def _pack(codes: np.ndarray) -> str:
    steps = np.diff(codes.astype(np.uint16), prepend=np.uint16(0)).view(np.int16)
    zigzag = ((steps << 1) ^ (steps >> 15)).astype("<u2")
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    packed = packer.compress(zigzag.view(np.uint8).reshape(-1, 2).T.tobytes()) + packer.flush()
    return base64.b64encode(packed).decode()
