"""Attention, in each way that exporters write it."""

import numpy as np
import onnx

from support.models import onnx_text, with_constants
from support.onnx_checks import floats

# In f16, the queries, keys, probabilities and values are each rounded to 11 bits. A score's error
# grows with its size, which stays under 16 here, and passes whole to its probability.
HALF_TOLERANCE = 16 * 2**-11
SPELLINGS = {
    "scaled first, and guarded": """<float root = {0.5}, float zero = {0}> {
        kt = Transpose<perm = [0, 1, 3, 2]>(k)
        qs = Mul(q, root)  ks = Mul(kt, root)  raw = MatMul(qs, ks)  scores = Add(raw, mask)
        p = Softmax(scores)  bad = IsNaN(p)  safe = Where(bad, zero, p)  y = MatMul(safe, v) }""",
    "eager": """<float scale = {0.25}> {
        kt = Transpose<perm = [0, 1, 3, 2]>(k)
        raw = MatMul(q, kt)  scaled = Mul(raw, scale)  scores = Add(scaled, mask)
        p = Softmax(scores)  y = MatMul(p, v) }""",
    "transposed in three dimensions": """<int64[1] rest = {-1}> {
        outer = Shape<end = 2>(k)  length = Shape<start = 2, end = 3>(k)  size = Shape<start = 3>(k)
        flat = Concat<axis = 0>(rest, length, size)  back = Concat<axis = 0>(outer, size, length)
        k3 = Reshape(k, flat)  t3 = Transpose<perm = [0, 2, 1]>(k3)  kt = Reshape(t3, back)
        raw = MatMul(q, kt)  scores = Add(raw, mask)  p = Softmax(scores)  y = MatMul(p, v) }""",
    "one operator": "{ y = Attention(q, k, v, mask) }",
}


def parsed(graph):
    return onnx.parser.parse_model(onnx_text(graph).replace(": 21", ": 23"))


def model_of(spelling, depth=16, width=16, queries="s", keys="t"):
    ports = f"""g (float[b, 4, {queries}, {depth}] q, float[b, 4, {keys}, {depth}] k,
        float[b, 4, {keys}, {width}] v, float[b, 1, {queries}, {keys}] mask)
        => (float[b, 4, {queries}, {width}] y)"""
    return parsed(ports + SPELLINGS[spelling])


def inputs_of(queries, keys, depth=16, width=16):
    sizes = [(queries, depth), (keys, depth), (keys, width)]
    inputs = [floats(2, 4, *size, seed=seed) for seed, size in enumerate(sizes)]
    return [*inputs, np.where(floats(2, 1, queries, keys) > 1, -np.inf, 0).astype(np.float32)]


def causal_model(length, head):
    kind = f"float[1, 2, {length}, {head}]"
    text = f"""g ({kind} q, {kind} k, {kind} v) => ({kind} y)
        {{ y = Attention<is_causal = 1>(q, k, v) }}"""
    return parsed(text)


def banded_model(hidden, is_added, head=16):
    """Query i sees keys from i - 70 to i - `gap`, so with a gap the first queries see none."""
    masking = (
        "bias = Where(seen, zero, hidden)  scores = Add(scaled, bias)"
        if is_added
        else "scores = Where(seen, scaled, hidden)"
    )
    ports = ", ".join(f"float[2, 4, n, {head}] {name}" for name in "qkv")
    return with_constants(
        f"""g ({ports}, int64 gap) => (float[2, 4, n, {head}] y)
        <int64 first = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 window = {{70}},
         int64[1] last = {{1}}, float zero = {{0}}, float scale = {{0.25}}> {{
        shape = Shape(k)  count = Gather(shape, two)  keys = Range(first, count, one)
        queries = Unsqueeze(keys, last)  age = Sub(queries, keys)
        past = GreaterOrEqual(age, gap)  far = Greater(age, window)  near = Not(far)
        seen = And(past, near)
        kt = Transpose<perm = [0, 1, 3, 2]>(k)  raw = MatMul(q, kt)  scaled = Mul(raw, scale)
        {masking}  p = Softmax(scores)  y = MatMul(p, v) }}""",
        hidden=np.float32(hidden),
    )
