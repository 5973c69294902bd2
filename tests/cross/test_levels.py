"""The levels of Arm and RISC-V give right results, each on the least of qemu's processors that has
it. Most of these are the host's tests, run there."""

import re

import numpy as np
import pytest
from cpu import test_integer_products as integers
from cpu import test_products as products
from cpu import test_vector_functions as functions
from passes import test_hazards as hazards
from passes import test_llm as llm

from cross.systems import ARM, RISCV, Emulated
from support import models
from support.command import ROOT, Eyrie, run_program
from support.onnx_checks import Given, floats, one_node
from support.random_graphs import generate
from support.reference import assert_close, run_onnxruntime

PROCESSORS = {
    "armv8-a": "cortex-a53",
    "armv8-dotprod": "cortex-a76",
    "armv8.6-a": "max",
    "rv64gc": "rv64",
    "rv64gcv": "rv64,v=true,vext_spec=v1.0,vlen=128",
    "rv64gcv-zvl256b": "rv64,v=true,vext_spec=v1.0,vlen=256",
}
ARM_LEVELS, RISCV_LEVELS = list(PROCESSORS)[:3], list(PROCESSORS)[3:]


def emulated(folder, levels, processor):
    system = RISCV if processor.startswith("rv") else ARM
    flags = [f"--iree-llvmcpu-target-cpu={level}" for level in levels]
    triple = f"--iree-llvmcpu-target-triple={system.triple}"
    return Emulated(folder, system, triple, *flags, processor=processor)


@pytest.fixture(params=PROCESSORS)
def level(request):
    return request.param


@pytest.fixture
def eyrie(tmp_path, level):
    return emulated(tmp_path, [level], PROCESSORS[level])


@pytest.mark.parametrize("number", range(6))
def test_random_graphs_agree_with_onnxruntime(eyrie, level, number):
    graph = generate(4000 + 100 * list(PROCESSORS).index(level) + number)
    model = graph.model(graph.outputs())
    module = eyrie.compile(model)
    for sample in graph.samples():
        inputs = [sample[port.name] for port in model.graph.input]
        expected = run_onnxruntime(model, inputs)
        actual = eyrie.run(module, inputs, output_count=len(expected))
        for result, wanted in zip(actual, expected, strict=True):
            assert_close(result, wanted)


@pytest.mark.parametrize("group", [*hazards.floats.GROUPS, *hazards.integers.GROUPS])
@pytest.mark.parametrize("level", ["armv8.6-a", "rv64gcv"])
def test_hazards_of_numbers(eyrie, level, group):
    if (level, group) == ("rv64gcv", "casts") and " 7." in run_program("qemu-riscv64", "--version"):
        pytest.skip("qemu 7 fails an assertion of its own while it translates these kernels")
    hazards.check(eyrie, hazards.GROUPS[group], [])


@pytest.mark.parametrize("level", ["armv8-a", "rv64gcv"])
def test_functions_of_one_argument(eyrie, level):
    with np.errstate(all="ignore"):
        functions.test_functions_of_one_argument(eyrie, level)


@pytest.mark.parametrize(
    ("depth", "data_zero", "weight_zero"),
    [
        (64, np.uint8(131), np.uint8(128)),
        (37, np.int8(-5), np.int8(0)),
        (37, np.uint8(9), np.uint8(120)),
    ],
)
def test_a_matmul_of_bytes_is_exact(eyrie, depth, data_zero, weight_zero):
    model, x, expected = integers.dequantised_matmul(depth, data_zero, weight_zero)
    assert_close(eyrie.run(eyrie.compile(model), [x])[0], expected, 0)


@pytest.mark.parametrize(("channels", "zero"), [(32, 0), (5, 77)])
def test_padding_counts_as_the_zero_point(eyrie, level, channels, zero):
    integers.test_padding_counts_as_the_zero_point(eyrie, level, channels, zero)


def test_a_zero_point_may_come_with_each_call(eyrie, level):
    integers.test_a_zero_point_may_come_with_each_call(eyrie, level)


def test_four_bit_weights_meet_rounded_activations(eyrie, level):
    llm.test_activations_are_rounded_only_when_asked(eyrie, level)


@pytest.mark.parametrize("level", ["armv8-a", "armv8.6-a"])
def test_halves_in_products(eyrie):
    llm.test_bf16_matmuls_round_both_operands_and_sum_in_f32(eyrie)
    products.test_heavy_f16_weights_keep_their_special_values(eyrie)


@pytest.mark.parametrize("level", ["armv8.6-a"])
def test_f16_precision_rounds_both_operands_and_sums_in_f32(eyrie):
    x, filters = floats(2, 24, 9, 7), floats(21, 24, 3, 3)
    rounded = [array.astype(np.float16).astype(np.float32) for array in (x, filters)]
    model, exact = (
        one_node("Conv", Given(x, 0), weights, pads=[1] * 4)[0] for weights in (filters, rounded[1])
    )
    (y,) = eyrie.run(eyrie.compile(model, "--precision=f16"), [x])
    assert_close(y, run_onnxruntime(exact, rounded[:1])[0], 1e-5)


@pytest.mark.parametrize("levels", [ARM_LEVELS, RISCV_LEVELS], ids=["arm", "riscv"])
def test_each_processor_finds_a_level_that_it_can_run(tmp_path, levels):
    model, x, expected = integers.dequantised_matmul(64, np.uint8(3), np.int8(0))
    module = emulated(tmp_path, levels, PROCESSORS[levels[0]]).compile(model)
    for level in levels:
        assert_close(emulated(tmp_path, [], PROCESSORS[level]).run(module, [x])[0], expected, 0)


def test_a_processor_takes_the_best_level_that_it_has(tmp_path):
    """Of these levels only the best rounds to f16, so the result shows which one ran."""
    model, _ = one_node("MatMul", Given(floats(1, 16), 0), np.eye(16, dtype=np.float32))
    module = emulated(tmp_path, ARM_LEVELS, "max").compile(model, "--precision=f16")
    x = floats(5, 16)
    for processor, dtype in (("max", np.float16), ("cortex-a76", np.float32)):
        (y,) = emulated(tmp_path, [], processor).run(module, [x])
        np.testing.assert_array_equal(y, x.astype(dtype))


@pytest.mark.parametrize(
    ("level", "processor", "feature"),
    [
        ("armv8-dotprod", "armv8-a", "dotprod"),
        ("armv8-i8mm", "armv8-dotprod", "i8mm"),
        ("rv64gcv", "rv64gc", "v"),
        ("rv64gcv-zvl256b", "rv64gcv", "zvl256b"),
    ],
)
def test_a_processor_is_told_what_it_lacks(tmp_path, level, processor, feature):
    eyrie = emulated(tmp_path, [level], PROCESSORS[processor])
    with pytest.raises(AssertionError, match=f"lacks the feature '{feature}'"):
        eyrie.run(eyrie.compile(models.DOUBLE), [floats(3)])


@pytest.mark.parametrize("level", ["armv8.6-a", "armv8-dotprod", "rv64gcv"])
def test_the_cross_gcc_builds_right_kernels_too(eyrie, level, monkeypatch):
    monkeypatch.setenv("EYRIE_CC", f"{eyrie.system.triple}-gcc")
    integers.test_padding_counts_as_the_zero_point(eyrie, level, 32, 77)
    llm.test_activations_are_rounded_only_when_asked(eyrie, level)
    llm.test_bf16_matmuls_round_both_operands_and_sum_in_f32(eyrie)


def test_kernels_for_macos_keep_to_its_rules_for_registers(tmp_path):
    """x18 is never touched, and x29 only ever points at a frame record."""
    flags = (
        "--iree-llvmcpu-target-triple=arm64-apple-macosx14.0",
        "--iree-llvmcpu-target-cpu=apple-m1",
    )
    eyrie = Emulated(tmp_path, ARM, *flags, "--iree-hal-dump-executable-binaries-to=.")
    module = eyrie.compile(ROOT / "examples" / "digits" / "digits.onnx")
    assert "elf-aarch64-macos (dotprod,fp16fml)" in eyrie("dump", module).stdout
    code = run_program("llvm-objdump-19", "-d", "--no-show-raw-insn", *tmp_path.glob("*.so"))
    assert "fmla" in code and not re.search(r"\b[xw]18\b", code)
    for line in re.findall(r"\t(\w+\t[xw]29,.*)", code):
        assert re.match(r"(stp|ldp)\tx29, x30|(mov|add)\tx29, sp", line)


@pytest.mark.parametrize(
    ("triple", "flag", "level"),
    [
        ("aarch64-linux-android29", "cpu-features=+dotprod,+i8mm", "armv8-i8mm"),
        ("aarch64-linux-android", "cpu-features=+i8mm,+bf16", "armv8-i8mm-bf16"),
        ("aarch64-none-elf", "cpu-features=+bf16", "armv8-bf16"),
        ("aarch64-linux-gnu", "cpu-features=+fp16,+fp16fml", "armv8-fp16fml"),
        ("aarch64-linux-gnu", "cpu=cortex-a55", "armv8-dotprod"),
        ("aarch64-linux-gnu", "cpu=neoverse-v2", "armv8.6-a"),
        ("riscv64-linux-gnu", "cpu-features=+m,+a,+f,+d,+v", "rv64gcv"),
        ("riscv64-linux-gnu", "cpu-features=+v,+zvl512b", "rv64gcv-zvl256b"),
    ],
)
def test_a_name_or_features_select_a_level(tmp_path, triple, flag, level):
    flags = f"--iree-llvmcpu-target-triple={triple}", f"--iree-llvmcpu-target-{flag}"
    Eyrie(tmp_path).compile(models.DOUBLE, *flags, "--iree-hal-dump-executable-sources-to=sources")
    assert [path.name for path in (tmp_path / "sources").iterdir()] == [f"{level}_0.c"]
