"""Compiling, saving and calling models from Python."""

import asyncio
import gc
import os
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

from support import models
from support.command import require, run_program
from support.package import FOLDER, compiled, ey
from support.reference import assert_close

X = np.arange(6, dtype=np.float32).reshape(2, 3)
CUSTOM = """g (float[n] x) => (float[n] z) <float[n] y> {
    d = Add(x, x)  y = test.Scale<factor = 3.0, tags = [1, 2]>(d)  z = Neg(y) }"""


@pytest.fixture(scope="module")
def pair():
    return compiled("""g (float[m, n] a, float[m, n] b) => (float[m, n] sum, float[m, n] less) {
        sum = Add(a, b)  less = Sub(a, b) }""")


def with_host(function, **options):
    return compiled(CUSTOM, '"test" : 1', host_functions={"test.Scale": function}, **options)


def test_every_form_of_an_onnx_model_compiles_and_survives_saving(eyrie):
    source, x, expected = models.two_layers()
    path = eyrie.source(source)
    for form in (source, source.SerializeToString(), path, str(path)):
        assert_close(ey.compile(form)(x), expected)
    ey.compile(source).save(saved := eyrie.path(".eyr"))
    model = ey.load(saved, device="local-sync")
    model.save(saved)  # over the very file that it has mapped
    assert_close(model(x), expected)
    assert_close(eyrie.run(saved, [x])[0], expected)


def test_mlir_text_compiles_and_each_function_can_be_called():
    model = ey.compile("""
        func.func @negate(%x: tensor<2xf32>) -> tensor<2xf32> {
          %y = stablehlo.negate %x : tensor<2xf32>
          return %y : tensor<2xf32>
        }
        func.func @double(%x: tensor<2xf32>) -> tensor<2xf32> {
          %y = stablehlo.add %x, %x : tensor<2xf32>
          return %y : tensor<2xf32>
        }""")
    assert model.functions["double"](model.negate([1, 2])).tolist() == [-2, -4]
    with pytest.raises(ey.InvalidArgumentError, match="name the function"):
        model([1, 2])


def test_weights_can_come_from_a_parameter_file(tmp_path):
    source, x, expected = models.two_layers()
    flags = [f"--iree-parameter-export=layers={tmp_path / 'w.irpa'}"]
    ey.compile(source, flags=flags).save(path := tmp_path / "m.eyr")
    assert_close(ey.load(path, parameters={"layers": tmp_path / "w.irpa"})(x), expected)
    with pytest.raises(ey.NotFoundError):
        ey.load(path)


def test_inputs_and_results_go_by_position_or_name(pair):
    results = pair(3 * X, b=X)
    total, less = pickle.loads(pickle.dumps(results))
    assert results.sum is results["sum"] is results[0]
    assert (total.tolist(), less.tolist()) == ((4 * X).tolist(), (2 * X).tolist())
    assert pair(b=X, a=2 * X).less.tolist() == X.tolist()
    assert pair.inputs[1] == ey.Port("b", np.dtype("float32"), ("m", "n"))
    with pytest.raises(KeyError, match="sum, less"):
        results["more"]


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDlpack(OnlyDlpack):
    """From before the protocol had versions."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


LAYOUTS = {
    "fortran": np.asfortranarray(X),
    "strided": X.repeat(2, 1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "swapped": X.astype(">f4"),
    "unaligned": np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3),
    "list": X.tolist(),
    "memoryview": memoryview(X),
    "dlpack": OnlyDlpack(X),
    "unversioned dlpack": OldDlpack(X),
    "read-only dlpack": OnlyDlpack(np.frombuffer(X.tobytes(), np.float32).reshape(2, 3)),
    "reversed dlpack": OnlyDlpack(X[::-1].copy()[::-1]),
    "capsule": X.__dlpack__(),
    "strided dlpack": OnlyDlpack(np.asfortranarray(X)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_right_answer(pair, layout):
    assert pair(LAYOUTS[layout], X).sum.tolist() == (2 * X).tolist()


def test_an_empty_array_passes(pair):
    assert pair(X[:0], OnlyDlpack(X[:0])).sum.shape == (0, 3)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDlpack])
def test_a_dense_input_is_read_where_it_lies(wrap):
    x = np.ones(4, np.float32)
    model = compiled(
        "g (float[4] x) => (float[4] z) <float[4] y> { y = test.Edit(x)  z = Add(x, y) }",
        '"test" : 1',
        host_functions={"test.Edit": lambda copy: (x.fill(10), copy)[1]},
    )
    assert model(wrap(x)).tolist() == [11] * 4


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bfloat16", ml_dtypes.bfloat16), ("int4", ml_dtypes.int4), ("float16", np.float16)],
)
def test_narrow_types_go_in_and_come_out(name, dtype):
    model = compiled(f"""g ({name}[n] x) => (float[n] wide, {name}[n] same) {{
        wide = Cast<to = 1>(x)  same = Identity(x) }}""")
    wide, same = model(np.array([-8, 7, 3], dtype))
    assert (wide.tolist(), same.dtype, same.tolist()) == ([-8, 7, 3], dtype, [-8, 7, 3])


def test_results_are_the_callers_to_change():
    model = compiled("""g (float[2] x) => (float[2] fixed, float[2] one, float[2] two)
        <float[2] c = {1, 2}> { fixed = Identity(c)  one = Neg(x)  two = Identity(one) }""")
    for _ in range(2):
        results = model([3, 4])
        for result, expected in zip(results, ([1, 2], [-3, -4], [-3, -4]), strict=True):
            assert result.tolist() == expected
            result[:] = 0


@pytest.mark.parametrize(
    ("inputs", "named", "complaint"),
    [
        ([X], {}, "input 'b' is missing"),
        ([X, X, X], {}, "3 inputs were given"),
        ([X, X], {"a": X}, "'a' is unknown or repeated"),
        ([X, X.astype(float)], {}, "'b' must hold float32, but it holds float64"),
        ([X, X[0]], {}, r"must be f32\[m,n\], but it is f32\[3\]"),
        ([X, "text"], {}, "'b' cannot become float32"),
        ([X, None], {}, "'b' cannot become float32"),
        ([X, np.zeros([1] * 13, np.float32)], {}, "at most 12 dimensions"),
    ],
)
def test_a_wrong_call_is_explained(pair, inputs, named, complaint):
    with pytest.raises(ey.InvalidArgumentError, match=complaint):
        pair(*inputs, **named)
    assert pair(X, X).less.max() == 0


def test_failures_have_types(tmp_path):
    with pytest.raises(ey.NotFoundError, match="absent.onnx"):
        ey.compile(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="the nearest is --target"):
        compiled("g (float x) => (float y) { y = Neg(x) }", flags=["--traget=cpu"])
    with pytest.raises(ey.InvalidArgumentError, match="cannot compile a dict"):
        ey.compile({})
    model = compiled("g (float[3] x, int64 i) => (float y) { y = Gather(x, i) }")
    assert model([5, 6, 7], 2) == 7
    with pytest.raises(ey.InvalidArgumentError, match="change its values"):
        model([5, 6, 7], 1.5)
    for call in (model, lambda *inputs: model.call_async(*inputs).result()):
        with pytest.raises(IndexError) as caught:
            call([5, 6, 7], 3)
        assert caught.value.code == "OUT_OF_RANGE"


def test_sizes_can_be_pinned_and_ignored_flags_warn():
    with pytest.warns(UserWarning, match="is ignored"):
        model = ey.compile(
            onnx.parser.parse_model(models.DOUBLE), dims={"n": 3}, flags=["--iree-some-tuning"]
        )
    assert model.outputs[0].shape == (3,)


@pytest.mark.parametrize("device", ["local-sync", "local-task"])
def test_a_custom_node_calls_a_python_function(device):
    def scale(x, factor, tags):
        assert tags == [1, 2]
        return x * factor

    model = with_host(scale, device=device)
    assert model([1, 2, 3]).tolist() == [-6, -12, -18]
    assert model.call_async([5]).result().tolist() == [-30]


def test_a_host_function_that_goes_wrong_fails_only_its_call():
    behaviours = [lambda x: 1 / 0, lambda x: x[:1], lambda x: model(x), lambda x: x]
    model = with_host(lambda x, **_: behaviours.pop(0)(x))
    with pytest.raises(ey.Error, match="in host function 'test.Scale'") as caught:
        model([1, 2])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(ey.Error, match=r"must be float32\[2\], but it is float32\[1\]"):
        model([1, 2])
    with pytest.raises(ey.Error, match="cannot call the model that is calling it"):
        model([1, 2])
    assert model([1, 2]).tolist() == [-2, -4]
    with pytest.raises(ey.NotFoundError, match="test.Scale"), pytest.warns(match="test.Scale"):
        compiled(CUSTOM, '"test" : 1')([1])


def test_a_model_that_its_host_function_refers_to_is_collected():
    holder = []
    holder.append(with_host(lambda x, holder=holder, **_: x))
    holder[0]([1])
    reference = weakref.ref(holder[0])
    del holder
    gc.collect()
    assert reference() is None


def test_an_asynchronous_call_returns_before_its_work_ends():
    gate = threading.Event()
    model = with_host(lambda x, **_: x if gate.wait(60) else None)
    first, second = model.call_async([1]), model.call_async(x=[2])
    with pytest.raises(TimeoutError):
        first.result(timeout=0.01)
    assert not second.done()
    gate.set()

    async def both():
        return [(await future).tolist() for future in (second, first)]

    assert asyncio.run(both()) == [[-4], [-2]]
    assert first.done() and first.result() is first.result()


def test_a_call_in_flight_ends_before_the_interpreter_does(tmp_path):
    with_host(print).save(tmp_path / "m.eyr")
    script = """if True:
        import eyrie, time
        def slow(x, **_):
            time.sleep(0.2)
            print(x[0])
            return x
        future = eyrie.load("m.eyr", host_functions={"test.Scale": slow}).call_async([1])"""
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(FOLDER)}, "timeout": 60}
    assert run_program(sys.executable, "-c", script, **options) == "2.0\n"


FOREIGN_CALL = """func.func @main(%x: tensor<1xf32>) -> tensor<1xf32> {
  %y = stablehlo.custom_call @test.Scale(%x) {mhlo.backend_config = {factors = [0.5, 2.0]}}
    : (tensor<1xf32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}"""
CUSTOM_NODE = """<ir_version: 10, opset_import: ["test" : 1]>
    g (float[1] x) => (float[1] y) { y = test.Scale<factors = [0.5, 2.0]>(x) }"""


@pytest.mark.parametrize("source", [FOREIGN_CALL, CUSTOM_NODE], ids=["mlir", "onnx"])
def test_a_host_function_gets_floats_under_a_locale_with_a_decimal_comma(eyrie, tmp_path, source):
    require("/usr/share/i18n/locales/de_DE")
    run_program("localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "comma")
    script = """if True:
        import locale, sys, eyrie
        locale.setlocale(locale.LC_NUMERIC, "comma")
        functions = {"test.Scale": lambda x, factors: print(factors) or x}
        eyrie.compile(sys.argv[1], flags=["--target=vmvx"], host_functions=functions)([1])"""
    environment = {**os.environ, "PYTHONPATH": str(FOLDER), "LOCPATH": str(tmp_path)}
    printed = run_program(sys.executable, "-c", script, eyrie.source(source), env=environment)
    assert printed == "[0.5, 2.0]\n"


def test_other_threads_run_during_a_call():
    """The loop ends only once another Python thread has changed the input that it is reading."""
    model = compiled("""g (bool[2] flags) => (int64 count) <int64 zero = {0}, bool yes = {1}> {
        count = Loop("", yes, zero) <body = step (int64 i, bool go, int64 n) => (bool more, int64 m)
        <int64 one = {1}, int64 two = {2}> {
            k = Mod(i, two)  more = Gather(flags, k)  m = Add(n, one) }> }""")
    flags = np.ones(2, bool)
    model(~flags)
    threading.Timer(0.05, flags.fill, [False]).start()
    assert model(flags) >= 1


def test_threads_share_a_model(pair):
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda i: pair(X, np.full_like(X, i)).sum[0, 0], range(400))
        assert list(sums) == list(range(400))
