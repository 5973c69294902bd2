"""Each level's matmul uses its instruction, and keeps its tile in registers."""

import pytest

from bench.inner_loops import CASES, inner_loop


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.processor}-{case.operands}")
def test_a_matmul_s_loop_is_mostly_multiplications(case):
    loop = inner_loop(case)
    assert not loop.spills
    most = 4 if case.operands == "int4" else 3  # that loop also scales each block's sums
    assert len(loop.lines) < most * loop.products / case.products
