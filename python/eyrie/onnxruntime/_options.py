"""SessionOptions and RunOptions.

An option that only tunes ONNX Runtime is kept and has no effect. One that would change results
either works, or is refused by name.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from eyrie._errors import CancelledError, FailedPreconditionError, UnimplementedError
from eyrie._function import Function
from eyrie._future import Future
from eyrie.onnxruntime._errors import translate


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(what: str, advice: str) -> NoReturn:
    raise translate(UnimplementedError(f"{what} is not supported; {advice}"))


def _refusal(name: str, advice: str) -> Callable[..., NoReturn]:
    return lambda *arguments, **keywords: refuse(name, advice)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise FailedPreconditionError(f"there is no configuration entry '{key}'")
    return entries[key]


class _Options:
    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""

    def __setattr__(self, name: str, value: Any) -> None:
        """A mistyped option is an error. A program's own subclass may have any attribute."""
        is_ours = type(self).__module__ == __name__
        if is_ours and not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        super().__setattr__(name, value)


class SessionOptions(_Options):
    intra_op_num_threads = 0
    optimized_model_filepath = ""
    enable_profiling = False
    # These have no effect.
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads = 0
    profile_file_prefix = "onnxruntime_profile_"
    use_deterministic_compute = False
    use_per_session_threads = True

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._pins: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._pins[name] = size

    def has_providers(self) -> bool:
        return False

    add_free_dimension_override_by_denotation = _refusal(
        "add_free_dimension_override_by_denotation", "use add_free_dimension_override_by_name"
    )
    add_initializer = _refusal("add_initializer", "put the tensor in the model")
    add_external_initializers = _refusal("add_external_initializers", "give the model's path")
    add_external_initializers_from_files_in_memory = _refusal(
        "add_external_initializers_from_files_in_memory", "give the model's path"
    )
    register_custom_ops_library = _refusal(
        "register_custom_ops_library", "give host_functions to eyrie.compile"
    )
    add_provider = _refusal("add_provider", "give providers to the session")
    add_provider_for_devices = _refusal("add_provider_for_devices", "give providers to the session")


class RunOptions(_Options):
    only_execute_path_to_fetches = False  # has no effect

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._terminates = False
        self._calls: set[Future] = set()

    @property
    def terminate(self) -> bool:
        """Setting it stops the runs that have these options, and fails any that are begun later."""
        return self._terminates

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminates = bool(value)
        for call in self._calls.copy() if value else ():
            call.cancel()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    add_active_adapter = _refusal("add_active_adapter", "pass the adapter's weights as inputs")

    def _call(self, function: Function, inputs: Sequence[Any]) -> Any:
        if self._terminates:
            raise CancelledError("the run's options have `terminate` set")
        self._calls.add(call := function.call_async(*inputs))
        try:
            if self._terminates:  # it was set before the call was listed
                call.cancel()
            return call.result()
        finally:
            self._calls.discard(call)
