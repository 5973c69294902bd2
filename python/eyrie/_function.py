"""A module's functions: their signatures, their calls and their results."""

import atexit
import contextlib
import dataclasses
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from eyrie import _cuda, _native
from eyrie._errors import Error, InvalidArgumentError

# A long wait is cut into pieces, so that Ctrl-C is noticed between them.
_LONGEST_WAIT_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or an output. A dynamic size is its name, or None if it has none."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]

    def __str__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {self.dtype}[{sizes}]"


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


class Future:
    """A call in flight, which can be awaited. Dropping it waits for the call to end."""

    def __init__(self, call: _native.Call, present: Callable[[tuple[Any, ...]], Any]) -> None:
        self._call, self._present = call, present
        self._lock = threading.Lock()
        self._outcome: list[Any] = []
        _futures.add(self)

    def done(self) -> bool:
        return self._call.wait(0)

    def result(self, timeout: float | None = None) -> Any:
        """What the call returns or raises. After `timeout` seconds, raises TimeoutError."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self.done():
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"the call has not ended after {timeout} seconds")
            self._call.wait(int(min(left, _LONGEST_WAIT_SECONDS) * 1e9))
        with self._lock:
            if not self._outcome:
                self._outcome.append(self._present(self._call.finish()))
        return self._outcome[0]

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio  # slow to import, and few programs need it

        return asyncio.to_thread(self.result).__await__()


_futures: weakref.WeakSet[Future] = weakref.WeakSet()
os.register_at_fork(after_in_child=_futures.clear)


@atexit.register
def _finish_calls() -> None:
    """A queued host function could not run once the interpreter has begun to shut down."""
    for future in list(_futures):
        with contextlib.suppress(Error):
            future.result()


class LazySession:
    """Opens a session at its first use, so a module for another machine can still be saved."""

    def __init__(self, uri: str, create: Callable[[], _native.Session]) -> None:
        self.uri, self._create = uri, create
        self._lock = threading.Lock()
        self.opened: _native.Session | None = None

    def open(self) -> _native.Session:
        with self._lock:
            self.opened = self.opened or self._create()
            return self.opened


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

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Gives one result as an array, several as `Results`, and none as None."""
        if named or len(inputs) != len(self.inputs):
            inputs = self._in_order(inputs, named)
        session = self._session.opened or self._session.open()
        return self._present(session.call(self._index, inputs))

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
            outputs = tuple(_cuda.DeviceArray(tensor, self._cuda_number) for tensor in outputs)
        if len(outputs) < 2:
            return outputs[0] if outputs else None
        results = Results(outputs)
        results.names = self._output_names
        return results
