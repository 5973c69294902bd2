"""Turns whatever a caller passes into memory that the runtime can read."""

import sys
import threading
from typing import Any

import numpy as np

from eyrie import _cuda, _device_array, _dlpack, _dtypes, _native
from eyrie._device_array import DeviceArray
from eyrie._errors import InvalidArgumentError, make_error


def _from_python(value: Any, what: str, dtype: np.dtype[Any]) -> _dtypes.Array:
    """Numbers and lists have no type of their own, so they take the one that is wanted."""
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "biufc":
            raise TypeError(f"it is a {type(value).__name__} that does not hold numbers")
        converted = np.asarray(value, dtype)
        if _dtypes.is_integral(dtype) and not np.array_equal(converted.astype(given.dtype), given):
            raise ValueError("that would change its values")
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"{what} cannot become {dtype}: {error}") from None
    return converted


def _is_foreign(value: Any) -> bool:
    return not isinstance(value, np.ndarray | np.generic) and _dlpack.is_offered(value)


def _from_foreign(tensor: _dlpack.ForeignTensor, value: Any, what: str) -> _dtypes.Array:
    if tensor.device[0] in _dlpack.ON_HOST:
        return tensor.view()
    if hasattr(value, "__array__"):
        return np.asarray(value)
    raise InvalidArgumentError(f"{what} is on DLPack's device {tensor.device}; copy it to the host")


def to_numpy(value: Any, what: str) -> _dtypes.Array:
    """As numpy.asarray, but it also takes DLPack tensors."""
    if _is_foreign(value):
        return _from_foreign(_dlpack.ForeignTensor(value, what), value, what)
    return np.asarray(value)


def as_array(value: Any, what: str, dtype: np.dtype[Any]) -> _dtypes.Array:
    """An array in the host's byte order. One that has a type keeps it, even if that is wrong."""
    if hasattr(value, "__array__") or isinstance(value, memoryview) or _is_foreign(value):
        array = to_numpy(value, what)
    else:
        array = _from_python(value, what, dtype)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _number_of(given: np.dtype[Any], name: str, wanted: np.dtype[Any]) -> int:
    if given != wanted:
        raise InvalidArgumentError(f"input '{name}' must hold {wanted}, but it holds {given}")
    return _dtypes.number_of(given)


# Its memory or its address, its type and shape, what keeps it alive, and its stream (native.h).
_Converted = tuple[Any, int, tuple[int, ...], Any, int]


def _lend_from_torch(
    value: Any, wanted: np.dtype[Any], device: _native.Device
) -> _Converted | None:
    """None unless the tensor suits. Going by DLPack takes longer than a small model does."""
    number, uri = value.get_device(), device.uri()
    if number != _cuda.device_number(uri) or str(value.dtype) != f"torch.{_dtypes.name_of(wanted)}":
        return None
    if _dtypes.is_packed(wanted) or value.is_sparse or value.is_nested:
        return None
    plain_type = sys.modules["torch"].Tensor
    if table := getattr(plain_type, "__dlpack_c_exchange_api__", None):
        device.accept_tensors(plain_type, table, number)  # so that later calls do not come here
    tensor = _dlpack.plain_torch_tensor(value)
    stream = _device_array.torch_stream(number)
    return tensor.data_ptr(), _dtypes.number_of(wanted), tuple(tensor.shape), tensor, stream


def _lend(array: DeviceArray, name: str, wanted: np.dtype[Any]) -> _Converted:
    array = _device_array.aligned(array)
    stream = -1 if isinstance(array._owner, _native.Tensor) else 0
    return array._address, _number_of(array.dtype, name, wanted), array.shape, array, stream


def _convert(value: Any, name: str, number: int, device: _native.Device) -> _Converted:
    """The extension calls this for all but dense NumPy arrays of the right type."""
    wanted, what = _dtypes.numbered(number), f"input '{name}'"
    if isinstance(value, DeviceArray) and value._device is device:
        return _lend(value, name, wanted)
    is_torch_cuda = _dlpack.is_torch_tensor(value) and value.is_cuda
    if is_torch_cuda and (lent := _lend_from_torch(value, wanted, device)):
        return lent
    if _is_foreign(value):
        tensor = _dlpack.ForeignTensor(value, what)
        if tensor.device[0] == _dlpack.CUDA:
            return _lend(_device_array.from_foreign(tensor, what, device.uri()), name, wanted)
        value = _from_foreign(tensor, value, what)
    array = as_array(value, what, wanted)
    number = _number_of(array.dtype, name, wanted)
    return _dtypes.to_bytes(array), number, array.shape, None, 0


_native.configure(
    np.ndarray,
    _dtypes.NUMPY_TYPES,
    _convert,
    _dtypes.from_bytes,
    make_error,
    threading.main_thread().ident,
)
