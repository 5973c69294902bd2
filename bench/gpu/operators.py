"""Single ONNX operators at sizes that fill a device, each beside PyTorch's nearest operation."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
from onnx import TensorProto
from torch.nn import functional

from bench.gpu.case import Case, Peer, Workload
from bench.operators.builder import Constant, Draw, Node, ints, node, reals

CASES: list[Case] = []
MANY = 1 << 24
# PyTorch's own result stands for the exact one. Both sides round, and sum in their own orders.
LIMITS = {torch.float16: 2e-3, torch.float32: 1e-4, torch.float64: 1e-12}
Function = Callable[..., torch.Tensor]
draw = Draw(0)


def write(build: Callable[[], Node], function: Function, waits: bool, path: Path) -> Workload:
    built = build()
    built.model.opset_import[0].version = 23
    onnx.save(built.model, path)
    arrays = {x.name: onnx.numpy_helper.to_array(x) for x in built.model.graph.initializer}
    tensors = {name: torch.tensor(x, device="cuda") for name, x in (arrays | built.feed).items()}
    work = partial(function, *(tensors[name] for name in built.model.graph.node[0].input if name))
    exact = work()
    inputs = [tensors[name] for name in built.feed]
    return Workload(inputs, exact, LIMITS.get(exact.dtype, 0), {"PyTorch": Peer(work, waits)})


def add(name: str, build: Callable[[], Node], function: Function, waits: bool = False) -> None:
    """`function` is given each of the node's operands, and gives its first result."""
    CASES.append(Case(name, partial(write, build, function, waits)))


def normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return draw.generator.standard_normal(shape, np.float32).astype(dtype, copy=False)


def on_normal(
    name: str,
    operator: str,
    shape: tuple[int, ...],
    function: Function,
    *others: Any,
    **values: Any,
) -> None:
    """An operator of one tensor, and of constants that `function` has no need of."""
    add(name, lambda: node(operator, normal(*shape), *others, **values), lambda x, *_: function(x))


# ---- Ordering ----

for rows, length, count in [
    (1, 128_000, 50),
    (1, 1 << 22, 10),
    (1, 200_000, 1000),
    (4096, 1024, 20),
]:
    top = partial(lambda x, k: x.topk(k).values, k=count)
    on_normal(f"top{count}-{rows}x{length}", "TopK", (rows, length), top, ints(count), outputs=2)
on_normal(
    "sort-1M",
    "TopK",
    (1 << 20,),
    lambda x: x.sort(descending=True).values,
    ints(1 << 20),
    outputs=2,
)
add(
    "unique-1M",
    lambda: node("Unique", draw.below(50_000, 1 << 20), outputs=4),
    lambda x: x.unique(return_inverse=True, return_counts=True)[0],
    waits=True,
)
add(
    "compress-16M",
    lambda: node("Compress", normal(MANY), draw.uniform(MANY) > 0.5),
    lambda x, mask: x[mask],
    waits=True,
)


def boxes(count: int) -> np.ndarray:
    corners = 640 * draw.uniform(count, 2)
    return np.concatenate([corners, corners + 10 + 100 * draw.uniform(count, 2)], axis=1)


def suppress(all_boxes: torch.Tensor, scores: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
    kept = torchvision.ops.nms(all_boxes[0], scores[0, 0], 0.5)
    return functional.pad(kept[:, None], (2, 0))


add(
    "suppression-10k",
    lambda: node(
        "NonMaxSuppression",
        boxes(10_000)[None],
        draw.generator.permutation(10_000).astype(np.float32)[None, None],
        ints(10_000),
        reals(0.5),
    ),
    suppress,
    waits=True,
)

# ---- Scans and reductions ----

for title, shape, axis in [
    ("1M", (1 << 20,), 0),
    ("rows", (4096, 4096), 1),
    ("columns", (4096, 4096), 0),
]:
    on_normal(f"cumsum-{title}", "CumSum", shape, partial(torch.cumsum, dim=axis), Constant(axis))
for title, shape, axis in [
    ("64M", (4 * MANY,), 0),
    ("tall", (MANY, 3), 0),
    ("short", (MANY, 3), 1),
]:
    on_normal(f"sum-{title}", "ReduceSum", shape, partial(torch.sum, dim=axis), ints(axis))
on_normal("max-16M", "ReduceMax", (MANY,), torch.amax)
for title, shape in [
    ("vocabulary", (64, 150_000)),
    ("16M", (1, MANY)),
    ("channels", (8, 21, 512, 512)),
]:
    on_normal(f"argmax-{title}", "ArgMax", shape, partial(torch.argmax, dim=1), axis=1)
for title, shape in [("vocabulary", (64, 150_000)), ("short", (1 << 22, 4))]:
    on_normal(f"softmax-{title}", "Softmax", shape, partial(torch.softmax, dim=-1))
IMAGES = (16, 64, 128, 128)
add(
    "instance-norm",
    lambda: node("InstanceNormalization", normal(*IMAGES), draw.weights(64), draw.weights(64)),
    lambda x, scale, bias: functional.instance_norm(x, weight=scale, bias=bias),
)
add(
    "group-norm",
    lambda: node(
        "GroupNormalization", normal(*IMAGES), draw.weights(64), draw.weights(64), num_groups=32
    ),
    lambda x, scale, bias: functional.group_norm(x, 32, scale, bias),
)
on_normal("lrn", "LRN", IMAGES, partial(functional.local_response_norm, size=5), size=5)

# ---- Recurrences, convolutions and windows ----


def recur(order: list[int], function: Any, x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    """PyTorch has the gates in another order."""
    size = weights[1].shape[-1]
    matrices = [w[0].unflatten(0, (-1, size))[order].flatten(0, 1) for w in weights]
    start = x.new_zeros(1, x.shape[1], size)
    state = (start, start) if len(order) == 4 else start
    result: torch.Tensor = function(x, state, matrices, False, 1, 0.0, False, False, False)[0]
    return result


def recurrence(operator: str, gates: int, **values: Any) -> Node:
    weights = [draw.weights(1, gates * 256, 256) for _ in range(2)]
    return node(operator, normal(100, 64, 256), *weights, hidden_size=256, **values)


add("lstm", partial(recurrence, "LSTM", 4), partial(recur, [0, 2, 3, 1], torch.lstm), waits=True)
add(
    "gru",
    partial(recurrence, "GRU", 3, linear_before_reset=1),
    partial(recur, [1, 0, 2], torch.gru),
    waits=True,
)


def convolution(
    name: str,
    shape: tuple[int, ...],
    filters: tuple[int, ...],
    stride: int = 1,
    groups: int = 1,
    dtype: Any = np.float32,
) -> None:
    """A name that starts with `transposed` says so."""
    rank, is_transposed = len(shape) - 2, name.startswith("transposed")
    padding = (filters[-1] - stride + 1) // 2
    window = {"strides": [stride] * rank, "pads": [padding] * 2 * rank, "group": groups}
    function = getattr(functional, f"conv{'_transpose' * is_transposed}{rank}d")
    add(
        name,
        lambda: node(
            "ConvTranspose" if is_transposed else "Conv",
            normal(*shape, dtype=dtype),
            draw.weights(*filters, dtype=dtype),
            **window,
        ),
        partial(function, stride=stride, padding=padding, groups=groups),
    )


convolution("transposed-4x4", (16, 128, 32, 32), (128, 64, 4, 4), 2)
convolution("transposed-5x5", (16, 64, 32, 32), (64, 64, 5, 5), 2)
convolution("transposed-to-rgb", (16, 64, 64, 64), (64, 3, 4, 4), 2)
convolution("transposed-1d", (16, 256, 200), (256, 128, 16), 8)
convolution("conv-3d", (4, 16, 24, 32, 32), (32, 16, 3, 3, 3))
convolution("conv-1d", (16, 128, 2000), (128, 128, 7))
convolution("conv-1d-to-1", (16, 32, 50_000), (1, 32, 7))
convolution("conv-1d-depthwise", (16, 256, 1000), (256, 1, 31), groups=256)
convolution("conv-to-rgb", IMAGES, (3, 64, 3, 3))
convolution("conv-32-groups", (16, 128, 56, 56), (128, 4, 3, 3), groups=32)
convolution("conv-f16", (32, 64, 56, 56), (64, 64, 3, 3), dtype=np.float16)
add(
    "conv-runtime-weights",
    lambda: node("Conv", normal(16, 64, 56, 56), normal(64, 64, 3, 3), pads=[1] * 4),
    partial(functional.conv2d, padding=1),
)
wide_pool = partial(functional.max_pool2d, kernel_size=13, stride=1, padding=6)
on_normal(
    "max-pool-13", "MaxPool", (16, 256, 20, 20), wide_pool, kernel_shape=[13, 13], pads=[6] * 4
)
halving = partial(functional.max_pool2d, kernel_size=2)
on_normal(
    "max-pool-indices", "MaxPool", IMAGES, halving, kernel_shape=[2, 2], strides=[2, 2], outputs=2
)
averaging = partial(functional.avg_pool3d, kernel_size=2)
on_normal(
    "average-pool-3d",
    "AveragePool",
    (8, 32, 16, 56, 56),
    averaging,
    kernel_shape=[2] * 3,
    strides=[2] * 3,
)

# ---- Sampling and spectra ----

for mode, theirs, shape, scale in [
    ("nearest", "nearest", (16, 64, 80, 80), 2),
    ("linear", "bilinear", (8, 3, 1080, 1920), 0.25),
    ("cubic", "bicubic", (16, 3, 256, 256), 2),
    ("linear", "trilinear", (8, 8, 32, 32, 32), 2),
]:
    resize = partial(functional.interpolate, scale_factor=scale, mode=theirs)
    on_normal(
        f"resize-{theirs}",
        "Resize",
        shape,
        resize,
        None,
        reals(1, 1, *[scale] * (len(shape) - 2)),
        mode=mode,
    )


def grid_sample(mode: str) -> Node:
    return node("GridSample", normal(*IMAGES), 2 * draw.uniform(16, 128, 128, 2) - 1, mode=mode)


for mode in ("linear", "cubic"):
    sample = partial(functional.grid_sample, mode=f"bi{mode}", align_corners=False)
    add(f"grid-sample-{mode}", partial(grid_sample, mode), sample)
add(
    "roi-align",
    lambda: node(
        "RoiAlign",
        normal(1, 256, 50, 50),
        boxes(1000) / 16,
        np.zeros(1000, np.int64),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    lambda x, regions, _: torchvision.ops.roi_align(
        x, functional.pad(regions, (1, 0)), 7, 1, 2, True
    ),
)


def short_time_fourier(size: int) -> Node:
    return node("STFT", normal(32, 160_000, 1), Constant(size // 4), Constant(draw.uniform(size)))


def spectra(x: torch.Tensor, _: torch.Tensor, window: torch.Tensor) -> torch.Tensor:
    frames = x[..., 0].unfold(1, len(window), len(window) // 4)
    return torch.view_as_real(torch.fft.rfft(frames * window))


for size in (400, 1024):
    add(f"stft-{size}", partial(short_time_fourier, size), spectra)
on_normal(
    "dft-1024",
    "DFT",
    (8192, 1024, 2),
    lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))),
    None,
    Constant(1),
)

# ---- Moving elements ----

add(
    "scatter-rows",
    lambda: node(
        "ScatterND",
        normal(200_000, 64),
        draw.generator.permutation(200_000)[:100_000, None],
        normal(100_000, 64),
    ),
    lambda x, rows, updates: x.index_copy(0, rows[:, 0], updates),
)
add(
    "scatter-add",
    lambda: node(
        "ScatterElements",
        normal(50_000, 64),
        draw.below(50_000, 150_000, 1).repeat(64, 1),
        normal(150_000, 64),
        reduction="add",
    ),
    lambda x, places, updates: x.scatter_add(0, places, updates),
)
add(
    "gather-rows",
    lambda: node("Gather", Constant(normal(30_000, 256)), draw.below(30_000, 65_536)),
    lambda table, rows: functional.embedding(rows, table),
)
add(
    "gather-elements",
    lambda: node("GatherElements", normal(4096, 4096), draw.below(4096, 4096, 4096), axis=1),
    lambda x, places: x.gather(1, places),
)
add(
    "gather-points",
    lambda: node("GatherND", normal(4096, 4096), draw.below(4096, 1 << 22, 2)),
    lambda x, places: x[places[:, 0], places[:, 1]],
)
on_normal("transpose", "Transpose", (4096, 4096), lambda x: x.T.contiguous())
shuffle = partial(functional.pixel_shuffle, upscale_factor=4)
on_normal("depth-to-space", "DepthToSpace", IMAGES, shuffle, blocksize=4, mode="CRD")
reflect = partial(functional.pad, pad=[3] * 4, mode="reflect")
on_normal("pad-reflect", "Pad", IMAGES, reflect, ints(*[0, 0, 3, 3] * 2), mode="reflect")
add(
    "concatenate-100",
    lambda: node("Concat", *(normal(10_000, 16) for _ in range(100)), axis=1),
    lambda *parts: torch.cat(parts, 1),
)
add(
    "one-hot",
    lambda: node("OneHot", draw.below(1000, 20_000), Constant(1000), ints(0, 1)),
    lambda x, *_: functional.one_hot(x, 1000),
)

# ---- Elementwise ----

for operator in ("Sin", "Tan", "Atan", "Round"):
    on_normal(operator.lower(), operator, (MANY,), getattr(torch, operator.lower()))
add("pow", lambda: node("Pow", draw.uniform(MANY), draw.uniform(MANY)), torch.pow)
on_normal("fmod", "Mod", (MANY,), lambda x: x.fmod(0.7), reals(0.7), fmod=1)
add(
    "divide-i64",
    lambda: node("Div", draw.below(MANY, MANY), 1 + draw.below(100, MANY)),
    torch.floor_divide,
)
on_normal("cast-f16", "Cast", (MANY,), torch.Tensor.half, to=TensorProto.FLOAT16)
on_normal("cast-i64", "Cast", (MANY,), torch.Tensor.long, to=TensorProto.INT64)
on_normal(
    "quantise",
    "QuantizeLinear",
    (MANY,),
    lambda x: (32 * x).round_().add_(128).clamp_(0, 255).byte(),
    Constant(np.float32(1 / 32)),
    Constant(np.uint8(128)),
)

# ---- Products ----


def product(name: str, equation: str, *shapes: tuple[int, ...], dtype: Any = np.float32) -> None:
    add(
        name,
        lambda: node(
            "Einsum", *(normal(*shape, dtype=dtype) for shape in shapes), equation=equation
        ),
        partial(torch.einsum, equation),
    )


SQUARE = (2048, 2048)
product("matmul", "ik,kj->ij", SQUARE, SQUARE)
product("matmul-first-transposed", "ki,kj->ij", SQUARE, SQUARE)
product("matmul-second-transposed", "ik,jk->ij", SQUARE, SQUARE)
product("matmul-f16", "ik,kj->ij", (4096, 4096), (4096, 4096), dtype=np.float16)
product("matmul-f64", "ik,kj->ij", SQUARE, SQUARE, dtype=np.float64)
product("matmul-heads", "bqhd,bkhd->bhqk", (32, 256, 8, 64), (32, 256, 8, 64))
product("matmul-three", "ij,jk,kl->il", *[(1024, 1024)] * 3)
product("matmul-bilinear", "bi,oij,bj->bo", (1024, 128), (128, 128, 128), (1024, 128))
product("matmul-deep", "ik,jk->ij", (64, 1 << 18), (64, 1 << 18))
product("matmul-4x4", "bik,bkj->bij", (1 << 20, 4, 4), (1 << 20, 4, 4))
product("matrix-vector", "ik,k->i", (16_384, 4096), (4096,))
product("vector-matrix", "k,kj->j", (8192,), (8192, 8192))
add(
    "matmul-integer",
    lambda: node(
        "MatMulInteger",
        draw.below(99, 4096, 4096, dtype=np.uint8),
        Constant(draw.below(60, 4096, 4096, dtype=np.int8)),
    ),
    lambda x, weights: torch._int_mm(x.view(torch.int8), weights.T.contiguous().T),
)
add(
    "determinant",
    lambda: node("Det", normal(256, 32, 32) / 32 + np.eye(32, dtype=np.float32)),
    torch.det,
    waits=True,
)


def attention(shape: tuple[int, ...], is_causal: bool) -> Node:
    operands = (normal(*shape, dtype=np.float16) for _ in range(3))
    return node("Attention", *operands, is_causal=int(is_causal))


for shape, is_causal in [
    ((1, 32, 4096, 128), False),
    ((1, 32, 4096, 128), True),
    ((8, 12, 1024, 64), True),
]:
    add(
        f"{'causal' if is_causal else 'attention'}-{shape[0] * shape[1]}x{shape[2]}x{shape[3]}",
        partial(attention, shape, is_causal),
        partial(functional.scaled_dot_product_attention, is_causal=is_causal),
    )
