"""On a GPU, attention is one kernel that never stores its scores."""

import re

import numpy as np
import pytest

from support import attention, gpu
from support.attention import HALF_TOLERANCE
from support.command import require
from support.jax_programs import jax
from support.models import with_constants
from support.reference import assert_close, run_onnxruntime

HOPPER = ["--target=cuda", "--iree-cuda-target=sm_90"]
CONFIGURATIONS = {
    "vulkan": (["--target=vulkan"], 1e-5),
    "cuda": (["--target=cuda"], 1e-5),
    "cuda-f16": (["--target=cuda", "--precision=f16"], HALF_TOLERANCE),
    "cuda-hopper-f16": ([*HOPPER, "--precision=f16"], HALF_TOLERANCE),
    "cuda-hopper-tf32": ([*HOPPER, "--precision=tf32"], 2 * HALF_TOLERANCE),
}


@pytest.fixture(params=CONFIGURATIONS)
def check(eyrie, request):
    """Compiles a model to one kernel, and compares its results with those that are given."""
    flags, tolerance = CONFIGURATIONS[request.param]
    device = request.param.split("-")[0]
    if device == "cuda":
        gpu.require_target()
    else:
        require("glslangValidator")

    def compile_and_check(model, *calls):
        module = eyrie.compile(model, *flags)
        assert set(kernels_with_loops(eyrie, module)) == {"attention"}
        for inputs, expected in calls:
            assert_close(eyrie.run(module, inputs, f"--device={device}")[0], expected, tolerance)

    return compile_and_check


def kernels_with_loops(eyrie, module):
    names = re.findall(r"\d+ x ([a-z]+)", eyrie("dump", module).stdout)
    return [name for name in names if name != "elementwise"]


def call_of(model, *sizes):
    inputs = attention.inputs_of(*sizes)
    return inputs, run_onnxruntime(model, inputs)[0]


@pytest.mark.sampled(4, "vulkan")
@pytest.mark.parametrize("spelling", attention.SPELLINGS)
def test_each_spelling_at_any_length(check, spelling):
    model = attention.model_of(spelling)
    check(model, *(call_of(model, *sizes) for sizes in ((1, 21), (80, 200))))


@pytest.mark.sampled(2, "vulkan")
@pytest.mark.parametrize("sizes", [(128, 128, 64, 64), (33, 70, 40, 24)], ids=str)
def test_fixed_lengths_and_other_heads(check, sizes):
    model = attention.model_of("one operator", *sizes[2:], *sizes[:2])
    check(model, call_of(model, *sizes))


@pytest.mark.sampled(4, "vulkan")
@pytest.mark.parametrize("head", [(128, 128), (330, 270), (4, 3), ("d", "w")], ids=str)
def test_heads_that_suit_no_tile_are_taken_in_parts(check, head):
    model = attention.model_of("one operator", *head)
    sizes = (72, 40) if "d" in head else head
    check(model, call_of(model, 70, 90, *sizes))


@pytest.mark.sweep
@pytest.mark.parametrize("target", [["--target=cuda"], HOPPER], ids=["cuda", "cuda-hopper"])
def test_wide_heads(eyrie, target):
    gpu.require_nvrtc()
    model = attention.model_of("one operator", 192, 128)
    module = eyrie.compile(model, *target, "--precision=f16")
    assert set(kernels_with_loops(eyrie, module)) == {"attention"}
    inputs, expected = call_of(model, 70, 150, 192, 128)
    assert_close(eyrie.run(module, inputs, "--device=cuda")[0], expected, HALF_TOLERANCE)


@pytest.mark.parametrize(
    ("spelling", "masked", "poisoned"),
    [("eager", np.nan, np.nan), ("scaled first, and guarded", 0, 0), ("one operator", 0, np.nan)],
)
def test_masked_rows_and_nan_keep_their_meaning(check, spelling, masked, poisoned):
    model = attention.model_of(spelling)
    inputs = attention.inputs_of(20, 150)
    mask = inputs[3]
    mask[:, :, 0, :140] = -np.inf  # nothing is seen until the last tile
    expected = run_onnxruntime(model, inputs)[0]
    mask[:, :, 1], expected[:, :, 1] = -np.inf, masked
    mask[:, :, 2, 77], expected[:, :, 2] = np.nan, poisoned
    check(model, (inputs, expected), (attention.inputs_of(3, 0), np.zeros((2, 4, 3, 16), "f")))


def test_causal_attention_from_jax_with_shared_heads(check):
    inputs = [gpu.normal((2, 72, heads, 32), seed=seed) for seed, heads in enumerate((4, 2, 2))]
    function = jax.jit(lambda *parts: jax.nn.dot_product_attention(*parts, is_causal=True))
    check(function.lower(*inputs).as_text(), (inputs, np.asarray(function(*inputs))))


def banded_call(model, length, gap):
    inputs = [*(gpu.normal((2, 4, length, 16), seed=seed) for seed in range(3)), np.array(gap)]
    return inputs, run_onnxruntime(model, inputs)[0]


@pytest.mark.sampled(3, "vulkan")
@pytest.mark.parametrize(
    ("hidden", "is_added"), [(-np.inf, False), (-1e9, False), (np.finfo("f").min, True)]
)
def test_hidden_tiles_are_skipped_unless_a_query_sees_nothing(check, hidden, is_added):
    model = attention.banded_model(hidden, is_added)
    calls = [banded_call(model, *sizes) for sizes in ((1, 0), (290, 3), (290, 0))]
    # A query that read this value would get NaN, even with a probability of 0. It starts a tile.
    inputs, expected = calls[-1]
    inputs[2][:, :, 256], expected[:, :, 256:] = np.nan, np.nan
    check(model, *calls)


@pytest.mark.sampled(2, "vulkan")
@pytest.mark.parametrize("head", [16, 64])
def test_a_constant_mask_is_read_too(check, head):
    model = attention.causal_model(300, head)
    inputs = [gpu.normal((1, 2, 300, head), seed=seed) for seed in range(3)]
    expected = run_onnxruntime(model, inputs)[0]
    inputs[2][:, :, 256], expected[:, :, 256:] = np.nan, np.nan
    check(model, (inputs, expected))


def test_a_window_over_grouped_keys_is_read_too(on_gpu):
    model = with_constants(
        """g (float[1, n, 64] q, float[1, n, 32] k, float[1, n, 32] v, int32[1] last, int32 total)
            => (float[1, n, 64] y) {
            y, keys, values = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, local_window_size = 50>
                (q, k, v, "", "", last, total) }""",
        '"com.microsoft" : 1',
    )
    inputs = [gpu.normal((1, 300, size), seed=seed) for seed, size in enumerate((64, 32, 32))]
    inputs += [np.array([299], np.int32), np.array(300, np.int32)]
    expected = run_onnxruntime(model, inputs)[0]
    inputs[2][:, 0] = np.nan
    call, _ = on_gpu(model)
    y = call(*inputs)
    assert np.isnan(y[:, :50]).all()
    # One block of queries holds the end of a head and the start of the next.
    assert_close(y[:, 128:230], expected[:, 128:230], 1e-5)


def on_hopper(eyrie, model):
    gpu.require_target()
    module = eyrie.compile(model, *HOPPER, "--precision=f16")
    return lambda inputs: eyrie.run(module, inputs, "--device=cuda")[0]


@pytest.mark.parametrize("head", [64, 128])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_each_kernel_of_unknown_lengths(eyrie, head, is_causal):
    """A cluster splits the keys of few queries, and many long rows overlap their steps."""
    model = attention.parsed(f"""
        g (float[b, 8, n, {head}] q, float[b, 2, m, {head}] k, float[b, 2, m, {head}] v)
            => (float[b, 8, n, {head}] y) {{ y = Attention<is_causal = {is_causal}>(q, k, v) }}""")
    call = on_hopper(eyrie, model)
    for batch, queries, keys in [(1, 1, 3000), (1, 70, 70), (2, 3, 1), (9, 90, 300), (3, 777, 705)]:
        inputs = [gpu.normal((batch, 8, queries, head))]
        inputs += [gpu.normal((batch, 2, keys, head), seed=seed) for seed in (1, 2)]
        inputs[1] *= np.linspace(0.2, 2.5, keys, dtype="f")[:, None]  # so that maxima keep growing
        assert_close(call(inputs), run_onnxruntime(model, inputs)[0], HALF_TOLERANCE)


@pytest.mark.parametrize("hidden", [-np.inf, -1e9])
def test_long_banded_rows(eyrie, hidden):
    model = attention.banded_model(hidden, False)
    call = on_hopper(eyrie, model)
    for gap in (0, 3):
        inputs, expected = banded_call(model, 2300, gap)
        assert_close(call(inputs), expected, HALF_TOLERANCE)
