"""Gathers the fuzzers' seeds from the files that the test suite writes or runs."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from conformance.onnx_cases import find_cases
from support.command import EYRIE, ROOT

LARGEST_SEED = 24_000
TESTS = """everyday_files jax language_models mlir onnx_attention onnx_contrib onnx_control_flow
    onnx_files onnx_operators parameter_files parameters profile replay run_values
    mlir_bytecode tflite_* pt2""".split()
MAGICS = {
    b"\x89EYPROF": "profile",
    b"\x89EYPLAY": "replay",
    b"\x93NUMPY": "npy",
    b"ML\xefR": "bytecode",
    b"GGUF": "gguf",
    b"IRPA": "irpa",
}
EXTENSIONS = {
    ".onnx": "onnx",
    ".mlir": "mlir",
    ".tflite": "tflite",
    ".pt2": "pt2",
    ".npz": "npy",
    ".safetensors": "safetensors",
}


def target_of(path):
    with open(path, "rb") as file:
        start = file.read(8)
    if path.name.endswith(".index.json"):
        return "safetensors"
    by_magic = (name for magic, name in MAGICS.items() if start.startswith(magic))
    return next(by_magic, EXTENSIONS.get(path.suffix))


def add(corpora, target, path):
    if path.exists() and path.stat().st_size <= LARGEST_SEED:
        data = path.read_bytes()
        (corpora / target).mkdir(parents=True, exist_ok=True)
        (corpora / target / hashlib.sha1(data).hexdigest()).write_bytes(data)


def add_programs(corpora, scratch):
    """The tests mostly compile native code, which no fuzzer runs, so compile their models again."""
    module, replay = scratch / "module", scratch / "replay"
    for model in [*(corpora / "onnx").iterdir(), *(corpora / "mlir").iterdir()]:
        replay.unlink(missing_ok=True)
        if eyrie("compile", model, "--target=vmvx", "-o", module):
            add(corpora, "module", module)
            eyrie("benchmark", f"--module={module}", "--benchmark_min_time=2x",
                  f"--device_replay_output={replay}")  # fmt: skip
            add(corpora, "replay", replay)


def eyrie(*arguments):
    return subprocess.run([EYRIE, *arguments], capture_output=True).returncode == 0


def gather(corpora):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tests = [path for test in TESTS for path in ROOT.glob(f"tests/*/test_{test}.py")]
        command = [sys.executable, "-m", "pytest", f"--basetemp={scratch / 'tests'}", *tests]
        subprocess.run(command, cwd=ROOT, check=True)
        add_folder(corpora, scratch)
        add_programs(corpora, scratch)
        node_test = scratch / "node_test.onnx"
        for case in find_cases():
            node_test.write_bytes(case.model.SerializeToString())
            add(corpora, "onnx", node_test)


def add_folder(corpora, folder):
    for path in folder.rglob("*"):
        if path.is_file() and (target := target_of(path)):
            add(corpora, target, path)
        if path.name == "config.json" or path.suffix == ".gguf":
            add(corpora, "llm", path)
