"""An f16 ONNX graph keeps the range of f32 between its nodes, unless it casts down."""

import numpy as np
import pytest

from support.models import with_constants
from support.onnx_checks import floats
from support.reference import assert_close
from support.targets import TARGETS, device_of, require_target

HALF_STEP = 2**-10
ROWS = floats(6, 40).astype(np.float16)
LOWEST = np.float16(-65504)


def softmax(x):
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def standardised(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


# The nodes, the input, and the result in f64. Each passes the range of f16 on the way.
CASES = {
    "a layer normalisation spelt out": (
        """mean = ReduceMean(x, last)  d = Sub(x, mean)  squares = Mul(d, d)
           variance = ReduceMean(squares, last)  root = Sqrt(variance)  y = Div(d, root)""",
        ROWS * 400,
        standardised,
    ),
    "tiny squares": (
        "squares = Mul(x, x)  sum = ReduceSum(squares)  root = Sqrt(sum)  y = Div(x, root)",
        ROWS * 1e-4,
        lambda x: x / np.linalg.norm(x),
    ),
    "scores that are scaled afterwards": (
        """t = Transpose(x)  raw = MatMul(x, t)  scores = Mul(raw, small)
           p = Softmax(scores)  y = MatMul(p, x)""",
        ROWS * 64,
        lambda x: softmax(x @ x.T / 2**14) @ x,
    ),
    "a mask of the lowest value": (
        "masked = Add(x, lowest)  y = Softmax(masked)",
        np.round(ROWS * 4) - 30,
        softmax,
    ),
    "the position of the largest sum": (
        """sums = ReduceSum(x, last)  at = ArgMax <keepdims = 0> (sums)  y = Gather(x, at)""",
        np.abs(ROWS) * 8000,
        lambda x: x[[x.sum(1).argmax()]],
    ),
}
ON_CPUS = {
    "values that are moved about": (
        """squares = Mul(x, x)  both = Concat <axis = 0> (squares, squares)  t = Transpose(both)
           w = MatMul(both, t)  y = Sqrt(w)""",
        np.eye(6, 40, dtype=np.float16) * 250,
        lambda x: np.tile(x @ x.T, (2, 2)),
    ),
    "a scatter": (
        """squares = Mul(x, x)  row = ReduceMax <keepdims = 1> (squares, first)
           at = Unsqueeze(first, first)  sums = ScatterND <reduction = "add"> (squares, at, row)
           y = Sqrt(sums)""",
        ROWS * 400,
        lambda x: np.sqrt(x**2 + np.eye(6, 1) * (x**2).max(0)),
    ),
}


def run(eyrie, target, nodes, x):
    require_target(target)
    model = with_constants(
        f"g (float16[n, 40] x) => (float16[?, ?] y) {{ {nodes} }}",
        first=np.int64([0]),
        last=np.int64([-1]),
        small=np.float16(2**-14),
        lowest=LOWEST,
    )
    module = eyrie.compile(model, f"--target={target}")
    return eyrie.run(module, [x], f"--device={device_of(target)}")[0]


@pytest.mark.sampled(3, "vulkan")
@pytest.mark.parametrize(
    ("target", "name"),
    [(target, name) for target in TARGETS for name in CASES]
    + [(target, name) for target in ("cpu", "vmvx") for name in ON_CPUS],
)
def test_no_overflow_or_underflow_between_nodes(eyrie, target, name):
    nodes, x, function = (CASES | ON_CPUS)[name]
    expected = function(x.astype(np.float64)).astype(np.float16)
    assert_close(run(eyrie, target, nodes, x), expected, 2 * HALF_STEP)


@pytest.mark.parametrize("target", TARGETS)
def test_a_cast_down_still_rounds(eyrie, target):
    nodes = """wide = Cast <to = 1> (x)  squares = Mul(wide, wide)
        narrow = Cast <to = 10> (squares)  y = Div(narrow, x)"""
    x = np.full((1, 40), 300, np.float16)
    x[0, 0] = 2
    assert run(eyrie, target, nodes, x).tolist() == [[2] + [np.inf] * 39]
