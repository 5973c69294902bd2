"""If, Loop, Scan, sequences and model-local functions."""

import numpy as np
import pytest

from support.models import onnx_text
from support.onnx_checks import check, floats

TRIPS = [np.int64(count) for count in (0, 1, 40)]


def test_loop_carries_values_and_collects_scan_outputs(eyrie):
    model = onnx_text("""g (int64 n, float[3] x) => (float[3] y, float[?, 3] rows) {
      go = Constant <value = bool {1}> ()
      y, rows = Loop (n, go, x) <body = b (int64 i, bool c, float[3] v)
                                          => (bool d, float[3] w, float[3] row) {
        d = Identity(c)
        t = Cast <to = 1> (i)
        row = Mul(v, t)
        s = Sin(v)
        w = Add(s, x)
      }>
    }""")
    check(eyrie, model, *([count, floats(3)] for count in TRIPS), tolerance=1e-4)


def test_loop_ends_by_its_condition_while_a_value_grows(eyrie):
    model = onnx_text("""g (float limit, float[1] x) => (float[?] y, float[?] totals) {
      zero = Constant <value = float {0}> ()
      go = Less(zero, limit)
      y, totals = Loop ("", go, x) <body = b (int64 i, bool c, float[?] v)
                                             => (bool d, float[?] w, float total) {
        w = Concat <axis = 0> (v, x)
        total = ReduceSum <keepdims = 0> (w)
        d = Less(total, limit)
      }>
    }""")
    check(eyrie, model, *([np.float32(limit), np.float32([1.5])] for limit in (0, 1, 100)))


def test_loop_counter_has_the_rank_that_the_body_declares(eyrie):
    model = onnx_text("""g (int64 n, float[40, 2] x) => (float[?, 1, 2] rows) {
      go = Constant <value = bool {1}> ()
      rows = Loop (n, go) <body = b (int64[1] i, bool c) => (bool d, float[1, 2] row) {
        d = Identity(c)
        row = Gather(x, i)
      }>
    }""")
    check(eyrie, model, *([count, floats(40, 2)] for count in TRIPS[1:]))


def test_body_ends_a_loop_that_has_only_a_trip_count(eyrie):
    model = onnx_text("""g (int64 n, int64 last) => (int64[?] steps) {
      steps = Loop (n, "") <body = b (int64 i, bool c) => (bool d, int64 step) {
        d = Less(i, last)
        step = Identity(i)
      }>
    }""")
    check(eyrie, model, *([np.int64(7), np.int64(last)] for last in (2, 20)))


@pytest.mark.parametrize("count", ["n", "three"])
def test_sequence_grows_in_a_loop(eyrie, count):
    model = onnx_text(f"""g (int64 n, float[2, k] x) => (float[2, ?] y, int64 m, float[2, k] z) {{
      three = Constant <value = int64 {{3}}> ()
      last = Constant <value = int64 {{-1}}> ()
      go = Constant <value = bool {{1}}> ()
      none = SequenceEmpty()
      all = Loop ({count}, go, none) <body = b (int64 i, bool c, seq(float) s)
                                               => (bool d, seq(float) t) {{
        d = Identity(c)
        f = Cast <to = 1> (i)
        item = Add(x, f)
        t = SequenceInsert(s, item)
      }}>
      y = ConcatFromSequence <axis = 1> (all)
      more = SequenceInsert(all, x, last)
      fewer = SequenceErase(more)
      m = SequenceLength(more)
      z = SequenceAt(fewer, last)
    }}""")
    check(eyrie, model, *([trips, floats(2, 3)] for trips in TRIPS[1:]))


def repeat_interleave(outputs="", more=""):
    """As PyTorch's TorchScript exporter writes it."""
    return onnx_text(f"""g (float[b, n, 3] x, int64[n] repeats) => (float[b, ?, 3] y{outputs}) {{
      shape = Shape(repeats)
      ones = ConstantOfShape <value = int64[1] {{1}}> (shape)
      counts = SplitToSequence(repeats, ones)
      slices = SplitToSequence <axis = 1> (x, ones)
      n = Size(repeats)
      none = SequenceEmpty()
      all = Loop (n, "", none) <body = b (int64 i, bool c, seq(float) s)
                                         => (bool d, seq(float) t) {{
        d = Identity(c)
        one = Constant <value = int64[1] {{1}}> ()
        count = SequenceAt(counts, i)
        slice = SequenceAt(slices, i)
        wanted = Concat <axis = 0> (one, count, one)
        item = Expand(slice, wanted)
        t = SequenceInsert(s, item)
      }}>
      y = ConcatFromSequence <axis = -2> (all)
      {more}
    }}""")


def test_items_of_unequal_sizes_are_joined_after_a_loop(eyrie):
    counts = [[3], [0], [0, 2, 0, 1], [1, 40, 5], list(range(30))]
    check(eyrie, repeat_interleave(), *([floats(2, len(x), 3), np.int64(x)] for x in counts))


def test_joined_items_stay_whole_for_any_other_reader(eyrie):
    model = repeat_interleave(", int64 z", "z = SequenceLength(all)")
    check(eyrie, model, [floats(2, 4, 3), np.int64([2, 2, 2, 2])])


@pytest.mark.parametrize("rows", ["3", "n"])
def test_sequence_is_mapped(eyrie, rows):
    model = onnx_text(f"""g (float[{rows}, 4] x, float[4] bias) => (float[4, ?] y) {{
      items = SplitToSequence <keepdims = 0> (x)
      sums = SequenceMap (items, bias) <body = b (float[4] item, float[4] add) => (float[4] sum) {{
        sum = Add(item, add)
      }}>
      y = ConcatFromSequence <axis = 1, new_axis = 1> (sums)
    }}""")
    check(eyrie, model, [floats(3, 4), floats(4)])


def test_constant_loop_folds_though_its_value_changes_rank(eyrie):
    model = onnx_text("""g (float[6] x) => (float[1, 1, 1] y) {
      three = Constant <value = int64 {3}> ()
      go = Constant <value = bool {1}> ()
      axes = Constant <value = int64[1] {0}> ()
      zero = Constant <value = int64 {0}> ()
      index = Loop (three, go, zero) <body = b (int64 i, bool c, v) => (bool d, w) {
        d = Identity(c)
        u = Add(v, i)
        w = Unsqueeze(u, axes)
      }>
      y = Gather(x, index)
    }""")
    assert "while" not in eyrie("compile", eyrie.source(model), "--compile-to=input").stdout
    (y,) = eyrie.run(eyrie.compile(model), [np.arange(6, dtype=np.float32) * 10])
    assert y.tolist() == [[[30]]]


def test_scan_follows_axes_and_directions(eyrie):
    model = onnx_text("""g (float[2] s, float[2, n] x) => (float[2] last, float[2, n] y) {
      last, y = Scan (s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
                             scan_input_directions = [1], scan_output_directions = [1],
                             body = b (float[2] sum, float[2] item) => (float[2] new, float[2] o) {
        new = Add(sum, item)
        o = Neg(new)
      }>
    }""")
    check(eyrie, model, *([floats(2), floats(2, length)] for length in (1, 19)))


def test_branches_may_give_different_sizes_inside_a_loop(eyrie):
    model = onnx_text("""g (int64 n, float[k] x) => (float[?] y) {
      go = Constant <value = bool {1}> ()
      three = Constant <value = int64 {3}> ()
      y = Loop (n, go, x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
        d = Identity(c)
        r = Mod(i, three)
        odd = Cast <to = 9> (r)
        w = If (odd) <
          then_branch = t () => (float[?] a) { a = Concat <axis = 0> (v, x) },
          else_branch = e () => (float[?] z) { z = Neg(v) }>
      }>
    }""")
    check(eyrie, model, *([count, floats(2)] for count in TRIPS))


def test_impossible_branch_fails_only_when_taken(eyrie):
    model = onnx_text("""g (bool c, float[2] x, float[3] z) => (float[2] y) {
      y = If (c) <then_branch = t () => (a) { a = Add(x, z) },
                  else_branch = e () => (b) { b = Neg(x) }>
    }""")
    module, operands = eyrie.path(".eyr"), [floats(2), floats(3)]
    assert "2 and 3" in eyrie("compile", eyrie.source(model), "-o", module).stderr
    np.testing.assert_array_equal(eyrie.run(module, [np.False_, *operands])[0], -operands[0])
    message = eyrie.error("run", f"--module={module}", *eyrie.input_flags([np.True_, *operands]))
    assert "could not be compiled" in message


FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_functions_take_attributes_defaults_and_missing_inputs(eyrie):
    model = onnx_text(
        f"""g (float[n] x, float low) => (float[n] y) {{
          a = local.outer <slope = 0.5> (x, low)
          y = local.outer (a)
        }}
        {FUNCTION} outer <slope: float = 0.25> (v, bound) => (w) {{
          u = local.inner <rate: float = @slope> (v)
          w = Clip(u, bound)
        }}
        {FUNCTION} inner <rate> (v) => (w) {{ w = LeakyRelu <alpha: float = @rate> (v) }}""",
        '"local" : 1',
    )
    (y,) = eyrie.run(eyrie.compile(model), [np.float32([-8, -2, 3]), np.float32(-3)])
    assert y.tolist() == [-0.75, -0.25, 3]


def test_recursive_function_is_refused(eyrie):
    model = onnx_text(
        f"""g (float x) => (float y) {{ y = local.again(x) }}
        {FUNCTION} again (v) => (w) {{ w = local.again(v) }}""",
        '"local" : 1',
    )
    assert "call themselves" in eyrie.error("compile", eyrie.source(model), "-o", "m.eyr")


def squared_up(result, operator):
    """A branch that is valid only if z has n * n elements."""
    return f"""{result}_branch () => (float[?] r) {{
      w = Reshape(z, square)  e = Exp(w)  m = MatMul(e, x)  r = {operator}(m) }}"""


def with_square(nodes):
    return onnx_text(f"""g (float[n] x, float[k] z, bool fits) => (float[?] a, float[?] b) {{
      length = Shape(x)  square = Concat <axis = 0> (length, length)  {nodes} }}""")


def test_work_that_two_guarded_branches_share_runs_only_if_one_is_taken(eyrie):
    skip = "else_branch = skip () => (float[?] r) { r = Identity(x) }"
    model = with_square(f"""a = If(fits) <then_branch = {squared_up("a", "Sin")}, {skip}>
                            b = If(fits) <then_branch = {squared_up("b", "Cos")}, {skip}>""")
    check(eyrie, model, [floats(2), floats(4), True], [floats(5000), floats(4), False])


@pytest.mark.parametrize("target", ["cpu", "vmvx"])
def test_work_that_both_branches_share_waits_for_their_requirements(eyrie, target):
    branches = f"then_branch = {squared_up('a', 'Sin')}, else_branch = {squared_up('b', 'Cos')}"
    model = with_square(f"a = If(fits) <{branches}>  b = Identity(x)")
    module = eyrie.compile(model, f"--target={target}")
    inputs = "--input=5000xf32=1", "--input=4xf32=1", "--input=i1=1"
    error = eyrie.error("run", f"--module={module}", *inputs)
    assert "a reshape must keep the number of elements" in error


def test_a_list_grows_and_shrinks_at_positions_that_depend_on_data(eyrie):
    model = onnx_text("""g (int64 n, int64 at, float[2] x) => (float[?, 2] y) {
      empty = SequenceEmpty()
      go = Constant <value = bool {1}> ()
      filled = Loop (n, go, empty) <body = b (int64 i, bool c, seq(float[2]) s)
                                             => (bool d, seq(float[2]) t) {
        d = Identity(c)
        f = Cast <to = 1> (i)
        item = Add(x, f)
        position = Min(i, at)
        t = SequenceInsert(s, item, position)
      }>
      zero = Sub(at, at)
      one = SequenceInsert(empty, x, zero)
      minus = Neg(x)
      two = SequenceInsert(one, minus, at)
      kept = SequenceErase(two, zero)
      last = SequenceAt(kept, zero)
      all = SequenceInsert(filled, last)
      y = ConcatFromSequence <axis = 0, new_axis = 1> (all)
    }""")
    check(eyrie, model, *([np.int64(n), np.int64(at), floats(2)] for n, at in [(5, 1), (20, 0)]))
