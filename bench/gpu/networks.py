"""Whole networks with seeded weights, against `torch.compile` with channels last."""

import copy
from functools import partial
from pathlib import Path

import torch
from torch import nn

from bench import catalog
from bench.gpu.case import Case, Peer, Workload, twice_as_far

CATALOGUED = "resnet50 mobilenetv2 efficientnet convnext regnet swin vit bert gpt2 whisper"


class Block(nn.Module):
    """A diffusion model's: two convolutions with group norms, and perhaps attention."""

    def __init__(self, inputs: int, outputs: int, attends: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)),
            *(nn.GroupNorm(32, outputs), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, padding=1)),
        )
        self.skip = nn.Conv2d(inputs, outputs, 1)
        self.heads = nn.Sequential(nn.LayerNorm(outputs), nn.Linear(outputs, 3 * outputs))
        self.joined = nn.Linear(outputs, outputs) if attends else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.skip(x) + self.body(x)
        if self.joined is None:
            return x
        tokens = self.heads(x.flatten(2).transpose(1, 2))
        query, key, value = tokens.view(*tokens.shape[:2], 3, -1, 64).permute(2, 0, 3, 1, 4)
        seen = nn.functional.scaled_dot_product_attention(query, key, value)
        result: torch.Tensor = self.joined(seen.transpose(1, 2).flatten(2))
        return x + result.transpose(1, 2).reshape(x.shape)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(4, 128, 3, padding=1), nn.Conv2d(128, 4, 3, padding=1)
        self.down = nn.ModuleList([Block(128, 128, False), Block(128, 256, True)])
        self.middle = Block(256, 512, True)
        self.up = nn.ModuleList([Block(768, 256, True), Block(384, 128, False)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, kept = self.first(x), []
        for block in self.down:
            kept.append(block(x))
            x = nn.functional.avg_pool2d(kept[-1], 2)
        x = self.middle(x)
        for block in self.up:
            x = block(torch.cat([nn.functional.interpolate(x, scale_factor=2.0), kept.pop()], 1))
        result: torch.Tensor = self.last(x)
        return result


class Detector(nn.Module):
    """RetinaNet on ResNet-18, up to its boxes and scores."""

    def __init__(self) -> None:
        super().__init__()
        from torchvision.models.detection import backbone_utils, retinanet

        self.backbone = backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet18",
            weights=None,
            norm_layer=nn.BatchNorm2d,
            returned_layers=[2, 3, 4],
        )
        self.head = retinanet.RetinaNetHead(256, 9, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat(list(self.head(list(self.backbone(x).values())).values()), -1)


def build(name: str, batch: int) -> tuple[nn.Module, list[torch.Tensor]]:
    from bench import networks  # slow to import, and of no use to the other cases

    network: nn.Module
    if name in catalog.MODELS:
        network, inputs, _ = networks.build(catalog.MODELS[name], seeded=True)
    else:
        torch.manual_seed(0)
        network = UNet() if name == "unet" else Detector()
        inputs = {"x": torch.randn((1, 4, 64, 64) if name == "unet" else (1, 3, 320, 320))}
        networks.enliven(network, inputs)
    rolled = [torch.cat([x.roll(shift, -1) for shift in range(batch)]) for x in inputs.values()]
    return network.cuda(), [x.cuda() for x in rolled]


def converted(
    network: nn.Module, inputs: list[torch.Tensor], dtype: torch.dtype
) -> tuple[nn.Module, list[torch.Tensor]]:
    def convert(x: torch.Tensor) -> torch.Tensor:
        x = x.to(dtype) if x.is_floating_point() else x
        return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x

    return copy.deepcopy(network)._apply(convert), list(map(convert, inputs))


def write(name: str, batch: int, precision: str, path: Path) -> Workload:
    """With tf32, PyTorch has its default, which allows that in convolutions."""
    network, inputs = build(name, batch)
    torch.onnx.export(network, tuple(inputs), path, dynamo=False, opset_version=17)
    wide, wide_inputs = converted(
        network, inputs, torch.float32 if precision == "f16" else torch.float64
    )
    own, own_inputs = converted(
        network, inputs, torch.float16 if precision == "f16" else torch.float32
    )
    exact = wide(*wide_inputs)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=precision == "tf32"):
        limit = twice_as_far(own(*own_inputs), exact)
    compiled = torch.compile(own, dynamic=False)
    peer = Peer(lambda: compiled(*own_inputs), allows_tf32=precision == "tf32")
    return Workload(inputs, exact, limit, {"torch.compile": peer}, (f"--precision={precision}",))


def network(name: str, batch: int, precision: str = "f16") -> Case:
    title = f"{name}-{batch}" + ("" if precision == "f16" else f"-{precision}")
    return Case(title, partial(write, name, batch, precision), runs_on_vulkan=precision == "f16")


CASES = [
    *(
        network(name, batch)
        for name in [*CATALOGUED.split(), "unet", "detector"]
        for batch in (1, 32)
    ),
    *(network("resnet50", 32, precision) for precision in ("f32", "tf32")),
]
