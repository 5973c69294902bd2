"""Compiles a language model, or finds its module in the cache."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from eyrie import _cache, _native
from eyrie._compile import Progress, device_flags, write_module
from eyrie._errors import InvalidArgumentError
from eyrie._model import Model, Weights
from eyrie._scratch import scratch_folder
from eyrie._sources import Source
from eyrie.llm._files import parts_of, version_of

_TARGET = re.compile("-+(target=|iree-hal-target-)")


def _holds_blocks(path: Path) -> bool:
    if path.is_dir():
        return False
    from eyrie.llm._gguf import holds_blocks  # which is slow, and so is left until it is needed

    return holds_blocks(parts_of(path)[0])


def _compile(
    path: Path, flags: list[str], if_quantised: list[str], progress: Progress | None
) -> tuple[_native.Module, list[str]]:
    version = version_of(path)
    key = _cache.module_key(version, flags, if_quantised)
    if found := _cache.find_module(key):
        return found
    if if_quantised and (
        any("-quantize-weights=" in flag for flag in flags) or _holds_blocks(path)
    ):
        flags = flags + if_quantised
    with scratch_folder() as folder:
        output = folder / "model.eyr"
        notes = write_module(Source(str(path)), output, flags, {}, {}, progress)
        if version_of(path) == version:
            _cache.add_module(key, output, notes)
        return _native.Module(os.fsencode(output)), notes


def open_module(
    path: Path, quantize: str | None, device: str, flags: Sequence[str], progress: Progress | None
) -> Model:
    if quantize not in (None, "int8", "int4"):
        raise InvalidArgumentError(f"quantize is None, 'int8' or 'int4', and not {quantize!r}")
    flags = device_flags(device, flags)
    own = [f"--quantize-weights={quantize}"] if quantize else []
    if "--target=cpu" in flags or not any(_TARGET.match(flag) for flag in flags):
        own.append("--quantize-activations")  # this touches only the matmuls of quantised weights
    # A GPU's matrix units need 16 bits, and f16 would overflow in some models.
    keeps_precision = "--target=cuda" not in flags or any("-precision" in flag for flag in flags)
    module, notes = _compile(
        path, own + flags, [] if keeps_precision else ["--precision=bf16"], progress
    )
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return Model(module, device, Weights(None), None)
