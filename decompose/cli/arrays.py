"""Arrays on the command line: typed numbers, and several files after one flag."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from decompose.errors import DecomposeError
from decompose.formats.sample_files import load


def values(text: str) -> Any:
    if text.lower().endswith((".npy", ".pb")):
        return load(Path(text))
    try:
        return ast.literal_eval(text.title())  # so that true is True
    except (ValueError, SyntaxError) as error:
        raise DecomposeError(f"give numbers such as 0.5 or 1,2, or a .npy file: {text}") from error


def take_several(parser: Any, flag: str) -> None:
    """`flag a.npy b.npy`, as a shell's * gives it. nargs would swallow a model that follows."""

    def repeated(words: Sequence[str]) -> Iterator[str]:
        kind = None
        for before, word in zip(["", *words], words):
            if before == flag:
                kind = Path(word).suffix
            elif not word.startswith("-") and Path(word).suffix == kind:
                yield flag
            else:
                kind = None
            yield word

    parse = parser.parse_known_args
    parser.parse_known_args = lambda words, namespace: parse(list(repeated(words)), namespace)
