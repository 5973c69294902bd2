"""Runs modules for other processors under qemu."""

import subprocess

import numpy as np

from support.command import BUILD, ROOT, require


def build_runner(architecture):
    """Cross-builds the runtime with tests/cross/call.c, and returns the command that runs it."""
    compiler, emulator = require(f"{architecture}-linux-gnu-gcc"), require(f"qemu-{architecture}")
    folder = BUILD / architecture
    settings = ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={architecture}"]
    settings += [
        f"-DCMAKE_C_COMPILER={compiler}",
        "-DEYRIE_RUNTIME_ONLY=ON",
    ]
    lock = ["flock", BUILD / f"{architecture}.lock"]  # tests run in several processes
    subprocess.run([*lock, "cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *settings], check=True)
    subprocess.run([*lock, "cmake", "--build", folder, "--target", "call"], check=True)
    return [emulator, "-L", f"/usr/{architecture}-linux-gnu", folder / "call"]


def run(runner, eyrie, module, inputs, output_count):
    paths = [eyrie.path(".npy") for _ in range(len(inputs) + output_count)]
    for path, array in zip(paths, inputs, strict=False):
        np.save(path, array)
    process = subprocess.run([*runner, module, *paths], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return [np.load(path) for path in paths[len(inputs) :]]
