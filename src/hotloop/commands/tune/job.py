"""`tune`: from an IR file to checked code objects on disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from hotloop.amd.code import assembly
from hotloop.amd.timing.facts import TIMED, checked_latency
from hotloop.amd.timing.times import LoopTime
from hotloop.base import content
from hotloop.base.errors import HotloopError, about
from hotloop.base.files import StrPath, several
from hotloop.base.workers import Progress, cores, rare_garbage_collection
from hotloop.commands.tune import ranking, recipe
from hotloop.commands.tune.builder import Builder
from hotloop.commands.tune.output import ALTERNATIVES, OutputFolder
from hotloop.commands.tune.package import Packager
from hotloop.commands.tune.plan import Plan
from hotloop.commands.tune.result import Build, Candidate, Failure, Interrupted, Tuning
from hotloop.commands.tune.search import Limits, Search
from hotloop.commands.tune.trials import Trial, Trials
from hotloop.llvm.experiment import subject as subjects
from hotloop.llvm.experiment.provenance import CompileOptions
from hotloop.llvm.experiment.round_trip import Rejected
from hotloop.llvm.toolchain import triton_cache
from hotloop.llvm.toolchain.base import JobFailed
from hotloop.llvm.toolchain.cluster import connected
from hotloop.llvm.toolchain.discovery import Toolchains


def tune(
    file: StrPath,
    out: StrPath | None = None,
    *,
    check: StrPath | Sequence[StrPath] = (),
    budget: int = 60,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    min_occupancy: int | None = None,
    latency: int | None = None,
    toolchain: str = "auto",
    mcpu: str | None = None,
    stage: str | None = None,
    fp_fusion: bool | None = None,
    respell: bool = False,
    progress: Progress | None = None,
) -> Tuning:
    """Search for a better build of the LLVM IR in `file`, and write it to the folder `out`, if given.

    `file` may be an entry of Triton's cache. Every build that is offered gives the direct compile's bits on
    the launch files in `check`. `latency` is that of memory, for the modelled cycles.
    """
    limits = Limits(
        budget=budget,
        seed=seed,
        jobs=cores() if jobs is None else jobs,
        timeout=timeout,
        min_occupancy=min_occupancy,
    )
    checked_latency(latency)
    file = triton_cache.ir_of(file)
    source = content.read(file, mcpu)
    folder = None if out is None else OutputFolder(Path(out), keep=[file])
    with connected(scheduler) as cluster, Toolchains(toolchain) as toolchains, rare_garbage_collection():
        options = CompileOptions(mcpu=mcpu, stage=stage, fp_fusion=fp_fusion, respell=respell)
        subject = subjects.load(source, toolchains, options)
        stock = None if file == "-" or subject.provenance.proxy else triton_cache.stock_assembly(file)
        if cluster:
            cluster.adopt(subject.toolchain)
            limits = replace(limits, jobs=jobs or min(cluster.threads, budget))
        with about(source.name):
            builder = Builder(subject, min_occupancy)
            trials = Trials(builder)
            packager = Packager(builder, toolchains, several(check), folder, trials.direct_compile().assembly)
            if packager.direct_safety.left:
                limits = replace(limits, budget=1)
            search = Search(trials, limits, progress or (lambda done, total: None))
            search.run()
            tuning = _conclude(search, packager)
    notes = [*tuning.notes, *(cluster.notes if cluster else ())]
    if stock and assembly.without_places(stock) != assembly.without_places(trials.direct_compile().assembly):
        notes.append(
            "The direct compile is not the code that Triton stored beside this IR. Options or knobs were set "
            "that the IR does not record, and use_recipes will not apply the result under them."
        )
    if folder and tuning.interrupted and _holds_better(folder, builder, tuning):
        notes.append(f"Nothing was written: {folder.path} has a result for this input that is no worse.")
    elif folder:
        tuning = replace(tuning, files=_write(folder, tuning))
    tuning = replace(tuning, notes=tuple(notes))
    if tuning.interrupted:
        raise Interrupted(tuning)
    return _timed(tuning, subject.dynamic_lds, latency) if tuning.cpu in TIMED else tuning


def _timed(tuning: Tuning, dynamic_lds: int, latency: int | None) -> Tuning:
    from hotloop.amd.timing.kernel import Launched, loop_times  # NumPy and Numba are slow to load

    @cache
    def times(text: str) -> dict[str, tuple[LoopTime, ...]]:
        return loop_times(assembly.parse(text), Launched(None, dynamic_lds or None), latency)

    best, direct = (replace(build, cycles=times(build.assembly)) for build in (tuning.best, tuning.direct))
    return replace(tuning, best=best, direct=direct)


def _conclude(search: Search, packager: Packager) -> Tuning:
    subject = search.trials.builder.subject
    failures = [trial.failure for trial in search.strategy.trials if trial.failure]
    builds: dict[Plan, Build | None] = {}

    def passing(trials: Sequence[Trial]) -> Iterator[Build]:
        """A candidate that fails a final check is dropped, and the next takes its place."""
        for trial in trials:
            if trial.plan not in builds:
                try:
                    builds[trial.plan] = packager.checked(
                        trial.changes, trial.figures, *search.trials.checked_build(trial)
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
    on_front = {trial.plan for trial in front}
    return Tuning(
        input=subject.name,
        cpu=subject.cpu,
        compiled_by=subject.provenance,
        best=best,
        direct=direct,
        settings_only=next(passing([trial for trial in ranked if trial.plan.is_stock])),
        round_trip=(search.round_trip and search.round_trip.figures) or None,
        alternatives=tuple(islice(others, ALTERNATIVES)),
        boundaries={place: trial.figures for place, trial in search.strategy.paying_boundaries().items()},
        compiles=search.compiles,
        checks=packager.checks,
        failures=tuple(failures),
        notes=tuple(search.notes),
        lint=packager.verdict,
        hazards=packager.hazards,
        interrupted=search.interrupted,
        candidates=tuple(
            Candidate(str(trial.plan), trial.figures, trial.plan.uses_mir, trial.plan in on_front)
            for trial in search.strategy.trials
            if trial.figures
        ),
    )


def _holds_better(folder: OutputFolder, builder: Builder, tuning: Tuning) -> bool:
    code, _, stored = folder.files_of("best")
    try:
        earlier = recipe.read(stored)
        if earlier.fp_fusion != tuning.compiled_by.fp_fusion or not earlier.is_for(builder.subject.content):
            return False
        held = builder.figures(content.read(code).text)
    except (HotloopError, Rejected):
        return False
    return ranking.total(held, "cost") <= ranking.total(tuning.best.functions, "cost")


def _write(folder: OutputFolder, tuning: Tuning) -> tuple[str, ...]:
    builds = {
        "best": tuning.best,
        "direct": tuning.direct,
        "settings-only": tuning.settings_only or tuning.direct,
    }
    builds |= {f"alternative-{number}": build for number, build in enumerate(tuning.alternatives, 1)}
    return folder.write(builds, remove_others=True)
