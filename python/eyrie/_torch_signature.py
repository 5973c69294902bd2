"""Lets a compiled PyTorch module take the module's own arguments, and write to them as it does."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from eyrie._errors import InvalidArgumentError
from eyrie._function import Function, Port, Results
from eyrie._torch_tensors import to_torch


def by_path(
    names: Sequence[str],
    inputs: Sequence[Any],
    named: Mapping[str, Any],
    whole: Container[str] = (),
) -> dict[str, Any]:
    """Each leaf of the arguments, under a key that is the same by position as by name.

    An argument whose key is in `whole` is one leaf, even if it is a list of numbers.
    """
    arguments = {names[i] if i < len(names) else str(i): x for i, x in enumerate(inputs)}
    leaves = {}
    for name, value in {**arguments, **named}.items():
        parts = [((), value)] if name in whole else tree_flatten_with_path(value)[0]
        leaves.update({name + keystr(path): leaf for path, leaf in parts})
    return leaves


class Signature:
    """The module sees only tensors. Other arguments were fixed when it was traced."""

    def __init__(
        self, names: Sequence[str], paths: Mapping[str, str], fixed: Mapping[str, Any]
    ) -> None:
        """`paths` has the leaf for each port, and `fixed` the value of each other leaf."""
        self._names, self._paths, self._fixed = names, paths, fixed
        self._written: list[int] = []  # the inputs for which the last results are new values

    def fitted_to(self, function: Function) -> "Signature | None":
        """None if the arguments are just the function's ports, and none is written to."""
        names, results = ([port.name for port in x] for x in (function.inputs, function.outputs))
        self._paths = {name: self._paths[name] for name in names}
        self._written = [i for i, name in enumerate(names) if f"{name}_written" in results]
        is_plain = all(path == name for name, path in self._paths.items())
        return None if is_plain and not self._fixed and not self._written else self

    def flatten(
        self, inputs: Sequence[Any], named: Mapping[str, Any], ports: Sequence[Port]
    ) -> list[Any]:
        """The tensors themselves will also do, by position or by the names of the ports."""
        leaves = by_path(self._names, inputs, named, self._paths.values())
        if leaves.keys() - self._fixed.keys() == set(self._paths.values()):
            for path in leaves.keys() & self._fixed.keys():
                given, traced = leaves[path], self._fixed[path]
                if isinstance(given, torch.Tensor | np.ndarray) or given != traced:
                    raise InvalidArgumentError(f"argument {path} was traced as {traced!r}")
            tensors = [leaves[path] for path in self._paths.values()]
        else:
            rest = [port.name for port in ports[len(inputs) :]]
            if len(inputs) > len(ports) or named.keys() != set(rest):
                raise InvalidArgumentError(
                    f"the inputs are not like the examples: {list(self._paths)}"
                )
            tensors = [*inputs, *map(named.__getitem__, rest)]
        for i in self._written:
            self._check_target(tensors, i, ports[i].name)
        return tensors

    @staticmethod
    def _check_target(tensors: Sequence[Any], position: int, name: str) -> None:
        target = tensors[position]
        is_writable = isinstance(target, np.ndarray) and target.flags.writeable
        if not is_writable and not isinstance(target, torch.Tensor):
            raise InvalidArgumentError(f"'{name}' is written to, so pass a tensor or an array")
        if sum(x is target for x in tensors) > 1:
            raise InvalidArgumentError(f"'{name}' is written to, so it cannot be another input too")

    def unflatten(self, inputs: Sequence[Any], results: Any) -> Any:
        if not self._written:
            return results
        leaves = list(results) if isinstance(results, Results) else [results]
        kept = len(leaves) - len(self._written)
        for position, value in zip(self._written, leaves[kept:], strict=True):
            if isinstance(target := inputs[position], torch.Tensor):
                target.detach().copy_(to_torch(value, target.dtype))
            else:
                target[...] = value
        if kept < 2:
            return leaves[0] if kept else None
        given = Results(leaves[:kept])
        given.names = results.names[:kept]
        return given
