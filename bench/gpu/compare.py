"""Times Eyrie and PyTorch in turn on one GPU: python -m bench.gpu [PATTERN]

A time is the wall time of a whole call, the wait for the device included, over the products in it.
PyTorch replays a CUDA graph. Eyrie's result is first checked against PyTorch's in f32.
"""

import argparse
import json
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from bench import catalog
from bench.commands import Failure, run
from bench.gpu.cases import CASES, Case, Product

FOLDER = catalog.BUILD / "gpu"
TRIALS = 3
TRIAL_SECONDS = 0.1


def call_flags(case: Case) -> list[str]:
    inputs = sorted(FOLDER.glob(f"{case.name}.input*.npy"))
    module = f"--module={FOLDER / case.name}.eyr"
    return [module, "--device=cuda", "--function=main", *(f"--input=@{path}" for path in inputs)]


def prepare(case: Case) -> float:
    """Compiles a case, and returns its result's relative error."""
    stem = FOLDER / case.name
    inputs, expected = case.export(Path(f"{stem}.onnx"))
    torch.cuda.empty_cache()
    for index, array in enumerate(inputs):
        np.save(f"{stem}.input{index}.npy", array)
    target = "--iree-cuda-target=sm_{}{}".format(*torch.cuda.get_device_capability())
    run(
        catalog.EYRIE,
        "compile",
        f"{stem}.onnx",
        "-o",
        f"{stem}.eyr",
        "--target=cuda",
        target,
        *case.flags,
    )
    run(catalog.EYRIE, "run", *call_flags(case), f"--output=@{stem}.output.npy")
    error = float(
        np.linalg.norm(np.load(f"{stem}.output.npy") - expected) / np.linalg.norm(expected)
    )
    if not error < case.tolerance:
        raise Failure(f"the result is off by {error:.1e}")
    return error


def time_eyrie(case: Case) -> float:
    report = run(
        catalog.EYRIE,
        "benchmark",
        *call_flags(case),
        "--benchmark_format=json",
        "--time_unit=us",
        f"--benchmark_min_time={TRIAL_SECONDS}s",
        f"--benchmark_min_warmup_time={TRIAL_SECONDS}",
        f"--benchmark_repetitions={TRIALS}",
    )
    return statistics.median(
        float(row["real_time"]) for row in json.loads(report.stdout)["benchmarks"][:TRIALS]
    )


def time_trial(graph: torch.cuda.CUDAGraph) -> float:
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < TRIAL_SECONDS:
        graph.replay()
        torch.cuda.synchronize()
        calls += 1
    return (time.perf_counter() - start) / calls * 1e6


@torch.no_grad()
def time_torch(work: Callable[[], object]) -> float:
    work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    time_trial(graph)
    return statistics.median(time_trial(graph) for _ in range(TRIALS))


def read_bandwidth() -> float:
    """Bytes a microsecond: the better of a large copy and a large sum."""
    source = torch.ones(1 << 30, device="cuda")
    target = torch.empty_like(source)
    copying, summing = time_torch(lambda: target.copy_(source)), time_torch(source.sum)
    return float(source.nbytes / min(copying / 2, summing))


def row_of(case: Case, error: float, bandwidth: float) -> str:
    own = time_eyrie(case) / case.repeats
    peers = {name: time_torch(work) / case.repeats for name, work in case.peers().items()}
    cells = [case.name, f"{own:.1f}"]
    cells += [
        f"{peers[name]:.1f} ({peers[name] / own:.2f}x)" if name in peers else ""
        for name in ("half", "int4")
    ]
    rate = ""
    if isinstance(case, Product) and case.rows <= 16:
        rate = f"{case.weight_bytes / own / bandwidth:.0%} of bandwidth"
    elif isinstance(case, Product):
        rate = f"{2e-6 * case.rows * case.depth * case.columns / own:.0f} TFLOP/s"
    return "| " + " | ".join([*cells, rate, f"{error:.0e}"]) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    pattern = parser.parse_args().pattern
    cases = [case for case in CASES if re.search(pattern, case.name)]
    FOLDER.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(len(cases), multiprocessing.get_context("spawn")) as pool:
        errors = [pool.submit(prepare, case) for case in cases]
    torch.backends.cudnn.benchmark = True
    bandwidth = read_bandwidth()
    print(
        f"{torch.cuda.get_device_name()}, {bandwidth / 1e6:.2f} TB/s, PyTorch {torch.__version__}"
    )
    print("| Case | Eyrie (µs) | PyTorch f16 | PyTorch int4 | Eyrie's rate | Error |")
    print("|---|--:|--:|--:|--:|--:|")
    for case, error in zip(cases, errors, strict=True):
        failure = error.exception()
        print(
            f"{case.name} failed: {failure}"
            if failure
            else row_of(case, error.result(), bandwidth),
            flush=True,
        )
    return any(error.exception() for error in errors)
