"""Branches, calls, waits and the other instructions that steer a wave."""

from __future__ import annotations

from functools import partial

import numpy as np

from hotloop.amd.emulate.counters import Counter
from hotloop.amd.emulate.decoder import Decoder, Family
from hotloop.amd.emulate.faults import FaultKind, Stop, Unsupported
from hotloop.amd.emulate.op import BARRIER, END, Step, Unit
from hotloop.amd.emulate.registers import EXEC, INDEXED, M0, MODE, SCC, VCC, Span
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa import operands

_NO_WAIT = {Counter.VM: 63, Counter.LGKM: 15}


def _plain(unit: Unit, result: int | None = None) -> Family:
    """An instruction that changes nothing here, whatever its operands."""

    def decode(decoder: Decoder) -> Step:
        decoder.op.unit = unit
        decoder.whole_text()
        return lambda waves: result

    return decode


def _nop(decoder: Decoder) -> Step:
    decoder.op.wait_states = decoder.evaluate(decoder.text(0)) % 16 + 1
    return _plain(Unit.NOP)(decoder)


def _wait(decoder: Decoder) -> Step:
    decoder.op.unit = Unit.WAIT
    if named := operands.calls(text := decoder.whole_text()):
        if not named.keys() <= {*Counter, "expcnt"}:
            raise Unsupported(f"with {text}")
        counts = {counter: decoder.evaluate(named[counter][0]) for counter in Counter if counter in named}
    else:
        packed = decoder.evaluate(text)
        counts = {Counter.VM: packed & 15 | packed >> 10 & 0x30, Counter.LGKM: packed >> 8 & 15}
    waits = [(counter, count) for counter, count in counts.items() if count < _NO_WAIT[counter]]

    def step(waves: Waves) -> None:
        for counter, count in waits:
            waves.counters.wait(counter, count)

    return step


def _branch(condition: Span | None, if_zero: bool, decoder: Decoder) -> Step:
    decoder.op.unit = Unit.BRANCH
    decoder.whole_text()
    target, code = decoder.statement.target, decoder.image.code
    is_inside = (
        target is not None and target < len(code) and code[target].function == decoder.statement.function
    )
    read = decoder.reader(condition) if condition else None

    def step(waves: Waves) -> int | None:
        if read and not waves.agreed((read(waves) == 0) == if_zero):
            return None
        if not is_inside:
            raise Stop(FaultKind.ADDRESS, "branches out of its function")
        return target

    return step


def _program_counter(saves: bool, jumps: bool, decoder: Decoder) -> Step:
    decoder.op.unit = Unit.BRANCH if jumps else Unit.SALU
    link = decoder.output(0, 2, scalar=True) if saves else None
    read = decoder.source(int(saves), "u64") if jumps else None
    following, indices = (
        np.array([decoder.statement.address + 4], np.uint64).view(np.uint32),
        decoder.image.indices,
    )

    def step(waves: Waves) -> int | None:
        address = waves.agreed(read(waves)) if read else None
        if address is not None and address not in indices:
            raise Stop(FaultKind.ADDRESS, f"jumps to {address:#x}, where there is no instruction")
        if link:
            waves.set_scalars(link, following)
        return None if address is None else indices[address]

    return step


def _trap(waves: Waves) -> None:
    raise Stop(FaultKind.TRAP, "traps")


def _trapping(decoder: Decoder) -> Step:
    decoder.whole_text()
    return _trap


def _mode_field(decoder: Decoder, index: int) -> tuple[int, int]:
    """Its first bit, and its mask."""
    decoder.op.unit = Unit.SALU
    decoder.op.reads |= MODE.bits
    register, *field = operands.calls(text := decoder.text(index)).get("hwreg", [text])
    if register not in ("HW_REG_MODE", "1") or len(field) not in (0, 2):
        raise Unsupported(f"with {text}")
    first, width = (decoder.evaluate(number) % 33 for number in field or ("0", "32"))
    return first, (1 << width) - 1 << first


def _set_mode(decoder: Decoder) -> Step:
    (first, mask), read = _mode_field(decoder, 0), decoder.source(1)
    decoder.op.writes |= MODE.bits
    return lambda waves: waves.set_mode(waves.mode & ~mask | waves.agreed(read(waves)) << first & mask)


def _get_mode(decoder: Decoder) -> Step:
    (first, mask), target = _mode_field(decoder, 1), decoder.output(0, 1, scalar=True)
    return lambda waves: waves.set_scalars(target, (waves.mode & mask) >> first)


def _indexing_on(decoder: Decoder) -> Step:
    """The index and the operands that it moves go into M0."""
    decoder.op.unit, read = Unit.SALU, decoder.source(0)
    decoder.op.writes |= M0.bits
    modes = operands.calls(decoder.text(1)).get("gpr_idx", [""])
    if not INDEXED.keys() >= set(modes):
        raise Unsupported(f"with {decoder.text(1)}")
    flags = sum(INDEXED[mode] for mode in set(modes))

    def step(waves: Waves) -> None:
        waves.set_scalars(M0, waves.scalars(M0) & 0xFFFF0F00 | read(waves) & 0xFF | flags)
        waves.indexing = True

    return step


def _indexing_off(decoder: Decoder) -> Step:
    decoder.op.unit = Unit.SALU
    return lambda waves: setattr(waves, "indexing", False)


def _relative_move(indexes_source: bool, size: int, decoder: Decoder) -> Step:
    decoder.op.unit = Unit.SALU
    spans = [decoder.registers(index, size, scalar=True) for index in range(2)]
    decoder.op.reads |= spans[1].bits * (not indexes_source)
    decoder.op.writes |= spans[0].bits * indexes_source
    read = decoder.reader(M0)

    def step(waves: Waves) -> None:
        moved = [*spans]
        moved[indexes_source] = indexed = Span(spans[indexes_source].first + waves.agreed(read(waves)), size)
        if indexed.first + size > VCC.first:
            raise Stop(FaultKind.REGISTERS, f"indexes s{indexed.first}, which does not exist")
        waves.fill_unwritten(moved[1].bits, None)
        waves.set_scalars(moved[0], waves.scalars(moved[1]))

    return step


TABLE: dict[str, Family] = {
    "s_nop": _nop,
    "v_nop": _plain(Unit.NOP),
    "s_waitcnt": _wait,
    "s_barrier": _plain(Unit.BARRIER, BARRIER),
    "s_endpgm": _plain(Unit.BRANCH, END),
    "s_trap": _trapping,
    **dict.fromkeys(("s_sleep", "s_setprio", "s_wakeup", "s_icache_inv"), _plain(Unit.SALU)),
    **dict.fromkeys(("s_dcache_inv", "s_dcache_wb"), _plain(Unit.SMEM)),
    **dict.fromkeys(("buffer_inv", "buffer_wbl2"), _plain(Unit.VMEM)),
    "s_branch": partial(_branch, None, False),
    "s_cbranch_scc0": partial(_branch, SCC, True),
    "s_cbranch_scc1": partial(_branch, SCC, False),
    "s_cbranch_vccz": partial(_branch, VCC, True),
    "s_cbranch_vccnz": partial(_branch, VCC, False),
    "s_cbranch_execz": partial(_branch, EXEC, True),
    "s_cbranch_execnz": partial(_branch, EXEC, False),
    "s_getpc_b64": partial(_program_counter, True, False),
    "s_setpc_b64": partial(_program_counter, False, True),
    "s_swappc_b64": partial(_program_counter, True, True),
    "s_setreg_b32": _set_mode,
    "s_setreg_imm32_b32": _set_mode,
    "s_getreg_b32": _get_mode,
    "s_set_gpr_idx_on": _indexing_on,
    "s_set_gpr_idx_off": _indexing_off,
    **{f"s_movrels_b{32 * size}": partial(_relative_move, True, size) for size in (1, 2)},
    **{f"s_movreld_b{32 * size}": partial(_relative_move, False, size) for size in (1, 2)},
}
