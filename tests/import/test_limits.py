"""Small files that ask for too much are refused quickly, and no name in a model becomes code."""

import os

import numpy as np
import onnx
import pytest

from support.command import run_program
from support.files import field
from support.models import onnx_text, two_layers, with_constants
from support.reference import assert_close

SCALAR = "tensor<f32>"
# Going over the time ends the process with a signal, which no test accepts.
CAP = ["prlimit", f"--as={4 << 30}", "--cpu=20"]


def main(body, result=SCALAR):
    return f"func.func @main(%x: {SCALAR}) -> {result} {{ {body} return %y : {result} }}"


def onnx_doubling(depth, leaf="y = Neg(x)"):
    """Each function calls the next twice, so that inlining gives 2^depth nodes."""
    bodies = [f"h = a.F{i + 1}(x) y = a.F{i + 1}(h)" for i in range(depth)] + [leaf]
    head = '<domain: "a", opset_import: ["" : 21, "a" : 1]>'
    functions = "".join(f" {head} F{i} (x) => (y) {{ {body} }}" for i, body in enumerate(bodies))
    return onnx_text("g (float[4, 4] x) => (float[4, 4] y) { y = a.F0(x) }", '"a" : 1') + functions


def mlir_doubling(depth):
    call = f"func.call @f{{}}(%{{}}) : ({SCALAR}) -> {SCALAR}"
    bodies = [f"%h = {call.format(i, 'x')} %y = {call.format(i, 'h')}" for i in range(depth)]
    bodies.append(f"%y = stablehlo.tanh %x : {SCALAR}")
    inner = [main(body).replace("@main", f"private @f{i}") for i, body in enumerate(bodies[1:])]
    return "\n".join([main(bodies[0]), *inner])


def nested_subgraphs(depth):
    graph = b""
    for _ in range(depth):
        for number in (6, 5, 1):  # a graph in an attribute in a node
            graph = field(number, len(graph)) + graph
    return b"\x08\x0a" + field(7, len(graph)) + graph


def sum_of_range(size, body):
    """A few bytes that describe one constant number, which takes `body` to work out."""
    return onnx_text(f"""g (float x) => (float y)
        <float zero = {{0}}, float one = {{1}}, float size = {{{size}}},
         int64[2] square = {{2048, 2048}}>
        {{ row = Range(zero, size, one) {body}
           sum = ReduceSum<keepdims = 0>(terms) y = Add(x, sum) }}""")


DEEP = 100_000
EXCESSES = {
    "onnx rank": (
        onnx_text(f"g (float[{'1,' * 12}1] x) => (float[{'1,' * 12}1] y) {{ y = Neg(x) }}"),
        "12",
    ),
    "mlir rank": (main("", f"tensor<{'1x' * 13}f32>"), "12"),
    "size": (
        onnx_text(f"g (float[{1 << 41}] x) => (float[{1 << 41}] y) {{ y = Neg(x) }}"),
        str(1 << 41),
    ),
    "onnx subgraphs": (nested_subgraphs(2000), "nest more than 64"),
    "onnx recursion": (onnx_doubling(1, leaf="y = a.F0(x)"), "more than 64 deep"),
    "onnx inlining": (onnx_doubling(40), "nodes once functions are inlined"),
    "mlir regions": ("module {" * DEEP + "}" * DEEP, "nest"),
    "mlir attributes": ("#a = " + "[" * DEEP + "]" * DEEP, "nest"),
    "mlir aliases": (
        "#a0 = [1]\n" + "".join(f"#a{i + 1} = [{', '.join([f'#a{i}'] * 30)}]\n" for i in range(7)),
        "aliases expand",
    ),
    "mlir affine maps": ("#m = affine_map<(d) -> (" + "(" * DEEP + "d" + ")" * DEEP + ")>", "nest"),
    "mlir recursion": (main(f"%y = func.call @main(%x) : ({SCALAR}) -> {SCALAR}"), "recursive"),
    "mlir inlining": (mlir_doubling(40), "once its functions are inlined"),
    "folded bytes": (
        sum_of_range(
            1 << 30,
            "top = ReduceMax(row) s = Sin(row) t = Add(s, top) m = ReduceMin(t) terms = Mul(t, m)",
        ),
        "bytes for folding",
    ),
    "folded steps": (
        sum_of_range(1 << 22, "m = Reshape(row, square) terms = MatMul(m, m)"),
        "steps for folding",
    ),
}


@pytest.mark.sampled(0, "mlir inlining", "onnx inlining")
@pytest.mark.parametrize("excess", EXCESSES)
def test_an_excess_is_refused_by_name_within_4_gb_and_20_seconds(eyrie, excess):
    model, cause = EXCESSES[excess]
    if isinstance(model, bytes):
        (path := eyrie.path(".onnx")).write_bytes(model)
        model = path
    assert cause in eyrie.error("compile", eyrie.source(model), "-o", "m.eyr", under=CAP)


def test_a_large_computed_constant_is_left_for_run_time(eyrie):
    model = onnx_text("""g (int64 at) => (float y)
        <float zero = {0}, float one = {1}, float size = {4e6}>
        { row = Range(zero, size, one) table = Softmax(row) y = Gather(table, at) }""")
    module = eyrie.compile(model)
    assert module.stat().st_size < 100_000
    assert_close(eyrie.run(module, [np.int64(-1)])[0], np.float32(1 - np.exp(-1)))


def test_external_data_cannot_be_an_endless_device(eyrie):
    model, _, _ = two_layers()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights")
    (eyrie.folder / "weights").symlink_to("/dev/zero")
    message = eyrie.error("compile", eyrie.source(model), "-o", "m.eyr", under=CAP)
    assert "not a regular file" in message


MARK = "zqzq"
HOSTILE = f'{MARK} */ "\n#error {MARK}\n$(touch {MARK}) `touch {MARK}`; %n%s ../../{MARK}\\'


def hostile_model():
    """Every name that a model can have is one that would break C, GLSL, a shell or a path."""
    model, x, y = two_layers((HOSTILE + "1", HOSTILE + "2"))
    graph = model.graph
    graph.name = model.producer_name = HOSTILE
    for value in [*graph.input, *graph.output, *graph.initializer]:
        value.name = HOSTILE + value.name
    for names in [names for node in graph.node for names in (node.input, node.output)]:
        names[:] = [HOSTILE + name for name in names]
    for port in [*graph.input, *graph.output]:
        port.type.tensor_type.shape.dim[0].dim_param = HOSTILE
    return model, x, y


def test_no_name_reaches_generated_source_a_command_or_a_path(eyrie):
    model, x, y = hostile_model()
    (spy := eyrie.folder / "cc").write_text('#!/bin/sh\necho "$@" >> commands\nexec cc "$@"\n')
    spy.chmod(0o755)
    flags = ["--target=cpu,vulkan", "--iree-hal-dump-executable-files-to=a/b/dumps", "-o", "m.eyr"]
    eyrie("compile", eyrie.source(model), *flags, env={**os.environ, "EYRIE_CC": str(spy)})
    assert_close(eyrie.run("m.eyr", [x])[0], y)
    sources = [path for path in eyrie.folder.rglob("*") if path.suffix in (".c", ".comp")]
    assert {path.suffix for path in sources} == {".c", ".comp"}
    assert not any(MARK in path.read_text() for path in [*sources, eyrie.folder / "commands"])
    assert not list(eyrie.folder.rglob(f"*{MARK}*"))


def test_a_static_library_spells_names_in_letters_and_digits(eyrie):
    eyrie("compile", eyrie.source(hostile_model()[0]), "--static-library", "-o", "m.c")
    for name in ("m.c", "m.h"):
        assert f"touch {MARK}" not in (eyrie.folder / name).read_text()
        run_program("cc", "-fsyntax-only", "-march=native", "-w", eyrie.folder / name)


def test_two_formulas_for_one_size_do_not_grow_from_layer_to_layer(eyrie):
    """As in wav2vec 2.0, whose exporter works out the length after its convolutions again."""
    layer = """r{0} = Reshape(x{0}, shape)  p{0} = MatMul(r{0}, w)  x{1} = Add(p{0}, x{0})"""
    layers = " ".join(layer.format(i, i + 1) for i in range(60))
    model = with_constants(
        f"""g (float[1, 4, t] x) => (float[?, 4] y)
            <int64[1] two = {{2}}, int64[1] three = {{3}}, int64[1] one = {{1}},
             int64[1] four = {{4}}, int64[1] first = {{0}}> {{
          pooled = MaxPool <kernel_shape = [3], strides = [2]> (x)
          rows = Squeeze(pooled, first)  x0 = Transpose(rows)
          t = Shape <start = 2> (x)  less = Sub(t, three)  half = Div(less, two)  n = Add(half, one)
          shape = Concat <axis = 0> (n, four)  {layers}  y = Identity(x60) }}""",
        w=np.eye(4, dtype=np.float32) / 64,
    )
    module = eyrie.compile(model)
    assert eyrie("dump", module).stdout.count(" x contraction") <= 3
    (y,) = eyrie.run(module, [np.ones((1, 4, 9), np.float32)])
    np.testing.assert_allclose(y, np.full((4, 4), (65 / 64) ** 60), rtol=1e-5)


def test_a_pinned_size_has_the_same_limit_as_a_declared_one(eyrie):
    source = eyrie.source(onnx_text("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    message = eyrie.error("compile", source, "-o", "m.eyr", f"--dim=n={(1 << 40) + 1}")
    assert f"at most {1 << 40}" in message
