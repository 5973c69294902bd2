"""The package and the example page in headless Chromium, whose WebGPU is Dawn on SwiftShader."""

import shutil

import numpy as np
import onnx
import pytest

from support import networks
from support.browser import Browser, serving
from support.command import ROOT, require
from support.models import onnx_text
from support.onnx_checks import Given, floats, one_node
from support.reference import assert_close, run_onnxruntime
from support.web import BOTH_BACKENDS, SITE, TRIPLE, call_script, results_of

DIGITS = ROOT / "examples/digits/digits.onnx"
# A stroke for each digit, in the canvas's pixels.
STROKES = {
    0: [(144 + 70 * np.sin(angle), 144 - 105 * np.cos(angle)) for angle in np.linspace(0, 6.3, 20)],
    7: [(70, 50), (140, 50), (210, 50), (175, 145), (130, 245)],
}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def site(eyrie):
    """The test's own folder, with the package and the example in it."""
    for folder in ("package", "example"):
        shutil.copytree(SITE / folder, eyrie.folder / folder)
    (eyrie.folder / "index.html").write_text("<!doctype html>")
    return eyrie.folder


def in_page(browser, site, body, is_isolated=False):
    with serving(site, is_isolated) as url:
        browser.open(url)
        return browser.evaluate(f'const {{ load }} = await import("./package/eyrie.js"); {body}')


def check(browser, site, module, model, inputs, is_isolated=False, **options):
    answer = in_page(browser, site, call_script(module.name, inputs, **options), is_isolated)
    for result, wanted in zip(results_of(answer), run_onnxruntime(model, inputs), strict=True):
        assert_close(result, wanted, 1e-4)
    return answer


# ---- The example ----


def status_after(browser, earlier):
    """Waits until the page is no longer loading, and has something other than `earlier` to say."""
    return browser.evaluate(f"""const said = () => document.getElementById("status").textContent;
        while (/^({earlier}|Loading.*|)$/.test(said()))
          await new Promise((go) => setTimeout(go, 20));
        return said();""")


def read_digits(browser, name):
    """Also leaves a screenshot in the build folder."""
    pad = browser.evaluate(
        'return document.getElementById("pad").getBoundingClientRect().toJSON();'
    )
    for digit, stroke in STROKES.items():
        browser.evaluate('document.getElementById("clear").click();')
        browser.drag([(pad["left"] + x, pad["top"] + y) for x, y in stroke])
        status = status_after(browser, "Ready.*")
        assert status.startswith(f"That is a {digit}.") and status.endswith(f"ms on {name}.")
        assert browser.evaluate('return document.querySelector(".best th").textContent;') == str(
            digit
        )
    (SITE / f"example-{name}.png").write_bytes(browser.screenshot())


def test_the_example_reads_drawn_digits_on_both_backends(browser, site):
    with serving(site) as url:
        browser.open(f"{url}/example/")
        assert status_after(browser, "") == "Ready, on WebGPU."
        read_digits(browser, "WebGPU")
        browser.evaluate("""const choice = document.getElementById("backend");
            choice.value = "wasm";
            await choice.onchange();""")
        read_digits(browser, "WebAssembly")


def test_the_example_shows_a_model_s_text_as_text(browser, site, eyrie):
    model = onnx.parser.parse_model(onnx_text("g (int32[64] x) => (int32[64] y) { y = Neg(x) }"))
    model.graph.input[0].name = model.graph.node[0].input[0] = markup = "<img src=x>"
    shutil.copy(eyrie.compile(model, *BOTH_BACKENDS), site / "example/digits.eyr")
    with serving(site) as url:
        browser.open(f"{url}/example/")
        status_after(browser, "")
        browser.drag([(200, 250), (200, 300)])
        assert markup in status_after(browser, "Ready.*")
        assert browser.evaluate("return document.images.length;") == 0


# ---- The package ----


def test_dawn_accepts_every_shader_of_the_networks(browser, site, eyrie):
    """Its rules, on uniformity above all, are stricter than wgpu's. SwiftShader would take minutes
    to turn them all into code, so they are only checked."""
    for network in (networks.mobilenet_v2, networks.minilm, networks.four_bit_llama):
        dump = f"--iree-hal-dump-executable-sources-to={site / 'shaders' / network.__name__}"
        eyrie.compile(network()[0], "--target=webgpu", dump)
    paths = [str(path.relative_to(site)) for path in site.glob("shaders/*/*.wgsl")]
    assert any("ey_uniform(" in (site / path).read_text() for path in paths)
    errors = in_page(
        browser,
        site,
        f"""const adapter = await navigator.gpu.requestAdapter();
        const device = await adapter.requestDevice({{requiredFeatures: ["subgroups"]}});
        const errors = [];
        for (const path of {paths}) {{
          const module = device.createShaderModule({{code: await (await fetch(path)).text()}});
          for (const {{message}} of (await module.getCompilationInfo()).messages)
            errors.push(`${{path}}: ${{message}}`);
        }}
        return errors;""",
    )
    assert errors == []


def test_a_kernel_shuffles_within_subgroups(browser, site, eyrie):
    model, inputs = one_node("Softmax", Given(floats(3, 200)))
    module = eyrie.compile(model, "--target=webgpu", "--webgpu-subgroup-size=4")
    assert check(browser, site, module, model, inputs)["backend"] == "webgpu"


def test_dawn_accepts_staged_bindings_and_emulated_types(browser, site, eyrie):
    many = one_node("Concat", *[Given(floats(size) > 0) for size in range(1, 40)], axis=0)
    wide = one_node("Pow", Given(floats(5) ** 2), Given(np.array([0, 1, 2, 70, -3])))
    for model, inputs in (many, wide):
        check(browser, site, eyrie.compile(model, "--target=webgpu"), model, inputs)


def test_relaxed_simd_runs_on_threads_where_the_page_is_isolated(browser, site, eyrie, monkeypatch):
    monkeypatch.setenv("EYRIE_CC", require("clang-19"))
    module = eyrie.compile(DIGITS, TRIPLE, "--iree-llvmcpu-target-cpu-features=+relaxed-simd")
    model, images = onnx.load(DIGITS), np.abs(floats(100, 1, 8, 8))
    shared = check(browser, site, module, model, [images], True, calls=60, threads=2)
    alone = check(browser, site, module, model, [images], threads=2)
    assert (shared["backend"], shared["threads"], alone["threads"]) == ("wasm", 2, 1)
    assert shared["tensors"] == alone["tensors"]
    # Only a fused multiply-add tells the two variants apart.
    plain = check(browser, site, eyrie.compile(DIGITS, TRIPLE), model, [images])
    assert plain["tensors"] != alone["tensors"]


def test_loading_reports_progress_and_a_missing_file(browser, site):
    reports, error = in_page(
        browser,
        site,
        """const reports = [];
        const onProgress = (...report) => reports.push(report);
        (await load("example/digits.eyr", {backend: "wasm", onProgress})).dispose();
        return [reports, await load("absent.eyr").catch((error) => error.message)];""",
    )
    assert reports[-1] == [(site / "example/digits.eyr").stat().st_size] * 2
    assert error == "NOT_FOUND; cannot read 'absent.eyr': HTTP 404"


def test_a_fault_and_a_lost_device_are_errors(browser, site, eyrie):
    """The worker's script is given a way to destroy its device, as a driver's reset would."""
    worker = site / "package/worker.js"
    worker.write_text(
        """const request = GPUAdapter.prototype.requestDevice;
        GPUAdapter.prototype.requestDevice = async function (options) {
          const device = await request.call(this, options);
          addEventListener("message", ({data}) => data.name === "lose" && device.destroy());
          return device;
        };"""
        + worker.read_text()
    )
    model, _ = one_node("Gather", floats(5, 3), Given(np.array([1])))
    codes = in_page(
        browser,
        site,
        f"""const model = await load("{eyrie.compile(model, "--target=webgpu").name}");
        const [port] = model.functions[0].inputs;
        const call = (row, name) => model.run({{[port.name]: BigInt64Array.of(row)}}, name)
          .then(() => "OK", (error) => error.code);
        const before = [await call(7n), await call(1n)];
        return [...before, await call(1n, "lose"), await call(1n), await call(1n)];""",
    )
    assert codes == ["OUT_OF_RANGE", "OK", "NOT_FOUND", "DATA_LOSS", "DATA_LOSS"]
