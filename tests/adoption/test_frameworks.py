"""PyTorch and JAX models, and the manual's examples that need them. See `make test-adoption`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from support import manual
from support.package import ey
from support.reference import assert_close


@pytest.fixture
def network():
    torch.manual_seed(0)
    torch.compiler.reset()
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten()
    with torch.no_grad():
        yield torch.nn.Sequential(*layers, torch.nn.Linear(8 * 6 * 6, 5)).eval()


def accelerated(function):
    from eyrie.dynamo import backend

    return torch.compile(function, backend=backend)


def test_a_pytorch_module_compiles_with_a_dynamic_batch(network):
    model = ey.compile(network, torch.randn(2, 3, 8, 8), dynamic_shapes=[{0: "batch"}])
    x = torch.randn(7, 3, 8, 8, requires_grad=True).transpose(2, 3)
    assert_close(model(x), network(x).numpy())


def test_torch_compile_follows_new_shapes_and_new_weights(network):
    fast = accelerated(network)
    for batch in (2, 3, 4, 2):
        x = torch.randn(batch, 3, 8, 8)
        torch.testing.assert_close(fast(x), network(x))
    network[4].weight.mul_(2)
    torch.testing.assert_close(fast(x), network(x))


def test_torch_compile_passes_bfloat16_and_graph_breaks(network):
    def function(x):
        y = x + x
        return -y if y.float().sum() > 0 else y

    for x in (torch.ones(3, dtype=torch.bfloat16), -torch.ones(3, dtype=torch.bfloat16)):
        torch.testing.assert_close(accelerated(function)(x), function(x))


def test_torch_compile_refuses_a_graph_that_writes_to_its_input(network):
    with pytest.raises(ey.UnimplementedError, match="writes to an input"):
        accelerated(lambda x: x.add_(1) * 2)(torch.ones(3))


def test_a_capsule_that_eyrie_makes_keeps_its_memory_alive():
    array = np.arange(6, dtype=np.float32)
    capsule = ey._native.make_dlpack(array, array.ctypes.data, (1, 0), (2, 32, 1), (2, 3))
    del array
    assert torch.from_dlpack(capsule).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_jax_function_compiles_with_the_weights_that_it_closes_over():
    weights = jax.random.normal(jax.random.key(0), (64, 48))

    def function(x, unused):
        hidden = jnp.tanh(x @ weights)
        return jax.nn.softmax(hidden), hidden.sum()

    inputs = jax.random.normal(jax.random.key(1), (4, 64)), jnp.zeros(2)
    for result, expected in zip(
        ey.compile(function, *inputs)(*inputs), function(*inputs), strict=True
    ):
        assert_close(result, np.asarray(expected))


@pytest.mark.parametrize("section", ["From PyTorch", "From JAX"])
def test_getting_started(section, tmp_path):
    manual.run_python("getting-started.md", section, tmp_path)
