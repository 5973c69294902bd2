"""Steps that move elements: views, and reads and writes at positions that come from data."""

import math

import numpy as np

from programs.builder import array_attributes, listed, need, replaced, step
from programs.elementwise import positions
from programs.values import FLOATS, Open, count_of, derived, is_open

INDEX_TYPES = ["i32", "i32", "i64", "i64", "i8", "ui8", "ui32", "ui64"]


@step(5, takes_rounded=True)
def transpose(builder, x):
    need(x.rank > 1)
    order = builder.random.sample(range(x.rank), x.rank)
    shape = [x.shape[axis] for axis in order]
    return builder.view("transpose", [x], shape, array_attributes(permutation=order))


@step(6, takes_rounded=True)
def reshape(builder, x):
    """Merges a run of axes, and splits it again elsewhere."""
    start = builder.random.randint(0, x.rank)
    end = builder.random.randint(start, x.rank)
    count, sizes = count_of(x.shape[start:end]), []
    for _ in range(builder.pick(0, 1, 1, 2)):
        sizes.append(builder.pick(*(size for size in range(1, 34) if count % size == 0)))
        count = derived(count // sizes[-1], count)
    sizes.insert(builder.random.randint(0, len(sizes)), count)
    return builder.reshape(x, (*x.shape[:start], *sizes, *x.shape[end:]))


@step(3, takes_rounded=True)
def broadcast(builder, x):
    added = builder.random.randint(0, x.rank)
    sizes = [builder.size(9) if size == 1 else size for size in x.shape]
    sizes.insert(added, builder.size(17))
    return builder.broadcast(x, sizes, [axis for axis in range(x.rank + 1) if axis != added])


@step(4, takes_rounded=True)
def strided_slice(builder, x):
    need(x.rank)
    ranges = [range(size) for size in x.shape]
    for axis in builder.axes(x):
        third = x.shape[axis] // 3 + (x.shape[axis] > 0 and builder.chance(0.3))
        start, end = builder.random.randint(0, third), builder.random.randint(0, third)
        ranges[axis] = range(start, max(start, x.shape[axis] - end), builder.pick(1, 1, 2, 3))
    bounds = array_attributes(
        start_indices=[part.start for part in ranges],
        limit_indices=[part.stop for part in ranges],
        strides=[part.step for part in ranges],
    )
    return builder.view("slice", [x], [len(part) for part in ranges], bounds)


@step(2, takes_rounded=True)
def slice_of_a_size_from_data(builder, x):
    axis = builder.axis(x)
    start = builder.random.randint(0, x.shape[axis] // 2)
    end, stride = builder.random.randint(start, x.shape[axis]), builder.pick(1, 1, 2)
    lists = [[0] * x.rank, x.shape, [1] * x.rank]
    operands = [
        builder.vector(
            replaced([builder.size_tensor(n) for n in sizes], axis, builder.given(own, "i32"))
        )
        for sizes, own in zip(lists, (start, end, stride), strict=True)
    ]
    shape = replaced(x.shape, axis, Open(len(range(start, end, stride))))
    return builder.view("real_dynamic_slice", [x, *operands], shape)


@step(2, takes_rounded=True)
def reverse(builder, x):
    return builder.view("reverse", [x], x.shape, array_attributes(dimensions=builder.axes(x)))


@step(4, takes_rounded=True)
def pad(builder, x):
    need(x.rank)
    low, high = ([builder.pick(0, 0, 0, 1, 2, 5, -1) for _ in x.shape] for _ in range(2))
    interior = [builder.pick(0, 0, 0, 0, 0, 1, 2) for _ in x.shape]
    fill = builder.constant(0, x.kind) if builder.chance(0.5) else builder.fresh((), x.kind)
    return builder.pad(x, fill, low, high, interior)


@step(4)
def concatenate(builder, x):
    axis, parts = builder.axis(x), [x]
    for _ in range(builder.pick(1, 1, 2, 4)):
        size = builder.pick(x.shape[axis], builder.size(17))
        parts.append(builder.operand(replaced(x.shape, axis, size), x.kind))
    builder.random.shuffle(parts)
    sizes = [part.shape[axis] for part in parts]
    shape = replaced(x.shape, axis, derived(sum(sizes), *sizes))
    return builder.op("concatenate", parts, shape, attributes=f"dimension = {axis} : i64")


@step(1, takes_rounded=True)
def barrier(builder, x):
    return builder.view("optimization_barrier", [x], x.shape)


def indices(builder, shape, size, kind):
    """Mostly in range, but some lie before the start, just past the end, or very far off."""
    if shape and builder.chance(0.25):
        return positions(builder, shape, kind)
    near = builder.numbers.integers(-1, size + 2, shape)
    far = builder.numbers.choice([2**31, 2**32, -(2**63), 2**63 - 1], shape)
    return builder.given(np.where(builder.numbers.random(shape) < 0.1, far, near), kind)


def block_in(builder, x):
    """The sizes of a block, and its start, which may be the counter of a loop."""
    need(x.rank)
    sizes = [
        builder.pick(int(size), builder.random.randint(min(size, 1), size)) for size in x.shape
    ]
    counters = [value for value in builder.values if value.type == "tensor<i32>"]
    if counters and builder.chance(0.7):
        return sizes, [builder.pick(*counters) for _ in sizes]
    kind = builder.pick(*INDEX_TYPES)
    return sizes, [indices(builder, (), size, kind) for size in x.shape]


@step(2, takes_rounded=True)
def dynamic_slice(builder, x):
    sizes, starts = block_in(builder, x)
    return builder.view("dynamic_slice", [x, *starts], sizes, array_attributes(slice_sizes=sizes))


@step(4)
def dynamic_update_slice(builder, x):
    sizes, starts = block_in(builder, x)
    if builder.chance(0.3):  # a part of the very tensor that is overwritten
        attribute = array_attributes(slice_sizes=sizes)
        part = builder.view("dynamic_slice", [x, *starts[::-1]], sizes, attribute)
    else:
        part = builder.operand(sizes, x.kind)
    return builder.op("dynamic_update_slice", [x, part, *starts])


def slices_of(builder, x):
    """Chooses an axis to index. Gives it, the indices, a slice's sizes, and all slices' shape."""
    axis = builder.axis(x)
    need(math.prod(x.shape))
    batch = [builder.size(9) for _ in range(builder.pick(1, 1, 2))]
    sizes = [
        builder.pick(int(size), int(size), builder.random.randint(1, size)) for size in x.shape
    ]
    sizes[axis] = builder.pick(1, 1, sizes[axis])
    at = indices(builder, tuple(batch), x.shape[axis], builder.pick(*INDEX_TYPES))
    return axis, at, sizes, (*batch, *sizes)


@step(3, takes_rounded=True)
def gather(builder, x):
    axis, at, sizes, shape = slices_of(builder, x)
    numbers = (
        f"dimension_numbers = #stablehlo.gather<offset_dims = {[*range(at.rank, len(shape))]}, "
        f"start_index_map = [{axis}], index_vector_dim = {at.rank}>"
    )
    return builder.view(
        "gather", [x, at], shape, listed([numbers, array_attributes(slice_sizes=sizes)])
    )


@step(3)
def scatter(builder, x):
    axis, at, _, shape = slices_of(builder, x)
    name, updates = builder.pick("replace", "add", "maximum"), builder.operand(shape, x.kind)
    if name == "add" and x.kind in FLOATS:
        x, updates = builder.whole(x), builder.whole(updates)
    body = builder.region(
        [((), x.kind)] * 2,
        lambda old, new: [new if name == "replace" else builder.op(name, [old, new])],
    )
    numbers = (
        "scatter_dimension_numbers = #stablehlo.scatter<"
        f"update_window_dims = {[*range(at.rank, len(shape))]}, "
        f"scatter_dims_to_operand_dims = [{axis}], index_vector_dim = {at.rank}>"
    )
    return builder.op("scatter", [x, at, updates], attributes=numbers, regions=[body])


@step(1)
def sort(builder, x):
    """A NaN has no place in an order, so floats are sorted by a key."""
    axis, direction = builder.axis(x), builder.pick("LT", "GT")
    keys = builder.convert(x, "i8") if x.kind in FLOATS else x
    values = builder.operand(x.shape, builder.kind())
    body = builder.region(
        [((), keys.kind)] * 2 + [((), values.kind)] * 2,
        lambda first, second, *_: [builder.compare(direction, first, second)],
    )
    attributes = f"dimension = {axis} : i64, is_stable = true"
    return builder.pick(*builder.many("sort", [keys, values], [keys, values], attributes, [body]))


@step(1)
def fourier_transform(builder, x):
    need(x.kind == "f32" and x.rank and not builder.depth)
    need(not is_open(x.shape[-1]) and 0 < x.shape[-1] <= 67)
    numbers = builder.convert(builder.whole(x, largest=4), "complex<f32>")
    attributes = (
        f"fft_type = #stablehlo<fft_type IFFT>, {array_attributes(fft_length=x.shape[-1:])}"
    )
    spectrum = builder.op("fft", [numbers], attributes=attributes)
    return builder.op(builder.pick("real", "imag"), [spectrum], kind="f32", is_rounded=True)
