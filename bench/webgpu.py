"""Times WebGPU beside Vulkan without cooperative matrices: python -m bench.webgpu [PATTERN]

A time is the median wall time of a whole call, the wait for the device included, over the products
in it. WebGPU's result is first compared with Vulkan's. The networks are those of `bench export`.
"""

import argparse
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench import catalog, engines
from bench.commands import run

FOLDER = catalog.BUILD / "webgpu"
DEVICES = {"vulkan": "vulkan?matrices=0", "webgpu": "webgpu"}
CALLS = 30
GROUP = 128
# A chain goes round this many bytes of weights, which is more than twice any L2 cache so far.
ROTATED_BYTES = 130e6


@dataclass(frozen=True)
class Network:
    name: str
    repeats = 1
    tolerance = engines.TOLERANCE

    def files(self) -> tuple[Path, list[Path]]:
        model = next(model for model in catalog.CORE_MODELS if model.name == self.name)
        folder = catalog.DEFAULT_FOLDER
        return model.onnx_path(folder, "dynamo"), model.input_paths(folder)


@dataclass(frozen=True)
class Products:
    """A chain of f16 by int4 products, each reading the first `depth` columns of the one before."""

    rows: int
    depth: int
    columns: int
    repeats: int
    tolerance = 1e-2  # each product rounds to f16, after sums in another order

    @property
    def name(self) -> str:
        return f"int4-{self.rows}x{self.depth}x{self.columns}"

    def weights(self, index: int) -> dict[str, np.ndarray]:
        """Levels from 1 to 15 have a mean of the zero point, 8, and a deviation of 4.32."""
        numbers, shape = np.random.default_rng(index), (self.columns, self.depth // GROUP)
        low, high = numbers.integers(1, 16, (2, *shape, GROUP // 2), np.uint8)
        scales = (numbers.random(shape) + 0.5) / (4.5 * self.depth**0.5)
        return {f"levels{index}": low | high << 4, f"scales{index}": scales.astype(np.float16)}

    def link(self, index: int, weight: int) -> list[onnx.NodeProto]:
        cut = helper.make_node("Slice", [f"y{index}", "start", "end", "axis"], [f"x{index}"])
        operands = [f"x{index}", f"levels{weight}", f"scales{weight}"]
        product = helper.make_node(
            "MatMulNBits",
            operands,
            [f"y{index + 1}"],
            domain="com.microsoft",
            K=self.depth,
            N=self.columns,
            bits=4,
            block_size=GROUP,
        )
        return [cut, product]

    def files(self) -> tuple[Path, list[Path]]:
        count = min(int(np.ceil(2 * ROTATED_BYTES / self.depth / self.columns)), self.repeats)
        constants = {"start": np.array([0]), "end": np.array([self.depth]), "axis": np.array([1])}
        for index in range(count):
            constants |= self.weights(index)
        graph = helper.make_graph(
            [node for index in range(self.repeats) for node in self.link(index, index % count)],
            "main",
            [helper.make_tensor_value_info("y0", TensorProto.FLOAT16, [self.rows, self.depth])],
            [helper.make_tensor_value_info(f"y{self.repeats}", TensorProto.FLOAT16, None)],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        source, given = FOLDER / f"{self.name}.onnx", FOLDER / f"{self.name}.npy"
        onnx.save(helper.make_model(graph, opset_imports=opsets), source)
        x = np.random.default_rng(0).standard_normal((self.rows, self.depth))
        np.save(given, x.astype(np.float16))
        return source, [given]


Case = Network | Products

CASES: list[Case] = [
    *(Products(rows, 8192, 28672, 16) for rows in (1, 16, 128)),
    *(Products(rows, 4096, columns, 64) for columns in (4096, 14336) for rows in (1, 16)),
    *map(Network, ("mobilenetv2", "minilm", "resnet50")),
]


def prepare(case: Case) -> dict[str, engines.CommandEngine]:
    """Compiles a case for each target, and checks that their results agree."""
    source, inputs = case.files()
    prepared = {}
    for target, device in DEVICES.items():
        module = FOLDER / f"{case.name}.{target}.eyr"
        run(catalog.EYRIE, "compile", source, "-o", module, f"--target={target}")
        prepared[target] = engines.eyrie(module, inputs, f"--device={device}")
    expected = prepared["vulkan"].result()
    prepared["webgpu"].check(expected, case.tolerance, lambda result: result.astype(np.float32))
    return prepared


def microseconds(case: Case, engine: engines.Engine) -> float:
    return 1e3 * statistics.median(engine.time_calls(CALLS)) / case.repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    pattern = parser.parse_args().pattern
    cases = [case for case in CASES if re.search(pattern, case.name)]
    FOLDER.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        prepared = list(pool.map(prepare, cases))
    print("| Case | Vulkan, µs | WebGPU, µs | WebGPU's speed |\n|---|--:|--:|--:|")
    for case, pair in zip(cases, prepared, strict=True):
        vulkan, webgpu = (microseconds(case, pair[target]) for target in DEVICES)
        print(f"| {case.name} | {vulkan:.1f} | {webgpu:.1f} | {vulkan / webgpu:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
