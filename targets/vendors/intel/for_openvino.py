"""OpenVINO: a Python extension. Its code is the same for every model, and reads a data file."""

from __future__ import annotations

from importlib import resources
from typing import Any

import numpy as np

from decompose.errors import Refusal
from decompose.formats.base import Document
from decompose.ir import schema
from decompose.ir.node import Node
from decompose.tools.custom_ops.extension import DOMAIN, Extension, custom_node
from decompose.tools.custom_ops.identifiers import Identifiers
from decompose.tools.custom_ops.operators import Operator, Use
from decompose.tools.custom_ops.package import MODEL, Package

_FUNCTIONS = "custom_functions.py"
_HEADER = '''"""Operators that only you know the meaning of. This file is never overwritten.

Each function takes the node's inputs as arrays and its attributes by name. It returns an array,
or a tuple for several outputs. custom_ops.json says which operator each stands for.
"""
'''
_STUB = """

def {0}(*inputs, **attributes):
    raise NotImplementedError("write {0} in {1}")
"""


def generate(extension: Extension) -> tuple[Document, Package]:
    package, entries, types = Package(), [], dict[Use, str]()
    names, functions = Identifiers(), dict[str, str]()
    for item in extension.operators:
        for index, uses in enumerate(item.distinct()):
            entry = _entry(f"{item.name}_{index}", item, uses[0])
            try:
                model = extension.meanings.runnable(uses[0])
                entry["model"] = f"operators/{entry['type']}.onnx"
                package.files[entry["model"]] = model.SerializeToString()
            except Refusal as refusal:
                if item.op not in functions:
                    functions[item.op] = names.snake(schema.parts(item.op)[1], "compute_")
                    package.warnings.append(
                        f"write {functions[item.op]} in {_FUNCTIONS}: {refusal.reason}."
                    )
                entry |= {"function": functions[item.op], "attributes": _attributes(item, uses[0])}
            entries.append(entry)
            types |= dict.fromkeys(uses, entry["type"])
    package.add_json("custom_ops.json", {"format": 1, "domain": DOMAIN, "operators": entries})
    code = resources.files(__package__).joinpath("openvino_extension.py")
    package.files["custom_ops.py"] = code.read_bytes()
    if functions:
        stubs = (_STUB.format(name, _FUNCTIONS) for name in functions.values())
        package.stubs[_FUNCTIONS] = _HEADER + "".join(stubs)
        package.steps.append(f"# Write {', '.join(functions.values())} in {_FUNCTIONS}.")
    package.steps += [
        "# In your program, call custom_ops.register(core) before it reads the model:",
        'python -c "import custom_ops, openvino; core = openvino.Core();'
        f" custom_ops.register(core); print(core.compile_model('{MODEL}', 'CPU'))\"",
    ]

    def nodes(_: Operator, use: Use) -> list[Node]:
        inputs = [use.node.operands[position] for position in use.positions]
        return [custom_node(types[use], use, inputs, use.node.results, {})]

    return extension.model(nodes), package


def _entry(name: str, item: Operator, use: Use) -> dict[str, Any]:
    for value in (*use.inputs, *use.typed.results):
        if value.dtype.kind not in "biuf" or value.dtype.isbuiltin == 2:
            raise item.refusal(f"a Python operation cannot exchange tensors of {value.dtype}")
    if any(value.dims is None for value in use.typed.results):
        raise item.refusal("the rank of its result is unknown")
    outputs = [
        {"type": str(v.dtype), "shape": [d if isinstance(d, int) else -1 for d in v.dims or ()]}
        for v in use.typed.results
    ]
    inputs = [str(value.dtype) for value in use.inputs]
    return {"type": name, "op": item.op, "inputs": inputs, "outputs": outputs}


def _attributes(item: Operator, use: Use) -> dict[str, Any]:
    values = {name: schema.attribute_value(given) for name, given in use.attributes.items()}
    if any(isinstance(value, bytes) for value in values.values()):
        raise item.refusal("it has an attribute that is not numbers or text")
    return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in values.items()}
