"""The reader of .pt2 files. tests/adoption compares it with PyTorch itself."""

import json
import random
import re
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.package import ey
from support.pt2 import Program, symbol

N = symbol("s7")
WEIGHTS = np.arange(12, dtype="f").reshape(3, 4)


@pytest.fixture
def compiled(tmp_path):
    """The files stay on disk, where the fuzzer finds its seeds."""

    def compile_program(program, **options):
        (path := tmp_path / f"{id(program)}.pt2").write_bytes(program.to_bytes())
        return ey.compile(path, flags=["--target=vmvx", "--check-passes"], **options)

    return compile_program


def layer():
    program = Program()
    weights, x = program.buffer("w", WEIGHTS), program.input("x", [N, 4])
    y = program.call("aten.linear.default", [x, weights], [N, 3])
    y = program.call("aten.add.Tensor", [y, 1], [N, 3], named={"alpha": -20})
    return program.output(program.call("aten.relu_.default", [y], [N, 3]))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_command_compiles_a_program_with_a_dynamic_size(eyrie, compression):
    (path := eyrie.path(".pt2")).write_bytes(layer().to_bytes(compression))
    x = np.arange(20, dtype="f").reshape(5, 4)
    assert_array_equal(eyrie.run(eyrie.compile(path), [x])[0], np.maximum(x @ WEIGHTS.T - 20, 0))


def test_sizes_are_named_and_can_be_pinned(compiled):
    assert compiled(layer()).inputs[0].shape == ("x.0", 4)
    assert compiled(layer(), dims={"x.0": 2}).outputs[0].shape == (2, 3)


def test_what_the_trace_assumed_of_sizes_is_checked(compiled):
    program = Program()
    program.input("x", [f"Add(Mul(Integer(2), {N}), Integer(1))"])
    program.output(program.input("y", [N]))
    program.json["range_constraints"] = {"s7": {"min_val": 2, "max_val": 6}}
    program.json["guards_code"] = ["(L['y'].size()[0] % 3) != 2"]
    model = compiled(program)
    for length in 1, 6:
        assert len(model(np.ones(2 * length + 1, "f"), np.ones(length, "f"))) == length
    for lengths, message in ((8, 4), "traced"), ((11, 5), "% 3"), ((15, 7), "y"):
        with pytest.raises(ey.InvalidArgumentError, match=message):
            model(*(np.ones(length, "f") for length in lengths))


def test_a_write_through_a_view_reaches_the_others_and_becomes_state(compiled):
    program = Program()
    table, x = program.buffer("table", WEIGHTS), program.input("x", [4])
    column = program.call("aten.select.int", [table, 1, 2], [3], strides=[4], offset=2)
    row = program.call("aten.select.int", [table, 0, -1], [4], offset=8)
    program.call("aten.add_.Tensor", [row, x], [4], offset=8)
    model = compiled(program.output(column))
    assert [model([1, 2, 3, 4]).tolist() for _ in range(2)] == [[2, 6, 13], [2, 6, 16]]
    assert model.new_session()([0, 0, 0, 0]).tolist() == [2, 6, 10]


@pytest.mark.parametrize(("is_transposed", "total"), [(False, 0), (True, 6)])
def test_a_reshape_shares_memory_only_where_strides_allow(compiled, is_transposed, total):
    program = Program()
    y = x = program.input("x", [2, 3])
    if is_transposed:
        y = program.call("aten.t.default", [x], [3, 2], strides=[1, 3])
    program.call("aten.zero_.default", [program.call("aten.reshape.default", [y, [6]], [6])], [6])
    model = compiled(program.output(program.call("aten.sum.default", [x], [])))
    results = model(np.ones((2, 3), "f"))
    assert (results if is_transposed else results[0]) == total
    assert [port.name for port in model.outputs[1:]] == ([] if is_transposed else ["x_written"])


def test_a_weight_may_have_any_strides(compiled):
    program = Program()
    program.output(program.buffer("w", WEIGHTS, [2, 3], strides=[2, 4], offset=1))
    assert_array_equal(compiled(program)(), WEIGHTS.T[1::2])


def step(target, operand, shape, dtype="float32"):
    program = Program()
    return program.output(program.call(target, [program.input("x", []), operand], shape, dtype))


def test_branches_and_loops(compiled):
    program = Program()
    x = program.input("x", [])
    is_positive = program.call("aten.gt.Scalar", [x, 0], [], "bool")
    arms = step("aten.add.Tensor", 1, []), step("aten.mul.Tensor", -1, [])
    y = program.call("higher_order.cond", [is_positive, *arms, [x]], [])
    loop = step("aten.lt.Scalar", 10, [], "bool"), step("aten.mul.Tensor", 2, [])
    model = compiled(program.output(program.call("higher_order.while_loop", [*loop, [y], []], [])))
    assert [model(x) for x in (2.0, -5.0, 30.0)] == [12, 10, 31]


def test_one_error_names_every_unsupported_operator(compiled):
    program = Program()
    x = program.input("x", [])
    for _ in range(2):
        program.call("mine.warp.default", [x], [])
    arm = step("aten.special_zeta.other_scalar", 2, [])
    program.call("higher_order.cond", [True, arm, arm, [x]], [])
    with pytest.raises(ey.UnimplementedError, match=r'mine.warp \(node "node_0" and 1') as caught:
        compiled(program)
    assert caught.value.details["operator"] == ["mine.warp", "aten.special_zeta.other_scalar"]


def nested_blocks(program):
    inner = step("aten.add.Tensor", 1, [])
    for _ in range(65):
        outer = Program()
        inputs = [False, inner, outer.input("x", [])]
        inner = outer.output(outer.call("higher_order.wrap_with_set_grad_enabled", inputs, []))
    vars(program).update(vars(inner))


def nested_conditions(program):
    inner = step("aten.lt.Scalar", 1, [], "bool")
    for _ in range(40):
        outer = Program()
        inputs = [inner, step("aten.add.Tensor", 1, []), [outer.input("x", [])], []]
        last = outer.call("higher_order.while_loop", inputs, [])
        inner = outer.output(outer.call("aten.lt.Scalar", [last, 1], [], "bool"))
    vars(program).update(vars(inner))


def nested_views(program):
    x = program.input("y", [])
    for _ in range(1001):
        x = program.call("aten.alias.default", [x], [])


DAMAGE = {
    "reach past the end": lambda program: program.members.update({"data/weights/w": b"1234"}),
    "data/weights/w is missing": lambda program: program.members.clear(),
    "pickled subclass": lambda program: program.config["w"].update(use_pickle=True),
    "version 9": lambda program: program.json["schema_version"].update(major=9),
    '"node_0" is no input': lambda program: program.graph["nodes"].pop(0),
    'argument "beta"': lambda program: program.graph["nodes"][1]["inputs"][2].update(name="beta"),
    "not the one that was traced": lambda x: x.call("aten.neg.default", [x.input("y", [2])], [3]),
    "graphs nest more than 64": nested_blocks,
    "within the conditions of loops": nested_conditions,
    "views nest more than 1000": nested_views,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_program_is_refused_by_cause(compiled, message):
    DAMAGE[message](program := layer())
    with pytest.raises(ey.Error, match=message):
        compiled(program)


def test_a_file_that_is_cut_short_or_altered_is_refused():
    whole = layer().to_bytes()
    for data in whole[:-40], whole[:700], whole.replace(WEIGHTS.tobytes(), (-WEIGHTS).tobytes()):
        with pytest.raises(ey.DataLossError, match="truncated or damaged"):
            ey.compile(data)


def test_changed_graphs_never_crash_the_reader(eyrie):
    chooser, program, path = random.Random(0), layer(), eyrie.path(".pt2")
    text = json.dumps(program.json)
    values = list(re.finditer(r'(?<=: )(-?\d+|"[^"]*"|null)', text))
    for found in chooser.sample(values, 60):
        value = chooser.choice(["-1", "0", "2147483648", '"x"', "null", "[]", "{}", "1.5"])
        program.json = json.loads(text[: found.start()] + value + text[found.end() :])
        path.write_bytes(program.to_bytes())
        process = eyrie("compile", path, "--compile-to=input", code=None, text=False)
        assert process.returncode in (0, 1), program.json
