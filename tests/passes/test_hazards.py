"""Every target gives the known right result for each case in `hazards`.

EYRIE_SLOW=1 adds the cases that sweep tensors of 2 GB on a CPU.
"""

import os

import numpy as np
import pytest

from hazards import floats, integers, large, memory, sizes, windows
from hazards.cases import describe_difference, i64, model_of
from support.models import onnx_text
from support.targets import REFERENCE_FLAGS, TARGETS, device_of, require_target

GROUPS = windows.GROUPS | sizes.GROUPS | floats.GROUPS | integers.GROUPS | memory.GROUPS


def check(eyrie, cases, flags, device="local-sync", folds=False):
    model, inputs = model_of(cases, folds)
    wanted = [(one, name) for one in cases for name in one.results]
    module = eyrie.compile(model, *flags)
    results = eyrie.run(module, inputs, f"--device={device}", output_count=len(wanted))
    problems = [
        f"{one.name}: {name} {problem}"
        for (one, name), result in zip(wanted, results, strict=True)
        if (problem := describe_difference(result, one.results[name], one.tolerance))
    ]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.mark.sampled(4, "vulkan")
@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("target", TARGETS)
def test_each_target_is_right(eyrie, target, group):
    require_target(target)
    check(eyrie, GROUPS[group], [f"--target={target}"], device_of(target))


@pytest.mark.parametrize("group", GROUPS)
def test_the_reference_is_right(eyrie, group):
    check(eyrie, GROUPS[group], REFERENCE_FLAGS)


@pytest.mark.parametrize("group", [name for name, cases in GROUPS.items() if cases[0].opset])
def test_folding_constants_is_right(eyrie, group):
    check(eyrie, GROUPS[group], ["--target=vmvx"], folds=True)


@pytest.mark.parametrize("target", TARGETS)
def test_positions_in_views_have_64_bits(eyrie, target):
    require_target(target)
    check(eyrie, sizes.FAR, [f"--target={target}"], device_of(target))


@pytest.mark.parametrize("case", [large.FAR_ROWS, large.FAR_PRODUCT], ids=["rows", "product"])
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_kernels_sweep_past_two_to_the_31(eyrie, target, case):
    require_target(target)
    if target == "cpu" and not os.environ.get("EYRIE_SLOW"):
        pytest.skip("`make test-answers` runs this")
    check(eyrie, [case], [f"--target={target}"], device_of(target))


@pytest.mark.sampled(0, "vmvx", "vulkan")
@pytest.mark.parametrize("target", TARGETS)
def test_an_input_is_read_past_two_to_the_31(eyrie, target):
    """The elements have 4 bits, since some Vulkan devices have no buffer of over 2 GB."""
    require_target(target)
    model = onnx_text("""g (uint4[n, 1024] x, int64[1] row) => (float[1, 1024] y) {
        wide = Cast<to = 1>(x)  y = Gather(wide, row) }""")
    with (path := eyrie.path(".bin")).open("wb") as sparse:
        sparse.seek(2**30)
        sparse.write(b"\x21" * 512)
    inputs = [f"--input={2**21 + 1}x1024xui4=@{path}", "--input=1xi64=-1"]
    module = eyrie.compile(model, f"--target={target}")
    (y,) = eyrie.run(module, [], *inputs, f"--device={device_of(target)}")
    assert y.tolist() == [[1, 2] * 512]


INDEXED = onnx_text("""g (float[n, 2] x, float[n, 2] z, int64[1] a, int64[1, 2] b, int64[1, 1] c)
    => (float[1, 2] y0, float[1, 2] y1, float[n, 2] y2) {
    y0 = Gather(x, a)  y1 = GatherElements(z, b)  y2 = ScatterND(x, c, y0) }""")
FINE = [np.ones((3, 2), np.float32), np.ones((3, 2), np.float32), i64(2), i64([-3, 0]), i64([-1])]
# The input to replace, its value, and what the error must say.
REFUSED = [
    (2, i64(3), "OUT_OF_RANGE", "(Gather)"),
    (2, i64(-(2**63)), "OUT_OF_RANGE", "(Gather)"),
    (3, i64([0, 2**32]), "OUT_OF_RANGE", "(GatherElements)"),
    (4, i64([-4]), "OUT_OF_RANGE", "(ScatterND)"),
    (4, i64([2**61]), "OUT_OF_RANGE", "(ScatterND)"),
    (1, np.ones((4, 2), np.float32), "INVALID_ARGUMENT", '"z"'),
]


@pytest.mark.parametrize("target", TARGETS)
def test_bad_indices_and_sizes_that_disagree_are_refused(eyrie, target):
    require_target(target)
    module, device = eyrie.compile(INDEXED, f"--target={target}"), f"--device={device_of(target)}"
    assert all(result.all() for result in eyrie.run(module, FINE, device, output_count=3))
    for position, value, code, culprit in REFUSED:
        inputs = eyrie.input_flags([*FINE[:position], value, *FINE[position + 1 :]])
        message = eyrie.error("run", f"--module={module}", device, *inputs)
        assert code in message and culprit in message


@pytest.mark.parametrize("target", TARGETS)
def test_a_call_leaves_the_caller_s_inputs_as_they_were(eyrie, target):
    """A benchmark passes the same tensors to each call, so the second would see any change."""
    require_target(target)
    model = onnx_text("""g (float[3] x, int64[1] at, int64 trips) => (float[3] y0, float[3] y1) {
        old = Gather(x, at)  y0 = ScatterElements<reduction = "add">(x, at, old)
        y1 = Loop(trips, , x) <body = g (int64 i, bool more, float[3] v) => (bool m, float[3] w) {
            m = Identity(more)  w = ScatterElements<reduction = "add">(v, at, old) }> }""")
    report = eyrie(
        "benchmark",
        f"--module={eyrie.compile(model, f'--target={target}')}",
        f"--device={device_of(target)}",
        *["--input=3xf32=1,2,3", "--input=1xi64=1", "--input=i64=2", "--benchmark_min_time=3x"],
        *["--enable_output_processing", "--function=main"],
    )
    assert "3xf32=1 4 3" in report.stdout and "3xf32=1 6 3" in report.stdout
