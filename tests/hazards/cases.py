"""What a case is, and how many of them become one model.

A case is a few lines of ONNX or StableHLO text, with named arrays. Those whose names start with `y`
are the right results. In ONNX, an array is a constant unless it is Given. In StableHLO all the
others are inputs, and `$x` stands for the type of `x`.
"""

from dataclasses import dataclass
from string import Template

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.onnx_checks import Given

INF, NAN = np.inf, np.nan


def array_of(dtype):
    return lambda *values: np.array(values, dtype)


f16, f32, f64 = map(array_of, (np.float16, np.float32, np.float64))
i8, u8, i32, i64 = map(array_of, (np.int8, np.uint8, np.int32, np.int64))


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def dynamic(array):
    """An input with no size known while compiling."""
    return Given(array, *range(np.ndim(array)))


def repeated(array):
    """Repeats a short list, so that its values meet both whole vectors and a ragged tail."""
    return np.resize(array, len(array) * 17 // 16 * 16 + 64 + 15)


@dataclass
class Case:
    name: str
    body: str
    operands: dict
    results: dict
    opset: int
    tolerance: float  # relative to each element

    @property
    def inputs(self):
        return {name: value for name, value in self.operands.items() if isinstance(value, Given)}


def case(name, body, *, opset=21, tolerance=0, **arrays):
    results = {key: np.asarray(value) for key, value in arrays.items() if key.startswith("y")}
    operands = {key: value for key, value in arrays.items() if key not in results}
    return Case(name, body, operands, results, opset, tolerance)


def mlir_case(name, body, **arrays):
    made = case(name, body, opset=0, **arrays)
    for key, value in made.operands.items():
        made.operands[key] = value if isinstance(value, Given) else Given(value)
    return made


def side_by_side(name, table, dtype, prelude="", tolerance=0, **inputs):
    """`table` maps operations to their results. Each fills a row, so that all share one kernel."""
    inputs = {key: np.tile(repeated(value), (len(table), 1)) for key, value in inputs.items()}
    y = np.stack([repeated(np.array(row, dtype)) for row in table.values()])
    numbers, flags = (mlir_type(np.zeros(y.shape, kind)) for kind in (np.int32, bool))
    lines = [prelude, f"%row = stablehlo.iota dim = 0 : {numbers}"]
    for i, operation in enumerate(table):
        chosen = "%y" if i == len(table) - 1 else f"%chosen{i}"
        lines += [
            f"%v{i} = {operation}",
            f"%n{i} = stablehlo.constant dense<{i}> : {numbers}",
            f"%is{i} = stablehlo.compare EQ, %row, %n{i} : ({numbers}, {numbers}) -> {flags}",
            f"{chosen} = stablehlo.select %is{i}, %v{i}, {f'%chosen{i - 1}' if i else '%v0'}"
            f" : {flags}, $y",
        ]
    return mlir_case(name, "\n".join(lines), y=y, tolerance=tolerance, **inputs)


def onnx_model(cases, folds):
    """Each case is a function, and so has its own opset. With `folds`, nothing is an input."""
    functions, nodes, inputs, outputs, constants = [], [], [], [], []
    for one in cases:
        functions.append(
            onnx.parser.parse_function(
                f'<domain: "cases", opset_import: ["" : {one.opset}, "com.microsoft" : 1]>'
                f"{one.name} ({', '.join(one.operands)}) => ({', '.join(one.results)})"
                f"{{ {one.body} }}"
            )
        )
        operands, results = (
            [f"{one.name}.{name}" for name in names] for names in (one.operands, one.results)
        )
        nodes.append(helper.make_node(one.name, operands, results, one.name, domain="cases"))
        outputs += map(helper.make_empty_tensor_value_info, results)
        for name, value in zip(operands, one.operands.values(), strict=True):
            if isinstance(value, Given) and not folds:
                inputs.append(value.declare(name))
            else:
                array = value.array if isinstance(value, Given) else np.asarray(value)
                constants.append(numpy_helper.from_array(array, name))
    graph = helper.make_graph(nodes, "main", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("cases", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets, functions=functions)


def mlir_type(value):
    value = value if isinstance(value, Given) else Given(value)
    dtype = value.array.dtype
    prefix = {"b": "i", "i": "i", "u": "ui", "f": "f"}[dtype.kind]
    sizes = ["?" if i in value.dynamic else str(n) for i, n in enumerate(value.array.shape)]
    element = f"{prefix}{1 if dtype.kind == 'b' else 8 * dtype.itemsize}"
    return f"tensor<{'x'.join([*sizes, element])}>"


def mlir_function(name, arguments, results, body):
    """`arguments` and `results` map names to types."""
    signature = ", ".join(f"%{key}: {kind}" for key, kind in arguments.items())
    values, types = ", ".join(f"%{key}" for key in results), ", ".join(results.values())
    return f"func.func {name}({signature}) -> ({types}) {{\n{body}\nreturn {values} : {types}\n}}\n"


def mlir_model(cases):
    text, calls, all_arguments, all_results = "", "", {}, {}
    for one in cases:
        arguments, results = (
            {name: mlir_type(value) for name, value in values.items()}
            for values in (one.operands, one.results)
        )
        body = Template(one.body).substitute(arguments | results)
        text += mlir_function(f"private @{one.name}", arguments, results, body)
        given, taken = (
            {f"{one.name}.{name}": kind for name, kind in types.items()}
            for types in (arguments, results)
        )
        calls += (
            f"%{', %'.join(taken)} = call @{one.name}(%{', %'.join(given)})"
            f" : ({', '.join(given.values())}) -> ({', '.join(taken.values())})\n"
        )
        all_arguments |= given
        all_results |= taken
    return text + mlir_function("@main", all_arguments, all_results, calls)


def model_of(cases, folds=False):
    """Returns one model of all the cases, which share a format, and its inputs."""
    inputs = [] if folds else [value.array for one in cases for value in one.inputs.values()]
    return (onnx_model(cases, folds) if cases[0].opset else mlir_model(cases)), inputs


def describe_difference(actual, expected, tolerance):
    """Says how `actual` is wrong, or gives None. The sign of a zero counts."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    is_right = actual == expected
    if expected.dtype.kind == "f":
        is_right = np.isclose(actual, expected, rtol=tolerance, atol=0, equal_nan=True)
        is_right &= (np.signbit(actual) == np.signbit(expected)) | (expected != 0)
    if np.all(is_right):
        return None
    places = [tuple(map(int, place)) for place in np.argwhere(~is_right)]
    samples = ", ".join(f"{actual[at]} for {expected[at]} at {at}" for at in places[:4])
    return f"has {len(places)} wrong: {samples}"
