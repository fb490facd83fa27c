"""Models as their makers' own exporters write them, each with samples.

They need what networks.py needs, and optimum-onnx. That pins another transformers, so
OPTIMUM_PYTHON may name an interpreter of its own.
"""

from __future__ import annotations

import dataclasses
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
import onnx
import scenes

CACHE = networks.CACHE.with_name("makers")
SAMPLES, TOKENS = 3, 32
Stacks = dict[str, np.ndarray]
_LINES = (
    "The ferry left an hour late, and nobody on board seemed to mind, for the sea was calm and the"
    " galley had just begun to serve soup, bread and a very good apple cake with cream.",
    "A dull film, far too long, in which fine actors wait for a plot that never comes, while the"
    " music tells us again and again what we ought to feel about each one of them.",
    "Water boils at a lower temperature on a mountain, because the air presses on it less, and so"
    " rice takes longer to cook there than it does in a kitchen down by the sea.",
)


@dataclasses.dataclass(frozen=True)
class Export:
    maker: str
    weights: str
    write: Callable[[Path], Stacks]
    options: dict[str, int] = dataclasses.field(default_factory=dict)  # of the one call
    rows: str = ""  # whose layout its detections have, if it is a detector


def _pictures(size: int) -> np.ndarray:
    return networks.pictures(size)[:SAMPLES]


def _trained_yolo(name: str) -> Any:
    """That for angles shares the weights of the plain detector."""
    import torch
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel, PoseModel, SegmentationModel

    def loss(batch: list[scenes.Scene]) -> Any:
        images, boxes, labels = (torch.from_numpy(np.array(part)) for part in zip(*batch))
        low, high = (boxes.flatten(0, 1) / images.size(-1)).split(2, 1)
        owners = torch.arange(len(batch)).repeat_interleave(labels.size(1))
        pixel = torch.tensor([*images.shape[2:], 1])
        wanted = {
            "cls": labels.reshape(-1, 1),
            "bboxes": torch.cat([(low + high) / 2, high - low], 1),
            "masks": torch.from_numpy(np.concatenate([s.masks[:, ::4, ::4] for s in batch])),
            "keypoints": torch.from_numpy(np.concatenate([s.keypoints for s in batch])) / pixel,
        }
        return network.loss(wanted | {"img": images, "batch_idx": owners})[0].sum()

    if not (kept := CACHE / f"{name}.weights").exists():
        kinds = {"seg": SegmentationModel, "pose": PoseModel}
        kind = kinds.get(name.partition("-")[2], DetectionModel)
        network: Any = kind(f"{name}.yaml", verbose=False).train()
        network.args = get_cfg(overrides={"overlap_mask": False})
        scenes.train(network.parameters(), loss, 128, steps=500, batch=4, rate=3e-3)
        torch.save(network.state_dict(), kept)
    return torch.load(kept)


def by_ultralytics(name: str, size: int, nms: bool, path: Path) -> Stacks:
    os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
    from ultralytics import YOLO

    model, images = YOLO(f"{name}.yaml"), scenes.images(size, 8)[:, None]
    network: Any = model.model
    if model.task != "classify":
        trained = name.removesuffix("-obb")
        network.load_state_dict(_trained_yolo(trained), strict=False)
    for level in network.model[-1].cv4 if model.task == "obb" else ():
        level[-1].weight *= 0.1
        level[-1].bias.fill_(-np.log(3))  # angles near 0, as the scenes' boxes have
    _settle(network, images)
    fewer = {"max_det": 100} if model.task == "obb" else {}  # it compares 5 times as many pairwise
    network.pt_path = str(path.with_suffix(".pt"))  # the exporter writes beside it
    Path(model.export(format="onnx", imgsz=size, nms=nms, **fewer)).replace(path)
    return {"images": images[:SAMPLES]}


def _settle(network: Any, images: np.ndarray) -> None:
    """Seeded weights give nothing but zeros unless their norms have seen data."""
    import torch

    for part in network.eval().modules():
        if isinstance(part, torch.nn.BatchNorm2d) and not part.num_batches_tracked:
            part.train().momentum = None
            part.bias.fill_(0.5)
    network(torch.from_numpy(images[:8, 0]))
    network.eval()


def by_optimum(
    name: str, task: str, part: str, samples: Callable[[str, Path], Stacks], path: Path
) -> Stacks:
    python = os.environ.get("OPTIMUM_PYTHON", sys.executable)
    command = [python, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
    subprocess.run([*command, "--model", name, "--task", task, path.parent], check=True)
    stacks = samples(name, path.parent)
    onnx.save(model := onnx.load(path.with_name(f"{part}.onnx")), path)
    return {info.name: stacks[info.name] for info in model.graph.input}


def _photos(size: int) -> Callable[[str, Path], Stacks]:
    mask = np.ones((SAMPLES, 1, 64, 64), np.int64)
    return lambda *_: {"pixel_values": _pictures(size), "pixel_mask": mask}


def _sentences(name: str, _folder: Path) -> Stacks:
    import transformers

    split = transformers.AutoTokenizer.from_pretrained(name)
    split.pad_token = split.pad_token or split.eos_token
    lines = [" ".join(line.split()[: 18 + 6 * index]) for index, line in enumerate(_LINES)]
    coded = dict(split(lines, padding="max_length", truncation=True, max_length=TOKENS))
    coded["position_ids"] = [range(TOKENS)] * SAMPLES
    coded.setdefault("token_type_ids", np.zeros((SAMPLES, TOKENS)))
    return {key: np.array(rows, np.int64)[:, None] for key, rows in coded.items()}


def _speech(name: str, folder: Path) -> Stacks:
    import onnxruntime
    import transformers

    features = transformers.AutoFeatureExtractor.from_pretrained(name)
    waves = list(networks.voices(160_000)[:SAMPLES])
    spectra = np.array(features(waves, sampling_rate=16000).input_features, np.float32)[:, None]
    encoder = onnxruntime.InferenceSession(folder / "encoder_model.onnx")
    states = np.array([encoder.run(None, {"input_features": x})[0] for x in spectra])
    tokens = _sentences(name, folder)["input_ids"][..., :16]
    return {"input_features": spectra, "encoder_hidden_states": states, "input_ids": tokens}


def by_timm(name: str, path: Path) -> Stacks:
    import timm
    from timm.utils.onnx import onnx_export

    model = timm.create_model(name, pretrained=True, exportable=True)
    onnx_export(model, str(path), batch_size=1, input_size=(3, 224, 224))
    return {"input0": _pictures(224)}


def _train_detector(model: Any, size: int, steps: int, rate: float) -> None:
    import torch

    def target(scene: scenes.Scene) -> dict[str, Any]:
        parts = "boxes", "labels", "masks", "keypoints"
        return {part: torch.from_numpy(getattr(scene, part)) for part in parts}

    def loss(batch: list[scenes.Scene]) -> Any:
        images = [torch.from_numpy(scene.image) for scene in batch]
        return sum(model(images, list(map(target, batch))).values())

    weights = [weight for weight in model.parameters() if weight.requires_grad]
    scenes.train(weights, loss, size, steps, batch=2, rate=rate)


def by_torchvision(name: str, size: int, settings: dict[str, Any], path: Path) -> Stacks:
    import timm
    import torch
    import torchvision

    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **settings)
    images, detects = scenes.images(size, 8)[:, None], "detection" in type(model).__module__
    if "keypoint" in name:  # a narrow head, for the usual one trains too slowly
        parts = torchvision.models.detection.keypoint_rcnn
        model.roi_heads.keypoint_head = parts.KeypointRCNNHeads(256, [64] * 8)
        model.roi_heads.keypoint_predictor = parts.KeypointRCNNPredictor(64, 17)
    if "resnet50" in name:
        published = timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict()
        model.train().backbone.body.eval().requires_grad_(False).load_state_dict(published, False)
        _train_detector(model, size, 300 if "keypoint" in name else 80, 5e-4)
    elif detects:
        _train_detector(model.train(), size, 300, 1e-3 if "rcnn" in name else 5e-3)
    else:
        _settle(model, images)
    first = torch.from_numpy(images[0])
    given, found = ([first[0]], model.eval()(first)[0]) if detects else (first, model(first))
    names = {"input_names": ["image"], "output_names": list(found)}
    torch.onnx.export(model, (given,), path, opset_version=11, dynamo=False, **names)
    return {"image": images[:SAMPLES, 0] if detects else images[:SAMPLES]}


def _yolo(name: str, size: int = 320, nms: bool = True, rows: str = "ultralytics") -> Export:
    options = {"max_candidates": 256} if nms and "obb" not in name else {}
    write = partial(by_ultralytics, name, size, nms)
    return Export("Ultralytics", "trained here" if rows else "seeded", write, options, rows)


def _hub(name: str, task: str, samples: Any = _sentences, part: str = "model") -> Export:
    return Export("optimum", "published", partial(by_optimum, name, task, part, samples))


def _timm(name: str) -> Export:
    return Export("timm", "published", partial(by_timm, name))


def _detector(name: str, size: int, rows: int) -> Export:
    settings: dict[str, Any] = {"score_thresh": 0.25, "detections_per_img": rows}
    if "rcnn" in name:
        settings = {f"box_{key}": value for key, value in settings.items()}
        settings |= {"min_size": size, "max_size": size, "num_classes": 91}
        settings |= {"rpn_pre_nms_top_n_test": 100, "rpn_post_nms_top_n_test": 50}
        settings |= {"box_batch_size_per_image": 24, "rpn_pre_nms_top_n_train": 200}
    write = partial(by_torchvision, name, size, settings)
    options = {"max_detections": rows, "max_candidates": 512}
    return Export("torchvision", "trained here", write, options, "torchvision")


_SPEECH = "openai/whisper-tiny", "automatic-speech-recognition", _speech
EXPORTS = {
    "yolov8n": _yolo("yolov8n", 640),
    "yolo11n": _yolo("yolo11n"),
    "yolo11n-seg": _yolo("yolo11n-seg"),
    "yolo11n-pose": _yolo("yolo11n-pose", rows="pose"),
    "yolo11n-obb": _yolo("yolo11n-obb", rows="rotated"),
    "yolo26n": _yolo("yolo26n", nms=False),
    "yolo11n-cls": _yolo("yolo11n-cls", 224, nms=False, rows=""),
    "detr": _hub("facebook/detr-resnet-50", "object-detection", _photos(256)),
    "dinov2-small": _hub("facebook/dinov2-small", "feature-extraction", _photos(224)),
    "whisper-encoder": _hub(*_SPEECH, "encoder_model"),
    "whisper-decoder": _hub(*_SPEECH, "decoder_model"),
    "minilm": _hub("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction"),
    "distilbert-squad": _hub(
        "distilbert/distilbert-base-cased-distilled-squad", "question-answering"
    ),
    "t5-encoder": _hub("google-t5/t5-small", "text2text-generation", part="encoder_model"),
    "distilgpt2": _hub("distilbert/distilgpt2", "text-generation"),
    "lraspp": Export(
        "torchvision", "seeded", partial(by_torchvision, "lraspp_mobilenet_v3_large", 224, {})
    ),
    "ssdlite": _detector("ssdlite320_mobilenet_v3_large", 320, 30),
    "faster-rcnn": _detector("fasterrcnn_mobilenet_v3_large_320_fpn", 256, 30),
    "mask-rcnn": _detector("maskrcnn_resnet50_fpn", 192, 12),
    "keypoint-rcnn": _detector("keypointrcnn_resnet50_fpn", 128, 5),
    "resnet18": _timm("resnet18.a1_in1k"),
    "mobilenet-v3": _timm("mobilenetv3_large_100.ra_in1k"),
    "efficientnet-b0": _timm("efficientnet_b0.ra_in1k"),
    "convnext-tiny": _timm("convnext_tiny.fb_in1k"),
    "swin-tiny": _timm("swin_tiny_patch4_window7_224.ms_in1k"),
}


def exported(name: str) -> tuple[Path, list[Stacks]]:
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        import torch

        torch.manual_seed(0)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            np.savez(
                path.with_suffix(".npz"), **EXPORTS[name].write(draft := Path(folder, "m.onnx"))
            )
            onnx.save(onnx.load(draft), path)
    stacks = dict(np.load(path.with_suffix(".npz")))
    return path, [{key: stack[i] for key, stack in stacks.items()} for i in range(SAMPLES)]
