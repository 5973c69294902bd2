"""What every case of the GPU benchmark gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch


@dataclass(frozen=True)
class Peer:
    """PyTorch's way to do the work. Unless it waits for the device itself, it becomes a graph."""

    work: Callable[[], object]
    waits: bool = False
    allows_tf32: bool = False


@dataclass(frozen=True)
class Workload:
    """A call of an ONNX file, whose first result is within `limit` of `exact`, in relative L2."""

    inputs: list[torch.Tensor]
    exact: torch.Tensor
    limit: float
    peers: dict[str, Peer]
    flags: tuple[str, ...] = ()
    repeats: int = 1  # a time is that of the call over this
    weight_bytes: float = 0  # and these are for one repeat
    operations: float = 0


@dataclass(frozen=True)
class Case:
    name: str
    write: Callable[[Path], Workload]  # is given the file's path
    runs_on_vulkan: bool = field(default=False, kw_only=True)


def distance(result: torch.Tensor, exact: torch.Tensor) -> float:
    norm = torch.linalg.vector_norm
    return float(norm(result.double().ravel() - exact.double().ravel()) / norm(exact.double()))


def twice_as_far(rounded: torch.Tensor, exact: torch.Tensor) -> float:
    """The limit for a result that PyTorch gives as `rounded`, which may be exact by luck."""
    return 2 * max(distance(rounded, exact), 2**-21)
