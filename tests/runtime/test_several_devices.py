"""One module whose work is placed on several devices."""

import json

import numpy as np
import pytest

from support import models
from support.command import of_type
from support.onnx_checks import floats
from support.random_graphs import generate
from support.reference import assert_close, run_onnxruntime
from support.targets import device_of, require_target

PAIRS = [("cpu", "vmvx"), ("cpu", "vulkan"), ("vulkan", "cpu"), ("cpu", "cuda"), ("cuda", "cpu")]
TWO = ["--target=a=vmvx", "--target=b=vmvx"]
TWO_DEVICES = ["--device=local-task", "--device=local-task"]
A, B, C = (f"#hal.device.promise<@{name}>" for name in "abc")
T = "tensor<?xf32>"


def flags_for(*targets):
    for target in targets:
        require_target(target)
    compiling = [f"--target={name}={kind}" for name, kind in zip("abc", targets, strict=False)]
    return compiling, [f"--device={device_of(target)}" for target in targets]


def profile_of(eyrie, module, inputs, *flags, output_count=1):
    """Gives the results, and the rows of the call's profile."""
    path = eyrie.path(".profile")
    mode = "--device_profiling_mode=dispatch-events", f"--device_profiling_output={path}"
    results = eyrie.run(module, inputs, *flags, *mode, output_count=output_count)
    return results, eyrie.rows("profile", "cat", path)


def devices_of_nodes(rows):
    commands = of_type(rows, "command")
    return {node: row["device"] for row in commands for node in row["nodes"].split("\n") if node}


def test_iree_s_flags_place_a_product_on_a_second_thread_pool(eyrie):
    source = """func.func @main(%x: tensor<3xf32> {iree.abi.affinity = #hal.device.promise<@one>})
        -> (tensor<3xf32> {iree.abi.affinity = #hal.device.promise<@one>}) {
      %k = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
      %sum = arith.addf %x, %k : tensor<3xf32>
      %there = flow.tensor.transfer %sum : tensor<3xf32> to #hal.device.promise<@two>
      %product = arith.mulf %there, %k : tensor<3xf32>
      %back = flow.tensor.transfer %product : tensor<3xf32> to #hal.device.promise<@one>
      return %back : tensor<3xf32> }"""
    flags = ["--iree-hal-target-device=one=local[0]", "--iree-hal-target-device=two=local[1]"]
    flags += [
        "--iree-hal-local-target-device-backends=vmvx",
        "--iree-execution-model=async-external",
    ]
    module = eyrie.compile(source, *flags)
    (y,), rows = profile_of(eyrie, module, [np.float32([5, 5, 5])], *TWO_DEVICES)
    assert y.tolist() == [6, 14, 24]
    assert devices_of_nodes(rows) == {"arith.addf:4": 0, "arith.mulf:6": 1}
    message = eyrie.error("run", f"--module={module}", "--input=3xf32=1")
    assert "its device 'two', so it needs 2 devices that can run vmvx code" in message


def test_affinities_of_arguments_operations_and_functions(eyrie):
    source = f"""util.global private @b = #hal.device.target<"local"> : !hal.device
    func.func private @far(%x: {T}) -> {T} attributes {{stream.affinity = {C}}} {{
      %y = math.absf %x : {T}
      return %y : {T} }}
    func.func @main(%x: {T}, %y: {T} {{iree.abi.affinity = {B}}}) -> ({T}, {T}, {T}) {{
      %p = arith.negf %y : {T}
      %q = math.floor %x {{stream.affinity = #hal.device.affinity<@b>}} : {T}
      %r = func.call @far(%p) : ({T}) -> {T}
      %s = math.ceil %x : {T}
      return %q, %r, %s : {T}, {T}, {T} }}"""
    x, y = floats(5), floats(7)
    module = eyrie.compile(source, *TWO, "--target=c=vmvx")
    results, rows = profile_of(eyrie, module, [x, y], *["--device=local-sync"] * 3, output_count=3)
    for result, expected in zip(results, [np.floor(x), np.abs(y), np.ceil(x)], strict=True):
        np.testing.assert_array_equal(result, expected)
    devices = {node.split(":")[0]: device for node, device in devices_of_nodes(rows).items()}
    assert devices == {"arith.negf": 1, "math.floor": 1, "math.absf": 2, "math.ceil": 0}
    # Where the flags name no device, affinities are only notes.
    assert_close(
        eyrie.run(eyrie.compile(source, "--target=vmvx", "--target=cpu"), [x, y], output_count=3)[
            1
        ],
        abs(y),
    )


@pytest.mark.parametrize("targets", PAIRS, ids="-".join)
def test_a_loop_goes_back_and_forth(eyrie, targets):
    source = f"""func.func @main(%x: {T}, %turns: index) -> {T} {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %n = tensor.dim %x, %zero : {T}
      %kept = flow.tensor.transfer %x : {T}{{%n}} to {B}
      %step = arith.negf %kept : {T}
      %y = scf.for %i = %zero to %turns step %one iter_args(%v = %x) -> {T} {{
        %twice = arith.addf %v, %v : {T}
        %there = flow.tensor.transfer %twice : {T}{{%n}} to {B}
        %next = arith.addf %there, %step : {T}
        %again = arith.addf %next, %next : {T}
        scf.yield %again : {T} }}
      return %y : {T} }}"""
    compiling, running = flags_for(*targets)
    module = eyrie.compile(source, *compiling)
    for length, turns in ((5, 3), (0, 2), (4, 0)):
        x = expected = np.arange(length, dtype=np.float32)
        for _ in range(turns):
            expected = 2 * (2 * expected - x)
        np.testing.assert_array_equal(
            eyrie.run(module, [x, np.int64(turns)], *running)[0], expected
        )


@pytest.mark.parametrize("targets", PAIRS, ids="-".join)
def test_a_cut_model_runs_each_layer_on_its_device(eyrie, targets):
    model, x, expected = models.two_layers()
    compiling, running = flags_for(*targets)
    module = eyrie.compile(model, *compiling, "--cut=hidden=b")
    (y,), rows = profile_of(eyrie, module, [x], *running)
    assert_close(y, expected)
    assert devices_of_nodes(rows) == {"first": 0, "second": 1}
    timing = "--function=main", "--benchmark_min_time=20x", "--batch_size=2"
    eyrie("benchmark", f"--module={module}", *eyrie.input_flags([x]), *running, *timing)


def test_each_device_holds_only_its_own_weights(eyrie):
    require_target("vulkan")
    model = models.with_constants(
        "g (float[1, 512] x) => (float[1, 512] y) { h = MatMul(x, v)  y = MatMul(h, w) }",
        v=floats(512, 512),
        w=floats(512, 512, seed=1),
    )
    module = eyrie.compile(model, "--target=a=vulkan", "--target=b=vulkan", "--cut=h=b")
    call = f"--module={module}", "--input=1x512xf32=1", "--device=vulkan", "--device=vulkan"
    lines = eyrie("run", *call, "--print_statistics").stderr.splitlines()
    peaks = [int(line.split()[1].rstrip("B")) for line in lines if "DEVICE_LOCAL" in line]
    assert len(peaks) == 2 and all(2**20 <= peak < 1.1 * 2**20 for peak in peaks)


def test_each_device_prepares_its_own_parameters(eyrie):
    model, x, expected = models.two_layers()
    export = "--iree-parameter-export=w.irpa", "--iree-parameter-export-minimum-size=0"
    module = eyrie.compile(model, "--target=a=cpu", "--target=b=cpu", "--cut=hidden=b", *export)
    assert_close(eyrie.run(module, [x], *TWO_DEVICES, "--parameters=w.irpa")[0], expected)
    assert_close(eyrie.run(module, [x], "--parameters=w.irpa")[0], expected)  # both share one
    targets = json.loads(eyrie("dump", module, "--format=json").stdout)["targets"]
    assert [(target["device"], target["dispatches"]) for target in targets] == [("a", 1), ("b", 1)]


def test_independent_work_is_submitted_before_any_device_is_waited_for(eyrie):
    """The second device's kernel is submitted first, and the first's before it waits for that."""
    source = f"""func.func @main(%x: {T}) -> {T} {{
      %there = flow.tensor.transfer %x : {T} to {B}
      %far = math.exp %there : {T}
      %back = flow.tensor.transfer %far : {T} to {A}
      %near = math.tanh %x : {T}
      %y = arith.addf %back, %near : {T}
      return %y : {T} }}"""
    path, x = eyrie.path(".profile"), floats(9)
    mode = "--device_profiling_mode=queue-events", f"--device_profiling_output={path}"
    assert_close(
        eyrie.run(eyrie.compile(source, *TWO), [x], *TWO_DEVICES, *mode)[0], np.exp(x) + np.tanh(x)
    )
    rows = eyrie.rows("profile", "cat", path)
    names = {row["command_buffer"]: row["nodes"].split(":")[0] for row in of_type(rows, "command")}
    steps = [
        (row["device"], names[row["command_buffer"]] if row["command_buffer"] else "wait")
        for row in of_type(rows, "queue_event")
    ]
    expected = [(1, "wait"), (1, "math.exp"), (0, "math.tanh"), (0, "wait"), (0, "arith.addf")]
    assert steps[:5] == expected


@pytest.mark.parametrize("seed", range(5000, 5024))
def test_a_random_graph_cut_anywhere_gives_the_same_results(eyrie, seed):
    graph = generate(seed)
    model, random = graph.model(graph.outputs()), np.random.default_rng(seed)
    names = [node.output[0] for node in model.graph.node] + [
        port.name for port in model.graph.input
    ]
    source, devices, cuts = eyrie.source(model), [*TWO, "--target=c=vmvx"], []
    for name in random.permutation(names)[:4]:
        cut = f"--cut={name}={random.choice(list('abbcc'))}"
        process = eyrie("compile", source, *devices, *cuts, cut, "--compile-to=input", code=None)
        assert process.returncode == 0 or "--cut names" in process.stderr, process.stderr
        cuts += [cut] * (process.returncode == 0)
    module = eyrie.compile(source, *devices, *cuts)
    for sample in graph.samples():
        inputs = [sample[port.name] for port in model.graph.input]
        expected = run_onnxruntime(model, inputs)
        running = *TWO_DEVICES, "--device=local-sync"
        actual = eyrie.run(module, inputs, *running, output_count=len(expected))
        for result, wanted in zip(actual, expected, strict=True):
            assert_close(result, wanted)


def test_a_cut_at_a_constant_that_a_loop_also_has(eyrie):
    source = """func.func @main(%x: tensor<4xf32>, %turns: index)
        -> (tensor<4xf32>, tensor<4xf32>) {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %y = scf.for %i = %zero to %turns step %one iter_args(%v = %x) -> tensor<4xf32> {
        %inner = stablehlo.iota dim = 0 : tensor<4xf32>
        %next = arith.addf %v, %inner : tensor<4xf32>
        scf.yield %next : tensor<4xf32> }
      %outer = stablehlo.iota dim = 0 : tensor<4xf32>
      %z = arith.mulf %x, %outer : tensor<4xf32>
      return %y, %z : tensor<4xf32>, tensor<4xf32> }"""
    module, x = eyrie.compile(source, *TWO, "--cut=%outer=b"), np.float32([1, 2, 3, 4])
    for turns in (0, 2):
        y, z = eyrie.run(module, [x, np.int64(turns)], *TWO_DEVICES, output_count=2)
        assert (y.tolist(), z.tolist()) == ((x + turns * np.arange(4)).tolist(), [0, 2, 6, 12])


def test_a_bad_index_fails_the_call(eyrie):
    model = models.onnx_text("""g (float[n] x, int64[1] at) => (float[1] y) {
        twice = Add(x, x)  moved = Neg(at)  square = Mul(twice, twice)
        y = Gather(square, moved) }""")
    module = eyrie.compile(model, *TWO, "--cut=twice=b", "--cut=at=b")
    call = f"--module={module}", *TWO_DEVICES, "--input=3xf32=1,2,3"
    assert "1xf32=16" in eyrie("run", *call, "--input=1xi64=-1").stdout
    assert "OUT_OF_RANGE" in eyrie.error("run", *call, "--input=1xi64=-7")


def test_a_cache_grows_across_a_cut(eyrie):
    stateful = eyrie.compile(models.RUNNING_SUM, *TWO, "--state=past=present", "--cut=x=b")
    call = f"--module={stateful}", *TWO_DEVICES, "--input=1x1x4xf32=1", "--function=main"
    report = eyrie("benchmark", *call, "--benchmark_min_time=3x", "--enable_output_processing")
    assert "1x4xf32=[3 3 3 3]" in report.stdout


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--cut=hiden=b"], "the nearest is 'hidden'"),
        (["--cut=hidden=z"], "there is no device 'z', only 'a', 'b'"),
        (["--cut=hidden"], "--cut=VALUE=DEVICE"),
        (["--target=c=cpu[x]"], "cuda[1]"),
    ],
)
def test_a_wrong_placement_is_explained(eyrie, flags, complaint):
    source = eyrie.source(models.two_layers()[0])
    assert complaint in eyrie.error("compile", source, "-o", "m.eyr", *TWO, *flags)
