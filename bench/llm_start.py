"""Times eyrie.llm from the start of a process to its first token, with a cold and a warm cache."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from bench import catalog, report
from bench.commands import Failure
from bench.peers import wait_until_idle

PROGRAM = """
import sys, eyrie.llm
model = eyrie.llm.load(sys.argv[1], quantize=sys.argv[2] or None)
print(next(model.chat([{"role": "user", "content": "Hello"}], temperature=0)), flush=True)
"""


def seconds_to_first_token(model: str, quantize: str, cache: str) -> float:
    # The Hub's downloads are under XDG_CACHE_HOME too, and must stay where they are.
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    environment = {"HF_HOME": f"{usual}/huggingface", **os.environ, "XDG_CACHE_HOME": cache}
    environment["PYTHONPATH"] = str(catalog.BUILD / "python")
    # Python keeps its bytecode, as it does for packages that pip has installed.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment["PYTHONPYCACHEPREFIX"] = str(catalog.BUILD / "bytecode")
    wait_until_idle()
    start = time.perf_counter()
    command = [sys.executable, "-c", PROGRAM, model, quantize]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        if not process.stdout or not process.stdout.readline():
            raise Failure(f"{model} gave no token")
        return time.perf_counter() - start


def row_of(model: str, quantize: str, rounds: int) -> list[str]:
    times = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            times.append([seconds_to_first_token(model, quantize, cache) for _ in range(2)])
    medians = (statistics.median(part) for part in zip(*times, strict=True))
    return [quantize or "None", *(f"{seconds:.2f}" for seconds in medians)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.llm_start", description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows = [row_of(arguments.model, quantize, arguments.rounds) for quantize in ("", "int4")]
    print(report.table(["quantize", "Cold, s", "Warm, s"], rows))


if __name__ == "__main__":
    main()
