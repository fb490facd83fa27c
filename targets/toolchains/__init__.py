"""Adapters that run a model on a real toolchain.

Each `on_*.py` is loaded by path in a child process, possibly of another interpreter (3.9 or newer),
so it imports nothing of decompose. It defines:

    version(option) -> str
    run(model_path, feeds, output_names, option) -> a list of arrays, or None if it only converts

`run` raises to refuse the model.
"""
