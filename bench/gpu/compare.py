"""Times Eyrie and PyTorch in turn on one GPU: python -m bench.gpu SUITE [PATTERN] [--vulkan]

A time is the wall time of a whole call, the wait for the device included. PyTorch replays a CUDA
graph where it can, after cuDNN's search. Eyrie is called from Python, and its result is checked
first. Several processes build the cases, and then take turns to time theirs.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import eyrie
from bench import catalog, report
from bench.commands import Failure, run
from bench.gpu.case import Case, Peer, Workload, distance

FOLDER = catalog.BUILD / "gpu"
SUITES = ("products", "networks", "operators")
TRIALS, TRIAL_SECONDS = 5, 0.02
Call = Callable[[], object]


@dataclass
class Outcome:
    """Times are in microseconds, for one repeat."""

    name: str
    failure: str = ""
    error: str = ""
    times: dict[str, float] = field(default_factory=dict)
    weight_bytes: float = 0
    operations: float = 0


def time_trial(call: Call) -> float:
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < TRIAL_SECONDS:
        call()
        torch.cuda.synchronize()
        calls += 1
    return (time.perf_counter() - start) / calls * 1e6


@torch.no_grad()
def time_in_turn(calls: dict[str, Call]) -> dict[str, float]:
    """A card slows as it heats, so the sides take turns. The first round only warms it."""
    rounds = [{side: time_trial(call) for side, call in calls.items()} for _ in range(TRIALS + 1)]
    return {side: statistics.median(times[side] for times in rounds[1:]) for side in calls}


@torch.no_grad()
def run_peer(peer: Peer, searches: bool) -> None:
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = searches, peer.allows_tf32
    peer.work()
    torch.cuda.synchronize()


@torch.no_grad()
def call_of(peer: Peer) -> Call:
    run_peer(peer, searches=True)
    if peer.waits:
        return peer.work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        peer.work()
    replay: Call = graph.replay
    return replay


def time_peer(peer: Peer) -> float:
    return float(time_in_turn({"peer": call_of(peer)})["peer"])


def check(result: torch.Tensor, workload: Workload) -> str:
    error = distance(result, workload.exact)
    if not error <= workload.limit:
        raise Failure(f"the result is off by {error:.1e}, and may be by {workload.limit:.1e}")
    return f"{error:.1e}"


def prepare_vulkan(source: Path, workload: Workload) -> list[str]:
    """Gives the flags that run it. The command keeps its inputs on the device, as Python cannot."""
    module, output = source.with_suffix(".eyr"), source.with_suffix(".npy")
    run(catalog.EYRIE, "compile", source, "-o", module, "--target=vulkan", *workload.flags)
    flags = [f"--module={module}", "--device=vulkan", "--function=main"]
    for index, tensor in enumerate(workload.inputs):
        np.save(path := source.with_suffix(f".{index}.npy"), tensor.cpu().numpy())
        flags.append(f"--input=@{path}")
    run(catalog.EYRIE, "run", *flags, f"--output=@{output}")
    check(torch.from_numpy(np.load(output)).cuda(), workload)
    return flags


def time_vulkan(flags: list[str]) -> float:
    settings = ["--benchmark_format=json", "--time_unit=us", "--benchmark_min_time=0.1s"]
    timed = run(catalog.EYRIE, "benchmark", *flags, *settings, "--benchmark_min_warmup_time=0.1")
    return float(json.loads(timed.stdout)["benchmarks"][0]["real_time"])


class Contest:
    """One case, compiled and checked on each side."""

    @torch.no_grad()
    def __init__(self, case: Case, uses_vulkan: bool) -> None:
        torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = False
        source = FOLDER / f"{case.name}.onnx"
        self.workload = workload = case.write(source)
        self.model = eyrie.compile(source, device="cuda", flags=workload.flags)
        results = self.model(*workload.inputs)
        first = results[0] if isinstance(results, tuple) else results
        self.error = check(torch.from_dlpack(first), workload)
        self.vulkan = (
            prepare_vulkan(source, workload) if uses_vulkan and case.runs_on_vulkan else []
        )
        source.unlink()
        for peer in workload.peers.values():
            run_peer(peer, searches=False)
        torch.cuda.empty_cache()

    def measure(self, name: str) -> Outcome:
        workload = self.workload
        calls = {side: call_of(peer) for side, peer in workload.peers.items()}
        times = time_in_turn(calls | {"Eyrie": partial(self.model, *workload.inputs)})
        if self.vulkan:
            times["Vulkan"] = time_vulkan(self.vulkan)
        times = {side: each / workload.repeats for side, each in times.items()}
        return Outcome(name, "", self.error, times, workload.weight_bytes, workload.operations)


def cases_of(arguments: argparse.Namespace) -> list[Case]:
    cases: list[Case] = importlib.import_module(f"bench.gpu.{arguments.suite}").CASES
    return [case for case in cases if re.search(arguments.pattern, case.name)]


def work(arguments: argparse.Namespace, everyone: Any, turn: Any, number: int) -> list[Outcome]:
    """One process's cases. cuDNN remembers its choices by thread, so another thread builds them."""
    torch.set_num_threads(1)
    cases, outcomes = cases_of(arguments)[number :: everyone.parties], []
    with ThreadPoolExecutor(1) as builder:
        contests = [builder.submit(Contest, case, arguments.vulkan) for case in cases]
    everyone.wait()
    with turn:
        for case, contest in zip(cases, contests, strict=True):
            try:
                outcomes.append(contest.result().measure(case.name))
            except Exception as error:  # one case must not cost the rest their figures
                outcomes.append(Outcome(case.name, str(error)[:300]))
    return outcomes


def measure_ceilings() -> tuple[float, float]:
    """Bytes read and operations in a microsecond: the best of large copies, sums and products."""
    source = torch.ones(1 << 30, device="cuda")
    target = torch.empty_like(source)
    copying, summing = time_peer(Peer(lambda: target.copy_(source))), time_peer(Peer(source.sum))
    # Simple values draw little power, so the clock stays at its highest.
    squares = [torch.ones(size, size, device="cuda").half() for size in (4096, 8192)]
    peak = max(2 * len(x) ** 3 / time_peer(Peer(partial(torch.mm, x, x))) for x in squares)
    return source.nbytes / min(copying / 2, summing), peak


def share_of(outcome: Outcome, ceilings: tuple[float, float]) -> str:
    reading = outcome.weight_bytes / outcome.times["Eyrie"] / ceilings[0]
    computing = outcome.operations / outcome.times["Eyrie"] / ceilings[1]
    return f"{reading:.0%} of bandwidth" if reading > computing else f"{computing:.0%} of peak"


def print_table(outcomes: list[Outcome], ceilings: tuple[float, float]) -> None:
    """Each ratio is another side's time over Eyrie's on CUDA."""
    others = [
        side for side in dict.fromkeys(s for row in outcomes for s in row.times) if side != "Eyrie"
    ]
    has_shares, rows = any(row.operations for row in outcomes), []
    for row in outcomes:
        own = row.times["Eyrie"]
        cells = [
            f"{row.times[x]:.1f} ({row.times[x] / own:.2f}x)" if x in row.times else ""
            for x in others
        ]
        share = [share_of(row, ceilings) if row.operations else ""] * has_shares
        rows.append([row.name, f"{own:.1f}", *cells, *share, row.error])
    print(report.table(["Case", "µs", *others, *["Eyrie reaches"] * has_shares, "Error"], rows))
    ratios = {row.name: row.times[others[0]] / row.times["Eyrie"] for row in outcomes}
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"The geometric mean is {mean:.2f}x, and the worst is {worst} at {ratios[worst]:.2f}x.")


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--vulkan", action="store_true", help="time some cases there too")
    arguments = parser.parse_args()
    names = [case.name for case in cases_of(arguments)]
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the cases fill the cores
    count, context = min(len(names), os.cpu_count() or 1), multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        parts = pool.map(
            partial(work, arguments, manager.Barrier(count), manager.Lock()), range(count)
        )
        outcomes = sorted(
            (row for part in parts for row in part), key=lambda row: names.index(row.name)
        )
    ceilings = measure_ceilings()
    print(
        f"{torch.cuda.get_device_name()}, {ceilings[0] / 1e6:.2f} TB/s, "
        f"{ceilings[1] / 1e6:.0f} TFLOP/s, PyTorch {torch.__version__}"
    )
    for row in outcomes:
        if row.failure:
            print(f"{row.name} failed: {row.failure}")
    print_table([row for row in outcomes if not row.failure], ceilings)
    return any(row.failure for row in outcomes)
