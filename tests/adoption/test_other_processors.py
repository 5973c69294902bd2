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


@pytest.fixture(scope="module")
def cmocka_source(tmp_path_factory):
    """Debian has no cmocka for cross compilers, so apt fetches its source into a private folder."""
    folder = tmp_path_factory.mktemp("cmocka")
    archives = run_program(
        "apt-get", "indextargets", "--format", "deb-src $(REPO_URI) $(RELEASE) main"
    )
    (folder / "sources.list").write_text("\n".join(sorted(set(archives.splitlines()))))
    (folder / "lists" / "partial").mkdir(parents=True)
    places = {"Etc::SourceList": folder / "sources.list", "Etc::SourceParts": "-"}
    places |= {"State::Lists": folder / "lists", "Cache": folder}
    apt = ["apt-get", *(f"-oDir::{name}={place}" for name, place in places.items())]
    run_program(*apt, "update")
    run_program(*apt, "source", "cmocka", cwd=folder)
    return next(folder.glob("cmocka-*/"))


def test_the_runtime_passes_its_own_tests(architecture, cmocka_source, tmp_path):
    def configure(source, folder, *settings):
        toolchain = cross.cmake_settings(architecture)
        emulator = ";".join(cross.emulator(architecture))
        settings = *toolchain, f"-DCMAKE_CROSSCOMPILING_EMULATOR={emulator}", *settings
        run_program("cmake", "-S", source, "-B", folder, "-GNinja", *settings)

    cmocka, build = tmp_path / "cmocka", tmp_path / "build"
    configure(cmocka_source, cmocka, "-DWITH_EXAMPLES=OFF")
    run_program("cmake", "--build", cmocka)
    found = (
        f"-DCMOCKA={next(cmocka.rglob('libcmocka.so'))}",
        f"-DCMAKE_C_FLAGS=-DUNDER_QEMU -I{cmocka_source}/include",
    )
    configure(ROOT, build, "-DEYRIE_RUNTIME_ONLY=ON", "-DEYRIE_BUILD_TESTS=ON", *found)
    run_program("cmake", "--build", build, "--target", "runtime_tests")
    run_program(
        "ctest",
        "--output-on-failure",
        "--no-tests=error",
        "--timeout",
        300,
        "-L",
        "runtime",
        cwd=build,
    )
