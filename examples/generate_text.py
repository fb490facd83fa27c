"""Generate text with SmolLM2 on Qualcomm's NPU emulator.

Needs optimum-onnx, tokenizers and onnxruntime-qnn:

    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    python generate_text.py smollm2 "The capital of France is"

One model reads the prompt in pieces, and one takes single steps. They share their weights.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import onnxruntime_qnn
import tokenizers

import decompose

PIECE, PAST, NEW_TOKENS = 8, 64, 8


def on_emulator(path: Path) -> decompose.Runner:
    options, name = onnxruntime.SessionOptions(), onnxruntime_qnn.EP_NAME
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(
        [device for device in onnxruntime.get_ep_devices() if device.ep_name == name],
        {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": "57"},
    )
    return decompose.Runner(onnxruntime.InferenceSession(path, options))


def inputs_for(ids: list[int], cache: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    past = next(iter(cache.values())).shape[2]
    return cache | {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, past + len(ids)), np.int64),
        "position_ids": np.arange(past, past + len(ids))[None],
    }


def main(folder: Path, prompt: str) -> None:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids, source = tokenizer.encode(prompt).ids, folder / "model.onnx"
    caches = (i for i in onnxruntime.InferenceSession(source).get_inputs() if "past" in i.name)
    cache = {i.name: np.zeros((1, i.shape[1], 0, i.shape[3]), np.float32) for i in caches}
    for name, tokens in (("prompt", PIECE), ("step", 1)):
        decompose.rewrite(
            source,
            "snpe-htp",
            max_sizes={"sequence_length": tokens, "past_sequence_length": PAST},
            new_rows=True,
            inputs=inputs_for(ids[:tokens], cache),
            output=folder / f"{name}.onnx",
            weights=folder / "weights.data",
        )
    onnxruntime.register_execution_provider_library(
        onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path()
    )

    def next_token(model: decompose.Runner, new: list[int]) -> int:
        logits, *present = model.run(None, inputs_for(new, cache))
        cache.update(zip(list(cache), present))
        return int(logits[0, -1].argmax())

    reader = on_emulator(folder / "prompt.onnx")
    made = [next_token(reader, ids[at : at + PIECE]) for at in range(0, len(ids), PIECE)][-1:]
    stepper = on_emulator(folder / "step.onnx")
    while len(made) < NEW_TOKENS:
        made.append(next_token(stepper, made[-1:]))
    print(tokenizer.decode(ids + made))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
