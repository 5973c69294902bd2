import os
from collections import Counter

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("support")

from support import models, vulkan  # noqa: E402
from support.command import Eyrie  # noqa: E402


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks as `sweep` those cases of a `sampled` test that `make test` leaves out."""
    seen = Counter()
    for item in items:
        if not (mark := item.get_closest_marker("sampled")):
            continue
        stride, *slow = mark.args
        named = tuple(value for value in slow if value in map(str, item.callspec.params.values()))
        if slow and not named:
            continue
        group = item.function, named
        if not stride or seen[group] % stride:
            item.add_marker(pytest.mark.sweep)
        seen[group] += 1


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    """Keeps the tests from reading or filling the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def eyrie(tmp_path):
    """The command, working in the test's own folder."""
    return Eyrie(tmp_path)


@pytest.fixture
def validated_device(monkeypatch):
    """A Vulkan device, on which any misuse ends the process."""
    for name, value in vulkan.validation_settings().items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def shared_eyrie(tmp_path_factory):
    """The same, for fixtures that compile once for a whole file of tests."""
    return Eyrie(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="module")
def layers_call(shared_eyrie):
    """The flags that call a small model of two matrix products."""
    model, x, _ = models.two_layers()
    return [f"--module={shared_eyrie.compile(model)}", *shared_eyrie.input_flags([x])]
