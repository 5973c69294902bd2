"""Tensors of other libraries, seen through DLPack."""

from typing import Any

import numpy as np

from eyrie import _native
from eyrie._dtypes import FROM_DLPACK, Array
from eyrie._errors import InvalidArgumentError

CPU, CUDA, CUDA_HOST = 1, 2, 3


class ForeignTensor:
    """Keeps another library's memory alive, and says how it is laid out."""

    def __init__(self, value: Any, **options: Any) -> None:
        if getattr(value, "requires_grad", False):
            value = value.detach()  # PyTorch exports no tensor that is part of a gradient's graph
        self._capsule = value.__dlpack__(**options)
        self.address, code, self.shape, self._strides = _native.read_dlpack(self._capsule)
        if code not in FROM_DLPACK:
            raise InvalidArgumentError(f"DLPack's type (code, bits, lanes) {code} is not supported")
        self.dtype = FROM_DLPACK[code]

    def is_dense(self) -> bool:
        if self._strides is None or 0 in self.shape:
            return True
        expected = 1
        for size, stride in zip(self.shape[::-1], self._strides[::-1], strict=True):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return True

    @property
    def __array_interface__(self) -> dict[str, Any]:
        width = self.dtype.itemsize
        return {
            "version": 3,
            "data": (self.address, True),
            "typestr": f"|V{width}",
            "shape": self.shape,
            "strides": tuple(stride * width for stride in self._strides) if self._strides else None,
        }

    def view(self) -> Array:
        """For host memory. Unlike numpy.from_dlpack, it takes bfloat16 and the 8-bit floats."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        typed: Array = np.asarray(self).view(self.dtype)
        return typed
