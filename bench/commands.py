"""Runs programs, and measures compiles."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.catalog import EYRIE

Word = str | Path


class Failure(Exception):
    """Something could not be measured, for the reason given."""


def run(*command: Word) -> subprocess.CompletedProcess[str]:
    try:
        process = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        raise Failure(f"{command[0]} was not found") from error
    if process.returncode:
        reason = process.stderr.strip()[:600] or f"exit {process.returncode}"
        raise Failure(f"{Path(command[0]).name}: {reason}")
    return process


def memory_of(process: int, field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def group_memory(leader: int, outsiders: set[int]) -> int:
    """The resident bytes of a process group. Adds the other processes to `outsiders`."""
    total = 0
    for process in {int(name) for name in os.listdir("/proc") if name.isdigit()} - outsiders:
        with contextlib.suppress(OSError):  # it has just ended
            if os.getpgid(process) != leader:
                outsiders.add(process)
            elif process == leader or not shares_parent_memory(process, leader):
                total += memory_of(process, "VmRSS")
    return total


def shares_parent_memory(child: int, parent: int) -> bool:
    """True between a child's vfork and its exec."""
    return os.path.samefile(f"/proc/{child}/exe", f"/proc/{parent}/exe")


@dataclass(frozen=True)
class CompileCost:
    seconds: float
    peak_bytes: int  # resident, mapped files and the C compilers included


def compile_cold(source: Path, module: Path, *flags: str) -> CompileCost:
    """Compiles with an empty kernel cache, a warm page cache, and an idle disk."""
    module.parent.mkdir(parents=True, exist_ok=True)
    module.unlink(missing_ok=True)
    for path in source.parent.glob(f"{source.name}*"):  # and its external data
        with path.open("rb") as file:
            while file.read(1 << 24):
                continue
    os.sync()
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as errors:
        command: list[Word] = [EYRIE, "compile", source, "-o", module, *flags]
        environment = {**os.environ, "XDG_CACHE_HOME": cache}
        outsiders: set[int] = set()
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, env=environment, stderr=errors, start_new_session=True)
        while process.poll() is None:
            peak = max(peak, group_memory(process.pid, outsiders), memory_of(process.pid, "VmHWM"))
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        if process.returncode:
            errors.seek(0)
            raise Failure(f"compiling {source}: {errors.read().strip() or process.returncode}")
    return CompileCost(seconds, peak)
