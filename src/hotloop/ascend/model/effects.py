"""What one op does to memory, flags and barriers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from hotloop.ascend import hardware
from hotloop.ascend import pto_fields as fields
from hotloop.ascend.hardware import Pipe, Risk
from hotloop.ascend.model import integers
from hotloop.ascend.model.buffers import Buffer, Choice, Tile, View, candidates
from hotloop.ascend.model.events import Access, Barrier, Event, Flag, FlagName, Mode, Trip, Work
from hotloop.ascend.model.memory import Root
from hotloop.ascend.model.operands import Scope, makes_values
from hotloop.ascend.pto import Op
from hotloop.ascend.pto_fields import MemoryType

BARRIERS = ("pto.barrier", "pto.barrier_sync")
SETS = ("pto.set_flag", "pto.set_flag_dyn", "pto.record_event")
WAITS = ("pto.wait_flag", "pto.wait_flag_dyn", "pto.wait_event")
FLAGS = SETS + WAITS
RESHAPE = "pto.set_validshape"
HANDLE_CHANGES = (RESHAPE, "pto.tassign", "pto.tpop")

_POINTERS = "Different pointer arguments do not overlap."
_FIFO = "Each popped tile has a slot that no other tile overlaps, and that the FIFO's protocol guards."
OTHER_CORES = "Only this core is checked. What other cores see of global memory, and when, is not."
_BYTES = len(hardware.HIDDEN_SCRATCH)
_HIDDEN = Tile(
    MemoryType("vec", (1, _BYTES), 1, (1, _BYTES), False, False, False, 1),
    hardware.HIDDEN_SCRATCH.start,
    (1, _BYTES),
)

Touch = tuple[Buffer | Choice, Mode]


def barrier_pipe(op: Op) -> Pipe | None:
    return hardware.PIPES.get("".join(fields.words(op))) if op.name in BARRIERS else None


def flag_pipes(op: Op) -> list[Pipe | None]:
    """The source and the destination."""
    return [hardware.PIPES.get(word) for word in [*fields.words(op), "", ""][:2]]


class Effects:
    """Makes events, and numbers their accesses."""

    def __init__(self, scope: Scope, arch: str, tci_is_scalar: bool) -> None:
        self.scope = scope
        self.trips: tuple[Trip, ...] = ()
        self.works: list[Work] = []
        self.waits: list[Flag] = []
        self.size = 0
        self.assumptions: dict[str, None] = {}
        self.shared: set[str] = (
            set()
        )  # the names of tiles that may have others, as through a select or a loop
        self._arch = arch
        self._tci_is_scalar = tci_is_scalar

    def event(self, op: Op) -> Event | None:
        if op.name in BARRIERS:
            pipe = barrier_pipe(op)
            is_known = pipe is not None or fields.words(op) == ["PIPE_ALL"]
            return Barrier(op, pipe) if is_known else self.unknown(op, "its pipe is not known")
        if op.name in FLAGS:
            return self._flag(op)
        if op.name in hardware.OPS:
            return self._tile_op(op, hardware.OPS[op.name])
        if op.name in (RESHAPE, "pto.tassign") and op.operands and op.operands[0] in self.shared:
            if op.name != RESHAPE:
                return self.unknown(op, "it moves a tile that goes by several names")
            if self.scope.buffers(op.operands[0]):
                return None  # under each of those names, its valid shape is unknown from the start
        if op.name == RESHAPE and op.operands:
            valid = tuple(map(self.scope.integer, op.operands[1:]))
            if len(valid) == 2 and self.scope.change(op.operands[0], lambda tile: replace(tile, valid=valid)):
                return None
        elif op.name == "pto.tassign" and len(op.operands) == 2:
            address = self.scope.integer(op.operands[1])
            if self.scope.change(
                op.operands[0], lambda tile: replace(tile, address=address, root=None, origin=None)
            ):
                self.scope.values |= dict.fromkeys(op.results, self.scope.values[op.operands[0]])
                return self.work(op, Pipe.V, Risk.STATEFUL, ())
        elif op.name in ("pto.load_scalar", "pto.store_scalar"):
            return self._scalar(op)
        elif op.name in ("pto.tpush", "pto.tpop", "pto.tfree") or op.name.startswith("pto.initialize_l2"):
            return self._fifo(op)
        elif op.name in hardware.OTHER_CORES:
            self.assumptions[OTHER_CORES] = None
            if not any(isinstance(b, Tile) for name in op.operands for b in self.scope.buffers(name)):
                return self.work(op, Pipe.S, Risk.STATEFUL, ())
        if op.name in hardware.SEVERAL_PIPES:
            return self.unknown(op, "it runs on several pipes")
        if makes_values(op):
            return self.unknown(op, "the memory that it names cannot be worked out")
        return self.unknown(
            op, "it is a call" if op.name.endswith("call") else "hotloop does not know what it does"
        )

    def unknown(self, op: Op, doubt: str) -> Work:
        for name in op.operands:  # it may change any handle that it is given
            self.forget(name, address=False)
        return self.work(op, Pipe.V, Risk.STATEFUL, (), doubt)

    def forget(self, name: str, *, address: bool) -> None:
        """The valid shape of a handle, and perhaps its address."""
        unknown = self.scope.unknown

        def vague(tile: Tile) -> Tile:
            tile = tile.with_any_valid("a valid size", self.scope.depth)
            return (
                replace(tile, address=unknown(f"the address of {name}"), root=None, origin=None)
                if address
                else tile
            )

        reserved = len(self.scope.reserved)
        self.scope.change(name, vague)
        del self.scope.reserved[reserved:]

    def work(
        self, op: Op, pipe: Pipe, risk: Risk, touches: Sequence[Touch], doubt: str | None = None
    ) -> Work:
        bits = range(self.size, self.size + 1 + len(touches))
        self.size = bits.stop
        accesses = tuple(
            Access(value, mode, bit) for (value, mode), bit in zip(touches, bits[1:], strict=True)
        )
        for buffer in (buffer for access in accesses for buffer in access.buffers):
            if isinstance(buffer, View):
                self.assumptions[_POINTERS] = None
            elif not isinstance(buffer.address, int):
                self.scope.unsettled.append(buffer.address)
        for name in op.results:
            if op.name != "pto.tassign":
                self.scope.values[name] = self.scope.unknown(name)
        self.works.append(Work(op, pipe, risk, accesses, self.trips, bits, doubt))
        return self.works[-1]

    def _flag(self, op: Op) -> Event:
        words = fields.words(op)
        number = self.scope.integer(
            op.operands[0] if op.operands else "".join(words[2:]).removeprefix("EVENT_ID")
        )
        if not isinstance(number, int):
            self.scope.unsettled.append(number)
            return self.unknown(op, "its event id cannot be worked out")
        match flag_pipes(op):
            case [Pipe() as source, Pipe() as destination] if source is not destination:
                flag = Flag(op, FlagName(source, destination, number), op.name in SETS, self.size)
                if not flag.sets:
                    self.size += 1
                    self.waits.append(flag)
                return flag
        return self.unknown(op, "it does not name two pipes")

    def _buffers(self, names: Sequence[str]) -> list[Buffer | Choice]:
        values = map(self.scope.values.get, names)
        return [value for value in values if isinstance(value, Tile | View | Choice)]

    def _tile_op(self, op: Op, effects: hardware.Effects) -> Work:
        ins, outs = map(self._buffers, fields.ins_and_outs(op) or ((), ()))
        if len(ins) + len(outs) != fields.memory_operands(op) or not (ins or outs):
            return self.unknown(op, "its operands are not known")
        if len(outs) > 1 and op.name != "pto.tmrgsort":
            return self.unknown(op, "its form with several results may run on several pipes")
        sources, scratch = ins[: effects.sources], ins[effects.sources :]
        source, destination = (candidates(values[0])[0].space if values else "" for values in (sources, outs))
        if (pipe := effects.routes.get((source, destination))) is None:
            return self.unknown(
                op, f"its pipe from {source or 'nothing'} to {destination or 'nothing'} is not known"
            )
        if op.name == "pto.tci" and scratch and self._arch == "a3" and not self._tci_is_scalar:
            pipe = Pipe.V
        if self._arch == "a5" and pipe is Pipe.V and not effects.a5_scratch:
            scratch = []
        touches: list[Touch] = [
            *((value, Mode.READ) for value in sources),
            *(
                (value, Mode.SCRATCH if pipe is Pipe.V or op.name == "pto.tci" else Mode.READ)
                for value in scratch
            ),
            *((value, Mode.WRITE if effects.fills else Mode.UPDATE) for value in outs),
        ]
        tiles = (buffer for value in sources for buffer in candidates(value) if isinstance(buffer, Tile))
        if (
            effects.hidden_scratch
            and self._arch == "a3"
            and not scratch
            and any(t.kind.column_major for t in tiles)
        ):
            touches.append((_HIDDEN, Mode.HIDDEN))
        return self.work(op, pipe, effects.risk, touches)

    def _scalar(self, op: Op) -> Work:
        pointer = self.scope.values.get(op.operands[-2]) if len(op.operands) > 1 else None
        if not isinstance(pointer, View):
            return self.unknown(op, "its pointer is not known")
        start = integers.add(pointer.start, self.scope.integer(op.operands[-1]), pointer.element_bytes)
        element = replace(pointer, start=start, dimensions=((1, 1),))
        return self.work(
            op, Pipe.S, Risk.TRANSFER, [(element, Mode.READ if "load" in op.name else Mode.WRITE)]
        )

    def _fifo(self, op: Op) -> Work:
        self.assumptions |= dict.fromkeys((_FIFO, OTHER_CORES))
        if op.name == "pto.tpop" and op.operands:
            slot = Root(f"slot popped at line {op.line}", self.scope.depth)
            self.scope.change(op.operands[0], lambda tile: replace(tile, address=0, root=slot, origin=None))
        if op.name.startswith("pto.initialize"):
            sizes = fields.settings(op)
            slot_size, slots = (fields.integer(sizes.get(name, "")) for name in ("slot_size", "slot_num"))
            for name in (name for name in op.operands if not self.scope.buffers(name)):
                low, high = integers.bounds(self.scope.integer(name))
                self.scope.reserved.append((low, high + (slot_size or math.inf) * (slots or math.inf)))
        if op.name not in ("pto.tpush", "pto.tpop"):
            return self.work(op, Pipe.S, Risk.STATEFUL, ())
        tile = self.scope.values.get(op.operands[0]) if op.operands else None
        if not isinstance(tile, Tile) or (op.name == "pto.tpush" and tile.space not in ("acc", "vec")):
            return self.unknown(op, "its tile is not known")
        if op.name == "pto.tpush":
            return self.work(
                op, Pipe.FIX if tile.space == "acc" else Pipe.MTE3, Risk.STATEFUL, [(tile, Mode.READ)]
            )
        # On A5 the other core has written the slot. On A2/A3 it is loaded from global memory.
        return self.work(op, Pipe.MTE2, Risk.STATEFUL, [(tile, Mode.WRITE)] * (self._arch == "a3"))
