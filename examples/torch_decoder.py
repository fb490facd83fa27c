"""Export one step of rotary attention with a key-value cache, and rewrite it for a Rockchip NPU.

Needs torch and onnxscript. The cache has a fixed length, so one model with fixed shapes serves
every step. At opset 23 the exporter writes Attention and RMSNormalization, which RKNN lacks.
"""

from __future__ import annotations

import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.nn import functional

import decompose

HEADS, WIDTH, CONTEXT = 2, 8, 16


class DecoderStep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(HEADS * WIDTH, eps=1e-6)
        self.project = nn.Linear(HEADS * WIDTH, 3 * HEADS * WIDTH, bias=False)
        self.register_buffer("frequencies", 100 ** -(torch.arange(0, WIDTH, 2) / WIDTH))

    def rotate(self, x: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        angles, (left, right) = position * self.frequencies, x.chunk(2, -1)
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)

    def forward(
        self, token: torch.Tensor, position: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        query, key, value = self.project(self.norm(token)).view(3, 1, HEADS, 1, WIDTH).unbind()
        keys = keys.index_copy(2, position, self.rotate(key, position))
        values = values.index_copy(2, position, value)
        seen = torch.arange(CONTEXT)[None] <= position
        mixed = functional.scaled_dot_product_attention(
            self.rotate(query, position), keys, values, attn_mask=seen
        )
        return token + mixed.flatten(1), keys, values


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    network, token = DecoderStep().eval(), torch.randn(1, HEADS * WIDTH)
    cache = [torch.zeros(1, HEADS, CONTEXT, WIDTH) for _ in range(2)]
    exported = torch.onnx.export(
        network, (token, torch.tensor([0]), *cache), opset_version=23, verbose=False
    )
    fitted = decompose.rewrite(exported.model_proto, target="rknn")

    session = onnxruntime.InferenceSession(fitted.SerializeToString())
    state = dict(zip(("token", "keys", "values"), (x.numpy() for x in (token, *cache))))
    for position in range(CONTEXT):
        token, *cache = network(token, torch.tensor([position]), *cache)
        state = dict(zip(state, session.run(None, state | {"position": np.array([position])})))
        np.testing.assert_allclose(state["token"], token.numpy(), atol=1e-4)
    print(f"All {CONTEXT} steps match PyTorch.")


if __name__ == "__main__":
    main()
