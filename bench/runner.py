"""What the benchmarks of many models share: their flags, their loop, and the end of their table."""

import argparse
import re
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from bench import catalog, report
from bench.commands import Failure

Case = TypeVar("Case")


@dataclass
class Measurement:
    labels: list[str]  # the first cells of its row
    compile_seconds: float
    error: float = 0
    times: list[dict[str, float]] = field(default_factory=list)  # for each number of threads

    def speeds(self, peer: str) -> list[float | None]:
        return [times[peer] / times["eyrie"] if peer in times else None for times in self.times]


def ratios(speeds: Iterable[float | None]) -> str:
    return " / ".join(f"{x:.2f}x" if x else "-" for x in speeds)


def milliseconds(time: float) -> str:
    return report.milliseconds(time) if time >= 1 else f"{time:.3g}"


class Runner:
    def __init__(self, name: str, description: str | None) -> None:
        parser = argparse.ArgumentParser(f"python -m bench.{name}", description=description)
        parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
        parser.add_argument("--folder", type=Path, default=catalog.DEFAULT_FOLDER / name)
        parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
        parser.add_argument("--rounds", type=int, default=5)
        parser.add_argument("--update-docs", action="store_true")
        self.name, self.options = name, parser.parse_args()
        self.failures: list[str] = []
        if self.options.update_docs and self.options.pattern:
            raise SystemExit("--update-docs needs a run of all the models")
        self.options.folder.mkdir(parents=True, exist_ok=True)

    def measure(
        self,
        cases: Iterable[tuple[str, Case]],
        measure: Callable[[Case, argparse.Namespace], Measurement | None],
    ) -> list[Measurement]:
        """The cases whose names match. One that fails is noted, and the others go on."""
        rows = []
        for name, case in cases:
            try:
                if re.search(self.options.pattern, name) and (row := measure(case, self.options)):
                    rows.append(row)
            except Failure as failure:
                self.failures.append(f"{name}: {failure}")
        return rows

    def table(self, heads: list[str], rows: list[Measurement], peers: Mapping[str, str]) -> str:
        """`heads` are those of the labels, and `peers` has the head of each peer's column."""
        lines = [
            [*row.labels, " / ".join(milliseconds(times["eyrie"]) for times in row.times)]
            + [ratios(row.speeds(peer)) for peer in peers]
            + [f"{row.compile_seconds:.1f} s", f"{row.error:.0e}" if row.error else "0"]
            for row in rows
        ]
        for title, combine in ("Geometric mean", statistics.geometric_mean), ("Worst", min):
            cells = []
            for peer in peers:
                columns = zip(*(row.speeds(peer) for row in rows), strict=True)
                known = [[x for x in column if x] for column in columns]
                cells.append(f"**{ratios(combine(x) if x else None for x in known)}**")
            lines.append([f"**{title}**", *[""] * len(heads), *cells, "", ""])
        first = f"{heads[0]}, {' / '.join(map(str, self.options.threads))} threads"
        others = [*heads[1:], "Eyrie, ms", *peers.values(), "Cold compile", "Error"]
        return report.table([first, *others], lines)

    def finish(self, page: Path, text: str) -> None:
        print(text)
        if self.failures:
            raise SystemExit("\n".join(["failed:", *self.failures]))
        if self.options.update_docs:
            report.replace_section(page, self.name, text)
