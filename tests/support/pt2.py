"""Writes .pt2 files as torch.export.save does, so that their reader is tested without PyTorch."""

import io
import json
import zipfile

import numpy as np

DTYPES = {"uint8": 1, "int64": 5, "float32": 7, "bool": 12}


def symbol(name):
    return f"Symbol('{name}', positive=True, integer=True)"


def _size(size):
    return (
        {"as_expr": {"expr_str": size, "hint": None}} if isinstance(size, str) else {"as_int": size}
    )


def described(shape, dtype="float32", strides=None, offset=0):
    """A size is a number or a formula. By default the strides are those of a contiguous tensor."""
    if strides is None:
        strides = [1] if shape else []
        for size in reversed(shape[1:]):
            factors = (f"Integer({x})" if isinstance(x, int) else x for x in (size, strides[0]))
            is_static = isinstance(size, int) and isinstance(strides[0], int)
            strides.insert(0, size * strides[0] if is_static else f"Mul({', '.join(factors)})")
    return {
        "dtype": DTYPES[str(dtype)],
        "sizes": [_size(size) for size in shape],
        "strides": [_size(stride) for stride in strides],
        "storage_offset": _size(offset),
        "device": {"type": "cpu", "index": None},
        "layout": 7,
    }


class Tensor(str):
    """A value's name."""


def argument(value):
    if isinstance(value, Tensor):
        return {"as_tensor": {"name": value}}
    if isinstance(value, Program):
        return {"as_graph": {"name": "inner", "graph": value.graph}}
    if isinstance(value, list):
        is_tensors = value and isinstance(value[0], Tensor)
        return {"as_tensors": [{"name": x} for x in value]} if is_tensors else {"as_ints": value}
    kinds = {bool: "as_bool", int: "as_int", float: "as_float", str: "as_string"}
    return {"as_none": True} if value is None else {kinds[type(value)]: value}


class Program:
    def __init__(self):
        self.graph = {"inputs": [], "outputs": [], "nodes": [], "tensor_values": {}}
        self.signature = {"input_specs": [], "output_specs": []}
        self.json = {
            "graph_module": {"graph": self.graph, "signature": self.signature},
            "schema_version": {"major": 8, "minor": 15},
            "range_constraints": {},
            "guards_code": [],
        }
        self.config, self.members = {}, {}

    def _define(self, name, *description, **layout):
        self.graph["tensor_values"][name] = described(*description, **layout)
        return Tensor(name)

    def input(self, name, *description):
        self.graph["inputs"].append(given := argument(self._define(name, *description)))
        self.signature["input_specs"].append({"user_input": {"arg": given}})
        return Tensor(name)

    def buffer(self, name, memory, shape=None, **layout):
        shape = list(memory.shape if shape is None else shape)
        self.graph["inputs"].append(argument(self._define(name, shape, memory.dtype, **layout)))
        spec = {"arg": {"name": name}, "buffer_name": name, "persistent": True}
        self.signature["input_specs"].append({"buffer": spec})
        self.members[f"data/weights/{name}"] = np.ascontiguousarray(memory).tobytes()
        description = self.graph["tensor_values"][name]
        self.config[name] = {"path_name": name, "use_pickle": False, "tensor_meta": description}
        return Tensor(name)

    def call(self, target, inputs, *description, named=None, **layout):
        name = f"node_{len(self.graph['nodes'])}"
        given = [{"name": "", "arg": argument(x), "kind": 1} for x in inputs]
        given += [{"name": key, "arg": argument(x), "kind": 2} for key, x in (named or {}).items()]
        result = self._define(name, *description, **layout)
        self.graph["nodes"].append(
            {"target": f"torch.ops.{target}", "inputs": given, "outputs": [argument(result)]}
        )
        return result

    def output(self, *values):
        self.graph["outputs"] += map(argument, values)
        self.signature["output_specs"] += ({"user_output": {"arg": argument(x)}} for x in values)
        return self

    def to_bytes(self, compression=zipfile.ZIP_STORED):
        members = self.members | {
            "data/weights/model_weights_config.json": json.dumps({"config": self.config}),
            "models/model.json": json.dumps(self.json),
            "archive_format": "pt2",
        }
        with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
            for name, contents in members.items():
                archive.writestr(f"net/{name}", contents)
        return file.getvalue()
