"""Measure, explain and fix what a compiler's back end did to an accelerator kernel.

The names in `__all__` are the public API. The modules below this one are not.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotloop.ablation.job import ablate
    from hotloop.ablation.result import Ablation
    from hotloop.analysis.agreement import Agreement
    from hotloop.audit.job import mfma
    from hotloop.audit.result import Audit
    from hotloop.checking.job import equiv, run
    from hotloop.emulate.result import Equivalence, Run
    from hotloop.errors import HotloopError, Undecided
    from hotloop.linking.job import link
    from hotloop.linking.result import Link, Summary, Verification
    from hotloop.linking.summaries import summary_show, summary_write
    from hotloop.linking.verify import verify
    from hotloop.measure.diff import Diff, diff
    from hotloop.measure.doctor import Doctor, doctor
    from hotloop.measure.stats import Stats, stats
    from hotloop.pipes.job import sync_check, sync_optimize, sync_stats
    from hotloop.pipes.result import SyncCheck, SyncOptimization, SyncStats
    from hotloop.timing.job import bench, bench_outputs, bench_samples
    from hotloop.timing.result import Timing
    from hotloop.triage.batch import tune_folder
    from hotloop.triage.result import FolderTuning, Scan
    from hotloop.triage.scan import scan
    from hotloop.triton_plugin.hook import Recipes, RecipeWarning, use_recipes
    from hotloop.triton_plugin.kernel import TritonKernel, from_triton
    from hotloop.tuning.job import tune
    from hotloop.tuning.replay import replay
    from hotloop.tuning.result import Build, Interrupted, Tuning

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
    "ablation.job": ("ablate",),
    "ablation.result": ("Ablation",),
    "analysis.agreement": ("Agreement",),
    "audit.job": ("mfma",),
    "audit.result": ("Audit",),
    "checking.job": ("equiv", "run"),
    "emulate.result": ("Equivalence", "Run"),
    "errors": ("HotloopError", "Undecided"),
    "linking.job": ("link",),
    "linking.result": ("Link", "Summary", "Verification"),
    "linking.summaries": ("summary_show", "summary_write"),
    "linking.verify": ("verify",),
    "measure.diff": ("Diff", "diff"),
    "measure.doctor": ("Doctor", "doctor"),
    "measure.stats": ("Stats", "stats"),
    "pipes.job": ("sync_check", "sync_optimize", "sync_stats"),
    "pipes.result": ("SyncCheck", "SyncOptimization", "SyncStats"),
    "timing.job": ("bench", "bench_outputs", "bench_samples"),
    "timing.result": ("Timing",),
    "triage.batch": ("tune_folder",),
    "triage.result": ("FolderTuning", "Scan"),
    "triage.scan": ("scan",),
    "triton_plugin.hook": ("RecipeWarning", "Recipes", "use_recipes"),
    "triton_plugin.kernel": ("TritonKernel", "from_triton"),
    "tuning.job": ("tune",),
    "tuning.replay": ("replay",),
    "tuning.result": ("Build", "Interrupted", "Tuning"),
}


def __getattr__(name: str) -> object:
    """Each name is imported on first use, so that a command loads only what it runs."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
