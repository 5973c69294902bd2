"""Writes a graph of ATen operators as a .pt2 file, for the compiler's reader of those.

`torch.export.save` takes only an ExportedProgram, which Dynamo's graphs are not, and refuses some
that are. This writes just what the reader reads, and every list as one of optional tensors.
"""

import functools
import json
import math
import operator
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node

from eyrie._errors import UnimplementedError
from eyrie._torch_operators import attribute_of, name_of

Json = dict[str, Any]

_SCHEMA_VERSION, _STRIDED, _POSITIONAL, _KEYWORD = 8, 7, 1, 2
_DTYPE_RUNS = {
    1: "uint8 int8 int16 int32 int64 float16 float32 float64",
    10: "complex64 complex128 bool bfloat16",
    28: "uint16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu uint32 "
    "uint64",
}
_DTYPES = {
    getattr(torch, name): code
    for first, names in _DTYPE_RUNS.items()
    for code, name in enumerate(names.split(), first)
}
_SYMBOLIC = {torch.SymInt: "int", torch.SymFloat: "float", torch.SymBool: "bool"}
_formula = functools.lru_cache(4096)(sympy.srepr)


def _float(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


def _constant(value: Any) -> Json:
    if value is None:
        return {"as_none": True}
    if isinstance(value, bool | int):
        return {"as_bool" if isinstance(value, bool) else "as_int": value}
    if isinstance(value, float):
        return {"as_float": _float(value)}
    if isinstance(value, complex):
        return {"as_complex": {"real": _float(value.real), "imag": _float(value.imag)}}
    return {"as_string": str(value)}  # or a type, a device or a layout, which results state


def _size(size: Any) -> Json:
    if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
        return {"as_int": int(size)}
    hint = None if size.node.hint is None else {"as_int": int(size.node.hint)}
    return {"as_expr": {"expr_str": _formula(size.node.expr), "hint": hint}}


def _description(tensor: Any, order: Sequence[int] | None = None) -> Json:
    if tensor.dtype not in _DTYPES or tensor.layout != torch.strided or tensor.is_nested:
        raise UnimplementedError(f"{tensor.layout} tensors of {tensor.dtype} are not supported")
    axes = range(tensor.ndim) if order is None else order
    return {
        "dtype": _DTYPES[tensor.dtype],
        "sizes": [_size(tensor.size(axis)) for axis in axes],
        "strides": [_size(tensor.stride(axis)) for axis in axes],
        "storage_offset": _size(tensor.storage_offset()),
        "device": {"type": tensor.device.type},
        "layout": _STRIDED,
    }


class GraphWriter:
    """Add the inputs, then the calls, then the outputs."""

    def __init__(self) -> None:
        self._values: dict[Node, Any] = {}
        self.json: Json = {"inputs": [], "nodes": [], "outputs": []}
        self.json |= {"tensor_values": {}, "sym_int_values": {}}

    def _declare(self, name: str, value: Any, order: Sequence[int] | None = None) -> Any:
        """The argument that refers to a new value, or a list of them."""
        if isinstance(value, list | tuple):
            return [self._declare(f"{name}.{i}", item) for i, item in enumerate(value)]
        if isinstance(value, torch.Tensor):
            self.json["tensor_values"][name] = _description(value, order)
            return {"as_tensor": {"name": name}}
        if isinstance(value, torch.SymInt):
            self.json["sym_int_values"][name] = _size(value)
        kind = _SYMBOLIC.get(type(value))
        return {f"as_sym_{kind}": {"as_name": name}} if kind else _constant(value)

    def _argument(self, value: Any) -> Json:
        if isinstance(value, Node) and value not in self._values:
            return {"as_graph": {"graph": _inner_graph(attribute_of(value))}}
        if isinstance(value, Node):
            value = self._values[value]
        if isinstance(value, list | tuple):
            return {"as_optional_tensors": [self._argument(item) for item in value]}
        return value if isinstance(value, dict) else _constant(value)

    def _add_call(
        self, name: str, target: str, inputs: Sequence[Any], named: Mapping[str, Any], result: Any
    ) -> None:
        arguments = [{"arg": self._argument(x), "kind": _POSITIONAL} for x in inputs]
        arguments += [
            {"name": key, "arg": self._argument(x), "kind": _KEYWORD} for key, x in named.items()
        ]
        outputs = result if isinstance(result, list) else [result]
        self.json["nodes"].append(
            {"name": name, "target": target, "inputs": arguments, "outputs": outputs}
        )

    def define(self, node: Node) -> None:
        """For a size that the reader can work out from its formula."""
        self._values[node] = self._declare(node.name, node.meta.get("val"))

    def add_input(self, node: Node, order: Sequence[int] | None = None) -> Json:
        """With an `order`, the caller passes the tensor with its axes in that order."""
        self.define(node)
        argument: Json = self._values[node]
        if order:
            result, argument = argument, self._declare(f"{node.name}.in", node.meta["val"], order)
            inverse = sorted(range(len(order)), key=order.__getitem__)
            self._add_call(node.name, "aten.permute", [argument, inverse], {}, result)
        self.json["inputs"].append(argument)
        return argument

    def add_calls(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.target is operator.getitem:
                self._values[node] = self._values[node.args[0]][node.args[1]]
            elif node.op == "call_function":
                self.define(node)
                target = name_of(node.target)
                self._add_call(node.name, target, node.args, node.kwargs, self._values[node])

    def add_output(self, value: Any, name: str = "", order: Sequence[int] | None = None) -> Json:
        """A tensor can be given another name, and its axes in another order."""
        argument = self._argument(value)
        if "as_tensor" in argument and (name or order):
            tensor, name = value.meta["val"], name or f"{value.name}.out"
            result = self._declare(name, tensor, order)
            order = list(order or range(tensor.ndim))
            self._add_call(name, "aten.permute", [argument, order], {}, result)
            argument = result
        self.json["outputs"].append(argument)
        return argument


def outputs_of(graph: Graph) -> list[Any]:
    given = graph.output_node().args[0]
    return list(given) if isinstance(given, list | tuple) else [given]


def _inner_graph(body: Any) -> Json:
    if not isinstance(body, GraphModule):
        raise UnimplementedError(f"a graph holds a {type(body).__name__} that is not an input")
    writer = GraphWriter()
    for node in body.graph.find_nodes(op="placeholder"):
        writer.add_input(node)
    writer.add_calls(body.graph)
    for value in outputs_of(body.graph):
        writer.add_output(value)
    return writer.json


class Program:
    """A graph, with what its inputs and outputs are for."""

    def __init__(self) -> None:
        self.graph = GraphWriter()
        self.input_specs: list[Json] = []
        self.output_specs: list[Json] = []
        self.guards: list[str] = []
        self.symbol_names: dict[str, str] = {}
        self._weights: dict[str, Any] = {}
        self._ranges: dict[str, Json] = {}

    def add_weight(self, node: Node, name: str, tensor: Any) -> None:
        argument = self.graph.add_input(node)["as_tensor"]
        self.input_specs.append({"parameter": {"arg": argument, "parameter_name": name}})
        self._weights[name] = tensor.detach().resolve_conj().resolve_neg()

    def add_input(self, node: Node, order: Sequence[int] | None = None) -> None:
        self.input_specs.append({"user_input": {"arg": self.graph.add_input(node, order)}})

    def add_output(self, value: Any, name: str = "", order: Sequence[int] | None = None) -> None:
        argument = self.graph.add_output(value, name, order)
        self.output_specs.append({"user_output": {"arg": argument}})

    def add_ranges(self, ranges: Mapping[Any, Any]) -> None:
        for symbol, bounds in ranges.items():
            pairs = ("min_val", bounds.lower), ("max_val", bounds.upper)
            self._ranges[str(symbol)] = {
                side: max(-(2**62), min(int(bound), 2**62))
                for side, bound in pairs
                if isinstance(bound, sympy.Integer)
            }

    def _text(self) -> str:
        names = self.symbol_names
        signature = {"input_specs": self.input_specs, "output_specs": self.output_specs}
        program = {
            "graph_module": {"graph": self.graph.json, "signature": signature},
            "range_constraints": {names.get(key, key): x for key, x in self._ranges.items()},
            "schema_version": {"major": _SCHEMA_VERSION},
            "guards_code": self.guards,
        }

        def rename(match: re.Match[str]) -> str:
            return json.dumps(names.get(match[0], match[0]).replace("'", "_"))[1:-1]

        return re.sub(r"(?<=Symbol\(')\w+", rename, json.dumps(program))

    def save(self, path: Path) -> None:
        members: dict[int, str] = {}
        config = {}
        with zipfile.ZipFile(path, "w") as archive:
            for name, tensor in self._weights.items():
                description, storage = _description(tensor), tensor.untyped_storage()
                if tensor.is_meta:
                    raise UnimplementedError(f"'{name}' is on the meta device, so it has no values")
                if storage._cdata not in members:
                    member = members[storage._cdata] = f"weight_{len(members)}"
                    memory = tensor.new_empty(0, dtype=torch.uint8).set_(storage).cpu().numpy()
                    archive.writestr(f"model/data/weights/{member}", memory.data)
                config[name] = {"path_name": members[storage._cdata], "tensor_meta": description}
            weights = json.dumps({"config": config})
            archive.writestr("model/data/weights/model_weights_config.json", weights)
            archive.writestr("model/models/model.json", self._text())
            archive.writestr("model/archive_format", "pt2")
