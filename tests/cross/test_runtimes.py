"""The C tests of base/os and the runtime on other systems, and the runtime's link for macOS."""

import sys
from pathlib import Path

import numpy as np
import pytest

from cross.systems import ARM, FOLDER, RISCV, WINDOWS, Emulated, build
from support.command import ROOT, run_program
from support.reference import assert_close


@pytest.mark.parametrize("system", [WINDOWS, ARM, RISCV], ids=lambda system: system.triple)
def test_the_runtime_passes_its_own_tests(system):
    build(system, "base_tests")
    build(system, "runtime_tests")
    flags = "--output-on-failure", "--no-tests=error", "--timeout", 200, "-L", "base|runtime"
    run_program("ctest", *flags, cwd=system.folder)


@pytest.mark.parametrize("folder", sorted((ROOT / "tests" / "golden").glob("[0-9]*")))
def test_an_aarch64_module_of_an_earlier_release_gives_its_results(tmp_path, folder):
    arrays = list(np.load(folder / "long.npz").values())
    inputs, expected = arrays[:3], arrays[3:]
    eyrie = Emulated(tmp_path, ARM)
    results = eyrie.run(folder / "aarch64.eyr", inputs, output_count=len(expected))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


def test_the_runtime_links_for_macos():
    """Nothing here can run the result."""
    folder = FOLDER / "macos"
    zig = f"{sys.executable};-m;ziglang;cc;-target;aarch64-macos"
    settings = {
        "SYSTEM_NAME": "Darwin",
        "SYSTEM_PROCESSOR": "arm64",
        "C_COMPILER": zig,
        "BUILD_TYPE": "None",
        "AR": "/usr/bin/llvm-ar-19",
        "RANLIB": "/usr/bin/llvm-ranlib-19",
        "INSTALL_NAME_TOOL": "/usr/bin/llvm-install-name-tool-19",
    }
    flags = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    flags += ["-DEYRIE_RUNTIME_ONLY=ON", "-DEYRIE_WERROR=ON"]
    run_program("cmake", "-S", ROOT, "-B", folder, "-GNinja", *flags)
    run_program("cmake", "--build", folder, "--target", "call", "runtime_shared")
    mach_o_for_arm64 = bytes.fromhex("cffaedfe0c000001")
    for name in ("call", "libeyrie-runtime.dylib"):
        assert Path(folder, name).read_bytes().startswith(mach_o_for_arm64)
