"""Published networks, exported as their users export them, each with samples.

They need torch, torchvision, timm, transformers, onnxscript, scikit-image and ultralytics. Weights
are the published ones, but for ShuffleNet and the YOLOs, whose are seeded.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

CACHE = Path.home() / ".cache" / "decompose-benchmarks" / "networks"
SAMPLES, TOKENS = 16, 64
Recipe = Callable[[], tuple[Any, dict[str, np.ndarray]]]  # a module, and stacks of samples


def pictures(size: int, unit: bool = False) -> np.ndarray:
    """Crops of the photographs that scikit-image ships."""
    from skimage import data, transform

    photos = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]
    random, crops = np.random.default_rng(0), []
    for photo in (photos[index % len(photos)] for index in range(SAMPLES)):
        side = int(min(photo.shape[:2]) * random.uniform(0.6, 1))
        top, left = (random.integers(extent - side + 1) for extent in photo.shape[:2])
        crops.append(transform.resize(photo[top : top + side, left : left + side], (size, size)))
    scaled = np.array(crops) if unit else (np.array(crops) - 0.45) / 0.225
    return np.float32(scaled).transpose(0, 3, 1, 2)[:, None]


def voices(length: int) -> np.ndarray:
    """Gliding harmonics in bursts, at 16 kHz, with a little noise."""
    random, time = np.random.default_rng(0), np.arange(length) / 16000
    waves = []
    for pitch, rate in random.uniform((90, 2), (260, 5), (SAMPLES, 2)):
        phase = 2 * np.pi * pitch * (time + 0.02 * np.sin(7 * time))
        tone = sum(random.uniform(0, 1 / k) * np.sin(k * phase) for k in range(1, 20))
        waves.append(tone * np.sin(np.pi * rate * time) ** 2 + random.normal(0, 0.02, length))
    return np.float32(waves) * 0.2


def _giving(module: Any, call: Callable[..., Any]) -> Any:
    import torch

    wrapper = type("Network", (torch.nn.Module,), {"forward": lambda _, *inputs: call(*inputs)})()
    wrapper.inner = module
    return wrapper


def _with_statistics(module: Any, images: np.ndarray) -> Any:
    """Seeded weights give nothing but zeros unless the norms have seen data."""
    import torch

    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = None
            part.bias.data.fill_(0.5)
    with torch.no_grad():
        module.train()(torch.from_numpy(images[:8, 0]))
    return module.eval()


def from_timm(name: str) -> Recipe:
    import timm

    return lambda: (timm.create_model(name, pretrained=True, exportable=True), {"x": pictures(224)})


def shufflenet() -> tuple[Any, dict[str, np.ndarray]]:
    import torchvision

    images = pictures(224)
    return _with_statistics(torchvision.models.shufflenet_v2_x1_0(), images), {"x": images}


def yolo(name: str) -> Recipe:
    def recipe() -> tuple[Any, dict[str, np.ndarray]]:
        os.environ["YOLO_OFFLINE"] = "1"
        from ultralytics.nn.tasks import DetectionModel

        images = pictures(640, unit=True)
        network = _with_statistics(DetectionModel(f"{name}.yaml", verbose=False), images)
        network = network.fuse(verbose=False)
        for part in network.modules():  # as Ultralytics' exporter sets them
            if hasattr(part, "export"):
                part.export, part.format = True, "onnx"
            if hasattr(part, "forward_split"):
                part.forward = part.forward_split
        return network, {"x": images}

    return recipe


def _pretrained(kind: str, name: str) -> Any:
    import torch
    import transformers

    given = {"attn_implementation": "eager", "dtype": torch.float32}
    return getattr(transformers, kind).from_pretrained(name, **given)


def vision(kind: str, name: str, size: int, outputs: int = 1) -> Recipe:
    def recipe() -> tuple[Any, dict[str, np.ndarray]]:
        network = _pretrained(kind, name)
        return _giving(network, lambda x: network(x)[:outputs]), {"x": pictures(size)}

    return recipe


def text(kind: str, name: str, masked: bool = True) -> Recipe:
    def recipe() -> tuple[Any, dict[str, np.ndarray]]:
        import transformers

        words = Path(__file__).with_name("sentences.txt").read_text("utf-8").split()
        lines = [" ".join(words[60 * i :][: 20 + i if masked else 99]) for i in range(SAMPLES)]
        split = transformers.AutoTokenizer.from_pretrained(name)
        padding = "max_length" if masked else False
        coded = split(lines, padding=padding, truncation=True, max_length=TOKENS)
        network, names = _pretrained(kind, name), ["input_ids", "attention_mask"][: 1 + masked]
        more = {} if masked else {"use_cache": False}
        module = _giving(network, lambda *given: network(**dict(zip(names, given)), **more)[0])
        return module, {key: np.int64(coded[key])[:, None] for key in names}

    return recipe


def whisper() -> tuple[Any, dict[str, np.ndarray]]:
    import transformers

    encoder = _pretrained("WhisperModel", name := "openai/whisper-tiny").encoder
    features = transformers.AutoFeatureExtractor.from_pretrained(name)
    spectra = features(list(voices(160_000)), sampling_rate=16000).input_features
    return _giving(encoder, lambda x: encoder(x)[0]), {"x": np.float32(spectra)[:, None]}


def wav2vec2() -> tuple[Any, dict[str, np.ndarray]]:
    network, waves = _pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"), voices(16000)
    return _giving(network, lambda x: network(x)[0]), {"x": (waves / waves.std())[:, None]}


def recipes() -> dict[str, tuple[Recipe, int, bool]]:
    """With the opset, and whether PyTorch's newer exporter writes it."""
    return {
        "resnet18": (from_timm("resnet18.a1_in1k"), 13, False),
        "resnet50": (from_timm("resnet50.a1_in1k"), 18, True),
        "mobilenet_v2": (from_timm("mobilenetv2_100.ra_in1k"), 13, False),
        "mobilenet_v3": (from_timm("mobilenetv3_large_100.ra_in1k"), 18, True),
        "efficientnet_b0": (from_timm("efficientnet_b0.ra_in1k"), 17, False),
        "shufflenet_v2": (shufflenet, 17, False),
        "convnext_tiny": (from_timm("convnext_tiny.fb_in1k"), 20, True),
        "swin_tiny": (from_timm("swin_tiny_patch4_window7_224.ms_in1k"), 17, False),
        "deit_tiny": (from_timm("deit_tiny_patch16_224.fb_in1k"), 14, False),
        "dinov2_small": (vision("AutoModel", "facebook/dinov2-small", 224), 18, True),
        "yolov8n": (yolo("yolov8n"), 17, False),
        "yolo11n": (yolo("yolo11n"), 18, True),
        "yolov5n": (yolo("yolov5n"), 13, False),
        "detr": (vision("DetrForObjectDetection", "facebook/detr-resnet-50", 320, 2), 17, False),
        "whisper_tiny": (whisper, 18, True),
        "wav2vec2": (wav2vec2, 17, False),
        "minilm": (text("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), 14, False),
        "distilbert": (text("AutoModel", "distilbert/distilbert-base-uncased"), 18, True),
        "t5_small": (text("T5EncoderModel", "google-t5/t5-small"), 17, False),
        "distilgpt2": (text("AutoModel", "distilbert/distilgpt2", masked=False), 18, True),
        "smollm2": (text("AutoModel", "HuggingFaceTB/SmolLM2-135M-Instruct", False), 18, True),
    }


def exported(name: str) -> tuple[Path, list[dict[str, np.ndarray]]]:
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        _export(name, path)
    stacks = dict(np.load(path.with_suffix(".npz")))
    return path, [{key: stack[i] for key, stack in stacks.items()} for i in range(SAMPLES)]


def _export(name: str, path: Path) -> None:
    import torch

    recipe, opset, dynamo = recipes()[name]
    torch.manual_seed(0)
    CACHE.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        module, stacks = recipe()
        given = tuple(torch.from_numpy(stack[0]).contiguous() for stack in stacks.values())
        options = {"input_names": list(stacks), "opset_version": opset, "external_data": False}
        draft = path.with_suffix(".part")
        torch.onnx.export(module.eval(), given, draft, dynamo=dynamo, verbose=False, **options)
    onnx.checker.check_model(draft)
    np.savez(path.with_suffix(".npz"), **stacks)
    draft.replace(path)


if __name__ == "__main__":
    for network in sys.argv[1:] or recipes():
        print(exported(network)[0], flush=True)
