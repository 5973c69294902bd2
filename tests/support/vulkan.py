"""Runs tests on a Vulkan device, under the validation layers."""

import os
from pathlib import Path

from support.command import require
from support.reference import check_module
from support.targets import require_target

DEVICE = "--device=vulkan"


def validation_settings():
    """Outside CI, the tests also run where the layers are not installed."""
    require_target("vulkan")
    if os.environ.get("CI"):
        require("/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")
    return {
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_SETTINGS_PATH": str(Path(__file__).with_name("vk_layer_settings.txt")),
    }


def check(eyrie, model, *calls, device=DEVICE, flags=()):
    """Compares each call, a list of arrays, with ONNX Runtime."""
    module = eyrie.compile(model, "--target=vulkan", *flags)
    check_module(eyrie, module, model, calls, device)
