"""A backend for inference: `torch.compile(model, backend="eyrie")`.

AOTAutograd turns Dynamo's graph into pure ATen operators, and afterwards writes back what the graph
changed. `_torch_partition` picks out the parts that Eyrie can compile, and `_torch_parts` runs
each of them.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext

from eyrie._errors import InvalidArgumentError, UnimplementedError
from eyrie._torch_operators import is_known, is_random, name_of, unknown_targets
from eyrie._torch_partition import partition
from eyrie._torch_parts import CompiledPart, Settings

__all__ = ["backend"]

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@functools.cache
def _decompositions() -> dict[Any, Any]:
    table = core_aten_decompositions().items()
    return {
        target: rule for target, rule in table if not is_known(target) and not is_random(target)
    }


def _settings(mode: str | None, options: dict[str, Any]) -> Settings:
    if mode and mode not in _MODES:
        raise InvalidArgumentError(f"mode is {mode!r}, and not one of {', '.join(_MODES)}")
    names = [field.name for field in dataclasses.fields(Settings)]
    if others := [name for name in options if name not in names]:
        warnings.warn(f"Eyrie ignores the options {others}; its own are {names}", stacklevel=3)
    return Settings(**{name: options[name] for name in names if name in options})


def _weights_of(pure: Any) -> set[Any]:
    """The placeholders for parameters and buffers, but for those that the graph writes to."""
    facts: Any = TracingContext.get().fw_metadata
    nodes = pure.graph.find_nodes(op="placeholder")
    if len(nodes) != len(facts.input_info):  # as when a subclass of Tensor has been taken apart
        return set()
    return {nodes[i] for i in facts.static_input_indices if not facts.input_info[i].mutates_data}


def _warn_of_unknown_operators(pure: Any) -> None:
    targets = [x for x in unknown_targets(pure.graph.nodes) if hasattr(x, "namespace")]
    if names := [name_of(target) for target in targets if not is_random(target)]:
        warnings.warn(f"Eyrie leaves these operators to PyTorch: {', '.join(names)}", stacklevel=2)


def _refuse_gradients(*_: Any) -> Any:
    raise UnimplementedError("Eyrie is for inference, and computes no gradients")


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """The options are `flags`, as for `eyrie compile`, and `freezing`. All modes are the same."""
    compile_part = functools.partial(CompiledPart, settings=_settings(mode, options or {}))

    def compile_forward(pure: Any, _: Any) -> Any:
        _warn_of_unknown_operators(pure)
        return make_boxed_func(partition(pure, _weights_of(pure), compile_part).forward)

    lower: Callable[..., Callable[..., Any]] = aot_autograd(
        fw_compiler=compile_forward, bw_compiler=_refuse_gradients, decompositions=_decompositions()
    )
    if not torch.is_grad_enabled() or not any(
        getattr(x, "requires_grad", 0) for x in example_inputs
    ):
        return lower(graph, example_inputs)
    warnings.warn("Eyrie computes no gradients; call it under torch.no_grad()", stacklevel=2)
    with torch.no_grad():
        run: Callable[..., Any] = torch.no_grad()(lower(graph, example_inputs))
    return run
