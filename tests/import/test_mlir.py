"""MLIR text: its syntax and errors, the dialects beyond the conformance suites, and `check`."""

import random
import struct

import numpy as np
import pytest

VMVX = "--target=vmvx"
X = np.arange(-5, 7, dtype=np.float32).reshape(3, 4)


def result(eyrie, text, *inputs, flags=(VMVX,)):
    return eyrie.run(eyrie.compile(text, *flags), inputs)[0]


def refusal(eyrie, text):
    return eyrie.error("compile", eyrie.source(text), "-o", "x.eyr", VMVX)


GENERIC = """
!vector = tensor<2xf32>
#here = loc("a.py":1:2 to :9)
"builtin.module"() ({
  "func.func"() <{function_type = (!vector) -> !vector, sym_name = "main"}> ({
  ^bb0(%x: !vector loc("x")):
    %a = "arith.constant"() <{value = dense_resource<blob> : !vector}> : () -> !vector loc(#later)
    %b = "arith.constant"() <{value = dense<"0x0000803F00000040"> : !vector}> : () -> !vector
    %below = "arith.cmpf"(%x, %b) <{predicate = 4 : i64}> : (!vector, !vector) -> tensor<2xi1>
    %y = "arith.select"(%below, %a, %b) : (tensor<2xi1>, !vector, !vector) -> !vector
    "func.return"(%y) : (!vector) -> ()
  }) : () -> ()
}) : () -> () loc(callsite(#here at fused[#later]))
#later = loc(unknown)
{-# dialect_resources: { builtin: { blob: "0x04000000%s" } } #-}
""".replace("%s", struct.pack("<2f", 7, 8).hex())


@pytest.mark.parametrize(
    "text", [GENERIC, "\ufeff" + GENERIC.replace("\n", "\r\n"), GENERIC.replace("\n", " ")]
)
def test_generic_form_with_aliases_locations_and_resources(eyrie, text):
    assert result(eyrie, text, np.float32([0, 5])).tolist() == [7, 2]


def function(body):
    vector = "tensor<2xf32>"
    return f"func.func @f(%x: {vector}) -> {vector} {{\n  {body}\n  return %x : {vector}\n}}"


def test_an_error_points_at_its_place(eyrie):
    line = "%y = arith.addf %x, %z : tensor<2xf32>"
    expected = f".mlir:2:23: error: %z is not defined here\n    {line}\n{' ' * 24}^"
    assert expected in refusal(eyrie, function(line))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = stablehlo.multipy %x, %x : tensor<2xf32>", "did you mean stablehlo.multiply?"),
        ("%y = stablehlo.add %x, %x : tensor<3xf32>", "not the one declared: 2 and 3"),
        ("%y = stablehlo.add %x : tensor<2xf32>", "operands is 1, and must be 2"),
        ("%y = arith.constant dense<[1, 2]> : tensor<3xi8>", "has 2 numbers"),
        ("%y = arith.constant dense<300> : tensor<3xi8>", "300 is not a value of type i8"),
        ("%y = arith.constant dense_resource<gone> : tensor<3xi8>", 'no resource "gone"'),
        ("%y = stablehlo.reverse %x, dims = [1] : tensor<2xf32>", "no dimension 1 among 1"),
        ("%y = call @f(%x) : (tensor<2xf32>) -> tensor<2xf32>", "@f is recursive"),
        ("%y = torch.aten.relu %x : !torch.vtensor", "needs an element type"),
        ("cf.br ^next ^other:", "no block that can be branched to is called ^next"),
        ("a.b " + "[" * 100000, "nests more than 200 deep"),
        ("a.b : " + "tensor<" * 100000, "nests more than 200 deep"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_programs_are_refused_by_cause(eyrie, body, message):
    assert message in refusal(eyrie, function(body))


LOOPS = """
func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %y = scf.for %i = %c1 to %n step %c1 iter_args(%all = %x) -> (tensor<?x4xf32>) {
    %j = affine.apply affine_map<(i) -> (i - 1)>(%i)
    %before = tensor.extract_slice %all[%j, 0] [1, 4] [1, 1] : tensor<?x4xf32> to tensor<4xf32>
    %row = tensor.extract_slice %all[%i, 0] [1, 4] [1, 1] : tensor<?x4xf32> to tensor<4xf32>
    %first = arith.cmpi eq, %i, %c1 : index
    %new = scf.if %first -> tensor<4xf32> {
      %sum = linalg.map { arith.addf } ins(%before, %row : tensor<4xf32>, tensor<4xf32>)
                                       outs(%row : tensor<4xf32>)
      scf.yield %sum : tensor<4xf32>
    } else {
      %product = arith.mulf %before, %row fastmath<fast> : tensor<4xf32>
      scf.yield %product : tensor<4xf32>
    }
    %next = tensor.insert_slice %new into %all[%i, 0] [1, 4] [1, 1]
        : tensor<4xf32> into tensor<?x4xf32>
    scf.yield %next : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}"""


@pytest.mark.parametrize("target", ["cpu", "vmvx"])
def test_structured_loops_over_a_dynamic_tensor(eyrie, target):
    actual = result(eyrie, LOOPS, X, flags=[f"--target={target}"])
    np.testing.assert_array_equal(actual, [X[0], X[0] + X[1], (X[0] + X[1]) * X[2]])


def test_a_dynamic_size_can_be_pinned(eyrie):
    assert "3x4xf32" in eyrie("dump", eyrie.compile(LOOPS, VMVX, "--dim=x.0=3")).stdout


STATE = """
util.global private mutable @count = 5 : i32
util.global private @step : i32
util.initializer {
  %two = arith.constant 2 : i32
  util.global.store %two, @step : i32
  util.return
}
util.func public @first() {
  %pointer = util.global.address @count : !util.ptr<i32>
  %step = util.global.load immutable @step : i32
  %limit = arith.constant 10 : i32
  %start = util.global.load.indirect %pointer : !util.ptr<i32> -> i32
  %end = scf.while (%i = %start) : (i32) -> i32 {
    %more = arith.cmpi slt, %i, %limit : i32
    scf.condition(%more) %i : i32
  } do {
  ^bb0(%i: i32):
    %next = arith.addi %i, %step : i32
    scf.yield %next : i32
  }
  util.global.store %end, @count : i32
  %count = util.global.load @count : i32
  %list = tensor.from_elements %count : tensor<1xi32>
  check.expect_eq_const(%list, dense<11> : tensor<1xi32>) : tensor<1xi32>
  util.return
}
util.func public @second() {
  %count = util.global.load @count : i32
  %five = arith.constant 5 : i32
  %change = arith.subi %count, %five : i32
  check.expect_false(%change) : i32
  util.return
}"""


def test_each_test_starts_from_initialised_globals(eyrie):
    assert "[  PASSED  ] 2 tests." in eyrie("check", eyrie.source(STATE)).stdout
    only = eyrie("check", f"--module={eyrie.compile(STATE, VMVX)}", "--gtest_filter=*-*.first")
    assert "[  PASSED  ] 1 test." in only.stdout


def test_damaged_text_never_crashes(eyrie):
    generator = random.Random(0)
    for _ in range(150):
        words = generator.choice([GENERIC, LOOPS, STATE]).split(" ")
        words[generator.randrange(len(words))] = generator.choice(words)
        del words[generator.randrange(len(words))]
        process = eyrie("compile", eyrie.source(" ".join(words)), "-o", "x.eyr", VMVX, code=None)
        assert process.returncode in (0, 1), " ".join(words)


@pytest.mark.parametrize(
    ("actual", "check", "holds"),
    [
        ("-0.0", "check.expect_eq_const %x, dense<0.0> : T", True),
        ("-0.0", "check.expect_eq_const(%x, dense<0.0> : T) : T", False),
        ("0x7FC00000", "check.expect_eq_const %x, dense<0x7FC00000> : T", False),
        ("0x7FC00000", "check.expect_almost_eq_const %x, dense<0x7FC00000> : T", True),
        ("1.001", "check.expect_almost_eq_const %x, dense<1.0> : T", False),
        ("1.001", "check.expect_almost_eq_const %x, dense<1.0> : T {tolerance = 0.1 : f64}", True),
        ("1.001", "check.expect_almost_eq(%x, %one, atol 0.0, rtol 0.01) : T", True),
        ("0x3F800003", "stablehlo.custom_call @check.expect_close(%x, %one) : (T, T) -> ()", True),
        ("0x3F800004", "stablehlo.custom_call @check.expect_close(%x, %one) : (T, T) -> ()", False),
        ("0x3F800002", "check.expect_close %x, %one : T, T", False),
        ("[1.0, 0.0]", "check.expect_all_true(%x) : T", False),
    ],
)
def test_each_suite_has_its_own_comparisons(eyrie, actual, check, holds):
    text = f"""func.func @test() {{
      %x = arith.constant dense<{actual}> : T
      %one = arith.constant dense<1.0> : T
      {check}
      return
    }}"""
    source = eyrie.source(text.replace("T", "tensor<2xf32>"))
    assert ("Test failed" not in eyrie("check", source, VMVX, code=int(not holds)).stdout) == holds
    eyrie("check", source, VMVX, "--expect_failure", code=int(holds))


def test_values_under_test_are_not_folded(eyrie):
    body = "%c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32> %y = math.exp %c : tensor<2xf32>"
    source = eyrie.source(function(f"{body} check.expect_eq(%y, %x) : tensor<2xf32>"))
    assert "barrier" in eyrie("compile", source, "--compile-to=flow").stdout


def test_a_named_parameter_comes_from_an_archive(eyrie):
    text = """
    util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2xf32>
    func.func @main() -> tensor<2xf32> {
      %w = util.global.load @w : tensor<2xf32>
      %y = arith.addf %w, %w : tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    eyrie("params", "create", "--data=w=2xf32=1.5", "--output=w.irpa")
    assert eyrie.run(eyrie.compile(text, VMVX), [], "--parameters=model=w.irpa")[0].tolist() == [
        3,
        3,
    ]


@pytest.mark.parametrize(
    ("flag", "written", "dtype"),
    [
        ("demote-f64-to-f32", "f64", np.float32),
        ("demote-f32-to-f16", "f32", np.float16),
        ("demote-i64-to-i32", "i64", np.int32),
        ("promote-f16-to-f32", "f16", np.float32),
        ("promote-bf16-to-f32", "bf16", np.float32),
    ],
)
def test_type_flags_change_ports_and_constants(eyrie, flag, written, dtype):
    body = "%c = stablehlo.constant dense<[2, 3]> : tensor<2xf32>"
    body += " %y = stablehlo.add %x, %c : tensor<2xf32>"
    text = function(body).replace("return %x", "return %y").replace("f32", written)
    actual = result(eyrie, text, np.array([1, 2], dtype), flags=[VMVX, f"--iree-input-{flag}"])
    assert (actual.dtype, actual.tolist()) == (dtype, [3, 5])


IMAGE = np.arange(50, dtype=np.float32).reshape(1, 5, 5, 2) % 7
KERNEL = np.arange(24, dtype=np.float32).reshape(3, 2, 2, 2) % 5 - 2
WINDOWS = np.lib.stride_tricks.sliding_window_view(IMAGE, (2, 2), (1, 2))[:, ::2, ::2]
CONVOLVED = np.einsum("nyxchw,fhwc->nyxf", WINDOWS, KERNEL)
STRIDES = "{strides = dense<2> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}"
SLIDING = "pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>"
POOLING = f"{SLIDING}, kernel = array<i64: 2, 2>"
IMAGE_CASES = {
    f"linalg.conv_2d_nhwc_fhwc {STRIDES} ins(%x, %k : X, K) outs(%y : Y) -> Y": CONVOLVED,
    f"linalg.pooling_nhwc_max {STRIDES} ins(%x, %w : X, W) outs(%y : Y) -> Y": WINDOWS.max((4, 5)),
    f"tosa.conv2d %x, %k, %z, %z, %z {{{SLIDING}}} : (X, K, Z, Z, Z) -> Y": CONVOLVED,
    f"tosa.avg_pool2d %x, %z, %z {{{POOLING}}} : (X, Z, Z) -> Y": WINDOWS.mean((4, 5)),
    "linalg.reduce { arith.addf } ins(%x : X) outs(%y : Y) dimensions = [1, 2]": IMAGE.sum((1, 2)),
    "tosa.clamp %x {min_val = 1.5 : f32, max_val = 4.0 : f32} : (X) -> Y": IMAGE.clip(1.5, 4),
    "linalg.unpack %x inner_dims_pos = [1] inner_tiles = [2] into %y : X -> Y": (
        IMAGE.transpose(0, 1, 3, 2).reshape(1, 10, 5)[:, :9]
    ),
}


@pytest.mark.parametrize("operation", IMAGE_CASES, ids=lambda text: text.split()[0])
def test_named_operations_match_numpy(eyrie, operation):
    expected = IMAGE_CASES[operation]
    text = f"""func.func @main(%x: X, %k: K) -> Y {{
      %w = tensor.empty() : W
      %y = arith.constant dense<0.0> : Y
      %z = arith.constant dense<0.0> : Z
      %r = {operation}
      return %r : Y
    }}"""
    shapes = {"X": IMAGE.shape, "K": KERNEL.shape, "Y": expected.shape, "W": (2, 2), "Z": (1,)}
    for letter, shape in shapes.items():
        text = text.replace(letter, f"tensor<{'x'.join(map(str, shape))}xf32>")
    np.testing.assert_array_equal(result(eyrie, text, IMAGE, KERNEL), expected)


def tosa(name, operands, attributes, expected):
    """A function that applies one TOSA operation to its arguments."""

    def type_of(array):
        element = array.dtype.kind + str(8 * array.dtype.itemsize)
        return f"tensor<{'x'.join(map(str, [*array.shape, element]))}>"

    types, names = list(map(type_of, operands)), [f"%a{i}" for i in range(len(operands))]
    result = type_of(expected)
    arguments = ", ".join(map(": ".join, zip(names, types, strict=True)))
    return f"""func.func @main({arguments}) -> {result} {{
      %r = tosa.{name} {", ".join(names)} {{{attributes}}} : ({", ".join(types)}) -> {result}
      return %r : {result}
    }}"""


ZERO, STRIDE = np.float32([0]), "stride = array<i64: 2, 2>"
SMALL = IMAGE[:, :2, :2]
TOSA_CASES = [
    (
        "depthwise_conv2d",
        [IMAGE, KERNEL.transpose(1, 2, 3, 0).copy(), ZERO, ZERO, ZERO],
        STRIDE,
        np.einsum("nyxchw,mhwc->nyxcm", WINDOWS, KERNEL).reshape(1, 2, 2, 6),
    ),
    (
        "transpose_conv2d",
        [SMALL.copy(), KERNEL, ZERO, ZERO, ZERO],
        STRIDE,
        np.einsum("nyxc,fhwc->nyhxwf", SMALL, KERNEL).reshape(1, 4, 4, 3),
    ),
    (
        "rescale",
        [
            np.int32([-900, -3, 3, 900]),
            np.int32([1 << 30]),
            np.int8([31]),
            np.int32([0]),
            np.int8([1]),
        ],
        "rounding_mode = SINGLE_ROUND",
        np.int8([-128, 0, 3, 127]),
    ),
    ("mul", [np.int32([5, -7]), np.int32([3]), np.int8([2])], "", np.int32([4, -5])),
    ("cast", [np.float32([0.5, 1.5, -2.7, 999])], "", np.int8([0, 2, -3, 127])),
    ("argmax", [np.float32([[1, 5, 5], [7, 2, 3]])], "axis = 1 : i32", np.int32([1, 0])),
    ("slice", [X, np.int64([1, 1]), np.int64([2, 2])], "", X[1:, 1:3]),
    ("tile", [X, np.int64([2, 1])], "", np.tile(X, (2, 1))),
    ("reshape", [X, np.int64([2, 6])], "", X.reshape(2, 6)),
]


@pytest.mark.parametrize("case", TOSA_CASES, ids=lambda case: case[0])
def test_tosa_operations_match_numpy(eyrie, case):
    np.testing.assert_array_equal(result(eyrie, tosa(*case), *case[1]), case[3])
