"""NumPy's .npy files, with the floating-point types that NumPy cannot name in them."""

from __future__ import annotations

import importlib
import io
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.base.errors import HotloopError
from hotloop.base.files import StrPath, read_bytes

Array = NDArray[Any]


class Dtypes(Mapping[str, np.dtype[Any]]):
    """Types by short names. `names` has what NumPy or ml_dtypes calls each."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = names

    def __getitem__(self, name: str) -> np.dtype[Any]:
        return _dtype(self.names[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@cache
def _dtype(name: str) -> np.dtype[Any]:
    if "float" in name:
        importlib.import_module("ml_dtypes")  # it takes a second, and teaches NumPy these names
    return np.dtype(name)


DTYPES = Dtypes(
    {"bf16": "bfloat16", "fp16": "f2", "fp32": "f4", "fp64": "f8"}
    | {f"fp8_{name}": f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")}
)
_HEADER = 128  # long enough to hold the type


def load(path: StrPath) -> Array:
    """As it is stored. bf16 and most fp8 types are stored as plain bytes."""
    data = read_bytes(path)
    if not data.startswith(b"\x93NUMPY"):
        cause = "is not a .npy file" if data else "the file is empty"
        raise HotloopError(cause, file=path, fix="Write it with numpy.save.")
    is_e5m2 = b"'<f1'" in data[:_HEADER]  # which NumPy writes and cannot read
    stream = io.BytesIO(data.replace(b"'<f1'", b"'|V1'", 1) if is_e5m2 else data)
    try:
        version = np.lib.format.read_magic(stream)
        read_header = (
            np.lib.format.read_array_header_1_0 if version[0] == 1 else np.lib.format.read_array_header_2_0
        )
        shape, is_fortran, dtype = read_header(stream)
        flat = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
        array = flat.reshape(shape, order="F" if is_fortran else "C")
    except Exception as error:  # NumPy's header parser raises several kinds
        raise HotloopError(f"is cut short or holds no plain array: {error}", file=path) from error
    if array.dtype.kind not in "biufV" or array.dtype.names:
        raise HotloopError(f"holds {array.dtype}, and not real numbers", file=path)
    array = array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array
    return array.view(DTYPES["fp8_e5m2"]) if is_e5m2 else array


def typed(array: Array, name: str | None) -> Array:
    """Integers and plain bytes read as the named type. Two plain bytes can only be bf16."""
    is_plain = array.dtype.type is np.void
    name = name or ("bf16" if is_plain and array.itemsize == 2 else None)
    is_narrow = array.dtype.kind in "iu" and array.itemsize <= 2  # as bf16 and fp8 are often saved
    if (name is None and not is_plain and not is_narrow) or (name == "int" and array.dtype.kind in "iu"):
        return array
    if not name or name not in DTYPES:
        cause = f"unknown type {name!r}" if name else "does not say which type its bytes are"
        raise HotloopError(cause, fix=f"Give --dtype: {', '.join(DTYPES)}, or int for integers.")
    is_raw = is_plain or array.dtype.kind in "iu"
    if array.dtype != DTYPES[name] and not (is_raw and array.itemsize == DTYPES[name].itemsize):
        raise HotloopError(
            f"holds {array.dtype}, which is not {name}", fix="Drop --dtype, or give the right one."
        )
    return array.view(DTYPES[name])


def type_name(array: Array) -> str:
    return next((name for name, dtype in DTYPES.items() if dtype == array.dtype), str(array.dtype))


def encode(array: Array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def windows(array: Array, width: int) -> Array:
    """Element `n` is the `width` elements from the `n`th on, so that one gather serves any alignment."""
    return np.ndarray(array.size - width + 1, f"V{width * array.itemsize}", array, strides=(array.itemsize,))
