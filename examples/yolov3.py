"""Build a frozen YOLOv3 with decoding and NMS, as TensorFlow 1.15 exported it. Needs TensorFlow.

    python examples/yolov3.py yolov3.pb
    decompose rewrite yolov3.pb --target atlas500 --max-detections 40 --inputs yolov3.npz -o fit.pb

The network is the whole of Darknet-53 with its three heads. Its weights are random, so its boxes
mean nothing, but the heads are biased to give some on the image that is saved beside it.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

ANCHORS = {
    32: [(116, 90), (156, 198), (373, 326)],
    16: [(30, 61), (62, 45), (59, 119)],
    8: [(10, 13), (16, 30), (33, 23)],
}
STAGES = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))  # channels, residual blocks


class Network:
    def __init__(self, classes: int, width: float) -> None:
        self.classes, self.width = classes, width
        self.random = np.random.default_rng(0)

    def normal(self, shape: list[int], mean: float, spread: float) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32) * np.float32(spread) + mean

    def convolve(self, x: tf.Tensor, channels: int, size: int, stride: int = 1) -> tf.Tensor:
        inputs = x.shape[-1]
        weights = self.normal([size, size, inputs, channels], 0, (size * size * inputs) ** -0.5)
        if stride > 1:
            x = tf.pad(x, [[0, 0], [1, 0], [1, 0], [0, 0]])
        return tf.nn.conv2d(x, weights, [1, stride, stride, 1], "VALID" if stride > 1 else "SAME")

    def layer(
        self, x: tf.Tensor, channels: int, size: int, stride: int = 1, gain: float = 1.4
    ) -> tf.Tensor:
        channels = max(2, round(channels * self.width))
        x = self.convolve(x, channels, size, stride)
        scale, offset, mean, variance = (self.normal([channels], m, 0.02) for m in (gain, 0, 0, 1))
        x = tf.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
        return tf.nn.leaky_relu(x, 0.1)

    def backbone(self, image: tf.Tensor) -> list[tf.Tensor]:
        x, stages = self.layer(image, 32, 3), []
        for channels, blocks in STAGES:
            x = self.layer(x, channels, 3, stride=2)
            for _ in range(blocks):
                x = x + self.layer(self.layer(x, channels // 2, 1), channels, 3, gain=0.3)
            stages.append(x)
        return stages[:1:-1]

    def heads(self, features: list[tf.Tensor]) -> list[tf.Tensor]:
        x, outputs = None, []
        for feature, channels in zip(features, (512, 256, 128)):
            if x is not None:
                size = feature.shape[1:3]
                x = self.layer(x, channels, 1)
                x = tf.image.resize_nearest_neighbor(x, size, half_pixel_centers=True)
            x = feature if x is None else tf.concat([x, feature], -1)
            for size in (1, 3, 1, 3, 1):
                x = self.layer(x, channels * (2 if size == 3 else 1), size)
            raw = self.convolve(self.layer(x, channels * 2, 3), 3 * (5 + self.classes), 1)
            outputs.append(raw)
        return outputs


def decode(raw: tf.Tensor, stride: int, classes: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Corners [boxes, 4] in pixels, and scores [boxes, classes]."""
    cells = tf.shape(raw)[1]
    raw = tf.reshape(raw, [-1, cells, cells, 3, 5 + classes])
    centre, size, objectness, logits = tf.split(raw, [2, 2, 1, classes], -1)
    grid = tf.stack(tf.meshgrid(tf.range(cells), tf.range(cells)), -1)[:, :, None]
    centre = (tf.sigmoid(centre) + tf.cast(grid, tf.float32)) * stride
    half = tf.exp(size) * np.float32(ANCHORS[stride]) / 2
    corners = tf.concat([centre - half, centre + half], -1)
    scores = tf.sigmoid(objectness) * tf.sigmoid(logits)
    return tf.reshape(corners, [-1, 4]), tf.reshape(scores, [-1, classes])


def build(
    size: int = 416, classes: int = 80, width: float = 1.0
) -> tuple[tf.GraphDef, dict[str, np.ndarray]]:
    """The graph, whose outputs are boxes, scores and labels, and an image to feed it."""
    network = Network(classes, width)
    feeds = {"image:0": network.random.random([1, size, size, 3], np.float32)}
    with tf.Graph().as_default() as graph, tf.Session() as session:
        image = tf.placeholder(tf.float32, [1, size, size, 3], "image")
        heads = network.heads(network.backbone(image * 2 - 1))
        decoded = []
        for head, seen, stride in zip(heads, session.run(heads, feeds), ANCHORS):
            # In place of training: logits of a set mean and spread, for boxes that overlap.
            gain = np.tile(np.float32([1, 1, 0.2, 0.2, 1, *[1] * classes]), 3)
            gain /= seen.std((0, 1, 2)).mean()
            prior = np.tile(np.float32([0, 0, 1.5, 1.5, -2.5, *[0] * classes]), 3)
            raw = tf.nn.bias_add(head * gain, prior - seen.mean((0, 1, 2)) * gain)
            decoded.append(decode(raw, stride, classes))
        boxes, scores = (tf.concat(parts, 0) for parts in zip(*decoded))
        labels, scores = tf.argmax(scores, -1, output_type=tf.int32), tf.reduce_max(scores, -1)
        ranked = np.sort(session.run(scores, feeds))
        likely = scores >= ranked[-41:-39].mean()  # a threshold that 40 boxes pass
        boxes, scores, labels = (tf.boolean_mask(x, likely) for x in (boxes, scores, labels))
        kept = tf.image.non_max_suppression(boxes, scores, 100, iou_threshold=0.45)
        for name, x in (("boxes", boxes), ("scores", scores), ("labels", labels)):
            tf.identity(tf.gather(x, kept), name)
    return tf.graph_util.extract_sub_graph(
        graph.as_graph_def(), ["boxes", "scores", "labels"]
    ), feeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, help="the .pb file; the image goes to a .npz")
    parser.add_argument("--size", type=int, default=416, help="of the image, a multiple of 32")
    parser.add_argument("--classes", type=int, default=80)
    parser.add_argument("--width", type=float, default=1.0, help="scales the number of channels")
    arguments = parser.parse_args()
    graph, feeds = build(arguments.size, arguments.classes, arguments.width)
    arguments.output.write_bytes(graph.SerializeToString())
    np.savez(arguments.output.with_suffix(".npz"), **feeds)


if __name__ == "__main__":
    main()
