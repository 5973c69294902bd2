"""Writes collatz.onnx: a loop that hands each value of the Collatz sequence to the application."""

from pathlib import Path

import onnx

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "example" : 1]>
collatz (int64 start) => (int64 last)
<int64 one = {1}, int64 two = {2}, int64 three = {3}>
{
  begins = Greater(start, one)
  last = Loop("", begins, start) <body = step (int64 i, bool go, int64 x) => (bool more, int64 y)
  <bool wanted>
  {
    remainder = Mod(x, two)
    is_odd = Equal(remainder, one)
    half = Div(x, two)
    triple = Mul(x, three)
    raised = Add(triple, one)
    y = Where(is_odd, raised, half)
    wanted = example.Emit(y)
    unfinished = Greater(y, one)
    more = And(wanted, unfinished)
  }>
}
"""

onnx.save(onnx.parser.parse_model(MODEL), Path(__file__).with_name("collatz.onnx"))
