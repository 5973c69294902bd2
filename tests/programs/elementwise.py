"""Steps that work on one element at a time."""

from programs.builder import need, step
from programs.values import DTYPES, FLOATS, INTEGERS, SIGNED, WIDE_FLOATS, is_open, width

DIRECTIONS = ["EQ", "NE", "LT", "LE", "GT", "GE"]
ARITHMETIC = "add add subtract multiply divide remainder maximum minimum".split()
LOGIC = ["and", "or", "xor"]
SHIFTS = ["shift_left", "shift_right_logical", "shift_right_arithmetic"]
ROUNDINGS = "floor ceil math.trunc round_nearest_even round_nearest_afz".split()
FUNCTIONS = """exponential exponential_minus_one log log_plus_one tanh logistic sine cosine tan cbrt
    rsqrt chlo.erf chlo.erfc chlo.asin chlo.acos chlo.atan chlo.sinh chlo.cosh chlo.asinh chlo.acosh
    chlo.atanh chlo.lgamma power power power atan2""".split()


@step(5)
def unary(builder, x):
    names = ["not"]
    if x.kind in FLOATS:
        names = ["negate", "abs", "sign", "sqrt", *ROUNDINGS]
    elif x.kind in INTEGERS:
        names += ["popcnt", "count_leading_zeros", "negate", *["abs", "sign"] * (x.kind in SIGNED)]
    name = builder.pick(*names)
    return builder.op(name, [x], bound=None if name == "sqrt" else x.bound)


def combine(builder, x, z):
    names = [*LOGIC, "add", "multiply", "maximum", "minimum"]
    if x.kind != "i1":
        names = ARITHMETIC + (LOGIC + SHIFTS + ["power"]) * (x.kind in INTEGERS)
    name, bound = builder.pick(*names), None
    if x.bound is not None and z.bound is not None and name not in ("divide", "remainder"):
        bound = x.bound * z.bound if name == "multiply" else x.bound + z.bound
    return builder.op(name, builder.pick([x, z], [z, x]), x.shape, bound=bound)


@step(9)
def binary(builder, x):
    return combine(builder, x, builder.operand(x.shape, x.kind))


@step(3)
def with_a_telling_constant(builder, x):
    """These are the constants that a simplifier has rules for."""
    numbers = [0, 1, 1, 2, 4, *[-1] * (x.kind in SIGNED), *[-0.0, -1] * (x.kind in FLOATS)]
    return combine(builder, x, builder.splat(builder.pick(*numbers), x.shape, x.kind))


@step(2)
def compare(builder, x):
    return builder.compare(builder.pick(*DIRECTIONS), x, builder.operand(x.shape, x.kind))


@step(3)
def select(builder, x):
    condition = builder.operand(x.shape, "i1") if builder.chance(0.5) else compare(builder, x)
    arms = builder.random.sample([x, builder.operand(x.shape, x.kind)], 2)
    return builder.op("select", [condition, *arms], x.shape, x.kind)


@step(1)
def clamp(builder, x):
    return builder.op("clamp", [builder.fresh((), x.kind), x, builder.fresh((), x.kind)], x.shape)


@step(6)
def convert(builder, x):
    kind = builder.kind()
    need(kind != x.kind)
    return builder.convert(x, kind)


@step(2)
def bitcast(builder, x):
    """Targets differ in the bits of a NaN, and some flush subnormals, so neither may be seen."""
    need(x.kind != "i1" and (x.kind in INTEGERS or x.bound is not None))
    kind = builder.pick(*list(DTYPES)[1:])
    ratio, shape = width(x.kind) / width(kind), x.shape
    if ratio < 1:
        need(x.rank and not is_open(shape[-1]) and shape[-1] * ratio == 1)
    shape = shape[:-1] if ratio < 1 else (*shape, int(ratio)) if ratio > 1 else shape
    return builder.op("bitcast_convert", [x], shape, kind, is_rounded=kind in FLOATS)


@step(1)
def reduce_precision(builder, x):
    need(x.kind in WIDE_FLOATS)
    bits = f"exponent_bits = {builder.pick(2, 5, 8)}, mantissa_bits = {builder.pick(0, 3, 10)}"
    return builder.op("reduce_precision", [x], attributes=bits)


@step(3)
def functions(builder, x):
    need(x.kind in WIDE_FLOATS and not builder.depth)
    *others, last = (function(builder, name, x) for name in builder.random.sample(FUNCTIONS, 4))
    builder.values += others
    return last


def function(builder, name, x):
    operands = [x, builder.operand(x.shape, x.kind)] if name in ("power", "atan2") else [x]
    low, high = builder.constant(-8, x.kind), builder.constant(8, x.kind)
    operands = [builder.op("clamp", [low, operand, high], x.shape) for operand in operands]
    return builder.op(name, operands, is_rounded=True)


@step(1)
def complex_arithmetic(builder, x):
    need(x.kind in ("f32", "f64"))
    kind = f"complex<{x.kind}>"
    parts = [builder.whole(part) for part in (x, builder.operand(x.shape, x.kind))]
    numbers = [builder.op("complex", pair, x.shape, kind) for pair in (parts, parts[::-1])]
    result = builder.op(builder.pick("add", "subtract", "multiply"), numbers)
    return builder.op(builder.pick("real", "imag"), [result], kind=x.kind)


def positions(builder, shape, kind):
    """Arithmetic on positions and sizes, which the compiler keeps symbolic."""
    need(shape)
    result = builder.iota(shape, builder.random.randrange(len(shape)), kind)
    for _ in range(builder.pick(0, 1, 2, 3, 4)):
        other = builder.pick("number", "number", "position", "size")
        if other == "position":
            z = builder.iota(shape, builder.random.randrange(len(shape)), kind)
        elif other == "size":
            size = builder.convert(builder.size_tensor(builder.pick(*shape)), kind)
            z = builder.broadcast(size, shape, [])
        else:
            z = builder.splat(builder.pick(1, 2, 3, 4, 7, 8, 100, -1, -3), shape, kind)
        operands = [result, z] if builder.chance(0.8) else [z, result]
        result = builder.op(builder.pick(*ARITHMETIC), operands, shape)
    return result


@step(4)
def by_position(builder, x):
    kind = builder.pick("i32", "i32", "i64", "i64", "i8", "ui8", "ui32", "ui64")
    first = positions(builder, x.shape, kind)
    if builder.chance(0.3):
        return combine(builder, x, builder.convert(first, x.kind))
    mask = builder.compare(builder.pick(*DIRECTIONS), first, positions(builder, x.shape, kind))
    return builder.op("select", [mask, x, builder.operand(x.shape, x.kind)], x.shape, x.kind)
