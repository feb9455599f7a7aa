"""What an instruction makes of values that are only partly known.

The emulator computes a result whose sources are all known. The integer arithmetic that addresses are made of
keeps what is known of its sources. Any other result is a new symbol.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import cache, reduce

import numpy as np

from hotloop.amd.analysis.routes import Block, Routes
from hotloop.amd.emulate.calculator import Calculator
from hotloop.amd.emulate.decoder import Decoder
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.isa import opcodes, operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.amd.isa.registers import EXEC, SCALARS, SCC, VECTOR
from hotloop.amd.lanes.masks import Masks
from hotloop.amd.lanes.spills import Spills
from hotloop.amd.lanes.state import Registers, flags_of
from hotloop.amd.lanes.value import LANE, Value, chosen, fingerprint, folded, known, opaque
from hotloop.base.errors import HotloopError

Results = dict[int, Value]  # by register
_ONE, _LOW_24 = known(1), known(0xFFFFFF)


def _small(value: Value, bits: int) -> Value:
    """For an instruction that would sign-extend or cut a value with more bits."""
    if (value.possible >> bits).any():
        raise Unsupported
    return value


def _field(value: Value, first: Value, width: Value) -> Value:
    return value >> first & (_ONE << _small(width, 5)) - _ONE


# The low word of the result, from the low words of the sources.
_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "v_add_u32 v_add_i32 v_add_co_u32 s_add_u32 s_add_i32 s_addk_i32": operator.add,
    "v_sub_u32 v_sub_i32 v_sub_co_u32 s_sub_u32 s_sub_i32": operator.sub,
    "v_subrev_u32 v_subrev_co_u32": lambda a, b: b - a,
    "v_mul_lo_u32 s_mul_i32 s_mulk_i32": operator.mul,
    "v_mul_u32_u24": lambda a, b: (a & _LOW_24) * (b & _LOW_24),
    "v_mul_i32_i24": lambda a, b: _small(a, 23) * _small(b, 23),
    "v_mad_u32_u24": lambda a, b, c: (a & _LOW_24) * (b & _LOW_24) + c,
    "v_mad_i32_i24": lambda a, b, c: _small(a, 23) * _small(b, 23) + c,
    "v_mad_u64_u32 v_mad_i64_i32": lambda a, b, c: a * b + c,
    "v_and_b32 s_and_b32": operator.and_,
    "v_or_b32 s_or_b32": operator.or_,
    "v_xor_b32 s_xor_b32": operator.xor,
    "v_not_b32 s_not_b32": operator.invert,
    "s_andn2_b32": lambda a, b: a & ~b,
    "s_lshl_b32": operator.lshift,
    "s_lshr_b32": operator.rshift,
    "s_ashr_i32": lambda x, n: _small(x, 31) >> n,
    "v_lshlrev_b32": lambda n, x: x << n,
    "v_lshrrev_b32": lambda n, x: x >> n,
    "v_ashrrev_i32": lambda n, x: _small(x, 31) >> n,
    "v_bfe_u32": _field,
    "s_bfe_u32": lambda x, where: _field(x, where, where >> known(16)),
    "v_add3_u32": lambda a, b, c: a + b + c,
    "v_or3_b32": lambda a, b, c: a | b | c,
    "v_and_or_b32": lambda a, b, c: a & b | c,
    "v_xad_u32": lambda a, b, c: (a ^ b) + c,
    "v_lshl_add_u32 v_lshl_add_u64": lambda a, n, c: (a << n) + c,
    "v_add_lshl_u32": lambda a, b, n: a + b << n,
    "v_lshl_or_b32": lambda a, n, c: a << n | c,
    **{f"s_lshl{n}_add_u32": lambda a, b, n=n: (a << known(n)) + b for n in range(1, 5)},
}
_ARITHMETIC = {name: function for names, function in _ARITHMETIC.items() for name in names.split()}
_ON_MASKS: dict[str, Callable[[Masks, Value, Value], Value]] = {
    "and": Masks.both,
    "or": Masks.either,
    "xor": Masks.one_of,
    "andn2": lambda masks, a, b: masks.both(a, masks.others(b)),
    "orn2": lambda masks, a, b: masks.either(a, masks.others(b)),
    "andn1": lambda masks, a, b: masks.both(masks.others(a), b),
    "not": lambda masks, a, _: masks.others(a),
}
_MOVES = ("v_mov_b32", "v_mov_b64", "v_accvgpr_", "s_mov_b")


def is_not_zero(words: Sequence[Value]) -> Value:
    """As 1 or 0."""
    is_set = reduce(operator.or_, (each.ones != 0 for each in words))
    may_be = reduce(operator.or_, (each.unknown != 0 for each in words)) & ~is_set
    symbol = fingerprint("not zero", *(each.identity for each in words))
    return Value(is_set.astype(np.uint32), symbol, may_be.astype(np.uint32))


class Transfer:
    def __init__(self, routes: Routes, spills: Spills, waves: int) -> None:
        self._routes, self._spills = routes, spills
        self._calculator = Calculator(routes.program, waves)

    def apply(self, each: Instruction, block: Block, state: Registers, when: Hashable) -> None:
        """`when` tells this from every other run of the instruction, except in later trips of a loop."""
        written, results = self._spills.writes(each), {}
        is_skipped = block.may_skip and each.mnemonic[0] != "s"
        if not (is_skipped or Trait.OPAQUE in each.effects.traits or self._routes.is_widened(each)):
            results = self._results(each, _Sources(each, state, when, self._routes))
        for number in registers.members(written):
            if number in results:
                state.write(number, results[number], when)
            elif EXEC.bits >> number & 1:
                state.write(number, state.anything(number, when), when)
            else:
                state.held.pop(number, None)

    def _results(self, each: Instruction, sources: _Sources) -> Results:
        if each.counters:
            return self._loaded(each, sources)
        if Trait.LANE_ACCESS in each.effects.traits:
            return _lane_access(each, sources)
        try:
            results = _copied(each, sources) or self._computed(each, sources) or _derived(each, sources)
        except (Unsupported, HotloopError):
            results = {}
        if len(results) < each.writes.bit_count():
            results = _symbols(each, sources, None) | results
        if each.unit is Unit.VALU:  # a mask has no flag for an inactive lane
            state = sources.state
            for number in (number for number in results if number < SCALARS):
                results[number] = state.masks.both(results[number], state.exec.halves[number % 2])
        return results

    def _loaded(self, each: Instruction, sources: _Sources) -> Results:
        if slots := self._spills.slots(each):
            data = next(bits for bits in each.effects.named if bits)
            ends = registers.members(data), registers.members(slots.bits)
            return {
                to: sources.read(at) for to, at in zip(*(ends if each.writes else ends[::-1]), strict=False)
            }
        if Trait.STORES in each.effects.traits or each.is_coherent or self._spills.may_be_private(each):
            return {}
        # Scalar loads are for memory that does not change.
        return _symbols(each, sources, None if each.unit is Unit.SMEM else sources.when)

    def _computed(self, each: Instruction, sources: _Sources) -> Results:
        inputs, state = sources.inputs, sources.state
        if each.unit is Unit.MFMA or (sources.crosses_lanes and not state.exec.is_full):
            return {}
        for number, value in inputs.items():
            if not value.is_known and (number < SCALARS or (value.unknown * state.exec.flags.possible).any()):
                return {}
        results = self._calculator.results(each, {number: value.number for number, value in inputs.items()})
        return {number: Value(array) for number, array in results.items()}


class _Sources:
    """What one instruction reads."""

    def __init__(self, instruction: Instruction, state: Registers, when: Hashable, routes: Routes) -> None:
        self.state, self.when = state, when
        self.crosses_lanes = _crosses_lanes(instruction.mnemonic, instruction.effects.traits)
        self._instruction, self._program = instruction, routes.program
        self._inputs: Results = {}

    @property
    def inputs(self) -> Results:
        if not self._inputs:
            effects = self._instruction.effects
            self._inputs = {
                n: self.read(n) for n in registers.members(effects.inputs | effects.reads & VECTOR)
            }
        return self._inputs

    def read(self, number: int) -> Value:
        return (self.state.whole if self.crosses_lanes else self.state.read)(number, self.when)

    def word(self, index: int, word: int = 0) -> Value:
        """Of an operand."""
        each = self._instruction
        if span := registers.span(text := each.operands[index]):
            return self.read(span.first + word)
        kind = "i64" if each.name.endswith("64") else "u32"
        number = Decoder(each, self._program).constant(text, kind)
        return known(operands.signed(number, 16) if each.name.endswith("k_i32") else number >> 32 * word)


@cache
def _crosses_lanes(mnemonic: str, traits: Trait) -> bool:
    if (unit := opcodes.opcode(mnemonic).unit) is Unit.LDS:
        return Trait.LOADS not in traits or "_tr_" in mnemonic
    return unit is Unit.MFMA or bool(traits & (Trait.DPP | Trait.PERMLANE))


def _copied(each: Instruction, sources: _Sources) -> Results:
    if not each.name.startswith(_MOVES) or each.effects.modifiers:
        return {}
    return {number: sources.word(1, word) for word, number in enumerate(registers.members(each.writes))}


def _derived(each: Instruction, sources: _Sources) -> Results:
    name, targets = each.name, [*registers.members(each.effects.named[0])]
    if name == "v_bitop3_b32":
        return {targets[0]: _by_truth_table(each.modifier("bitop3"), [sources.word(n) for n in (1, 2, 3)])}
    if each.effects.modifiers:
        return {}
    if name in _ARITHMETIC:
        roles = each.opcode.roles.ljust(len(each.operands), "r")
        return {
            targets[0]: _ARITHMETIC[name](*(sources.word(n) for n, role in enumerate(roles) if role in "rx"))
        }
    if name == "v_cndmask_b32":
        return {targets[0]: chosen(flags_of(*_mask(each, sources)), sources.word(2), sources.word(1))}
    if name.startswith("s_cselect_b"):
        scc = sources.read(SCC.first) & _ONE
        return {to: chosen(scc, sources.word(1, n), sources.word(2, n)) for n, to in enumerate(targets)}
    _, operation, *rest = name.split("_")
    if name[0] != "s" or operation not in _ON_MASKS or rest not in (["b64"], ["saveexec", "b64"]):
        return {}
    state, saves = sources.state, len(rest) > 1
    others = state.exec.halves if saves else [sources.word(-1, n) for n in range(2)]
    halves = [_ON_MASKS[operation](state.masks, sources.word(1, n), others[n]) for n in range(2)]
    results = dict(zip(targets, others if saves else halves, strict=True)) | {SCC.first: is_not_zero(halves)}
    return results | (dict(zip(registers.members(EXEC.bits), halves, strict=True)) if saves else {})


def _mask(each: Instruction, sources: _Sources) -> list[Value]:
    if not each.effects.masks:
        raise Unsupported
    return [sources.read(number) for number in registers.members(each.effects.masks)]


def _by_truth_table(table: int, sources: Sequence[Value]) -> Value:
    """A bit is known where every row that the sources allow gives the same."""
    gives = [np.zeros((1, 1), np.uint32)] * 2
    for row in range(8):
        allowed = (
            each.possible if row & bit else ~each.ones for each, bit in zip(sources, (4, 2, 1), strict=True)
        )
        gives[table >> row & 1] = gives[table >> row & 1] | reduce(operator.and_, allowed)
    symbol = fingerprint(table, *(each.identity for each in sources))
    return Value(gives[1] & ~gives[0], symbol, gives[0] & gives[1])


def _lane_access(each: Instruction, sources: _Sources) -> Results:
    state, (target,) = sources.state, registers.members(each.writes)
    source = next(registers.members(each.effects.named[1]), 0)
    if each.name == "v_readfirstlane_b32":
        flags = state.exec.flags
        first = flags.possible.argmax(axis=1)[:, None]
        value = sources.read(source)
        is_uniform = (value.identity == value.of_lanes(first).identity) | (flags.possible == 0)
        return {target: value.of_lanes(first)} if flags.is_known or is_uniform.all() else {}
    try:
        lane, written = sources.word(2) & known(63), sources.word(1)
    except (Unsupported, HotloopError):
        return {}
    if not lane.is_known:
        return {}
    if each.name == "v_readlane_b32":
        return {target: state.whole(source, sources.when).of_lanes(lane.number)}
    flags = Value((lane.number == LANE).astype(np.uint32))  # whether or not the lane is active
    state.held[target] = chosen(flags, written, state.whole(target, sources.when))
    return {target: state.whole(target, sources.when)}


def _symbols(each: Instruction, sources: _Sources, when: Hashable) -> Results:
    """They depend on what the registers hold and not on their names, so a copy of some code has the same."""
    effects, inputs = each.effects, sources.inputs
    spelling = [operands.bare(text)[1] if bits else text for text, bits in zip(*effects[:3:2], strict=True)]
    ordered = [n for bits in effects.named for n in registers.members(bits) if n in inputs]
    identities = [inputs[n].identity for n in (*ordered, *sorted(inputs.keys() - ordered))]
    mixed = fingerprint((each.name, *spelling, *effects.modifiers.items(), when), *identities)
    if sources.crosses_lanes:
        mixed = fingerprint(
            "lanes", folded(mixed), *(half.identity for half in sources.state.exec.halves), LANE
        )
    elif effects.masks or "mbcnt" in each.name or "addtid" in each.name or "div_fmas" in each.name:
        mixed = fingerprint("lanes", mixed, LANE)
    results = {}
    for word, number in enumerate(registers.members(each.writes)):
        results[number] = opaque(
            word, folded(mixed) if number < SCALARS and each.unit is Unit.VALU else mixed
        )
    if SCC.first in results:
        results[SCC.first] &= _ONE
    if each.counters and each.name.endswith(("ubyte", "ushort", "_u8", "_u16")):
        results = {
            n: value & known(0xFF if each.name[-1] in "e8" else 0xFFFF) for n, value in results.items()
        }
    return results
