"""Lowers a JAX function, and lets its model take and give the same pytrees as the function."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from eyrie._errors import InvalidArgumentError
from eyrie._function import Function, Port


def _is_key(leaf: Any) -> bool:
    dtype = getattr(leaf, "dtype", None)
    return type(dtype).__module__.startswith("jax") and jax.dtypes.issubdtype(
        dtype, jax.dtypes.prng_key
    )


def _generator_of(key: Any) -> Any:
    """Only a key can say, so this asks a traced one."""
    found = []
    jax.eval_shape(lambda traced: found.append(jax.random.key_impl(traced)), key)
    return found[0]


def _parameter_names(function: Any) -> list[str]:
    """Those that a call may give either by position or by name, if they can be known."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _as_jax_would(leaf: Any, port: Port) -> Any:
    """A typed key travels as its words, and JAX narrows 64-bit arrays unless told not to."""
    if _is_key(leaf):
        return jax.random.key_data(leaf)
    is_wide = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype != port.dtype
    if is_wide and jax.dtypes.canonicalize_dtype(leaf.dtype) == port.dtype:
        return np.asarray(leaf, port.dtype)
    return leaf


class Pytrees:
    """The structure of a function's arguments and results. The module sees only their leaves."""

    def __init__(self, lowered: Any, names: list[str], positional_count: int) -> None:
        self._inputs, self._names, self._positional_count = lowered.in_tree, names, positional_count
        leaves, self._outputs = jax.tree.flatten(lowered.out_info)
        self._generators = [_generator_of(leaf) if _is_key(leaf) else None for leaf in leaves]

    def fitted_to(self, _function: Function) -> "Pytrees":
        return self

    def _as_lowered(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Passes each argument by position or by name, as its example was."""
        positional, keywords = list(inputs), dict(named)
        for name in self._names[len(inputs) : self._positional_count]:
            if name not in keywords:
                break
            positional.append(keywords.pop(name))
        while self._positional_count < len(positional) <= len(self._names):
            if (name := self._names[len(positional) - 1]) in keywords:
                break
            keywords[name] = positional.pop()
        return tuple(positional), keywords

    def flatten(
        self, inputs: Sequence[Any], named: Mapping[str, Any], ports: Sequence[Port]
    ) -> list[Any]:
        """The leaves themselves will also do, by position or by the names of the ports."""
        try:
            leaves = self._inputs.flatten_up_to(self._as_lowered(inputs, named))
        except ValueError as error:
            rest = [port.name for port in ports[len(inputs) :]]
            are_leaves = len(inputs) <= len(ports) and named.keys() == set(rest)
            if not are_leaves or any(isinstance(value, Mapping) for value in inputs):
                raise InvalidArgumentError(
                    f"the inputs are not like the examples: {error}"
                ) from None
            leaves = [*inputs, *map(named.__getitem__, rest)]
        return [_as_jax_would(leaf, port) for leaf, port in zip(leaves, ports, strict=True)]

    def unflatten(self, _inputs: Sequence[Any], results: Any) -> Any:
        leaves = [results] if len(self._generators) == 1 else results or ()
        return self._outputs.unflatten(
            leaf if kind is None else jax.random.wrap_key_data(np.asarray(leaf), impl=kind)
            for leaf, kind in zip(leaves, self._generators, strict=True)
        )


def lower(function: Any, inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[str, Pytrees]:
    # Without keep_unused, an argument that the function ignores would leave the signature.
    lowered = jax.jit(function, keep_unused=True).lower(*inputs, **named)
    return lowered.as_text("stablehlo"), Pytrees(lowered, _parameter_names(function), len(inputs))
