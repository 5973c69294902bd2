"""Kernels compile for each generation of AMD GPU, use its matrix instructions, and do not spill.

ROCm comes from conda-forge. Nothing here runs a kernel.
"""

import functools
import re
import shutil

import numpy as np
import pytest
from onnx import helper

from cross.systems import FOLDER, locked
from support.attention import parsed
from support.command import BUILD, require, run_program
from support.gpu import model_of, normal, quantised_matmul
from support.models import DOUBLE

INSTRUCTIONS = {
    "gfx90a": {"f16": "v_mfma_f32_16x16x16f16", "bf16": "v_mfma_f32_16x16x16bf16_1k"},
    "gfx942": {"f16": "v_mfma_f32_16x16x16_f16", "bf16": "v_mfma_f32_16x16x16_bf16"},
    "gfx1100": {"f16": "v_wmma_f32_16x16x16_f16", "bf16": "v_wmma_f32_16x16x16_bf16"},
}
INSTRUCTIONS["gfx1100"]["int8"] = "v_wmma_i32_16x16x16_iu8"
INSTRUCTIONS["gfx1200"] = INSTRUCTIONS["gfx1100"]


def product(dtype):
    x, w = np.empty((4096, 512), dtype), normal((512, 2048), dtype)
    return model_of([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, {"w": w}, dtype)


def byte_product():
    weights = (normal((512, 2048)) * 20).astype(np.int8)
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "s"], ["a"]),
        helper.make_node("DequantizeLinear", ["q", "s"], ["w"]),
        helper.make_node("MatMul", ["a", "w"], ["y"]),
    ]
    x = np.empty((4096, 512), np.uint8)
    return model_of(nodes, {"x": x}, {"q": weights, "s": np.float32(0.125)}, np.float32)


def attention():
    kind = "float16[1, 8, 2048, 128]"
    return parsed(f"""g ({kind} q, {kind} k, {kind} v) => ({kind} y)
        {{ y = Attention<is_causal = 1>(q, k, v) }}""")


# The operands' type, a model that is large enough for the largest tiles, and flags.
CASES = {
    "f16": ("f16", lambda: product(np.float16)),
    "bf16": ("bf16", lambda: product(np.float32), "--precision=bf16"),
    "f32": ("f32", lambda: product(np.float32)),
    "int8": ("int8", byte_product),
    "attention": ("f16", attention),
}


@functools.cache
def rocm():
    folder = FOLDER / "rocm"
    with locked("rocm"):
        if not (folder / "conda-meta/history").exists():
            if not shutil.which("micromamba"):
                pytest.skip("micromamba, which would install ROCm, is missing")
            package = "hip-runtime-amd=6.3.3"
            run_program("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", package)
    return folder / "lib"


@pytest.fixture(autouse=True)
def hiprtc(monkeypatch):
    monkeypatch.setenv("EYRIE_HIPRTC", str(rocm() / "libhiprtc.so.6"))


def build(eyrie, model, processor, *flags):
    """The module, the instructions of each kernel, and the bytes of stack that each uses."""
    folder = eyrie.path("")
    dump = f"--iree-hal-dump-executable-intermediates-to={folder}"
    module = eyrie.compile(model, "--target=hip", f"--iree-hip-target={processor}", dump, *flags)
    objects = sorted(folder.glob("*.hsaco"))
    listing = run_program(require("llvm-objdump-19"), "-d", *objects)
    notes = run_program(require("llvm-readelf-19"), "--notes", *objects)
    stacks = [int(size) for size in re.findall(r"private_segment_fixed_size: (\d+)", notes)]
    return module, re.split(r"<ey_kernel_\d+>:", listing)[1:], stacks


@pytest.mark.parametrize("processor", INSTRUCTIONS)
@pytest.mark.parametrize("case", CASES)
def test_tiles_use_the_matrix_unit_and_stay_in_registers(eyrie, processor, case):
    operands, make, *flags = CASES[case]
    _, kernels, stacks = build(eyrie, make(), processor, *flags)
    used = set(re.findall(r"v_(?:mfma|wmma)_\w+", "".join(kernels)))
    assert used == {INSTRUCTIONS[processor].get(operands)} - {None}
    assert stacks == [0] * len(kernels)


@pytest.mark.parametrize("processor", INSTRUCTIONS)
def test_int4_is_multiplied_as_it_is_stored_for_any_number_of_rows(eyrie, processor):
    depth, columns = 1024, 2048
    model, _, _ = quantised_matmul("nbits", np.float16, 1, depth, columns, 32, True, True)
    module, kernels, stacks = build(eyrie, model, processor)
    assert all(INSTRUCTIONS[processor]["f16"] in kernel for kernel in kernels)
    assert stacks == [0] * len(kernels)
    assert len(kernels) > 1
    assert module.stat().st_size < 0.8 * depth * columns


def test_math_functions_link_in_both_widths(eyrie):
    names = "Exp Log Tanh Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Sqrt".split()
    steps = " ".join(f"v{i + 1} = {name}(v{i})" for i, name in enumerate(names))
    for kind in "float", "double":
        text = f"g ({kind}[n] v0) => ({kind}[n] y) {{ {steps} y = Pow(v{len(names)}, v0) }}"
        _, kernels, _ = build(eyrie, parsed(text), "gfx1201")
        assert any("v_sqrt_f32" in kernel or "v_rsq_f64" in kernel for kernel in kernels)


def test_a_module_holds_code_for_several_gpus_and_each_takes_its_own(eyrie):
    flags = "--iree-rocm-target=MI300X", "--iree-hip-target=gfx1100:xnack-"
    module = eyrie.compile(DOUBLE, "--iree-hal-target-backends=rocm", *flags)
    variants = re.findall(r"target hip \((\w+)\)", eyrie("dump", module).stdout)
    assert variants == ["gfx942", "gfx1100"]
    call = "run", f"--module={module}", "--device=hip", "--input=4xf32"
    stand_in = {"EYRIE_HIP": str(BUILD / "tests/stand_ins/libhip.so")}
    assert "result[0]" in eyrie(*call, env=stand_in | {"STAND_IN_PROCESSOR": "gfx1100"}).stdout
    message = eyrie.error(*call, env=stand_in | {"STAND_IN_PROCESSOR": "gfx90a"})
    assert "the GPU is gfx90a; compile with --iree-hip-target=gfx90a" in message


def test_the_real_runtime_has_every_function_and_says_that_there_is_no_device(eyrie):
    module = eyrie.compile(DOUBLE, "--iree-hal-target-device=hip", "--iree-hip-target=gfx942")
    settings = {"EYRIE_HIP": str(rocm() / "libamdhip64.so.6"), "HIP_VISIBLE_DEVICES": "-1"}
    message = eyrie.error("run", f"--module={module}", "--device=hip", env=settings)
    assert "HIP did not start: no ROCm-capable device is detected" in message
