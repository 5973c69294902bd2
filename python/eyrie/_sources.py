"""Brings each kind of model into a form that the compiler reads."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eyrie._errors import InvalidArgumentError


class Source(NamedTuple):
    path: str  # with `data`, it only names the model in messages
    data: bytes | None = None
    pytrees: Any = None  # the structure of the arguments of a JAX function or a PyTorch module


def _is_instance(value: Any, package: str, *attributes: str) -> bool:
    """A package that was never imported has made no value, and must not be imported to check."""
    kind: Any = sys.modules.get(package)
    for attribute in attributes:
        kind = getattr(kind, attribute, None)
    return kind is not None and isinstance(value, kind)


def _export_torch(
    model: Any, inputs: Sequence[Any], named: Mapping[str, Any], dynamic_shapes: Any, folder: Path
) -> Source:
    from eyrie import _torch_export  # which imports PyTorch

    path = folder / f"{type(model).__name__}.pt2"
    signature = _torch_export.export(model, inputs, named, dynamic_shapes, path)
    return Source(str(path), None, signature)


def _lower_jax(function: Any, inputs: Sequence[Any], named: Mapping[str, Any]) -> Source:
    from eyrie import _pytrees  # which imports JAX

    text, pytrees = _pytrees.lower(function, inputs, named)
    return Source(f"<{getattr(function, '__name__', 'function')}>", text.encode(), pytrees)


def _is_text(source: str) -> bool:
    return "\n" in source or ("{" in source and "@" in source and not os.path.exists(source))


def resolve(
    model: Any, inputs: Sequence[Any], named: Mapping[str, Any], dynamic_shapes: Any, folder: Path
) -> Source:
    """Any file that it needs goes into `folder`."""
    if isinstance(model, Source):
        return model
    is_torch = _is_instance(model, "torch", "nn", "Module") or _is_instance(
        model, "torch.export", "ExportedProgram"
    )
    if named and not is_torch and not callable(model):
        raise TypeError(f"compile() got an unexpected keyword argument '{next(iter(named))}'")
    if is_torch:
        return _export_torch(model, inputs, named, dynamic_shapes, folder)
    if dynamic_shapes is not None:
        raise InvalidArgumentError("dynamic_shapes applies only to a PyTorch module")
    if callable(model):
        return _lower_jax(model, inputs, named)
    if inputs:
        raise InvalidArgumentError("only a JAX function or a PyTorch module takes example inputs")
    if _is_instance(model, "onnx", "ModelProto"):
        return Source("<ModelProto>", model.SerializeToString())
    if isinstance(model, bytes | bytearray | memoryview):
        return Source("<bytes>", bytes(model))
    if isinstance(model, str) and _is_text(model):
        return Source("<text>", model.encode())
    if isinstance(model, str | os.PathLike):
        return Source(os.fsdecode(model))
    raise InvalidArgumentError(
        f"cannot compile a {type(model).__name__}; give a path, ONNX bytes, an onnx.ModelProto, "
        "MLIR text, a JAX function or a PyTorch module"
    )
