"""Counts the instructions in the inner loop of a matmul, for CPUs that cannot be timed here.

usage: python -m bench.inner_loops

The cycles are llvm-mca's estimate, for a loop whose data is all in the first cache.
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench import report
from bench.catalog import EYRIE
from bench.commands import run

ROWS, DEPTH, COLUMNS = 48, 512, 192
ATTRIBUTES = {"aarch64": "+dotprod,+i8mm,+bf16,+fp16fml", "riscv64": "+m,+a,+f,+d,+c,+v"}


@dataclass(frozen=True)
class Case:
    processor: str  # it chooses the level, and llvm-mca's model
    operands: str  # f32, f16, bf16, int8 or int4
    instruction: str  # a pattern for the one that multiplies
    products: int  # in one of those

    @property
    def architecture(self) -> str:
        return "riscv64" if self.processor.startswith("sifive") else "aarch64"


CASES = (
    Case("cortex-a72", "f32", "fmla", 4),
    Case("cortex-a72", "int8", "smlal2?", 4),
    Case("neoverse-n1", "f32", "fmla", 4),
    Case("neoverse-n1", "int8", "sdot", 16),
    Case("neoverse-n1", "int4", "sdot", 16),
    Case("neoverse-v2", "f32", "fmla", 4),
    Case("neoverse-v2", "f16", "fmlal", 4),
    Case("neoverse-v2", "bf16", "bfdot", 8),
    Case("neoverse-v2", "int8", "usdot", 16),
    Case("neoverse-v2", "int4", "usdot", 16),
    Case("sifive-p670", "f32", r"vfma(cc|dd)\.v[vf]", 4),
    Case("sifive-x280", "f32", r"vfma(cc|dd)\.v[vf]", 8),
)
FLAGS = {
    "f16": ["--precision=f16"],
    "bf16": ["--precision=bf16"],
    "int4": ["--quantize-weights=int4", "--quantize-activations"],
}


@dataclass(frozen=True)
class Loop:
    lines: list[str]
    products: int

    @property
    def spills(self) -> int:
        """Accesses of vector registers to the stack."""
        return sum(
            bool(re.search(r"^(ld|st)\w+\s+q\d.*\[sp|^v[ls]\dr", line)) for line in self.lines
        )


def matmul(is_integer: bool) -> onnx.ModelProto:
    weights = np.random.default_rng(0).integers(-127, 128, (DEPTH, COLUMNS))
    types = (TensorProto.UINT8, TensorProto.INT32) if is_integer else (TensorProto.FLOAT,) * 2
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger" if is_integer else "MatMul", ["x", "w"], ["y"])],
        "matmul",
        [helper.make_tensor_value_info("x", types[0], (ROWS, DEPTH))],
        [helper.make_tensor_value_info("y", types[1], (ROWS, COLUMNS))],
        [numpy_helper.from_array(weights.astype(np.int8 if is_integer else np.float32), "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def disassemble(case: Case, folder: Path) -> str:
    onnx.save(matmul(case.operands == "int8"), folder / "m.onnx")
    flags = [
        f"--iree-llvmcpu-target-triple={case.architecture}-linux-gnu",
        f"--iree-llvmcpu-target-cpu={case.processor}",
        f"--iree-hal-dump-executable-intermediates-to={folder}",
        *FLAGS.get(case.operands, []),
    ]
    run(EYRIE, "compile", folder / "m.onnx", "-o", folder / "m.eyr", *flags)
    options = "-d", "--no-show-raw-insn", f"--mattr={ATTRIBUTES[case.architecture]}"
    return run("llvm-objdump-19", *options, *folder.glob("*.o")).stdout


def inner_loop(case: Case) -> Loop:
    """The shortest loop that multiplies."""
    with tempfile.TemporaryDirectory() as folder:
        listing = disassemble(case, Path(folder))
    code = [(int(at, 16), text) for at, text in re.findall(r"^ *(\w+): *\t(.*)", listing, re.M)]
    loops = []
    for end, (address, text) in enumerate(code):
        branch = re.match(r"(b|cb|tb|j)\S*\s.*0x(\w+) <", text)
        if branch and (
            length := sum(int(branch[2], 16) <= at <= address for at, _ in code[: end + 1])
        ):
            lines = [line for _, line in code[end + 1 - length : end]]
            count = sum(bool(re.match(rf"{case.instruction}\s", line)) for line in lines)
            loops += [Loop([*lines, text], count * case.products)] * bool(count)
    return min(loops, key=lambda loop: len(loop.lines))


def estimate_cycles(case: Case, loop: Loop) -> float:
    lines = [re.sub(r"0x\w+ <.*", "start", line) for line in loop.lines]
    if case.architecture == "riscv64":  # the vector mode is set before the loop
        lines = ["# LLVM-MCA-RISCV-LMUL M1", "# LLVM-MCA-RISCV-SEW E32", *lines]
    with tempfile.NamedTemporaryFile("w", suffix=".s") as file:
        file.write("\n".join(["start:", *lines, ""]))
        file.flush()
        flags = f"-mtriple={case.architecture}", f"-mcpu={case.processor}", "-iterations=100"
        summary = run("llvm-mca-19", *flags, file.name).stdout
    return int(re.findall(r"Total Cycles: *(\d+)", summary)[0]) / 100


def main() -> None:
    rows = []
    for case in CASES:
        loop = inner_loop(case)
        figures = len(loop.lines) / loop.products, loop.products / estimate_cycles(case, loop)
        rows.append(
            [f"`{case.processor}`", case.operands, f"{figures[0]:.3f}", f"{figures[1]:.1f}"]
        )
    heads = ["CPU", "Operands", "Instructions per multiply-add", "Multiply-adds per cycle"]
    print(report.table(heads, rows))


if __name__ == "__main__":
    main()
