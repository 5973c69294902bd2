"""The runtime's own tests and a trained model on other architectures, under qemu."""

import numpy as np
import onnx
import pytest

from support import cross
from support.command import ROOT, run_program
from support.reference import assert_close, run_onnxruntime

DIGITS = ROOT / "examples" / "digits"
pytestmark = pytest.mark.parametrize("architecture", ["aarch64", "riscv64"])


@pytest.mark.parametrize("target", ["cpu", "vmvx"])
def test_a_trained_model_agrees_with_onnxruntime(eyrie, architecture, target):
    samples = np.loadtxt(DIGITS / "samples.csv", np.float32, delimiter=",")
    images = samples[:, 1:].reshape(-1, 1, 8, 8)
    flags = f"--target={target}", f"--iree-llvmcpu-target-triple={architecture}-linux-gnu"
    module = eyrie.compile(DIGITS / "digits.onnx", *flags)
    (result,) = cross.run(cross.build_runner(architecture), eyrie, module, [images], 1)
    assert_close(result, run_onnxruntime(onnx.load(DIGITS / "digits.onnx"), [images])[0])
