"""LiteRT as a peer and a reference, and the models in MediaPipe's wheel."""

import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from bench import engines
from bench.commands import run

MEDIAPIPE = "mediapipe==0.10.14"  # the last wheel that holds the models


class LiteRT(engines.Engine):
    def __init__(self, path: Path, **options: Any) -> None:
        self.interpreter = Interpreter(str(path), **options)
        self.interpreter.allocate_tensors()
        ports = self.interpreter.get_input_details()
        self.outputs = self.interpreter.get_output_details()
        self.inputs = {port["index"]: self.example(port) for port in ports}

    def example(self, port: dict[str, Any]) -> Any:
        random, dtype = np.random.default_rng(port["index"]), np.dtype(port["dtype"])
        if dtype.kind == "f":
            return random.random(port["shape"]).astype(dtype)
        if dtype.itemsize <= 2:
            return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, port["shape"], dtype)
        if len(port["shape"]) == 1:  # the shape of a transposed convolution's result
            return np.asarray(self.outputs[0]["shape"], dtype)
        return random.integers(0, 100, port["shape"], dtype)  # tokens

    def results(self) -> list[np.ndarray]:
        for index, array in self.inputs.items():
            self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(port["index"]) for port in self.outputs]

    def result(self) -> np.ndarray:
        return self.results()[0]

    def kind(self) -> str:
        """How the model is quantised."""
        tensors = self.interpreter.get_tensor_details()
        if np.dtype(self.outputs[0]["dtype"]).kind != "f":
            return str(np.dtype(self.outputs[0]["dtype"]).name)
        has_bytes = any(x["dtype"] == np.int8 for x in tensors)
        return "dynamic range" if has_bytes else "float"


def reference_for(path: Path) -> LiteRT:
    """LiteRT with its reference kernels. Only XNNPACK has MediaPipe's transposed convolution."""
    try:
        return LiteRT(path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    except (RuntimeError, ValueError):
        return LiteRT(path)


def fetch_mediapipe(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", scratch, MEDIAPIPE)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            folder.mkdir(parents=True)
            for name in filter(lambda name: name.endswith(".tflite"), wheel.namelist()):
                (folder / Path(name).name).write_bytes(wheel.read(name))
