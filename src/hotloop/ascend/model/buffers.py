"""The values that stand for memory: tiles, views of global memory, and choices among those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hotloop.ascend import hardware
from hotloop.ascend.model import integers
from hotloop.ascend.model.integers import Integer
from hotloop.ascend.model.memory import Footprint, Root, strided
from hotloop.ascend.pto import Op
from hotloop.ascend.pto_fields import MemoryType


@dataclass(frozen=True)
class Tile:
    kind: MemoryType
    address: Integer
    valid: tuple[Integer, ...]
    root: Root | None = None
    is_view: bool = False  # it has its parent's shape, and covers only its valid region
    parent: Footprint | None = None  # for a view of boxed data, whose own bytes are not worked out
    origin: Op | None = None  # the op that gives its address

    @property
    def space(self) -> str:
        return self.kind.space

    @cached_property
    def footprint(self) -> Footprint:
        if self.parent:
            return self.parent
        kind = self.kind
        if not kind.shape or None in kind.shape:
            return Footprint(kind.space, self.root, self.address, float("inf"), exact=False)
        if not self.is_view:
            return Footprint(kind.space, self.root, self.address, self.size)
        sizes = (
            size if integers.bounds(size)[1] <= most else most
            for size, most in zip(self.valid, self.shape, strict=True)
        )
        found = strided(
            kind.space,
            self.root,
            self.address,
            kind.element_bytes,
            list(zip(sizes, self.strides, strict=True)),
        )
        return found if all(isinstance(size, int) for size in self.valid) else replace(found, exact=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in self.kind.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        strides, step = [], 1
        for size in self.shape if self.kind.column_major else reversed(self.shape):
            strides.append(step)
            step *= size + (self.kind.padded_rows and len(strides) == 1)
        return tuple(strides if self.kind.column_major else reversed(strides))

    @property
    def size(self) -> int:
        return (
            max(size * stride for size, stride in zip(self.shape, self.strides, strict=True))
            * self.kind.element_bytes
        )

    @property
    def is_full(self) -> bool:
        """Whether its valid region is all that it covers."""
        return self.valid == self.shape and not self.parent and not self.kind.padded_rows

    @property
    def repeats(self) -> int:
        """How many steps a vector op takes over it. 0 if that is unknown, or the steps are not adjacent."""
        match self.valid:
            case [int() as rows, int() as columns] if not self.kind.boxed and not self.kind.padded_rows:
                inner, outer, whole = (
                    (rows, columns, self.shape[0])
                    if self.kind.column_major
                    else (columns, rows, self.shape[1])
                )
                if inner == whole or outer == 1:
                    return -(-rows * columns * self.kind.element_bytes // hardware.REPEAT_BYTES)
        return 0

    def with_any_valid(self, name: str, depth: int) -> Tile:
        sizes = (integers.of(integers.Unknown(name, 0, size or float("inf"), depth)) for size in self.shape)
        return replace(self, valid=tuple(sizes))

    def is_same_access(self, other: Tile) -> bool:
        ours, theirs = (
            (t.footprint, t.valid, t.shape, t.kind.element_bytes, t.kind.column_major) for t in (self, other)
        )
        return ours == theirs


@dataclass(frozen=True)
class View:
    """Of global memory. A bare pointer has no dimensions, and may reach anything after it."""

    root: Root
    start: Integer  # in bytes
    element_bytes: int
    dimensions: tuple[tuple[Integer, Integer], ...] = ()  # each a size and a stride, in elements
    space = "gm"

    @cached_property
    def footprint(self) -> Footprint:
        if not self.dimensions:
            return Footprint("gm", self.root, self.start, float("inf"), exact=False)
        return strided("gm", self.root, self.start, self.element_bytes, self.dimensions)


Buffer = Tile | View


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """One of several buffers, as a branch or a loop yields."""

    buffers: tuple[Buffer, ...]


def candidates(value: object) -> tuple[Buffer, ...]:
    return value.buffers if isinstance(value, Choice) else (value,) if isinstance(value, Tile | View) else ()


def choice(buffers: Sequence[Buffer]) -> Buffer | Choice:
    distinct = tuple(dict.fromkeys(buffers))
    return distinct[0] if len(distinct) == 1 else Choice(distinct)
