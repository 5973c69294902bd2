"""Tensors of other libraries, seen through DLPack."""

import sys
from typing import Any

import numpy as np

from eyrie import _native
from eyrie._dtypes import Array, from_dlpack
from eyrie._errors import InvalidArgumentError

CPU, CUDA, CUDA_HOST, ROCM_HOST = 1, 2, 3, 11
ON_HOST = (CPU, CUDA_HOST, ROCM_HOST)
LEGACY_STREAM, NO_STREAM = 1, -1
_NEWEST_VERSION = (1, 1)


def is_offered(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or type(value).__name__ == "PyCapsule"


def is_torch_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def plain_torch_tensor(tensor: Any) -> Any:
    """PyTorch puts some work off, and DLPack has no way to say that it is still to be done."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor():
        tensor = tensor.clone()
    if tensor.is_cuda and (not tensor.is_contiguous() or tensor.data_ptr() % 16):
        tensor = tensor.new_empty(tensor.shape).copy_(tensor)
    return tensor


def _export(value: Any) -> Any:
    if not hasattr(value, "__dlpack__"):
        return value
    if is_torch_tensor(value):
        value = plain_torch_tensor(value)
    options = {"stream": LEGACY_STREAM} if value.__dlpack_device__()[0] == CUDA else {}
    try:
        # Only the versioned form can carry a tensor that is read-only.
        return value.__dlpack__(max_version=_NEWEST_VERSION, **options)
    except TypeError:
        return value.__dlpack__(**options)


class ForeignTensor:
    """Keeps another library's memory alive, and says how it is laid out."""

    def __init__(self, value: Any, what: str) -> None:
        try:
            self._capsule = _export(value)
            description = _native.read_dlpack(self._capsule)
        except (BufferError, RuntimeError, ValueError) as error:
            raise InvalidArgumentError(f"{what} cannot be read through DLPack: {error}") from error
        self.address, self.device, code, self.shape, self._strides = description
        if (dtype := from_dlpack(code)) is None:
            raise InvalidArgumentError(
                f"{what} has DLPack's type (code, bits, lanes) {code}, which is not supported"
            )
        self.dtype = dtype

    def is_dense(self) -> bool:
        if self._strides is None or 0 in self.shape:
            return True
        expected = 1
        for size, stride in zip(self.shape[::-1], self._strides[::-1], strict=True):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return True

    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self._strides or ())

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, True),
            "typestr": f"|V{self.dtype.itemsize}",
            "shape": self.shape,
            "strides": self.byte_strides() or None,
        }

    def view(self) -> Array:
        """For host memory. Unlike numpy.from_dlpack, it takes bfloat16 and the 8-bit floats."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        typed: Array = np.asarray(self).view(self.dtype)
        return typed
