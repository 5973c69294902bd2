"""ONNX files as people have them, the flags that specialise them, and the errors they get."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.files import CHECKPOINT, LFS_POINTER, WEB_PAGE, archive
from support.models import DOUBLE, onnx_text, two_layers
from support.onnx_checks import Given, floats, one_node
from support.reference import assert_close


def refusal(eyrie, model, *flags):
    return eyrie.error("compile", eyrie.source(model), "-o", "model.eyr", *flags)


@pytest.mark.parametrize(
    ("data", "cure"),
    [
        (b"", "empty"),
        (LFS_POINTER, "git lfs pull"),
        (WEB_PAGE, "web page"),
        (b'{"error": "not found"}', "JSON"),
        (archive("module.fb"), "IREE module"),
        (CHECKPOINT, "torch.export.save"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "torch.export.save"),
        (b"\x08\0\0\0\0\0\0\0{" + b'"a":{} }', "safetensors"),
        (two_layers()[0].SerializeToString()[:5000], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_that_is_no_model_gets_its_cause_and_cure(eyrie, data, cure):
    (path := eyrie.path(".onnx")).write_bytes(data)
    message = refusal(eyrie, path)
    assert cure in message and path.name in message


def test_damaged_files_never_crash_the_importer(eyrie):
    model, _ = one_node("Conv", Given(floats(1, 1, 4, 4), 0), floats(1, 1, 2, 2), pads=[1] * 4)
    chooser, path = random.Random(0), eyrie.path(".onnx")
    for _ in range(200):
        data = bytearray(model.SerializeToString())
        data[chooser.randrange(len(data))] = chooser.randrange(256)
        path.write_bytes(data)
        process = eyrie("compile", path, "--compile-to=input", code=None, text=False)
        assert process.returncode in (0, 1), data


@pytest.fixture
def external(eyrie):
    """A model whose weights lie at odd offsets in another file, an input and its result."""
    model, x, y = two_layers()
    folder = eyrie.folder / "modèle 1"
    folder.mkdir()
    with open(folder / "weights.bin", "wb") as file:
        for tensor in model.graph.initializer:
            file.write(b"...")
            onnx.external_data_helper.set_external_data(tensor, "weights.bin", file.tell())
            file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx", x, y


def test_external_data_may_be_unaligned(eyrie, external):
    path, x, y = external
    assert_close(eyrie.run(eyrie.compile(path), [x])[0], y)


@pytest.mark.parametrize(
    ("contents", "cure"), [(None, "beside the model"), (b"abc", "truncated"), (LFS_POINTER, "LFS")]
)
def test_bad_external_data_is_named(eyrie, external, contents, cure):
    weights = external[0].with_name("weights.bin")
    weights.write_bytes(contents) if contents else weights.unlink()
    message = refusal(eyrie, external[0])
    assert cure in message and "weights.bin" in message


@pytest.mark.parametrize("location", ["../weights.bin", "a/../../weights.bin", "{}/weights.bin"])
def test_external_data_cannot_leave_the_folder(eyrie, external, location):
    path = external[0]
    path.with_name("weights.bin").rename(eyrie.folder / "weights.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(eyrie.folder)
    path.write_bytes(model.SerializeToString())
    assert "must lie in the model's folder" in refusal(eyrie, path)


def test_nodes_may_be_out_of_order_and_weights_listed_as_inputs(eyrie):
    model, x, y = two_layers()
    model.graph.node.reverse()
    model.graph.input.insert(0, helper.make_tensor_value_info("w0", TensorProto.FLOAT, [32, 48]))
    assert_close(eyrie.run(eyrie.compile(model), [x], "--function=layers")[0], y)


@pytest.mark.parametrize("dtype", "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 ?".split())
def test_initializers_may_use_the_typed_fields(eyrie, dtype):
    values = np.array([0, 1, -3, 100]).astype(dtype)
    model, inputs = one_node("Concat", Given(values[:1]), values, axis=0)
    element_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer[0].CopyFrom(helper.make_tensor("x1", element_type, [4], values))
    (y,) = eyrie.run(eyrie.compile(model, "--target=vmvx"), inputs)
    np.testing.assert_array_equal(y[1:], values, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_are_filled_in(eyrie, indices):
    model, inputs = one_node("Add", Given(np.float32(1)), np.float32(0))
    model.graph.initializer.pop()
    parts = [
        numpy_helper.from_array(np.float32([7, 8]), "x1"),
        numpy_helper.from_array(np.array(indices)),
    ]
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert eyrie.run(eyrie.compile(model), inputs)[0].tolist() == [[1, 8, 1], [1, 1, 9]]


def test_all_unsupported_operators_are_listed_at_once(eyrie):
    model = onnx_text("""g (bool c, float x) => (float y) {
      a = Invented(x)
      b = Invented(a)
      d = com.microsoft.BeamSearch(b)
      y = If (c) <then_branch = t () => (e) { e = ai.onnx.ml.CastMap(d) },
                  else_branch = f () => (h) { h = StringSplit(d) }>
    }""")
    message = refusal(eyrie, model)
    assert 'Invented (node "a" and 1 more)' in message and "com.microsoft.BeamSearch" in message
    assert "maps are out of scope" in message and "strings are out of scope" in message


def test_custom_operator_becomes_a_host_call(eyrie):
    model = onnx_text(
        'g (float[n] x) => (float[n] y) { y = acme.Blur <width = 3, edge = "a"> (x) }'
    )
    process = eyrie("compile", eyrie.source(model), "-o", "custom.eyr")
    assert "acme.Blur is a custom operator" in process.stderr
    assert b'{"width":3,"edge":"a"}' in (eyrie.folder / "custom.eyr").read_bytes()
    assert "acme.Blur" in eyrie.error("run", "--module=custom.eyr", "--input=2xf32=1,2")


def test_error_names_the_node_and_its_inputs(eyrie):
    message = refusal(eyrie, one_node("Gemm", Given(floats(4, 8)), floats(6, 2))[0])
    for part in ['node "y0" (Gemm)', "8 and 6", '"x0" is f32[4,8]', '"x1" is f32[6,2]']:
        assert part in message


def test_dimensions_are_pinned_by_name_or_by_position(eyrie):
    model = onnx_text("g (float[n, ?] x) => (float[n, ?] y) { y = Neg(x) }")
    assert (
        "f32[2,3]"
        in eyrie(
            "compile", eyrie.source(model), "--compile-to=input", "--dim=n=2", "--dim=x.1=3"
        ).stdout
    )
    assert 'the dynamic ones are "n", "x.1"' in refusal(eyrie, model, "--dim=batch=2")


def test_input_that_decides_an_axis_is_bound(eyrie):
    model, (x, axes) = one_node("ReduceSum", Given(floats(2, 3)), Given([1]), keepdims=0)
    assert "--bind=x1=@FILE.npy" in refusal(eyrie, model)
    np.save(eyrie.folder / "axes.npy", axes)
    assert_close(eyrie.run(eyrie.compile(model, "--bind=x1=@axes.npy"), [x])[0], x.sum(axis=1))
    assert "the model takes f32" in refusal(eyrie, model, "--bind=x0=@axes.npy")
    assert "no such input" in refusal(eyrie, DOUBLE, "--bind=x1=@axes.npy")
