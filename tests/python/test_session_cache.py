"""Sessions keep their modules in the cache, and are right whatever happens to it."""

import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.command import run_program
from support.package import FOLDER, ey, proto

WIDTH = 1100  # so that the weights are too large to be held in memory
# Prints the model's result, and whether anything slow was imported.
PROGRAM = """
import eyrie, numpy, sys
session = eyrie.InferenceSession(sys.argv[1])
x = numpy.ones([1, session.get_inputs()[0].shape[1]], "f4")
print(session.run(None, {"x": x})[0][0, 0], "ml_dtypes" in sys.modules)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "eyrie"


@pytest.fixture
def no_compiler(monkeypatch):
    """After this is called, only a session that is in the cache can open."""

    def hide():
        monkeypatch.setenv("PATH", "/nowhere")
        monkeypatch.setattr("eyrie._compile._wheel_flags", list)  # the ports' tests install Zig

    return hide


def save(path, weight, width=WIDTH, is_external=False):
    model = proto(f"g (float[n, {width}] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}")
    weights = np.full((width, width), weight, np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    path.with_suffix(".data").unlink(missing_ok=True)
    location = path.with_suffix(".data").name
    onnx.save(model, path, save_as_external_data=is_external, location=location, size_threshold=0)
    return path


def weight_of(session):
    width = session.get_inputs()[0].shape[1]
    return session.run(None, {"x": np.ones((1, width), "f4")})[0][0, 0] / width


def test_a_new_process_opens_a_session_from_the_cache(cache, tmp_path):
    path = save(tmp_path / "m.onnx", 2)
    assert weight_of(ey.InferenceSession(path)) == 2
    before = {entry: entry.stat().st_ino for entry in cache.iterdir()}
    environment = {**os.environ, "PYTHONPATH": str(FOLDER), "PATH": "/nowhere"}
    printed = run_program(sys.executable, "-c", PROGRAM, path, env=environment)
    assert printed == f"{2.0 * WIDTH} False\n"
    assert {entry: entry.stat().st_ino for entry in cache.iterdir()} == before
    assert all(entry.stat().st_mode & 0o077 == 0 for entry in before if len(entry.name) > 32)


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("width", [4, WIDTH])
def test_new_weights_with_the_old_size_and_time_are_noticed(cache, tmp_path, width, is_external):
    sessions = []
    for weight in (1, 2, 1):
        path = save(tmp_path / "m.onnx", weight, width, is_external)
        for file in tmp_path.glob("m.*"):
            os.utime(file, (1, 1))
        sessions.append(ey.InferenceSession(path))
    assert list(map(weight_of, sessions)) == [1, 2, 1]


def test_a_change_to_one_weight_is_noticed(cache, tmp_path):
    model = onnx.load(path := save(tmp_path / "m.onnx", 0))
    assert weight_of(ey.InferenceSession(path)) == 0
    weights = model.graph.initializer[0]
    weights.raw_data = np.float32(WIDTH).tobytes() + weights.raw_data[4:]
    onnx.save(model, path)
    assert weight_of(ey.InferenceSession(path)) == 1


@pytest.mark.parametrize("width", [64, WIDTH])
def test_a_model_that_is_given_as_bytes_leaves_no_weights_on_disk(cache, tmp_path, width):
    session = ey.InferenceSession(save(tmp_path / "m.onnx", 1234, width).read_bytes())
    assert weight_of(pickle.loads(pickle.dumps(session))) == 1234
    weights = np.full(4, 1234, np.float32).tobytes()
    assert not any(weights in entry.read_bytes() for entry in cache.iterdir())


def test_pins_and_seeds_get_modules_of_their_own(cache, tmp_path, no_compiler):
    model = tmp_path / "m.onnx"
    onnx.save(proto("g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"), model)

    def first_draw(seed):
        ey.onnxruntime.set_seed(seed)
        return ey.InferenceSession(model).run(None, {"x": np.zeros(1, "f4")})[0][0]

    draws = [first_draw(seed) for seed in (7, 0)]
    no_compiler()
    assert draws[0] != draws[1] and draws == [first_draw(seed) for seed in (7, 0)]
    (options := ey.SessionOptions()).add_free_dimension_override_by_name("n", 3)
    with pytest.raises(ey.Error, match=r"eyrie-ml\[cc\]"):
        ey.InferenceSession(model, options)


def test_a_cached_session_repeats_the_warnings(cache, tmp_path, no_compiler):
    source = proto("g (float[2] x) => (float[2] y) { t = my.Op(x)  y = Relu(t) }", '"my" : 1')
    source.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [2]))
    onnx.save(source, path := tmp_path / "m.onnx")
    for _ in range(2):
        with pytest.warns(UserWarning, match="custom operator"):
            ey.InferenceSession(path)
        no_compiler()


@pytest.mark.parametrize("form", [str, lambda path: path.read_bytes()], ids=["path", "bytes"])
def test_damaged_entries_are_made_again(cache, tmp_path, form):
    source = form(save(tmp_path / "m.onnx", 3))
    ey.InferenceSession(source)
    for damage in (lambda data: data[:-1], lambda data: data[:-999] + b"!" + data[-998:]):
        for entry in cache.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        assert weight_of(pickle.loads(pickle.dumps(ey.InferenceSession(source)))) == 3


def test_the_least_recently_used_entries_go_when_the_cache_is_full(
    cache, tmp_path, monkeypatch, no_compiler
):
    monkeypatch.setenv("EYRIE_CACHE_MB", "1")
    cache.mkdir(parents=True)
    (stranger := cache / "notes.txt").write_text("not an entry")
    for number in range(150):  # enough to be counted by the tally
        (cache / f"{number:032x}").write_text("old")
    paths = [save(tmp_path / f"{weight}.onnx", weight, 200) for weight in range(8)]
    for path in paths:
        ey.InferenceSession(path)
        ey.InferenceSession(paths[0])
        assert sum(entry.stat().st_size for entry in cache.iterdir()) <= 1_000_000
    no_compiler()
    assert [weight_of(ey.InferenceSession(paths[i])) for i in (0, 7)] == [0, 7]
    with pytest.raises(ey.Error, match="no C compiler"):
        ey.InferenceSession(paths[1])
    assert stranger.exists()


def test_processes_share_a_cache_that_is_too_small_for_them(cache, tmp_path):
    settings = {**os.environ, "PYTHONPATH": str(FOLDER), "EYRIE_CACHE_MB": "1"}
    paths = [save(tmp_path / f"{weight}.onnx", weight, 300) for weight in (1, 2, 3)]
    children = [
        subprocess.Popen([sys.executable, "-c", PROGRAM, path], stdout=-1, text=True, env=settings)
        for path in [*paths, paths[0]]
    ]
    printed = [child.communicate()[0].split()[0] for child in children]
    assert printed == ["300.0", "600.0", "900.0", "300.0"]
    assert sum(entry.stat().st_size for entry in cache.iterdir()) <= 1_000_000


@pytest.mark.parametrize("obstacle", ["a limit of 0", "no folder"])
def test_a_session_does_without_the_cache(cache, tmp_path, monkeypatch, obstacle):
    if obstacle == "no folder":
        cache.parent.write_text("a file, where a folder should be")
    else:
        monkeypatch.setenv("EYRIE_CACHE_MB", "0")
    session = ey.InferenceSession(path := save(tmp_path / "m.onnx", 2))
    path.unlink()
    assert weight_of(pickle.loads(pickle.dumps(session))) == 2
    assert not cache.exists()


def test_a_limit_that_is_no_number_is_refused(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("EYRIE_CACHE_MB", "2G")
    with pytest.raises(ey.Error, match="EYRIE_CACHE_MB must be a whole number of megabytes"):
        ey.InferenceSession(save(tmp_path / "m.onnx", 2, 4))


def test_a_session_takes_a_module_by_any_name_or_as_bytes(tmp_path):
    ey.compile(save(tmp_path / "m.onnx", 2, 4)).save(path := tmp_path / "renamed.onnx")
    assert [weight_of(ey.InferenceSession(form)) for form in (path, path.read_bytes())] == [2, 2]
