"""An operator's C++ reference kernels, their test vectors, and the program that tests them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np

from decompose.formats.c_kernel.code import function_body
from decompose.formats.c_kernel.steps import PRIMITIVES, c_type
from decompose.ir.value import Value
from decompose.tools.custom_ops.meaning import Meanings, Reference
from decompose.tools.custom_ops.operators import Operator
from decompose.tools.custom_ops.package import Package
from decompose.verify import agreement

_TOLERANCE = agreement.TOLERANCES["float32"] * agreement.WHOLE_MODEL_FACTOR
Carriers = Mapping[np.dtype, np.dtype]  # the types in which others are passed


def add_kernels(package: Package, item: Operator, meanings: Meanings, carriers: Carriers) -> None:
    """One function for each distinct node. Raises Refusal, and then adds nothing."""
    name, files = item.name, dict[str, Any]()
    header = ["#pragma once", "#include <cstdint>", ""]
    code = [
        f'#include "{name}.h"',
        "",
        '#include "kernel_support.h"',
        "",
        "using namespace kernel;",
    ]
    test = [f'#include "{name}.h"', '#include "kernel_test.h"', "", "int main() {"]
    index = []
    for number, uses in enumerate(item.distinct()):
        reference = meanings.reference(uses[0], PRIMITIVES)
        kernel = _Kernel(f"{name}_{number}", reference, carriers)
        header += [*kernel.comment(), f"{kernel.signature()};", ""]
        code += ["", f"{kernel.signature()} {{", *(f"  {line}" for line in kernel.body()), "}"]
        for sample in range(len(reference.vectors)):
            files |= kernel.vectors(sample)
            test += [f"  {line}" for line in kernel.test(sample)]
        nodes = [use.node.label for use in uses]
        index.append({"function": kernel.name, "nodes": nodes, "expected_by": reference.judge})
    test += ["  return failures != 0;", "}"]
    for file, lines in (
        (f"{name}.h", header),
        (f"{name}_kernel.cpp", code),
        (f"{name}_test.cpp", test),
    ):
        files[file] = "\n".join(lines).rstrip() + "\n"
    for file in ("kernel_support.h", "kernel_test.h"):
        files[file] = resources.files(__package__).joinpath(file).read_bytes()
    package.files |= files
    package.add_json(f"{name}_kernels.json", index)
    package.steps += [
        f"# Test the reference kernels. {name}_kernels.json says which node each is for.",
        f"g++ -std=c++11 -O1 -ffp-contract=off {name}_kernel.cpp {name}_test.cpp -o {name}_test",
        f"./{name}_test",
    ]


class _Kernel:
    def __init__(self, name: str, reference: Reference, carriers: Carriers) -> None:
        self.name, self._reference, self._carriers = name, reference, carriers
        graph = reference.graph
        self._inputs = {f"input{index}": v for index, v in zip(reference.read, graph.inputs)}
        self._outputs = {f"output{index}": value for index, value in enumerate(graph.outputs)}

    def comment(self) -> list[str]:
        ports = self._inputs | self._outputs
        shapes = ", ".join(f"{port} {list(value.shape)}" for port, value in ports.items())
        return [f"// Row-major: {shapes}.", "// The attributes, and any other input, are built in."]

    def signature(self) -> str:
        pointers = [f"const {self._type(value)}* {port}" for port, value in self._inputs.items()]
        pointers += [f"{self._type(value)}* {port}" for port, value in self._outputs.items()]
        return f"void {self.name}({', '.join(pointers)})"

    def body(self) -> list[str]:
        return function_body(self._reference.graph, list(self._inputs), list(self._outputs))

    def vectors(self, sample: int) -> dict[str, bytes]:
        inputs, outputs = self._reference.vectors[sample]
        arrays: Sequence[np.ndarray] = [*inputs, *outputs]
        return {
            self._file(sample, port): array.astype(self._carried(v).newbyteorder("<")).tobytes()
            for (port, v), array in zip((self._inputs | self._outputs).items(), arrays, strict=True)
        }

    def test(self, sample: int) -> list[str]:
        lines, tolerance = [], _TOLERANCE + self._reference.error
        for port, value in self._inputs.items():
            lines.append(f"auto {port} = {self._load(sample, port, value)};")
        for port, value in self._outputs.items():
            lines.append(f"std::vector<{self._type(value)}> {port}({value.known_elements});")
        pointers = ", ".join(f"{port}.data()" for port in self._inputs | self._outputs)
        lines.append(f"{self.name}({pointers});")
        for port, value in self._outputs.items():
            expected, label = self._load(sample, port, value), f"{self.name} {sample} {port}"
            lines.append(f'compare("{label}", {port}, {expected}, {tolerance:g});')
        return ["{", *(f"  {line}" for line in lines), "}"]

    def _load(self, sample: int, port: str, value: Value) -> str:
        return f'load<{self._type(value)}>("{self._file(sample, port)}", {value.known_elements})'

    def _file(self, sample: int, port: str) -> str:
        return f"vectors/{self.name}.{sample}.{port}.bin"

    def _carried(self, value: Value) -> np.dtype:
        return self._carriers.get(value.dtype, value.dtype)

    def _type(self, value: Value) -> str:
        return c_type(self._carried(value))
