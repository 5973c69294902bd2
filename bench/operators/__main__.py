"""Times single operators at random sizes against ONNX Runtime, and lists the worst.

It calls the Python binding, so the package must be installed or on PYTHONPATH.
"""

import argparse
import re
import statistics
import time
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

import eyrie
from bench import catalog, report
from bench.commands import Failure
from bench.operators.builder import Draw, Node, with_dynamic_axes
from bench.operators.cases import CASES
from bench.peers import wait_until_idle

ROUNDS, CALLS = 3, 4
WORST_LISTED = 10


@dataclass
class Timing:
    description: str
    ours: float  # milliseconds
    theirs: float

    @property
    def speed(self) -> float:
        return self.theirs / self.ours


def check(results: list[np.ndarray], references: list[np.ndarray]) -> None:
    for result, expected in zip(results, references, strict=True):
        is_float = expected.dtype.kind == "f"
        share = 4e-3 if expected.dtype == np.float16 else 1e-3
        limit = share * np.abs(expected[np.isfinite(expected)]).max(initial=0) if is_float else 0
        if result.shape != expected.shape or not np.allclose(
            result, expected, 0, limit, equal_nan=True
        ):
            raise Failure("the result differs from ONNX Runtime's")


def best_of_a_turn(session: Any, node: Node, threads: int) -> float:
    if threads > 1:
        wait_until_idle()
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        session.run(None, node.feed)
        times.append(1e3 * (time.perf_counter() - start))
    return min(times)


def measure(node: Node, threads: int) -> Timing:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    source = node.model.SerializeToString()
    sessions = (
        eyrie.InferenceSession(source, options),
        onnxruntime.InferenceSession(source, options),
    )
    check(*(session.run(None, node.feed) for session in sessions))
    turns = [[best_of_a_turn(x, node, threads) for x in sessions] for _ in range(ROUNDS)]
    return Timing(node.description, *map(statistics.median, zip(*turns, strict=True)))


def summary(timings: list[Timing], seed: int, threads: int) -> str:
    speeds = [timing.speed for timing in timings]
    worst = sorted(timings, key=lambda timing: timing.speed)[:WORST_LISTED]
    lines = [
        [f"`{x.description}`", f"{x.ours:.2f}", f"{x.theirs:.2f} ({x.speed:.2f}x)"] for x in worst
    ]
    return (
        f"Over {len(timings)} cases from seed {seed}, on {report.threads_title(str(threads))}, the "
        f"geometric mean is {statistics.geometric_mean(speeds):.2f}x, and\n"
        f"{sum(speed < 2 / 3 for speed in speeds)} are under 0.67x.\n\n"
    ) + report.table(["The worst", "Eyrie", "ONNX Runtime"], lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=4, help="of each case")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--dynamic", action="store_true", help="compile for symbolic sizes")
    parser.add_argument("--update-docs", action="store_true")
    arguments = parser.parse_args()
    timings, failures = [], []
    for name in filter(re.compile(arguments.pattern).search, CASES):
        for number in range(arguments.draws):
            node = CASES[name](Draw(arguments.seed, zlib.crc32(name.encode()), number))
            if arguments.dynamic:
                node = with_dynamic_axes(node)
            try:
                timings.append(measure(node, arguments.threads))
                print(f"{timings[-1].speed:6.2f}x  {name} {number}: {node.description}", flush=True)
            except (Failure, eyrie.Error) as failure:
                failures.append(f"{node.description}: {failure}")
    if not timings:
        raise SystemExit("\n".join(["no case was timed", *failures]))
    text = summary(timings, arguments.seed, arguments.threads)
    print(f"\n{text}")
    if failures:
        raise SystemExit("\n".join(["failed:", *failures]))
    if arguments.update_docs:
        report.replace_section(catalog.PAGE, "operators", text)


if __name__ == "__main__":
    main()
