"""For the converters' --quantization_overrides: version 0.6.1 of AIMET's encoding format."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.ir.quantisation import QuantParams
from decompose.targets.vendors import Encodings


def overrides(encodings: Encodings) -> dict[str, Any]:
    parts = {"activation_encodings": encodings.activations, "param_encodings": encodings.constants}
    tables = {key: {n: [_encoding(own)] for n, own in part.items()} for key, part in parts.items()}
    return {"qualcomm.json": {"version": "0.6.1"} | tables}


def _encoding(params: QuantParams | None) -> dict[str, Any]:
    if params is None:
        return {"dtype": "float", "bitwidth": 16}
    limits, (low, high) = np.iinfo(params.dtype), params.range
    return {
        "dtype": "int",
        "bitwidth": limits.bits,
        "is_symmetric": str(params.dtype == np.int16 and not params.zero),
        "min": low,
        "max": high,
        "offset": limits.min - params.zero,  # a value is (its unsigned code + offset) * scale
        "scale": params.step,
    }
