"""IOBinding: the inputs of later runs, and the memory that their results are copied to."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from eyrie._device_array import DeviceArray, await_callers
from eyrie._errors import FailedPreconditionError, InvalidArgumentError
from eyrie.onnxruntime._values import OrtValue, array_at, device_of, placed

if TYPE_CHECKING:
    from eyrie.onnxruntime._session import InferenceSession


class IOBinding:
    """Inputs are read at each run, so a change to their memory is seen without binding again."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # A device's URI, or None for the host, stands for memory that a run allocates there.
        self._targets: dict[str, OrtValue | str | None] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._handed_out: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        uri = device_of(device_type, device_id)
        self._inputs[name] = OrtValue(array_at(buffer_ptr, element_type, shape, uri))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        uri = device_of(device_type, device_id)
        self._handed_out.pop(name, None)
        self._outputs.pop(name, None)
        if buffer_ptr is None:
            self._targets[name] = uri
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f"the buffer for '{name}' needs element_type and shape")
        else:
            self._targets[name] = OrtValue(array_at(buffer_ptr, element_type, shape, uri))

    def get_outputs(self) -> list[OrtValue]:
        self._handed_out |= self._outputs
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(placed(output._value, None)) for output in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs = {}

    def synchronize_inputs(self) -> None:
        """A run is ordered after PyTorch's current stream and CUDA's default one."""

    def synchronize_outputs(self) -> None:
        """A run has ended by the time that it returns."""

    def _run(self, run_options: Any) -> None:
        if not self._targets:
            raise FailedPreconditionError("no output is bound")
        for bound in (*self._inputs.values(), *self._targets.values()):
            if isinstance(bound, OrtValue) and isinstance(bound._value, DeviceArray):
                await_callers(bound._value._device, bound._value._number)
                break
        results = self._session._run(list(self._targets), self._inputs, run_options)
        named = dict(zip(self._targets, results, strict=True))
        for name, target in self._targets.items():
            if isinstance(target, OrtValue):
                _check_fit(name, OrtValue(named[name])._tensor(), target._tensor())
        self._outputs = {name: self._deliver(name, result) for name, result in named.items()}

    def _deliver(self, name: str, result: Any) -> OrtValue:
        """As in ONNX Runtime, a run writes to memory that the caller got from an earlier one."""
        target, earlier = self._targets[name], self._handed_out.get(name)
        if not isinstance(target, OrtValue):
            if not (earlier and _are_alike(earlier._value, result)):
                self._handed_out.pop(name, None)
                return OrtValue(_writable(placed(result, target)))
            target = earlier
        target.update_inplace(result)
        return target


def _are_alike(first: Any, second: Any) -> bool:
    are_tensors = all(isinstance(each, np.ndarray | DeviceArray) for each in (first, second))
    return are_tensors and (first.dtype, first.shape) == (second.dtype, second.shape)


def _writable(value: Any) -> Any:
    """A result on a GPU may share an input's memory, or a weight's."""
    return value._copy() if isinstance(value, DeviceArray) and not value._is_private else value


def _check_fit(name: str, result: Any, target: Any) -> None:
    if (result.dtype, result.shape) != (target.dtype, target.shape):
        raise FailedPreconditionError(
            f"output '{name}' is {result.dtype}{list(result.shape)}, and is bound to memory for "
            f"{target.dtype}{list(target.shape)}"
        )
