"""PyTorch's CUDA tensors, passed by DLPack. These need a GPU."""

import warnings

import numpy as np
import pytest

from support.package import compiled, ey, proto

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


def test_later_calls_read_each_kind_of_tensor_as_the_first_did():
    model = compiled("g (float[m, n] x) => (float[m, n] y) { y = Add(x, x) }", device="cuda")
    x = torch.arange(64.0, device="cuda").reshape(8, 8)
    tensors = [x, x, x.T, x[1:], x[:0], x._neg_view(), x[:1].expand(8, 8), torch.nn.Parameter(x)]
    for tensor in [*tensors, x.clone().requires_grad_()]:
        torch.testing.assert_close(torch.from_dlpack(model(tensor)), 2 * tensor.detach())
    with pytest.raises(ey.InvalidArgumentError, match="must hold float32"):
        model(x.int())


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


DOUBLE = "g (float[n] x) => (float[n] y) { y = Add(x, x) }"


def test_a_call_is_ordered_on_the_current_stream_and_does_not_wait():
    model = compiled(DOUBLE, device="cuda")
    x = torch.zeros(1 << 20, device="cuda")
    torch.from_dlpack(model(x.add_(0).fill_(0))).clone()  # loading a kernel waits for the device
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        x.clone(), model(x), model(x)
        torch.cuda.synchronize()
        torch.cuda._sleep(10**9)
        copies = []
        for value in (1, 2, 3):  # each reuses the last one's input, and its result's memory
            copies.append(torch.from_dlpack(model(x.fill_(value))).clone())
        assert not stream.query()
    np.testing.assert_array_equal(model(np.ones(1 << 20, "f")), 2)
    torch.cuda.synchronize()
    assert [copy.unique().item() for copy in copies] == [2, 4, 6]


def test_a_call_that_may_fault_still_raises():
    model = compiled(
        "g (float[4] x, int64[n] i) => (float[n] y) { y = Gather(x, i) }", device="cuda"
    )
    with pytest.raises(ey.OutOfRangeError):
        model(torch.zeros(4, device="cuda"), torch.tensor([4], device="cuda"))


def test_other_libraries_strided_and_unaligned_tensors_are_copied():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    model = compiled("g (float[m, n] x) => (float[m, n] y) { y = Add(x, x) }", device="cuda")
    x = torch.arange(63.0, device="cuda").reshape(7, 9)
    for view in x, x.T, x[1:], x[::2, 1::3], x[:1].expand(5, 9):
        torch.testing.assert_close(torch.from_dlpack(model(Foreign(view))), 2 * view)


def test_the_cuda_provider_binds_memory_on_the_device():
    import eyrie.onnxruntime as ort

    session = ort.InferenceSession(
        proto(DOUBLE).SerializeToString(), providers=["CUDAExecutionProvider"]
    )
    assert session.get_providers()[0] == ort.get_available_providers()[0] == "CUDAExecutionProvider"
    x = np.arange(1000, dtype="f")
    value = ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0)
    assert (value.device_name(), value.shape()) == ("cuda", [1000])
    for given in (x, value):
        [y] = session.run(None, {"x": given})
        assert isinstance(y, np.ndarray)
        np.testing.assert_array_equal(y, 2 * x)

    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "cuda")
    value.update_inplace(x + 1)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == "cuda"
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], 2 * x + 2)

    source, target = torch.tensor(x, device="cuda")[1:], torch.empty(999, device="cuda")
    binding.bind_input("x", "cuda", 0, np.float32, [999], source.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, [999], target.data_ptr())
    session.run_with_iobinding(binding)
    torch.testing.assert_close(target, 2 * source)
