"""The makers' own exports: one call for each target, and then a run on its toolchain.

python benchmarks/sweep.py [NAME ...] [--on htp|rknn] [--again]

It measures the rows that docs/figures/sweep.json lacks, or those named, and prints the table. It
needs onnxruntime-qnn, RKNN_PYTHON, and what makers.py needs.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import logging
import subprocess
import time
import warnings
from pathlib import Path
from typing import Any

import makers
import numpy as np
import onnx
import onnxruntime
import tables

import decompose
from decompose.runtime.child import Refused
from decompose.runtime.toolchain import Toolchain
from decompose.verify.accuracy import distance

RESULTS = Path(__file__).parents[1] / "docs" / "figures" / "sweep.json"
TARGETS = {"htp": "snpe", "rknn": "rknn"}
_SECONDS = 240
_MOST_ERROR, _LEAST_FOUND, _NEAR, _CONFIDENT = 0.05, 0.9, 0.05, 0.25
METHOD = (
    "One call with two samples, then a third sample on the toolchain, against the original in"
    " onnxruntime. The error is the root mean square, as a share of the worst output's own, or"
    " for keypoints of their box's size. A box"
    f" is found if one of its class lies within {_NEAR:.0%} of its size. Right means an error of at"
    f" most {_MOST_ERROR:.0%}, and that the boxes found are {_LEAST_FOUND:.0%} both of the"
    " original's and of the toolchain's"
)
Outputs = dict[str, np.ndarray]


def _detections(outputs: Outputs, layout: str) -> tuple[Outputs, Outputs]:
    """What has a row for each detection, with its boxes and labels, and then the other outputs."""
    if layout == "torchvision":
        count = outputs.pop("num_detections", np.array(len(outputs["boxes"]))).item()
        return {name: array[: int(count)] for name, array in outputs.items()}, {}
    rows = outputs.pop("output0")[0]
    rows = rows[rows[:, 4] > _CONFIDENT]
    boxes, more = rows[:, :4], rows[:, 6:]
    if layout == "rotated":  # an angle has no scale of its own: it counts by where it points
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        more = np.hstack([np.cos(more), np.sin(more)])
    return {
        "boxes": boxes,
        "scores": rows[:, 4],
        "labels": rows[:, 5].round(),
        "keypoints" if layout == "pose" else "more": more,
    }, outputs


def _pairs(want: Outputs, got: Outputs) -> dict[int, int]:
    """Each of the original's boxes with the nearest of the toolchain's, which serves only once."""
    sizes = (want["boxes"][:, 2:] - want["boxes"][:, :2]).max(1)
    gaps = abs(want["boxes"][:, None] - got["boxes"]).max(2) / sizes[:, None]
    gaps[want["labels"][:, None] != got["labels"]] = np.inf
    pairs: dict[int, int] = {}
    for one, other in sorted(np.argwhere(gaps <= _NEAR).tolist(), key=lambda at: gaps[tuple(at)]):
        if one not in pairs and other not in pairs.values():
            pairs[one] = other
    return pairs


def compared(want: Outputs, got: Outputs, layout: str) -> dict[str, Any]:
    want, got, found = dict(want), dict(got), dict[str, Any]()
    right = bool(got.pop("is_exact", True))
    if layout:
        (ours, want), (theirs, got) = _detections(want, layout), _detections(got, layout)
        pairs = _pairs(ours, theirs)
        found = {"found": len(pairs), "boxes": len(ours["boxes"]), "given": len(theirs["boxes"])}
        right &= len(pairs) >= _LEAST_FOUND * max(found["boxes"], found["given"], 1)
        want |= {name: rows[list(pairs)] for name, rows in ours.items()}
        got |= {name: rows[list(pairs.values())] for name, rows in theirs.items()}
    errors = []
    if "keypoints" in want and len(want["boxes"]):
        sizes = (want["boxes"][:, 2:] - want["boxes"][:, :2]).max(1)
        one, other = (own["keypoints"].reshape(len(sizes), -1, 3) for own in (want, got))
        gaps = np.linalg.norm((one - other)[..., :2], axis=2) / sizes[:, None]
        errors.append(float(np.sqrt(np.mean(gaps**2))))
        want["keypoints"], got["keypoints"] = one[..., 2], other[..., 2]
    error = max([*errors, *(distance(want[name], got[name]).share for name in want)])
    return found | {"error": min(error, 1e9), "right": right and error <= _MOST_ERROR}


def _on_toolchain(path: Path, feeds: Outputs, toolchain: Toolchain) -> tuple[Outputs, float]:
    """Kept by the model's digest, for a build takes longer than a rewrite. Raises Refused."""
    digest = hashlib.sha256(path.read_bytes() + toolchain.version.encode()).hexdigest()[:16]
    model, kept = onnx.load(path), path.with_suffix(f".{digest}.npz")
    if not kept.exists():
        start = time.perf_counter()
        results = toolchain.run(model, feeds) or ()
        np.savez(kept, np.array(time.perf_counter() - start), *results)
    seconds, *results = np.load(kept).values()
    return {
        info.name: result.reshape([size.dim_value for size in info.type.tensor_type.shape.dim])
        for info, result in zip(model.graph.output, results, strict=True)
    }, float(seconds)


def measured(name: str, toolchain: Toolchain) -> dict[str, Any]:
    export, (path, (unseen, *samples)) = makers.EXPORTS[name], makers.exported(name)
    options: dict[str, Any] = {"shapes": {key: x.shape for key, x in unseen.items()}}
    options |= export.options | {"inputs": samples}
    fitted, start = path.with_suffix(f".{toolchain.name}.onnx"), time.perf_counter()
    try:
        model = decompose.rewrite(path, TARGETS[toolchain.name], output=fitted, **options)
    except decompose.DecomposeError as error:
        print(error)
        return {"right": False, "failure": "refused by decompose", "why": str(error)[:400]}
    found = {"nodes": len(model.graph.node), "rewrite_seconds": round(time.perf_counter() - start)}
    try:
        got, seconds = _on_toolchain(fitted, unseen, toolchain)
    except Refused as error:
        return found | {
            "right": False,
            "failure": "fails in the toolchain",
            "why": str(error)[:400],
        }
    original = onnxruntime.InferenceSession(path)
    want = dict(zip([info.name for info in original.get_outputs()], original.run(None, unseen)))
    return found | {"toolchain_seconds": round(seconds)} | compared(want, got, export.rows)


def _commit() -> str:
    command = ["git", "-C", str(RESULTS.parent), "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(makers.EXPORTS))
    parser.add_argument("--on", choices=TARGETS, help="only this toolchain")
    parser.add_argument("--again", action="store_true", help="measure every row")
    arguments, commit = parser.parse_args(), _commit()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {"rows": []}
    earlier = {row["name"]: row for row in stored["rows"]}
    rows = {
        name: earlier.get(name, {})
        | {"name": name, "maker": own.maker, "weights": own.weights, "options": own.options}
        for name, own in makers.EXPORTS.items()
    }
    stored |= {"method": METHOD, "rows": list(rows.values())}
    for on in [arguments.on] if arguments.on else TARGETS:
        lacking = [name for name, row in rows.items() if arguments.again or on not in row]
        with Toolchain(on, timeout=_SECONDS) as toolchain:
            for name in arguments.names or lacking:
                rows[name][on] = measured(name, toolchain) | {"commit": commit}
                stored[on] = toolchain.version
                print(name, on, rows[name][on], flush=True)
                RESULTS.write_text(json.dumps(stored) + "\n")
    print(tables.sweep_table(stored["rows"]))


if __name__ == "__main__":
    main()
