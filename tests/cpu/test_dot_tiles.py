"""A few rows times a run-time matrix that lies along the sum."""

import numpy as np
import pytest

from support.cpus import level_flag
from support.onnx_checks import Given, one_node, whole_numbers


@pytest.mark.sampled(3, "generic")
@pytest.mark.parametrize("level", ["host", "generic"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype"),
    [
        (2, 17, 3, np.float32),
        (3, 300, 41, np.float32),
        (5, 64, 7, np.float64),
        (7, 33, 1000, np.int32),
        (4, 70, 10, np.float16),
        (15, 259, 13, np.float32),
        (11, 257, 17000, np.float32),
    ],
)
def test_known_sizes(eyrie, level, rows, depth, columns, dtype):
    x, table = whole_numbers(rows, depth, dtype=dtype), whole_numbers(columns, depth, dtype=dtype)
    model, inputs = one_node("Einsum", Given(x), Given(table), equation="ik,jk->ij")
    module = eyrie.compile(model, level_flag(level))
    np.testing.assert_array_equal(eyrie.run(module, inputs)[0], x @ table.T)


@pytest.mark.parametrize("table_axes", [(), (0,), (0, 1)])
def test_any_number_of_rows(eyrie, table_axes):
    x, table = whole_numbers(1, 261), whole_numbers(29, 261)
    operands = Given(x, 0, *table_axes[1:]), Given(table, *table_axes), np.float32([3])
    module = eyrie.compile(one_node("Gemm", *operands, transB=1)[0])
    for rows in (0, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17):
        depth = 3 * rows if 1 in table_axes else 261
        x, table = whole_numbers(rows, depth), whole_numbers(18 - rows if table_axes else 29, depth)
        np.testing.assert_array_equal(eyrie.run(module, [x, table])[0], x @ table.T + 3)


@pytest.mark.parametrize("table_axes", [(), (1,)])
def test_rows_of_several_axes_in_a_batch(eyrie, table_axes):
    x, table = whole_numbers(2, 5, 3, 40), whole_numbers(5, 23, 40)
    model, inputs = one_node(
        "Einsum", Given(x), Given(table, *table_axes), equation="ghik,hjk->ghij"
    )
    expected = np.einsum("ghik,hjk->ghij", x, table)
    np.testing.assert_array_equal(eyrie.run(eyrie.compile(model), inputs)[0], expected)


@pytest.mark.parametrize(("rows", "columns"), [(1, 400), (6, 400), (6, 2)])
def test_only_rows_that_share_the_matrix_are_tiled(eyrie, rows, columns):
    operands = Given(whole_numbers(rows, 512)), Given(whole_numbers(columns, 512))
    source = eyrie.generated_c(one_node("Gemm", *operands, transB=1)[0])
    sums = source[source.index("int ey_kernel_0(") :].count("ey_horizontal_add")
    assert (sums > 1) == (rows > 1)
