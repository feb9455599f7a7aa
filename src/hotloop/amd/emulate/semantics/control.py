"""Branches, calls, waits and the other instructions that steer a wave."""

from __future__ import annotations

from functools import partial

import numpy as np

from hotloop.amd.code.program import LOAD_ADDRESS
from hotloop.amd.emulate.decoder import Decoder, Family
from hotloop.amd.emulate.faults import FaultKind, Stop, Unsupported
from hotloop.amd.emulate.op import BARRIER, END, Step
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa import operands
from hotloop.amd.isa.opcodes import Counter
from hotloop.amd.isa.registers import EXEC, M0, SCC, VCC, Span

INDEXED = {"DST": 1 << 15, "SRC0": 1 << 12, "SRC1": 1 << 13, "SRC2": 1 << 14}  # flags in M0, by operand


def _plain(result: int | None = None) -> Family:
    """An instruction that changes nothing here, whatever its operands."""

    def decode(decoder: Decoder) -> Step:
        decoder.whole_text()
        return lambda waves: result

    return decode


def _wait(decoder: Decoder) -> Step:
    text = decoder.whole_text()
    if not {name.removesuffix("_sat") for name in operands.calls(text)} <= {*Counter, "expcnt"}:
        raise Unsupported(f"with {text}")
    waits = decoder.instruction.waits(decoder.evaluate).items()

    def step(waves: Waves) -> None:
        for counter, count in waits:
            waves.counters.wait(counter, count)

    return step


def _branch(condition: Span | None, if_zero: bool, decoder: Decoder) -> Step:
    decoder.whole_text()
    target, read = _label(decoder), decoder.reader(condition) if condition else None
    return lambda waves: None if read and not waves.agreed((read(waves) == 0) == if_zero) else target


def _label(decoder: Decoder) -> int:
    """One before the start of the program must not pass for `BARRIER` or `END`."""
    return decoder.program.targets[decoder.instruction.address] % 2**64


def _program_counter(saves: bool, jumps: bool, decoder: Decoder) -> Step:
    link = decoder.registers(0, 2, scalar=True) if saves else None
    label = _label(decoder) if decoder.name == "s_call_b64" and decoder.text(1) else None
    read = decoder.source(int(saves), "u64") if jumps else None
    following = np.array([LOAD_ADDRESS + decoder.instruction.address + 4], np.uint64).view(np.uint32)

    def step(waves: Waves) -> int | None:
        address = waves.agreed(read(waves)) if read else None
        if address is not None and address - LOAD_ADDRESS not in decoder.program.code:
            raise Stop(FaultKind.ADDRESS, f"jumps to {address:#x}, where there is no instruction")
        if link:
            waves.set_scalars(link, following)
        return label if address is None else address - LOAD_ADDRESS

    return step


def _skip_vectors(decoder: Decoder) -> Step:
    bits, number = decoder.source(0), decoder.source(1)
    return lambda waves: setattr(
        waves, "skipping", bool(waves.agreed(bits(waves) >> (number(waves) & 31) & 1))
    )


def _message(decoder: Decoder) -> Step:
    """An interrupt tells the host something, and changes nothing for the wave."""
    if (text := decoder.whole_text()) not in ("sendmsg(MSG_INTERRUPT)", "1", "0x1"):
        raise Unsupported(f"with {text}")
    return lambda waves: waves.issue()


def _trapping(decoder: Decoder) -> Step:
    def step(waves: Waves) -> None:
        raise Stop(FaultKind.TRAP, "traps")

    decoder.whole_text()
    return step


def _mode_field(decoder: Decoder, index: int) -> tuple[int, int]:
    """Its first bit, and its mask."""
    register, *field = operands.calls(text := decoder.text(index)).get("hwreg", [text])
    if register not in ("HW_REG_MODE", "1") or len(field) not in (0, 2):
        raise Unsupported(f"with {text}")
    first, width = (decoder.evaluate(number) % 33 for number in field or ("0", "32"))
    return first, (1 << width) - 1 << first


def _set_mode(decoder: Decoder) -> Step:
    (first, mask), read = _mode_field(decoder, 0), decoder.source(1)
    return lambda waves: waves.set_mode(waves.mode & ~mask | waves.agreed(read(waves)) << first & mask)


def _get_mode(decoder: Decoder) -> Step:
    (first, mask), target = _mode_field(decoder, 1), decoder.registers(0, 1, scalar=True)
    return lambda waves: waves.set_scalars(target, (waves.mode & mask) >> first)


def _indexing_on(decoder: Decoder) -> Step:
    """The index and the operands that it moves go into M0."""
    read = decoder.source(0)
    modes = operands.calls(decoder.text(1)).get("gpr_idx", [""])
    if not INDEXED.keys() >= set(modes):
        raise Unsupported(f"with {decoder.text(1)}")
    flags = sum(INDEXED[mode] for mode in set(modes))

    def step(waves: Waves) -> None:
        waves.set_scalars(M0, waves.scalars(M0) & 0xFFFF0F00 | read(waves) & 0xFF | flags)
        waves.indexing = True

    return step


def _indexing_off(decoder: Decoder) -> Step:
    return lambda waves: setattr(waves, "indexing", False)


def _relative_move(indexes_source: bool, size: int, decoder: Decoder) -> Step:
    spans = [decoder.registers(index, size, scalar=True) for index in range(2)]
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
    **dict.fromkeys(("s_nop", "v_nop"), _plain()),
    "s_waitcnt": _wait,
    "s_barrier": _plain(BARRIER),
    "s_endpgm": _plain(END),
    "s_trap": _trapping,
    **dict.fromkeys("s_sleep s_setprio s_wakeup s_icache_inv s_dcache_inv s_dcache_wb".split(), _plain()),
    **dict.fromkeys(("buffer_inv", "buffer_wbl2"), _plain()),
    "s_sendmsg": _message,
    "s_setvskip": _skip_vectors,
    "s_call_b64": partial(_program_counter, True, False),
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
