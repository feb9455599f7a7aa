"""From checked assembly to what the user gets: a code object, a recipe and a line to paste."""

from __future__ import annotations

from collections.abc import Sequence

from hotloop.amd.code import assembly
from hotloop.base.errors import HotloopError
from hotloop.base.files import StrPath
from hotloop.commands.tune import levers, recipe
from hotloop.commands.tune.builder import Builder
from hotloop.commands.tune.output import OutputFolder
from hotloop.commands.tune.ranking import Figures
from hotloop.commands.tune.recipe import Changes, Recipe
from hotloop.commands.tune.result import Build
from hotloop.llvm.toolchain.base import Action, Toolchain
from hotloop.llvm.toolchain.discovery import HOW_TO_GET, Toolchains


class Packager:
    def __init__(
        self,
        builder: Builder,
        toolchains: Toolchains,
        launches: Sequence[StrPath],
        folder: OutputFolder | None,
    ) -> None:
        self._subject, self._toolchains = builder.subject, toolchains
        self._input_code_sha256 = recipe.code_digest(builder.subject.content)
        self._references = []
        if launches:
            from hotloop.commands.tune.values import (
                references,  # NumPy loads slower than a repeated search runs
            )

            self._references = references(launches, builder, folder)
        self.checks = tuple(reference.check for reference in self._references)

    def package(
        self, changes: Changes, figures: tuple[Figures, ...], text: str, account: Sequence[str]
    ) -> Build:
        for reference in self._references:
            reference.require_same(text)
        subject = self._subject
        toolchain, provenance = subject.toolchain, subject.provenance
        made = Recipe(
            input_sha256=subject.content.sha256,
            stage=provenance.stage,
            cpu=subject.cpu,
            fp_fusion=provenance.fp_fusion,
            toolchain=toolchain.identity,
            changes=changes,
            assembly_sha256=recipe.digest(text.encode()),
            kernels=tuple(kernel.symbol for kernel in subject.module.kernels),
            input_code_sha256=self._input_code_sha256,
            code_sha256=recipe.digest(assembly.without_places(text).encode()),
        )
        stock_options = None
        if changes.mir is None and not provenance.proxy:
            present = {
                name for kernel in subject.module.kernels for name in subject.module.attributes(kernel)
            }
            stock_options = levers.stock_line(changes.settings, toolchain.identity.kind, present)
        return Build(
            functions=figures,
            changes=tuple(account),
            stock_options=stock_options,
            assembly=text,
            code_object=_linker(toolchain, self._toolchains).run(subject.job(Action.LINK, text)),
            recipe=made.dumps(),
        )


def _linker(toolchain: Toolchain, toolchains: Toolchains) -> Toolchain:
    """Distributions package lld apart from LLVM. Assembling and linking change no instruction."""
    if Action.LINK in toolchain.actions:
        return toolchain
    if embedded := toolchains.of_kind("embedded"):
        return embedded[0]
    raise HotloopError(f"{toolchain.identity} has no llvm-mc and ld.lld", fix=HOW_TO_GET["embedded"])
