"""MLIR's torch dialect. tests/adoption has what torch-mlir itself writes, as text and bytecode."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.package import ey


def compiled(text):
    aliases = "!rows = !torch.vtensor<[?,2],f32>\n!pair = !torch.vtensor<[2],f32>\n"
    return ey.compile(aliases + text, flags=["--target=vmvx", "--check-passes"])


def test_lists_sizes_and_literals():
    model = compiled("""
    func.func @main(%x: !rows) -> (!torch.vtensor<[?],f32>, !torch.vtensor<[?,1],si64>) {
      %s0 = torch.symbolic_int "s0" {min_val = 0, max_val = 100} : !torch.int
      torch.bind_symbolic_shape %x, [%s0], affine_map<()[s0] -> (s0, 2)> : !rows
      %int0 = torch.constant.int 0
      %int1 = torch.constant.int 1
      %int2 = torch.constant.int 2
      %none = torch.constant.none
      %true = torch.constant.bool true
      %float-Inf = torch.constant.float 0xFFF0000000000000
      %floor = torch.constant.str "floor"
      %w = torch.vtensor.literal(dense<[2.0, -4.0]> : tensor<2xf32>) : !pair
      %0 = torch.aten.div.Tensor_mode %x, %w, %floor : !rows, !pair, !torch.str -> !rows
      %1 = torch.aten.clamp %0, %float-Inf, %none : !rows, !torch.float, !torch.none -> !rows
      %n = torch.aten.size.int %x, %int0 : !rows, !torch.int -> !torch.int
      %count = torch.aten.mul.int %n, %int2 : !torch.int, !torch.int -> !torch.int
      %shape = torch.prim.ListConstruct %count : (!torch.int) -> !torch.list<int>
      %2 = torch.operator "torch.aten.view"(%1, %shape)
        : (!rows, !torch.list<int>) -> !torch.vtensor<[?],f32>
      %3 = torch.aten.split.Tensor %x, %int2, %int1
        : !rows, !torch.int, !torch.int -> !torch.list<vtensor>
      %4 = torch.prim.ListUnpack %3 : !torch.list<vtensor> -> !rows
      %values, %indices = torch.aten.max.dim %4, %int1, %true
        : !rows, !torch.int, !torch.bool -> !torch.vtensor<[?,1],f32>, !torch.vtensor<[?,1],si64>
      return %2, %indices : !torch.vtensor<[?],f32>, !torch.vtensor<[?,1],si64>
    }""")
    x = np.array([[5, 1], [-3, 9], [0, 0]], "f")
    flat, positions = model(x)
    assert_array_equal(flat, (x // [2, -4]).ravel())
    assert positions.tolist() == [[0], [1], [0]]


def test_globals_and_overwritten_arguments():
    model = compiled("""
    util.global private mutable @total = dense<1.0> : tensor<2xf32>
    func.func @main(%x: !torch.tensor<[2],f32>) -> !pair {
      %int1 = torch.constant.int 1
      %0 = torch.copy.to_vtensor %x : !pair
      %1 = util.global.load @total : tensor<2xf32>
      %2 = torch_c.from_builtin_tensor %1 : tensor<2xf32> -> !pair
      %3 = torch.aten.add.Tensor %2, %0, %int1 : !pair, !pair, !torch.int -> !pair
      %4 = torch_c.to_builtin_tensor %3 : !pair -> tensor<2xf32>
      util.global.store %4, @total : tensor<2xf32>
      %5 = torch.aten.neg %0 : !pair -> !pair
      torch.overwrite.tensor.contents %5 overwrites %x : !pair, !torch.tensor<[2],f32>
      return %3 : !pair
    }""")
    assert model([1, 2]).x_written.tolist() == [-1, -2]
    assert model([1, 2])[0].tolist() == [3, 5]


def test_branches_and_loops():
    model = compiled("""
    func.func @main(%x: !pair, %count: !torch.int) -> !pair {
      %int2 = torch.constant.int 2
      %most = torch.constant.int 9223372036854775807
      %starts = torch.aten.gt.int %count, %int2 : !torch.int, !torch.int -> !torch.bool
      %y = torch.prim.Loop %most, %starts, init(%x) {
      ^bb0(%i: !torch.int, %carried: !pair):
        %is_two = torch.aten.eq.int %i, %int2 : !torch.int, !torch.int -> !torch.bool
        %next = torch.prim.If %is_two -> (!pair) {
          %0 = torch.aten.neg %carried : !pair -> !pair
          torch.prim.If.yield %0 : !pair
        } else {
          %1 = torch.aten.mul.Scalar %carried, %int2 : !pair, !torch.int -> !pair
          torch.prim.If.yield %1 : !pair
        }
        %goes_on = torch.aten.lt.int %i, %count : !torch.int, !torch.int -> !torch.bool
        torch.prim.Loop.condition %goes_on, iter(%next : !pair)
      } : (!torch.int, !torch.bool, !pair) -> !pair
      return %y : !pair
    }""")
    assert [model([1, 3], count).tolist() for count in (2, 3)] == [[1, 3], [-8, -24]]


def test_one_error_names_every_unsupported_operator():
    with pytest.raises(ey.UnimplementedError) as caught:
        compiled("""
        func.func @main(%x: !pair) -> !pair {
          %0 = torch.operator "torch.mine.warp"(%x) : (!pair) -> !pair
          %1 = torch.aten.i0 %0 : !pair -> !pair
          return %1 : !pair
        }""")
    assert caught.value.details["operator"] == ["mine.warp", "aten.i0"]
