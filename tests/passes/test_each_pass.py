"""Each pass on a small model: the IR that it must leave, as --dump-after prints it."""

import re
import textwrap

import numpy as np
import pytest

from support.command import require
from support.models import RUNNING_SUM, onnx_text, with_constants

AVX2 = ["--iree-llvmcpu-target-triple=x86_64-linux-gnu", "--iree-llvmcpu-target-cpu=x86-64-v3"]
GRAPH_ONLY = "--compile-to=flow"
CUDA = ["--target=cuda", GRAPH_ONLY]


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


LINEAR = with_constants(
    "g (float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=counting(64, 64)
)
HALF_MATMUL = onnx_text(
    "g (float16[8,32] x, float16[32,32] w) => (float16[8,32] y) { e = Exp(x)  y = MatMul(e, w) }"
)


def negation(size):
    return onnx_text(f"g (float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}")


@pytest.fixture
def after(eyrie):
    """The IR after a pass, without its comments."""

    def dump(name, model, *flags):
        flags = [f"--dump-after={name}", "--check-passes", *(flags or [*AVX2, GRAPH_ONLY])]
        text = eyrie("compile", eyrie.source(model), "-o", "model.eyr", *flags).stderr
        assert text.startswith(f"// after {name}")
        return re.sub(r" *//.*", "", text).strip()

    return dump


def lines(text):
    return textwrap.dedent(text).strip()


def test_fusion_joins_views_and_elementwise_work(after):
    model = onnx_text(
        "g (float[4,8] x) => (float[8,4] y) { t = Transpose(x)  e = Exp(t)  y = Neg(e) }"
    )
    assert after("fuse", model) == lines("""
        function @main { takes %0 gives %1 }
          %0 = argument f32[4,8]
          %1 = compute f32[8,4] at [i0,i1]
              neg(exp(%0[i1,i0]))""")


def test_fusion_dequantises_an_argument_within_its_matmul(after):
    model = onnx_text("""g (float[4,64] x, int8[64,32] q, float[32] s) => (float[4,32] y) {
        w = DequantizeLinear(q, s)  y = MatMul(x, w) }""")
    assert after("fuse", model).endswith("""%3 = compute f32[4,32] at [i0,i1]
      add over [i2]<[64](mul(%0[i0,i2], mul(f32(%1[i2,i1]), %2[i1])))""")


def test_fusion_keeps_work_that_a_matmul_would_repeat(after):
    model = onnx_text(
        "g (float[4,8] x, float[8,64] w) => (float[4,64] y) { e = Exp(x)  y = MatMul(e, w) }"
    )
    assert after("fuse", model) == lines("""
        function @main { takes %0 %1 gives %3 }
          %0 = argument f32[4,8]
          %1 = argument f32[8,64]
          %2 = compute f32[4,8] at [i0,i1]
              exp(%0[i0,i1])
          %3 = compute f32[4,64] at [i0,i1]
              add over [i2]<[8](mul(%2[i0,i2], %1[i2,i1]))""")


def test_fusion_checks_broadcast_positions_once(eyrie):
    model = onnx_text("""g (float[9,8] x, int64[1,5] i) => (float[9,5] y) <int64[2] s = {9, 5}> {
        e = Expand(i, s)  y = GatherElements<axis = 1>(x, e) }""")
    dump = eyrie("compile", eyrie.source(model), "-o", "model.eyr", "--dump-after=schedule").stderr
    assert "for check_5\n" in dump


def test_layout_puts_a_bias_of_scores_along_their_keys(after):
    model = onnx_text("""
        g (float[2,3,20,8] q, float[2,3,8,24] k, float[7,3] table, int64[20,24] i)
        => (float[2,3,20,24] y) {
            b = Gather(table, i)  t = Transpose<perm = [2, 0, 1]>(b)
            s = MatMul(q, k)  y = Add(s, t) }""")
    assert "compute f32[3,20,24]" in after("layout", model)


def test_layout_joins_the_heads_of_a_short_attention_on_a_gpu(after):
    model = with_constants(
        """g (float[2,3,20,20] p, float[2,3,20,16] v) => (float[2,20,32] y)
           <int64[3] joined = {2, 20, 48}> {
            heads = MatMul(p, v)  t = Transpose<perm = [0, 2, 1, 3]>(heads)
            r = Reshape(t, joined)  y = MatMul(r, w) }""",
        w=counting(48, 32),
    )
    assert "compute f32[2,20,3,16]" in after("layout", model, *CUDA)


def test_layout_puts_channels_last_between_convolutions(after):
    model = with_constants(
        "g (float[1,3,8,8] x) => (float[1,4,8,8] y) { h = Conv(x, v)  y = Conv(h, w) }",
        v=counting(16, 3, 1, 1),
        w=counting(4, 16, 1, 1),
    )
    assert after("layout", model) == lines("""
        function @main { takes %0 gives %5 }
          %0 = argument f32[1,3,8,8]
          %1 = constant f32[16,3,1,1]
          %2 = compute f32[1,8,8,16] at [i0,i1,i2,i3]
              add over [i4]<[3](mul(%0[0,i4,i1,i2], %1[i3,i4,0,0]))
          %3 = constant f32[4,16,1,1]
          %4 = compute f32[1,8,8,4] at [i0,i1,i2,i3]
              add over [i4]<[16](mul(%2[0,i1,i2,i4], %3[i3,i4,0,0]))
          %5 = compute f32[1,4,8,8] at [i0,i1,i2,i3]
              %4[0,i2,i3,i1]""")


def test_a_small_read_of_an_overwritten_tensor_is_isolated(after):
    model = with_constants(
        """g (float[4096,8] x, int64[1,1] at) => (float[4096,8] y) {
        v = Exp(x)  first = Gather(v, zero)  row = Tanh(first)  y = ScatterND(v, at, row) }""",
        zero=[0],
    )
    assert re.search(r"%\d+\[0,i1\]\n  %\d+ = barrier f32\[1,8\]", after("isolate-reads", model))


def test_widening_rounds_only_the_result(after):
    model = onnx_text("g (float16[8] x) => (float16[8] y) { s = Mul(x, x)  y = Sqrt(s) }")
    assert after("widen-halves", model) == lines("""
        function @main { takes %0 gives %3 }
          %0 = argument f16[8]
          %1 = compute f32[8] at [i0]
              mul(f32(%0[i0]), f32(%0[i0]))
          %2 = compute f32[8] at [i0]
              sqrt(%1[i0])
          %3 = compute f16[8] at [i0]
              f16(%2[i0])""")


def test_widening_for_a_gpu_still_rounds_a_matmuls_operands(after):
    assert "mul(f32(f16(%2[i0,i2])), f32(%1[i2,i1]))" in after("widen-halves", HALF_MATMUL, *CUDA)


def test_narrowing_stores_a_matmuls_operand_as_f16(after):
    assert after("narrow-halves", HALF_MATMUL, *CUDA) == lines("""
        function @main { takes %0 %1 gives %3 }
          %0 = argument f16[8,32]
          %1 = argument f16[32,32]
          %2 = compute f16[8,32] at [i0,i1]
              f16(exp(f32(%0[i0,i1])))
          %3 = compute f16[8,32] at [i0,i1]
              f16(add over [i2]<[32](mul(f32(%2[i0,i2]), f32(%1[i2,i1]))))""")


def test_a_long_reduction_is_split_into_chunks(after):
    model = onnx_text("g (float[1048576] x) => (float[1] y) { y = ReduceMax(x) }")
    assert after("split-reductions", model, *CUDA) == lines("""
        function @main { takes %0 gives %2 }
          %0 = argument f32[1048576]
          %1 = compute f32[128] at [i0]
              max over [i1]<[8192](%0[i1 + 8192*i0])
          %2 = compute f32[1] at [i0]
              max over [i1]<[128](%1[i1])""")


def test_a_cheap_node_with_two_readers_is_recomputed(after):
    model = onnx_text("""g (float[2,99999] x, float[2,1] mean)
        => (float[2,99999] y, float[2,99999] z) {
        centred = Sub(x, mean)  y = Exp(centred)  z = Sin(centred) }""")
    assert re.findall(r"(\w+)\(sub\(", after("recompute", model, *CUDA)) == ["exp", "sin"]


@pytest.mark.parametrize(("precision", "moves"), [("f16", True), ("f32", False)])
def test_a_factor_leaves_an_operand_that_would_be_rounded(after, precision, moves):
    model = onnx_text("""g (float16[64,64] x, float[64,64] k) => (float[64,64] y)
        <float c = {0.3}> {
        wide = Cast<to = 1>(x)  q = Mul(wide, c)  y = MatMul(q, k) }""")
    text = after("move-scales", model, *CUDA, f"--precision={precision}")
    assert text.endswith("0.3)") == moves


@pytest.mark.parametrize(("precision", "roundings"), [("tf32", 2), ("f32", 0)])
def test_weights_and_what_they_multiply_are_rounded_for_tf32(after, precision, roundings):
    model = onnx_text("""g (float[4,2] x) => (float[4,2] y) <float[2,2] w = {1, 2, 3, 4}> {
        a = Exp(x)  y = MatMul(a, w) }""")
    text = after("round-to-tf32", model, *CUDA, f"--precision={precision}")
    assert text.count("select(") == roundings


def test_a_flattened_image_follows_weights_that_come_at_run_time(after):
    model = onnx_text(f"""g (float[1,16,6,6] x, float[64,576] w) => (float[1,64] y)
        <float[16,16,3,3] k = {{{", ".join(map(str, range(2304)))}}}> {{
            image = Conv<pads = [1, 1, 1, 1]>(x, k)  flat = Flatten(image)
            y = Gemm<transB = 1>(flat, w)
        }}""")
    assert re.search(r"<\[576\]\(mul\(%\d+\[i2\], %1\[i1,i2\]\)\)", after("layout", model))


def test_a_long_scan_goes_through_the_totals_of_its_chunks(after):
    model = onnx_text("g (float[65536] x) => (float[65536] y) <int64 a = {0}> { y = CumSum(x, a) }")
    text = after("spread-scans", model, *CUDA)
    assert sorted(re.findall(r"= state (\S+)", text)) == ["f32[32]", "f32[32]", "f32[65536]"]


SORT = onnx_text("""g (float[7000] x) => (float[7000] y, int64[7000] order)
    <int64[1] k = {7000}> { y, order = TopK(x, k) }""")


def test_a_long_sort_becomes_a_sort_of_four_tiles_and_two_merges(after):
    text = after("spread-composites", SORT, *CUDA)
    assert text.count("= update") == 1 + 2
    assert "while" not in text


def test_a_cpu_keeps_the_value_of_a_composite(after):
    assert "composite" in after("import", SORT)
    text = after("decompose", SORT)
    assert "composite" not in text
    assert "while" in text


def test_a_sort_makes_its_keys_as_it_loads_them(after):
    assert "compute i32[1,7000]" in after("spread-scatters", SORT, *CUDA)
    assert "compute i32[1,7000]" not in after("fuse-sources", SORT, *CUDA)


def test_a_long_scatter_sorts_its_steps(after):
    model = onnx_text("""g (float[9] x, int64[256] places, float[256] terms) => (float[9] y)
        { y = ScatterElements<reduction = "add">(x, places, terms) }""")
    assert after("spread-scatters", model, *CUDA).count("= update") == 1 + 1


def test_precision_rounds_the_operands_and_not_the_sum(after):
    assert after("precision", LINEAR, *CUDA, "--precision=f16").endswith(
        "%2 = compute f32[2,64] at [i0,i1]\n"
        "      add over [i2]<[64](mul(f32(f16(%0[i0,i2])), f32(f16(%1[i2,i1]))))"
    )


def test_quantised_weights_are_dequantised_inside_the_sum(after):
    text = after("quantise-weights", LINEAR, GRAPH_ONLY, "--quantize-weights=int4")
    assert "%1 = constant ui4[2,64,32]\n  %2 = constant ui8[2,64,1]\n  %3 = constant f16" in text
    assert (
        "sub(f32(%1[div(i2, 32),i1,mod(i2, 32)]), mul(f32(%2[div(i2, 32),i1,0]), 0.0625))" in text
    )


def test_block_matmul_rounds_blocks_of_activations_to_bytes(after):
    flags = [GRAPH_ONLY, "--quantize-weights=int4", "--quantize-activations"]
    text = after("block-matmul", LINEAR, *flags)
    assert "i8(round_even(mul(%0[i0,32*i1 + i2 + 2*i3], div(1, %2[i0,i1]))))" in text
    assert "add over [i3]<[4](dot8(" in text


def test_int8_operands_become_16_bit_without_vnni(after):
    model = with_constants(
        "g (uint8[8,32] x) => (int32[8,16] y) { y = MatMulInteger(x, w) }",
        w=counting(32, 16, dtype=np.int8),
    )
    assert after("int8-contraction", model) == lines("""
        function @main { takes %0 gives %3 }
          %0 = argument ui8[8,32]
          %1 = compute i16[8,32] at [i0,i1]
              i16(%0[i0,i1])
          %2 = constant i8[32,16]
          %3 = compute i32[8,16] at [i0,i1]
              add over [i2]<[32](mul(i32(%1[i0,i2]), i32(%2[i2,i1])))""")


def test_requantising_clamps_and_then_rounds_by_adding(after):
    model = with_constants(
        """g (float[8,32] x) => (int32[8,16] y) {
            q = QuantizeLinear(x, s, z)  y = MatMulInteger(q, w, z) }""",
        s=np.float32(3),
        z=np.uint8(5),
        w=counting(32, 16, dtype=np.int8),
    )
    text = after("requantise", model)
    assert "round_even" not in text
    assert "i16(bitcast(add(select(lt(select(lt(-5, div(%0[i0,i1], 3))" in text


def test_bf16_operands_are_rounded_and_then_multiplied_in_pairs(after):
    flags = [*AVX2, GRAPH_ONLY, "--precision=bf16"]
    rounded = after("round-to-bf16", LINEAR, *flags)
    assert "add over [i2]<[64](mul(f32(%1[i0,i2]), f32(bf16(%2[i2,i1]))))" in rounded
    paired = after("word-products", LINEAR, *flags)
    assert "%2 = barrier i32[2,32] of %1" in paired
    assert "add over [i2]<[32](dot2_bf16(%2[i0,i2], " in paired


def test_winograd_takes_floats_only_when_asked(after):
    model = with_constants(
        "g (float[1,64,30,30] x) => (float[1,64,28,28] y) { y = Conv(x, w) }",
        w=counting(64, 64, 3, 3),
    )
    assert after("winograd", model) == after("layout", model)
    text = after("winograd", model, *AVX2, GRAPH_ONLY, "--direct-products=false")
    assert "add over [i6]<[64](mul(%2[0,i1,i2,i3,i4,i6], %7[i3,i4,i6,i5]))" in text


def test_a_matmuls_lhs_is_converted_and_transposed_once(after):
    model = onnx_text(
        """g (float16[16,8] x, float16[16,32] w) => (float16[8,32] y) {
            y = Gemm<transA = 1>(x, w) }"""
    )
    assert after("prepare-operands", model) == lines("""
        function @main { takes %0 %1 gives %3 }
          %0 = argument f16[16,8]
          %1 = argument f16[16,32]
          %2 = compute f32[8,16] at [i0,i1]
              f32(%0[i1,i0])
          %3 = compute f16[8,32] at [i0,i1]
              f16(add over [i2]<[16](mul(%2[i0,i2], f32(%1[i2,i1]))))""")


def test_few_filters_run_along_the_image(after):
    model = with_constants(
        "g (float[1,64,9,40] x) => (float[1,3,7,38] y) { y = Conv(x, w) }", w=counting(3, 64, 3, 3)
    )
    assert "compute f32[1,7,3,38]" in after("few-filters", model)


def test_a_deep_product_is_summed_in_chunks(after):
    model = onnx_text("g (float[8,4096] x, float[4096,9] w) => (float[8,9] y) { y = MatMul(x, w) }")
    assert after("split-k", model).endswith(
        "add over [i3]<[512](mul(%0[i1,512*i0 + i3], %1[512*i0 + i3,i2]))\n"
        "  %3 = barrier f32[8,8,9] of %2\n"
        "  %4 = compute f32[8,9] at [i0,i1]\n"
        "      add over [i2]<[8](%3[i2,i0,i1])"
    )


def test_a_long_row_is_searched_in_one_chunk(after):
    model = onnx_text("g (float[8192] x) => (int64[1] y) { y = ArgMax(x) }")
    text = after("chunk-extremes", model)
    assert "compute f32[8] at [i0]\n      max over [i1]<[1024]" in text
    assert "min over [i1]<[1024]" in text


def test_a_scan_reads_an_argument_where_it_is(after):
    model = with_constants("g (float[n,9] x) => (float[n,9] y) { y = CumSum(x, a) }", a=np.int64(0))
    assert re.search(r"add\(%\d\[i1,i0\], %0\[i1 \+ 1,i0\]\)", after("scan-sources", model))


def test_state_writes_only_the_new_rows(after):
    text = after("state", RUNNING_SUM, GRAPH_ONLY, "--state=past=present")
    cache = re.search(r"(%\d+) = state ", text)[1]
    assert f"update at [i0,i1,i2]\n      {cache}[i0,p + i1,i2](%0[i0,i1,i2])" in text
    names = re.findall(r"function @(\w+)", text)
    assert names == ["main", "__reset_state", "reset", "rewind", "length"]


def test_an_entry_benchmark_works_on_globals(after):
    flags = [GRAPH_ONLY, "--iree-flow-export-benchmark-funcs"]
    assert after("entry-benchmarks", negation(2), *flags) == lines("""
        function @main_benchmark { does %0 %2 }
          %0 = global_load f32[2]
          %1 = compute f32[2] at [i0]
              neg(%0[i0])
          %2 = global_store of %1
        function @__zero_benchmark_inputs { does %4 }
          %3 = compute f32[2] at [i0]
              0
          %4 = global_store of %3""")


def test_parameters_get_a_preparer(after):
    text = after("parameters", LINEAR, GRAPH_ONLY, "--externalize-params")
    assert "%1 = parameter f32[64,64]" in text
    assert text.endswith("function @__prepare_parameters { }")


def test_a_cpu_schedule_takes_whole_vectors(after):
    assert after("schedule", negation(16), *AVX2) == lines("""
        workgroups 1
        binding #0 is f32[16]
        binding #1 is f32[16]
          f32 *v0 = binding #0;
          f32x8 v3 = load v0, 0, _, 1;
          f32x8 v4 = neg v3;
          f32 *v5 = binding #1;
          store v5, 0, _, 1, v4;
          f32x8 v8 = load v0, 8, _, 1;
          f32x8 v9 = neg v8;
          store v5, 8, _, 1, v9;""")


@pytest.fixture
def for_vulkan(after):
    require("glslangValidator")
    return lambda name, model: after(name, model, "--target=vulkan")


def test_pruning_leaves_no_unused_value(for_vulkan):
    def unused(text):
        names = re.findall(r"\bv\d+\b", text)
        return [name for name in names if names.count(name) == 1]

    model = onnx_text(
        "g (float[128,384] x, float[384,384] w) => (float[128,384] y) { y = MatMul(x, w) }"
    )
    assert unused(for_vulkan("schedule", model))
    assert not unused(for_vulkan("prune", model))


def test_a_gelu_needs_no_division_and_no_erf(for_vulkan):
    model = onnx_text("""g (float[256] x) => (float[256] y)
        <float root = {1.4142}, float one = {1}> {
        a = Div(x, root)  b = Erf(a)  y = Add(b, one) }""")
    assert "fast_exp2" in for_vulkan("shorten-activations", model)
    assert not re.search("div|erf", for_vulkan("prune", model))


def test_an_index_is_narrowed_only_where_it_must_fit(for_vulkan):
    text = for_vulkan("narrow-indices", negation("n"))
    assert "i32 v0 = thread;\n  i64 v1 = workgroup;" in text
    assert re.search(r"i64 (v\d+) = cast v0;\n  i64 v\d+ = add v4, \1;", text)


def test_an_access_is_lowered_to_bytes(for_vulkan):
    assert lines("""
        f32 *v2 = binding #0;
          i64 v7 = cast v0;
          i64 v9 = mul v7, 4;
          f32 v3 = load v2, v9;""") in for_vulkan("lower-accesses", negation(256))


def test_an_unknown_pass_is_refused_with_the_choices(eyrie):
    message = eyrie.error("compile", eyrie.source(LINEAR), "-o", "m.eyr", "--dump-after=fusion")
    assert "'fusion'" in message and " fuse layout " in message


def test_passes_can_be_timed(eyrie):
    process = eyrie(
        "compile", eyrie.source(LINEAR), "-o", "m.eyr", "--target=vmvx", "--time-passes"
    )
    assert re.search(r"\d ms  state\n.*\d ms  fuse, for vmvx\n", process.stderr, re.DOTALL)
