"""Devices: their names, their handles, and the generation of a CUDA card."""

import functools
import re
import subprocess
import sys

from eyrie import _native

# Models on one device share its threads, or its streams.
open_device = functools.cache(_native.Device)

# Prints the capability of the device whose number it is given, or 0. 75 and 76 are cuda.h's numbers
# for the major and the minor version.
_ASK_DRIVER = """
import ctypes, sys
driver, parts = ctypes.CDLL("libcuda.so.1"), [ctypes.c_int(), ctypes.c_int()]
driver.cuInit(0)
device = ctypes.c_int()
if driver.cuDeviceGet(ctypes.byref(device), int(sys.argv[1])) == 0:
    for part, attribute in zip(parts, (75, 76)):
        driver.cuDeviceGetAttribute(ctypes.byref(part), attribute, device)
print(parts[0].value * 10 + parts[1].value)
"""


def device_uri(device: object) -> str:
    """The URI for a URI, for PyTorch's `cuda:1`, or for a `torch.device`."""
    name = str(device)
    return "local-task" if name == "cpu" else re.sub(r"^cuda:(\d+)$", r"cuda://\1", name)


@functools.cache
def capability(number: int) -> int:
    """Such as 86 for sm_86; 0 if there is no such device.

    Another process asks, since the children of one that has started CUDA cannot use it.
    """
    if not sys.executable or getattr(sys, "frozen", False):  # then there is no Python to start
        return 0
    command = [sys.executable, "-I", "-S", "-c", _ASK_DRIVER, str(number)]
    return int(subprocess.run(command, capture_output=True, check=False).stdout or 0)


@functools.cache
def device_number(uri: str) -> int | None:
    """The number of the CUDA device that a URI names, if it names one by number."""
    driver, _, path = uri.partition("?")[0].partition("://")
    return int(path or 0) if driver == "cuda" and (not path or path.isdigit()) else None
