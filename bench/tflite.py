"""Times TensorFlow Lite models against LiteRT with XNNPACK. Both are called from Python."""

import argparse
import os
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

import eyrie
from bench import catalog, engines, machine
from bench.commands import Failure, compile_cold
from bench.litert import LiteRT, fetch_mediapipe, reference_for
from bench.peers import take_turns
from bench.runner import Measurement, Runner, ratios

PUBLISHED = Path(os.environ.get("EYRIE_TFLITE_MODELS", catalog.ROOT.parent / "shared" / "tflite"))
PAGE = catalog.ROOT / "docs" / "tflite.md"
FLOAT_TOLERANCE = 1e-3


@dataclass
class Eyrie(engines.Engine):
    model: eyrie.Model
    inputs: list[np.ndarray]

    def results(self) -> list[np.ndarray]:
        results = self.model(*self.inputs)
        return list(results) if isinstance(results, tuple) else [results]

    def result(self) -> np.ndarray:
        return self.results()[0]


def worst_error(engine: Eyrie | LiteRT, reference: LiteRT) -> float:
    """The relative L2 error of the worst output."""
    errors = [
        engines.relative_error(result.astype(float), expected.astype(float))
        for result, expected in zip(engine.results(), reference.results(), strict=True)
        if not np.array_equal(result, expected)
    ]
    return float(np.max(errors, initial=0.0))


def tolerance(path: Path, reference: LiteRT) -> float:
    """Integers must be equal.

    In a dynamic-range model, an activation that rounds the other way changes all that follows it.
    How far that goes depends on the model, so XNNPACK's own error is the measure.
    """
    if reference.kind() == "dynamic range":
        return max(FLOAT_TOLERANCE, 1.5 * worst_error(LiteRT(path), reference))
    return FLOAT_TOLERANCE if reference.kind() == "float" else 0.0


def measure(path: Path, arguments: argparse.Namespace) -> Measurement | None:
    try:
        reference = reference_for(path)
    except (RuntimeError, ValueError) as failure:
        print(f"{path.stem} is left out, as LiteRT cannot run it: {str(failure).splitlines()[0]}")
        return None
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch) / "model.eyr"
        seconds = compile_cold(path, module).seconds
        models = [eyrie.load(module, device=f"local-task?workers={n}") for n in arguments.threads]
    inputs = list(reference.inputs.values())
    error = worst_error(Eyrie(models[0], inputs), reference)
    if not error <= tolerance(path, reference):
        raise Failure(f"wrong result: the relative error is {error:.1e}")
    row = Measurement([path.stem, reference.kind()], seconds, error)
    for threads, model in zip(arguments.threads, models, strict=True):
        contenders = {"eyrie": Eyrie(model, inputs), "litert": LiteRT(path, num_threads=threads)}
        row.times.append(take_turns(contenders, arguments.rounds))
    print(f"{path.stem}: {ratios(row.speeds('litert'))}; compiled in {seconds:.1f} s", flush=True)
    return row


def find_models(folder: Path) -> list[Path]:
    if not (folder / "mediapipe").exists():
        fetch_mediapipe(folder / "mediapipe")
    if not PUBLISHED.exists():
        print(f"{PUBLISHED} is missing: set EYRIE_TFLITE_MODELS to time more published models")
    return [*sorted(PUBLISHED.glob("*.tflite")), *sorted(folder.rglob("*.tflite"), key=str)]


def main() -> None:
    runner = Runner("tflite", __doc__)
    rows = runner.measure([(x.stem, x) for x in find_models(runner.options.folder)], measure)
    table = runner.table(["Model", "Kind"], rows, {"litert": "Over LiteRT"})
    device = machine.device_info()
    features, version = ", ".join(device["cpu_features"]), metadata.version("ai-edge-litert")
    method = (
        f"Measured on {device['model']} ({device['cpu_uarch']}; {features}),\n"
        f"beside LiteRT {version}. Medians of {runner.options.rounds} rounds."
    )
    runner.finish(PAGE, f"{method}\n\n{table}")


if __name__ == "__main__":
    main()
