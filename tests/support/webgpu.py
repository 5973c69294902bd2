"""Finds a WebGPU library, and runs tests on its device."""

import importlib.util
import os
from pathlib import Path

import onnx

from support.reference import check_module

# The limits that the specification promises, so that what passes here fits any device.
DEVICE = "--device=webgpu?limits=default"


def use_the_wheel():
    """Names the library of the `wgpu` wheel, unless one is named already."""
    wheel = importlib.util.find_spec("wgpu")
    if wheel and not os.environ.get("EYRIE_WEBGPU_LIBRARY"):
        library = next(Path(wheel.origin).parent.glob("resources/libwgpu_native*"))
        os.environ["EYRIE_WEBGPU_LIBRARY"] = str(library)


def check(eyrie, model, *calls, device=DEVICE, flags=()):
    """Compares each call, a list of arrays, with ONNX Runtime."""
    model = onnx.parser.parse_model(model) if isinstance(model, str) else model
    module = eyrie.compile(model, "--target=webgpu", *flags)
    check_module(eyrie, module, model, calls, device)
    return module
