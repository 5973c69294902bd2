"""Shows how the compiler's time and memory grow with ten times the nodes, or the weights.

usage: python -m bench.scaling
"""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from bench.catalog import EYRIE
from bench.commands import Failure, run

Array = npt.NDArray[np.float32]
TURNS, ROWS, NARROW, WIDE = 3, 4, 16, 1024
SCALES = [1, 10]


@dataclass(frozen=True)
class Model:
    source: bytes
    x: Array
    expected: Array


def random_array(seed: int, *shape: int, divisor: int = 1) -> Array:
    return (np.random.default_rng(seed).normal(size=shape) / divisor).astype(np.float32)


def to_onnx(nodes: list[onnx.NodeProto], weights: dict[str, Array], x: Array) -> bytes:
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape)]
        for name in ("x0", nodes[-1].output[0])
    ]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", ports[0], ports[1], initializers)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return bytes(model.SerializeToString())


def layers(node_count: int, width: int = NARROW) -> Model:
    """Residual layers in a row, each with its own weights."""
    x = y = random_array(0, ROWS, width)
    nodes, weights = [], {}
    for i in range(node_count // 4):
        weights[f"w{i}"] = random_array(i, width, width, divisor=width)
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"product{i}"]),
            helper.make_node("Softmax", [f"product{i}"], [f"share{i}"]),
            helper.make_node("Add", [f"share{i}", f"x{i}"], [f"sum{i}"]),
            helper.make_node("Tanh", [f"sum{i}"], [f"x{i + 1}"]),
        ]
        powers = np.exp(y @ weights[f"w{i}"])
        y = np.tanh(powers / powers.sum(axis=1, keepdims=True) + y)
    return Model(to_onnx(nodes, weights, x), x, y)


def branches(node_count: int) -> Model:
    """Products of one input, which are all alive until one node sums them."""
    x = random_array(0, ROWS, NARROW)
    weights = {
        f"w{i}": random_array(i, NARROW, NARROW, divisor=node_count) for i in range(node_count - 1)
    }
    nodes = [helper.make_node("MatMul", ["x0", name], [f"{name}x"]) for name in weights]
    nodes.append(helper.make_node("Sum", [f"{name}x" for name in weights], ["y"]))
    return Model(to_onnx(nodes, weights, x), x, x @ np.sum(list(weights.values()), axis=0))


def mlir_chain(node_count: int) -> Model:
    """Elementwise StableHLO, of which fusion takes as much as it may."""
    x = y = random_array(0, ROWS, NARROW)
    tensor = f"tensor<{ROWS}x{NARROW}xf32>"
    lines = [f"func.func @main(%x0: {tensor}) -> {tensor} {{"]
    for i in range(node_count // 2):
        lines.append(f"%gap{i} = stablehlo.subtract %x{i}, %x0 : {tensor}")
        lines.append(f"%x{i + 1} = stablehlo.abs %gap{i} : {tensor}")
        y = np.abs(y - x)
    lines.append(f"return %x{node_count // 2} : {tensor} }}")
    return Model("\n".join(lines).encode(), x, y)


CASES: dict[str, Callable[[int], Model]] = {
    "Layers in a row: 2,000 and 20,000 nodes": lambda scale: layers(2000 * scale),
    "Branches side by side: the same": lambda scale: branches(2000 * scale),
    "An elementwise chain in MLIR: the same": lambda scale: mlir_chain(2000 * scale),
    "Weights: 50 and 500 MB": lambda scale: layers(48 * scale, WIDE),
}


def compile_cold(source: Path, module: Path) -> tuple[float, float]:
    """The CPU seconds, the C compiler's included, and the peak resident megabytes."""
    with tempfile.TemporaryDirectory() as cache:
        command = [str(word) for word in (EYRIE, "compile", source, "-o", module)]
        process = subprocess.Popen(command, env={**os.environ, "XDG_CACHE_HOME": cache})
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise Failure(f"compiling {source}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def write_case(name: str, scale: int, folder: Path) -> None:
    model = CASES[name](scale)
    (folder / f"{scale}.model").write_bytes(model.source)
    np.savez(folder / f"{scale}.npz", model.x)
    np.save(folder / f"{scale}.npy", model.expected)


def measure(name: str, folder: Path) -> list[tuple[float, float]]:
    """The median cost at each scale, which take turns."""
    # A child starts with its parent's peak, so this process must never hold a model.
    with ProcessPoolExecutor(1) as pool:
        list(pool.map(write_case, [name] * 2, SCALES, [folder] * 2))
    costs: dict[int, list[tuple[float, float]]] = {scale: [] for scale in SCALES}
    for scale in SCALES * TURNS:
        stem = folder / str(scale)
        costs[scale].append(compile_cold(stem.with_suffix(".model"), stem.with_suffix(".eyr")))
        checks = [f"--expected_output=@{stem}.npy", "--expected_f32_threshold=1e-3"]
        run(EYRIE, "run", f"--module={stem}.eyr", f"--input=@{stem}.npz", *checks)
    return [
        (statistics.median(seconds for seconds, _ in turns), max(peak for _, peak in turns))
        for turns in costs.values()
    ]


def main() -> None:
    print("| Model | CPU seconds | Ratio | Peak MB | Ratio |\n|---|---|---|---|---|")
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            (seconds, peak), (more_seconds, higher_peak) = measure(name, Path(folder))
        print(
            f"| {name} | {seconds:.2f}, {more_seconds:.2f} | {more_seconds / seconds:.1f} "
            f"| {peak:.0f}, {higher_peak:.0f} | {higher_peak / peak:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
