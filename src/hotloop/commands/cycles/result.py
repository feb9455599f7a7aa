"""What `cycles` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from hotloop.amd.timing.result import KernelCycles
from hotloop.llvm.experiment.provenance import Provenance


@dataclass(frozen=True, slots=True)
class Unmodelled:
    file: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Fit:
    """The memory latency at which the model comes closest to the loop that took most time in a trace."""

    file: str  # of the trace
    kernel: str
    header: str
    measured_cycles_per_trip: int
    latency: int | None  # None if the loop's time does not depend on it
    cycles_per_trip: int  # modelled, at that latency


@dataclass(frozen=True, slots=True, kw_only=True)
class Cycles:
    file: str
    compiled_by: Provenance | None  # None unless a file is LLVM IR
    kernels: tuple[KernelCycles, ...]
    unmodelled: tuple[Unmodelled, ...] = ()  # in a folder
    fit: Fit | None = None
    source_paths: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)  # not public
