"""Takes turns between Eyrie and IREE on each measurement, and prints a table of the medians."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx

from bench.catalog import EYRIE
from bench.commands import Word, run
from bench.engines import IREE_FLAGS, python_tool

HERE = Path(__file__).parent
CHAIN_LENGTH = 1000
LONG_INPUT = 1 << 18
TWO_WORKERS = "local-task://?workers=2"
DOUBLE = (
    '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] y) { y = Add(x, x) }'
)
IREE_TOOLS = Path(str(metadata.distribution("iree-base-runtime").locate_file("iree/_runtime_libs")))
IREE_BENCHMARK: list[Word] = [IREE_TOOLS / "iree-benchmark-module"]

Probe = Callable[[], float]


@dataclass(frozen=True)
class Row:
    name: str
    eyrie: Probe
    iree: Probe
    is_slow: bool = False  # measured once


def build(folder: Path) -> None:
    onnx.save(onnx.parser.parse_model(DOUBLE), folder / "double.onnx")
    run(EYRIE, "compile", folder / "double.onnx", "-o", folder / "double.eyr")
    linking = ["-shared", "-nostdlib", "-fPIC", "-Wl,-z,defs", "-Wl,--hash-style=sysv"]
    include = f"-I{HERE.parents[1] / 'src'}"
    run("cc", "-O2", *linking, include, HERE / "kernels.c", "-o", folder / "kernels.so")
    for name, repeats in (("double", 1), ("chain", CHAIN_LENGTH)):
        flags = [*IREE_FLAGS, f"--iree-hal-benchmark-dispatch-repeat-count={repeats}"]
        output = folder / f"{name}.vmfb"
        run(python_tool("iree-compile"), HERE / f"{name}.mlir", *flags, "-o", output)
    for name, given, expected in (
        ("double", "4xf32=1", "4xf32=2"),
        ("chain", "32xi32=0", f"32xi32={CHAIN_LENGTH}"),
    ):
        flags = [f"--module={folder / name}.vmfb", f"--input={given}"]
        run(IREE_TOOLS / "iree-run-module", *flags, f"--expected_output={expected}")
    np.save(folder / "long.npy", np.ones(LONG_INPUT, np.float32))


def overhead(what: str, device: str, path: Path) -> float:
    return float(run(EYRIE.with_name("runtime_overhead"), what, device, path).stdout)


def iree_process(what: str, driver: str, module: Path) -> float:
    return float(
        run(sys.executable, "-m", "bench.runtime.iree_process", what, driver, module).stdout
    )


def call_ns(command: list[Word], module: Path, value: str, *flags: str) -> float:
    call = [f"--module={module}", "--function=main", f"--input={value}", *flags]
    timing = ["--benchmark_min_time=0.2s", "--time_unit=ns", "--benchmark_format=json"]
    return float(json.loads(run(*command, *call, *timing).stdout)["benchmarks"][0]["real_time"])


def iree_ns(module: Path, value: str, driver: str) -> float:
    """With workers that sleep at once, which is IREE's default, or that spin: the faster."""
    flags = [f"--device={driver}", "--task_topology_group_count=2"]
    return min(
        call_ns(IREE_BENCHMARK, module, value, *flags, f"--task_worker_spin_us={spin}")
        for spin in ((0, 2000) if driver == "local-task" else (0,))
    )


def confinement(command: list[Word], module: Path) -> float:
    """How much longer two workers take than one, when there is one core."""
    confined: list[Word] = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]
    one, two = (
        call_ns(confined, module, f"@{module.parent}/long.npy", f"--task_topology_group_count={n}")
        for n in (1, 2)
    )
    return two / one


def rows(folder: Path) -> Iterator[Row]:
    ours, theirs = folder / "double.eyr", folder / "double.vmfb"
    for driver, device in (("local-sync", "local-sync"), ("local-task", TWO_WORKERS)):
        yield Row(
            f"A call on `{driver}` (ns)",
            partial(overhead, "call", device, ours),
            partial(iree_ns, theirs, "4xf32=1", driver),
        )
    for what, name in (("chain", "A dispatch in a chain"), ("chain-met", "The same, workers met")):
        yield Row(
            f"{name} (ns)",
            partial(overhead, what, TWO_WORKERS, folder / "kernels.so"),
            lambda: iree_ns(folder / "chain.vmfb", "32xi32=0", "local-task") / CHAIN_LENGTH,
        )
    yield Row(
        "CPU time of an idle pool (µs)",
        partial(overhead, "idle", TWO_WORKERS, ours),
        partial(iree_process, "idle", "local-task", theirs),
    )
    yield Row(
        "Two workers against one, on one core (ratio)",
        partial(confinement, [EYRIE, "benchmark"], ours),
        partial(confinement, IREE_BENCHMARK, theirs),
    )
    yield Row(
        "Growth over a million calls (KiB)",
        partial(overhead, "memory", TWO_WORKERS, ours),
        partial(iree_process, "memory", "local-sync", theirs),
        is_slow=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.runtime", description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", default="", help="just the rows whose names contain this")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder))
        print(f"| Measurement | Eyrie | IREE {metadata.version('iree-base-runtime')} |")
        print("|---|---|---|")
        for row in rows(Path(folder)):
            if arguments.only not in row.name:
                continue
            turns = [
                (row.eyrie(), row.iree()) for _ in range(1 if row.is_slow else arguments.turns)
            ]
            medians = [statistics.median(values) for values in zip(*turns, strict=True)]
            cells = [
                f"{value:.2f}" if "ratio" in row.name else f"{value:,.0f}" for value in medians
            ]
            print(f"| {row.name} | {' | '.join(cells)} |", flush=True)


main()
