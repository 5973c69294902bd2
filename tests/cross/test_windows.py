"""The command, built with MinGW, under wine."""

import json
import subprocess

import numpy as np
import onnx
import pytest

from cross.systems import WINDOWS, build
from support import models
from support.command import ROOT
from support.reference import assert_close, run_onnxruntime

TRIPLE = "--iree-llvmcpu-target-triple=x86_64-pc-windows-msvc"
DIGITS = ROOT / "examples" / "digits"


@pytest.fixture
def wine(tmp_path):
    def run(*arguments, code=0, **options):
        command = ["wine", build(WINDOWS, "eyrie"), *arguments]
        process = subprocess.run(command, capture_output=True, cwd=tmp_path, timeout=120, **options)
        assert process.returncode == code, process.stderr.decode()
        return process

    return run


def test_a_module_runs_on_several_threads_with_paths_outside_ascii(eyrie, wine, tmp_path):
    images = np.loadtxt(DIGITS / "samples.csv", np.float32, delimiter=",")[:, 1:]
    images = np.tile(images.reshape(-1, 1, 8, 8), (20, 1, 1, 1))
    folder = tmp_path / "модели é 模型"
    folder.mkdir()
    levels = [f"--iree-llvmcpu-target-cpu={level}" for level in ("x86-64-v3", "generic")]
    eyrie.compile(DIGITS / "digits.onnx", TRIPLE, *levels).rename(folder / "数字.eyr")
    np.save(folder / "вход.npy", images)
    call = [f"--module={folder.name}\\数字.eyr", f"--input=@{folder.name}/вход.npy"]
    call.append("--device=local-task://?workers=3")
    for _ in range(2):  # the second replaces the first's file
        wine("run", *call, f"--output=@{folder.name}\\выход.npy")
    expected = run_onnxruntime(onnx.load(DIGITS / "digits.onnx"), [images])[0]
    assert_close(np.load(folder / "выход.npy"), expected)
    timing = "--benchmark_min_time=3x", "--benchmark_format=json", "--benchmark_filter=m(a|b)in"
    process = wine("benchmark", *call, "--function=main", *timing, "--print_device_statistics")
    (row,) = json.loads(process.stdout)["benchmarks"]
    assert row["iterations"] == 3 and row["real_time"] > 0
    assert b"contraction" in process.stderr


def test_kernels_call_the_math_library(eyrie, wine):
    model = models.onnx_text("""g (double[n] x) => (double[n] y) {
        s = Sinh(x)  y = Pow(s, x) }""")
    x = np.linspace(0.5, 3, 37)
    wine(
        "run",
        f"--module={eyrie.compile(model, TRIPLE)}",
        *eyrie.input_flags([x]),
        "--output=@y.npy",
    )
    assert_close(np.load(eyrie.folder / "y.npy"), np.sinh(x) ** x, 1e-14)


def test_the_compiler_reads_external_data_and_pipes_stay_binary(eyrie, wine, tmp_path):
    model, x, expected = models.two_layers()
    (tmp_path / "é").mkdir()
    onnx.save(model, tmp_path / "é" / "m.onnx", save_as_external_data=True, location="ü.bin")
    module = wine("compile", "é\\m.onnx", "--target=vmvx", "-o", "-").stdout
    wine("run", "--module=-", *eyrie.input_flags([x]), "--output=@y.npy", input=module)
    assert_close(np.load(tmp_path / "y.npy"), expected)


def test_mlir_is_checked(eyrie, wine):
    source = eyrie.source("""func.func @halves() {
        %x = util.unfoldable_constant dense<[2.5e-1, 1.5]> : tensor<2xf32>
        %y = arith.addf %x, %x : tensor<2xf32>
        check.expect_eq_const(%y, dense<[0.5, 3.0]> : tensor<2xf32>) : tensor<2xf32>
        return }""")
    assert b"PASSED" in wine("check", source, "--target=vmvx").stdout


def test_each_system_refuses_the_other_s_code(eyrie, wine):
    for_linux, for_windows = eyrie.compile(models.DOUBLE), eyrie.compile(models.DOUBLE, TRIPLE)
    message = wine("run", f"--module={for_linux}", "--input=1xf32=1", code=1).stderr
    assert b"x86_64-windows CPU cannot run elf-x86_64 code" in message
    message = eyrie.error("run", f"--module={for_windows}", "--input=1xf32=1")
    assert "cannot run elf-x86_64-windows code" in message
