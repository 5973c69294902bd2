"""Stored tensors of over 2^31 elements."""

import numpy as np

from hazards.cases import mlir_case

ROWS, WIDTH = 2**21 + 2, 1024
BYTES, NUMBERS = (f"tensor<{ROWS}x{WIDTH}x{element}>" for element in ("i8", "i32"))
# Element (i, j) is i % 251 + j, wrapped. The modulus tells row i from row i - 2^21.
FILL = f"""
    %i = stablehlo.iota dim = 0 : {NUMBERS}
    %j = stablehlo.iota dim = 1 : {NUMBERS}
    %period = stablehlo.broadcast_in_dim %prime, dims = [] : ($prime) -> {NUMBERS}
    %phase = stablehlo.remainder %i, %period : {NUMBERS}
    %wide = stablehlo.add %phase, %j : {NUMBERS}
    %narrow = stablehlo.convert %wide : ({NUMBERS}) -> {BYTES}
    %stored = stablehlo.optimization_barrier %narrow : {BYTES}"""
LAST_ROWS = (np.arange(ROWS - 4, ROWS)[:, None] % 251 + np.arange(WIDTH)).astype(np.int8)
WEIGHTS = (np.arange(WIDTH * 8).reshape(WIDTH, 8) % 7 - 3).astype(np.int8)

FAR_ROWS = mlir_case(
    "kernels_reach_the_last_rows",
    f"""{FILL}
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %written = stablehlo.dynamic_update_slice %stored, %part, %row, %zero
        : ({BYTES}, $part, $row, $row) -> {BYTES}
    %y0 = stablehlo.dynamic_slice %written, %row, %zero, sizes = [2, {WIDTH}]
        : ({BYTES}, $row, $row) -> $y0
    %values = stablehlo.convert %written : ({BYTES}) -> {NUMBERS}
    %parity = stablehlo.reduce(%values init: %zero) applies stablehlo.xor across dimensions = [1]
        : ({NUMBERS}, $row) -> tensor<{ROWS}xi32>
    %kept = stablehlo.optimization_barrier %parity : tensor<{ROWS}xi32>
    %y1 = stablehlo.slice %kept [{ROWS - 2}:{ROWS}] : (tensor<{ROWS}xi32>) -> $y1""",
    prime=np.int32(251),
    part=np.int8([[77]]),
    row=np.int32(ROWS - 2),
    y0=np.concatenate([[77], LAST_ROWS[2:].ravel()[1:]]).astype(np.int8).reshape(2, WIDTH),
    y1=np.int32([77 ^ LAST_ROWS[2, 0], 0]),
)

FAR_PRODUCT = mlir_case(
    "a_product_reaches_the_last_rows",
    f"""{FILL}
    %product = stablehlo.dot_general %stored, %w, contracting_dims = [1] x [0]
        : ({BYTES}, $w) -> tensor<{ROWS}x8xi32>
    %kept = stablehlo.optimization_barrier %product : tensor<{ROWS}x8xi32>
    %y = stablehlo.slice %kept [{ROWS - 4}:{ROWS}, 0:8] : (tensor<{ROWS}x8xi32>) -> $y""",
    prime=np.int32(251),
    w=WEIGHTS,
    y=LAST_ROWS.astype(np.int32) @ WEIGHTS.astype(np.int32),
)
