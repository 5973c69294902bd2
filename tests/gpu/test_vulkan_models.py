"""Whole networks, and a sample of the conformance suites, on Vulkan under the validation layers."""

import random

import pytest

from conformance import mlir_suites, onnx_cases
from conformance.mlir_failures import KNOWN_FAILURES
from support import networks
from support.command import require, run_program
from support.vulkan import DEVICE, check

pytestmark = pytest.mark.usefixtures("validated_device")


def test_a_mobilenet_v2(eyrie):
    check(eyrie, *networks.mobilenet_v2())


def test_a_minilm(eyrie):
    check(eyrie, *networks.minilm())


@pytest.mark.sweep
def test_a_four_bit_llama_is_right_and_valid_spirv(eyrie, tmp_path):
    model, inputs = networks.four_bit_llama()
    check(eyrie, model, inputs, flags=[f"--iree-hal-dump-executable-intermediates-to={tmp_path}"])
    shaders = list(tmp_path.glob("*.spv"))
    assert shaders
    for shader in shaders:
        run_program(require("spirv-val"), "--target-env", "vulkan1.2", shader)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "case", random.Random(3).sample(onnx_cases.find_cases(), 16), ids=lambda case: case.name
)
def test_an_onnx_node_test_passes_or_fails_for_a_known_reason(case):
    outcome = onnx_cases.run_case(case, ["--target=vulkan"], [DEVICE])
    assert not outcome.failure or outcome.reason, outcome.failure


@pytest.mark.skipif(not mlir_suites.CORPUS.is_dir(), reason="set EYRIE_CONFORMANCE")
def test_mlir_files_with_no_known_failure_pass():
    names = [name for name in mlir_suites.files() if name not in KNOWN_FAILURES]
    assert mlir_suites.failures_of(random.Random(3).sample(names, 10), "vulkan") == {}
