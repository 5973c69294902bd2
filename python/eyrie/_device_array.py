"""Tensors in a CUDA device's memory, and their order with other libraries' streams."""

import math
import sys
from typing import Any

import numpy as np

from eyrie import _cuda, _dlpack, _dtypes, _native
from eyrie._errors import InvalidArgumentError

# Kernels load this many bytes at a time, and a GPU faults if such a load is not aligned.
ALIGNMENT = 16


def torch_stream(number: int) -> int:
    """PyTorch's current stream on a device."""
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(number)
    return stream or _dlpack.LEGACY_STREAM


def await_callers(device: _native.Device, number: int) -> None:
    """Orders the device's later work after that of the streams which this thread may be using."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        if torch.cuda.is_current_stream_capturing():
            return
        device.order_stream(torch_stream(number), False)
    device.order_stream(_dlpack.LEGACY_STREAM, False)


class _Export:
    """Keeps an array for another library, whose work on it may outlast its last reference."""

    def __init__(self, array: "DeviceArray") -> None:
        self._array = array

    def __del__(self) -> None:
        if not sys.is_finalizing():
            await_callers(self._array._device, self._array._number)


class DeviceArray:
    """A tensor on a GPU. `torch.from_dlpack` shares it, and `numpy.asarray` copies it."""

    def __init__(
        self, uri: str, owner: object, address: int, dtype: np.dtype[Any], shape: tuple[int, ...]
    ) -> None:
        """`owner` keeps the memory alive, unless the caller does."""
        self._device, self._number = _cuda.open_device(uri), _cuda.device_number(uri) or 0
        self._owner, self._address, self.dtype, self.shape = owner, address, dtype, shape
        self._is_private = False  # true of a result that no input, state or weight shares

    @classmethod
    def _of_result(cls, uri: str, tensor: _native.Tensor) -> "DeviceArray":
        address, dtype, shape, is_private = tensor.describe()
        result = cls(uri, tensor, address, _dtypes.numbered(dtype), shape)
        result._is_private = is_private
        return result

    @classmethod
    def _copy_of(cls, uri: str, array: _dtypes.Array) -> "DeviceArray":
        tensor = _cuda.open_device(uri).allocate(_dtypes.byte_count(array.dtype, array.size))
        copy = cls(uri, tensor, tensor.describe()[0], array.dtype, array.shape)
        copy._assign(array)
        return copy

    def _copy(self) -> "DeviceArray":
        tensor = self._device.allocate(self.nbytes)
        copy = DeviceArray(self._device.uri(), tensor, tensor.describe()[0], self.dtype, self.shape)
        copy._assign(self)
        return copy

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return _dtypes.byte_count(self.dtype, self.size)

    def _assign(self, source: "_dtypes.Array | DeviceArray") -> None:
        """The source has the same type and number of elements."""
        if isinstance(source, DeviceArray):
            self._device.copy(self._address, source._address, self.nbytes)
        else:
            data = _dtypes.to_bytes(source)
            self._device.copy(self._address, data.ctypes.data, self.nbytes)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self._number

    def __dlpack__(self, *, stream: int | None = None) -> Any:
        if not (dtype := _dtypes.to_dlpack(self.dtype)):
            raise BufferError(f"DLPack cannot carry {self.dtype}")
        if stream != _dlpack.NO_STREAM:
            self._device.order_stream(stream or _dlpack.LEGACY_STREAM, True)
        device = self.__dlpack_device__()
        return _native.make_dlpack(_Export(self), self._address, device, dtype, self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _dtypes.Array:
        if copy is False:
            raise ValueError("a tensor on a GPU cannot become a NumPy array without a copy")
        data = np.empty(self.nbytes, np.uint8)
        self._device.copy(data.ctypes.data, self._address, self.nbytes)
        array = _dtypes.from_bytes(data, _dtypes.number_of(self.dtype), self.shape)
        return np.asarray(array, dtype)

    def __repr__(self) -> str:
        return f"<eyrie.DeviceArray {self.dtype}{list(self.shape)} on cuda://{self._number}>"


def _gathered(tensor: _dlpack.ForeignTensor, device: _native.Device) -> _dtypes.Array:
    """Reads all the memory that a strided tensor spans."""
    width = tensor.dtype.itemsize
    strides = tensor.byte_strides()
    reaches = [(size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True)]
    first = sum(min(reach, 0) for reach in reaches)
    span = np.empty(sum(map(abs, reaches)) + width, np.uint8)
    device.copy(span.ctypes.data, tensor.address + first, span.size)
    return np.ndarray(tensor.shape, tensor.dtype, span, -first, strides)


def from_foreign(tensor: _dlpack.ForeignTensor, what: str, uri: str) -> DeviceArray:
    """Another library's CUDA tensor, in place if kernels can read it so, and otherwise copied."""
    number = tensor.device[1]
    if _cuda.device_number(uri) != number:
        raise InvalidArgumentError(f"{what} is on cuda://{number}, and the model on {uri}")
    device = _cuda.open_device(uri)
    device.order_stream(_dlpack.LEGACY_STREAM, False)
    if not tensor.is_dense():
        return DeviceArray._copy_of(uri, _gathered(tensor, device))
    return aligned(DeviceArray(uri, tensor, tensor.address, tensor.dtype, tensor.shape))


def aligned(array: DeviceArray) -> DeviceArray:
    return array._copy() if array._address % ALIGNMENT else array
