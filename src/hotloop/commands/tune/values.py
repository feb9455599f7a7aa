"""`tune --check`: a build must give the bits that the direct compile gives."""

from __future__ import annotations

from collections.abc import Sequence

from hotloop.amd.code import assembly
from hotloop.amd.emulate import comparison, launch
from hotloop.amd.emulate.execution import execute
from hotloop.amd.emulate.faults import FaultKind
from hotloop.base.errors import HotloopError
from hotloop.base.files import StrPath, protect
from hotloop.commands.tune.origin import Origin
from hotloop.commands.tune.output import OutputFolder
from hotloop.commands.tune.result import Check
from hotloop.commands.tune.safety import Safety, mended
from hotloop.llvm.experiment.round_trip import Rejected

_HAZARDS = (
    FaultKind.WAITCNT,
    FaultKind.WAIT_STATES,
    FaultKind.LDS_RACE,
)  # no launch file is to blame for these


class Reference:
    """The direct compile's run of one launch. It is made first, so that no search is lost to a bad launch."""

    def __init__(self, file: StrPath, origin: Origin, direct: Safety, folder: OutputFolder | None) -> None:
        self._launch, self._direct = launch.read(file), mended(origin.direct, direct.additions)
        protect(self._launch.files, folder.files if folder else ())
        self._run = run = execute(
            assembly.parse(self._direct), f"{origin.content.name}, compiled directly", self._launch
        )
        if run.faults and run.faults[0].kind in _HAZARDS:
            cause = f"compiles to code with a hazard that cannot be mended, at {run.faults[0]}"
            raise HotloopError(cause, file=origin.content.name, fix="`hotloop lint` says more.")
        if run.faults:
            raise HotloopError(
                f"makes the direct compile fault at {run.faults[0]}",
                file=file,
                fix="Give it fewer trips."
                if run.faults[0].kind is FaultKind.STEP_LIMIT
                else "Check its sizes and lds_bytes. `hotloop run` says more.",
            )
        self.shows_nothing = comparison.shows_nothing(self._launch, run)
        self.check = Check(launch=str(file), kernel=run.kernel, outputs=run.outputs, warnings=run.warnings)

    def require_same(self, text: str) -> None:
        if text == self._direct:
            return
        try:
            run = execute(assembly.parse(text), "the candidate", self._launch)
        except HotloopError as error:
            raise Rejected(f"its values cannot be checked: {error.cause}") from error
        if run.faults:
            raise Rejected(f"with {self.check.launch} it faults at {run.faults[0]}")
        for output in comparison.compare(self._launch, self._run, run).outputs:
            if not output.agreement.identical:
                most = output.agreement.max_abs_difference
                raise Rejected(f"with {self.check.launch} it changes {output}, by up to {most:.3g}")


def references(
    files: Sequence[StrPath], origin: Origin, direct: Safety, folder: OutputFolder | None
) -> list[Reference]:
    """A launch that skips every loop may stand beside one that does not."""
    found = [Reference(file, origin, direct, folder) for file in files]
    for check in (each.check for each in found):
        if all(each.shows_nothing for each in found if each.check.kernel == check.kernel):
            raise HotloopError(f"would show nothing. {' '.join(check.warnings)}", file=check.launch)
    return found
