"""Writes the files of a new format version. usage: PYTHONPATH=tests python -m golden.write VERSION

Between them the models have dynamic sizes, control flow, state, host calls, collectives and each
kind of constant. Expected results come from ONNX Runtime, and not from Eyrie. It needs NVRTC
and a C compiler for each processor.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from support.command import Eyrie
from support.models import RUNNING_SUM, onnx_text
from support.reference import run_onnxruntime

FUNCTIONS = """Neg Abs Floor Ceil Round Sqrt Exp Log Tanh Erf Sin Cos Tan Asin Acos Atan Sinh Cosh
    Asinh Atanh""".split()
OPERATIONS = onnx_text(f"""g (float[n, 8] x, int32[n] k, int64 trips)
    => (float[n, 16] product, float[n, ?] functions, int32[?] integers, float[n, 8] looped,
        float[n, 8] chosen, int64[1, ?] positions, float[n, 8] sums)
    <int32 three = {{3}}, int64 two = {{2}}, int64 axis = {{0}}> {{
    logits = MatMul(x, weight)  product = Softmax(logits)
    {" ".join(f"f{name} = {name}(x)" for name in FUNCTIONS)}  power = Pow(x, fCos)
    functions = Concat<axis = 1>({", ".join(f"f{name}" for name in FUNCTIONS)}, power)
    a = Div(k, three)  b = Mod(k, three)  c = BitwiseXor(k, three)  d = Max(k, three)
    integers = Concat<axis = 0>(a, b, c, d)
    looped = Loop(trips, "", x) <body = step (int64 i, bool go, float[n, 8] v)
        => (bool on, float[n, 8] w) {{ on = Identity(go)  w = Add(v, x) }}>
    is_long = Greater(trips, two)
    chosen = If(is_long) <then_branch = t () => (float[n, 8] p) {{ p = Mul(x, x) }},
                          else_branch = e () => (float[n, 8] q) {{ q = Identity(x) }}>
    positions = NonZero(k)  sums = CumSum(x, axis) }}""")
HOST_CALL = onnx_text(
    "g (float[n] x) => (float[n] z) <float[n] y> { y = golden.Triple(x)  z = Add(x, y) }",
    '"golden" : 1',
)
COLLECTIVE = """func.func @main(%x: tensor<2xi32>) -> (tensor<2xi32>, tensor<ui32>) {
  %y = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64,
    replica_groups = dense<[[0]]> : tensor<1x1xi64>} : (tensor<2xi32>) -> tensor<2xi32>
  %rank = stablehlo.replica_id : tensor<ui32>
  return %y, %rank : tensor<2xi32>, tensor<ui32>
}"""
# A replay is checked bit for bit, so its model uses nothing from the maths library.
PRODUCT = onnx_text("g (float[n, 8] x) => (float[n, 16] y) { y = MatMul(x, weight) }")
WEIGHT = np.arange(-64, 64, dtype=np.float32).reshape(8, 16) / 64

TARGETS = {
    "vmvx": ["--target=vmvx"],
    "x86_64": [
        "--iree-llvmcpu-target-triple=x86_64-linux-gnu",
        "--iree-llvmcpu-target-cpu=generic",
    ],
    "aarch64": ["--iree-llvmcpu-target-triple=aarch64-linux-gnu"],
    "cuda": ["--target=cuda"],
    "vulkan": ["--target=vulkan"],
}
FAMILIES = """dispatch-events queue-events device-queue-events host-execution command-region-events
    memory-events executable-metadata counters counter-ranges""".split()


def with_weight(text):
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "weight"))
    return model


def write_case(path, model, *inputs):
    ports = [*model.graph.input, *model.graph.output]
    arrays = [*inputs, *run_onnxruntime(model, inputs)]
    np.savez_compressed(path, **{port.name: x for port, x in zip(ports, arrays, strict=True)})


def write_modules(eyrie, x):
    def write(name, model, *flags):
        # A module's messages name its source, so that must not be an absolute path.
        eyrie("compile", eyrie.source(model).name, "-o", f"new/{name}.eyr", *flags)

    model, vmvx = with_weight(OPERATIONS), "--target=vmvx"
    for name, rows, trips in [("long", 3, 4), ("short", 1, 0)]:
        inputs = x[:rows], np.int32([-7, 0, 8])[:rows], np.array(trips)
        write_case(eyrie.folder / f"new/{name}.npz", model, *inputs)
    for target, flags in TARGETS.items():
        write(target, model, *flags)
    write("host_call", HOST_CALL, vmvx)
    write("state", RUNNING_SUM, vmvx, "--state=past=present")
    write("collective", COLLECTIVE, vmvx)
    write_case(eyrie.folder / "new/product.npz", product := with_weight(PRODUCT), x)
    write("exported", product, vmvx, "--iree-parameter-export=new/exported.irpa")
    write("externalised", product, *TARGETS["x86_64"], "--externalize-params")
    eyrie(
        "params", "convert", "--parameters=new/exported.irpa", "--output=new/exported.safetensors"
    )
    eyrie("params", "create", "--splat=weight=8x16xf32=2", "--output=new/splat.irpa")


def write_recordings(eyrie):
    call = ["run", "--module=new/exported.eyr", "--parameters=new/exported.irpa"]
    call.append("--input=@new/product.npz")
    eyrie(
        *call,
        "--device_replay_output=new/product.replay",
        "--device_replay_file_policy=capture-ranges",
    )
    profiling = [f"mode={','.join(FAMILIES)}", "counter=task-clock", "output=new/product.profile"]
    eyrie(*call, *(f"--device_profiling_{flag}" for flag in profiling))
    records = eyrie.rows("profile", "cat", "new/product.profile")
    text = "".join(json.dumps(record) + "\n" for record in records)
    (eyrie.folder / "new/product.profile.jsonl").write_text(text)


def main(version):
    with tempfile.TemporaryDirectory() as scratch:
        eyrie = Eyrie(scratch)
        (eyrie.folder / "new").mkdir()
        write_modules(eyrie, np.linspace(0.05, 0.95, 24, dtype=np.float32).reshape(3, 8))
        write_recordings(eyrie)
        shutil.copytree(eyrie.folder / "new", Path(__file__).with_name(version))  # never over one


if __name__ == "__main__":
    main(sys.argv[1])
