"""OrtValue, a tensor or a sequence in the memory of the host or of a CUDA device."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eyrie import _dlpack
from eyrie._declarations import ONNX_NUMBERS, onnx_dtype, tensor_type_name
from eyrie._device_array import DeviceArray, from_foreign
from eyrie._dtypes import Array, is_packed
from eyrie._errors import FailedPreconditionError, InvalidArgumentError
from eyrie._inputs import to_numpy
from eyrie.onnxruntime._options import refuse

Tensor = Array | DeviceArray


def device_of(device_type: str, device_id: int) -> str | None:
    """The URI of a CUDA device, or None for the host."""
    if device_type.lower() not in ("cpu", "cuda", "gpu"):
        refuse(f"memory on the device '{device_type}'", "use 'cpu' or 'cuda'")
    return None if device_type.lower() == "cpu" else f"cuda://{device_id}"


def placed(value: Any, uri: str | None) -> Any:
    """The value on a device or on the host, copied only if it is not there already."""
    if isinstance(value, DeviceArray) and value._device.uri() != uri:
        value = np.asarray(value)
    return DeviceArray._copy_of(uri, value) if uri and isinstance(value, np.ndarray) else value


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From one of NumPy's types, or from a number of TensorProto.DataType."""
    is_number = isinstance(element_type, int)
    number = element_type if is_number else ONNX_NUMBERS.get(np.dtype(element_type).name, 0)
    dtype = onnx_dtype(number)
    if dtype is None or is_packed(dtype):
        refuse(f"an OrtValue of the element type {element_type}", "pass `run` an array")
    return dtype


def array_at(address: int, element_type: Any, shape: Sequence[int], uri: str | None) -> Tensor:
    """A view of memory that the caller owns."""
    dtype, sizes = _dtype(element_type), tuple(map(int, shape))
    byte_count = math.prod(sizes) * dtype.itemsize
    if min(sizes, default=0) < 0 or (byte_count and not address):
        raise InvalidArgumentError(f"no tensor of the shape {list(sizes)} is at address {address}")
    if uri:
        return DeviceArray(uri, None, address, dtype, sizes)
    if not byte_count:
        return np.empty(sizes, dtype)
    return np.ndarray(sizes, dtype, memoryview((ctypes.c_char * byte_count).from_address(address)))


def unwrap(value: Any) -> Any:
    """A lone integer comes to the host, since the model may have to be compiled for its value."""
    value = value._value if isinstance(value, OrtValue) else value
    is_count = isinstance(value, DeviceArray) and value.size == 1 and value.dtype.kind in "iu"
    return np.asarray(value) if is_count else value


class OrtValue:
    """It shares the memory of the array that it is made from, if that is contiguous."""

    def __init__(self, value: Any) -> None:
        self._value = value  # an array, a list, or None for an empty optional

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        dense = np.asarray(array, _dtype(array.dtype.newbyteorder("=")), order="C")
        return cls(placed(dense, device_of(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, array: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Reads the array's bits as another type of the same width."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise InvalidArgumentError(f"{array.dtype} is not as wide as {dtype}")
        return cls(np.asarray(array, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(
            np.zeros(shape, _dtype(element_type)), device_type, device_id
        )

    @classmethod
    def from_dlpack(cls, tensor: Any, /) -> "OrtValue":
        foreign = _dlpack.ForeignTensor(tensor, "the tensor")
        if foreign.device[0] == _dlpack.CUDA:
            return cls(from_foreign(foreign, "the tensor", f"cuda://{foreign.device[1]}"))
        return cls.ortvalue_from_numpy(to_numpy(tensor, "the tensor"))

    def _tensor(self) -> Tensor:
        if not isinstance(self._value, np.ndarray | DeviceArray):
            raise FailedPreconditionError("this OrtValue is not a tensor")
        return self._value

    def numpy(self) -> Array:
        return np.asarray(self._tensor())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy().astype(dtype or self._tensor().dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def update_inplace(self, source: "Tensor | OrtValue") -> None:
        target = self._tensor()
        array = source._tensor() if isinstance(source, OrtValue) else source
        if (array.dtype, array.size) != (target.dtype, target.size):
            raise FailedPreconditionError(
                f"{array.dtype}{list(array.shape)} does not fit {target.dtype}{list(target.shape)}"
            )
        if isinstance(target, DeviceArray):
            target._assign(array)
        else:
            target[...] = np.asarray(array).reshape(target.shape)

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return tensor._address if isinstance(tensor, DeviceArray) else tensor.ctypes.data

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def element_type(self) -> int:
        return ONNX_NUMBERS[self._tensor().dtype.name]

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({tensor_type_name(self._value[0].dtype if self._value else None)})"
        return tensor_type_name(self._tensor().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def device_name(self) -> str:
        return "cuda" if isinstance(self._value, DeviceArray) else "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | DeviceArray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and not any(isinstance(i, dict) for i in self._value)

    def is_sparse_tensor(self) -> bool:
        return False
