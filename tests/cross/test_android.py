"""The benchmark suite on a stand-in for a phone, which runs the static build of the command."""

import json
import os
from pathlib import Path

import pytest
from tools.test_bench_runner import bench, make_folder

from cross.systems import ARM, build

SPEEDS = [1800, 1800, 1800, 1800, 2300, 2300, 2800]
FILES = {
    "properties/ro.product.model": "Stand-in 1\n",
    "properties/ro.product.cpu.abi": "arm64-v8a\n",
    "proc/cpuinfo": "Features\t: fp asimd asimddp\nCPU part\t: 0xd05\n\n"
    "Features\t: fp asimd asimddp i8mm\nCPU part\t: 0xd0b\n",
    "vkjson.json": json.dumps({"devices": [{"properties": {"deviceName": "Mali-G78"}}]}),
    **{
        f"sys/devices/system/cpu/cpu{cpu}/cpufreq/cpuinfo_max_freq": f"{speed}000\n"
        for cpu, speed in enumerate(SPEEDS)
    },
}


@pytest.fixture
def phone(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / "phone" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "phone" / name).write_text(text)
    monkeypatch.setenv("PHONE", str(tmp_path / "phone"))
    monkeypatch.setenv("PATH", str(Path(__file__).parent), prepend=os.pathsep)
    return tmp_path / "phone"


def run_suite(folder, *flags, error=0.0, code=0):
    timing = "--repetitions=2", "--min-time=2x", "--configurations", "cpu-task", "vulkan"
    adb = f"--adb={build(ARM, 'eyrie')}"
    return bench("suite", *make_folder(folder, error), adb, *flags, *timing, code=code)


@pytest.mark.parametrize(("cores", "mask"), [("big", "70"), ("little", "f")])
def test_the_suite_runs_on_the_chosen_cores_and_describes_the_phone(phone, tmp_path, cores, mask):
    assert "vulkan: skipped" in run_suite(tmp_path, f"--cores={cores}", "--serial=A1")
    (record,) = json.loads((tmp_path / "out.json").read_text())["benchmarks"]
    assert record["info"]["name"] == f"mobilenetv2 [cpu-task,{cores}-cores] @ Stand-in 1"
    assert record["info"]["device_info"] == {
        "platform_type": "Android",
        "model": "Stand-in 1",
        "cpu_abi": "arm64-v8a",
        "cpu_uarch": "CPU part 0xd05, CPU part 0xd0b",
        "cpu_features": ["asimddp"],  # only what every core has
        "gpu_name": "Mali-G78",
    }
    assert record["metrics"]["real_time"]["median"] > 0
    log = (phone / "log").read_text()
    assert f"-s A1 shell taskset {mask} /data/local/tmp/eyrie/eyrie benchmark" in log
    assert not list((phone / "data/local/tmp").iterdir())


def test_a_wrong_result_is_never_timed(phone, tmp_path):
    assert "wrong result" in run_suite(tmp_path, error=1e-2, code=1)
    assert " benchmark " not in (phone / "log").read_text()
