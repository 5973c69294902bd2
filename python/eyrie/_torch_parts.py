"""Compiles and runs one part of a graph for `torch.compile`, with its sizes left symbolic.

Weights become constants, which the compiler can fold and pack, but which must be compared with a
copy at each call. For a large matrix that costs more than packing gains, so it is passed instead.
"""

import dataclasses
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from eyrie._compile import compile
from eyrie._errors import UnimplementedError
from eyrie._scratch import scratch_folder
from eyrie._torch_archive import Program, outputs_of
from eyrie._torch_tensors import has_numpy_view, memory_order, to_torch
from eyrie._torch_weights import WeightCopies

_LARGE_MATRIX = 1 << 16  # elements
_MOST_VARIANTS = 4
_INTEGER_FUNCTIONS = {
    "Symbol",
    "Integer",
    "Add",
    "Mul",
    "FloorDiv",
    "Mod",
    "PythonMod",
    "Min",
    "Max",
}


@dataclasses.dataclass(frozen=True)
class Settings:
    flags: Sequence[str] = ()
    freezing: bool = False  # the caller promises that no weight changes


def _is_static(tensor: Any) -> bool:
    return all(isinstance(x, int) for x in (*tensor.shape, *tensor.stride()))


def _follows_from(value: Any, symbols: set[Any]) -> bool:
    """Whether the compiler can work a number out from these sizes."""
    if not isinstance(value, torch.SymInt):
        return not isinstance(value, torch.Tensor | torch.SymFloat | torch.SymBool)
    functions = set(re.findall(r"(\w+)\(", sympy.srepr(value.node.expr)))
    return bool(value.node.expr.free_symbols <= symbols and functions <= _INTEGER_FUNCTIONS)


def _passing(example: Any, order: list[int] | None) -> Callable[[Any], Any]:
    if not isinstance(example, torch.Tensor):
        return lambda number: number
    if has_numpy_view(example):
        return (lambda x: x.numpy(force=True).transpose(order)) if order else _as_array
    return lambda x: x.permute(order) if order else x


def _as_array(tensor: Any) -> Any:
    return tensor.numpy(force=True)


def _receiving(example: Any, order: list[int] | None) -> Callable[[Any], Any]:
    """Makes a result into a tensor that is laid out as PyTorch's own would be, or a number."""
    if not isinstance(example, torch.Tensor):
        return lambda result: to_torch(result, torch.int64).item()
    dtype, device = example.dtype, example.device
    inverse = order and sorted(range(len(order)), key=order.__getitem__)

    def receive(result: Any) -> Any:
        tensor = to_torch(result, dtype).to(device)
        # Detached, it does not count as a view, which AOTAutograd would treat with more care.
        return tensor.permute(inverse).detach() if inverse else tensor

    return receive


class _Variant:
    """A part, compiled with the arguments at the positions `constant` as they are now."""

    def __init__(
        self, part: GraphModule, arguments: Sequence[Any], constant: list[int], settings: Settings
    ) -> None:
        self._constant = [] if settings.freezing else constant
        self._copies = WeightCopies([arguments[i] for i in self._constant])
        weights = {i: arguments[i] for i in constant}
        weights.update(zip(self._constant, self._copies.tensors, strict=True))
        # Frozen weights are known by their ids, which no other tensor can have while they live.
        self._frozen = list(weights.values()) if settings.freezing else []
        self._inputs: list[tuple[int, Callable[[Any], Any]]] = []
        self._outputs: list[Callable[[Any], Any]] = []
        program = Program()
        self._add_inputs(program, part.graph.find_nodes(op="placeholder"), weights)
        program.graph.add_calls(part.graph)
        for node in outputs_of(part.graph):
            example = node.meta["val"]
            order = memory_order(example) if isinstance(example, torch.Tensor) else None
            program.add_output(node, order=order)
            self._outputs.append(_receiving(example, order))
        values = [node.meta.get("val") for node in part.graph.nodes]
        gpus = [x.device for x in values if getattr(x, "is_cuda", False)]
        with scratch_folder() as folder:
            program.save(path := folder / "graph.pt2")
            self._model = compile(
                path, device=gpus[0] if gpus else "local-task", flags=settings.flags
            )

    def _add_inputs(self, program: Program, nodes: Sequence[Node], weights: dict[int, Any]) -> None:
        values = [node.meta["val"] for node in nodes]
        sizes = [size for x in values for size in getattr(x, "shape", [x])]
        symbolic = [size.node for size in sizes if isinstance(size, torch.SymInt)]
        if symbolic:
            program.add_ranges(symbolic[0].shape_env.var_to_range)
        shapes = [size for x in values for size in getattr(x, "shape", ())]
        symbols = {size.node.expr for size in shapes if isinstance(size, torch.SymInt)}
        for i, (node, value) in enumerate(zip(nodes, values, strict=True)):
            if i in weights:
                program.add_weight(node, node.name, weights[i])
            elif _follows_from(value, symbols):
                program.graph.define(node)
            else:
                order = memory_order(value) if isinstance(value, torch.Tensor) else None
                program.add_input(node, order)
                self._inputs.append((i, _passing(value, order)))

    def changed_weights(self, arguments: Sequence[Any]) -> set[int]:
        if not self._constant:
            return set()
        changed = self._copies.changed([arguments[i] for i in self._constant])
        return {self._constant[i] for i in changed}

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        given = self._model(*[convert(arguments[i]) for i, convert in self._inputs])
        results = [given] if len(self._outputs) == 1 else given
        return [convert(x) for convert, x in zip(self._outputs, results, strict=True)]


class CompiledPart:
    """Compiles at the first call, and again if the weights change or are another module's.

    A weight that changes once, as when a checkpoint is loaded, is compiled in again. One that
    changes twice may do so at every call, and is from then on passed like any other tensor. So are
    the weights of a graph that many modules share.
    """

    __name__ = "compiled_part"  # which torch.fx writes in its code

    def __init__(self, part: GraphModule, settings: Settings) -> None:
        self._part, self._settings = part, settings
        nodes = part.graph.find_nodes(op="placeholder")
        self._constant = [i for i, node in enumerate(nodes) if self._suits_a_constant(node)]
        self._variants: dict[tuple[int, ...], _Variant] = {}
        self._changed_before: set[int] = set()
        self._is_left_to_torch = False

    def _suits_a_constant(self, node: Node) -> bool:
        value = node.meta["val"]
        if (
            not node.meta["is_weight"]
            or not isinstance(value, torch.Tensor)
            or not _is_static(value)
        ):
            return False
        # Flags such as --quantize-weights reach only constants.
        is_wanted = self._settings.freezing or self._settings.flags
        return bool(is_wanted or value.ndim != 2 or value.numel() < _LARGE_MATRIX)

    def _pass_from_now_on(self, positions: set[int]) -> None:
        if positions:
            self._constant = [i for i in self._constant if i not in positions]
            self._variants.clear()

    def _key(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        return tuple([id(arguments[i]) for i in self._constant])

    def _variant_for(self, arguments: Sequence[Any]) -> _Variant:
        key = self._key(arguments)
        if variant := self._variants.get(key):
            if not (changed := variant.changed_weights(arguments)):
                return variant
            self._pass_from_now_on(changed & self._changed_before)
            self._changed_before |= changed
        elif len(self._variants) >= _MOST_VARIANTS:
            columns = zip(self._constant, key, *self._variants, strict=True)
            self._pass_from_now_on({i for i, *ids in columns if len(set(ids)) > 1})
        # Compiling is no part of the call, and must not be seen by whatever watches that.
        with torch.no_grad(), _disable_current_modes():
            variant = _Variant(self._part, arguments, self._constant, self._settings)
        self._variants[self._key(arguments)] = variant
        return variant

    def __call__(self, *arguments: Any) -> Any:
        if not self._is_left_to_torch:
            try:
                variant = self._variant_for(arguments)
            except UnimplementedError as error:
                warnings.warn(f"Eyrie leaves a graph to PyTorch: {error}", stacklevel=2)
                self._is_left_to_torch = True
            else:
                return variant(arguments)
        return self._part(*arguments)
