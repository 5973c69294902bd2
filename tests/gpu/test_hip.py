"""The driver `hip` against a stand-in for ROCm's library, and the refusals that need no ROCm."""

import os

import pytest

from support.command import BUILD, run_program
from support.models import DOUBLE

FAKE_GPU = {"EYRIE_HIP": str(BUILD / "tests/stand_ins/libhip.so"), "STAND_IN_PROCESSOR": "gfx942"}


@pytest.mark.parametrize(
    ("suite", "settings"),
    [
        ("queue_conformance", {"EYRIE_TEST_DEVICE": "hip"}),
        ("queue_conformance", {"EYRIE_TEST_DEVICE": "hip://1?graphs=1"}),
        ("queue_conformance", {"EYRIE_TEST_DEVICE": "hip://1", "STAND_IN_NO_POOLS": "1"}),
        ("semaphore_conformance", {"EYRIE_TEST_DEVICE": "hip://1"}),
        ("host_call_conformance", {"EYRIE_TEST_DEVICE": "hip://1"}),
        ("collective", {"EYRIE_TEST_DEVICE": "hip://1"}),
    ],
)
def test_the_driver_keeps_its_rules(suite, settings):
    report = run_program(BUILD / f"tests/{suite}_test", env=os.environ | FAKE_GPU | settings)
    assert "SKIPPED" not in report


def test_devices_are_listed_with_the_processor_to_compile_for(eyrie):
    listing = eyrie("run", "--dump_devices=hip", env=FAKE_GPU).stdout
    assert listing.count("gfx942, 304 multiprocessors, 1024 MiB") == 2


@pytest.mark.parametrize(
    ("device", "settings", "message"),
    [
        ("amdgpu", {}, "use 'hip' for AMD GPUs"),
        ("hip://2", {}, "there is no HIP device '2'; the machine has 2"),
        ("hip?nccl=1", {}, "there is only graphs"),
        ("hip", {}, "a HIP device cannot run"),
        ("hip", {"EYRIE_HIP": "/missing/libamdhip64.so"}, "that path comes from EYRIE_HIP"),
    ],
)
def test_a_run_that_cannot_start_says_why(eyrie, device, settings, message):
    module = eyrie.compile(DOUBLE, "--target=vmvx")
    call = "run", f"--module={module}", f"--device={device}", "--input=4xf32"
    assert message in eyrie.error(*call, env=FAKE_GPU | settings)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name that with a flag such as --iree-hip-target=gfx942"),
        (["--iree-hip-target=gfx803"], "'gfx803' is no HIP target; the targets are gfx90a, "),
        (["--iree-hip-target=gfx942"], "needs hipRTC"),
    ],
)
def test_a_compilation_that_cannot_start_says_why(eyrie, flags, message):
    call = "compile", eyrie.source(DOUBLE), "-o", "refused.eyr", "--target=hip", *flags
    assert message in eyrie.error(*call, env={"EYRIE_HIPRTC": "/missing/libhiprtc.so"})
