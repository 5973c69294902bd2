"""Compares many random programs on one target with the unoptimised interpreter.

usage: PYTHONPATH=tests python -m conformance.random_programs TARGET FIRST END [COMPILER FLAGS]
"""

import argparse
import functools
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from programs.compare import explain, find_faults
from programs.recipes import Recipe
from support.targets import TARGETS

PROGRAMS_PER_MODULE = 40


class Worker:
    """Runs programs in another process, so that a crash is a fault like any other."""

    def __init__(self, target, flags):
        self.find_there = functools.partial(find_faults, target=target, flags=flags)
        self.pool = None

    def find(self, recipes):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self.pool.submit(self.find_there, recipes).result()
        except BrokenProcessPool:
            self.pool = None
        if len(recipes) == 1:
            return {recipes[0]: "the process crashed"}
        return self.find(recipes[::2]) | self.find(recipes[1::2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=[*TARGETS, "webgpu"])
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--shrink", type=int, default=3, help="how many faults to shrink and show")
    options, flags = parser.parse_known_args()
    worker, ran, failed = Worker(options.target, flags), 0, 0
    for first in range(options.first, options.end, PROGRAMS_PER_MODULE):
        seeds = range(first, min(first + PROGRAMS_PER_MODULE, options.end))
        for recipe, fault in worker.find([Recipe.of(seed) for seed in seeds]).items():
            ran, failed = ran + 1, failed + bool(fault)
            if fault:
                print(f"seed {recipe.seed}: {fault}", flush=True)
            if fault and failed <= options.shrink:
                print(explain(recipe, worker.find), end="\n\n", flush=True)
    if worker.pool:
        worker.pool.shutdown()
    print(f"{options.target}: {ran} programs ran, and {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # spares the user's own kernel cache
        sys.exit(main())
