"""Results as JSON. Field names are those of the result's dataclasses."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass

from hotloop.amd.analysis.metrics import FunctionStats
from hotloop.base.fields import SCHEMA


def dumps(result: object) -> str:
    return json.dumps({"schema": SCHEMA, **_fields(result)}, indent=2, default=_fields)


def _fields(value: object) -> Mapping[str, object]:
    if not is_dataclass(value):
        raise TypeError(value)
    # Whole files are left out of a result's repr, and so out of its JSON.
    shown = {
        field.name.removesuffix("_"): getattr(value, field.name) for field in fields(value) if field.repr
    }
    if isinstance(value, FunctionStats):
        shown["opcodes"] = value.opcodes
    return shown
