"""The examples of host functions and asynchronous calls, on compiled models."""

import pytest

from support import models
from support.command import BUILD, ROOT, Eyrie


@pytest.mark.parametrize("target", ["cpu", "vmvx"])
def test_a_loop_streams_values_until_it_ends_or_the_host_stops_it(eyrie, target):
    module = eyrie.compile(ROOT / "examples/streaming/collatz.onnx", f"--target={target}")
    streaming = Eyrie(eyrie.folder, (BUILD / "streaming",))
    assert streaming(module, 6, 100).stdout.split() == "3 10 5 16 8 4 2 1".split()
    assert streaming(module, 27, 3).stdout.split() == "82 41 124".split()
    assert streaming(module, 1, 100).stdout == ""
    assert "host function 'example.Emit'" in eyrie.error(
        "run", f"--module={module}", "--input=i64=6"
    )


@pytest.mark.parametrize("device", ["local-sync", "local-task"])
def test_calls_are_queued_before_their_input_exists(eyrie, device):
    pipelining = Eyrie(eyrie.folder, (BUILD / "pipelining",))
    assert pipelining(eyrie.compile(models.DOUBLE), device).stdout.split() == [
        str(1024 * i) for i in (1, 2, 3, 4)
    ]
