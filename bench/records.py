"""Merges and compares the suite's result files."""

import math
from dataclasses import dataclass

from bench.catalog import Json

# A change counts only if it exceeds both this share of the time and this many standard errors.
# The floor is there because two runs differ by more than the repetitions within one do.
MIN_CHANGE = 0.05
STANDARD_ERRORS = 3


def name_of(record: Json) -> str:
    return str((record.get("info") or record["compilation_info"])["name"])


def merge(files: list[Json]) -> Json:
    """Joins results, or compilation statistics. Of two records of one name, the later stays."""
    commits = sorted({file["commit"] for file in files})
    if len(commits) > 1:
        raise SystemExit(f"the files are of different commits: {', '.join(commits)}")
    kind = "benchmarks" if "benchmarks" in files[0] else "compilation_statistics"
    if not all(kind in file for file in files):
        raise SystemExit("results and compilation statistics cannot be merged with each other")
    records = {name_of(record): record for file in files for record in file[kind]}
    return {"commit": commits[0], kind: list(records.values())}


@dataclass(frozen=True)
class Timing:
    median: float
    standard_error: float


def timings(file: Json) -> dict[str, Timing]:
    if "benchmarks" not in file:
        raise SystemExit("only result files of the suite can be compared")
    found = {}
    for record in file["benchmarks"]:
        time = record["metrics"]["real_time"]
        repetitions = record["metrics"]["raw_data"]["benchmarks"][0]["repetitions"]
        found[name_of(record)] = Timing(time["median"], time["stddev"] / math.sqrt(repetitions))
    return found


def verdict(base: Timing, new: Timing) -> str:
    noise = STANDARD_ERRORS * math.hypot(base.standard_error, new.standard_error)
    if abs(new.median - base.median) <= max(noise, MIN_CHANGE * base.median):
        return "within noise"
    return "slower" if new.median > base.median else "faster"


def compare(base_file: Json, new_file: Json) -> list[list[str]]:
    """Rows of name, both times in milliseconds, the change and a verdict."""
    base, new = timings(base_file), timings(new_file)
    rows = []
    for name in base | new:
        times = [f"{side[name].median / 1e6:.3f}" if name in side else "-" for side in (base, new)]
        if name in base and name in new:
            change = f"{new[name].median / base[name].median - 1:+.1%}"
            rows.append([name, *times, change, verdict(base[name], new[name])])
        else:
            rows.append([name, *times, "-", "added" if name in new else "removed"])
    return rows
