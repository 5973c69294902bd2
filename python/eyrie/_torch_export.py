"""Traces a PyTorch module with `torch.export`, and writes the program for the compiler."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx.experimental import _config as shape_config
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from eyrie._errors import UnimplementedError
from eyrie._torch_archive import Program, outputs_of
from eyrie._torch_operators import is_known, unknown_targets
from eyrie._torch_signature import Signature, by_path
from eyrie._torch_writes import find_writes, restoring

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def _user_inputs(program: Any) -> list[tuple[Any, Any]]:
    """The placeholder and the description of each leaf of the arguments."""
    placeholders = program.graph.find_nodes(op="placeholder")
    pairs = zip(placeholders, program.graph_signature.input_specs, strict=True)
    return [(node, spec) for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def _parameter_names(module: Any) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _named_axes(example: Any, shapes: Any) -> Iterator[tuple[Any, int, str]]:
    """Each tensor and axis that `dynamic_shapes` gives a name, as a string or by a Dim."""
    if not isinstance(shapes, dict | list | tuple):
        return
    for key, item in shapes.items() if isinstance(shapes, dict) else enumerate(shapes):
        if isinstance(example, torch.Tensor):
            if name := item if isinstance(item, str) else getattr(item, "__name__", ""):
                yield example, key, name
        elif isinstance(example, dict | list | tuple):
            with contextlib.suppress(LookupError, TypeError):
                yield from _named_axes(example[key], item)


def _symbol_names(program: Any, leaves: Sequence[Any], named_axes: Any) -> dict[str, str]:
    """Sizes that share a name are one size, unless their examples differ."""
    traced = {id(x): node for x, (node, _) in zip(leaves, _user_inputs(program), strict=True)}
    names: dict[str, str] = {}
    examples: dict[str, int] = {}
    for tensor, axis, name in named_axes:
        size = traced[id(tensor)].meta["val"].shape[axis]
        is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
        if is_symbol and examples.setdefault(name, tensor.shape[axis]) == tensor.shape[axis]:
            names.setdefault(str(size.node.expr), name)
    return names


def _refusal(name: str | int) -> UnimplementedError:
    target = f"input {name}" if isinstance(name, int) else f"its tensor '{name}'"
    return UnimplementedError(
        f"the module writes to {target} in a way that torch.export cannot record; make it a buffer "
        'and change that in place, without `.data`, or use backend="eyrie" of torch.compile'
    )


def _with_writes(program: Any, writes: list[list[str | int]]) -> Any:
    """A functional program lists its writes, so those that the trace missed can be told."""
    guards = program._guards_code
    try:
        program = program.run_decompositions({})
    except (RuntimeError, AssertionError) as error:
        raise _refusal(writes[0][0]) from error
    program._guards_code = guards
    recorded = {spec.target for spec in program.graph_signature.output_specs}
    inputs = [node.name for node, _ in _user_inputs(program)]
    for names in writes:
        if not recorded & {inputs[x] if isinstance(x, int) else x for x in names}:
            raise _refusal(names[0])
    return program


def _guards_of(program: Any) -> list[str]:
    """Libraries test sizes against 1 only for shortcuts, so a size may be 1 as PyTorch lets it be.

    If the module's own code makes such a test, its other branch may well give another result.
    """
    values = [node.meta.get("val") for node, _ in _user_inputs(program)]
    sizes = [x for value in values for x in getattr(value, "shape", ()) if not isinstance(x, int)]
    tests = sizes[0].node.shape_env.guards if sizes else []
    places = [str(test.sloc.framework_loc) for test in tests if 1 in test.expr.args]
    if not all(re.search("(site|dist)-packages", place) for place in places):
        return list(program._guards_code)
    return [guard for guard in program._guards_code if not guard.endswith((" != 1", " > 1"))]


def _trace(
    module: Any, inputs: Sequence[Any], named: Mapping[str, Any], dynamic_shapes: Any
) -> tuple[Any, dict[str, str]]:
    # Two examples that were one tensor would be traced as one input.
    inputs, named = pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().clone(), (tuple(inputs), dict(named))
    )
    writes = find_writes(module, inputs, named)
    by_name = dict(zip(_parameter_names(module), inputs, strict=False)) | dict(named)
    examples = by_name if isinstance(dynamic_shapes, dict) else [*inputs, *named.values()]
    named_axes = list(_named_axes(examples, dynamic_shapes))
    shapes = pytree.tree_map_only(str, lambda _: torch.export.Dim.DYNAMIC, dynamic_shapes)
    # The setting makes 1 a size like any other. A Dim's range would then fail each test against 1.
    has_ranges = any(hasattr(x, "__name__") for x in pytree.tree_leaves(dynamic_shapes))
    is_oblivious = not has_ranges or any(x.shape[axis] == 1 for x, axis, _ in named_axes)
    config: Any = shape_config
    with restoring(module), config.patch(backed_size_oblivious=is_oblivious):
        try:
            program = torch.export.export(module, inputs, named, dynamic_shapes=shapes)
        except (RuntimeError, ValueError, AssertionError) as error:
            if writes and re.search("[Mm]utat|fake tensor", str(error)):
                raise _refusal(writes[0][0]) from error
            raise
    program._guards_code = _guards_of(program)
    leaves = pytree.tree_leaves((inputs, named))
    names = _symbol_names(program, leaves, named_axes)
    return _with_writes(program, writes) if writes else program, names


def _decomposed(program: Any) -> Any:
    """Rewrites the operators that the compiler lacks: to Core ATen, and then by any other rule."""
    has_subclass = any(map(is_traceable_wrapper_subclass, program.state_dict.values()))
    if not has_subclass and not unknown_targets(program.graph.nodes):
        return program
    table = torch.export.default_decompositions()
    for target in [target for target in table.keys() if is_known(target)]:  # noqa: SIM118
        table.pop(target)
    program = program.run_decompositions(table)
    unknown = unknown_targets(program.graph.nodes)
    if not unknown or not all(target in decomposition_table for target in unknown):
        return program
    table.update({target: decomposition_table[target] for target in unknown})
    further = program.run_decompositions(table)
    # The error should name the model's own operators, and not PyTorch's primitives.
    return program if unknown_targets(further.graph.nodes) else further


def _output_names(program: Any) -> list[str]:
    """The results in a dict, such as a transformer's, are named by their keys."""
    structure = program.call_spec.out_spec
    is_flat_dict = structure.num_children == structure.num_leaves and issubclass(
        structure.type or object, dict
    )
    keys = structure.context if is_flat_dict and isinstance(structure.context, list) else []
    taken = {node.name for node in program.graph.nodes}
    return [key if isinstance(key, str) and key not in taken else "" for key in keys]


def _write(program: Any, symbol_names: dict[str, str], guards: list[str], path: Path) -> None:
    written = Program()
    written.symbol_names, written.guards = symbol_names, guards
    written.add_ranges(program.range_constraints)
    weights = {**program.constants, **program.state_dict}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.kind in _WEIGHTS:
            written.add_weight(node, spec.target, weights[spec.target])
        else:
            written.add_input(node)
    written.graph.add_calls(program.graph)
    names = iter(_output_names(program))
    specs = program.graph_signature.output_specs
    for value, spec in zip(outputs_of(program.graph), specs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            written.add_output(value, next(names, ""))
            continue
        kind = spec.kind.name.lower()
        target = {f"{kind.removesuffix('_mutation')}_name": spec.target}
        written.output_specs.append({kind: {"arg": written.graph.add_output(value), **target}})
    written.save(path)


def _signature(program: Any, names: Sequence[str]) -> Signature:
    inputs = _user_inputs(program)
    examples = [node.meta.get("val") for node, _ in inputs]
    paths = by_path(names, *pytree.tree_unflatten(examples, program.call_spec.in_spec))
    leaves = [(path, spec.arg) for path, (_, spec) in zip(paths, inputs, strict=True)]
    fixed = {path: x.value for path, x in leaves if isinstance(x, ConstantArgument)}
    return Signature(names, {x.name: path for path, x in leaves if path not in fixed}, fixed)


def export(
    model: Any, inputs: Sequence[Any], named: Mapping[str, Any], dynamic_shapes: Any, path: Path
) -> Signature:
    """`model` is a module or an ExportedProgram."""
    with torch.no_grad():
        if isinstance(model, torch.nn.Module):
            program, symbol_names = _trace(model, inputs, named, dynamic_shapes)
            names = _parameter_names(model)
        else:
            program, symbol_names = model, {}
            names = model.module_call_graph[0].signature.forward_arg_names or []
        guards = list(program._guards_code)  # which a program loses when it is decomposed
        program = _decomposed(program)
    _write(program, symbol_names, guards, path)
    return _signature(program, names)
