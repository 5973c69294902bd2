"""One module with code for several x86 levels, on emulated processors that lack some of them."""

import subprocess

import numpy as np
import pytest

from support import models
from support.command import EYRIE, require
from support.cpus import on_x86
from support.reference import assert_close

pytestmark = on_x86


def run_on(processor, eyrie, levels):
    model, x, expected = models.two_layers()
    module = eyrie.compile(model, *(f"--iree-llvmcpu-target-cpu={level}" for level in levels))
    output = eyrie.path(".npy")
    command = [require("qemu-x86_64"), "-cpu", processor, EYRIE, "run", f"--module={module}"]
    command += [*eyrie.input_flags([x]), f"--output=@{output}"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if process.returncode == 0:
        assert_close(np.load(output), expected)
    return process


@pytest.mark.parametrize("processor", ["Nehalem", "Haswell"])
def test_each_processor_finds_a_level_that_it_can_run(eyrie, processor):
    process = run_on(processor, eyrie, ["x86-64-v4", "x86-64-v3", "generic"])
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("processor", "levels", "feature"),
    [("Nehalem", ["x86-64-v4", "x86-64-v3"], "avx2"), ("Haswell", ["x86-64-v4"], "avx512f")],
)
def test_a_processor_that_can_run_none_is_told_what_it_lacks(eyrie, processor, levels, feature):
    process = run_on(processor, eyrie, levels)
    assert process.returncode == 1
    assert f"lacks the feature '{feature}'" in process.stderr


@pytest.mark.parametrize(
    ("flag", "level"),
    [
        ("cpu=znver4", "x86-64-v4-bf16"),
        ("cpu=znver5", "x86-64-v4-bf16"),
        ("cpu=sapphirerapids", "x86-64-v4-bf16"),
        ("cpu=alderlake", "x86-64-v3-vnni"),
        ("cpu-features=+avx2,+fma,+avxvnni", "x86-64-v3-vnni"),
        ("cpu=icelake-server", "x86-64-v4-vnni"),
        ("cpu-features=+avx512f,+avx512bf16", "x86-64-v4-bf16"),
        ("cpu-features=+avx512f,+avx512vnni", "x86-64-v4-vnni"),
        ("cpu-features=+avx512f", "x86-64-v4"),
        ("triple=x86_64-unknown-unknown-eabi-elf", "x86-64"),
        ("triple=x86_64-alpine-linux-musl", "x86-64"),
    ],
)
def test_a_name_or_features_select_a_level(eyrie, tmp_path, flag, level):
    dump = f"--iree-hal-dump-executable-sources-to={tmp_path}/sources"
    eyrie.compile(models.two_layers()[0], f"--iree-llvmcpu-target-{flag}", dump)
    assert [path.name for path in (tmp_path / "sources").iterdir()] == [f"{level}_0.c"]


@pytest.mark.parametrize(
    "triple",
    [
        "aarch64-pc-windows-msvc",
        "x86_64-apple-darwin",
        "arm64-apple-ios",
        "x86_64-unknown-freebsd",
        "x86_64-linux-gnux32",
    ],
)
def test_a_system_that_cannot_run_the_code_is_refused(eyrie, triple):
    flag = f"--iree-llvmcpu-target-triple={triple}"
    message = eyrie.error("compile", eyrie.source(models.DOUBLE), "-o", "m.eyr", flag)
    assert f"no native code for '{triple}'" in message


@pytest.mark.parametrize(
    ("cpu", "features", "level", "idle"),
    [
        ("generic", "+avx,+avx2,+fma", "x86-64-v3", None),
        ("generic", "+avx2", "x86-64", "+avx2"),
        ("generic", "+avx512f,+amx-int8,+typo", "x86-64-v4", "+amx-int8,+typo"),
        ("generic", "avx512f", "x86-64", "avx512f"),
        ("znver4", "-avx512f", "x86-64-v3", None),
        ("znver3", "-avx,-sse2", "x86-64", "-sse2"),
    ],
)
def test_a_feature_is_honoured_or_gets_a_warning(eyrie, cpu, features, level, idle):
    flags = [f"--iree-llvmcpu-target-cpu={cpu}", f"--iree-llvmcpu-target-cpu-features={features}"]
    flags.append("--iree-hal-dump-executable-sources-to=sources")
    warning = eyrie("compile", eyrie.source(models.DOUBLE), "-o", "m.eyr", *flags).stderr
    assert (eyrie.folder / f"sources/{level}_0.c").exists()
    assert f"level {level}, and '{idle}' changes nothing" in warning if idle else not warning
