"""InferenceSession, which compiles its model when it is made."""

import contextlib
import copy
import dataclasses
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eyrie._compile import compile
from eyrie._declarations import Declaration, ModelMetadata, Size
from eyrie._errors import Error, InvalidArgumentError, NotFoundError
from eyrie._feeds import FeedError
from eyrie._function import Port
from eyrie._model import StrPath, load, load_bytes
from eyrie._snapshot import Snapshot, UnreadableModelError
from eyrie._specialising import FixedModel, SpecialisingModel
from eyrie.onnxruntime import _environment
from eyrie.onnxruntime._binding import IOBinding
from eyrie.onnxruntime._errors import InvalidArgument, InvalidProtobuf, translate
from eyrie.onnxruntime._options import RunOptions, SessionOptions, refuse
from eyrie.onnxruntime._providers import ProviderOptions, Providers, choose
from eyrie.onnxruntime._values import OrtValue, placed, unwrap

_MODULE_MAGIC = b"\211EYRIE\r\n"
_DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


@dataclasses.dataclass
class NodeArg:
    """An input or an output, with a type such as "tensor(float)"."""

    name: str
    type: str
    shape: list[Size]


def _describe(port: Declaration) -> NodeArg:
    return NodeArg(port.name, port.type_name, [] if port.is_sequence else list(port.shape or ()))


def _refine(declared: Declaration, inferred: Port | None) -> Declaration:
    """An output as declared, with what the compiler has worked out where that says more."""
    if not inferred:
        return declared
    shape = inferred.shape
    if declared.shape and len(declared.shape) == len(shape):
        shape = tuple(
            found if isinstance(found, int) or given is None else given
            for given, found in zip(declared.shape, shape, strict=True)
        )
    return dataclasses.replace(declared, dtype=inferred.dtype, shape=shape)


def _as_source(model: Any) -> StrPath | bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    if not isinstance(model, str | os.PathLike):
        message = f"a model is a path or bytes, and not a {type(model).__name__}"
        raise translate(InvalidArgumentError(message), TypeError)
    return os.fsdecode(model)


def _is_module(source: StrPath | bytes) -> bool:
    if isinstance(source, bytes):
        return source.startswith(_MODULE_MAGIC)
    with contextlib.suppress(OSError), open(source, "rb") as file:
        return _is_module(file.read(len(_MODULE_MAGIC)))
    return False


def _open_without_onnx(source: StrPath | bytes, uri: str) -> FixedModel:
    """Loads a module. Of anything else, the compiler knows best what it is."""
    try:
        if _is_module(source):
            return FixedModel(
                load_bytes(source, uri) if isinstance(source, bytes) else load(source, device=uri)
            )
        return FixedModel(compile(source, device=uri))
    except Error as error:
        raise translate(
            error, None if isinstance(error, NotFoundError) else InvalidProtobuf
        ) from None


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. It also takes a `.eyr` module."""

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **tuning: Any,
    ) -> None:
        self._sess_options = sess_options or SessionOptions()
        self._threads = getattr(self._sess_options, "intra_op_num_threads", 0)
        self._choice = choose(providers, provider_options, self._threads)
        source = _as_source(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = None
        self._snapshot: Snapshot | None = None
        self._model: FixedModel | SpecialisingModel
        try:
            self._open(source)
        except UnreadableModelError:
            self._model = _open_without_onnx(source, self._choice.uri)
        except Error as error:
            raise translate(error) from None
        if getattr(self._sess_options, "enable_profiling", False):
            warnings.warn("enable_profiling has no effect; see `eyrie profile`", stacklevel=2)

    def _open(self, source: StrPath | bytes) -> None:
        pins, entries = (
            getattr(self._sess_options, "_pins", {}),
            getattr(self._sess_options, "_entries", {}),
        )
        self._snapshot = Snapshot(source, pins, entries.get(_DATA_FOLDER_KEY))
        self._flags = [f"--seed={_environment.seed}"]
        self._model = SpecialisingModel(self._snapshot, self._choice.uri, self._flags)
        if path := getattr(self._sess_options, "optimized_model_filepath", ""):
            if self._snapshot.has_external_data:
                refuse("optimized_model_filepath for a model with external data", "leave it empty")
            self._snapshot.save(path)

    def __getstate__(self) -> dict[str, Any]:
        """The real package's options, which a session also takes, cannot be pickled."""
        are_ours = isinstance(self._sess_options, SessionOptions)
        return {**vars(self), "_sess_options": self._sess_options if are_ours else SessionOptions()}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        results = self._run(output_names, input_feed, run_options)
        if any(isinstance(value, OrtValue) for value in input_feed.values()):
            return [placed(result, None) for result in results]
        return results

    def _run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any
    ) -> list[Any]:
        """The results stay on the device if an input is there."""
        inputs = {name: unwrap(value) for name, value in input_feed.items()}
        caller = run_options._call if isinstance(run_options, RunOptions) else None
        try:
            results = self._model.run(inputs, caller)
        except Error as error:
            kind = InvalidArgument if isinstance(error, FeedError) else None
            raise translate(error, kind) from None
        if not output_names:
            return [results[port.name] for port in self._model.description.outputs]
        try:
            return [results[name] for name in output_names]
        except KeyError as name:
            message = f"there is no output {name} among {list(results)}"
            raise translate(InvalidArgumentError(message), InvalidArgument) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread calls `callback` with the results, `user_data` and any error's text."""
        inputs = dict(input_feed)

        def run_and_report() -> None:
            try:
                results, message = self.run(output_names, inputs, run_options), ""
            except Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=run_and_report).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if iobinding._session is not self:
            raise InvalidArgumentError("this IOBinding belongs to another session")
        try:
            iobinding._run(run_options)
        except Error as error:
            raise translate(error, RuntimeError) from None

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_describe, self._model.description.inputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_describe, self._model.description.defaulted_inputs))

    def get_outputs(self) -> list[NodeArg]:
        general = self._model.general
        inferred = {port.name: port for port in general.model.outputs} if general else {}
        outputs = self._model.description.outputs
        return [_describe(_refine(port, inferred.get(port.name))) for port in outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._model.description.metadata)

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._choice.options)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._choice.options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Compiles the model again, if the device changes."""
        choice = choose(providers, provider_options, self._threads)
        if choice.uri != self._choice.uri:
            if not self._snapshot:
                refuse("moving a compiled module to another device", "make a new session")
            try:
                self._model = SpecialisingModel(self._snapshot, choice.uri, self._flags)
            except Error as error:
                raise translate(error) from None
        self._choice = choice

    # Libraries read these private names, and `_model_path`, `_model_bytes` and `_sess_options`.
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def enable_fallback(self) -> None:
        """Has no effect."""

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty since none is written."""
        return ""
