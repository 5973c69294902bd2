"""The stand-ins for ONNX Runtime's session and for an onnx backend."""

import numpy as np
import onnx
import onnxruntime
import pytest

from support.command import ROOT
from support.package import ey, proto
from support.reference import assert_close

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
# The first axes decide a rank, and so do the second.
TWO_AXES = proto("""g (float[2, 3, 4] x, int64[k] first, int64[1] second) => (float[] y) {
    r = ReduceSum<keepdims = 0>(x, first)  y = ReduceMax<keepdims = 0>(r, second) }""")


def test_a_script_for_onnxruntime_changes_only_its_import():
    def script(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        path = str(ROOT / "examples/digits/digits.onnx")
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        (source,), (result,) = session.get_inputs(), session.get_outputs()
        images = np.random.default_rng(0).uniform(0, 16, (5, *source.shape[1:])).astype("f4")
        facts = [(port.name, port.type, port.shape) for port in (source, result)]
        (named,) = session.run([result.name], {source.name: images})
        return facts, session.get_providers(), named, *session.run(None, {source.name: images})

    ours, theirs = script(ey), script(onnxruntime)
    assert ours[:2] == theirs[:2]
    assert_close(np.stack(ours[2:]), np.stack(theirs[2:]))


def test_a_session_specialises_on_inputs_that_decide_a_rank():
    session = ey.InferenceSession(TWO_AXES.SerializeToString())
    assert session.get_inputs()[1] == ey.NodeArg("first", "tensor(int64)", ["k"])
    feed = {"x": X, "first": np.array([1]), "second": np.array([0])}
    assert session.run(["y"], feed)[0].tolist() == X.sum(1).max(0).tolist()
    with pytest.raises(ey.InvalidArgumentError, match="no output 'z'"):
        session.run(["z"], feed)
    with pytest.raises(ey.InvalidArgumentError, match="'first' is missing"):
        session.run(None, {"x": X})
    with pytest.raises(ey.UnavailableError, match="OtherProvider"):
        ey.InferenceSession(TWO_AXES.SerializeToString(), providers=["OtherProvider"])


def test_the_onnx_backend_follows_the_values_of_such_inputs():
    from eyrie import backend

    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    prepared = backend.prepare(TWO_AXES)
    for first, second in [((0,), 1), ((0, 2), 0), ((0,), 1)]:
        results = prepared.run([X, np.array(first), np.array([second])])
        assert results["y"].tolist() == X.sum(first).max(second).tolist()
    (result,) = backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [X])
    assert result.tolist() == (-X).tolist()
