"""Steps that combine many elements: reductions, folds, windows, scans and contractions."""

import math

from programs.builder import array_attributes, listed, need, replaced, step
from programs.elementwise import LOGIC, combine
from programs.values import FLOATS, INTEGERS, WIDE_FLOATS, derived, is_open, small_numbers


def reducer(builder, x):
    """Gives `x` made fit for some operation, a start, that operation's region, and its name."""
    names = ["add", "add", "maximum", "minimum", *["multiply", *LOGIC] * (x.kind not in FLOATS)]
    name = builder.pick(*names)
    x = builder.whole(x) if name == "add" else x
    start = builder.fresh((), x.kind, is_small=True)
    if builder.chance(0.6) and name in ("add", "or", "xor", "multiply"):
        start = builder.constant(int(name == "multiply"), x.kind)
    elif builder.chance(0.6) and name in ("maximum", "minimum") and x.kind in WIDE_FLOATS:
        start = builder.constant(math.inf if name == "minimum" else -math.inf, x.kind)
    body = builder.region([((), x.kind)] * 2, lambda *pair: [builder.op(name, pair)])
    return x, start, body, name


def without(shape, axes):
    return [size for axis, size in enumerate(shape) if axis not in axes]


def reduce_along(builder, x, axes):
    x, start, body, name = reducer(builder, x)
    count = math.prod(x.shape[axis] for axis in axes)
    bound = x.bound * count + 4 if x.bound is not None and name == "add" else None
    shape, attribute = without(x.shape, axes), array_attributes(dimensions=axes)
    return builder.op("reduce", [x, start], shape, None, attribute, [body], bound=bound)


@step(5)
def reduce(builder, x):
    return reduce_along(builder, x, builder.axes(x))


@step(4)
def row_statistic(builder, x):
    """The pattern of softmax and normalisation, whose stages share a kernel."""
    axes = builder.pick([x.rank - 1], [x.rank - 1], builder.axes(x))
    statistic = reduce_along(builder, x, axes)
    return combine(builder, x, builder.broadcast(statistic, x.shape, without(range(x.rank), axes)))


@step(2)
def position_of_an_extreme(builder, x):
    axis, direction = builder.axis(x), builder.pick("GT", "LT", "GE")

    def keep_better(best, best_at, element, at):
        wins = builder.compare(direction, element, best)
        pairs = (element, best), (at, best_at)
        return [builder.op("select", [wins, *pair], kind=pair[0].kind) for pair in pairs]

    starts = [builder.fresh((), x.kind), builder.constant(-1, "i32")]
    operands = [x, builder.iota(x.shape, axis, "i32"), *starts]
    body = builder.region([((), x.kind), ((), "i32")] * 2, keep_better)
    models = [builder.value(without(x.shape, [axis]), kind) for kind in (x.kind, "i32")]
    attribute = array_attributes(dimensions=[axis])
    return builder.pick(*builder.many("reduce", operands, models, attribute, [body]))


def padding_attribute(pads):
    return f"padding = dense<{[list(pair) for pair in pads]}> : tensor<{len(pads)}x2xi64>"


def slid(size, window, stride, pads, dilation=1, spacing=1):
    reach = (size and (size - 1) * spacing + 1) + sum(pads) - (window - 1) * dilation - 1
    need(reach >= 0)
    return derived(reach // stride + 1, size)


def windows(builder, sizes):
    """For each axis: a window's size, stride, padding and dilation, and the input's spacing."""
    rows = [
        (
            builder.pick(1, 2, 3, 3),
            builder.pick(1, 1, 2, 3),
            (builder.pick(0, 1, 1, 2), builder.pick(0, 1, 1, 2)),
            builder.pick(1, 1, 1, 2),
            builder.pick(1, 1, 1, 1, 2),
        )
        for _ in sizes
    ]
    return rows, [slid(size, *row) for size, row in zip(sizes, rows, strict=True)]


@step(3)
def reduce_window(builder, x):
    rows, shape = [(1, 1, (0, 0), 1, 1)] * x.rank, x.shape
    for axis in builder.axes(x)[:2]:
        (rows[axis],), (size,) = windows(builder, [x.shape[axis]])
        shape = replaced(shape, axis, size)
    sizes, strides, pads, dilations, spacings = zip(*rows, strict=True)
    x, start, body, _ = reducer(builder, x)
    attributes = array_attributes(
        window_dimensions=sizes,
        window_strides=strides,
        window_dilations=dilations,
        base_dilations=spacings,
    )
    attributes = listed([attributes, padding_attribute(pads)])
    return builder.op("reduce_window", [x, start], shape, None, attributes, [body])


@step(2)
def scan(builder, x):
    axis = builder.axis(x)
    size = x.shape[axis]
    need(size and not is_open(size))
    x, start, body, _ = reducer(builder, x)
    pads = replaced([(0, 0)] * x.rank, axis, builder.pick((size - 1, 0), (0, size - 1)))
    sizes = array_attributes(window_dimensions=replaced([1] * x.rank, axis, size))
    attributes = listed([sizes, padding_attribute(pads)])
    return builder.op("reduce_window", [x, start], None, None, attributes, [body])


@step(1)
def select_and_scatter(builder, x):
    axis, pair = builder.axis(x), [((), x.kind)] * 2
    window, stride = builder.pick(2, 3), builder.pick(1, 2, 3)
    size = slid(x.shape[axis], window, stride, (0, 0))
    source = builder.whole(builder.operand(replaced(x.shape, axis, size), x.kind))
    regions = [
        builder.region(pair, lambda *both: [builder.compare("GE", *both)]),
        builder.region(pair, lambda *both: [builder.op("add", both)]),
    ]
    attributes = array_attributes(
        window_dimensions=replaced([1] * x.rank, axis, window),
        window_strides=replaced([1] * x.rank, axis, stride),
    )
    operands = [x, source, builder.constant(0, x.kind)]
    return builder.op("select_and_scatter", operands, None, None, attributes, regions)


def dequantised(builder, stored, zero):
    centred = builder.op(
        "subtract", [builder.convert(stored, "f32"), builder.splat(zero, stored.shape, "f32")]
    )
    return builder.op("multiply", [centred, builder.splat(0.25, stored.shape, "f32")])


def factors(builder, x, shape):
    """Gives both factors, and the type of their products' sums."""
    need(x.kind in INTEGERS or x.kind in WIDE_FLOATS)
    if x.kind in INTEGERS:
        wide = "i32" if x.kind in ("i4", "ui4", "i8", "ui8", "i16") else x.kind
        return [x, builder.operand(shape, x.kind)], builder.pick(x.kind, wide, wide)
    if x.kind == "f32" and not is_open(*shape) and builder.chance(0.25):  # a QDQ model's product
        stored = builder.constant(small_numbers(builder.numbers, shape, "i8"), "i8")
        data = dequantised(builder, builder.convert(x, "i8"), builder.pick(0, 3, -128))
        return [data, dequantised(builder, stored, builder.pick(0, 1))], "f32"
    if builder.chance(0.25):  # weights that are stored narrow
        stored = builder.fresh(shape, builder.pick("i4", "ui4", "i8"), is_small=True)
        weights = builder.op("convert", [stored], kind=x.kind, bound=4)
    elif builder.chance(0.6):
        weights = builder.fresh(shape, x.kind, is_small=True)
    else:
        weights = builder.operand(shape, x.kind)
    wide = "f64" if x.kind == "f64" else "f32"
    return [builder.whole(x, 32), builder.whole(weights, 32)], builder.pick(x.kind, wide)


@step(8)
def dot_general(builder, x):
    need(x.rank)
    summed = builder.pick([x.rank - 1], [x.rank - 1], builder.axes(x))
    batch = [axis for axis in range(x.rank) if axis not in summed and builder.chance(0.25)]
    own = [builder.size(67) for _ in range(builder.pick(0, 1, 1, 1, 1))]
    need(math.prod(x.shape) * math.prod(own) <= builder.max_products)
    sizes = [x.shape[axis] for axis in batch + summed] + own
    order = builder.random.sample(range(len(sizes)), len(sizes))
    paired = [order.index(i) for i in range(len(batch) + len(summed))]
    operands, kind = factors(builder, x, [sizes[i] for i in order])
    sides = [
        (operands[0], batch, summed, without(x.shape, batch + summed)),
        (operands[1], paired[: len(batch)], paired[len(batch) :], own),
    ][:: builder.pick(1, 1, -1)]
    numbers = listed(
        f"{name}_batching_dimensions = {side[1]}, {name}_contracting_dimensions = {side[2]}"
        for name, side in zip(("lhs", "rhs"), sides, strict=True)
    )
    shape = [*sizes[: len(batch)], *sides[0][3], *sides[1][3]]
    attribute = f"dot_dimension_numbers = #stablehlo.dot<{numbers}>"
    return builder.op("dot_general", [side[0] for side in sides], shape, kind, attribute)


@step(6)
def convolution(builder, x):
    need(x.rank in (3, 4))
    numbers = list(range(x.rank - 2))
    layout, result_layout = (builder.pick(["b", "f", *numbers], ["b", *numbers, "f"]) for _ in "xy")
    sizes = dict(zip(layout, x.shape, strict=True))
    channels = sizes["f"]
    need(channels and not is_open(channels))
    groups = builder.pick(1, 1, channels, 2 - channels % 2)
    features = groups * (builder.pick(1, 2) if groups > 2 else max(builder.size(17), 1))
    rows, spatial = windows(builder, [sizes[number] for number in numbers])
    extents, strides, pads, dilations, spacings = zip(*rows, strict=True)
    kernel = (features, channels // groups, *extents)
    need(sizes["b"] * math.prod(spatial) * math.prod(kernel) <= builder.max_products)
    operands, kind = factors(builder, x, kernel)
    sizes |= {"f": features, **dict(enumerate(spatial))}
    attributes = [
        f"dimension_numbers = #stablehlo.conv<[{listed(layout)}]x[o, i, {listed(numbers)}]"
        f"->[{listed(result_layout)}]>",
        f"feature_group_count = {groups} : i64, batch_group_count = 1 : i64",
        array_attributes(window_strides=strides, rhs_dilation=dilations, lhs_dilation=spacings),
        padding_attribute(pads),
    ]
    shape = [sizes[role] for role in result_layout]
    return builder.op("convolution", operands, shape, kind, listed(attributes))
