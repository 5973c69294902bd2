"""However a model spells a quantised product, a GPU dequantises inside its one kernel."""

import json
import re

import numpy as np
import pytest

from support import gpu
from support.command import has_cuda_device
from support.reference import assert_close
from support.targets import device_of, require_target

K, COLUMNS, GROUP = 256, 128, 32
GROUPS = K // GROUP
SIZES = f"{COLUMNS}x{GROUPS}"
WEIGHTS, SCALES = f"tensor<{SIZES}x{GROUP}xf16>", f"tensor<{SIZES}xf16>"

STABLEHLO = f"""
  %levels = stablehlo.convert %q : ($q) -> {WEIGHTS}
  %zeros = stablehlo.broadcast_in_dim %z, dims = [0, 1] : ({SCALES}) -> {WEIGHTS}
  %scales = stablehlo.broadcast_in_dim %s, dims = [0, 1] : ({SCALES}) -> {WEIGHTS}
  %centred = stablehlo.subtract %levels, %zeros : {WEIGHTS}
  %grouped = stablehlo.multiply %centred, %scales : {WEIGHTS}
  %w = stablehlo.reshape %grouped : ({WEIGHTS}) -> tensor<{COLUMNS}x{K}xf16>
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1]
      : ($x, tensor<{COLUMNS}x{K}xf16>) -> $y"""

# As IREE's front ends write it: the product sums over the groups and within them.
LINALG = f"""
  %room = tensor.empty() : {WEIGHTS}
  %w = linalg.generic {{
      indexing_maps = [affine_map<(n, g, k) -> (n, g, k)>, affine_map<(n, g, k) -> (n, g)>,
                       affine_map<(n, g, k) -> (n, g)>, affine_map<(n, g, k) -> (n, g, k)>],
      iterator_types = ["parallel", "parallel", "parallel"]}}
      ins(%q, %s, %z : $q, {SCALES}, {SCALES}) outs(%room : {WEIGHTS}) {{
    ^bb0(%level: $level, %scale: f16, %zero: f16, %unused: f16):
      %wide = arith.extui %level : $level to i32
      %real = arith.uitofp %wide : i32 to f16
      %centred = arith.subf %real, %zero : f16
      %weight = arith.mulf %centred, %scale : f16
      linalg.yield %weight : f16
  }} -> {WEIGHTS}
  %start = arith.constant dense<0.0> : $y
  %y = linalg.generic {{
      indexing_maps = [affine_map<(m, n, g, k) -> (m, g, k)>, affine_map<(m, n, g, k) -> (n, g, k)>,
                       affine_map<(m, n, g, k) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction", "reduction"]}}
      ins(%x, %w : $x, {WEIGHTS}) outs(%start : $y) {{
    ^bb0(%datum: f16, %weight: f16, %sum: f16):
      %term = arith.mulf %datum, %weight : f16
      %next = arith.addf %term, %sum : f16
      linalg.yield %next : f16
  }} -> $y"""


def mlir_product(spelling, bits, rows, are_constant=True):
    random = np.random.default_rng(bits)
    levels = random.integers(0, 2**bits, (COLUMNS, GROUPS, GROUP))
    zeros = random.integers(0, 2**bits, (COLUMNS, GROUPS)).astype(np.float16)
    scales = (random.uniform(0.5, 1.5, zeros.shape) / 2**bits).astype(np.float16)
    weights = (levels - zeros[..., None]) * scales[..., None].astype(np.float64)
    is_linalg = spelling == "linalg"
    x = gpu.normal((rows, GROUPS, GROUP) if is_linalg else (rows, K), np.float16)
    level = f"i{bits}" if is_linalg else f"ui{bits}"
    constant = "arith.constant" if is_linalg else "stablehlo.constant"
    constants = f"""
      %q = {constant} dense<{levels.tolist()}> : $q
      %s = {constant} dense<"0x{scales.tobytes().hex()}"> : {SCALES}
      %z = {constant} dense<"0x{zeros.tobytes().hex()}"> : {SCALES}"""
    ports = "" if are_constant else f", %q: $q, %s: {SCALES}, %z: {SCALES}"
    text = f"""func.func @main(%x: $x{ports}) -> $y {{
      {constants if are_constant else ""}
      {LINALG if is_linalg else STABLEHLO}
      return %y : $y
    }}"""
    types = {
        "level": level,
        "q": f"tensor<{SIZES}x{GROUP}x{level}>",
        "x": f"tensor<{'x'.join(map(str, x.shape))}xf16>",
        "y": f"tensor<{rows}x{COLUMNS}xf16>",
    }
    text = re.sub(r"\$(\w+)", lambda name: types[name[1]], text)
    exact = x.reshape(rows, K).astype(np.float64) @ weights.reshape(COLUMNS, K).T
    return text, x if are_constant else [x, levels.astype(np.int8), scales, zeros], exact


def product(spelling, bits, rows):
    if spelling in ("stablehlo", "linalg"):
        return mlir_product(spelling, bits, rows)
    kind = "nbits" if spelling == "MatMulNBits" else f"int{bits}"
    return gpu.quantised_matmul(kind, np.float16, rows, K, COLUMNS, GROUP, True)


def shared_offsets(source):
    """Where each of a kernel's buffers starts in shared memory, in CUDA or in GLSL."""
    found = re.findall(r"\(ey_shared \+ (\d+)\);|u32 v\d+ = u32\((\d+)\);", source)
    return {"".join(offset) for offset in found}


@pytest.mark.sampled(3, "vulkan")
@pytest.mark.parametrize("target", ["vulkan", "cuda"])
@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize(
    ("spelling", "bits"),
    [
        ("MatMulNBits", 4),
        *((name, bits) for name in ("DequantizeLinear", "stablehlo", "linalg") for bits in (4, 8)),
    ],
)
def test_there_is_one_dispatch_and_no_float_copy(eyrie, request, spelling, bits, rows, target):
    if target == "cuda":
        gpu.require_nvrtc()
    else:
        request.getfixturevalue("validated_device")
    model, x, exact = product(spelling, bits, rows)
    module = eyrie.compile(
        model,
        f"--target={target}",
        "--iree-hal-dump-executable-sources-to=.",
        "--iree-scheduling-dump-statistics-format=json",
        "--iree-scheduling-dump-statistics-file=statistics.json",
    )
    totals = json.loads((eyrie.folder / "statistics.json").read_text())["stream-aggregate"]
    assert totals["execution"]["dispatch-count"] == 1
    assert totals["execution"]["transient-memory-size"] == 0
    # The levels, and at most an f16 scale and zero for each group.
    assert totals["global"]["constant-size"] <= COLUMNS * (K * bits // 8 + GROUPS * 4)
    sources = [*eyrie.folder.glob("*.cu"), *eyrie.folder.glob("*.comp")]
    assert sources
    for source in sources:
        if "f32 ey_product(" in source.read_text():
            continue  # Vulkan's test of fragments
        # One row needs no tiles. Otherwise there are two, whose place the accumulators take.
        assert len(shared_offsets(source.read_text())) == (1 if rows == 1 else 2)

    if target == "vulkan" or has_cuda_device():
        (actual,) = eyrie.run(module, [x], f"--device={target}")
        assert_close(actual, exact.astype(np.float16), 2e-3)


@pytest.mark.sampled(3, "vulkan")
@pytest.mark.parametrize("target", ["vulkan", "cuda", "cpu"])
@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize(("spelling", "bits"), [("stablehlo", 4), ("linalg", 4), ("linalg", 8)])
def test_weights_that_are_arguments_fuse_too(eyrie, request, spelling, bits, rows, target):
    if target == "cuda":
        gpu.require_target()
    elif target == "vulkan":
        request.getfixturevalue("validated_device")
    text, inputs, exact = mlir_product(spelling, bits, rows, are_constant=False)
    module = eyrie.compile(text, f"--target={target}")
    if target != "cpu":  # which first widens x
        assert gpu.count_dispatches(eyrie, module) == 1
    require_target(target)
    flags = eyrie.input_flags(inputs)
    levels = inputs[1]
    if bits == 4:
        path = eyrie.path(".bin")
        path.write_bytes(gpu.nibbles(levels).tobytes())
        kind = "i4" if spelling == "linalg" else "ui4"
        flags[1] = f"--input={SIZES}x{GROUP}x{kind}=@{path}"
    eyrie("run", f"--module={module}", f"--device={device_of(target)}", *flags, "--output=@y.npy")
    assert_close(np.load(eyrie.folder / "y.npy"), exact.astype(np.float16), 2e-3)
