"""NCCL and NVML under the CUDA driver: stand-ins for them anywhere, and the real ones on a GPU."""

import ctypes.util
import importlib.util
import json
import os
import re
import sys
from pathlib import Path

import pytest

from support import gpu, ranks
from support.command import BUILD, of_type, run_program
from support.models import DOUBLE

STAND_INS = BUILD / "tests/stand_ins"
FAKE_GPU = {
    "LD_LIBRARY_PATH": str(STAND_INS),
    "EYRIE_NCCL": str(STAND_INS / "libnccl.so"),
    "EYRIE_NVML": str(STAND_INS / "libnvml.so"),
    "EYRIE_TEST_DEVICE": "cuda",
}
METRICS = "--device_profiling_mode=device-metrics", "--device_profiling_output=profile"


@pytest.mark.parametrize(
    ("count", "settings", "uses_nccl"),
    [
        (1, {}, True),
        (3, {}, True),
        (2, {"STAND_IN_SHARES_GPU": "1"}, False),
        (2, {"EYRIE_TEST_DEVICE": "cuda?nccl=0"}, False),
    ],
)
def test_ranks_use_nccl_if_each_has_a_gpu_of_its_own(tmp_path, count, settings, uses_nccl):
    job = ranks.launch("openmpi" if count > 1 else None, count, tmp_path, **FAKE_GPU | settings)
    assert job.returncode == 0, job.stdout + job.stderr
    assert any(tmp_path.glob("nccl-*")) == uses_nccl


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"EYRIE_NCCL": "/missing/libnccl.so.2"}, "NCCL cannot be loaded"),
        ({"EYRIE_NCCL": FAKE_GPU["EYRIE_NVML"]}, "it lacks ncclGetErrorString"),
        ({"STAND_IN_HAS_NO_NETWORK": "1"}, "ncclGetUniqueId failed: the stand-in says no"),
    ],
)
def test_a_broken_nccl_is_reported(tmp_path, settings, message):
    job = ranks.launch(None, 1, tmp_path, **FAKE_GPU | settings)
    assert job.returncode != 0
    assert message in job.stderr


def test_ptx_from_a_later_toolkit_than_the_driver_s_is_loaded_or_explained(eyrie):
    gpu.require_nvrtc()
    module = eyrie.compile(DOUBLE, "--target=cuda", "--iree-cuda-target=sm_75")
    call = "run", f"--module={module}", "--device=cuda", "--input=4xf32"
    assert "result[0]" in eyrie(*call, env=FAKE_GPU | {"STAND_IN_NEWEST_PTX": "8.0"}).stdout
    assert "update the driver" in eyrie.error(*call, env=FAKE_GPU | {"STAND_IN_NEWEST_PTX": "7.8"})


def run_on_stand_in(eyrie, flags, code=0, **settings):
    gpu.require_nvrtc()
    module = eyrie.compile(DOUBLE, "--target=cuda", *flags)
    call = "run", f"--module={module}", "--device=cuda", "--input=4xf32"
    return eyrie(*call, env=FAKE_GPU | settings, code=code)


def test_the_next_variant_serves_where_a_cubin_will_not_load(eyrie):
    hopper = ["--iree-cuda-target=hopper"]
    process = run_on_stand_in(eyrie, hopper, STAND_IN_SM="90", STAND_IN_NEWEST_PTX="8.0")
    assert "result[0]" in process.stdout


def test_a_device_needs_no_memory_pools(eyrie):
    assert "result[0]" in run_on_stand_in(eyrie, [], STAND_IN_NO_POOLS="1").stdout


def test_a_card_that_is_too_old_is_named(eyrie):
    message = run_on_stand_in(eyrie, [], code=1, STAND_IN_SM="75").stderr
    assert "for sm_80 or later, and the stand-in is sm_75" in message
    flags = "-o", "m.eyr", "--target=cuda", "--iree-cuda-target=sm_51"
    message = eyrie.error("compile", eyrie.source(DOUBLE), *flags)
    assert "cannot compile for sm_51; it knows sm_" in message


@pytest.mark.parametrize(
    ("capability", "device", "variants"),
    [("90", "cuda:0", ["sm_90a", "sm_80"]), ("75", "cuda", ["sm_75"]), ("90", "cuda:1", ["sm_80"])],
)
def test_python_compiles_for_the_card_that_is_there(eyrie, capability, device, variants):
    gpu.require_nvrtc()
    script = f"import sys, eyrie; eyrie.compile(sys.argv[1], device={device!r}).save(sys.argv[2])"
    settings = FAKE_GPU | {"STAND_IN_SM": capability, "PYTHONPATH": str(BUILD / "python")}
    settings["XDG_CACHE_HOME"] = str(eyrie.folder)  # so that NVRTC really runs
    module = eyrie.path(".eyr")
    run_program(
        sys.executable, "-c", script, eyrie.source(DOUBLE), module, env=os.environ | settings
    )
    assert re.findall(r"target cuda \((\w+)\)", eyrie("dump", module).stdout) == variants


def find_nccl():
    wheel = importlib.util.find_spec("nvidia")
    folders = wheel.submodule_search_locations if wheel else []
    carried = [str(path) for top in folders for path in Path(top).glob("nccl/lib/libnccl.so.2")]
    return os.environ.get("EYRIE_NCCL") or next(iter(carried), ctypes.util.find_library("nccl"))


def test_one_rank_goes_through_the_real_nccl(tmp_path):
    gpu.require_device()
    if not (library := find_nccl()):
        pytest.skip("NCCL is missing")
    settings = {"NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    job = ranks.launch(None, 1, tmp_path, EYRIE_NCCL=library, EYRIE_TEST_DEVICE="cuda", **settings)
    assert job.returncode == 0, job.stderr + job.stdout[-3000:]
    assert "Init COMPLETE" in job.stdout


@pytest.fixture
def call(eyrie):
    gpu.require_nvrtc()
    return (
        f"--module={eyrie.compile(DOUBLE, '--target=cuda')}",
        "--input=1000000xf32",
        "--device=cuda",
    )


def test_metrics_are_sampled_reported_and_exported(eyrie, call):
    eyrie("run", *call, *METRICS, env=os.environ | FAKE_GPU)
    rows = {row["key"]: row for row in eyrie.rows("profile", "metrics", "profile")}
    heat = rows.pop("temperature_c")
    assert heat["max"] - heat["min"] == heat["count"] - 1 >= 1
    assert {name: row["avg"] for name, row in rows.items()} == {
        "clock_mhz": 1000,
        "memory_clock_mhz": 2000,
        "busy_percent": 90,
        "memory_busy_percent": 30,
        "memory_used_bytes": 3,
    }
    assert len(eyrie.rows("profile", "metrics", "profile", "--filter=*_mhz")) == 2
    trace = json.loads(eyrie("profile", "export", "profile", "--format=perfetto").stdout)
    assert sum(event["name"] == "clock_mhz" for event in trace["traceEvents"]) == heat["count"]


def test_a_missing_nvml_is_reported(eyrie, call):
    environment = os.environ | FAKE_GPU | {"EYRIE_NVML": "/missing/libnvidia-ml.so.1"}
    error = eyrie.error("run", *call, *METRICS, env=environment)
    assert "NVML cannot be loaded" in error
    assert not (eyrie.folder / "profile").exists()


def test_the_real_nvml_gives_plausible_metrics(eyrie, call):
    gpu.require_device()
    eyrie("benchmark", *call, "--benchmark_min_time=0.2s", *METRICS)
    rows = of_type(eyrie.rows("profile", "metrics", "profile"), "metric")
    highest = {row["key"]: row["max"] for row in rows}
    assert 100 < highest["clock_mhz"] < 10_000
    assert 0 < highest["temperature_c"] < 120
    assert 1000 < highest["power_mw"] < 5_000_000
    assert 0 <= highest["busy_percent"] <= 100
    assert highest["memory_used_bytes"] > 4_000_000
