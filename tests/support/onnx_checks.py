"""Builds one-node ONNX models, and compares a compiled model with ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.reference import assert_close, run_onnxruntime


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def whole_numbers(*shape, dtype=np.float32, seed=0):
    """Their sums are exact in any order, so results can be compared exactly."""
    return integers(-2, 3, *shape, seed=seed).astype(dtype)


class Given:
    """Marks an array as an input of the model, whose sizes along `dynamic` are left open."""

    def __init__(self, array, *dynamic):
        self.array, self.dynamic = np.asarray(array), dynamic

    def declare(self, name):
        shape = [None if i in self.dynamic else size for i, size in enumerate(self.array.shape)]
        element_type = helper.np_dtype_to_tensor_dtype(self.array.dtype)
        return helper.make_tensor_value_info(name, element_type, shape)


def one_node(operator, *operands, outputs=1, opset=21, **attributes):
    """Returns the model and its inputs. An operand is Given, a constant, or None if left out."""
    domain, _, name = operator.rpartition(".")
    named = {f"x{i}": operand for i, operand in enumerate(operands) if operand is not None}
    given = {key: value for key, value in named.items() if isinstance(value, Given)}
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    names = [f"x{i}" if f"x{i}" in named else "" for i in range(len(operands))]
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        "one_node",
        [value.declare(key) for key, value in given.items()],
        [helper.make_empty_tensor_value_info(result) for result in results if result],
        [
            numpy_helper.from_array(np.asarray(value), key)
            for key, value in named.items()
            if key not in given
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    if domain == "ai.onnx.ml":
        opsets.append(helper.make_opsetid(domain, 4))
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    return model, [value.array for value in given.values()]


def check(eyrie, model, *calls, tolerance=1e-5, targets=("cpu", "vmvx")):
    """Compiles once for each target, and compares each call, a list of arrays."""
    if isinstance(model, str):
        model = onnx.parser.parse_model(model)
    calls = [[np.asarray(value) for value in inputs] for inputs in calls]
    references = [run_onnxruntime(model, inputs) for inputs in calls]
    for target in targets:
        module = eyrie.compile(model, f"--target={target}")
        for inputs, expected in zip(calls, references, strict=True):
            actual = eyrie.run(module, inputs, output_count=len(expected))
            for result, reference in zip(actual, expected, strict=True):
                assert_close(result, reference, tolerance)
