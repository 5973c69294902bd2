"""A decoder's cache as session state: `length`, `rewind`, `reset` and the batch size."""

import numpy as np
import onnx
import pytest

from support.models import RUNNING_SUM
from support.package import ey


@pytest.fixture(scope="module", params=["cpu", "vmvx"])
def module(request):
    return ey.compile(
        onnx.parser.parse_model(RUNNING_SUM),
        flags=["--state=past=present", f"--target={request.param}"],
    )


@pytest.fixture
def model(module):
    return module.new_session()


def rows(batch, length):
    return np.random.default_rng(length).integers(99, size=(batch, length, 4)).astype(np.float32)


def test_state_lasts_between_calls_and_belongs_to_one_session(model):
    x = rows(2, 700)
    assert sorted(model.functions) == ["length", "main", "reset", "rewind"]
    for start, end in [(0, 3), (3, 4), (4, 700)]:
        assert model.length() == start
        np.testing.assert_array_equal(model(x[:, start:end]), x[:, :end].sum(1))
    assert (model.length(), model.new_session().length()) == (700, 0)


def test_rewind_forgets_the_later_positions(model):
    x, other = rows(2, 9), rows(2, 2)
    model(x)
    assert model.rewind(5) is None
    assert model.length() == 5
    np.testing.assert_array_equal(model(other), x[:, :5].sum(1) + other.sum(1))


@pytest.mark.parametrize("length", [-1, 4])
def test_rewind_stays_inside_the_cache(model, length):
    model(rows(1, 3))
    with pytest.raises(ey.InvalidArgumentError):
        model.rewind(length)
    assert model.length() == 3


@pytest.mark.parametrize("empty", [lambda model: model.reset(), lambda model: model.rewind(0)])
def test_the_batch_size_changes_only_while_the_cache_is_empty(model, empty):
    model(rows(2, 3))
    with pytest.raises(ey.InvalidArgumentError):
        model(rows(5, 1))
    np.testing.assert_array_equal(model(rows(2, 1)), rows(2, 3).sum(1) + rows(2, 1).sum(1))
    for batch in (50, 1):
        empty(model)
        assert model.length() == 0
        x = rows(batch, 6)
        model(x[:, :4])
        np.testing.assert_array_equal(model(x[:, 4:]), x.sum(1))


def test_asynchronous_calls_keep_their_order(model):
    x = rows(1, 20)
    futures = [model.call_async(x[:, i : i + 1]) for i in range(20)]
    assert model.length() == 20
    np.testing.assert_array_equal(np.stack([future.result() for future in futures], 1), x.cumsum(1))
