"""Writes one function, a step at a time.

A step is a function of the builder and a value, which gives a new value. Results must be the same
to the bit on every target, so a step that sums floats first makes them small whole numbers.
"""

import contextlib
import math
import random

import numpy as np

from programs.values import (
    DTYPES,
    FLOATS,
    SMALL,
    WEIGHTED_TYPES,
    WHOLE_LIMITS,
    Open,
    Value,
    any_numbers,
    count_of,
    is_open,
    literal,
    small_numbers,
)

SIZES = [0, *[1, 2, 3, 4] * 4, *[5, 6, 7, 8, 9, 12, 16] * 2, 17, 24, 31, 32, 33, 48, 64, 67, 130]
LARGE_SIZES = [40, 56, 64, 96, 100, 128, 197, 256, 515]
STEPS = []


class DoesNotApply(Exception):
    """The step cannot take the value that it was given."""


def need(condition):
    if not condition:
        raise DoesNotApply


def step(weight, takes_rounded=False):
    def register(function):
        function.takes_rounded = takes_rounded
        STEPS.extend([function] * weight)
        return function

    return register


def listed(items):
    return ", ".join(map(str, items))


def types_of(values):
    return ", ".join(value.type for value in values)


class Builder:
    def __init__(self, name, largest_size):
        self.name, self.largest_size = name, largest_size
        # Large programs are those that a schedule tiles, packs and splits.
        self.is_large = largest_size > max(SIZES)
        self.max_elements = 120_000 if self.is_large else 6000
        self.max_products = 32 * self.max_elements
        self.lines, self.globals, self.inputs, self.arrays, self.values = [], [], [], [], []
        self.serial = self.depth = 0

    def reseed(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def size(self, at_most=130):
        if self.is_large and at_most > 16 and self.chance(0.6):
            return self.pick(*(size for size in LARGE_SIZES if size <= 4 * at_most))
        return min(self.pick(*(size for size in SIZES if size <= at_most)), self.largest_size)

    def axis(self, value):
        need(value.rank)
        return self.random.randrange(value.rank)

    def axes(self, value):
        return sorted({self.axis(value) for _ in range(self.pick(1, 1, 2, 3))})

    def kind(self):
        return self.random.choice(WEIGHTED_TYPES)

    def value(self, shape, kind, **traits):
        need(len(shape) <= 6 and math.prod(max(size, 1) for size in shape) <= self.max_elements)
        self.serial += 1
        return Value(f"%v{self.serial}", shape, kind, **traits)

    def emit(self, text, operands, shape, kind, **traits):
        """Adds `text`, which ends with an operation's attributes, and then its types."""
        result = self.value(shape, kind, **traits)
        self.lines.append(f"{result} = {text} : ({types_of(operands)}) -> {result.type}")
        return result

    def op(self, name, operands, shape=None, kind=None, attributes="", regions=(), **traits):
        """The result is like the first operand, unless a shape or a kind is given."""
        text = self.generic_form(name, operands, attributes, regions)
        shape = operands[0].shape if shape is None else shape
        return self.emit(text, operands, shape, kind or operands[0].kind, **traits)

    def view(self, name, operands, shape, attributes=""):
        """An operation that only moves the elements of its first operand."""
        traits = {"bound": operands[0].bound, "is_rounded": operands[0].is_rounded}
        return self.op(name, operands, shape, attributes=attributes, **traits)

    def many(self, name, operands, models, attributes="", regions=()):
        """An operation with a result like each of `models`."""
        results = [self.value(model.shape, model.kind) for model in models]
        self.lines.append(
            f"{listed(results)} = {self.generic_form(name, operands, attributes, regions)}"
            f" : ({types_of(operands)}) -> ({types_of(results)})"
        )
        return results

    @staticmethod
    def generic_form(name, operands, attributes, regions):
        text = f'"{name if "." in name else f"stablehlo.{name}"}"({listed(operands)})'
        return (
            text + f" ({listed(regions)})" * bool(regions) + f" {{{attributes}}}" * bool(attributes)
        )

    @contextlib.contextmanager
    def nested(self):
        outer = self.lines, self.values
        self.lines, self.values, self.depth = [], list(self.values), self.depth + 1
        try:
            yield
        finally:
            (self.lines, self.values), self.depth = outer, self.depth - 1

    def region(self, types, body):
        """`body` gets an argument of each (shape, kind), and gives a list of results."""
        with self.nested():
            arguments = [self.value(*pair) for pair in types]
            results = body(*arguments)
            header = f"^bb0({listed(f'{a}: {a.type}' for a in arguments)}):" * bool(arguments)
            ending = f"stablehlo.return {listed(results)} : {types_of(results)}"
            return "\n".join([f"{{ {header}", *self.lines, ending, "}"])

    def input(self, array, kind, shape=None, **traits):
        self.inputs.append(self.value(array.shape if shape is None else shape, kind, **traits))
        self.arrays.append(array)
        return self.inputs[-1]

    def constant(self, array, kind, **traits):
        array = np.asarray(array).astype(DTYPES[kind])
        result = self.value(array.shape, kind, **traits)
        text = literal(array, kind)
        self.lines.append(f"{result} = stablehlo.constant dense<{text}> : {result.type}")
        return result

    def given(self, array, kind):
        """Known numbers, which the compiler may or may not get to see."""
        array = np.asarray(array).astype(DTYPES[kind])
        return (self.input if self.chance(0.7) else self.constant)(array, kind)

    def fresh(self, shape, kind, is_small=False):
        self.value(shape, kind)
        is_small = kind != "f8E8M0FNU" and (is_small or self.chance(0.3))
        array = np.asarray((small_numbers if is_small else any_numbers)(self.numbers, shape, kind))
        bound = SMALL if is_small else None
        if not is_open(*shape) and self.chance(0.4):
            return self.constant(array, kind, bound=bound)
        return self.input(array, kind, shape, bound=bound)

    def operand(self, shape, kind):
        """An earlier value, a new one, or a new one broadcast."""
        shape = tuple(shape)
        earlier = [value for value in self.values if value.shape == shape and not value.is_rounded]
        if earlier and self.chance(0.5):
            return self.convert(self.random.choice(earlier), kind)
        if self.chance(0.5):
            return self.fresh(shape, kind)
        axes = [axis for axis in range(len(shape)) if self.chance(0.4)]
        source = self.fresh([self.pick(shape[axis], shape[axis], 1) for axis in axes], kind)
        return self.broadcast(source, shape, axes)

    def splat(self, number, shape, kind):
        return self.broadcast(self.constant(number, kind, bound=abs(number)), shape, [])

    def convert(self, x, kind):
        if x.kind == kind:
            return x
        return self.op("convert", [x], kind=kind, bound=x.bound, is_rounded=x.is_rounded)

    def compare(self, direction, x, z):
        attribute = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
        return self.op("compare", [x, z], kind="i1", attributes=attribute)

    def size_tensor(self, size):
        if not is_open(size) or not size.owner:
            return self.constant(int(size), "i32")
        attribute = f"dimension = {size.axis} : i64"
        return self.op("get_dimension_size", [size.owner], (), "i32", attribute)

    def vector(self, scalars):
        parts = [self.op("reshape", [scalar], (1,)) for scalar in scalars]
        return self.op("concatenate", parts, (len(parts),), attributes="dimension = 0 : i64")

    def shaped(self, name, operands, shape):
        """The name and operands of an operation, in its dynamic form if the shape needs that."""
        if not is_open(*shape):
            return name, operands
        return f"dynamic_{name}", [*operands, self.vector(map(self.size_tensor, shape))]

    def broadcast(self, x, shape, axes):
        name, operands = self.shaped("broadcast_in_dim", [x], shape)
        return self.view(name, operands, shape, array_attributes(broadcast_dimensions=axes))

    def reshape(self, x, shape):
        return self.view(*self.shaped("reshape", [x], shape), shape)

    def iota(self, shape, axis, kind):
        return self.op(*self.shaped("iota", [], shape), shape, kind, f"iota_dimension = {axis}")

    def whole(self, x, largest=64):
        """`x`, or small whole numbers made from it if it holds other floats."""
        if x.kind not in FLOATS or (x.bound is not None and x.bound <= largest):
            return x
        need(x.kind in WHOLE_LIMITS)
        integers = self.convert(x, "i32")
        small = self.op("remainder", [integers, self.splat(SMALL + 1, x.shape, "i32")])
        return self.op("convert", [small], kind=x.kind, bound=SMALL)

    def fit(self, x, model):
        """Makes a value of the model's type from the elements of any other."""
        need(not x.is_rounded)
        x = self.convert(x, model.kind)
        if x.shape != model.shape:
            have, wanted = math.prod(x.shape), math.prod(model.shape)
            flat = self.reshape(x, (count_of(x.shape),))
            x = self.pad(flat, self.fresh((), x.kind), [0], [wanted - have], [0])
        return x if x.type == model.type else self.reshape(x, model.shape)

    def pad(self, x, fill, low, high, interior):
        sizes = [
            type(size)(before + size + max(size - 1, 0) * gap + after)
            for size, before, after, gap in zip(x.shape, low, high, interior, strict=True)
        ]
        need(min(sizes, default=0) >= 0)
        amounts = array_attributes(
            edge_padding_low=low, edge_padding_high=high, interior_padding=interior
        )
        return self.op("pad", [x, fill], sizes, attributes=amounts, is_rounded=x.is_rounded)

    def begin(self):
        shape = [self.size(at_most) for at_most in self.pick(*SIZE_LIMITS)]
        self.values.append(
            self.fresh([self.pick(int, int, int, Open)(n) for n in shape], self.kind())
        )

    def take_step(self):
        """Tries steps until one applies. Each value that it keeps is a possible result."""
        while True:
            lists = (self.lines, self.globals, self.inputs, self.arrays, self.values)
            counts = [len(items) for items in lists]
            x = self.values[-1] if self.chance(0.8) else self.random.choice(self.values)
            function = self.random.choice(STEPS)
            try:
                need(function.takes_rounded or not x.is_rounded)
                self.values.append(function(self, x))
                return self.values[-1]
            except DoesNotApply:
                for items, count in zip(lists, counts, strict=True):
                    del items[count:]

    def text(self, results):
        arguments = listed(f"{value}: {value.type}" for value in self.inputs)
        header = f"func.func @{self.name}({arguments}) -> ({types_of(results)}) {{"
        ending = f"return {listed(results)} : {types_of(results)}\n}}\n"
        return "\n".join([*self.globals, header, *self.lines, ending])


# The largest size of each axis of a program's first value.
SIZE_LIMITS = [
    (),
    (130,),
    (130,),
    (33, 67),
    (67, 33),
    (9, 130),
    (5, 9, 33),
    (17, 9, 9),
    (3, 9, 9, 9),
]


def array_attributes(**lists):
    return listed(
        f"{name} = array<i64{': ' * bool(len(items))}{listed(map(int, items))}>"
        for name, items in lists.items()
    )


def replaced(items, position, item):
    return (*items[:position], item, *items[position + 1 :])
