"""Measure, explain and fix what a compiler's back end did to an accelerator kernel.

The names in `__all__` are the public API. The modules below this one are not.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotloop.amd.emulate.result import Equivalence, Run
    from hotloop.ascend.result import SyncCheck, SyncOptimization, SyncStats
    from hotloop.base.agreement import Agreement
    from hotloop.base.errors import HotloopError, Undecided
    from hotloop.commands.ablate.job import ablate
    from hotloop.commands.ablate.result import Ablation
    from hotloop.commands.bench.job import bench, bench_outputs, bench_samples
    from hotloop.commands.bench.result import Timing
    from hotloop.commands.diff.job import Diff, diff
    from hotloop.commands.doctor.job import Doctor, doctor
    from hotloop.commands.link.job import link
    from hotloop.commands.link.result import Link
    from hotloop.commands.mfma.job import mfma
    from hotloop.commands.mfma.result import Audit
    from hotloop.commands.run.job import equiv, run
    from hotloop.commands.scan.job import scan
    from hotloop.commands.scan.result import Scan
    from hotloop.commands.stats.job import Stats, stats
    from hotloop.commands.summary.job import summary_show, summary_write
    from hotloop.commands.summary.result import Summary
    from hotloop.commands.sync.job import sync_check, sync_optimize, sync_stats
    from hotloop.commands.tune.folder import FolderTuning, tune_folder
    from hotloop.commands.tune.job import tune
    from hotloop.commands.tune.replay import replay
    from hotloop.commands.tune.result import Build, Interrupted, Tuning
    from hotloop.commands.verify.job import verify
    from hotloop.commands.verify.result import Verification
    from hotloop.triton_plugin.hook import Recipes, RecipeWarning, use_recipes
    from hotloop.triton_plugin.kernel import TritonKernel, from_triton

__all__ = [
    "Ablation",
    "Agreement",
    "Audit",
    "Build",
    "Diff",
    "Doctor",
    "Equivalence",
    "FolderTuning",
    "HotloopError",
    "Interrupted",
    "Link",
    "RecipeWarning",
    "Recipes",
    "Run",
    "Scan",
    "Stats",
    "Summary",
    "SyncCheck",
    "SyncOptimization",
    "SyncStats",
    "Timing",
    "TritonKernel",
    "Tuning",
    "Undecided",
    "Verification",
    "ablate",
    "bench",
    "bench_outputs",
    "bench_samples",
    "diff",
    "doctor",
    "equiv",
    "from_triton",
    "link",
    "mfma",
    "replay",
    "run",
    "scan",
    "stats",
    "summary_show",
    "summary_write",
    "sync_check",
    "sync_optimize",
    "sync_stats",
    "tune",
    "tune_folder",
    "use_recipes",
    "verify",
]

_HOMES = {
    "commands.ablate.job": ("ablate",),
    "commands.ablate.result": ("Ablation",),
    "base.agreement": ("Agreement",),
    "commands.mfma.job": ("mfma",),
    "commands.mfma.result": ("Audit",),
    "commands.run.job": ("equiv", "run"),
    "amd.emulate.result": ("Equivalence", "Run"),
    "base.errors": ("HotloopError", "Undecided"),
    "commands.link.job": ("link",),
    "commands.link.result": ("Link",),
    "commands.summary.result": ("Summary",),
    "commands.verify.result": ("Verification",),
    "commands.summary.job": ("summary_show", "summary_write"),
    "commands.verify.job": ("verify",),
    "commands.diff.job": ("Diff", "diff"),
    "commands.doctor.job": ("Doctor", "doctor"),
    "commands.stats.job": ("Stats", "stats"),
    "commands.sync.job": ("sync_check", "sync_optimize", "sync_stats"),
    "ascend.result": ("SyncCheck", "SyncOptimization", "SyncStats"),
    "commands.bench.job": ("bench", "bench_outputs", "bench_samples"),
    "commands.bench.result": ("Timing",),
    "commands.tune.folder": ("FolderTuning", "tune_folder"),
    "commands.scan.result": ("Scan",),
    "commands.scan.job": ("scan",),
    "triton_plugin.hook": ("RecipeWarning", "Recipes", "use_recipes"),
    "triton_plugin.kernel": ("TritonKernel", "from_triton"),
    "commands.tune.job": ("tune",),
    "commands.tune.replay": ("replay",),
    "commands.tune.result": ("Build", "Interrupted", "Tuning"),
}


def __getattr__(name: str) -> object:
    """Each name is imported on first use, so that a command loads only what it runs."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
