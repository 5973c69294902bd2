"""PyTorch and JAX models, and the manual's examples that need them. See `make test-adoption`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from support import manual
from support.package import compiled, ey
from support.reference import assert_close


@pytest.fixture
def network():
    torch.manual_seed(0)
    torch.compiler.reset()
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten()
    with torch.no_grad():
        yield torch.nn.Sequential(*layers, torch.nn.Linear(8 * 6 * 6, 5)).eval()


def test_a_pytorch_module_compiles_with_a_dynamic_batch(network):
    model = ey.compile(network, torch.randn(2, 3, 8, 8), dynamic_shapes=[{0: "batch"}])
    x = torch.randn(7, 3, 8, 8, requires_grad=True).transpose(2, 3)
    assert_close(model(x), network(x).numpy())


class Stateful(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.plain = step, torch.zeros(2)
        self.weight = torch.nn.Parameter(torch.zeros(2))
        self.register_buffer("count", torch.zeros(2))

    def forward(self, x):
        self.step(self, x)
        return x + self.count + self.weight + self.plain


WRITES = {
    "in place": (lambda module, x: module.count.add_(1), "count"),
    "assigned": (lambda module, x: setattr(module, "count", module.count + 1), "count"),
    "through data": (lambda module, x: module.count.data.add_(1), "count"),
    "data assigned": (lambda module, x: setattr(module.count, "data", module.count + 1), "count"),
    "parameter": (lambda module, x: module.weight[0].add_(1), "weight"),
    "attribute": (lambda module, x: setattr(module, "plain", module.plain + x), "plain"),
    "input": (lambda module, x: x[0].zero_(), "input 0"),
}


UNRECORDED = ["through data", "data assigned", "attribute"]


@pytest.mark.parametrize("write", UNRECORDED)
def test_compiling_a_module_refuses_a_write_that_would_be_lost_and_does_not_make_it(write):
    step, name = WRITES[write]
    module, x = Stateful(step).eval(), torch.ones(2)
    with pytest.raises(ey.UnimplementedError, match=f"writes to .*{name}"):
        ey.compile(module, x)
    assert (x + module.count + module.weight + module.plain).tolist() == [1, 1]


@pytest.mark.parametrize("write", [write for write in WRITES if write not in UNRECORDED])
def test_a_compiled_module_makes_the_other_writes_to_its_own_state(network, write):
    module, x = Stateful(WRITES[write][0]).eval(), torch.ones(2)
    model = ey.compile(module, x)
    assert (x + module.count + module.weight + module.plain).tolist() == [1, 1]
    for _ in range(3):
        x, expected_x = torch.ones(2), torch.ones(2)
        assert (model(x).tolist(), x.tolist()) == (module(expected_x).tolist(), expected_x.tolist())


def test_torch_compile_refuses_an_assignment_to_data(network):
    fast = torch.compile(Stateful(WRITES["data assigned"][0]), backend="eyrie")
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="set_ on a graph input"):
        fast(torch.ones(2))


@pytest.mark.parametrize("write", [write for write in WRITES if write != "data assigned"])
def test_torch_compile_keeps_a_write(network, write):
    eager, module = (Stateful(WRITES[write][0]) for _ in range(2))
    fast = torch.compile(module, backend="eyrie")
    for _ in range(4):
        x, expected_x = torch.ones(2), torch.ones(2)
        torch.testing.assert_close(
            (fast(x), x, module.state_dict()), (eager(expected_x), expected_x, eager.state_dict())
        )


def test_the_buffer_that_an_exported_program_writes_is_state():
    model = ey.compile(torch.export.export(Stateful(WRITES["in place"][0]), (torch.ones(2),)))
    assert [model([0, 5]).tolist() for _ in range(2)] == [[1, 6], [2, 7]]


def test_a_module_may_fill_a_cache_and_write_to_its_own_results():
    def step(module, x):
        module.plain = torch.ones(2).mul_(3)

    assert ey.compile(Stateful(step).eval(), torch.ones(2))([1, 2]).tolist() == [4, 5]


def test_any_tensor_of_pytorch_is_read_as_pytorch_reads_it():
    model = compiled("g (float[m, n] x) => (float[m, n] y) { y = Add(x, x) }")
    numbers = torch.complex(torch.rand(4, 6), torch.rand(4, 6))
    tensors = [
        numbers.conj().imag,
        torch._neg_view(torch.rand(2, 3)),
        torch._efficientzerotensor(2, 3),
        torch.rand(5, 7, requires_grad=True)[1:, 2::2].T,
        torch.rand(3).expand(4, 3),
    ]
    for x in tensors:
        assert model(x).tolist() == (x.clone() + x.clone()).tolist()
    for x in torch.eye(2).to_sparse(), torch.empty(2, 2, device="meta"):
        with pytest.raises(ey.InvalidArgumentError, match="input 'x' cannot be read"):
            model(x)


def test_a_lazily_conjugated_tensor_is_conjugated():
    model = ey.compile("""func.func @main(%x: tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>> {
        return %x : tensor<2xcomplex<f32>> }""")
    assert model(torch.tensor([1 + 2j, 3j]).conj()).tolist() == [1 - 2j, -3j]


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
