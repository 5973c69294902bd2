"""Products whose operands are converted, transposed or summed in chunks before they are tiled."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from support import attention
from support.cpus import level_flag
from support.models import onnx_text, with_constants
from support.onnx_checks import Given, check, floats, integers, one_node, whole_numbers
from support.reference import assert_close, run_onnxruntime

for_each_level = pytest.mark.parametrize("level", ["host", "generic"])


def graph_of(eyrie, model, *flags):
    return eyrie("compile", eyrie.source(model), "--compile-to=flow", *flags).stdout


@for_each_level
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_matmul_of_halves_is_exact_at_every_edge(eyrie, level, half, is_constant):
    weights = whole_numbers(37, 51, dtype=half)
    to = helper.np_dtype_to_tensor_dtype(weights.dtype)
    operand = "w" if is_constant else "v"
    model = with_constants(
        f"""g (float[n, 37] x, float[37, 51] u) => (float[n, 51] y) {{
            h = Cast<to = {to}>(x)  v = Cast<to = {to}>(u)
            p = MatMul(h, {operand})  y = Cast<to = 1>(p) }}""",
        w=weights,
    )
    module = eyrie.compile(model, level_flag(level))
    for rows in (0, 1, 2, 5, 6, 7, 13, 270):
        x, wide = whole_numbers(rows, 37), weights.astype(np.float32)
        np.testing.assert_array_equal(eyrie.run(module, [x, wide])[0], x @ wide)


def test_heavy_f16_weights_keep_their_special_values(eyrie):
    weights = whole_numbers(900, 410, dtype=np.float16)
    weights[:, :3] = 0
    weights[5, :3] = np.inf, np.nan, 2.0**-24
    x = np.ones((1, 900), np.float16)
    module = eyrie.compile(one_node("MatMul", Given(x, 0), weights)[0])
    for rows in (1, 3, 265):
        x = np.abs(whole_numbers(rows, 900, dtype=np.float16)) + np.float16(1)
        expected = (x.astype(np.float64) @ weights.astype(np.float64)).astype(np.float16)
        np.testing.assert_array_equal(eyrie.run(module, [x])[0], expected)


@pytest.mark.sampled(4, "generic")
@for_each_level
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_convolution_of_channels_first_data(eyrie, level, dtype, is_constant):
    weights = whole_numbers(21, 43, 3, 2, dtype=dtype)
    x = Given(whole_numbers(1, 43, 4, 4, dtype=dtype), 0, 2, 3)
    operands = x, weights if is_constant else Given(weights)
    model, _ = one_node("Conv", *operands, pads=[1, 0, 2, 1], strides=[1, 2])
    assert "%0[i0,i3,i1,i2]" in graph_of(eyrie, model)
    module = eyrie.compile(model, level_flag(level))
    for batch, *size in ((1, 1, 1), (2, 5, 8), (1, 19, 13)):
        inputs = [whole_numbers(batch, 43, *size, dtype=dtype), *[weights] * (not is_constant)]
        assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 0)


@pytest.mark.parametrize(("filters", "groups"), [(1, 1), (3, 1), (17, 1), (3, 2), (16, 3)])
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_transposed_convolution_with_few_filters(eyrie, filters, groups, is_constant):
    weights = whole_numbers(18, filters, 4, 3)
    operands = Given(whole_numbers(2, 18, 7, 9)), weights if is_constant else Given(weights)
    model, inputs = one_node("ConvTranspose", *operands, strides=[2, 2], pads=[1] * 4, group=groups)
    assert_close(eyrie.run(eyrie.compile(model), inputs)[0], run_onnxruntime(model, inputs)[0], 0)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "transposes"),
    [
        (37, 19, 43, (1, 0)),
        (1, 1024, 300, (0, 0)),
        (1, 1039, 301, (0, 0)),
        (3, 999, 257, (1, 0)),
        (9, 1100, 270, (0, 0)),
        (300, 1001, 1, (1, 0)),
        (7, 4096, 9, (0, 1)),
        (13, 5121, 35, (1, 0)),
        (33, 4607, 17, (1, 1)),
    ],
)
def test_run_time_operands_in_any_order_and_of_any_depth(eyrie, rows, depth, columns, transposes):
    x, y, bias = whole_numbers(rows, depth), whole_numbers(depth, columns), whole_numbers(columns)
    operands = [
        Given(z.T.copy() if flag else z) for z, flag in zip((x, y), transposes, strict=True)
    ]
    model, inputs = one_node("Gemm", *operands, bias, transA=transposes[0], transB=transposes[1])
    np.testing.assert_array_equal(eyrie.run(eyrie.compile(model), inputs)[0], x @ y + bias)


@for_each_level
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("transposes", [0, 1])
def test_an_f64_matmul_keeps_its_precision_at_every_edge(eyrie, level, is_constant, transposes):
    weights = integers(-(2**20), 2**20, 37, 51).astype(np.float64)
    stored = weights.T.copy() if transposes else weights
    operands = Given(np.ones((1, 37)), 0), stored if is_constant else Given(stored)
    model, inputs = one_node("Gemm", *operands, transB=transposes)
    module = eyrie.compile(model, level_flag(level))
    for rows in (0, 1, 2, 5, 6, 7, 13, 270):
        x = integers(-(2**20), 2**20, rows, 37).astype(np.float64)
        np.testing.assert_array_equal(eyrie.run(module, [x, *inputs[1:]])[0], x @ weights)


@pytest.mark.parametrize("columns", [3, 8, 21])
def test_an_f64_vector_times_a_matrix(eyrie, columns):
    x, y = whole_numbers(9, dtype=np.float64), whole_numbers(9, columns, dtype=np.float64)
    model, inputs = one_node("MatMul", Given(x), Given(y))
    np.testing.assert_array_equal(eyrie.run(eyrie.compile(model), inputs)[0], x @ y)


def test_a_sum_in_chunks_is_the_same_at_any_number_of_workers(eyrie):
    model, inputs = one_node("MatMul", Given(floats(2, 9, 5000)), Given(floats(2, 5000, 20)))
    assert "<[512]" in graph_of(eyrie, model)
    module = eyrie.compile(model)
    results = [eyrie.run(module, inputs, f"--task_topology_group_count={n}")[0] for n in (1, 2, 5)]
    assert len({result.tobytes() for result in results}) == 1
    assert_close(results[0], inputs[0] @ inputs[1], 1e-5)


def test_integer_products_read_joined_heads_in_words(eyrie):
    weights = integers(-128, 128, 24, 19, dtype=np.int8)
    model = with_constants(
        """g (uint8[3, n, 8] x) => (int32[n, 19] y) <int64[2] flat = {-1, 24}> {
            t = Transpose<perm = [1, 0, 2]>(x)  r = Reshape(t, flat)
            y = MatMulInteger(r, w, z) }""",
        w=weights,
        z=np.uint8(9),
    )
    assert "dot" in graph_of(eyrie, model)
    module = eyrie.compile(model)
    for rows in (1, 7):
        x = integers(0, 256, 3, rows, 8, dtype=np.uint8)
        joined = x.transpose(1, 0, 2).reshape(rows, 24).astype(np.int32)
        np.testing.assert_array_equal(eyrie.run(module, [x])[0], (joined - 9) @ weights)


@for_each_level
@pytest.mark.parametrize("dynamic_axes", [(), (0, 1)])
@pytest.mark.parametrize("depth", [65, 80, 97])
def test_a_run_time_rhs_is_packed_in_runs_of_rows(eyrie, level, dynamic_axes, depth):
    x, y = whole_numbers(13, depth), whole_numbers(depth, 75)
    model, inputs = one_node("MatMul", Given(x, *dynamic_axes), Given(y, *dynamic_axes))
    module = eyrie.compile(model, level_flag(level))
    np.testing.assert_array_equal(eyrie.run(module, inputs)[0], x @ y)


@for_each_level
@pytest.mark.parametrize("depth", [1, 2, 37, 96])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_run_time_bytes_are_multiplied_exactly(eyrie, level, depth, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    y, zeros = integers(low, high, depth, 51, dtype=dtype), integers(low, high, 51, dtype=dtype)
    operands = Given(np.ones((1, depth), np.uint8), 0), Given(y), Given(np.uint8(0)), Given(zeros)
    model, _ = one_node("MatMulInteger", *operands)
    assert depth == 1 or "dot2(" in graph_of(eyrie, model)
    module = eyrie.compile(model, level_flag(level))
    for rows, zero in ((1, 0), (7, 255), (20, 3)):
        x = integers(0, 256, rows, depth, dtype=np.uint8)
        expected = (x.astype(np.int32) - zero) @ (y.astype(np.int32) - zeros)
        np.testing.assert_array_equal(eyrie.run(module, [x, y, np.uint8(zero), zeros])[0], expected)


def test_a_padded_depthwise_filter_of_halves(eyrie):
    x, weights = (
        whole_numbers(*shape, dtype=np.float16) for shape in ((2, 5, 9, 19), (5, 1, 3, 3))
    )
    model, inputs = one_node("Conv", Given(x), weights, pads=[1, 2, 0, 1], group=5)
    assert_close(eyrie.run(eyrie.compile(model), inputs)[0], run_onnxruntime(model, inputs)[0], 0)


def test_a_normalisation_over_any_length_of_time_is_not_one_row(eyrie):
    model = with_constants(
        """g (float[1, 1, n] x) => (float[1, 70, ?] y) {
            c = Conv<strides = [5]>(x, w)  y = InstanceNormalization(c, scale, bias) }""",
        w=floats(70, 1, 10),
        scale=floats(70),
        bias=floats(70, seed=1),
    )
    module = eyrie.compile(model)
    assert "rows_Dx70" not in eyrie("dump", module).stdout
    for length in (30, 3001):
        inputs = [floats(1, 1, length)]
        assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 1e-5)


@for_each_level
@pytest.mark.parametrize("is_static", [False, True])
def test_attention_packs_once_for_runs_and_blocks_of_any_length(eyrie, level, is_static):
    sizes = [(2, 1), (23, 17), (24, 16), (25, 65), (73, 3), (97, 81), (401, 530)]
    lengths = {"queries": 97, "keys": 81} if is_static else {}
    model = attention.model_of("eager", depth=20, width=19, **lengths)
    module = eyrie.compile(model, level_flag(level))
    for queries, keys in [(97, 81)] if is_static else sizes:
        inputs = attention.inputs_of(queries, keys, depth=20, width=19)
        inputs[3][..., 0] = 0
        assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 1e-5)


@for_each_level
@pytest.mark.parametrize("transposes", [(0, 0), (0, 1), (1, 0)])
def test_a_matmul_of_dynamic_sizes_may_have_one_row_or_one_column(eyrie, level, transposes):
    operands = [Given(np.ones((4, 4), np.float32), 0, 1)] * 2
    model, _ = one_node("Gemm", *operands, transA=transposes[0], transB=transposes[1])
    module = eyrie.compile(model, level_flag(level))
    for rows, depth, columns in ((1, 300, 1), (1, 41, 1030), (1030, 41, 1), (0, 5, 1), (2, 7, 2)):
        x, y = whole_numbers(rows, depth), whole_numbers(depth, columns)
        inputs = [z.T.copy() if flag else z for z, flag in zip((x, y), transposes, strict=True)]
        np.testing.assert_array_equal(eyrie.run(module, inputs)[0], x @ y)


@for_each_level
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_row_times_a_matrix_of_dynamic_sizes(eyrie, level, dtype):
    name = "float" if dtype == np.float32 else "double"
    model = with_constants(
        f"""g ({name}[b, m, k] x, {name}[b, k, n] y, {name}[n] bias) => ({name}[b, m, n] z) {{
            p = MatMul(x, y)  z = Add(p, bias) }}"""
    )
    module = eyrie.compile(model, level_flag(level))
    sizes = [(1, 0, 5), (1, 7, 1), (1, 8, 1024), (1, 17, 2081), (1, 3, 0), (0, 9, 9), (2, 9, 1025)]
    for rows, depth, columns in sizes:
        shapes = (3, rows, depth), (3, depth, columns), (columns,)
        x, y, bias = (whole_numbers(*shape, dtype=dtype) for shape in shapes)
        np.testing.assert_array_equal(eyrie.run(module, [x, y, bias])[0], x @ y + bias)


@for_each_level
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 1, 203), (19, 1, 10), {"strides": [5]}),
        ((1, 3, 9, 37), (7, 3, 3, 3), {"strides": [2, 2], "pads": [1, 2, 0, 1]}),
        ((1, 6, 5, 31), (10, 6, 2, 3), {"pads": [1] * 4, "dilations": [1, 2]}),
    ],
)
@pytest.mark.parametrize("dynamic_axes", [(), (0, 2)])
def test_a_shallow_convolution_writes_its_result_in_place(
    eyrie, level, image, filters, options, dynamic_axes
):
    x, weights = Given(whole_numbers(*image), *dynamic_axes), whole_numbers(*filters)
    model, inputs = one_node("Conv", x, weights, whole_numbers(filters[0]), **options)
    module = eyrie.compile(model, level_flag(level))
    assert "add over" in graph_of(eyrie, model).strip().splitlines()[-1]
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 0)


@pytest.mark.parametrize(
    "equation",
    ["ij,jk,k->i", "i,jk,ij,k->", "ij,jk,kk,kl->li", "ij,jk,ki,ij,jk,ki,i,j,kl,l->ki"],
)
def test_an_einsum_never_forms_its_largest_product(eyrie, equation):
    sizes = {"i": 31, "j": 5, "k": 29, "l": 2}
    terms, result = equation.split("->")
    arrays = [
        whole_numbers(*(sizes[label] for label in term), seed=seed)
        for seed, term in enumerate(terms.split(","))
    ]
    model, inputs = one_node("Einsum", *map(Given, arrays), equation=equation)
    if result != "ki":
        assert "compute f32[31,29]" not in graph_of(eyrie, model)
    expected = np.einsum(equation, *arrays, optimize=True)
    np.testing.assert_array_equal(eyrie.run(eyrie.compile(model), inputs)[0], expected)


@for_each_level
@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((6, 1, 5, 6), {"group": 6, "pads": [2, 3, 0, 2]}),
        ((9, 2, 3, 3), {"group": 3, "pads": [1, 4, 1, 0], "dilations": [1, 2]}),
        ((16, 3, 7, 13), {"group": 2, "pads": [3, 6, 3, 6], "strides": [2, 3]}),
    ],
)
@pytest.mark.parametrize("dynamic_axes", [(), (0, 2, 3)])
def test_a_grouped_convolution_reads_a_padded_copy(eyrie, level, filters, options, dynamic_axes):
    x = Given(whole_numbers(2, 6, 11, 21), *dynamic_axes)
    model, inputs = one_node("Conv", x, whole_numbers(*filters), **options)
    sums = [line for line in graph_of(eyrie, model).splitlines() if "add over" in line]
    assert len(sums) == 1 and " if " not in sums[0]
    module = eyrie.compile(model, level_flag(level))
    for shape in [(2, 6, 11, 21), *[(1, 6, 3, 1), (1, 6, 4, 40)] * bool(dynamic_axes)]:
        inputs = [whole_numbers(*shape)]
        assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 0)


@pytest.mark.parametrize(("filters", "window"), [(9, [2, 2]), (16, [3, 1]), (3, [2, 4])])
@pytest.mark.parametrize("dynamic_axes", [(), (0, 2, 3)])
def test_a_transposed_convolution_whose_windows_do_not_overlap(
    eyrie, filters, window, dynamic_axes
):
    x, weights = whole_numbers(2, 18, 7, 9), whole_numbers(18, filters, *window)
    operands = Given(x, *dynamic_axes), weights, whole_numbers(filters)
    model, inputs = one_node("ConvTranspose", *operands, strides=window)
    assert_close(eyrie.run(eyrie.compile(model), inputs)[0], run_onnxruntime(model, inputs)[0], 0)


def test_one_filter_over_many_long_channels_is_summed_in_chunks(eyrie):
    model, inputs = one_node("Conv", Given(floats(1, 27, 10_001)), floats(1, 27, 5), pads=[2, 2])
    assert "3x10001" in eyrie("dump", eyrie.compile(model)).stdout
    check(eyrie, model, inputs, targets=["cpu"])


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [("ik,kj->ij", (131, 90), (90, 101)), ("bki,jbk->jbi", (3, 70, 77), (75, 3, 70))],
)
def test_a_large_product_of_constants_is_folded_exactly(eyrie, equation, left, right):
    a, b = whole_numbers(*left), whole_numbers(*right, seed=1)
    product = np.einsum(equation, a, b)
    bias, x = whole_numbers(product.shape[-1], seed=2), whole_numbers(*product.shape, seed=3)
    shape = ", ".join(map(str, product.shape))
    model = with_constants(
        f"""g (float[{shape}] x) => (float[{shape}] y) {{
            p = Einsum<equation = "{equation}">(a, b)  s = Add(p, bias)  y = Mul(x, s) }}""",
        a=a,
        b=b,
        bias=bias,
    )
    np.testing.assert_array_equal(eyrie.run(eyrie.compile(model), [x])[0], x * (product + bias))


def test_scores_gather_their_relative_positions_in_a_stage_of_their_own(eyrie):
    model = with_constants("""
        g (float[3, n, 8] q, float[3, 8, n] k, float[3, n, 5] table, int64[3, n, n] places)
        => (float[3, n, n] y) {
            s = MatMul(q, k)  g = GatherElements<axis = 2>(table, places)  y = Add(s, g) }""")
    assert graph_of(eyrie, model).count("compute f32[3,n,n]") == 2
    inputs = [whole_numbers(*shape) for shape in [(3, 19, 8), (3, 8, 19), (3, 19, 5)]]
    check(eyrie, model, [*inputs, integers(-5, 5, 3, 19, 19)], targets=["cpu"])


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMax"])
def test_columns_of_unknown_depth_are_reduced_in_chunks(eyrie, operator):
    model, _ = one_node(operator, Given(floats(1, 1), 0, 1), [0])
    calls = [[floats(*shape)] for shape in [(1, 5), (7, 300), (8, 33), (531, 70)]]
    check(eyrie, model, *calls, targets=["cpu"])


def test_a_gram_matrix_may_be_of_any_depth(eyrie):
    model = onnx_text("""g (float[b, 20, n] x) => (float[b, 20, 20] y) {
        t = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(x, t) }""")
    calls = [[floats(2, 20, depth)] for depth in (0, 1, 511, 512, 2100)]
    check(eyrie, model, *calls, targets=["cpu"])


def test_a_recurrence_packs_its_weights_for_an_input_of_unknown_width(eyrie):
    weights = floats(2, 32, 12), floats(2, 32, 8)
    model, inputs = one_node(
        "LSTM", Given(floats(5, 3, 12), 0, 1, 2), *weights, hidden_size=8, direction="bidirectional"
    )
    assert "EY_EXCHANGE(v" not in eyrie.generated_c(model)  # as a transpose at run time has
    check(eyrie, model, inputs)
