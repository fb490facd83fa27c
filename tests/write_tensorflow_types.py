"""Prints the table [also] of targets/tensorflow-1.12.toml. Run it with that TensorFlow.

A type is listed if the operator's definition allows it and a CPU kernel has it.
"""

import re

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

NAMES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 bfloat16 float16 float32 float64
complex64 complex128""".split()  # noqa: SIM905
LEFT_OUT = re.compile(r"Grad|BackpropFilter|Dataset|Summary|DenseHashTableV2|^Debug|^Quantized")


# Their kernels are registered for these types, and fail or are wrong when they run.
FAILS = {
    ("Round", "T"): ("int32", "int64"),
    ("Tile", "T"): ("int8", "uint16", "uint32", "uint64", "bfloat16"),
}


def types_of(op, attribute, registered):
    allowed = set(attribute.allowed_values.list.type)
    found = []
    for name in NAMES:
        code = tf.as_dtype(name).as_datatype_enum
        has_kernel = any(
            all(
                code in c.allowed_values.list.type for c in k.constraint if c.name == attribute.name
            )
            for k in registered
        )
        if has_kernel and (code in allowed or not allowed):
            found.append(name)
    return [name for name in found if name not in FAILS.get((op, attribute.name), ())]


def main():
    for op, definition in sorted(op_def_registry.get_registered_ops().items()):
        registered = kernels.get_registered_kernels_for_op(op).kernel
        registered = [kernel for kernel in registered if kernel.device_type == "CPU"]
        holds_state = any(x.is_ref or x.type == tf.resource for x in definition.input_arg)
        if holds_state or not registered or op.startswith("_") or LEFT_OUT.search(op):
            continue
        limits = [
            (a.name, types_of(op, a, registered)) for a in definition.attr if a.type == "type"
        ]
        entries = [f"{name} = {types}" for name, types in limits if types and types != NAMES]
        if entries:
            line = f"{op} = {{ {', '.join(entries)} }}"
            print(line.replace("'", '"'))


if __name__ == "__main__":
    main()
