"""Build float.onnx with RKNN-Toolkit2, in int8 but for the tensors that rknn.json keeps in float16.

    python rknn_hybrid.py dataset.txt model.rknn [CHIP]

The toolkit renames tensors as it optimises, by adding to their names or to their nodes'. So its
configuration is written first, and each name in it follows the longest of ours that it starts with.
"""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

# One that is in float already, such as an input, must not be named.
_TENSOR = re.compile(r"^    (\S.*):\n(?:        .*\n)*?        dtype: int", re.MULTILINE)


def build(folder: Path, dataset: Path, **config: Any) -> Any:
    """The toolkit with the built model. `config` is for its own config(), such as mean_values."""
    from rknn.api import RKNN

    folder, dataset, before = folder.resolve(), dataset.resolve(), os.getcwd()
    given = json.loads((folder / "rknn.json").read_text(encoding="utf-8"))
    toolkit = RKNN()
    toolkit.config(**config)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # the toolkit writes into the working folder
        try:
            _require(toolkit.load_onnx(str(folder / "float.onnx")))
            _require(toolkit.hybrid_quantization_step1(str(dataset)))
            settings = Path("float.quantization.cfg")
            settings.write_text(hybrid(settings.read_text("utf-8"), given), "utf-8")
            toolkit = RKNN()
            _require(toolkit.hybrid_quantization_step2("float.model", "float.data", settings.name))
        finally:
            os.chdir(before)
    return toolkit


def hybrid(settings: str, given: dict[str, Any]) -> str:
    """The toolkit's configuration with its custom_quantize_layers filled in."""
    wide = given["custom_quantize_layers"]
    ours = sorted([*wide, *given["int8"]], key=len, reverse=True)
    parameters = settings[settings.index("quantize_parameters:") :]
    names = [name.strip("'\"") for name in _TENSOR.findall(parameters)]
    chosen = [name for name in names if next(filter(name.startswith, ours), None) in wide]
    return f"custom_quantize_layers: {json.dumps(dict.fromkeys(chosen, 'float16'))}\n{parameters}"


def _require(status: int) -> None:
    if status:
        raise RuntimeError("the toolkit failed: its log above says why")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    chip = [*sys.argv[3:], "rk3588"][0]
    built = build(Path(__file__).parent, Path(sys.argv[1]), target_platform=chip)
    _require(built.export_rknn(sys.argv[2]))
