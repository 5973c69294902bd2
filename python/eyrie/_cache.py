"""Keeps sessions' modules, and copies of their models, in the folder of the kernel cache.

The compiler's `toolchain/cache.h` sets the rules: how entries are named, and which go when the
folder is full. An entry appears whole, by a rename, and never changes, so processes need no lock.
One that is missing, damaged or unwritable is no error. Entries hold weights, so only their owner
may read them.
"""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from eyrie import _native
from eyrie._errors import Error

_BUILD = (_native.__file__, (_facts := os.stat(_native.__file__)).st_size, _facts.st_mtime_ns)


def _path(name: str) -> Path | None:
    folder = _native.describe_cache()[0]
    return Path(os.fsdecode(folder), name) if folder else None


def _find(name: str) -> Path | None:
    """Marks the entry as used. Another process may still remove it before it is opened."""
    if not (path := _path(name)) or not os.access(path, os.R_OK):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return path


def open_entry(name: str) -> IO[bytes] | None:
    """An open entry can still be read after it has been removed."""
    with contextlib.suppress(OSError):
        if path := _find(name):
            return path.open("rb")
    return None


def read(name: str) -> bytes:
    """Empty if there is no such entry."""
    with contextlib.suppress(OSError):
        if path := _find(name):
            return path.read_bytes()
    return b""


def add(name: str, size: int, write: Callable[[IO[bytes]], object]) -> None:
    """`write` gives the entry its `size` bytes, unless the cache cannot take them."""
    if not (path := _path(name)) or size > _native.describe_cache()[1]:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # With an entry's name, a file that a killed process leaves behind goes in its turn.
        descriptor, temporary = tempfile.mkstemp(".tmp", f"{name}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                write(file)
            os.replace(temporary, path)
        except BaseException:
            os.unlink(temporary)
            raise
        _native.count_in_cache(size)


def add_bytes(name: str, data: bytes) -> None:
    add(name, len(data), lambda file: file.write(data))


def module_key(*causes: object) -> str:
    """A name for what this build makes of `causes` on this processor."""
    toolchain = [os.environ.get(name) for name in ("EYRIE_CC", "EYRIE_NVRTC", "EYRIE_HIPRTC")]
    text = repr((_BUILD, _native.describe_cache()[2], toolchain, causes))
    return hashlib.sha256(text.encode()).hexdigest()


def find_module(key: str) -> tuple[_native.Module, list[str]] | None:
    """The module, and the warnings that compiling it gave."""
    if (module := _find(f"{key}.eyr")) and (notes := read(f"{key}.json")):
        with contextlib.suppress(Error, ValueError):
            return _native.Module(os.fsencode(module)), json.loads(notes)
    return None


def add_module(key: str, path: Path, notes: list[str]) -> None:
    with path.open("rb") as module:
        add(f"{key}.eyr", path.stat().st_size, lambda file: shutil.copyfileobj(module, file))
    add_bytes(f"{key}.json", json.dumps(notes).encode())
