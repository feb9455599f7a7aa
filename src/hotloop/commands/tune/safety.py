"""What `lint` says of a build, and the waits and nops that mend it."""

from __future__ import annotations

from typing import NamedTuple

from hotloop.amd.code import assembly
from hotloop.amd.isa import hazards
from hotloop.amd.mend import additions
from hotloop.amd.mend.additions import Additions
from hotloop.base import cache
from hotloop.base.errors import Undecided


class Safety(NamedTuple):
    hazard: str | None = None  # the first that the build has
    additions: Additions = {}  # noqa: RUF012
    left: str | None = None  # the first hazard that these do not mend
    doubt: str | None = None  # the first thing that cannot be decided
    unclear: tuple[str, ...] = ()  # the kernels with any such thing


def of(text: str) -> Safety:
    name = cache.key("safety", cache.code_version(), text.encode())
    if not (record := cache.load_json(name)):
        found = _examined(text)
        cache.store_json(name, record := [found.hazard, [*found.additions.items()], *found[2:]])
    hazard, added, left, doubt, unclear = record
    added = {(name, index): tuple(lines) for (name, index), lines in added}
    return Safety(hazard, added, left, doubt, tuple(unclear))


def mended(text: str, added: Additions) -> str:
    if not added:
        return text
    program = assembly.parse(text)
    result = additions.applied(text, program, added)
    additions.require_only_waits_added(program, assembly.parse(result))
    return result


def _examined(text: str) -> Safety:
    from hotloop.amd.check.kernel import Checks  # NumPy loads slower than a repeated search runs
    from hotloop.amd.mend.mender import Mender

    def check(added: Additions) -> list[Checks]:
        changed = assembly.parse(mended(text, added)) if added else program
        return [Checks(changed, kernel) for kernel in changed.kernels]

    def first_hazard(checks: list[Checks]) -> str | None:
        found = ((each.routes.kernel.name, h) for each in checks for h in each.hazards if not h.is_disputed)
        return next((f"in {name}, at {h.second.source or h.second.place}, {h}" for name, h in found), None)

    program = assembly.parse(text)
    try:
        added: Additions = {}
        checks = check(added)
        if hazard := first_hazard(checks):
            checks = check(added := Mender(program, check, strict=False).additions(checks))
        doubts = (f"`{at}` at {at.place} {reason}" for each in checks for at, reason in each.gaps)
        unclear = tuple(each.routes.kernel.name for each in checks if each.gaps)
        return Safety(hazard, added, first_hazard(checks), next(doubts, None), unclear)
    except Undecided as error:
        doubt = f"it {error.cause}" if program.cpu not in hazards.CPUS else error.cause
        return Safety(doubt=doubt, unclear=tuple(kernel.name for kernel in program.kernels))
