"""Runs the fuzzers in turn, and stops at the first fault. `make fuzz` builds them and runs this."""

import argparse
import platform
import subprocess

from fuzz import seeds
from support.command import BUILD

TARGETS = (
    "onnx mlir bytecode tflite pt2 llm npy safetensors gguf irpa module profile replay".split()
)
# Older sanitizers crash at start when addresses are as random as new kernels make them.
FIXED_ADDRESSES = ["setarch", platform.machine(), "--addr-no-randomize"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("targets", nargs="*", default=TARGETS, help=f"any of {' '.join(TARGETS)}")
parser.add_argument("--seconds", type=int, default=600, help="for each target")
arguments = parser.parse_args()

folder = BUILD / "fuzz"
if not (folder / "corpora").exists():
    seeds.gather(folder / "corpora")
for target in arguments.targets:
    command = [
        *FIXED_ADDRESSES,
        folder / f"fuzz_{target}",
        folder / "corpora" / target,
        f"-max_total_time={arguments.seconds}",
        f"-max_len={seeds.LARGEST_SEED}",
        f"-artifact_prefix={folder}/{target}-",
        "-entropic=0",  # its bookkeeping takes a third of the time
        "-timeout=20",
        "-rss_limit_mb=4096",
        "-close_fd_mask=3",
        "-print_final_stats=1",
    ]
    subprocess.run(command, check=True)
