"""Opening the metadata of older model files, ONNX exports and runs as today's `ModelInfo`."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 2
_DECODING_KEYS = {"favour": "logit_bias", "least_piece": "min_component_size"}  # until version 1


def upgraded(values: Mapping[str, Any]) -> dict[str, Any]:
    """Stored metadata in today's format. What is damaged is left for validation to refuse."""
    values = dict(values)
    if values.get("format_version") == 1:
        values["format_version"] = FORMAT_VERSION
    if isinstance(decoding := values.get("decoding"), Mapping):
        values["decoding"] = {_DECODING_KEYS.get(key, key): decoding[key] for key in decoding}
    return values
