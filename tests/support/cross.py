"""Runs modules for other processors under qemu."""

import subprocess

import numpy as np

from support.command import BUILD, ROOT, require


def cmake_settings(architecture):
    compiler = require(f"{architecture}-linux-gnu-gcc")
    settings = {"SYSTEM_NAME": "Linux", "SYSTEM_PROCESSOR": architecture, "C_COMPILER": compiler}
    return [f"-DCMAKE_{name}={value}" for name, value in settings.items()]


def emulator(architecture):
    return [require(f"qemu-{architecture}"), "-L", f"/usr/{architecture}-linux-gnu"]


def build_runner(architecture):
    """Cross-builds the runtime with tests/cross/call.c, and returns the command that runs it."""
    folder = BUILD / architecture
    settings = [*cmake_settings(architecture), "-DEYRIE_RUNTIME_ONLY=ON"]
    lock = ["flock", BUILD / f"{architecture}.lock"]  # tests run in several processes
    subprocess.run([*lock, "cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *settings], check=True)
    subprocess.run([*lock, "cmake", "--build", folder, "--target", "call"], check=True)
    return [*emulator(architecture), folder / "call"]


def run(runner, eyrie, module, inputs, output_count):
    paths = [eyrie.path(".npy") for _ in range(len(inputs) + output_count)]
    for path, array in zip(paths, inputs, strict=False):
        np.save(path, array)
    process = subprocess.run([*runner, module, *paths], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return [np.load(path) for path in paths[len(inputs) :]]
