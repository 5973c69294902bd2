"""Finds the tensors that a module changes, by running it once and then undoing that.

`torch.export` does not see every write, such as one through `.data`, which would then be lost.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _tensors_in(value: Any) -> list[Any]:
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor) and not x.is_sparse]


def _memory_of(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


class _Watcher(TorchDispatchMode):
    """Notes what is read, and keeps a copy of any of the watched memory that is written to."""

    supports_higher_order_operators = True

    def __init__(self, watched: set[int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call,unused-ignore]
        self._watched = watched
        self.read: set[int] = set()
        self.originals: dict[int, tuple[Any, Any]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.read.update(map(_memory_of, _tensors_in((args, kwargs))))
        declared = func._schema.arguments if hasattr(func, "_schema") else []
        given = {argument.name: value for argument, value in zip(declared, args, strict=False)}
        given |= kwargs
        written = [x.name for x in declared if x.alias_info and x.alias_info.is_write]
        if given.get("training") or given.get("use_input_stats"):
            written += ["running_mean", "running_var"]  # which batch norm does not declare
        for tensor in _tensors_in([given.get(name) for name in written]):
            if (memory := _memory_of(tensor)) in self._watched and memory not in self.originals:
                storage = tensor.untyped_storage()
                self.originals[memory] = storage, storage.clone()
        return func(*args, **kwargs)


def _tables(module: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each dict that holds attributes of the module or of its parts, with a prefix for its keys."""
    for path, part in module.named_modules():
        for table in part._parameters, part._buffers, vars(part):
            yield f"{path}." if path else "", table


def _own_tensors(module: Any) -> dict[str, Any]:
    return {
        prefix + key: value
        for prefix, table in _tables(module)
        for key, value in table.items()
        if isinstance(value, torch.Tensor) and not value.is_sparse
    }


@contextlib.contextmanager
def restoring(module: Any) -> Iterator[None]:
    """Undoes assignments to the module's attributes and to their `.data`, and random draws."""
    tables = [(table, dict(table)) for _, table in _tables(module)]
    tensors = [(tensor, tensor.detach()) for tensor in _own_tensors(module).values()]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for table, saved in tables:
            table.clear()
            table.update(saved)
        for tensor, data in tensors:
            if _memory_of(tensor) != _memory_of(data):
                tensor.data = data


def find_writes(
    module: Any, inputs: Sequence[Any], named: Mapping[str, Any]
) -> list[list[str | int]]:
    """For each changed tensor, its names in the module or its position among the inputs' leaves."""
    tensors: dict[str | int, Any] = dict(_own_tensors(module).items())
    tensors.update(enumerate(tree_leaves((inputs, named))))
    memories = {key: _memory_of(x) for key, x in tensors.items() if _tensors_in(x)}
    watcher = _Watcher(set(memories.values()))
    try:
        with restoring(module):
            with watcher:
                module(*inputs, **named)
            now = {name: _memory_of(tensor) for name, tensor in _own_tensors(module).items()}
    finally:
        for storage, original in watcher.originals.values():
            storage.copy_(original)
    # A tensor that is replaced without having been read is a cache, and carries nothing over.
    changed = watcher.originals.keys() | {
        memory
        for key, memory in memories.items()
        if isinstance(key, str) and memory in watcher.read and now.get(key) != memory
    }
    return [[key for key in memories if memories[key] == memory] for memory in changed]
