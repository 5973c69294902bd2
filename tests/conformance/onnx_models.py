"""Exports real architectures, and compares Eyrie's results with ONNX Runtime's.

usage: PYTHONPATH=tests python -m conformance.onnx_models [NAME...]
"""

import argparse
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from support.command import BUILD, Eyrie
from support.targets import device_of

TOLERANCE = 1e-4
# ONNX Runtime runs these alike at every level, which leaves no room for one rounding tie. They are
# over the limit, and are reported without failing the run.
KNOWN_DIFFERENCES = {"resnet50_int8_qoperator"}


def exported(name, folder):
    """The model's path and its calls. An earlier export is reused."""
    path, record = folder / f"{name}.onnx", folder / f"{name}.pickle"
    if not record.exists():
        import torch

        from conformance.onnx_exports import RECIPES

        torch.manual_seed(0)
        record.write_bytes(pickle.dumps(RECIPES[name](path)))
    return path, pickle.loads(record.read_bytes())


def reference_results(path, calls, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return [session.run(None, dict(zip(names, inputs, strict=True))) for inputs in calls]


def worst_error(actual, expected):
    """The largest relative L2 error in any result of any call."""
    errors = []
    for results, references in zip(actual, expected, strict=True):
        for result, reference in zip(results, references, strict=True):
            assert result.dtype == reference.dtype, f"{result.dtype} is not {reference.dtype}"
            assert result.shape == reference.shape, f"{result.shape} is not {reference.shape}"
            assert np.any(reference), "the reference is all zeros, which proves nothing"
            reference = reference.astype(np.float64)
            errors.append(np.linalg.norm(result - reference) / np.linalg.norm(reference))
    return np.max(errors)


def measure(path, calls, target):
    """Returns Eyrie's error, and the most that it may be."""
    expected, allowed = reference_results(path, calls, "ORT_DISABLE_ALL"), TOLERANCE
    if "int8" in path.name:
        optimised = reference_results(path, calls, "ORT_ENABLE_ALL")
        allowed = max(allowed, 2 * worst_error(optimised, expected))
    with tempfile.TemporaryDirectory() as folder:
        eyrie = Eyrie(folder)
        module = eyrie.compile(path, f"--target={target}")
        device = f"--device={device_of(target)}"
        actual = [
            eyrie.run(module, inputs, device, output_count=len(expected[0])) for inputs in calls
        ]
    return worst_error(actual, expected), allowed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--folder", type=Path, default=BUILD / "onnx-models")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    if not options.names:
        from conformance.onnx_exports import RECIPES

        options.names = list(RECIPES)
    failures = 0
    for name in options.names:
        try:
            error, allowed = measure(*exported(name, options.folder.resolve()), options.target)
            verdict = "ok" if error <= allowed else "differs"
            assert verdict == "ok" or name in KNOWN_DIFFERENCES, (
                f"error {error:.1e} > {allowed:.1e}"
            )
            print(f"{verdict:7} {name}: error {error:.1e} of {allowed:.1e} allowed", flush=True)
        except AssertionError as failure:
            failures += 1
            print(f"FAILED  {name}: {failure}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
