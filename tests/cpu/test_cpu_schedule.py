"""Tile edges, Winograd, fused rows and vector maths, for each instruction set that runs here."""

import math
import os
import re

import numpy as np
import onnx
import pytest
from onnx import helper

from support import attention
from support.command import require
from support.cpus import LEVELS, for_each_level, level_flag, on_x86
from support.models import onnx_text, with_constants
from support.onnx_checks import Given, check, floats, one_node
from support.reference import assert_close, run_onnxruntime

# The choice of patch depends on the vector width.
NARROW_LEVEL = "x86-64-v3" if "x86-64-v3" in LEVELS else "host"
WINOGRAD = "--direct-products=false"


def dispatches(eyrie, module):
    """The name of each dispatch's kernel."""
    rows = re.findall(r"^ +(\d+) x (\w+)", eyrie("dump", module).stdout, re.MULTILINE)
    return [name for count, name in rows for _ in range(int(count))]


@for_each_level
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_matmul_is_right_at_every_edge_of_its_tiles(eyrie, level, is_constant):
    weights = floats(37, 51)
    model, _ = one_node(
        "MatMul", Given(floats(1, 37), 0), weights if is_constant else Given(weights, 1)
    )
    module = eyrie.compile(model, level)
    for rows in [*range(15), 270, 531]:
        x = floats(rows, 37)
        w = weights if is_constant else floats(37, (rows * 7 + 1) % 67)
        (y,) = eyrie.run(module, [x] if is_constant else [x, w])
        assert_close(y, x @ w, 1e-5)


@for_each_level
@pytest.mark.parametrize("rows", [49, 128, 1499])
def test_rows_that_fill_no_whole_tile_are_evened_out_or_overlap(eyrie, level, rows):
    x, weights = floats(rows, 37), floats(37, 51)
    module = eyrie.compile(one_node("MatMul", Given(x), weights)[0], level)
    assert_close(eyrie.run(module, [x])[0], x @ weights, 1e-5)


def test_a_product_of_f64_survives_its_factors_being_known(eyrie):
    model = with_constants(
        "g (double[3, 9] x, double[3, 9] z) => (double[1, 9] y) { s = Sub(x, z) y = MatMul(w, s) }",
        w=np.float64([[1, 0, -1]]),
    )
    x, z = np.float64(floats(2, 3, 9))
    assert_close(eyrie.run(eyrie.compile(model), [x, z])[0], (x - z)[:1] - (x - z)[2:], 1e-14)


@for_each_level
def test_taps_that_are_all_padding_are_skipped(eyrie, level):
    window = {"dilations": [7, 12], "pads": [7, 12, 7, 12]}
    model, inputs = one_node("Conv", Given(floats(1, 65, 9, 14), 3), floats(19, 65, 3, 3), **window)
    (y,) = eyrie.run(eyrie.compile(model, level), inputs)
    assert_close(y, run_onnxruntime(model, inputs)[0], 1e-5)


@for_each_level
@pytest.mark.parametrize("dynamic_axes", [(), (0,), (0, 1)])
def test_weights_that_lie_across_the_columns_are_transposed(eyrie, level, dynamic_axes):
    x, weights = floats(20, 37), floats(83, 37)
    operands = Given(x, *dynamic_axes[1:]), Given(weights, *dynamic_axes)
    model, inputs = one_node("Gemm", *operands, transB=1)
    assert "= EY_EXCHANGE(" in eyrie.generated_c(model, level)
    assert_close(eyrie.run(eyrie.compile(model, level), inputs)[0], x @ weights.T, 1e-5)


@for_each_level
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("y = Div(e, s)", lambda e: e),
        ("r = Gather<axis = 1>(e, backwards)  y = Div(r, s)", lambda e: e[:, ::-1]),
    ],
    ids=["in step", "reversed"],
)
def test_a_stage_overwrites_only_what_it_has_finished_with(eyrie, level, line, expected):
    x = floats(20, 70)
    model = with_constants(
        f"""g (float[20, 70] x) => (float[20, 70] z) <int64[1] last = {{1}}> {{
            e = Exp(x)  s = ReduceSum(e, last)  {line}
            t = ReduceMax(y, last)  u = Mul(y, t)  z = Add(u, y) }}""",
        backwards=np.arange(70)[::-1].copy(),
    )
    module = eyrie.compile(model, level)
    assert len(dispatches(eyrie, module)) == 1
    y = expected(np.exp(x)) / np.exp(x).sum(1, keepdims=True)
    assert_close(eyrie.run(module, [x])[0], y * y.max(1, keepdims=True) + y, 1e-5)


def test_heavy_weights_stream_past_several_bands_of_rows(eyrie):
    weights = floats(700, 410)
    module = eyrie.compile(one_node("MatMul", Given(floats(1, 700), 0), weights)[0])
    for rows in (1, 3, 264, 265, 800):
        assert_close(eyrie.run(module, [floats(rows, 700)])[0], floats(rows, 700) @ weights, 1e-5)


def test_results_do_not_depend_on_the_number_of_workers(eyrie):
    model, inputs = one_node("MatMul", Given(floats(130, 300)), floats(300, 200))
    module = eyrie.compile(model)
    results = [eyrie.run(module, inputs, f"--task_topology_group_count={n}")[0] for n in (1, 2, 5)]
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize(
    ("channels", "filters", "size", "pads", "patch"),
    [
        (32, 40, (23, 18), [1, 1, 1, 1], 6),
        (33, 27, (21, 30), [0, 2, 0, 0], 6),
        (512, 512, (7, 7), [1] * 4, 4),
    ],
)
def test_winograd_matches_the_direct_convolution(eyrie, channels, filters, size, pads, patch):
    x = Given(floats(1, channels, *size))
    model, inputs = one_node("Conv", x, floats(filters, channels, 3, 3), floats(filters), pads=pads)
    module = eyrie.compile(model, WINOGRAD, f"--iree-llvmcpu-target-cpu={NARROW_LEVEL}")
    assert any(f"x{patch}x{patch}x{filters}x" in name for name in dispatches(eyrie, module))
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 2e-5)


def test_winograd_serves_any_image_size(eyrie):
    x = Given(floats(1, 32, 8, 8), 0, 2, 3)
    model, _ = one_node("Conv", x, floats(32, 32, 3, 3), pads=[1] * 4)
    module = eyrie.compile(model, WINOGRAD)
    for batch, *size in ((1, 1, 1), (2, 5, 8), (1, 19, 14)):
        inputs = [floats(batch, 32, *size)]
        assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 2e-5)


@pytest.mark.parametrize("spelling", attention.SPELLINGS)
def test_attention_is_one_kernel(eyrie, spelling):
    model = attention.model_of(spelling)
    module = eyrie.compile(model)
    loops = [name for name in dispatches(eyrie, module) if not name.startswith("elementwise")]
    assert [name.split("_D")[0] for name in loops] == ["rows_contraction"]
    for queries, keys in ((1, 21), (9, 9), (80, 100)):
        inputs = attention.inputs_of(queries, keys)
        assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 1e-5)


def test_layer_normalisation_is_one_kernel_and_survives_a_large_mean(eyrie):
    x = floats(40, 100) + 1e4
    model, inputs = one_node("LayerNormalization", Given(x), np.ones(100, np.float32))
    module = eyrie.compile(model)
    assert dispatches(eyrie, module) == ["rows_40x100"]
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    assert_close(eyrie.run(module, inputs)[0], expected.astype(np.float32), 1e-3)


@for_each_level
@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_a_block_takes_as_many_rows_as_their_length_allows(eyrie, level, operator):
    model, _ = one_node(operator, Given(floats(1, 1), 0, 1))
    module = eyrie.compile(model, level)
    for shape in (70, 1), (70, 65), (23, 300), (5, 1100), (3, 9000):
        x = floats(*shape)
        assert_close(eyrie.run(module, [x])[0], run_onnxruntime(model, [x])[0], 1e-5)


FUNCTIONS = {
    "Exp": (np.exp, 2),
    "Log": (np.log, 2),
    "Tanh": (np.tanh, 2),
    "Erf": (np.vectorize(math.erf), 6),
}


@for_each_level
def test_vector_functions_are_within_a_few_units_in_the_last_place(eyrie, level):
    nodes = [helper.make_node(name, ["x"], [name]) for name in FUNCTIONS]
    ports = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n"])
        for name in ("x", *FUNCTIONS)
    ]
    graph = helper.make_graph(nodes, "g", ports[:1], ports[1:])
    module = eyrie.compile(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), level
    )
    every_binade = np.arange(0, 2**32, 40009, np.uint64).astype(np.uint32).view(np.float32)
    x = np.concatenate(
        [
            every_binade,
            np.linspace(-110, 110, 50001),
            np.linspace(-5, 5, 50001),
            [-0.0, np.inf, -np.inf],
        ],
        dtype=np.float32,
    )
    results = eyrie.run(module, [x], output_count=len(FUNCTIONS))
    for result, (name, (function, limit)) in zip(results, FUNCTIONS.items(), strict=True):
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.float64))
            rounded = exact.astype(np.float32)
        is_finite = np.isfinite(rounded)
        np.testing.assert_array_equal(result[~is_finite], rounded[~is_finite], name)
        np.testing.assert_array_equal(
            np.signbit(result[is_finite]), np.signbit(rounded[is_finite]), name
        )
        units = np.abs(result[is_finite] - exact[is_finite]) / np.spacing(
            np.abs(rounded[is_finite])
        )
        assert units.max() <= limit, name
        if name == "Erf":  # in its tails, where a GELU adds 1 to it
            assert units[np.abs(x[is_finite]) > 2.5].max() <= 1


@for_each_level
def test_the_short_forms_of_exp_give_the_same_bits(eyrie, level):
    def results(lines):
        model = onnx.parser.parse_model(
            onnx_text(f"""g (float[n, 40] x, float[n, 1] peak, float[1] one)
            => (float[n, 40] shifted, float[n, 40] sum) <int64[1] last = {{1}}, float unit = {{1}}>
            {{ {lines}  d = Sub(x, m)  shifted = Exp(d)  e = Exp(x)  sum = Add(e, addend) }}""")
        )
        inputs = [x, x.max(1, keepdims=True), np.float32([1])]
        source = eyrie.generated_c(model, level).split("ey_kernel_0")[1]
        return source, eyrie.run(eyrie.compile(model, level), inputs, output_count=2)

    x = floats(500, 40) * 40
    x[0, 3], x[1, 5], x[2, 39] = np.nan, np.inf, -np.inf
    source, expected = results("m = Identity(peak)  addend = Identity(one)")
    assert "ey_small_exp" not in source
    source, actual = results("m = ReduceMax(x, last)  addend = Identity(unit)")
    assert "ey_small_exp" in source
    assert "ey_one_plus_exp" in source
    np.testing.assert_array_equal(actual, expected)
    source, _ = results("z = Neg(x)  m = ReduceMax(z, last)  addend = Identity(one)")
    assert "ey_small_exp" not in source


@on_x86
@pytest.mark.parametrize("level", ["generic", "x86-64-v3", "x86-64-v4"])
def test_clang_builds_the_kernels_too(eyrie, level):
    graph = """g (float[n, 40] x, float[40, 21] w) => (float[n, 21] y) {
        p = MatMul(x, w)  y = Softmax(p) }"""
    model, module = onnx.parser.parse_model(onnx_text(graph)), eyrie.path(".eyr")
    eyrie(
        "compile",
        eyrie.source(model),
        "-o",
        module,
        level_flag(level),
        env={**os.environ, "EYRIE_CC": require("clang")},
    )
    inputs = [floats(13, 40), floats(40, 21)]
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 1e-5)


def test_a_cold_and_a_warm_compile_give_the_same_bytes(eyrie, tmp_path):
    source = eyrie.source(one_node("MatMul", Given(floats(9, 20)), floats(20, 30))[0])
    modules = [eyrie.path(".eyr") for _ in range(3)]
    for module, cache in zip(modules, "aab", strict=True):
        eyrie(
            "compile",
            source,
            "-o",
            module,
            env={**os.environ, "XDG_CACHE_HOME": str(tmp_path / cache)},
        )
    assert len({module.read_bytes() for module in modules}) == 1


def test_a_missing_c_compiler_is_named_and_the_old_module_kept(eyrie):
    source, module = eyrie.source(one_node("Relu", Given(floats(9)))[0]), eyrie.path(".eyr")
    module.write_text("old")
    message = eyrie.error("compile", source, "-o", module, env={"PATH": "/nowhere"})
    assert "no C compiler" in message and "--target=vmvx" in message
    assert module.read_text() == "old"
    eyrie("compile", source, "-o", module, "--target=vmvx", env={"PATH": "/nowhere"})


@pytest.mark.parametrize(
    "nodes",
    [
        "all = Concat<axis = 1>(x, a, b, a, c, x, x)  y = Relu(all)",
        "all = Concat<axis = 1>(a, b, c)  y = Transpose(all)",
        "all = Concat<axis = 1>(a, b, c)  other = Concat<axis = 1>(c, c, a)  y = Sub(all, other)",
    ],
)
def test_equal_pieces_share_code_but_not_sources(eyrie, nodes):
    ports = "float[n, 5] x, float[n, 19] a, float[n, 19] b, float[n, 19] c"
    inputs = [floats(70, width, seed=seed) for seed, width in enumerate((5, 19, 19, 19))]
    check(
        eyrie, onnx_text(f"g ({ports}) => (float[?, ?] y) {{ {nodes} }}"), inputs, targets=["cpu"]
    )


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("ending", ["Identity", "Softmax"])
def test_computed_pieces_of_unknown_size(eyrie, axis, ending):
    shapes = ["n, w", "m, w"] if axis == 0 else ["h, n", "h, m"]
    model = onnx_text(f"""g (float[{shapes[0]}] a, float[{shapes[1]}] b) => (float[?, ?] y) {{
        c = Tanh(a)  d = Neg(b)  e = Sigmoid(a)  all = Concat<axis = {axis}>(c, d, e, b, b)
        y = {ending}(all) }}""")
    lengths = [(37, 5), (0, 9), (8, 0), (1, 1)]
    calls = [[floats(*np.roll((size, 21), axis)) for size in pair] for pair in lengths]
    check(eyrie, model, *calls, targets=["cpu"])


def test_a_concatenation_of_ragged_parts_is_cut_into_pieces(eyrie):
    parts = [Given(floats(3, 40, width), 0) for width in (1, 17, 8, 30)]
    model, inputs = one_node("Concat", *parts, axis=2)
    check(eyrie, model, inputs, tolerance=0, targets=["cpu"])


def test_group_normalisation_and_upsampling_keep_a_convolution_s_layout(eyrie):
    graph = """g (float[2, 5, 6, 7] x, float[12, 5, 1, 1] w, float[12, 9, 4, 4] u, float[3] gain)
        => (float[2, 9, 12, 14] y) <int64[3] groups = {2, 3, 168}, int64[4] back = {2, 12, 6, 7}> {
        c = Conv(x, w)  r = Reshape(c, groups)  n = InstanceNormalization(r, gain, gain)
        b = Reshape(n, back)  y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(b, u) }"""
    inputs = [floats(2, 5, 6, 7), floats(12, 5, 1, 1), floats(12, 9, 4, 4), floats(3)]
    check(eyrie, onnx_text(graph), inputs, targets=["cpu"])


@pytest.mark.parametrize("target", ["cpu", "vmvx"])
def test_gathering_from_an_empty_table_touches_no_memory(eyrie, target):
    model, _ = one_node("Gather", Given(floats(1, 1 << 22), 0), Given(np.zeros(2, np.int64)))
    module = eyrie.compile(model, f"--target={target}")
    message = eyrie.error("run", f"--module={module}", f"--input=0x{1 << 22}xf32", "--input=2xi64")
    assert "an empty axis cannot be indexed" in message


@pytest.mark.parametrize(("channels", "filters"), [(1, 2), (2, 3)])
def test_groups_with_few_filters_become_depthwise(eyrie, channels, filters):
    model = with_constants(
        """g (float[1, 4, h, w] x) => (float[1, ?, ?, ?] y) { a = Conv(x, first)
        y = Conv <group = 10, pads = [1, 1, 1, 1], strides = [2, 1]> (a, second) }""",
        first=floats(10 * channels, 4, 1, 1),
        second=floats(10 * filters, channels, 3, 3),
    )
    assert f"filter_DxDx{10 * filters}x{9 * channels}" in eyrie("dump", eyrie.compile(model)).stdout
    check(eyrie, model, [floats(1, 4, 1, 1)], [floats(1, 4, 9, 14)], targets=["cpu"])


@pytest.mark.parametrize(
    ("width", "taps", "stride"), [(5, 3, 1), (9, 5, 1), (17, 3, 2), (101, 3, 1), (90, 5, 2)]
)
def test_tiles_of_windows_cover_any_width(eyrie, width, taps, stride):
    """The wider images are large enough to be prefetched, as are the rows of the last product."""
    model = with_constants(
        f"""g (float[1, 4, 40, {width}] x) => (float[1, 20, ?, ?] y) {{ a = Conv(x, first)
        b = Conv <group = 76, pads = {[taps // 2] * 4}, strides = {[stride] * 2}> (a, second)
        c = Relu(b)  y = Conv(c, third) }}""",
        first=floats(76, 4, 1, 1),
        second=floats(76, 1, taps, taps),
        third=floats(20, 76, 1, 1),
    )
    check(eyrie, model, [floats(1, 4, 40, width)], targets=["cpu"])


@pytest.mark.parametrize("sizes", ["6, 11", "h, w"])
@pytest.mark.parametrize(
    "operator",
    [
        "Conv <group = 19, pads = [3, 3, 3, 3]> (a, k)",
        "Conv <group = 19, pads = [9, 0, 8, 4], strides = [3, 1]> (a, k)",
        "Conv <group = 19, pads = [7, 2, 6, 2], dilations = [3, 1]> (a, k)",
        "ConvTranspose <group = 19, pads = [1, 2, 0, 2]> (a, k)",
        "AveragePool <kernel_shape = [5, 3], pads = [4, 1, 2, 1]> (a)",
    ],
)
def test_a_window_leaves_out_the_lines_that_are_padding(eyrie, operator, sizes):
    model = with_constants(
        f"""g (float[2, 12, {sizes}] x) => (float[2, 9, ?, ?] y) {{
        a = Conv <pads = [1, 1, 1, 1]> (x, first)  b = {operator}  y = Conv(b, last) }}""",
        first=floats(19, 12, 3, 3),
        k=floats(19, 1, 5, 4),
        last=floats(9, 19, 1, 1),
    )
    others = [[floats(2, 12, 1, 3)]] if "h" in sizes else []
    check(eyrie, model, [floats(2, 12, 6, 11)], *others, targets=["cpu"])


def test_a_long_epilogue_is_emitted_once_for_all_rows(eyrie):
    model = with_constants(
        "g (float[n, 200] x) => (float[n, 43] y) { p = MatMul(x, w)  y = Erf(p) }",
        w=floats(200, 43) / 10,
    )
    kernel = eyrie.generated_c(model, "--iree-llvmcpu-target-cpu=x86-64-v3").split("ey_kernel_0")[1]
    assert kernel.count("ey_erf_vf32") <= 12
    check(eyrie, model, *([floats(rows, 200)] for rows in [1, 2, 5, 13]), targets=["cpu"])


def test_a_gathered_bias_is_worked_out_while_compiling(eyrie):
    model = with_constants(
        """g (float[n, 64, 64, 8] x) => (float[n, 64, 64, 8] y) {
        g = Gather(table, places)  b = Sigmoid(g)  y = Add(x, b) }""",
        table=floats(99, 8),
        places=np.arange(64 * 64).reshape(64, 64) % 99,
    )
    assert "ey_exp" not in eyrie.generated_c(model).split("ey_kernel_0")[1]
    check(eyrie, model, [floats(2, 64, 64, 8)], targets=["cpu"])


def test_a_lone_filter_runs_along_the_image(eyrie):
    model = with_constants(
        """g (float[1, 4, h, w] x) => (float[1, 1, h, w] y) {
        a = Conv(x, first)  y = Conv <pads = [1, 1, 1, 1]> (a, second) }""",
        first=floats(16, 4, 1, 1),
        second=floats(1, 16, 3, 3),
    )
    assert "Dx16xD" in eyrie("dump", eyrie.compile(model)).stdout
    check(eyrie, model, [floats(1, 4, 1, 1)], [floats(1, 4, 5, 45)], targets=["cpu"])
