"""Lowers JAX functions to StableHLO text, and compares Eyrie's results with JAX's."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 4)


def random(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def lower(function, *arguments):
    """With locations, and for a platform that has no LAPACK."""
    traced = jax.jit(function, keep_unused=True).trace(*arguments)
    return traced.lower(lowering_platforms=("eyrie",)).as_text(debug_info=True)


def lower_symbolic(function, shapes, *arguments):
    specs = jax.export.symbolic_args_specs(arguments, shapes)
    exported = jax.export.export(jax.jit(function, keep_unused=True), platforms=["eyrie"])(*specs)
    return exported.mlir_module()


def assert_matches(eyrie, module, function, arguments, tolerance=1e-4):
    expected = jax.tree.leaves(jax.jit(function)(*arguments))
    actual = eyrie.run(module, jax.tree.leaves(arguments), output_count=len(expected))
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if np.issubdtype(ours.dtype, np.inexact):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)
