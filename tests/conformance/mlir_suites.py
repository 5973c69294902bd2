"""Runs the StableHLO and IREE test files through `eyrie check`, and tabulates the outcome.

python -m conformance.mlir_suites [--target=vmvx] [--only=TEXT] [--update-docs]
"""

import argparse
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conformance.mlir_failures import KNOWN_FAILURES

ROOT = Path(__file__).resolve().parents[2]
EYRIE = ROOT / os.environ.get("EYRIE_BUILD", "build") / "eyrie"
CORPUS = Path(os.environ.get("EYRIE_CONFORMANCE", ROOT.parent / "shared" / "conformance"))
SUITES = ("stablehlo-testdata", "stablehlo-interpret", "iree-e2e")
TARGETS = ("cpu", "vmvx")
PAGE = ROOT / "docs" / "mlir.md"
MARKER = "<!-- `make conformance-mlir` writes the rest of this page. -->\n"


def files():
    return [
        str(path.relative_to(CORPUS))
        for suite in SUITES
        for path in sorted((CORPUS / suite).rglob("*.mlir"))
    ]


def failure_of(name, target):
    """Why the file fails, in one line, or None if it passes."""
    command = [EYRIE, "check", CORPUS / name, f"--target={target}"]
    if target in ("cuda", "vulkan"):
        command.append(f"--device={target}")
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    except subprocess.TimeoutExpired:
        return "timed out"
    if result.returncode == 0:
        return None if "[       OK ]" in result.stdout else "no test ran"
    if result.returncode < 0:
        return f"crashed with signal {-result.returncode}"
    found = re.search(r"Failure\n(.*)", result.stdout) or re.search("error: (.*)", result.stderr)
    return found[1] if found else result.stderr.strip().partition("\n")[0]


def failures_of(names, target):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reasons = pool.map(lambda name: failure_of(name, target), names)
        return {name: reason for name, reason in zip(names, reasons, strict=True) if reason}


def rates(names, failures):
    lines = ["| Suite | Files | " + " | ".join(f"`{target}`" for target in failures) + " |"]
    lines.append("|---|---" + "|---" * len(failures) + "|")
    for suite in SUITES:
        own = [name for name in names if name.startswith(suite)]
        counts = [sum(name not in failed for name in own) for failed in failures.values()]
        if own:
            cells = " | ".join(f"{count} ({count / len(own):.1%})" for count in counts)
            lines.append(f"| `{suite}` | {len(own)} | {cells} |")
    return "\n".join(lines)


def reasons(names, failures):
    lines = ["| File | Fails on | Reason |", "|---|---|---|"]
    for name in names:
        targets = [target for target, failed in failures.items() if name in failed]
        if targets:
            reason = KNOWN_FAILURES.get(name, f"**Unexplained:** {failures[targets[0]][name]}")
            lines.append(f"| `{name}` | {', '.join(targets)} | {reason} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", help="repeatable; the default is cpu and vmvx")
    parser.add_argument("--only", default="", help="a pattern that file names must contain")
    parser.add_argument("--update-docs", action="store_true")
    parser.add_argument("--json", type=Path, help="where to save the failures")
    arguments = parser.parse_args()
    if not CORPUS.is_dir():
        parser.error(f"{CORPUS} is missing; set EYRIE_CONFORMANCE to the folder of the suites")
    if arguments.update_docs and (arguments.only or arguments.target):
        parser.error("--update-docs takes every file, on both targets")
    names = [name for name in files() if re.search(arguments.only, name)]
    failures = {target: failures_of(names, target) for target in arguments.target or TARGETS}
    tables = f"{rates(names, failures)}\n\n{reasons(names, failures)}\n"
    print(tables)
    if arguments.json:
        arguments.json.write_text(json.dumps(failures, indent=1))
    if arguments.update_docs:
        PAGE.write_text(PAGE.read_text().partition(MARKER)[0] + MARKER + "\n" + tables)


if __name__ == "__main__":
    main()
