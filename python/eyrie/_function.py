"""A module's functions: their signatures, their calls and their results."""

import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eyrie import _cuda, _native
from eyrie._device_array import DeviceArray
from eyrie._errors import InvalidArgumentError
from eyrie._future import Future


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or an output. A dynamic size is its name, or None if it has none."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]

    def __str__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        label = f"{self.name}: " if self.name else ""
        return f"{label}{self.dtype}[{sizes}]"


class Results(tuple[Any, ...]):
    """Several results, which also answer to `results["name"]` and `results.name`."""

    names: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"there is no result '{key}'; the results are {', '.join(self.names)}")
        return super().__getitem__(self.names.index(key))

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None


class LazySession:
    """Opens a session at its first use, so a module for another machine can still be saved."""

    def __init__(self, uri: str, create: Callable[[], _native.Session]) -> None:
        self.uri, self._create = uri, create
        self._locks: dict[int, threading.Lock] = {}
        self.opened: _native.Session | None = None
        self.initial_state: list[Any] = []  # if not empty, it replaces the fresh state

    def open(self) -> _native.Session:
        if self.opened:
            return self.opened
        # A forked child needs a lock of its own, since the parent's may be held for ever there.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if not self.opened:
                session = self._create()
                if self.initial_state:
                    session.write_state(self.initial_state)
                self.opened, self.initial_state = session, []
            return self.opened

    def state(self) -> list[Any]:
        initial = self.initial_state
        return self.opened.read_state() if self.opened else initial


class Function:
    """One of a model's functions. All of them share the model's session, and so its state."""

    def __init__(
        self,
        session: LazySession,
        index: int,
        name: str,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
    ) -> None:
        self._session, self._index = session, index
        self.name, self.inputs, self.outputs = name, tuple(inputs), tuple(outputs)
        self._input_names = tuple(port.name for port in inputs)
        self._output_names = tuple(port.name for port in outputs)
        self._cuda_number = _cuda.device_number(session.uri)
        self._gives_one_array = len(outputs) == 1 and self._cuda_number is None

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Gives one result as an array, several as `Results`, and none as None."""
        if named or len(inputs) != len(self.inputs):
            inputs = self._in_order(inputs, named)
        session = self._session.opened or self._session.open()
        outputs = session.call(self._index, inputs)
        return outputs[0] if self._gives_one_array else self._present(outputs)

    def call_async(self, /, *inputs: Any, **named: Any) -> Future:
        """Queues the call behind the model's earlier ones. Leave the inputs alone until it ends."""
        call = self._session.open().start(self._index, self._in_order(inputs, named))
        return Future(call, self._present)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"{self.name}({inputs}) -> ({outputs})"

    def _in_order(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        remaining = self._input_names[len(inputs) :]
        if len(inputs) + len(named) == len(self.inputs) and named.keys() == set(remaining):
            return inputs + tuple(map(named.__getitem__, remaining))
        problems = [f"input '{name}' is missing" for name in remaining if name not in named]
        problems += [f"'{name}' is unknown or repeated" for name in named if name not in remaining]
        if len(inputs) > len(self.inputs):
            problems.append(f"{len(inputs)} inputs were given")
        raise InvalidArgumentError(f"{' and '.join(problems)}; the function is {self!r}")

    def _present(self, outputs: tuple[Any, ...]) -> Any:
        if self._cuda_number is not None and outputs and isinstance(outputs[0], _native.Tensor):
            outputs = tuple(DeviceArray._of_result(self._session.uri, tensor) for tensor in outputs)
        if len(outputs) < 2:
            return outputs[0] if outputs else None
        results = Results(outputs)
        results.names = self._output_names
        return results
