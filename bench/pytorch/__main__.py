"""Times torch.compile(backend="eyrie") against Inductor, after checking both against eager mode.

usage: PYTHONPATH=build/python python -m bench.pytorch [--check] [--again] [--update-docs] [NAME...]

Each result is saved as it comes, and a later run goes on with the cases that have none.
"""

import argparse
import copy
import json
import os
import statistics
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import eyrie
from bench import catalog, machine, report
from bench.pytorch.cases import CASES, NEW_TOKENS, Case

PAGE = catalog.ROOT / "docs" / "pytorch.md"
BACKENDS = ("eyrie", "inductor")
TOLERANCE = 1e-3
TURNS, TURN_SECONDS, REST_SECONDS = 7, 0.15, 0.05


def runner(case: Case, backend: str | None) -> Callable[[], Any]:
    if not case.generates:
        model = torch.compile(case.model, backend=backend) if backend else case.model
        return lambda: tree_leaves(model(**case.inputs))
    model = copy.copy(case.model)
    if backend:
        model.forward = torch.compile(model.forward, backend=backend, dynamic=True)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}

    def generate() -> Any:
        given = model.generate(
            **case.inputs,
            **lengths,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return [given.sequences, torch.stack(given.logits)]

    return generate


def checked(results: Any, expected: Any, what: str) -> float:
    """The greatest error in any result, relative to that result's greatest element."""
    pairs = zip(map(torch.as_tensor, results), expected, strict=True)
    errors = [
        float((x - y).abs().max() / y.abs().max() if y.is_floating_point() else (x != y).any())
        for x, y in pairs
    ]
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"{what} differs from eager mode by {errors}")
    return max(errors)


def check(name: str, case: Case) -> None:
    expected = runner(case, None)()
    errors = {"torch.compile": checked(runner(case, "eyrie")(), expected, name)}
    if not case.generates:
        results = eyrie.compile(case.model, **case.inputs)(**case.inputs)
        errors["eyrie.compile"] = checked(
            results if len(expected) > 1 else [results], expected, name
        )
    print(name, *(f"{route}: {error:.1e}" for route, error in errors.items()), flush=True)


def seconds_per_call(run: Callable[[], Any]) -> float:
    time.sleep(REST_SECONDS)  # for the other engine's threads to stop spinning
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < TURN_SECONDS or not calls:
        run()
        calls += 1
    return elapsed / calls


def measure(name: str, case: Case) -> catalog.Json:
    expected = runner(case, None)()
    runs, result = {}, {}
    for backend in BACKENDS:
        runs[backend], start = runner(case, backend), time.perf_counter()
        first = runs[backend]()
        result[backend] = {"first": time.perf_counter() - start}
        checked(first, expected, f"{name} with {backend}")
        runs[backend]()
    turns = [
        {backend: seconds_per_call(run) for backend, run in runs.items()} for _ in range(TURNS)
    ]
    for backend in BACKENDS:
        result[backend]["call"] = statistics.median(turn[backend] for turn in turns)
    return result


def warm_up() -> None:
    """What a process pays once, such as Inductor's probing of the C++ compiler, is not counted."""
    for backend in BACKENDS:
        layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Softmax(-1))
        torch.compile(layers, backend=backend)(torch.ones(2, 8))


def table(results: catalog.Json) -> str:
    heads = [
        "Model",
        "Eyrie, ms",
        "Inductor, ms",
        "Speed",
        "First call, s",
        "Inductor's, s",
        "Share",
    ]
    rows, speeds, shares = [], {}, {}
    for name in filter(results.__contains__, CASES):
        calls, firsts = ([results[name][x][kind] for x in BACKENDS] for kind in ("call", "first"))
        speeds[name], shares[name] = calls[1] / calls[0], firsts[0] / firsts[1]
        row = [name, *(f"{seconds * 1e3:.1f}" for seconds in calls), f"{speeds[name]:.2f}x"]
        rows.append([*row, *(f"{seconds:.1f}" for seconds in firsts), f"{shares[name]:.2f}"])
    slowest, longest = min(speeds, key=speeds.__getitem__), max(shares, key=shares.__getitem__)
    speed, share = (statistics.geometric_mean(x.values()) for x in (speeds, shares))
    summary = (
        f"Over these {len(speeds)}, the geometric mean is {speed:.2f}x the speed of Inductor, and "
        f"the worst is {speeds[slowest]:.2f}x ({slowest}). The first call takes {share:.2f} of "
        f"Inductor's time, and at worst {shares[longest]:.2f} ({longest}). This is PyTorch "
        f"{torch.__version__} on {torch.get_num_threads()} threads of an "
        f"{machine.cpu_facts().get('model name')}."
    )
    return f"{report.table(heads, rows)}\n\n{textwrap.fill(summary, 100)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="or patterns, such as 'generate*'")
    parser.add_argument("--check", action="store_true", help="only compare Eyrie with eager mode")
    parser.add_argument("--again", action="store_true", help="replace the results that are saved")
    parser.add_argument("--results", type=Path, default=catalog.BUILD / "pytorch.json")
    parser.add_argument("--update-docs", action="store_true")
    options = parser.parse_args()
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    names = [name for name in CASES if any(fnmatch(name, pattern) for pattern in options.names)]
    names = [name for name in names if options.check or options.again or name not in results]
    with tempfile.TemporaryDirectory() as caches, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = caches
        os.environ["EYRIE_CACHE_MB"] = "0"
        if names and not options.check:
            warm_up()
        for name in names:
            torch.compiler.reset()
            torch.manual_seed(0)
            if options.check:
                check(name, CASES[name]())
                continue
            results[name] = measure(name, CASES[name]())
            options.results.write_text(json.dumps(results, indent=1))
            print(name, results[name], flush=True)
    if results and not options.check:
        print(table(results))
        if options.update_docs:
            report.replace_section(PAGE, "pytorch", table(results))


if __name__ == "__main__":
    main()
