"""The function attributes that say how a kernel is launched, and what a function needs of it."""

from __future__ import annotations

from collections.abc import Mapping

from hotloop.base.errors import HotloopError

SIZE = "amdgpu-flat-work-group-size"
WAVES = "amdgpu-waves-per-eu"
GROUPS = "amdgpu-max-num-workgroups"
UNIFORM = "uniform-work-group-size"
AGPRS = "amdgpu-agpr-alloc"
LDS_SIZE = "amdgpu-lds-size"
ANY_SIZE = (1, 1024)
ANY_COUNT = (2**32 - 1,) * 3

UNNEEDED = "amdgpu-no-"
# From AMDGPUAttributes.def. One that is missing here is only passed on when it need not be.
IMPLICIT_ARGUMENTS = tuple(
    UNNEEDED + name
    for name in (
        *"dispatch-ptr queue-ptr dispatch-id implicitarg-ptr multigrid-sync-arg hostcall-ptr".split(),
        *"heap-ptr lds-kernel-id default-queue completion-action flat-scratch-init".split(),
        *(f"{kind}-id-{axis}" for kind in ("workgroup", "workitem", "cluster") for axis in "xyz"),
    )
)


def numbers(
    attributes: Mapping[str, str], name: str, default: tuple[int, ...], function: str
) -> tuple[int, ...]:
    """Only a number of waves may leave out its maximum."""
    if name not in attributes:
        return default
    parts = [part.strip() for part in attributes[name].split(",")]
    counts = (1, 2) if name == WAVES else (len(default),)
    if len(parts) not in counts or not all(part.isdecimal() and int(part[:11]) < 2**32 for part in parts):
        raise HotloopError(
            f'{function} has "{name}"="{attributes[name]}", which is not {len(default)} numbers'
        )
    return (*map(int, parts), *default[len(parts) :])
