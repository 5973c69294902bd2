"""Moves tensors between PyTorch and a model, without copying them where that can be helped."""

from typing import Any

import numpy as np
import torch


def to_torch(result: Any, dtype: torch.dtype) -> Any:
    if not isinstance(result, np.ndarray):
        tensor = torch.from_dlpack(result)
        return tensor if result._is_private else tensor.clone()
    if result.dtype.kind in "biufc" and result.dtype.isbuiltin == 1:
        return torch.from_numpy(result)
    # PyTorch does not know NumPy's extension types, such as bfloat16.
    return torch.from_numpy(result.view(f"i{result.itemsize}")).view(dtype)


def has_numpy_view(tensor: Any) -> bool:
    """A model reads an array much sooner than it does a tensor, which goes through DLPack."""
    is_narrow = tensor.dtype.is_floating_point and tensor.dtype.itemsize <= 2
    return tensor.device.type == "cpu" and (not is_narrow or tensor.dtype == torch.float16)


def memory_order(tensor: Any) -> list[int] | None:
    """The axes of a traced tensor from the greatest stride to the least, or None if they are so."""
    sizes, strides = (
        [x.node.hint if isinstance(x, torch.SymInt) else x for x in values]
        for values in (tensor.shape, tensor.stride())
    )
    if None in sizes or None in strides:
        return None
    long_axes = [axis for axis in range(tensor.ndim) if sizes[axis] > 1 and strides[axis]]
    by_stride = iter(sorted(long_axes, key=lambda axis: -strides[axis]))
    order = [next(by_stride) if axis in long_axes else axis for axis in range(tensor.ndim)]
    return None if order == sorted(order) else order
