"""One module's way from bitcode to an object file.

Each stage takes edits, and is known to the cache by them and by the stage before. So a module that has
not changed costs a few small reads, and its text is never loaded.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from hotloop.amd.code import assembly, resource_symbols
from hotloop.amd.code.resource_symbols import Compiled, Resources
from hotloop.base import cache
from hotloop.base.errors import HotloopError, about
from hotloop.commands.link.inputs import Unit
from hotloop.llvm.bitcode import amdgpu_summary
from hotloop.llvm.bitcode.bitcode import Bitcode
from hotloop.llvm.ir import ir_symbols
from hotloop.llvm.ir.ir_symbols import Definition, Edit
from hotloop.llvm.toolchain.base import Action, Job, JobFailed, Toolchain

Edits = Mapping[str, Edit]


@dataclass
class Stages:
    unit: Unit
    toolchain: Toolchain
    cpu: str
    before: Edits  # made before O3
    after: Edits = field(default_factory=dict)  # and between O3 and the back end
    options: tuple[str, ...] = ()  # for the back end
    has_compiled: bool = False

    def definitions(self, *, optimized: bool) -> dict[str, Definition]:
        def make() -> object:
            text = self._optimized() if optimized else self._text(self.before)
            return {name: asdict(each) for name, each in ir_symbols.definitions(text)}

        found = self._cached(("definitions", optimized), make)
        return {name: Definition(**fields) for name, fields in found.items()}

    def compiled(self) -> Compiled:
        def make() -> object:
            self.has_compiled = True
            return asdict(resource_symbols.read(self._assembly()))

        return Compiled(**self._cached(("compiled", self.after, self.options), make))

    def object_file(
        self, kernels: Mapping[str, Resources], totals: Mapping[str, int], features: tuple[str, ...]
    ) -> bytes:
        key = self._key(("object", self.after, self.options, kernels, features))
        if (data := cache.load(key)) is None:
            text = resource_symbols.with_resources(self._assembly(), kernels, totals)
            cache.store(key, data := self._run(Action.ASSEMBLE, text.encode(), features))
        return data

    def bitcode(self, edits: Edits) -> bytes:
        """The input with these edits alone, and both kinds of summary."""
        return amdgpu_summary.with_block(Bitcode(self._run(Action.SUMMARIZE, self._text(edits).encode())))

    def _text(self, edits: Edits) -> str:
        return ir_symbols.edited(self._run(Action.READ_BITCODE, self.unit.data).decode(), edits)

    def _optimized(self) -> str:
        return self._run(Action.OPTIMIZE, self._text(self.before).encode()).decode()

    def _assembly(self) -> str:
        edited = ir_symbols.edited(self._optimized(), self.after)
        text = self._run(Action.COMPILE, edited.encode(), self.options).decode()
        if intrinsic := assembly.unlowered_intrinsic(text):
            raise HotloopError(f"{self.toolchain.identity} has no {intrinsic}", file=self.unit.name)
        return text

    def _run(self, action: Action, data: bytes, options: tuple[str, ...] = ()) -> bytes:
        try:
            return self.toolchain.run(Job(action, data, self.cpu, options))
        except JobFailed as failure:
            raise HotloopError(
                f"{self.toolchain.identity} cannot compile it: {failure.message}",
                file=self.unit.name,
                fix=failure.fix,
            ) from failure

    @cached_property
    def _start(self) -> str:
        tools = cache.code_version(), self.toolchain.fingerprint, self.cpu
        return cache.key(*tools, self.unit.digest, repr(self.before))

    def _key(self, stage: object) -> str:
        return cache.key(self._start, repr(stage))

    def _cached(self, stage: object, make: Callable[[], object]) -> Any:
        key = self._key(stage)
        if (value := cache.load_json(key)) is None:
            with about(self.unit.name):
                cache.store_json(key, value := make())
        return value
