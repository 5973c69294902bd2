"""Compiles a model of any kind."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eyrie import _cuda, _native, _sources
from eyrie._errors import InvalidArgumentError
from eyrie._host_functions import HostFunctions
from eyrie._inputs import to_numpy
from eyrie._model import Model, Parameters, Weights
from eyrie._scratch import scratch_folder

# Called with a phase, how much of it is done, and its total, which is 0 if that is unknown.
Progress = Callable[[str, int, int], object]

_GPU_DRIVERS = ("cuda", "hip", "vulkan", "webgpu")
_AMPERE, _HOPPER = 80, 90


def _target_flags(device: str, flags: Sequence[str]) -> list[str]:
    """A GPU needs code of its own, so the device chooses the target unless a flag does."""
    driver = device.partition("?")[0].partition("://")[0]
    is_chosen = any(flag.lstrip("-").startswith(("target=", "iree-hal-target-")) for flag in flags)
    return [f"--target={driver}"] if driver in _GPU_DRIVERS and not is_chosen else []


def _generation_flags(device: str, flags: Sequence[str]) -> list[str]:
    """CUDA code is for the card that will run it, unless a flag names another.

    The default, sm_80, is the same code as any later card but Hopper would get, and is portable.
    """
    number = _cuda.device_number(device)
    if number is None or any("iree-cuda-target" in flag for flag in flags):
        return []
    capability = _cuda.capability(number)
    has_own_code = 0 < capability < _AMPERE or capability == _HOPPER
    return [f"--iree-cuda-target=sm_{capability}"] if has_own_code else []


def device_flags(device: str, flags: Sequence[str]) -> list[str]:
    """The flags, with those that the device calls for."""
    if isinstance(flags, str):
        raise InvalidArgumentError(f"flags is a list of strings, such as [{flags!r}]")
    return [*flags, *_target_flags(device, flags), *_generation_flags(device, flags)]


def _binding_flags(values: Mapping[str, Any], folder: Path) -> list[str]:
    flags = []
    for index, (name, value) in enumerate(values.items()):
        np.save(
            path := folder / f"{index}.npy", to_numpy(value, f"input '{name}'"), allow_pickle=False
        )
        flags.append(f"--bind={name}=@{path}")
    return flags


def _wheel_flags() -> list[str]:
    """Where the extras' compilers may be. The working folder is no place to look for programs."""
    folders = (str(folder) for folder in sys.path)
    return [f"--site-packages={folder}" for folder in folders if os.path.isabs(folder)]


def write_module(
    source: _sources.Source,
    output: Path,
    flags: Sequence[str],
    dims: Mapping[str, int],
    bind: Mapping[str, Any],
    progress: Progress | None = None,
) -> list[str]:
    """Gives the compiler's warnings. `output` must be in a scratch folder."""
    flags = [*flags, *_binding_flags(bind, output.parent), *_wheel_flags()]
    flags += [f"--dim={dim}={size}" for dim, size in dims.items()]
    notes: list[str] = []
    encoded = tuple(map(os.fsencode, flags))
    _native.compile(
        os.fsencode(source.path), source.data, os.fsencode(output), encoded, notes, progress
    )
    if not output.exists():
        raise InvalidArgumentError("--compile-to gives text and no model; use `eyrie compile`")
    return notes


def compile(
    model: Any,
    *example_inputs: Any,
    device: object = "local-task",
    flags: Sequence[str] = (),
    dims: Mapping[str, int] | None = None,
    bind: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    parameters: Parameters | None = None,
    host_functions: HostFunctions | None = None,
    **example_keywords: Any,
) -> Model:
    """Compiles a path, ONNX bytes, a ModelProto, MLIR text, a JAX function or a PyTorch module.

    The last two need `example_inputs`, and `dynamic_shapes` is as for `torch.export`. `flags` are
    those of `eyrie compile`, `dims` pins named sizes, and `bind` makes inputs constants. The
    other arguments are as for `load`, and any further keywords are examples too.
    """
    uri = _cuda.device_uri(device)
    flags = device_flags(uri, flags)
    with scratch_folder() as folder:
        source = _sources.resolve(model, example_inputs, example_keywords, dynamic_shapes, folder)
        path = folder / "model.eyr"
        notes = write_module(source, path, flags, dims or {}, bind or {})
        module = _native.Module(os.fsencode(path))
    for note in notes:
        if not any(f" {name} is a custom operator" in note for name in host_functions or ()):
            warnings.warn(note, stacklevel=2)
    compiled = Model(module, uri, Weights(parameters), host_functions)
    compiled._pytrees = source.pytrees and source.pytrees.fitted_to(compiled._default)
    return compiled
