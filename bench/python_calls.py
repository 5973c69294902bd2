"""Times a call from Python that doubles four floats, in turns with ONNX Runtime.

usage: PYTHONPATH=build/python python -m bench.python_calls
"""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime

import eyrie

MODEL = '<ir_version: 10, opset_import: ["" : 21]> g (float[4] x) => (float[4] y) { y = Add(x, x) }'
TURNS, CALLS = 9, 20_000


def main() -> None:
    source = onnx.parser.parse_model(MODEL).SerializeToString()
    x = np.arange(4, dtype=np.float32)
    model, session = eyrie.compile(source), eyrie.InferenceSession(source)
    peer = onnxruntime.InferenceSession(source)
    calls: dict[str, Callable[[], Any]] = {
        "model(x)": lambda: model(x),
        "eyrie.InferenceSession.run": lambda: session.run(None, {"x": x})[0],
        "onnxruntime.InferenceSession.run": lambda: peer.run(None, {"x": x})[0],
    }
    for call in calls.values():
        np.testing.assert_array_equal(call(), 2 * x)
    turns = [[timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(TURNS)]
    for name, seconds in zip(calls, zip(*turns, strict=True), strict=True):
        print(f"{name:34}{statistics.median(seconds) / CALLS * 1e6:6.2f} us")


if __name__ == "__main__":
    main()
