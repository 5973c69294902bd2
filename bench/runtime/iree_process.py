"""The `idle` and `memory` measurements of overhead.c, made on IREE through its Python package.

usage: python -m bench.runtime.iree_process idle|memory DRIVER MODULE
"""

import os
import sys
import time
from collections.abc import Callable

import iree.runtime
import numpy as np

from bench.commands import Failure, memory_of

VALUES = np.arange(1 << 20, dtype=np.float32)
LENGTHS, STRIDE = 10007, 7919


def load(driver: str, path: str) -> Callable[[int], None]:
    iree.runtime.flags.parse_flags("--task_topology_group_count=2")
    module = iree.runtime.load_vm_flatbuffer_file(path, driver=driver)
    function = module["main"]
    if not np.array_equal(function(VALUES).to_host(), 2 * VALUES):
        raise Failure("IREE's result is wrong")

    def call(length: int) -> None:
        function(VALUES[:length])

    return call


def idleness(call: Callable[[int], None]) -> float:
    for _ in range(100):
        call(len(VALUES))
    time.sleep(0.01)
    start = time.process_time_ns() - time.thread_time_ns()
    time.sleep(0.5)
    return max(time.process_time_ns() - time.thread_time_ns() - start, 0) / 1e3


def growth(call: Callable[[int], None]) -> float:
    for i in range(LENGTHS):
        call(1 + i * STRIDE % LENGTHS)
    before = memory_of(os.getpid(), "VmRSS")
    for i in range(1_000_000):
        call(1 + i * STRIDE % LENGTHS)
    return (memory_of(os.getpid(), "VmRSS") - before) / 1024


if __name__ == "__main__":
    print({"idle": idleness, "memory": growth}[sys.argv[1]](load(*sys.argv[2:])))
