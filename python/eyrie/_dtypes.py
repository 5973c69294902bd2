"""Element types: their numbers in the runtime, in NumPy and in DLPack."""

import math
from typing import Any

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

# In the order of ey_dtype_t, from 1: NumPy's type, and DLPack's type code where it has one.
_ROWS: list[tuple[Any, int | None]] = [
    (np.bool_, 6),
    (ml_dtypes.int4, None),
    (np.int8, 0),
    (np.int16, 0),
    (np.int32, 0),
    (np.int64, 0),
    (ml_dtypes.uint4, None),
    (np.uint8, 1),
    (np.uint16, 1),
    (np.uint32, 1),
    (np.uint64, 1),
    (np.float16, 2),
    (ml_dtypes.bfloat16, 4),
    (np.float32, 2),
    (np.float64, 2),
    (ml_dtypes.float8_e5m2, 12),
    (ml_dtypes.float8_e4m3fn, 10),
    (ml_dtypes.float8_e5m2fnuz, 13),
    (ml_dtypes.float8_e4m3fnuz, 11),
    (ml_dtypes.float8_e8m0fnu, 14),
    (np.complex64, 5),
    (np.complex128, 5),
]

BY_NUMBER: dict[int, np.dtype[Any]] = {i: np.dtype(row[0]) for i, row in enumerate(_ROWS, 1)}
NUMBERS = {dtype: number for number, dtype in BY_NUMBER.items()}
TO_DLPACK = {
    np.dtype(kind): (code, 8 * np.dtype(kind).itemsize, 1)
    for kind, code in _ROWS
    if code is not None
}
FROM_DLPACK = {code: dtype for dtype, code in TO_DLPACK.items()}
# The runtime holds two of these to a byte, and NumPy one.
NIBBLES = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))


def to_bytes(array: Array) -> Array:
    """The elements as the runtime lays them out. It is a view if they already lie that way."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if array.dtype not in NIBBLES:
        return flat
    pairs = np.pad(flat & 15, (0, flat.size % 2)).reshape(-1, 2)
    packed: Array = pairs[:, 0] | (pairs[:, 1] << 4)
    return packed


def from_bytes(memory: Any, number: int, shape: tuple[int, ...]) -> Array:
    dtype = BY_NUMBER[number]
    if dtype not in NIBBLES:
        return np.ndarray(shape, dtype, memory)
    packed = np.frombuffer(memory, np.uint8)
    flat = np.stack([packed & 15, packed >> 4], axis=1).reshape(-1)
    return flat[: math.prod(shape)].view(dtype).reshape(shape)
