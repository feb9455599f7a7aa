"""From checked assembly to what the user gets: a code object, a recipe and a line to paste."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hotloop.amd.code import assembly
from hotloop.amd.mend.additions import Additions
from hotloop.base.errors import HotloopError
from hotloop.base.files import StrPath
from hotloop.commands.tune import levers, recipe, safety
from hotloop.commands.tune.builder import Builder
from hotloop.commands.tune.output import OutputFolder
from hotloop.commands.tune.ranking import Figures
from hotloop.commands.tune.recipe import Changes, Recipe
from hotloop.commands.tune.result import Build
from hotloop.llvm.experiment.round_trip import Rejected
from hotloop.llvm.toolchain.base import Action, Toolchain
from hotloop.llvm.toolchain.discovery import HOW_TO_GET, Toolchains


class Packager:
    def __init__(
        self,
        builder: Builder,
        toolchains: Toolchains,
        launches: Sequence[StrPath],
        folder: OutputFolder | None,
        direct: str,
    ) -> None:
        """`direct` is the compiler's own assembly."""
        self._builder, self.direct_safety = builder, safety.of(direct)
        self._subject, self._toolchains = builder.subject, toolchains
        self._input_code_sha256 = recipe.code_digest(builder.subject.content)
        self._references = []
        if launches:
            from hotloop.commands.tune.values import (
                references,  # NumPy loads slower than a repeated search runs
            )

            self._references = references(launches, builder, self.direct_safety, folder)
        self.checks = tuple(reference.check for reference in self._references)

    @property
    def verdict(self) -> str:
        found = self.direct_safety
        return "hazard" if found.left else "undecided" if found.doubt else "clean"

    @property
    def hazards(self) -> tuple[str, ...]:
        """Of the direct compile, in words."""
        found = self.direct_safety
        if found.left:
            return (
                f"The compiler's own build has a hazard that waits and nops cannot mend: {found.left}. "
                "No other build is offered, and this one is not safe to run. `hotloop lint` says more.",
            )
        doubts = (f"lint cannot decide whether the builds are safe: {found.doubt}.",) if found.doubt else ()
        if found.hazard:
            return (
                f"The compiler's own build has a hazard, and may give wrong results: {found.hazard}. Every "
                "build here is mended, and so is the one that is called direct.",
                *doubts,
            )
        return doubts

    def checked(
        self, changes: Changes, figures: tuple[Figures, ...], text: str, account: Sequence[str]
    ) -> Build:
        """Mended, and at least as sure to be safe as the direct compile."""
        found = safety.of(text)
        if changes != Changes({}):
            if found.left:
                raise Rejected(f"it has a hazard that waits and nops cannot mend: {found.left}")
            if found.doubt and not self.direct_safety.doubt:
                raise Rejected(f"lint cannot clear it: {found.doubt}")
        return self.package(changes, figures, text, account, found.additions)

    def package(
        self,
        changes: Changes,
        figures: tuple[Figures, ...],
        text: str,
        account: Sequence[str],
        mend: Additions,
    ) -> Build:
        if mend:
            text = safety.mended(text, mend)
            figures, account = self._builder.figures(text), [*account, _mending(mend)]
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
            mend=mend,
            assembly_sha256=recipe.digest(text.encode()),
            kernels=tuple(kernel.symbol for kernel in subject.module.kernels),
            input_code_sha256=self._input_code_sha256,
            code_sha256=recipe.digest(assembly.without_places(text).encode()),
        )
        stock_options = None
        if changes.mir is None and not mend and not provenance.proxy:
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


def _mending(mend: Additions) -> str:
    added = Counter(line.split()[0] for lines in mend.values() for line in lines)
    counts = " and ".join(f"{count} {mnemonic}" for mnemonic, count in added.items())
    return f"mended: added {counts} that the compiler left out"


def _linker(toolchain: Toolchain, toolchains: Toolchains) -> Toolchain:
    """Distributions package lld apart from LLVM. Assembling and linking change no instruction."""
    if Action.LINK in toolchain.actions:
        return toolchain
    if embedded := toolchains.of_kind("embedded"):
        return embedded[0]
    raise HotloopError(f"{toolchain.identity} has no llvm-mc and ld.lld", fix=HOW_TO_GET["embedded"])
