"""Random graphs give the same results on every target as in ONNX Runtime.

EYRIE_SEEDS=FIRST:END runs that range of graphs on each target instead of the usual sample. Seeds
from 1000000 on give large graphs.
"""

import os
from pathlib import Path

import onnx
import pytest

from support import gpu
from support.random_graphs import FIRST_LARGE_SEED, generate
from support.reference import assert_close, run_onnxruntime

# Each configuration's flags, and the graphs that it gets. The ranges differ to cover more ground.
CONFIGURATIONS = {
    "cpu": (["--target=cpu"], [*range(150), *range(FIRST_LARGE_SEED, FIRST_LARGE_SEED + 40)]),
    "vmvx": (["--target=vmvx"], range(150)),
    "unoptimised": (["--target=vmvx", "--no-optimize"], range(150)),
    "x86-64": (["--iree-llvmcpu-target-cpu=x86-64"], range(1000, 1020)),
    "x86-64-v3": (["--iree-llvmcpu-target-cpu=x86-64-v3"], range(2000, 2030)),
    "x86-64-v4": (["--iree-llvmcpu-target-cpu=x86-64-v4"], range(3000, 3030)),
    "cuda": (["--target=cuda"], [*range(150), *range(FIRST_LARGE_SEED, FIRST_LARGE_SEED + 40)]),
    "cuda-hopper": (
        ["--target=cuda", "--iree-cuda-target=hopper"],
        range(FIRST_LARGE_SEED + 40, FIRST_LARGE_SEED + 80),
    ),
}
NEEDED_FEATURES = {"x86-64": "sse2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}


def cases():
    chosen = os.environ.get("EYRIE_SEEDS")
    features = Path("/proc/cpuinfo").read_text().split()
    for name, (_, seeds) in CONFIGURATIONS.items():
        if name not in NEEDED_FEATURES or NEEDED_FEATURES[name] in features:
            for seed in range(*map(int, chosen.split(":"))) if chosen else seeds:
                yield name, seed


def check(eyrie, configuration, model, samples):
    module = eyrie.compile(model, *CONFIGURATIONS[configuration][0])
    for sample in samples:
        inputs = [sample[port.name] for port in model.graph.input]
        expected = run_onnxruntime(model, inputs)
        flags = ["--device=cuda"] if configuration.startswith("cuda") else []
        actual = eyrie.run(module, inputs, *flags, output_count=len(expected))
        for result, wanted in zip(actual, expected, strict=True):
            assert_close(result, wanted)


def explain(model, samples, failure):
    shapes = [
        {port.name: sample[port.name].shape for port in model.graph.input} for sample in samples
    ]
    constants = {
        tensor.name: onnx.numpy_helper.to_array(tensor).tolist()
        for tensor in model.graph.initializer
        if tensor.data_type == onnx.TensorProto.INT64
    }
    return f"{onnx.helper.printable_graph(model.graph)}\n{constants}\ninputs {shapes}\n{failure}"


@pytest.mark.sampled(5, "cpu", *NEEDED_FEATURES)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("configuration", "seed"), list(cases()))
def test_random_graph_agrees_with_onnxruntime(eyrie, configuration, seed):
    if configuration.startswith("cuda"):
        gpu.require_target()
    graph = generate(seed)
    whole, samples = graph.model(graph.outputs()), graph.samples()
    try:
        check(eyrie, configuration, whole, samples)
    except AssertionError:
        # Report the earliest value that is wrong by itself, or else the whole graph.
        for model in [*(graph.model([value]) for value in graph.values[1:]), whole]:
            try:
                check(eyrie, configuration, model, samples)
            except AssertionError as failure:
                pytest.fail(explain(model, samples, failure), pytrace=False)
        raise
