"""PyTorch's CUDA tensors, passed by DLPack. These need a GPU."""

import warnings

import numpy as np
import pytest

from support.package import compiled, ey

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


def test_tensors_stay_on_the_gpu():
    model = compiled("g (float[n] x) => (float[n] y) { y = Add(x, x) }", device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(1 << 22, device="cuda", dtype=torch.float32)
        result = model(model(x))
        torch.testing.assert_close(torch.from_dlpack(result), 4 * x)
    np.testing.assert_array_equal(np.asarray(result), 2 * model(x.cpu()))
    for view in x[::2], x[1:]:  # strided, and not aligned
        torch.testing.assert_close(torch.from_dlpack(model(view)), 2 * view)


def test_a_torch_device_names_the_gpu():
    x = torch.ones(3, device="cuda")
    model = compiled("g (float[n] x) => (float[n] y) { y = Add(x, x) }", device=x.device)
    assert model.device == f"cuda://{x.device.index}"
    torch.testing.assert_close(torch.from_dlpack(model(x)), 2 * x)


@pytest.fixture
def strict():
    """Full precision in PyTorch, and an error if the backend leaves anything to it."""
    torch.manual_seed(0)
    torch.compiler.reset()
    with (
        torch.no_grad(),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", "Eyrie leaves")
        yield


def network():
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(8 * 6 * 6, 256)).cuda().eval()


def assert_near(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_torch_compile_follows_sizes_and_weights(strict, layout):
    module = network().to(memory_format=layout)
    fast = torch.compile(module, backend="eyrie", dynamic=True)
    for batch in 2, 5, 4:
        x = torch.randn(batch, 3, 8, 8, device="cuda").contiguous(memory_format=layout)
        assert_near(fast(x), module(x))
        for layer in module[0], module[4]:
            layer.weight.data.mul_(-1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_torch_compile_takes_each_of_pytorchs_attention_kernels(strict, dtype):
    def function(x, mask):
        attention = torch.nn.functional.scaled_dot_product_attention
        x = x.transpose(1, 2)
        return attention(x, x, x, is_causal=True), attention(x, x, -x, mask)

    x = torch.randn(2, 37, 4, 64, device="cuda", dtype=dtype)
    mask = torch.rand(37, 37, device="cuda") < 0.7
    tolerance = 1e-4 if dtype == torch.float32 else 4 * torch.finfo(dtype).eps
    assert_near(torch.compile(function, backend="eyrie")(x, mask), function(x, mask), tolerance)


def test_torch_compile_writes_to_inputs_on_any_stream_and_mixes_devices(strict):
    def function(x, scale, count):
        x.mul_(scale)
        return x[1:].sum(0) + count, (x > 0).sum().cpu()

    fast, scale = torch.compile(function, backend="eyrie", dynamic=True), torch.tensor(2.0)
    with torch.cuda.stream(torch.cuda.Stream()):
        for count in 3, 4:
            x = torch.randn(count + 2, 1000, device="cuda")
            twin = x.clone()
            assert_near((fast(x, scale, count), x), (function(twin, scale, count), twin))


def test_a_module_and_its_saved_program_compile_for_the_gpu(strict, tmp_path):
    module, x = network(), torch.randn(2, 3, 8, 8, device="cuda")
    torch.export.save(torch.export.export(module, (x,)), path := tmp_path / "net.pt2")
    for model in ey.compile(module, x, device="cuda"), ey.compile(path, device="cuda"):
        assert_near(torch.from_dlpack(model(x)), module(x))
