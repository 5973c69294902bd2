"""A compiled module with its session on a device."""

import contextlib
import copy
import functools
import os
from collections.abc import Mapping
from typing import Any

from eyrie import _cuda, _dtypes, _native
from eyrie._errors import Error
from eyrie._function import Function, LazySession, Port
from eyrie._future import Future
from eyrie._host_functions import HostFunctions, call_host
from eyrie._scratch import scratch_folder

StrPath = str | os.PathLike[str]
Parameters = StrPath | Mapping[str, StrPath]


def why_unavailable(uri: str) -> str | None:
    try:
        _cuda.open_device(uri)
    except Error as error:
        return str(error)
    return None


def _port(name: str, dtype: int, shape: tuple[int, ...], size_names: list[str]) -> Port:
    sizes = (size if size >= 0 else size_names[i] or None for i, size in enumerate(shape))
    return Port(name, _dtypes.numbered(dtype), tuple(sizes))


class Weights:
    """The contents of parameter files, read once and shared by all of a model's sessions."""

    def __init__(self, parameters: Parameters | None, mmap: bool = False) -> None:
        parameters = parameters or {}
        scopes = parameters if isinstance(parameters, Mapping) else {"": parameters}
        files = tuple((scope, os.fsencode(path)) for scope, path in scopes.items())
        self.handle = _native.read_parameters(files, mmap) if files else None


def _open_session(
    module: _native.Module, device: str, weights: Weights, host_functions: HostFunctions
) -> _native.Session:
    serve = functools.partial(call_host, host_functions)
    return _native.Session(
        module, _cuda.open_device(device), weights.handle, tuple(host_functions), serve
    )


def _module_from_bytes(data: bytes) -> _native.Module:
    with scratch_folder() as folder:
        (path := folder / "model.eyr").write_bytes(data)
        return _native.Module(os.fsencode(path))


class Model:
    """What `compile` and `load` give. Calling it calls `main`, or the module's only function.

    Its other functions are attributes, and entries of `functions`. It keeps one session, so state
    lasts from call to call, and calls from several threads take turns.
    """

    def __init__(
        self,
        module: _native.Module,
        device: str,
        weights: Weights,
        host_functions: HostFunctions | None,
        pytrees: Any = None,
    ) -> None:
        self._module, self.device, self._pytrees = module, device, pytrees
        self._options = (weights, dict(host_functions or {}))
        create = functools.partial(_open_session, module, device, *self._options)
        self._session = LazySession(device, create)
        self.functions: Mapping[str, Function] = {
            name: Function(
                self._session, index, name, [_port(*i) for i in ins], [_port(*o) for o in outs]
            )
            for index, (name, ins, outs) in enumerate(module.functions())
            if "$" not in name
        }
        self._found_default: Function | None = self.functions.get("main")

    @property
    def _default(self) -> Function:
        # Not a cached_property, whose lock a forked child could find held.
        if not self._found_default:
            self._found_default = self.functions[self._module.find(None)]
        return self._found_default

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._default.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._default.outputs

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        if self._pytrees:
            leaves = self._pytrees.flatten(inputs, named, self.inputs)
            return self._pytrees.unflatten(leaves, self._default(*leaves))
        return (self._found_default or self._default)(*inputs, **named)

    def call_async(self, /, *inputs: Any, **named: Any) -> Future:
        if self._pytrees:
            leaves = self._pytrees.flatten(inputs, named, self.inputs)
            finish = functools.partial(self._pytrees.unflatten, leaves)
            return self._default.call_async(*leaves)._then(finish)
        return self._default.call_async(*inputs, **named)

    def __getattr__(self, name: str) -> Function:
        functions: Mapping[str, Function] = vars(self).get("functions", {})
        if functions and name not in functions:
            with contextlib.suppress(Error, KeyError):
                return functions[self._module.find(name)]  # it may be a function's second name
        if name not in functions:
            raise AttributeError(f"the model has no '{name}'; its functions are {list(functions)}")
        return functions[name]

    def new_session(self) -> "Model":
        """The same code and weights with fresh state, which can run at the same time as this."""
        return Model(self._module, self.device, *self._options, self._pytrees)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the module, its parameters and the state, and so depends on no file."""
        weights, host_functions = self._options
        return {
            "module": self._module.to_bytes(),
            "device": self.device,
            "parameters": weights.handle and _native.list_parameters(weights.handle, self._module),
            "host_functions": host_functions,
            "pytrees": self._pytrees,
            "state": self._session.state(),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        module, weights = _module_from_bytes(saved["module"]), Weights(None)
        if saved["parameters"]:
            weights.handle = _native.hold_parameters(saved["parameters"])
        Model.__init__(
            self, module, saved["device"], weights, saved["host_functions"], saved["pytrees"]
        )
        self._session.initial_state = saved["state"]

    def __copy__(self) -> "Model":
        """Another name for the same session."""
        twin = object.__new__(Model)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        """Code and weights never change, so only the state and host functions are copied."""
        weights, host_functions = self._options
        twin = memo[id(self)] = object.__new__(Model)
        functions = copy.deepcopy(host_functions, memo)
        Model.__init__(twin, self._module, self.device, weights, functions, self._pytrees)
        twin._session.initial_state = self._session.state()
        return twin

    def save(self, path: StrPath) -> None:
        """Writes the module, without the session's state, for `load`, the command or C."""
        self._module.save(os.fsencode(path))

    def __repr__(self) -> str:
        return f"<eyrie.Model on {self.device}: {'; '.join(map(repr, self.functions.values()))}>"


def load(
    path: StrPath,
    *,
    device: object = "local-task",
    parameters: Parameters | None = None,
    host_functions: HostFunctions | None = None,
    mmap: bool = False,
) -> Model:
    """Reads a module file, and readies it on the device with that URI.

    `parameters` is a file of weights, or one for each scope. `host_functions` maps the DOMAIN.TYPE
    of each custom ONNX node to a function of its inputs, with its attributes as keywords.
    `mmap` maps the files instead, so that processes share the weights; nothing may then write to
    them while the model lives.
    """
    module = _native.Module(os.fsencode(path), mmap)
    model = Model(module, _cuda.device_uri(device), Weights(parameters, mmap), host_functions)
    model._session.open()
    return model


def load_bytes(data: bytes, device: str) -> Model:
    model = Model(_module_from_bytes(data), device, Weights(None), None)
    model._session.open()
    return model
