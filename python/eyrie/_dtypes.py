"""Element types: their numbers in the runtime, in NumPy and in DLPack."""

import functools
import math
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

# In the order of ey_dtype_t, from 1: the type's name in NumPy or ml_dtypes, and its code in DLPack.
_ROWS: dict[str, tuple[int, int, int] | None] = {
    "bool": (6, 8, 1),
    "int4": None,
    "int8": (0, 8, 1),
    "int16": (0, 16, 1),
    "int32": (0, 32, 1),
    "int64": (0, 64, 1),
    "uint4": None,
    "uint8": (1, 8, 1),
    "uint16": (1, 16, 1),
    "uint32": (1, 32, 1),
    "uint64": (1, 64, 1),
    "float16": (2, 16, 1),
    "bfloat16": (4, 16, 1),
    "float32": (2, 32, 1),
    "float64": (2, 64, 1),
    "float8_e5m2": (12, 8, 1),
    "float8_e4m3fn": (10, 8, 1),
    "float8_e5m2fnuz": (13, 8, 1),
    "float8_e4m3fnuz": (11, 8, 1),
    "float8_e8m0fnu": (14, 8, 1),
    "complex64": (5, 64, 1),
    "complex128": (5, 128, 1),
    "int2": None,
    "uint2": None,
    "float4_e2m1fn": None,
    "float6_e2m3fn": None,
    "float6_e3m2fn": None,
    "float8_e4m3": (8, 8, 1),
    "float8_e3m4": (7, 8, 1),
    "float8_e4m3b11fnuz": (9, 8, 1),
}
_NAMES = list(_ROWS)
_NAMES_BY_DLPACK = {code: name for name, code in _ROWS.items()}
# The runtime packs several of these into a byte, the first lowest. NumPy gives each a byte.
_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


def _is_in_numpy(name: str) -> bool:
    return name in np.sctypeDict and np.sctypeDict[name].__module__ == "numpy"


# By number, for the extension, which leaves the rest to `from_bytes`.
NUMPY_TYPES = (None, *(np.dtype(name) if _is_in_numpy(name) else None for name in _NAMES))


@functools.cache
def named(name: str) -> np.dtype[Any]:
    if _is_in_numpy(name):
        return np.dtype(name)
    import ml_dtypes  # which can take longer than all the rest of opening a model

    kind: type = getattr(ml_dtypes, name)
    return np.dtype(kind)


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works this out again each time."""
    return dtype.name


def numbered(number: int) -> np.dtype[Any]:
    return named(_NAMES[number - 1])


def number_of(dtype: np.dtype[Any]) -> int:
    return _NAMES.index(name_of(dtype)) + 1


def is_integral(dtype: np.dtype[Any]) -> bool:
    return name_of(dtype).startswith(("bool", "int", "uint"))


def is_packed(dtype: np.dtype[Any]) -> bool:
    return name_of(dtype) in _PACKED_BITS


def byte_count(dtype: np.dtype[Any], size: int) -> int:
    """How much memory the runtime takes for this many elements."""
    return -(-size * _PACKED_BITS.get(name_of(dtype), 8 * dtype.itemsize) // 8)


def to_dlpack(dtype: np.dtype[Any]) -> tuple[int, int, int] | None:
    return _ROWS[name_of(dtype)]


def from_dlpack(code: tuple[int, int, int]) -> np.dtype[Any] | None:
    return named(_NAMES_BY_DLPACK[code]) if code in _NAMES_BY_DLPACK else None


def to_bytes(array: Array) -> Array:
    """The elements as the runtime lays them out. It is a view if they already lie that way."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if not (bits := _PACKED_BITS.get(name_of(array.dtype))):
        return flat
    groups = np.pad(flat & (2**bits - 1), (0, -flat.size % (8 // bits))).reshape(-1, 8 // bits)
    packed: Array = functools.reduce(lambda high, low: high << bits | low, groups.T[::-1])
    return packed


def from_bytes(memory: Any, number: int, shape: tuple[int, ...]) -> Array:
    dtype = numbered(number)
    if not (bits := _PACKED_BITS.get(name_of(dtype))):
        return np.ndarray(shape, dtype, memory)
    packed = np.frombuffer(memory, np.uint8)
    flat = np.stack([(packed >> at) & (2**bits - 1) for at in range(0, 8, bits)], 1).reshape(-1)
    return flat[: math.prod(shape)].view(dtype).reshape(shape)
