"""Reading back what `stats --json` wrote."""

from __future__ import annotations

from dataclasses import fields as dataclass_fields
from typing import Any

from hotloop.amd.analysis.metrics import Counts, FunctionStats, KernelStats, LineStats, LoopStats
from hotloop.amd.timing.times import LoopTime
from hotloop.base.content import Content
from hotloop.base.errors import HotloopError, about
from hotloop.base.fields import SCHEMA, Fields
from hotloop.commands.stats.job import Stats
from hotloop.llvm.experiment.provenance import Provenance

_SCALARS: dict[object, type] = {"int": int, "str": str, "bool": bool}


def read(source: Content) -> Stats:
    with about(source.name):
        saved = Fields.parse(source, "a baseline")
        if "schema" not in saved or "kernels" not in saved or "cpu" not in saved:
            raise HotloopError("is not a baseline", fix="Save one with `hotloop stats FILE --json`.")
        if (schema := saved.get("schema", int)) != SCHEMA:
            raise HotloopError(
                f"has schema {schema}, and this hotloop reads schema {SCHEMA}", fix="Upgrade hotloop."
            )
        return Stats(
            file=source.name,
            cpu=saved.get("cpu", str),
            compiled_by=None
            if saved.is_null("compiled_by")
            else Provenance(**_scalars(Provenance, saved.object("compiled_by"))),
            kernels=tuple(_kernel(kernel) for kernel in saved.objects("kernels")),
            functions=tuple(
                FunctionStats(name=f.get("name", str), **_code(f)) for f in saved.objects("functions")
            ),
            notes=tuple(saved.items("notes").all(str).values()),
            estimated=tuple(saved.items("estimated").all(str).values()) if "estimated" in saved else (),
            cycles=None if saved.is_null("cycles") else _cycles(saved.object("cycles")),
        )


def _scalars(kind: type, saved: Fields) -> dict[str, Any]:
    return {f.name: saved.get(f.name, _SCALARS[f.type]) for f in dataclass_fields(kind) if f.type in _SCALARS}


def _cycles(saved: Fields) -> dict[str, tuple[LoopTime, ...]]:
    def loop(fields: Fields) -> LoopTime:
        texts: dict[str, Any] = {
            name: None if fields.is_null(name) else fields.get(name, str) for name in ("source", "advice")
        }
        time = LoopTime(
            **_scalars(LoopTime, fields),
            **texts,
            share=fields.number("share"),
            lost=fields.number("lost"),
            work=fields.object("work").all(int),
        )
        if time.waves < 1:
            raise HotloopError(f"gives loop {time.header} no waves")
        return time

    return {name: tuple(map(loop, saved.objects(name))) for name in saved}


def _kernel(saved: Fields) -> KernelStats:
    limits = tuple(saved.items("occupancy_limited_by").all(str).values())
    return KernelStats(**_scalars(KernelStats, saved), **_code(saved), occupancy_limited_by=limits)


def _code(saved: Fields) -> dict[str, Any]:
    loops = (
        LoopStats(
            **_scalars(LoopStats, loop),
            source=None if loop.is_null("source") else loop.get("source", str),
            counts=_counts(loop.object("counts")),
        )
        for loop in saved.objects("loops")
    )
    return {
        **{
            name: None if saved.is_null(name) else _counts(saved.object(name))
            for name in ("total", "in_loops")
        },
        "loops": tuple(loops),
        "lines": tuple(LineStats(**_scalars(LineStats, line)) for line in saved.objects("lines")),
    }


def _counts(saved: Fields) -> Counts:
    shapes = saved.object("mfma")
    mfma = {
        shape: {bank: shapes.object(shape).get(bank, int) for bank in ("agpr", "vgpr")} for shape in shapes
    }
    return Counts(**_scalars(Counts, saved), mfma=mfma, opcodes=saved.object("opcodes").all(int))
