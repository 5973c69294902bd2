"""The files that each format version wrote still open whole, and give the same results."""

import json
import platform
from pathlib import Path

import numpy as np
import pytest

from support.command import has_cuda_device
from support.reference import assert_close

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture(params=sorted(GOLDEN.glob("[0-9]*")), ids=lambda folder: folder.name)
def folder(request):
    return request.param


def check(eyrie, module, case, *flags):
    flags = [f"--input=@{case}", f"--expected_output=@{case}", *flags]
    assert "[SUCCESS]" in eyrie("run", f"--module={module}", *flags).stdout


def require_processor(name):
    if platform.machine() != name:
        pytest.skip(f"the module is for {name}")


def test_what_this_build_writes_has_golden_files(eyrie, layers_call):
    recording = ["--device_profiling_mode=queue-events", "--device_profiling_output=new.profile"]
    eyrie("run", *layers_call, *recording, "--device_replay_output=new.replay")
    module = Path(layers_call[0].removeprefix("--module="))
    for path in [module, eyrie.folder / "new.profile", eyrie.folder / "new.replay"]:
        magics_and_versions = {old.read_bytes()[:12] for old in GOLDEN.glob(f"*/*{path.suffix}")}
        assert path.read_bytes()[:12] in magics_and_versions


@pytest.mark.parametrize("case", ["long.npz", "short.npz"])
@pytest.mark.parametrize("target", ["vmvx", "x86_64", "vulkan", "cuda"])
def test_a_module_gives_its_results(eyrie, folder, target, case):
    if target == "x86_64":
        require_processor(target)
    if target == "cuda" and not has_cuda_device():
        pytest.skip("there is no CUDA device")
    device = target if target in ("vulkan", "cuda") else "local-task"
    check(eyrie, folder / f"{target}.eyr", folder / case, f"--device={device}")


def test_every_module_is_listed(eyrie, folder):
    for module in folder.glob("*.eyr"):
        assert "main" in eyrie("dump", module).stdout


def test_state_host_calls_and_collectives_work(folder):
    from support.package import ey  # which skips this test alone, if the package is not built

    triple = {"golden.Triple": lambda x: 3 * x}
    model = ey.load(folder / "host_call.eyr", host_functions=triple)
    assert model(np.float32([1, 2])).tolist() == [4, 8]
    model, rows = ey.load(folder / "state.eyr"), np.ones((1, 3, 4), np.float32)
    assert [model(rows).tolist() for _ in range(2)] == [[[3] * 4], [[6] * 4]]
    gathered, rank = ey.load(folder / "collective.eyr")(np.int32([5, 6]))
    assert (gathered.tolist(), rank) == ([5, 6], 0)


@pytest.mark.parametrize("archive", ["exported.irpa", "exported.safetensors"])
def test_an_archive_serves_its_module(eyrie, folder, archive):
    check(
        eyrie, folder / "exported.eyr", folder / "product.npz", f"--parameters={folder / archive}"
    )


def test_a_splat_is_packed_for_a_module_with_outside_weights(eyrie, folder):
    require_processor("x86_64")
    x, splat = np.load(folder / "product.npz")["x"], f"--parameters=model={folder}/splat.irpa"
    (y,) = eyrie.run(folder / "externalised.eyr", [x], splat)
    assert_close(y, x @ np.full((8, 16), 2, np.float32))


def test_a_profile_keeps_every_record_and_field(eyrie, folder):
    profile = folder / "product.profile"
    lines = (folder / "product.profile.jsonl").read_text().splitlines()
    for record, line in zip(eyrie.rows("profile", "cat", profile), lines, strict=True):
        assert json.loads(line).items() <= record.items()
    assert "contraction" in eyrie("profile", "dispatch", profile).stdout


def test_a_replay_gives_its_results(eyrie, folder):
    eyrie("replay", "run", folder / "product.replay", "--output=@y.bin")
    expected = np.load(folder / "product.npz")["y"]
    assert_close(np.fromfile(eyrie.folder / "y.bin", np.float32).reshape(expected.shape), expected)
