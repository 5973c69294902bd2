"""`eyrie.onnxruntime` beside the real package. A test that takes `ort` runs on both."""

import pickle
import queue
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

from support.command import ROOT, run_program
from support.package import FOLDER, ey, proto

ours = ey.onnxruntime
X = np.array([[1, 2], [3, 4]], np.float32)
CPU = "CPUExecutionProvider"


def scaling():
    model = proto("""g (float[n, 2] x, float gain) => (float[rows, ?] y, float[] z)
        <float gain = {2.0}> { y = Mul(x, gain)  z = Neg(x) }""")
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 3
    model.doc_string, model.graph.doc_string = "Scales.", "The graph."
    onnx.helper.set_model_props(model, {"characters": "a\n字\0b", "empty": ""})
    return model.SerializeToString()


@pytest.fixture(scope="module", params=[ours, onnxruntime], ids=["eyrie", "real"])
def ort(request):
    return request.param


@pytest.fixture(scope="module")
def session(ort):
    return ort.InferenceSession(scaling(), providers=[CPU])


@pytest.fixture
def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def facts(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_a_session_describes_its_model(session):
    assert facts(session.get_inputs()) == [("x", "tensor(float)", ["n", 2])]
    assert facts(session.get_overridable_initializers()) == [("gain", "tensor(float)", [])]
    assert [port.shape for port in session.get_outputs()] == [["rows", 2], ["n", 2]]
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    assert (session._providers, session._provider_options) == ([CPU], {CPU: {}})
    metadata = session.get_modelmeta()
    assert {name: getattr(metadata, name) for name in public(metadata)} == {
        "producer_name": "maker",
        "domain": "org.example",
        "version": 3,
        "description": "Scales.",
        "graph_name": "g",
        "graph_description": "The graph.",
        "custom_metadata_map": {"characters": "a\n字\0b", "empty": ""},
    }


def test_enums_defaults_and_exceptions_are_the_real_ones():
    for name in "GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder":
        members = [getattr(package, name).__members__ for package in (ours, onnxruntime)]
        assert members[0] == {key: int(value) for key, value in members[1].items()}
    for name in "SessionOptions", "RunOptions":
        mine, real = getattr(ours, name)(), getattr(onnxruntime, name)()
        for field in (field for field in public(real) if not callable(getattr(real, field))):
            value = getattr(real, field)
            assert getattr(mine, field) == getattr(value, "value", value), field
    for name, kind in vars(onnxruntime.capi.onnxruntime_pybind11_state).items():
        if isinstance(kind, type) and issubclass(kind, Exception):
            assert issubclass(getattr(ours.capi.onnxruntime_pybind11_state, name), ey.Error)


def test_feeds_may_hold_lists_values_and_none(ort, session):
    for x in X.tolist(), ort.OrtValue.ortvalue_from_numpy(X), np.asfortranarray(X):
        results = session.run(["z", "y", "z"], {"x": x, "gain": None, "other": None})
        np.testing.assert_array_equal(results, [-X, 2 * X, -X])
    np.testing.assert_array_equal(session.run([], {"x": X, "gain": np.array(3, "f4")})[0], 3 * X)


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (None, {"x": X.astype("f8")}),
        (None, {"x": X[0]}),
        (None, {"x": X[:, :1]}),
        (None, {"x": X, "other": X}),
        (["other"], {"x": X}),
    ],
)
def test_a_bad_call_is_an_invalid_argument(session, errors, names, feed):
    with pytest.raises(errors.InvalidArgument):
        session.run(names, feed)


def test_other_failures_have_their_classes(ort, session, errors, tmp_path):
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"junk")
    with pytest.raises(TypeError):
        ort.InferenceSession(3)
    model = proto("""g (float[a] x, float[b] z, int64 i) => (float y) {
        s = Add(x, z)  y = Gather(s, i) }""")
    adding = ort.InferenceSession(model.SerializeToString())
    with pytest.raises(errors.Fail):
        adding.run(None, {"x": X[0], "z": X.ravel(), "i": np.array(0)})
    with pytest.raises(errors.InvalidArgument):
        adding.run(None, {"x": X[0], "z": X[0], "i": np.array(2)})


def test_an_error_is_also_eyries_own_and_can_be_pickled():
    model = proto("g (float[2] x, float[3] z) => (float[] y) { y = Add(x, z) }")
    with pytest.raises(ours.capi.onnxruntime_pybind11_state.Fail) as caught:
        ey.InferenceSession(model.SerializeToString())
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is caught.type and isinstance(copy, ey.InvalidArgumentError)
    assert (copy.code, copy.details["node"]) == ("INVALID_ARGUMENT", ["y"])


def test_options_are_kept_and_pin_sizes(ort, errors, tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("unused", 5)
    session = ort.InferenceSession(scaling(), options)
    kept = session.get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("absent")
    assert session.get_inputs()[0].shape == [2, 2]
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": X[:1]})
    saved = onnxruntime.InferenceSession(tmp_path / "saved.onnx")
    np.testing.assert_array_equal(saved.run(["y"], {"x": X})[0], 2 * X)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_a_mistyped_option_is_an_error(ort, kind):
    with pytest.raises(AttributeError, match="log_severity"):
        getattr(ort, kind)().log_severity = 1


def test_bytes_find_their_external_data_in_a_named_folder(ort, tmp_path):
    model = proto("g (float[999] x) => (float[999] y) { y = Add(x, w) }")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(w := np.arange(999, dtype="f4"), "w")
    )
    (tmp_path / "data").mkdir()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="data/w.bin")
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    session = ort.InferenceSession((tmp_path / "m.onnx").read_bytes(), options)
    np.testing.assert_array_equal(session.run(None, {"x": w})[0], 2 * w)


@pytest.mark.parametrize("name", ["add_initializer", "register_custom_ops_library"])
def test_an_option_that_would_change_results_is_refused_by_name(name):
    with pytest.raises(ey.UnimplementedError, match=name):
        getattr(ours.SessionOptions(), name)("w")


def test_a_provider_that_is_absent_gives_way_to_the_cpu(ort, session):
    assert CPU in ort.get_available_providers() and ort.get_device() in ("CPU", "GPU")
    with pytest.warns(match="CoreML"):
        session.set_providers(["CoreMLExecutionProvider"])
    assert session.get_providers() == [CPU]
    np.testing.assert_array_equal(session.run(["z"], {"x": X})[0], -X)


def test_terminate_stops_a_run_until_it_is_cleared(ort, errors):
    model = proto("""g (int64 n, float x) => (float y) <bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            d = Identity(c)  w = Cos(v) }> }""")
    session, options = ort.InferenceSession(model.SerializeToString()), ort.RunOptions()
    feed = {"n": np.array(1), "x": np.array(0, "f4")}
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for count in 2**60, 1:
        with pytest.raises(errors.Fail):
            session.run(None, feed | {"n": np.array(count)}, options)
    options.terminate = False
    assert session.run(None, feed, options)[0] == 1


def test_run_async_reports_results_and_errors(ort):
    options, reports = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(scaling(), options)
    session.run_async(["z"], {"x": X}, lambda *report: reports.put(report), 7)
    results, user_data, message = reports.get(timeout=60)
    assert (results[0].tolist(), user_data, message) == ((-X).tolist(), 7, "")
    session.run_async(["z"], {"x": X[0]}, lambda *report: reports.put(report), 8)
    results, user_data, message = reports.get(timeout=60)
    assert (results, user_data) == ([], 8) and "x" in message


def test_a_value_shares_its_arrays_memory(ort, session):
    value = ort.OrtValue.ortvalue_from_numpy(x := X.copy())
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 2], "tensor(float)", 1)
    assert (value.device_name(), value.is_tensor(), value.tensor_size_in_bytes()) == (
        "cpu",
        True,
        16,
    )
    assert value.data_ptr() == x.ctypes.data == np.from_dlpack(value).ctypes.data
    value.update_inplace(X + 1)
    (result,) = session.run_with_ort_values(["z"], {"x": value})
    np.testing.assert_array_equal([x, result.numpy()], [X + 1, -X - 1])
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(X, "cann")
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(3, "u2"), 16)
    assert bits.data_type() == "tensor(bfloat16)"


def test_a_binding_reads_and_writes_the_callers_memory(ort, session):
    x, y, binding = X.copy(), np.zeros_like(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal([y, *binding.copy_outputs_to_cpu()], [2 * x, -x, 2 * x])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32))
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_later_runs_update_the_output_that_a_binding_allocated(session):
    binding = session.io_binding()
    binding.bind_output("y")
    outputs = []
    for x in X, X + 1, X + 2:
        if len(outputs) == 2:
            binding.bind_output("y")
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        outputs += binding.get_outputs()
    np.testing.assert_array_equal([y.numpy() for y in outputs], [2 * X + 2, 2 * X + 2, 2 * X + 4])


def test_set_seed_chooses_the_stream_of_later_sessions(ort):
    model = proto("g () => (float[8] y) { y = RandomUniform<shape = [8]>() }").SerializeToString()

    def draw(seed):
        ort.set_seed(seed)
        return ort.InferenceSession(model).run(None, {})[0].tolist()

    assert draw(5) == draw(5) != draw(0)


def test_a_session_opens_a_module(tmp_path):
    ey.compile(scaling()).save(tmp_path / "m.eyr")
    session = ey.InferenceSession(tmp_path / "m.eyr")
    assert facts(session.get_inputs()) == [("x", "tensor(float)", ["n", 2])]
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], 2 * X)


SCRIPT = """
import importlib.metadata, importlib.util, sys
import neighbour
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
import eyrie

assert onnxruntime.InferenceSession is eyrie.InferenceSession
assert issubclass(InvalidArgument, eyrie.Error)
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
assert "onnx" not in sys.modules and onnxruntime.InferenceSession(sys.argv[1]).get_inputs()
print(__name__, sys.argv[2:], bool(importlib.util.find_spec("onnxruntime.quantization")))
"""


@pytest.mark.parametrize(("has_real", "program"), [(True, ["main.py"]), (False, ["-m", "main"])])
def test_a_whole_program_gets_eyrie(tmp_path, monkeypatch, has_real, program):
    (tmp_path / "main.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "packages").mkdir()
    site = type(tmp_path)(np.__file__).parents[1]
    for folder in [*site.glob("numpy*"), *site.glob("ml_dtypes*")]:
        (tmp_path / "packages" / folder.name).symlink_to(folder)
    monkeypatch.setenv("PYTHONPATH", f"{FOLDER}:{tmp_path / 'packages'}")
    python = [sys.executable] if has_real else [sys.executable, "-S"]
    arguments = ROOT / "examples/digits/digits.onnx", "--flag"
    output = run_program(*python, "-m", "eyrie.onnxruntime", *program, *arguments, cwd=tmp_path)
    assert output == f"__main__ ['--flag'] {has_real}\n"
