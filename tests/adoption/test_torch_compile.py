"""`torch.compile(backend="eyrie")` gives what PyTorch alone gives."""

import copy

import pytest
import torch
from torch.testing import assert_close

from support.package import ey


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def models(monkeypatch):
    """The models that the backend has compiled."""
    from eyrie import _torch_parts

    made = []

    def compile_and_note(*arguments, **options):
        made.append(ey.compile(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(_torch_parts, "compile", compile_and_note)
    return made


def accelerated(function, **options):
    return torch.compile(function, backend="eyrie", **options)


def small_network():
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(8 * 6 * 6, 5))


@pytest.mark.parametrize(("dynamic", "count"), [(False, 3), (None, 2), (True, 1)])
def test_a_network_is_compiled_whole_and_symbolic_sizes_stay_so(models, dynamic, count):
    network = small_network().eval()
    fast = accelerated(network, dynamic=dynamic)
    for batch in (2, 3, 4, 3):
        x = torch.randn(batch, 3, 8, 8)
        assert_close(fast(x), network(x))
    assert len(models) == count


def test_batch_norm_in_training_updates_its_statistics():
    network = small_network()
    eager, x = copy.deepcopy(network), torch.randn(2, 3, 8, 8)
    assert_close(accelerated(network)(x), eager(x))
    assert_close(network.state_dict(), eager.state_dict())


def set_through_numpy(layer):
    layer.weight.detach().numpy()[-1, -1] = 5


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through data": lambda layer: layer.weight.data.add_(1),
    "data replaced": lambda layer: setattr(layer.bias, "data", torch.randn(8)),
    "one element through numpy": set_through_numpy,
    "swapped": lambda layer: setattr(layer, "weight", torch.nn.Parameter(torch.randn(8, 8))),
    "checkpoint": lambda layer: layer.load_state_dict(torch.nn.Linear(8, 8).state_dict()),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_weights_are_never_stale(mode):
    with mode():
        for name, change in CHANGES.items():
            torch.compiler.reset()
            layer, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
            fast = accelerated(layer)
            fast(x)
            change(layer)
            assert_close(fast(x), layer(x), msg=name)


def test_a_weight_that_keeps_changing_is_not_compiled_in_again(models):
    layer, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
    fast = accelerated(layer)
    for _ in range(6):
        layer.weight.data += 1
        assert_close(fast(x), layer(x))
    assert len(models) == 3


def test_a_change_is_found_wherever_it_lies_among_the_threads_shares():
    from eyrie._torch_weights import WeightCopies

    weights = [torch.zeros(3), torch.zeros(0), torch.zeros(3 << 20), torch.zeros(9, 9)[1:, ::2]]
    copies = WeightCopies(weights)
    assert copies.changed(weights) == []
    for position, index in (0, 0), (2, 0), (2, 3 << 19), (2, -1), (3, (-1, -1)):
        weights[position][index] = -0.0
        assert copies.changed(weights) == [position]
        weights[position][index] = 0.0


def test_random_numbers_follow_the_seed():
    def function(x):
        noisy = x.sin() + torch.randn_like(x)
        return torch.nn.functional.dropout(noisy, 0.5) * torch.rand(x.shape[-1])

    fast = accelerated(function)
    for seed, shape in (1, (2, 8)), (1, (2, 8)), (2, (3, 8)):
        outcomes = []
        for run in fast, function:
            torch.manual_seed(seed)
            outcomes.append([run(torch.ones(shape)), run(torch.ones(shape)), torch.rand(1)])
        assert_close(*outcomes)


def test_numbers_and_sizes_that_depend_on_data_are_not_frozen(models):
    def function(x):
        best = (2 * x).argmax().item()
        return best, best + len(x), (x * best).cos(), x[x > 0].sum()

    fast = accelerated(function, fullgraph=True)
    for values in [1.0, 0, 0], [0.0, 2, 3], [1.0, 5, 1]:
        count = len(models)
        assert_close(fast(torch.tensor(values)), function(torch.tensor(values)))
    assert len(models) == count


def test_results_share_memory_as_pytorchs_do():
    def function(x):
        y = x + 1
        return y, y[1], y.T, *y.chunk(2), y[0].expand(3, 4), x[:, 1:], x.T * 2, x * 1, x + 1

    def outcome(run):
        results = (x := torch.arange(8.0).reshape(2, 4)), *run(x)
        for i, result in enumerate(results):
            result[(0,) * result.ndim] = -i
        return results

    for got, expected in zip(outcome(accelerated(function)), outcome(function), strict=True):
        assert_close(got, expected, check_stride=True)


@pytest.mark.parametrize("options", [{"is_causal": True}, {"attn_mask": torch.eye(5) == 0}])
def test_grouped_attention_is_compiled_with_its_neighbours(models, options):
    def function(query, key):
        attention = torch.nn.functional.scaled_dot_product_attention
        mixed = attention(query + torch.tensor([1.0] * 8), key, -key, enable_gqa=True, **options)
        return mixed.sin()

    inputs = torch.randn(1, 4, 5, 8), torch.randn(1, 2, 5, 8)
    assert_close(accelerated(function)(*inputs), function(*inputs))
    assert len(models) == 1


def test_channels_last_stays_so():
    layer = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 5, 5).to(memory_format=torch.channels_last)

    def function(x):
        return (y := layer(x)), y.permute(0, 2, 3, 1).view(-1, 4).sum(0), y.as_strided([5], [1]) + 1

    assert_close(accelerated(function)(x), function(x), check_stride=True)


def test_bfloat16_complex_numbers_and_graph_breaks_pass():
    def function(x):
        y = x + x
        return -y if y.real.float().sum() > 0 else y

    ones = torch.ones(3, dtype=torch.bfloat16)
    for x in ones, -ones, torch.tensor([1 + 2j]):
        assert_close(accelerated(function)(x), function(x))


def test_with_gradients_enabled_it_warns_and_gives_none():
    layer, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
    with torch.enable_grad(), pytest.warns(match="no gradients"):
        result = accelerated(layer)(x)
        assert torch.is_grad_enabled() and not result.requires_grad
    assert_close(result, layer(x))


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.parametrize("is_boolean", [True, False])
def test_a_query_that_sees_no_key_gets_zeros(is_boolean):
    mask = torch.ones(5, 5, dtype=torch.bool).tril()
    mask[:, :2] = False
    inputs = (*torch.randn(3, 2, 2, 5, 4), mask if is_boolean else mask.float().log())
    attention = torch.nn.functional.scaled_dot_product_attention
    expected = attention(*inputs)
    assert not expected[:, :, :2].any()
    assert_close(accelerated(attention)(*inputs), expected)
    compiled = ey.compile(Calling(attention).eval(), *inputs)
    assert_close(torch.as_tensor(compiled(*inputs)), expected)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: torch.nn.functional.avg_pool2d(x, 2, divisor_override=1), torch.ones(1, 4, 4)),
        (lambda x: x.logcumsumexp(0), torch.tensor([-60.0, 0, 60])),
        (torch.logdet, torch.eye(33) / 100),
    ],
)
def test_what_a_plain_formula_would_get_wrong(models, function, x):
    assert_close(accelerated(function)(x), function(x))
    assert len(models) == 1
    assert_close(torch.as_tensor(ey.compile(Calling(function).eval(), x)(x)), function(x))


def test_a_determinant():
    x = torch.randn(3, 4, 4)
    assert_close(accelerated(torch.det)(x), torch.det(x))


def test_a_growing_cache_compiles_nothing_after_its_first_length(models):
    def step(x, *, cache, count):
        cache = torch.cat([cache, x], 1)
        scores = (x @ cache.mT).softmax(-1) * torch.arange(count, count + cache.shape[1])
        return scores[:, :, 1::2], cache.transpose(0, 1) + count, cache.shape[1] // 2

    fast = accelerated(step, dynamic=True)
    for length in 5, 6, 7, 40:
        x, named = torch.randn(2, 1, 4), {"cache": torch.randn(2, length, 4), "count": length + 3}
        assert_close(fast(x, **named), step(x, **named), check_stride=True)
    assert len(models) == 1


def test_a_large_matrix_is_passed_and_so_is_never_stale(models):
    layer, x = torch.nn.Linear(256, 256, bias=False), torch.randn(3, 256)
    fast = accelerated(layer)
    for _ in range(3):
        layer.weight.data.mul_(-1)
        assert_close(fast(x), layer(x))
    assert len(models) == 1


@pytest.mark.parametrize("rows", [1, 40])
def test_a_weight_may_start_at_any_byte(rows):
    layer, x = torch.nn.Linear(256, 256), torch.randn(rows, 256)
    expected, memory = (
        layer(x),
        torch.frombuffer(bytearray(1 << 19), dtype=torch.float32, offset=3, count=1 << 16),
    )
    layer.weight.data = memory.view(256, 256).copy_(layer.weight)
    assert_close(accelerated(layer)(x), expected)


def test_many_modules_may_share_a_graph(models):
    x = torch.randn(4, 8)
    for layer in [torch.nn.Linear(8, 8) for _ in range(9)]:
        assert_close(accelerated(layer)(x), layer(x))
    assert len(models) == 5


def test_modes_and_options(models):
    layer, x = torch.nn.Linear(256, 256), torch.randn(3, 256)
    assert_close(accelerated(layer, mode="max-autotune")(x), layer(x))
    with pytest.warns(match="ignores the options.*epilogue_fusion"):
        frozen = accelerated(layer, options={"freezing": True, "epilogue_fusion": True})
        assert_close(frozen(x), layer(x))
    assert [len(model.inputs) for model in models] == [2, 1]
    quantised = accelerated(layer, options={"flags": ["--quantize-weights=int8"]})(x)
    assert 0 < (quantised - layer(x)).abs().max() < 0.05
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="mode is 'fastest'"):
        accelerated(layer, mode="fastest")(x)


@pytest.mark.parametrize(
    ("function", "reason"),
    [(torch.special.airy_ai, "aten.special_airy_ai"), (lambda x: (x * 1j).tan(), "complex")],
)
def test_what_cannot_be_compiled_is_left_to_pytorch_with_the_reason(function, reason):
    x = torch.rand(5)
    with pytest.warns(match=reason):
        assert_close(accelerated(lambda x: function(x + 1) * 2)(x), function(x + 1) * 2)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_a_transformer(models, norm_first):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])

    def function(x):
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, padding)

    layer.eval()
    assert_close(accelerated(function)(x), function(x))
    assert len(models) == 1


def test_control_flow(models):
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return torch.while_loop(lambda y: y.abs().sum() < 50, lambda y: (y * 2,), (y,))

    fast = accelerated(function, fullgraph=True)
    for x in torch.ones(3), -torch.ones(3):
        assert_close(fast(x), function(x))
    assert len(models) == 1
