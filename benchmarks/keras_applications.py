"""Rewrite one model of each family in keras.applications, and compare it with Keras's own result.

    python benchmarks/keras_applications.py [--target T] [NAME ...]

Nothing is downloaded. The weights are random, and are adjusted so that every layer counts.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow.compat.v1 as tf

import decompose

MODELS = """ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionResNetV2 InceptionV3
    MobileNet MobileNetV2 MobileNetV3Small NASNetMobile ResNet50 ResNet50V2 VGG16 VGG19
    Xception""".split()  # noqa: SIM905
SIZE, LIMIT = 96, 1e-4


def built(name: str, images: np.ndarray) -> Any:
    """As initialised, a deep network's signal fades, and ConvNeXt scales its blocks by 1e-6."""
    make = getattr(keras.applications, name)
    model = make(weights=None, input_shape=images.shape[1:], classes=10, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(np.ones(layer.beta.shape))  # at 0, each layer magnifies rounding
        elif type(layer).__name__ == "LayerScale":
            layer.gamma.assign(np.full(layer.gamma.shape, 0.5))
    model(images, training=True)
    return model


def measure(name: str, target: str) -> tuple[int, float]:
    """The number of nodes, and the largest difference as a share of the logits' peak."""
    keras.utils.set_random_seed(0)
    images = np.random.default_rng(0).random((4, SIZE, SIZE, 3), np.float32) * 255
    model, image = built(name, images), images[:1]
    feeds = {f"{model.layers[0].name}:0": image}
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.keras")
        shapes = dict.fromkeys(feeds, image.shape)
        fitted = decompose.rewrite(path, target, shapes=shapes, inputs=feeds)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(fitted, name="")
        got = session.run("output_0:0", feeds)
    want = np.asarray(model(image, training=False))
    return len(fitted.node), float(abs(got - want).max() / abs(want).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--target", default="atlas500")
    arguments, failed = parser.parse_args(), 0
    for name in arguments.names:
        try:
            nodes, error = measure(name, arguments.target)
            print(f"{name}: {nodes:,} nodes, error {error:.0e}", flush=True)
            failed += not error <= LIMIT
        except decompose.DecomposeError as refusal:
            print(f"{name}: {refusal}", flush=True)
            failed += 1
        keras.backend.clear_session()
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
