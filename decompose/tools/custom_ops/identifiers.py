"""Names that are safe as code, as a file name and as a shell word, whatever the model holds."""

from __future__ import annotations

import itertools
import re

_MAX_LENGTH = 40


class Identifiers:
    """No two differ only in case, for some file systems would confuse them."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def camel(self, text: str, suffix: str) -> str:
        stem = "".join(word[0].upper() + word[1:] for word in _words(text))
        return self._fresh(_lettered(stem, "Op") + suffix)

    def snake(self, text: str, prefix: str) -> str:
        """The prefix keeps it clear of every language's keywords."""
        return self._fresh(prefix + _lettered("_".join(_words(text)).lower(), "x"))

    def _fresh(self, stem: str) -> str:
        names = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))
        name = next(name for name in names if name.lower() not in self._taken)
        self._taken.add(name.lower())
        return name


def _words(text: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", text)


def _lettered(stem: str, letters: str) -> str:
    return (stem if stem[:1].isalpha() else letters + stem)[:_MAX_LENGTH]
