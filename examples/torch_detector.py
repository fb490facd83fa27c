"""Export a YOLO-style detector that ends in torchvision's batched_nms, and rewrite it for SNPE.

Needs torch and torchvision. The score filter and NMS give as many rows as they find, and SNPE needs
fixed shapes, so `max_detections` pads the outputs and adds a count.
"""

from __future__ import annotations

import io

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
from torch import nn

import decompose

SIZE, STRIDE, CLASSES = 48, 8, 3


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, STRIDE, STRIDE), nn.SiLU())
        self.head = nn.Conv2d(8, 4 + CLASSES, 1)
        nn.init.normal_(self.head.weight)
        steps = torch.arange(0.0, SIZE, STRIDE)
        self.register_buffer("corners", torch.cartesian_prod(steps, steps).flip(1))

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cells = self.head(self.body(image))[0].flatten(1).t().sigmoid()
        shift, extent, chances = cells.split([2, 2, CLASSES], 1)
        centres, reach = self.corners + shift * STRIDE, extent * 3 * STRIDE
        boxes = torch.cat([centres - reach, centres + reach], 1)
        scores, labels = chances.max(1)
        likely = scores > 0.7
        boxes, scores, labels = boxes[likely], scores[likely], labels[likely]
        kept = torchvision.ops.batched_nms(boxes, scores, labels, 0.45)
        return boxes[kept], scores[kept], labels[kept]


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    network, photo, file = Detector().eval(), torch.randn(1, 3, SIZE, SIZE), io.BytesIO()
    torch.onnx.export(network, (photo,), file, input_names=["image"], dynamo=False)
    fitted = decompose.rewrite(
        onnx.load_from_string(file.getvalue()),
        target="snpe",
        max_detections=20,
        inputs={"image": photo.numpy()},
    )

    image = torch.randn(1, 3, SIZE, SIZE)
    session = onnxruntime.InferenceSession(fitted.SerializeToString())
    *padded, (count,) = session.run(None, {"image": image.numpy()})
    for rows, expected in zip(padded, network(image)):
        np.testing.assert_allclose(rows[:count], expected.numpy(), atol=1e-4)
    print(f"All {count} detections match PyTorch.")


if __name__ == "__main__":
    main()
