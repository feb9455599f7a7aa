"""`summary write` and `summary show`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from hotloop.base import content
from hotloop.base.content import Content, Kind
from hotloop.base.errors import HotloopError, about
from hotloop.base.files import StrPath, name_of, read_bytes, same_file, write_atomically
from hotloop.commands.summary.result import Summary
from hotloop.llvm.bitcode import amdgpu_summary
from hotloop.llvm.bitcode.bitcode import Bitcode


def summary_show(file: StrPath) -> Summary:
    """The AMDGPU summary that a bitcode file holds, in either form."""
    source, *others = content.parts(read_bytes(file), name_of(file))
    if others:
        raise HotloopError("is a bundle of several modules", file=name_of(file), fix="Give one of them.")
    with about(source.name):
        return _summary(source.name, _module(source))


def summary_write(file: StrPath, out: StrPath, *, overwrite: bool = False) -> Summary:
    """Copy bitcode, with an AMDGPU_SUMMARY block if it is for AMDGPU."""
    if same_file(file, out) and not overwrite:
        raise HotloopError(
            "is the input, and would be overwritten", file=out, fix="Give another file, or --in-place."
        )
    stored = read_bytes(file)
    source = content.identify(stored, name_of(file))
    with about(source.name):
        module = _module(source)
        if source.data != stored:
            raise HotloopError(
                "holds its bitcode in a bundle",
                fix="Compile with --offload-device-only --no-gpu-bundle-output.",
            )
        data = amdgpu_summary.with_block(module) if module.is_amdgpu else source.data
        result = _summary(source.name, Bitcode(data))
    if data != source.data or not same_file(file, out):
        write_atomically(Path(out), data)
    return replace(result, output=str(out))


def _module(source: Content) -> Bitcode:
    if source.kind is not Kind.BITCODE:
        raise HotloopError(
            f"is {source.kind}, and a summary lives in bitcode",
            fix="Compile with -foffload-lto=thin -c, or run opt -module-summary.",
        )
    return Bitcode(source.data)


def _summary(name: str, module: Bitcode) -> Summary:
    form, entries = amdgpu_summary.stored(module) if module.is_amdgpu else (None, [])
    return Summary(
        file=name, triple=module.triple, producer=module.producer, form=form, entries=tuple(entries)
    )
