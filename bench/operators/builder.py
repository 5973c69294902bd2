"""Draws sizes and arrays, and builds a model of one node from them."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

MOST_PARTS = 4  # of a pixel, a point or a box


@dataclass(frozen=True)
class Constant:
    """Marks an operand as part of the model. Any other array is an input."""

    value: Any


def ints(*values: int) -> Constant:
    return Constant(np.array(values, np.int64))


def reals(*values: float) -> Constant:
    return Constant(np.array(values, np.float32))


class Draw:
    def __init__(self, *seed: int) -> None:
        self.generator = np.random.default_rng(seed)

    def size(self, low: int, high: int) -> int:
        """Small and large sizes are equally likely by ratio, and most fit no vector."""
        return int(math.exp(self.generator.uniform(math.log(low), math.log(high + 1))))

    def channels(self, low: int = 16, high: int = 256) -> int:
        return 8 * self.size(low // 8, high // 8)

    def pick(self, *choices: Any) -> Any:
        return choices[self.generator.integers(len(choices))]

    def matrix_shape(self, elements: int = 1_000_000) -> tuple[int, int]:
        """From a few long rows to many short ones."""
        columns = self.size(3, elements // 4)
        return self.size(elements // 2, elements) // columns, columns

    def image_shape(self, elements: int = 600_000) -> tuple[int, int, int, int]:
        channels = self.pick(3, self.channels(), self.channels())
        side = math.isqrt(elements // channels)
        return 1, channels, self.size(side // 2, side), self.size(side // 2, side)

    def normal(self, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        return self.generator.standard_normal(shape).astype(dtype)

    def uniform(self, *shape: int) -> np.ndarray:
        return self.generator.random(shape, np.float32)

    def below(self, limit: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
        return self.generator.integers(0, limit, shape).astype(dtype)

    def weights(self, *shape: int, dtype: Any = np.float32) -> Constant:
        return Constant((self.normal(*shape) / 16).astype(dtype))

    def matrix(self) -> np.ndarray:
        return self.normal(*self.matrix_shape())

    def image(self) -> np.ndarray:
        return self.normal(*self.image_shape())


@dataclass
class Node:
    model: onnx.ModelProto
    feed: dict[str, np.ndarray]
    description: str


def node(operator: str, *operands: Any, **attributes: Any) -> Node:
    """An operand is an array, a Constant, or None if it is left out. `outputs` counts results."""
    outputs = attributes.pop("outputs", 1)
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    named = dict(zip(names, operands, strict=True))
    feed = {name: x for name, x in named.items() if isinstance(x, np.ndarray)}
    constants = {name: np.asarray(x.value) for name, x in named.items() if isinstance(x, Constant)}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    arrays = [{**feed, **constants}[name] for name in names if name][:3]
    words = [str(x.tolist()) if x.size <= 4 else "x".join(map(str, x.shape)) for x in arrays]
    words += [f"{key}={value}" for key, value in attributes.items() if key != "pads"]
    return Node(model, feed, " ".join([operator, arrays[0].dtype.name, *words]))


def with_dynamic_axes(drawn: Node) -> Node:
    """Frees the sizes that an exporter would: the batch, and all that no weight or format fixes."""
    model = copy.deepcopy(drawn.model)
    fixed = {size for tensor in model.graph.initializer for size in tensor.dims}
    for port in model.graph.input:
        for axis, dimension in enumerate(port.type.tensor_type.shape.dim):
            size = dimension.dim_value
            if (axis == 0 and size == 1) or (size > MOST_PARTS and size not in fixed):
                dimension.dim_param = f"size_{size}"
    return Node(model, drawn.feed, drawn.description)
