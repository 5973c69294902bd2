"""Times WebAssembly in Node beside native `generic` code, on one thread: python -m bench.wasm

The two take turns, and each result is first compared with ONNX Runtime's. WebAssembly is timed
through the package that `make web` builds, so its times include passing the tensors to a worker and
back. The models are those of `bench export`.
"""

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import catalog, engines
from bench.commands import run

FOLDER = catalog.BUILD / "wasm"
PACKAGE = catalog.BUILD / "web" / "package"
TRIPLE = "--iree-llvmcpu-target-triple=wasm32-unknown-unknown"
CALLS = 8


@dataclass
class Node(engines.Engine):
    module: Path
    inputs: list[Path]
    result_shape: tuple[int, ...]

    def call(self, count: int) -> str:
        files = []
        for path in self.inputs:
            array, raw = np.load(path), FOLDER / f"{path.stem}.bin"
            array.tofile(raw)
            files.append(f"{raw}@{'x'.join(map(str, array.shape))}")
        script = Path(__file__).with_suffix(".mjs")
        arguments = PACKAGE, self.module, "1", str(count), FOLDER / "result.bin"
        return run("node", script, *arguments, *files).stdout

    def result(self) -> np.ndarray:
        self.call(0)
        return np.fromfile(FOLDER / "result.bin", np.float32).reshape(self.result_shape)

    def time_calls(self, count: int) -> list[float]:
        return list(map(float, self.call(count).split()))


def prepare(model: catalog.Model, wasm_flags: list[str]) -> list[engines.Engine]:
    folder = catalog.DEFAULT_FOLDER
    source, inputs = model.onnx_path(folder, "dynamo"), model.input_paths(folder)
    native, wasm = (FOLDER / f"{model.name}.{kind}.eyr" for kind in ("native", "wasm"))
    run(catalog.EYRIE, "compile", source, "-o", native, "--iree-llvmcpu-target-cpu=generic")
    run(catalog.EYRIE, "compile", source, "-o", wasm, TRIPLE, *wasm_flags)
    expected = np.load(model.output_path(folder))
    peer = engines.eyrie(native, inputs, "--device=local-sync")
    pair = [peer, Node(wasm, inputs, expected.shape)]
    for engine in pair:
        engine.check(expected)
    return pair


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the compiler.")
    parser.add_argument("models", nargs="*", default=["mobilenetv2", "minilm"])
    parser.add_argument("--turns", type=int, default=5)
    options, wasm_flags = parser.parse_known_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    print("| Model | Native, ms | WebAssembly, ms | Its speed | Worst turn |")
    print("|---|--:|--:|--:|--:|")
    for model in (model for model in catalog.CORE_MODELS if model.name in options.models):
        pair = prepare(model, wasm_flags)
        turns = [
            [statistics.median(engine.time_calls(CALLS)) for engine in pair]
            for _ in range(options.turns)
        ]
        native, wasm = map(statistics.median, zip(*turns, strict=True))
        worst = min(first / second for first, second in turns)
        cells = f"{native:.1f} | {wasm:.1f} | {native / wasm:.2f}x | {worst:.2f}x"
        print(f"| {model.title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
