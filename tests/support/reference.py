"""ONNX Runtime, as the reference that results are compared with."""

import numpy as np
import onnxruntime


def run_onnxruntime(model, inputs):
    """Runs a ModelProto as it is written, on a list of arrays."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def assert_close(actual, expected, tolerance=1e-4):
    """Requires the same type and shape. A float may be off by `tolerance` of the largest one."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def check_module(eyrie, module, model, calls, device):
    """Compares each call, a list of arrays, with ONNX Runtime's results for the model."""
    for inputs in calls:
        expected = run_onnxruntime(model, inputs)
        actual = eyrie.run(module, inputs, device, output_count=len(expected))
        for result, wanted in zip(actual, expected, strict=True):
            assert_close(result, wanted, 1e-4)
