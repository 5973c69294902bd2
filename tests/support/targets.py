"""The targets that a test of results runs on, and whether this machine can run each."""

import functools
import os
import subprocess

import pytest

from support import gpu, webgpu
from support.command import EYRIE, require

GPU_TARGETS = ("vulkan", "cuda", "webgpu")
# `make test-web` installs a WebGPU library, and runs some of the same tests on that target alone.
TARGETS = os.environ.get("EYRIE_TARGETS", "cpu vmvx vulkan cuda").split()
REFERENCE_FLAGS = ["--target=vmvx", "--no-optimize"]


@functools.cache
def has_vulkan_device():
    listing = subprocess.run([EYRIE, "run", "--dump_devices"], capture_output=True, text=True)
    return "vulkan://" in listing.stdout


def require_target(target):
    if target == "cuda":
        gpu.require_target()
    if target == "webgpu":
        webgpu.use_the_wheel()
    if target == "vulkan":
        require("glslangValidator")
        if not has_vulkan_device():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Vulkan device")


def device_of(target):
    return target if target in GPU_TARGETS else "local-task"
