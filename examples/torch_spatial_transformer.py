"""Export a spatial transformer with a dynamic batch, and rewrite it into the core primitives.

Needs torch and onnxscript. The result is compared with PyTorch at batch sizes the check never saw.
"""

from __future__ import annotations

import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.nn import functional

import decompose


class SpatialTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Sequential(
            nn.Conv2d(1, 4, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 12 * 12, 6)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        theta = self.locate(image).view(-1, 2, 3) + torch.eye(2, 3)
        grid = functional.affine_grid(theta, image.size(), align_corners=False)
        return functional.grid_sample(image, grid, align_corners=False)


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    network = SpatialTransformer().eval()
    exported = torch.onnx.export(
        network, (torch.rand(2, 1, 28, 28),), dynamic_shapes=({0: "batch"},), verbose=False
    )
    fitted = decompose.rewrite(exported.model_proto, target="core")

    session = onnxruntime.InferenceSession(fitted.SerializeToString())
    for batch in (3, 17):
        image = torch.rand(batch, 1, 28, 28)
        (aligned,) = session.run(None, {"image": image.numpy()})
        np.testing.assert_allclose(aligned, network(image).numpy(), atol=1e-4)
        print(f"A batch of {batch} matches PyTorch.")


if __name__ == "__main__":
    main()
