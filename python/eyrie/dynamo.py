"""A backend for inference: `torch.compile(model, backend="eyrie")`."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from eyrie._compile import compile
from eyrie._errors import UnimplementedError

__all__ = ["backend"]

_MOST_VARIANTS = 16


def _is_input(value: Any) -> bool:
    """Dynamo passes weights and sizes as arguments too. Those are compiled in as constants."""
    return isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)


def _key(value: Any) -> Hashable:
    if _is_input(value):
        return value.shape, value.dtype, value.device
    if isinstance(value, torch.Tensor):
        return id(value), value.data_ptr(), 0 if value.is_inference() else value._version
    return repr(value)  # which, unlike equality, tells 1 from 1.0 and True


class _Closure(torch.nn.Module):
    """The graph as a function of its true inputs, which gives only its tensors."""

    def __init__(self, graph: Any, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.graph = graph
        self.positions = [i for i, value in enumerate(arguments) if _is_input(value)]
        self.fixed = torch.nn.ParameterList(None if _is_input(x) else x for x in arguments)

    def forward(self, *inputs: Any) -> Any:
        arguments = list(self.fixed)
        for position, value in zip(self.positions, inputs, strict=True):
            arguments[position] = value
        return [value for value in self.graph(*arguments) if isinstance(value, torch.Tensor)]


def _to_torch(result: Any, like: Any) -> Any:
    if not isinstance(result, np.ndarray):
        return torch.from_dlpack(result)
    if result.dtype.kind in "biufc" and result.dtype.isbuiltin == 1:
        return torch.from_numpy(result).to(like.device)
    # PyTorch does not know NumPy's extension types, such as bfloat16.
    return torch.from_numpy(result.view(f"i{result.itemsize}")).view(like.dtype).to(like.device)


class _Variant:
    """The graph, compiled for one set of shapes and weights."""

    def __init__(self, graph: Any, arguments: Sequence[Any], flags: Sequence[str]) -> None:
        self._closure = _Closure(graph, arguments).eval()  # it keeps the weights' ids unique
        inputs = tuple(value.detach().clone() for value in arguments if _is_input(value))
        with torch.no_grad():
            program = torch.export.export(self._closure, inputs).run_decompositions({})
            if any(
                spec.kind.name != "USER_OUTPUT" for spec in program.graph_signature.output_specs
            ):
                raise UnimplementedError(
                    "the graph writes to an input or a buffer, as training does; Eyrie is for "
                    "inference, so call model.eval() or leave that part uncompiled"
                )
            examples = iter(inputs)
            outputs = graph(*(next(examples) if _is_input(x) else x for x in arguments))
        self._outputs = [x.new_empty(0) if isinstance(x, torch.Tensor) else x for x in outputs]
        gpus = [value.device.index for value in inputs if value.is_cuda]
        device = f"cuda://{gpus[0]}" if gpus else "local-task"
        self._model = compile(program, device=device, flags=flags)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        results = self._model(*(arguments[i].contiguous() for i in self._closure.positions))
        tensors = iter([results] if len(self._model.outputs) == 1 else results or [])
        return [
            _to_torch(next(tensors), output) if isinstance(output, torch.Tensor) else output
            for output in self._outputs
        ]


def backend(
    graph: Any, example_inputs: Sequence[Any], *, options: dict[str, Any] | None = None
) -> Callable[..., list[Any]]:
    """`options={"flags": [...]}` gives flags of `eyrie compile`."""
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", 0) for x in example_inputs):
        warnings.warn("Eyrie computes no gradients; call it under torch.no_grad()", stacklevel=2)
    variants: dict[Hashable, _Variant] = {}

    def run(*arguments: Any) -> list[Any]:
        key = tuple(map(_key, arguments))
        if key not in variants:
            if len(variants) == _MOST_VARIANTS:
                del variants[next(iter(variants))]
            variants[key] = _Variant(graph, arguments, (options or {}).get("flags", ()))
        return variants[key](arguments)

    return run
