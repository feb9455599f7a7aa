"""`tune` and `replay`: from an IR file to checked code objects on disk."""

from __future__ import annotations

import gc
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hotloop.errors import HotloopError, about
from hotloop.experiment import subject as subjects
from hotloop.experiment.subject import Subject
from hotloop.files import StrPath
from hotloop.formats import content
from hotloop.toolchain.base import Action, JobFailed
from hotloop.toolchain.discovery import HOW_TO_GET, Toolchains
from hotloop.tuning import levers, ranking, recipe
from hotloop.tuning.builder import Builder, Rejected
from hotloop.tuning.output import ALTERNATIVES, OutputFolder
from hotloop.tuning.plan import Plan
from hotloop.tuning.ranking import Figures
from hotloop.tuning.recipe import Changes, Recipe
from hotloop.tuning.result import Build, Failure, Interrupted, Tuning
from hotloop.tuning.search import Limits, Progress, Search
from hotloop.tuning.trials import Trial, Trials


def tune(
    file: StrPath,
    out: StrPath | None = None,
    *,
    budget: int = 60,
    seed: int = 0,
    jobs: int | None = None,
    timeout: float | None = None,
    min_occupancy: int | None = None,
    toolchain: str = "auto",
    mcpu: str | None = None,
    stage: str | None = None,
    fp_fusion: bool | None = None,
    respell: bool = False,
    progress: Progress | None = None,
) -> Tuning:
    """Search for a better build of the LLVM IR in `file`, and write it to the folder `out`, if given."""
    for name, value in {
        "budget": budget,
        "jobs": jobs,
        "timeout": timeout,
        "min_occupancy": min_occupancy,
    }.items():
        if value is not None and not 0 < value < 1e6:
            raise HotloopError(f"{name} must be more than 0 and less than a million, not {value}")
    source = content.read(file)
    folder = None if out is None else OutputFolder(Path(out), keep=[file])
    limits = Limits(
        budget=budget, seed=seed, jobs=jobs or _cores(), timeout=timeout, min_occupancy=min_occupancy
    )
    with Toolchains(toolchain) as toolchains, about(source.name), _rare_garbage_collection():
        subject = subjects.load(
            source, toolchains, mcpu=mcpu, stage=stage, fp_fusion=fp_fusion, respell_ir=respell
        )
        search = Search(
            Trials(Builder(subject, min_occupancy)), limits, progress or (lambda done, total: None)
        )
        search.run()
        tuning = _conclude(search, toolchains)
    if folder:
        tuning = replace(tuning, files=_write(folder, tuning))
    if tuning.interrupted:
        raise Interrupted(tuning)
    return tuning


def replay(
    file: StrPath,
    recipe_file: StrPath,
    out: StrPath | None = None,
    *,
    toolchain: str = "auto",
    mcpu: str | None = None,
) -> Tuning:
    """Build the LLVM IR in `file` as a recipe says, with no search. The result must be the recipe's own."""
    source, wanted = content.read(file), recipe.read(recipe_file)
    again = "Run `hotloop tune` without --recipe to make a new one."
    if hashlib.sha256(source.data).hexdigest() != wanted.input_sha256:
        raise HotloopError(
            f"was made for another input: the hash of {source.name} differs", file=recipe_file, fix=again
        )
    if mcpu not in (None, wanted.cpu):
        raise HotloopError(f"was made for {wanted.cpu}, not {mcpu}", file=recipe_file, fix=again)
    folder = None if out is None else OutputFolder(Path(out), keep=[file], recipe=recipe_file)
    with Toolchains(toolchain) as toolchains:
        found = list(toolchains.each(wanted.toolchain.kind if toolchains.is_auto else toolchains.kind))
        match = next((candidate for candidate in found if candidate.identity == wanted.toolchain), None)
        if not match:
            others = ", ".join(str(candidate.identity) for candidate in found)
            cause = f"was made with {wanted.toolchain}, " + (
                f"not {others}" if others else "which was not found"
            )
            raise HotloopError(
                cause, file=recipe_file, fix=f"Name that toolchain with --toolchain. Or: {again}"
            )
        toolchains.keep_only(match)
        subject = subjects.load(
            source,
            toolchains,
            mcpu=wanted.cpu,
            stage=wanted.stage,
            fp_fusion=wanted.fp_fusion,
            respell_ir=True,
        )
        builder = Builder(subject)
        direct = _replayed(builder, Changes({}), toolchains)
        try:
            if wanted.changes.mir is not None and Action.RESUME not in match.actions:
                raise Rejected(f"it edits MIR, which {match.identity} cannot resume")
            best = _replayed(builder, wanted.changes, toolchains)
            if _sha256(best.assembly) != wanted.assembly_sha256:
                raise Rejected("it gives other assembly than it did when it was made")
        except (Rejected, JobFailed, HotloopError) as error:
            raise HotloopError(f"cannot be applied: {error}", file=recipe_file, fix=again) from error
    compiles = 1 + (2 if wanted.changes.mir is not None else bool(wanted.changes.settings))
    provenance = (
        subject.provenance
        if subject.provenance.proxy
        else replace(subject.provenance, reason="named by the recipe")
    )
    tuning = Tuning(
        input=source.name,
        cpu=subject.cpu,
        compiled_by=provenance,
        best=best,
        direct=direct,
        compiles=compiles,
    )
    return replace(tuning, files=folder.write({"best": _files(best)})) if folder else tuning


def _conclude(search: Search, toolchains: Toolchains) -> Tuning:
    subject = search.trials.builder.subject
    failures = [trial.failure for trial in search.strategy.trials if trial.failure]
    builds: dict[Plan, Build | None] = {}

    def passing(trials: Sequence[Trial]) -> Iterator[Build]:
        """A candidate that fails a final check is dropped, and the next takes its place."""
        for trial in trials:
            if trial.plan not in builds:
                try:
                    builds[trial.plan] = _build(
                        subject, trial.changes, trial.figures, *search.trials.checked_build(trial), toolchains
                    )
                except (Rejected, JobFailed) as error:
                    if trial.plan == Plan():
                        raise HotloopError(f"the direct compile cannot be linked: {error}") from error
                    builds[trial.plan] = None
                    reproducer = error.reproducer if isinstance(error, JobFailed) else None
                    failures.append(
                        Failure(candidate=str(trial.plan), message=str(error), reproducer=reproducer)
                    )
            if build := builds[trial.plan]:
                yield build

    ranked = search.strategy.ranked()
    direct = next(passing(search.strategy.trials[:1]))
    best = next(passing(ranked))
    front = ranking.front([(trial, trial.figures) for trial in ranked if builds.get(trial.plan, True)])
    others = (build for build in passing(front) if build not in (best, direct))
    return Tuning(
        input=subject.name,
        cpu=subject.cpu,
        compiled_by=subject.provenance,
        best=best,
        direct=direct,
        settings_only=next(passing([trial for trial in ranked if not trial.plan.uses_mir])),
        round_trip=(search.round_trip and search.round_trip.figures) or None,
        alternatives=tuple(build for _, build in zip(range(ALTERNATIVES), others, strict=False)),
        compiles=search.compiles,
        failures=tuple(failures),
        notes=tuple(search.notes),
        interrupted=search.interrupted,
    )


def _replayed(builder: Builder, changes: Changes, toolchains: Toolchains) -> Build:
    text, account = builder.checked_build(changes)
    return _build(builder.subject, changes, builder.figures(text), text, account, toolchains)


def _build(
    subject: Subject,
    changes: Changes,
    figures: tuple[Figures, ...],
    text: str,
    account: list[str],
    toolchains: Toolchains,
) -> Build:
    identity = subject.toolchain.identity
    linker = subject.toolchain
    if Action.LINK not in linker.actions:  # distributions package lld apart from LLVM
        linker = next(iter(toolchains.of_kind("embedded")), linker)
    if Action.LINK not in linker.actions:
        raise HotloopError(
            f"{identity} has no llvm-mc and ld.lld to make a code object", fix=HOW_TO_GET["embedded"]
        )
    present = {
        name: value
        for kernel in subject.module.kernels
        for name, value in subject.module.attributes(kernel).items()
    }
    is_stock = changes.mir is None and not subject.provenance.proxy
    return Build(
        functions=figures,
        changes=tuple(account),
        stock_options=levers.stock_line(changes.settings, identity.kind, present) if is_stock else None,
        assembly=text,
        code_object=linker.run(subject.job(Action.LINK, text)),
        recipe=Recipe(
            input_sha256=subject.sha256,
            stage=subject.provenance.stage,
            cpu=subject.cpu,
            fp_fusion=subject.provenance.fp_fusion,
            toolchain=identity,
            changes=changes,
            assembly_sha256=_sha256(text),
        ).dumps(),
    )


def _write(folder: OutputFolder, tuning: Tuning) -> tuple[str, ...]:
    builds = {
        "best": tuning.best,
        "direct": tuning.direct,
        "settings-only": tuning.settings_only or tuning.direct,
    }
    builds |= {f"alternative-{number}": build for number, build in enumerate(tuning.alternatives, 1)}
    return folder.write({name: _files(build) for name, build in builds.items()}, remove_others=True)


def _files(build: Build) -> tuple[bytes, bytes, bytes]:
    return build.assembly.encode(), build.code_object, build.recipe.encode()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """MIR is many small objects and few cycles. At the usual rate, collecting takes a fifth of our time."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 200_000) if usual[0] else 0, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
