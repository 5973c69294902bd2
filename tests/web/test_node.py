"""WebAssembly kernels and the package, in Node."""

import gzip
import json
import re
import shutil

import numpy as np
import pytest

from hazards import floats as float_hazards
from hazards import integers as integer_hazards
from hazards.cases import describe_difference, model_of
from support import networks
from support.command import ROOT, require, run_program
from support.models import onnx_text
from support.reference import assert_close, run_onnxruntime
from support.web import BOTH_BACKENDS, SITE, TRIPLE, call_script, in_node, results_of

HAZARDS = float_hazards.GROUPS | integer_hazards.GROUPS
LOOKUP = onnx_text("""g (float[rows, 2] table, int64[n] at) => (float[n, 2] found) {
    found = Gather(table, at) }""")


@pytest.mark.parametrize("network", ["mobilenet_v2", "minilm", "four_bit_llama", "image_generator"])
def test_a_network_matches_onnxruntime(eyrie, network):
    model, inputs = getattr(networks, network)()
    answer = in_node(eyrie, call_script(eyrie.compile(model, TRIPLE), inputs))
    for result, wanted in zip(results_of(answer), run_onnxruntime(model, inputs), strict=True):
        assert_close(result, wanted, 1e-4)


@pytest.mark.parametrize("group", HAZARDS)
def test_known_hazards_give_the_right_results(eyrie, group):
    model, inputs = model_of(HAZARDS[group], False)
    results = results_of(in_node(eyrie, call_script(eyrie.compile(model, TRIPLE), inputs)))
    wanted = [(one, name) for one in HAZARDS[group] for name in one.results]
    for (one, name), result in zip(wanted, results, strict=True):
        assert not describe_difference(result, one.results[name], one.tolerance), one.name


def test_threads_change_no_result(eyrie):
    """Helpers start only once the model has run, so it is called until they have had their turn."""
    module = eyrie.compile(ROOT / "examples/digits/digits.onnx", TRIPLE)
    images = np.random.default_rng(0).random((400, 1, 8, 8), np.float32)
    alone, together = (
        in_node(eyrie, call_script(module, [images], calls, threads=threads))
        for threads, calls in ((1, 1), (3, 40))
    )
    assert (alone["threads"], together["threads"]) == (1, 3)
    assert alone["tensors"] == together["tensors"]


def test_helper_threads_really_run_kernels(eyrie):
    """In a copy of the package, the helpers get kernels that do nothing but report a fault."""
    package = shutil.copytree(SITE / "package", eyrie.folder / "package")
    faulting = "0061736d01000000 01080160037f7e7f017f 03020100 07050101660000 0a0601040041010b"
    sabotage = f"""const code = Uint8Array.from({list(bytes.fromhex(faulting))});
        const {{ f }} = new WebAssembly.Instance(new WebAssembly.Module(code)).exports;
        const table = runtime.c.__indirect_function_table;
        for (let i = 1; i <= kernels[0].count; i++) table.set(table.length - i, f);"""
    start = "runtime.c.ey_web_run_thread("
    script = package / "runtime.js"
    script.write_text(script.read_text().replace(start, sabotage + start))
    module = eyrie.compile(ROOT / "examples/digits/digits.onnx", TRIPLE)
    body = f"""const model = await load("{module}", {{threads: 2}});
        try {{ for (;;) await model.run({{images: new Float32Array(64 * 400)}}); }}
        catch (error) {{ return error.code; }}"""
    assert in_node(eyrie, body, package) == "OUT_OF_RANGE"


def test_relaxed_simd_comes_with_a_variant_for_engines_that_lack_it(eyrie, monkeypatch):
    monkeypatch.setenv("EYRIE_CC", require("clang-19"))
    flags = [TRIPLE, "--iree-llvmcpu-target-cpu-features=+simd128,+relaxed-simd"]
    model, inputs = networks.image_generator()
    assert not eyrie("compile", eyrie.source(model), "-o", "m.eyr", *flags).stderr
    variants = re.findall(r"^target (.*):", eyrie("dump", "m.eyr").stdout, re.MULTILINE)
    assert variants == ["wasm32 (relaxed-simd)", "wasm32"]
    (result,) = results_of(in_node(eyrie, call_script(eyrie.folder / "m.eyr", inputs)))
    assert_close(result, run_onnxruntime(model, inputs)[0], 1e-4)


def test_a_module_for_both_backends_or_the_interpreter_runs_without_webgpu(eyrie):
    inputs = [np.float32([[1, 2], [3, 4]]), np.array([1, -2])]
    for flags in (BOTH_BACKENDS, ["--target=vmvx"]):
        answer = in_node(eyrie, call_script(eyrie.compile(LOOKUP, *flags), inputs))
        assert answer["backend"] == "wasm"
        assert results_of(answer)[0].tolist() == [[3, 4], [1, 2]]


def test_calls_take_bare_arrays_copy_them_at_once_and_keep_their_order(eyrie):
    found = in_node(
        eyrie,
        f"""const model = await load("{eyrie.compile(LOOKUP, TRIPLE)}");
        const table = Float32Array.of(9, 1, 2, 3, 4).subarray(1), at = new BigInt64Array(1);
        const calls = [0n, 1n, 0n].map((row) => model.run({{table, at: at.fill(row)}}));
        return (await Promise.all(calls)).map(({{found}}) => [found.shape, ...found.data]);""",
    )
    assert found == [[[1, 2], 1, 2], [[1, 2], 3, 4], [[1, 2], 1, 2]]


def test_results_without_names_go_by_their_positions(eyrie):
    source = """func.func @main(%x: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
        %y = stablehlo.negate %x : tensor<i32>  return %x, %y : tensor<i32>, tensor<i32> }"""
    call = f'(await load("{eyrie.compile(source, TRIPLE)}")).run({{x: Int32Array.of(3)}})'
    results = in_node(
        eyrie, f"return Object.entries(await {call}).map(([name, y]) => [name, ...y.data]);"
    )
    assert results == [["0", 3], ["1", -3]]


def errors_of(eyrie, setup, attempts):
    """Each attempt is an expression for a promise that must be rejected."""
    listed = ", ".join(f"() => {attempt}" for attempt in attempts)
    return in_node(
        eyrie,
        f"""{setup}
        const errors = [];
        for (const attempt of [{listed}])
          errors.push(await attempt().then(() => "none",
            (error) => error instanceof EyrieError && error.message));
        return errors;""",
    )


def test_a_bad_call_is_explained_and_the_model_goes_on(eyrie):
    module = eyrie.compile(LOOKUP, TRIPLE)
    setup = f"""const model = await load("{module}");
        const table = new Float32Array(4), at = BigInt64Array.of(1n);"""
    expected = {
        "model.run({table})": "INVALID_ARGUMENT; 'main' needs the input 'at'",
        "model.run({table, at, row: at})": "has no input 'row'; its inputs are table, at",
        "model.run({table: [1, 2], at})": "input 'table' must be a typed array",
        "model.run({table: new Float32Array(3), at})": "its 3 elements do not make [1,2]",
        "model.run({table: {data: table, shape: [9, 2]}, at})": "do not make [9,2]",
        "model.run({table: {data: table, shape: [-2, -2]}, at})": "whole numbers, not -2,-2",
        "model.run({table, at: Int32Array.of(1)})": "must be i64[n], but it is i32[1]",
        "model.run({table, at}, 'other')": "NOT_FOUND",
        "model.run({table, at: BigInt64Array.of(2n)})": eyrie.error(
            "run", f"--module={eyrie.compile(LOOKUP)}", "--input=2x2xf32", "--input=1xi64=2"
        ).split(";")[0],
        "model.run({table, at})": "none",
        "(model.dispose(), model.run({table, at}))": "CANCELLED; the model was disposed of",
    }
    for error, wanted in zip(errors_of(eyrie, setup, expected), expected.values(), strict=True):
        assert wanted in error


def test_a_model_that_cannot_be_loaded_is_explained(eyrie):
    module = eyrie.compile(LOOKUP, TRIPLE)
    (cut := eyrie.path(".eyr")).write_bytes(module.read_bytes()[:-100])
    expected = {
        "load('absent.eyr')": "NOT_FOUND; cannot read 'absent.eyr'",
        f"load('{cut}')": "DATA_LOSS",
        "load(new TextEncoder().encode('<!doctype html>'.repeat(9)))": "the module is a web page",
        f"load('{eyrie.compile(LOOKUP)}')": "WebAssembly cannot run elf-",
        f"load('{module}', {{backend: 'webgpu'}})": "UNAVAILABLE; WebGPU is not available",
        f"load('{module}', {{backend: 'webgl'}})": 'the backend is "webgpu" or "wasm"',
        f"load('{module}', {{signal: AbortSignal.abort()}})": "CANCELLED",
    }
    for error, wanted in zip(errors_of(eyrie, "", expected), expected.values(), strict=True):
        assert wanted in error


def test_the_package_is_small_and_installs_with_its_types(eyrie, tmp_path):
    npm = [require("npm"), "--offline", "--no-audit", f"--cache={tmp_path / 'cache'}"]
    (packed,) = json.loads(run_program(*npm, "pack", "--json", SITE / "package", cwd=tmp_path))
    code = [path for path in (SITE / "package").iterdir() if path.suffix in (".js", ".wasm")]
    assert sum(len(gzip.compress(path.read_bytes())) for path in code) < 300_000
    (tmp_path / "package.json").write_text('{"type": "module"}')
    run_program(*npm, "install", f"./{packed['filename']}", cwd=tmp_path)
    shutil.copy(eyrie.compile(LOOKUP, TRIPLE), tmp_path / "lookup.eyr")
    (tmp_path / "user.ts").write_text("""import { load, type Tensor } from "eyrie-ml";
        const model = await load("lookup.eyr");
        const inputs = { table: Float32Array.of(5, 6), at: BigInt64Array.of(0n) };
        const found: Tensor = (await model.run(inputs)).found;
        // @ts-expect-error
        () => model.run({ table: [5, 6] });
        console.log(found.data.join());""")
    flags = "--strict --target es2022 --module node16 --skipLibCheck".split()
    run_program(require("tsc"), *flags, "user.ts", cwd=tmp_path)
    assert run_program("node", "user.js", cwd=tmp_path) == "5,6\n"
