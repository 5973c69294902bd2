"""Compiles machine-learning models, and runs them on NumPy arrays and DLPack tensors."""

from eyrie._compile import compile
from eyrie._device_array import DeviceArray
from eyrie._errors import (
    CancelledError,
    DataLossError,
    Error,
    FailedPreconditionError,
    IncompatibleError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
    UnimplementedError,
)
from eyrie._function import Function, Port, Results
from eyrie._future import Future
from eyrie._model import Model, load
from eyrie._native import VERSION as _VERSION
from eyrie.onnxruntime import InferenceSession, NodeArg, SessionOptions

__version__: str = _VERSION
__all__ = [
    "CancelledError",
    "DataLossError",
    "DeviceArray",
    "Error",
    "FailedPreconditionError",
    "Function",
    "Future",
    "IncompatibleError",
    "InferenceSession",
    "InvalidArgumentError",
    "Model",
    "NodeArg",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Port",
    "ResourceExhaustedError",
    "Results",
    "SessionOptions",
    "UnavailableError",
    "UnimplementedError",
    "compile",
    "load",
]
