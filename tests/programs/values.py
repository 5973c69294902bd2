"""Element types, tensor values, and the data that fills them."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

SIGNED = {"i4": ml_dtypes.int4, **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}}
UNSIGNED = {"ui4": ml_dtypes.uint4, **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)}}
INTEGERS = SIGNED | UNSIGNED
WIDE_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
BYTE_FLOATS = {
    f"f8{name}": getattr(ml_dtypes, f"float8_{name.lower()}")
    for name in ("E5M2", "E4M3FN", "E5M2FNUZ", "E4M3FNUZ", "E8M0FNU")
}
FLOATS = WIDE_FLOATS | BYTE_FLOATS
DTYPES = {name: np.dtype(kind) for name, kind in ({"i1": bool} | INTEGERS | FLOATS).items()}
# The types of real models come up most often.
WEIGHTED_TYPES = [*DTYPES, *["f32"] * 8, *["i32"] * 3, "f16", "i8", "i64", "i1"]
# Up to these, a float holds every whole number.
WHOLE_LIMITS = {"f16": 2**11, "bf16": 2**8, "f32": 2**24, "f64": 2**24}
SMALL = 4
SPECIAL_FLOATS = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, 2.5, 300, -7e4, 2**31])


def width(kind):
    return {"i1": 1, "i4": 4, "ui4": 4}.get(kind) or 8 * DTYPES[kind].itemsize


class Open(int):
    """A size that the compiler is not told. It can be read from an axis of `owner`."""

    owner, axis = None, None


def is_open(*sizes):
    return any(isinstance(size, Open) for size in sizes)


def derived(size, *sources):
    return Open(size) if is_open(*sources) else int(size)


def count_of(sizes):
    return derived(math.prod(sizes), *sizes)


def type_text(shape, kind):
    return f"tensor<{''.join('?x' if is_open(size) else f'{size}x' for size in shape)}{kind}>"


@dataclass(eq=False)
class Value:
    name: str
    shape: tuple
    kind: str
    # If set, every element is a whole number no larger, so sums are exact in any order.
    bound: int | None = None
    # Targets may round it differently, so only views may read it.
    is_rounded: bool = False

    def __post_init__(self):
        self.shape = tuple(Open(size) if is_open(size) else size for size in self.shape)
        for axis, size in enumerate(self.shape):
            if is_open(size):
                size.owner, size.axis = self, axis
        if self.bound is not None and self.bound > WHOLE_LIMITS.get(self.kind, -1):
            self.bound = None
        self.rank, self.type = len(self.shape), type_text(self.shape, self.kind)

    def __str__(self):
        return self.name


def small_numbers(numbers, shape, kind):
    low = 0 if kind in UNSIGNED or kind == "i1" else -SMALL
    return numbers.integers(low, 2 if kind == "i1" else SMALL + 1, shape).astype(DTYPES[kind])


def any_numbers(numbers, shape, kind):
    """Ordinary values, among which lie the type's awkward ones."""
    if kind == "i1":
        return small_numbers(numbers, shape, kind)
    if kind == "f8E8M0FNU":
        return np.exp2(numbers.integers(-4, 5, shape)).astype(DTYPES[kind])
    if kind in FLOATS:
        ordinary, special = numbers.normal(size=shape) * 4, SPECIAL_FLOATS
    else:
        bits = width(kind)
        ordinary = numbers.integers(-9, 10, shape) << numbers.choice([0, 0, bits // 2], shape)
        special = np.array([0, -1, 1, bits, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1])
    chosen = np.where(numbers.random(shape) < 0.15, numbers.choice(special, shape), ordinary)
    with np.errstate(over="ignore", invalid="ignore"):
        return chosen.astype(DTYPES[kind])


def literal(array, kind):
    if not array.size:
        return ""
    if width(kind) < 8:
        return str(array.astype(bool if kind == "i1" else int).tolist()).lower()
    return f'"0x{array.tobytes().hex()}"'
