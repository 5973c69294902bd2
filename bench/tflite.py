"""Times TensorFlow Lite models against LiteRT with XNNPACK. Both are called from Python."""

import argparse
import os
import re
import statistics
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

import eyrie
from bench import catalog, engines, machine, report
from bench.commands import Failure, compile_cold
from bench.litert import LiteRT, fetch_mediapipe, reference_for
from bench.peers import take_turns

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


@dataclass
class Measurement:
    name: str
    kind: str
    compile_seconds: float
    error: float
    times: list[dict[str, float]]  # for each number of threads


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


def measure(path: Path, reference: LiteRT, arguments: argparse.Namespace) -> Measurement:
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch) / "model.eyr"
        seconds = compile_cold(path, module).seconds
        models = [eyrie.load(module, device=f"local-task?workers={n}") for n in arguments.threads]
    inputs = list(reference.inputs.values())
    error = worst_error(Eyrie(models[0], inputs), reference)
    if not error <= tolerance(path, reference):
        raise Failure(f"wrong result: the relative error is {error:.1e}")
    row = Measurement(path.stem, reference.kind(), seconds, error, [])
    for threads, model in zip(arguments.threads, models, strict=True):
        contenders = {"eyrie": Eyrie(model, inputs), "litert": LiteRT(path, num_threads=threads)}
        row.times.append(take_turns(contenders, arguments.rounds))
    print(f"{row.name}: {ratios(speeds(row))}; compiled in {seconds:.1f} s", flush=True)
    return row


def speeds(row: Measurement) -> list[float]:
    return [times["litert"] / times["eyrie"] for times in row.times]


def ratios(values: list[float]) -> str:
    return " / ".join(f"{value:.2f}x" for value in values)


def table(rows: list[Measurement], arguments: argparse.Namespace) -> str:
    lines = [
        [row.name, row.kind, " / ".join(f"{times['eyrie']:.3g}" for times in row.times)]
        + [
            ratios(speeds(row)),
            f"{row.compile_seconds:.1f} s",
            f"{row.error:.0e}" if row.error else "0",
        ]
        for row in rows
    ]
    columns = list(zip(*map(speeds, rows), strict=True))
    for title, combine in ("Geometric mean", statistics.geometric_mean), ("Worst", min):
        lines.append(
            [f"**{title}**", "", "", f"**{ratios([combine(x) for x in columns])}**", "", ""]
        )
    heading = f"Model, {' / '.join(map(str, arguments.threads))} threads"
    device = machine.device_info()
    features, version = ", ".join(device["cpu_features"]), metadata.version("ai-edge-litert")
    return (
        f"Measured on {device['model']} ({device['cpu_uarch']}; {features}),\n"
        f"beside LiteRT {version}. Medians of {arguments.rounds} rounds.\n\n"
    ) + report.table([heading, "Kind", "Eyrie, ms", "Over LiteRT", "Cold compile", "Error"], lines)


def find_models(folder: Path) -> list[Path]:
    if not (folder / "mediapipe").exists():
        fetch_mediapipe(folder / "mediapipe")
    if not PUBLISHED.exists():
        print(f"{PUBLISHED} is missing: set EYRIE_TFLITE_MODELS to time more published models")
    return [*sorted(PUBLISHED.glob("*.tflite")), *sorted(folder.rglob("*.tflite"), key=str)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.tflite", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument(
        "--folder",
        type=Path,
        default=catalog.DEFAULT_FOLDER / "tflite",
        help="every model in it is timed",
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--update-docs", action="store_true")
    arguments = parser.parse_args()
    if arguments.update_docs and arguments.pattern:
        raise SystemExit("--update-docs needs a run of all the models")
    rows, failures = [], []
    for path in (x for x in find_models(arguments.folder) if re.search(arguments.pattern, x.stem)):
        try:
            reference = reference_for(path)
        except (RuntimeError, ValueError) as failure:
            print(
                f"{path.stem} is left out, as LiteRT cannot run it: {str(failure).splitlines()[0]}"
            )
            continue
        try:
            rows.append(measure(path, reference, arguments))
        except Failure as failure:
            failures.append(f"{path.stem}: {failure}")
    if rows:
        print(table(rows, arguments))
    if failures:
        raise SystemExit("\n".join(["failed:", *failures]))
    if arguments.update_docs:
        report.replace_section(PAGE, "tflite", table(rows, arguments))


if __name__ == "__main__":
    main()
