"""`eyrie.compile` of PyTorch's modules, and of the files that it and torch-mlir write."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torchvision
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from support import manual
from support.command import BUILD, ROOT
from support.package import ey


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def assert_matches(model, module, *inputs, **named):
    expected = tree_leaves(module(*copy.deepcopy(inputs), **named))
    given = model(*inputs, **named)
    given = [given] if len(expected) == 1 else given
    expected = [torch.as_tensor(x) for x in expected if x is not None]
    assert_close([torch.as_tensor(x) for x in given], expected, rtol=1e-4, atol=1e-5)


def saved(module, inputs, folder, **options):
    torch.export.save(torch.export.export(module, inputs, **options), path := folder / "net.pt2")
    return path


def test_each_row_has_the_parameters_and_defaults_of_pytorchs_schema():
    checked = 0
    for name, parameters in ey._native.list_aten_operators().items():
        space, base, overload = [*name.split("."), "default"][:3]
        operator = getattr(getattr(torch.ops.aten, base, None), overload, None)
        if space != "aten" or operator is None:
            continue
        words = [word.partition("=") for word in parameters.split()]
        for (own, _, default), theirs in zip(words, operator._schema.arguments, strict=False):
            assert own == theirs.name or not theirs.kwarg_only, name
            value = theirs.default_value
            if value not in (None, []) and own not in ("self", "dtype"):
                value = value[0] if isinstance(value, list) else value
                assert value == (default if isinstance(value, str) else float(default)), name
        checked += 1
    assert checked > 700


def test_pytorchs_own_samples_of_core_aten_match():
    command = [sys.executable, "-m", "conformance.torch_operators", "--dtypes=float32", "--most=4"]
    environment = {"PYTHONPATH": f"{ROOT / 'tests'}:{BUILD / 'python'}"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def writes_through_views(x):
    y = x.clone()
    flat, corner, copied = y.view(-1), y.T[1:, ::2], y.T.reshape(-1)
    y[1] += 2
    corner.mul_(3)
    y.diagonal().zero_()
    first, second = y.chunk(2, 1)
    first.copy_(second)
    copied.add_(1)
    y.contiguous()[0, 0] = 7
    y.T.contiguous().zero_()
    y.to(torch.float32)[2, 3] = 8
    y[y > 3] = -1
    y[torch.tensor([0, 3]), 1] = torch.tensor([5.0, 6])
    return flat, corner, copied


def branches(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin() + 1, lambda x: x @ x, (x,))


def loops(x):
    def step(count, y):
        return count + 1, y * x + 1

    return torch.while_loop(lambda count, y: count < 3, step, (torch.tensor(0), x.clone()))


def steps(x):
    total, partial = scan(lambda total, row: (total + row, total * row), x[0].clone(), x)
    return total, partial, torch._higher_order_ops.map(lambda row, y: row @ y, x, x.clone())


def detects(x):
    boxes = torch.cat([x[:, :2].abs(), x[:, :2].abs() + 1 + x[:, 2:].abs()], 1)
    kept = torchvision.ops.nms(boxes, x[:, 0], 0.2)
    return kept, torchvision.ops.roi_align(x[None, None], [boxes], 2, 0.8, aligned=True)


def quantises(x):
    operators, scales = torch.ops.quantized_decomposed, x[0].abs() / 50
    by_tensor, by_row = (0.01, 3, -100, 127, torch.int8), (torch.arange(4), 0, 0, 255, torch.uint8)
    whole = operators.quantize_per_tensor(x, *by_tensor)
    rows = operators.quantize_per_channel(x, scales, *by_row)
    restored = operators.dequantize_per_channel(rows, scales, *by_row)
    return whole, rows, operators.dequantize_per_tensor(whole, *by_tensor), restored


def searches(x):
    counts = x.abs().ceil().long().flatten()
    found = torch.unique(counts, return_inverse=True, return_counts=True)
    return *found, x.flatten().repeat_interleave(counts), torch.bucketize(x, x[0].sort()[0])


def orders(x):
    tied, holed = x.round(), x.masked_fill(x > 1, torch.nan)
    chosen = x.kthvalue(3, 0), tied.median(1), holed.median(0, True), holed.nanmedian(1)
    running = tied.cummax(1), holed.cummin(0)
    rows = torch.unique(tied[:, :1], dim=0, return_inverse=True, return_counts=True)
    results = tree_leaves([chosen, running, rows, x.median(), tied.mode(0)])
    return [result.nan_to_num(99) for result in results]


def sizes_from_data(x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    return x[x > 0] * 2, x.nonzero(), torch.arange(count), count + 1


def rotates(x):
    turned = torch.view_as_complex(x.view(4, 2, 2)) * torch.polar(x[:, :2].abs(), x[:, 2:])
    return torch.view_as_real(turned), turned.conj().resolve_conj() + 1j


def under_autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        return (x.round() @ x.round()).float()


FUNCTIONS = [writes_through_views, branches, loops, sizes_from_data, rotates, under_autocast]
FUNCTIONS += [steps, detects, quantises, searches, orders]


@pytest.mark.parametrize("is_decomposed", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_saved_program(function, is_decomposed, tmp_path):
    program = torch.export.export(Calling(function), (torch.randn(4, 4),))
    program = program.run_decompositions() if is_decomposed else program
    torch.export.save(program, path := tmp_path / "net.pt2")
    model = ey.compile(path, flags=["--target=vmvx", "--check-passes"])
    x = torch.randn(4, 4)
    for sign in 1, -1:
        assert_matches(model, function, sign * x)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: torch.einsum("ii->i", x),
        lambda x: torch.broadcast_tensors(x, x[0])[0],
        lambda x: torch.meshgrid(x[0], x[0, :1], indexing="ij")[0],
        lambda x: x.conj(),
    ],
)
def test_a_write_that_cannot_be_followed_is_refused(view, tmp_path):
    def function(x):
        view(y := x + x).add_(x[0, 0])
        return y

    x = torch.ones(2, 2, dtype=torch.cfloat if "conj" in view.__code__.co_names else None)
    with pytest.raises(ey.UnimplementedError, match="run_decompositions"):
        ey.compile(saved(Calling(function), (x,), tmp_path))


LAYERS = {
    "lstm": lambda: nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True, proj_size=3),
    "gru": lambda: nn.GRU(6, 5, bias=False, bidirectional=True),
    "rnn": lambda: nn.RNN(6, 5, 2, nonlinearity="relu"),
    "encoder": lambda: nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 3, 2)),
    "batch norm in training": lambda: nn.BatchNorm1d(4),
    "instance norm in training": lambda: nn.InstanceNorm1d(4, track_running_stats=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_saved_layer(name, tmp_path):
    layer = LAYERS[name]().train("training" in name)
    module = Calling(layer)
    if "training" in name:
        module.forward = lambda x: (layer(x), layer.running_mean + 0, layer.running_var + 0)
    model = ey.compile(saved(module, (torch.randn(3, 4, 6),), tmp_path), flags=["--target=vmvx"])
    for _ in range(2):
        assert_matches(model, module, torch.randn(3, 4, 6))


def test_the_last_state_of_an_lstm_feeds_a_classifier():
    module = Calling(lambda x: module.head(module.lstm(x)[1][0][-1]))
    module.lstm, module.head = nn.LSTM(6, 5, 2, batch_first=True), nn.Linear(5, 2)
    x = torch.randn(3, 4, 6)
    assert_matches(ey.compile(module, x, flags=["--target=vmvx"]), module, x)


def test_weights_may_be_tied_strided_and_outside_the_state_dict(tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 3, 2), nn.Conv2d(3, 3, 2))
    module = module.to(memory_format=torch.channels_last)
    module[1].weight = module[0].weight
    module[1].bias = nn.Parameter(torch.randn(8)[2::2])
    outer = Calling(lambda x: module(x) * outer.gain + outer.shift)
    outer.layers, outer.gain = module, torch.randn(3, 1, 1)
    outer.register_buffer("shift", torch.randn(3), persistent=False)
    x = torch.randn(2, 3, 5, 5)
    assert_matches(ey.compile(saved(outer, (x,), tmp_path)), outer, x)


def test_a_branch_on_a_size_is_checked_at_each_call(tmp_path):
    module = Calling(lambda x: x + 1 if x.shape[0] % 2 else x - 1)
    path = saved(module, (torch.ones(3),), tmp_path, dynamic_shapes=(({0: Dim.AUTO},),))
    for model in ey.compile(path), ey.compile(torch.export.load(path)):
        assert_matches(model, module, torch.ones(5))
        with pytest.raises(ey.InvalidArgumentError, match="traced for inputs with"):
            model(torch.ones(4))


def test_a_size_may_be_one_unless_the_module_tests_for_that():
    shapes = (({0: "rows"},),)
    plain = Calling(lambda x: x.sum(0))
    assert_matches(
        ey.compile(plain, torch.ones(3, 2), dynamic_shapes=shapes), plain, torch.ones(1, 2)
    )
    branching = Calling(lambda x: (x * 2 if x.shape[0] == 1 else x.sinc(), x.add_(1)))
    with pytest.raises(ey.InvalidArgumentError, match="traced for inputs with"):
        ey.compile(branching, torch.ones(3), dynamic_shapes=shapes)(torch.ones(1))


class Structured(nn.Module):
    def forward(self, x, pair, *, scale=1.0, mask=None):
        return {"total": (x + pair["a"] - pair["b"]) * scale, "masked": x * mask}


def test_keywords_containers_and_named_sizes():
    x, a, b, mask = torch.randn(4, 1, 3)
    rows = {0: "rows"}
    shapes = {"x": rows, "pair": {"a": rows, "b": rows}, "scale": None, "mask": None}
    model = ey.compile(
        Structured(), x, {"a": a, "b": b}, scale=2.0, mask=mask, dynamic_shapes=shapes
    )
    assert model.inputs[0].shape == ("rows", 3)
    x, a, b = torch.randn(3, 5, 3)
    for each in model, pickle.loads(pickle.dumps(model)):
        assert_matches(each, Structured(), pair={"b": b, "a": a}, mask=mask, x=x, scale=2.0)
    assert_close(torch.from_numpy(model(x, a, b, mask).masked), x * mask)
    with pytest.raises(ey.InvalidArgumentError, match=r"scale.*traced as 2.0"):
        model(x, {"a": a, "b": b}, scale=3.0, mask=mask)


def test_one_example_for_two_inputs_does_not_tie_them():
    x = torch.ones(2)
    assert ey.compile(Calling(torch.sub), x, x)([5, 5], [1, 2]).tolist() == [4, 3]


def test_a_write_to_an_input_reaches_the_callers_tensor():
    module = Calling(lambda x, y: x[0].add_(y).sum())
    examples = torch.zeros(2, 2), torch.zeros(2)
    for model in ey.compile(module, *examples), ey.compile(torch.export.export(module, examples)):
        for x in torch.ones(2, 2), np.ones((2, 2), "f"):
            assert model(x, [1, 2]) == 5
            assert x.tolist() == [[2, 3], [1, 1]]


def test_other_operators_are_decomposed_and_the_rest_are_named():
    module = Calling(lambda x: (functional.mse_loss(x, -x), torch.fft.rfft(x), torch.sinc(x)))
    assert_matches(ey.compile(module, x := torch.randn(6)), module, x)
    with pytest.raises(ey.UnimplementedError) as caught:
        ey.compile(Calling(lambda x: torch.special.airy_ai(x).histc()), x)
    assert caught.value.details["operator"] == ["aten.special_airy_ai", "aten.histc"]


def test_what_pytorch_refuses_at_run_time_fails_the_call():
    def function(table, rows, divisors):
        return functional.embedding(rows, table), rows // divisors

    model = ey.compile(Calling(function), table := torch.eye(3), *torch.ones(2, 1).long())
    assert model(table, [2], [-3])[1] == -1
    for rows, divisors, message in ([-1], [1], "range"), ([3], [1], "range"), ([1], [0], "by zero"):
        with pytest.raises(ey.OutOfRangeError, match=message):
            model(table, rows, divisors)


def test_random_operators_have_their_distributions():
    def draw(x):
        return torch.rand_like(x), torch.randn(9000), torch.randperm(50), functional.dropout(x, 0.2)

    model = ey.compile(Calling(draw), x := torch.ones(9000))
    uniform, normal, order, dropped = model(x)
    moments = [uniform.mean(), uniform.std(), normal.mean(), normal.std(), (dropped == 0).mean()]
    np.testing.assert_allclose(moments, [0.5, 12**-0.5, 0, 1, 0.2], atol=0.04)
    assert sorted(order) == list(range(50)) and set(dropped) == {0, 1.25}
    assert not np.array_equal(model(x)[0], uniform)

    def choose(weights):
        many = torch.multinomial(weights, 9000, replacement=True), torch.randint(2, 5, [9000])
        each = weights.expand(3000, 3)
        return *many, torch.bernoulli(each), torch.normal(each, 2.0), weights.multinomial(2)

    weights = torch.tensor([0.25, 0, 0.75])
    classes, whole, hits, spread, pair = ey.compile(Calling(choose), weights)(weights)
    shares = [np.bincount(classes) / 9000, hits.mean(0), spread.mean(0)]
    np.testing.assert_allclose(shares, [weights] * 3, atol=0.1)
    assert set(whole) == {2, 3, 4} and set(pair) == {0, 2} and abs(spread[:, 1].std() - 2) < 0.1


def test_what_torch_mlir_writes_as_text_and_as_bytecode(tmp_path):
    from torch_mlir import fx

    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(2)
    module = nn.Sequential(*layers, nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)).eval()
    shapes = [{0: Dim("batch", max=99)}]
    imported = fx.export_and_import(module, torch.randn(2, 3, 6, 6), dynamic_shapes=shapes)
    with (tmp_path / "net.mlirbc").open("wb") as file:
        imported.operation.write_bytecode(file)
    for source in str(imported), tmp_path / "net.mlirbc":
        assert_matches(ey.compile(source, flags=["--target=vmvx"]), module, torch.randn(3, 3, 6, 6))


@pytest.mark.parametrize("section", ["Modules", "`torch.compile`"])
def test_the_manual(section, tmp_path):
    manual.run_python("pytorch.md", section, tmp_path)


def test_the_manual_shows_real_output(tmp_path):
    assert manual.run_session("pytorch.md", tmp_path) == ""
