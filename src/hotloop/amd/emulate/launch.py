"""Launch files: the grid, the LDS and the arguments of one run of a kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hotloop.base import arrays, content
from hotloop.base.arrays import Array, Dtypes
from hotloop.base.errors import HotloopError, about
from hotloop.base.fields import Fields
from hotloop.base.files import StrPath, read_bytes

VERSION = 1
_LARGEST_BUFFER = 1 << 28
_MOST_GROUPS = 1 << 20
_INTEGERS = {f"{sign}{bits}": f"<{sign}{bits // 8}" for sign in "iu" for bits in (8, 16, 32, 64)}
_FLOATS = Dtypes({**arrays.DTYPES.names, "f16": "f2", "f32": "f4", "f64": "f8"})
_TYPES = Dtypes({**_INTEGERS, **_FLOATS.names})

Size = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Buffer:
    array: Array  # as it was given
    name: str | None = None
    dtype: np.dtype[np.generic] | None = None  # what its bytes mean, if the launch says
    file: Path | None = None

    def holding(self, data: Array) -> Array:
        """Other bytes, in this buffer's type and shape."""
        order = "F" if np.isfortran(self.array) else "C"
        return data.view(self.array.dtype).reshape(self.array.shape, order=order)  # type: ignore[call-overload,no-any-return]


Argument = Buffer | bytes | None  # the last is a null pointer


@dataclass(frozen=True, slots=True)
class Launch:
    name: str
    kernel: str | None
    grid: Size  # in work-groups
    block: Size
    lds_bytes: int  # dynamic
    arguments: tuple[Argument, ...]

    @property
    def buffers(self) -> dict[int, Buffer]:
        return {index: each for index, each in enumerate(self.arguments) if isinstance(each, Buffer)}

    @property
    def files(self) -> list[StrPath]:
        return [self.name, *(buffer.file for buffer in self.buffers.values() if buffer.file)]


def read(path: StrPath, seed: int | None = None) -> Launch:
    source = content.read(path, expected="a launch file")
    with about(source.name):
        fields = Fields.parse(source, "a launch file")
        if (version := fields.get("version", int, VERSION)) != VERSION:
            raise HotloopError(f"is a launch file of version {version}", fix="Upgrade hotloop.")
        fields.allow_only("version", "kernel", "grid", "block", "lds_bytes", "seed", "args")
        seed = fields.get("seed", int, 0) if seed is None else seed
        if (lds_bytes := fields.get("lds_bytes", int, 0)) < 0:
            raise HotloopError("the field lds_bytes cannot be negative")
        listed = fields.items("args")
        return Launch(
            source.name,
            fields.get("kernel", str, "") or None,
            _size(fields, "grid"),
            _size(fields, "block"),
            lds_bytes,
            tuple(
                None
                if listed.is_null(at)
                else _argument(listed.object(at), Path(path).parent, [seed % 2**32, int(at)])
                for at in listed
            ),
        )


def _size(fields: Fields, name: str) -> Size:
    values = list(fields.items(name).all(int).values())
    if not 1 <= len(values) <= 3 or not all(value > 0 for value in values):
        raise HotloopError(f"the field {name} must list one to three sizes, each at least 1")
    if math.prod(values) > _MOST_GROUPS:
        raise HotloopError(f"the field {name} comes to more than the limit of {_MOST_GROUPS:,}")
    x, y, z, *_ = *values, 1, 1
    return x, y, z


def _argument(fields: Fields, folder: Path, seed: list[int]) -> Argument:
    label = fields.get("name", str, "") or None
    kinds = [kind for kind in fields if kind in (*_TYPES, "buffer", "random", "zeros", "bytes")]
    if len(kinds) != 1:
        raise HotloopError(
            f"argument {seed[1]} must have one of buffer, random, zeros, bytes or a type such as i32 and f32"
        )
    if (kind := kinds[0]) == "buffer":
        fields.allow_only(kind, "name", "dtype")
        dtype = _TYPES[fields.choice("dtype", _TYPES)] if "dtype" in fields else None
        file = folder / fields.get(kind, str)
        if "\0" in str(file):
            raise HotloopError(f"argument {seed[1]} names a file with a NUL character")
        array = arrays.load(file) if file.suffix == ".npy" else np.frombuffer(read_bytes(file), np.uint8)
        if dtype is not None and array.nbytes % dtype.itemsize:
            raise HotloopError(f"has {array.nbytes} bytes, which is no whole number of {dtype}", file=file)
        return Buffer(array, label, dtype, file)
    if kind in ("random", "zeros"):
        return Buffer(_made(fields, kind, seed), label)
    fields.allow_only(kind, "name")
    try:
        return bytes.fromhex(fields.get(kind, str)) if kind == "bytes" else _scalar(fields, kind)
    except (ValueError, OverflowError) as error:
        expected = "hexadecimal digits" if kind == "bytes" else f"a value that fits {kind}"
        raise HotloopError(f"argument {seed[1]} must be {expected}") from error


def _scalar(fields: Fields, kind: str) -> bytes:
    if kind in _FLOATS:
        return _rounded(np.array(fields.number(kind)), _FLOATS[kind]).tobytes()
    value = fields.get(kind, int)
    return value.to_bytes(_TYPES[kind].itemsize, "little", signed=value < 0 and kind[0] == "i")


def _rounded(values: Array, dtype: np.dtype[np.generic]) -> Array:
    with np.errstate(all="ignore"):
        rounded = values.astype(dtype)
        if (np.isfinite(values) & ~np.isfinite(rounded)).any():
            raise OverflowError(f"they do not fit {arrays.type_name(rounded)}")
    return rounded


def _made(fields: Fields, kind: str, seed: list[int]) -> Array:
    name = fields.choice(kind, _TYPES)
    dtype, shape = _TYPES[name], list(fields.items("shape").all(int).values())
    if not 0 < len(shape) <= 32 or min(shape) < 1 or math.prod(shape) * dtype.itemsize > _LARGEST_BUFFER:
        raise HotloopError(
            f"the shape of argument {seed[1]} must list sizes of at least 1, for at most 256 MiB"
        )
    extra = () if kind == "zeros" else ("low", "high") if name in _INTEGERS else ("mean", "std")
    fields.allow_only(kind, "name", "shape", *extra)
    if kind == "zeros":
        return np.zeros(shape, dtype)
    generator = np.random.RandomState(seed)  # whose streams NumPy promises never to change
    try:
        if name in _INTEGERS:
            limits = np.iinfo(dtype)
            low, high = fields.get("low", int, int(limits.min)), fields.get("high", int, int(limits.max) + 1)
            return np.asarray(generator.randint(low, high, shape, dtype))
        return _rounded(generator.normal(fields.number("mean", 0), fields.number("std", 1), shape), dtype)
    except (ValueError, OverflowError) as error:
        raise HotloopError(f"argument {seed[1]} has no such random values: {error}") from error
