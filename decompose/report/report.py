"""A record with its views: as text, as a page, and as JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any

from decompose.diagnostics import DecomposeWarning
from decompose.report import page, text
from decompose.report.records import Record

FORMAT = 1


class Report(Record):
    def __str__(self) -> str:
        return text.summary(self)

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def to_html(self) -> str:
        return page.page(self)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | as_data(self), indent=2)


def as_data(item: Any) -> Any:
    """For JSON, which has no infinity."""
    if isinstance(item, DecomposeWarning):
        return {"type": type(item).__name__, "message": str(item)}
    if dataclasses.is_dataclass(item):
        item = vars(item) | ({"warnings": item.warnings} if hasattr(item, "warnings") else {})
    if isinstance(item, dict):
        return {key: as_data(value) for key, value in item.items()}
    if isinstance(item, tuple | list):
        return list(map(as_data, item))
    return None if isinstance(item, float) and not math.isfinite(item) else item
