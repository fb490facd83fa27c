"""Any command line. The option is the command, which is run without a shell.

{model} is the ONNX file. A command that also runs the model reads {inputs} and writes {outputs},
both .npz files by tensor name.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from typing import Any

import numpy as np

_CRASHES = 0xC0000000  # Windows tells one by a status from here on, and others by a negative one


def _words(command: str) -> list[str]:
    return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)


def version(command: str) -> str:
    if "{model}" not in command:
        raise ValueError("the command must hold {model}, which stands for the ONNX file")
    if shutil.which(program := _words(command)[0]) is None:
        raise ValueError(f"there is no program {program!r}")
    return f"`{command}`"


def run(model: str, feeds: dict[str, Any], names: list[str], command: str) -> list[Any] | None:
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = os.path.join(folder, "inputs.npz"), os.path.join(folder, "outputs.npz")
        if "{inputs}" in command:
            np.savez(inputs, **feeds)
        words = _words(command)
        for mark, path in (("{model}", model), ("{inputs}", inputs), ("{outputs}", outputs)):
            words = [word.replace(mark, path) for word in words]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            said = (done.stderr.strip() or done.stdout).decode(errors="replace")[-300:]
            kind = ChildProcessError if not 0 <= done.returncode < _CRASHES else RuntimeError
            raise kind(f"exit status {done.returncode}: {said}")
        if "{outputs}" not in command:
            return None
        with np.load(outputs) as results:
            return [results[name] for name in names]
