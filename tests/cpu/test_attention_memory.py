"""On a CPU, attention never stores a matrix of one length by another, however it is written."""

import re

import numpy as np
import onnx
import pytest

from support.command import work_of
from support.jax_programs import assert_matches, jax, lower
from support.models import onnx_text
from support.onnx_checks import floats
from support.reference import assert_close, run_onnxruntime

LENGTH, DEPTH = 600, 8
PLAIN = "s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v)"
# The sizes before the length, and the nodes.
SPELLINGS = {
    "one head": ((1, 1), f"t = Transpose <perm = [0, 1, 3, 2]> (k)  {PLAIN}"),
    "matrices": ((), f"t = Transpose(k)  {PLAIN}"),
    "no softmax": ((), "t = Transpose(k)  s = MatMul(q, t)  p = Sigmoid(s)  y = MatMul(p, v)"),
    "the values first": (
        (2,),
        """s = Einsum <equation = "hqd,hkd->qhk"> (q, k)  p = Softmax(s)
           y = Einsum <equation = "hkd,qhk->hqd"> (v, p)""",
    ),
    "heads that share values": (
        (4,),
        """t = Transpose <perm = [0, 2, 1]> (k)  s = MatMul(q, t)  p = Softmax(s)
           zero = Constant <value = int64[1] {0}> ()  one = Constant <value = int64[1] {1}> ()
           two = Constant <value = int64[1] {2}> ()  few = Slice(v, zero, two)
           apart = Unsqueeze(few, one)  times = Constant <value = int64[4] {1, 2, 1, 1}> ()
           repeated = Expand(apart, times)  size = Shape(v)  shared = Reshape(repeated, size)
           y = MatMul(p, shared)""",
    ),
    "two layers of an operator": (
        (1,),
        """a = com.microsoft.MultiHeadAttention <num_heads = 1, unidirectional = 1> (q, k, v)
           y = com.microsoft.MultiHeadAttention <num_heads = 1, unidirectional = 1> (a, k, v)""",
    ),
    "layers that share a mask": (
        (2,),
        """t = Transpose <perm = [0, 2, 1]> (k)  s = MatMul(q, t)  size = Shape <start = 1> (s)
           low = ConstantOfShape <value = float[1] {-1e9}> (size)
           one = Constant <value = int64 {1}> ()  mask = Trilu(low, one)
           a = Add(s, mask)  p = Softmax(a)  z = MatMul(p, v)
           s2 = MatMul(z, t)  a2 = Add(s2, mask)  p2 = Softmax(a2)  y = MatMul(p2, v)""",
    ),
}


def model_of(spelling, length):
    leading, nodes = SPELLINGS[spelling]
    tensor = f"float{[*leading, length, DEPTH]}".replace("'", "")
    text = f"g ({tensor} q, {tensor} k, {tensor} v) => ({tensor} y) {{ {nodes} }}"
    return onnx.parser.parse_model(onnx_text(text, '"com.microsoft" : 1'))


def assert_stores_no_scores(eyrie, module, inputs):
    assert work_of(eyrie, module, inputs)[1] < LENGTH * LENGTH


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling(eyrie, spelling):
    model = model_of(spelling, "n")
    inputs = [floats(*SPELLINGS[spelling][0], LENGTH, DEPTH, seed=seed) for seed in range(3)]
    module = eyrie.compile(model)
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 1e-5)
    assert_stores_no_scores(eyrie, module, inputs)


def test_a_length_that_strides_have_shrunk_as_in_a_speech_model(eyrie):
    text = f"""g (float[1, 2, n, {DEPTH}] x) => (float[1, 2, ?, {DEPTH}] y) <float zero = {{0}}> {{
      q = MaxPool <kernel_shape = [1, 1], strides = [100, 1]> (x)
      t = Transpose <perm = [0, 1, 3, 2]> (q)  s = MatMul(q, t)  p = Softmax(s)
      is_masked = IsNaN(p)  kept = Where(is_masked, zero, p)  y = MatMul(kept, q) }}"""
    model, inputs = onnx.parser.parse_model(onnx_text(text)), [floats(1, 2, 100 * LENGTH, DEPTH)]
    module = eyrie.compile(model)
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 1e-5)
    assert work_of(eyrie, module, inputs)[1] - inputs[0].nbytes < LENGTH * LENGTH


@pytest.mark.parametrize("heads", [1, 2])
def test_jax(eyrie, heads):
    def attend(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    inputs = [floats(1, LENGTH, heads, DEPTH, seed=seed) for seed in range(3)]
    module = eyrie.compile(lower(attend, *inputs))
    assert_matches(eyrie, module, attend, inputs)
    assert_stores_no_scores(eyrie, module, inputs)


def test_rows_that_are_too_long_for_any_cache(eyrie):
    queries, keys = floats(1, 2, 80, DEPTH), floats(1, 2, 40_000, DEPTH)
    model = onnx.parser.parse_model(
        onnx_text(f"""g (float[1, 2, 80, 8] q, float[1, 2, 40000, 8] k, float[1, 2, 40000, 8] v)
            => (float[1, 2, 80, 8] y) {{ t = Transpose <perm = [0, 1, 3, 2]> (k)  {PLAIN} }}""")
    )
    module, inputs = eyrie.compile(model), [queries, keys, np.sign(keys)]
    assert re.findall(r"\d+ x ([a-z_]+)_", eyrie("dump", module).stdout) == ["rows_contraction"]
    # Rounding in an f32 sum of n terms grows to about sqrt(n) units in the last place.
    tolerance = 4 * 40_000**0.5 * 2**-23
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], tolerance)
