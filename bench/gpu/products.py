"""Chains of matrix products, in f16, in f32 and with int4 or int8 weights."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from bench.gpu.case import Case, Peer, Workload, twice_as_far

GROUP = 128
# A chain goes round this many bytes of weights, which is more than twice any L2 cache so far.
ROTATED_BYTES = 130e6


@dataclass(frozen=True)
class Chain:
    """Each product reads the first `depth` columns of the one before."""

    kind: str  # f16, f32 or int4
    rows: int
    depth: int
    columns: int
    repeats: int

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.kind == "f32" else torch.float16

    @property
    def weight_bytes(self) -> float:
        each = 0.5 + 2 / GROUP if self.kind == "int4" else self.dtype.itemsize
        return self.depth * self.columns * each

    @property
    def weight_count(self) -> int:
        return int(np.ceil(ROTATED_BYTES / self.weight_bytes))

    def weights(self, index: int) -> list[torch.Tensor]:
        """A matrix [depth, columns], or bytes [columns, groups, GROUP / 2] and their scales."""
        torch.manual_seed(index)
        if self.kind != "int4":
            matrix = torch.randn(self.depth, self.columns, device="cuda") / self.depth**0.5
            return [matrix.to(self.dtype)]
        shape = (self.columns, self.depth // GROUP)
        # Levels from 1 to 15 have a mean of the zero point, 8, and a deviation of 4.32.
        low, high = torch.randint(1, 16, (2, *shape, GROUP // 2), device="cuda", dtype=torch.uint8)
        scales = (torch.rand(shape, device="cuda") + 0.5) / (4.5 * self.depth**0.5)
        return [low | high << 4, scales.half()]

    def matrix(self, weights: list[torch.Tensor]) -> torch.Tensor:
        if self.kind != "int4":
            return weights[0].float()
        levels = torch.stack([weights[0] & 15, weights[0] >> 4], -1).flatten(2).float()
        return ((levels - 8) * weights[1][..., None]).flatten(1).T

    def link(self, index: int) -> list[onnx.NodeProto]:
        own, x, y = index % self.weight_count, f"x{index}", f"y{index + 1}"
        cut = helper.make_node("Slice", [f"y{index}", "start", "end", "axis"], [x])
        if self.kind != "int4":
            return [cut, helper.make_node("MatMul", [x, f"w{own}.0"], [y])]
        sizes = {"K": self.depth, "N": self.columns, "bits": 4, "block_size": GROUP}
        product = helper.make_node(
            "MatMulNBits", [x, f"w{own}.0", f"w{own}.1"], [y], domain="com.microsoft"
        )
        product.attribute.extend(helper.make_attribute(*pair) for pair in sizes.items())
        return [cut, product]

    def peers(self, x: torch.Tensor, weights: list[list[torch.Tensor]]) -> dict[str, Peer]:
        plain = [self.matrix(parts).T.to(self.dtype).contiguous().T for parts in weights]
        turns = [index % self.weight_count for index in range(self.repeats)]
        peers = {"PyTorch": Peer(lambda: [x @ plain[turn] for turn in turns])}
        if self.kind == "int4":
            packed = [
                torch._convert_weight_to_int4pack(parts[0].flatten(1), 8) for parts in weights
            ]
            scales = [torch.stack([parts[1].T, 0 * parts[1].T], -1).bfloat16() for parts in weights]
            product = partial(torch._weight_int4pack_mm, x.bfloat16())
            peers["its int4"] = Peer(lambda: [product(packed[i], GROUP, scales[i]) for i in turns])
        return peers

    def write(self, path: Path) -> Workload:
        weights = [self.weights(index) for index in range(self.weight_count)]
        constants = {"start": np.array([0]), "end": np.array([self.depth]), "axis": np.array([1])}
        for index, parts in enumerate(weights):
            constants |= {f"w{index}.{at}": part.cpu().numpy() for at, part in enumerate(parts)}
        x = torch.randn(self.rows, self.depth, device="cuda").to(self.dtype)
        nodes = [node for index in range(self.repeats) for node in self.link(index)]
        save_chain(path, nodes, constants, x, f"y{self.repeats}")
        wide = torch.float64 if self.kind == "f32" else torch.float32
        exact, rounded, matrices = x.to(wide), x, [self.matrix(parts) for parts in weights]
        for index in range(self.repeats):
            matrix = matrices[index % self.weight_count]
            exact = exact[:, : self.depth] @ matrix.to(wide)
            rounded = rounded[:, : self.depth] @ matrix.to(self.dtype)
        return Workload(
            [x],
            exact,
            twice_as_far(rounded, exact),
            self.peers(x, weights),
            repeats=self.repeats,
            weight_bytes=self.weight_bytes,
            operations=2 * self.rows * self.depth * self.columns,
        )


def save_chain(
    path: Path,
    nodes: list[onnx.NodeProto],
    constants: dict[str, np.ndarray],
    x: torch.Tensor,
    result: str,
) -> None:
    kind = helper.np_dtype_to_tensor_dtype(x[:0].cpu().numpy().dtype)
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info("y0", kind, list(x.shape))],
        [helper.make_empty_tensor_value_info(result)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)


def write_layers(
    path: Path, shape: tuple[int, ...], window: int, is_int8: bool, repeats: int = 8
) -> Workload:
    """Products or convolutions with a ReLU, in f16 or quantised as static quantisers write them."""
    width, functional = shape[1], torch.nn.functional
    torch.manual_seed(0)
    sizes = (width, width, window, window) if window else (width, width)
    levels = torch.randint(-127, 128, sizes, device="cuda")
    step, scale = 1 / 32, (2 / levels[0].numel()) ** 0.5 / 73
    weights = (levels * scale).half()
    x = (torch.randint(0, 64, shape, device="cuda") * step).half()
    constants = {"w": weights.cpu().numpy()}
    nodes = []
    if is_int8:
        constants = {"q": levels.cpu().numpy().astype(np.int8), "zero": np.zeros((), np.uint8)}
        constants |= {"scale": np.array(scale, np.float32), "step": np.array(step, np.float32)}
        nodes.append(helper.make_node("DequantizeLinear", ["q", "scale"], ["w"]))
    for i in range(repeats):
        operands = [f"x{i}" if is_int8 else f"y{i}", "w"]
        if is_int8:
            nodes.append(helper.make_node("QuantizeLinear", [f"y{i}", "step", "zero"], [f"q{i}"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"q{i}", "step", "zero"], [f"x{i}"]))
        if window:
            nodes.append(helper.make_node("Conv", operands, [f"z{i}"], pads=[window // 2] * 4))
        else:
            nodes.append(helper.make_node("Gemm", operands, [f"z{i}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"z{i}"], [f"y{i + 1}"]))

    def layers(y: torch.Tensor, w: torch.Tensor, rounds: bool = False) -> torch.Tensor:
        for _ in range(repeats):
            y = (y / step).round().clamp(0, 255) * step if rounds else y
            y = functional.conv2d(y, w, padding=window // 2) if window else functional.linear(y, w)
            y = y.relu_()
        return y

    given = x.float() if is_int8 else x
    save_chain(path, nodes, constants, given, f"y{repeats}")
    exact = layers(x.double(), levels.double() * scale if is_int8 else weights.double(), is_int8)
    rounded = layers(given, levels * scale if is_int8 else weights, is_int8)
    layout = torch.channels_last if window else torch.contiguous_format
    work = partial(layers, *(part.contiguous(memory_format=layout) for part in (x, weights)))
    return Workload(
        [given], exact, twice_as_far(rounded, exact), {"PyTorch": Peer(work)}, repeats=repeats
    )


def chain(kind: str, rows: int, depth: int, columns: int, repeats: int) -> Case:
    write = Chain(kind, rows, depth, columns, repeats).write
    return Case(f"{kind}-{rows}x{depth}x{columns}", write, runs_on_vulkan=kind == "int4")


LAYERS = {"layer-4096x4096": ((4096, 4096), 0), "conv3x3-32x256x28x28": ((32, 256, 28, 28), 3)}

CASES = [
    *(chain("int4", rows, 8192, 28672, 16) for rows in (1, 16, 128)),
    *(chain("int4", rows, 4096, columns, 64) for columns in (4096, 14336) for rows in (1, 16)),
    *(chain(kind, 4096, 4096, 4096, 8) for kind in ("f16", "f32")),
    *(
        Case(
            f"{kind}-{name}",
            partial(write_layers, shape=shape, window=window, is_int8=kind == "int8"),
        )
        for name, (shape, window) in LAYERS.items()
        for kind in ("f16", "int8")
    ),
]
