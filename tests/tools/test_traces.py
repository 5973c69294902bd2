"""The profiling family executable-traces, and the listing of `eyrie profile trace`."""

import numpy as np

from support import models
from support.command import of_type
from support.reference import assert_close

MODE = "--device_profiling_mode=executable-traces"


def trace(eyrie, *flags):
    model, x, expected = models.two_layers()
    profile = eyrie.path(".profile")
    module = eyrie.compile(model, "--target=vmvx")
    (y,) = eyrie.run(module, [x], MODE, f"--device_profiling_output={profile}", *flags)
    assert_close(y, expected)
    return profile


def test_the_counts_are_of_the_products_that_a_matmul_has(eyrie):
    rows = eyrie.rows("profile", "trace", trace(eyrie, "--device=local-task://?workers=3"))
    height, *widths = models.LAYER_SIZES
    for kernel, layer in zip(
        sorted(of_type(rows, "traced_kernel"), key=lambda row: row["nodes"]), (0, 1), strict=True
    ):
        listing = [row for row in of_type(rows, "instruction") if row["id"] == kernel["id"]]
        (product,) = (row for row in listing if "f32x" in row["text"] and "= mul" in row["text"])
        lanes = int(product["text"].split()[0].removeprefix("f32x"))
        assert product["count"] * lanes == height * np.prod(widths[layer : layer + 2])
        assert product["text"].startswith("  ")  # it is inside the loop
        assert kernel["instructions"] == sum(row["count"] for row in listing)


def test_only_the_dispatches_that_pass_the_filter_are_traced(eyrie):
    profile = trace(eyrie, "--device_profiling_filter_command_index=1")
    (kernel,) = of_type(eyrie.rows("profile", "trace", profile), "traced_kernel")
    assert (kernel["nodes"], kernel["dispatches"]) == (["second"], 1)
    assert not eyrie.rows("profile", "trace", profile, "--filter=first")


def test_native_code_is_refused_by_name(eyrie, layers_call):
    message = eyrie.error("run", *layers_call, MODE, "--device_profiling_output=p")
    assert "cannot profile executable-traces of native" in message and "--target=vmvx" in message
