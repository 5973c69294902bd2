"""An Android device as the place where the suite runs, reached through adb."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import engines
from bench.catalog import Json
from bench.commands import Failure, run

FOLDER = "/data/local/tmp/eyrie"
TRIPLES = {"arm64-v8a": "aarch64-linux-android", "x86_64": "x86_64-linux-android"}
# The compiler's names for the features that choose a CPU level, by the kernel's.
FEATURES = {
    "asimddp": "dotprod",
    "asimdfhm": "fp16fml",
    "i8mm": "i8mm",
    "bf16": "bf16",
    "avx2": "avx2",
    "fma": "fma",
}
CORES = ("big", "little", "all")


class Phone:
    """`command` is a build of `eyrie` for the device, which is pushed to it."""

    def __init__(self, serial: str, command: Path, cores: str) -> None:
        self.adb = ["adb", *(["-s", serial] if serial else [])]
        self.cores = cores
        self.info = self.read_info()
        self.mask = self.mask_of(cores)
        self.shell("mkdir", "-p", FOLDER)
        self.shell("chmod", "755", self.push(command, "eyrie"))

    def shell(self, *words: str) -> subprocess.CompletedProcess[str]:
        return run(*self.adb, "shell", shlex.join(words))

    def push(self, path: Path, name: str) -> str:
        run(*self.adb, "push", path, f"{FOLDER}/{name}")
        return f"{FOLDER}/{name}"

    def eyrie(self, *words: str) -> subprocess.CompletedProcess[str]:
        return self.shell("taskset", f"{self.mask:x}", f"{FOLDER}/eyrie", *words)

    def read_gpu(self) -> str:
        try:
            devices = json.loads(self.shell("cmd", "gpu", "vkjson").stdout)["devices"]
            return str(devices[0]["properties"]["deviceName"])
        except (Failure, ValueError, LookupError):  # it has no Vulkan
            return "Unknown"

    def read_info(self) -> Json:
        abi = self.shell("getprop", "ro.product.cpu.abi").stdout.strip()
        if abi not in TRIPLES:
            raise Failure(f"the device's ABI is '{abi}', and Eyrie builds for {', '.join(TRIPLES)}")
        lines = self.shell("cat", "/proc/cpuinfo").stdout.splitlines()
        facts = [[part.strip() for part in line.split(":", 1)] for line in lines if ":" in line]
        features = [value.split() for key, value in facts if key in ("Features", "flags")]
        return {
            "platform_type": "Android",
            "model": self.shell("getprop", "ro.product.model").stdout.strip(),
            "cpu_abi": abi,
            "cpu_uarch": ", ".join(
                sorted({" ".join(fact) for fact in facts if fact[0] == "CPU part"})
            ),
            "cpu_features": [
                name for name in FEATURES if features and all(name in each for each in features)
            ],
            "gpu_name": self.read_gpu(),
        }

    def mask_of(self, cores: str) -> int:
        """The little cores are those with the lowest top speed, and the rest are big."""
        pattern = "/sys/devices/system/cpu/cpu[0-9]*/cpufreq/cpuinfo_max_freq"
        lines = run(*self.adb, "shell", f"grep -H . {pattern}").stdout.splitlines()
        speeds = {int(line.split("/")[-3][3:]): int(line.split(":")[-1]) for line in lines}
        little = {cpu for cpu, speed in speeds.items() if speed == min(speeds.values())}
        chosen = {"big": set(speeds) - little or little, "little": little, "all": set(speeds)}
        return sum(1 << cpu for cpu in chosen[cores])

    def has_device(self, driver: str) -> bool:
        return f"{driver}://" in self.eyrie("run", "--list_devices").stdout

    def compile_flags(self) -> list[str]:
        features = ",".join(f"+{FEATURES[name]}" for name in self.info["cpu_features"])
        return [
            f"--iree-llvmcpu-target-triple={TRIPLES[self.info['cpu_abi']]}",
            f"--iree-llvmcpu-target-cpu-features={features}",
        ]

    def modes(self) -> list[str]:
        return [f"{self.cores}-cores"]

    def load(self, module: Path, inputs: Sequence[Path], *flags: str) -> "PhoneEngine":
        words = [f"--module={self.push(module, 'module.eyr')}", "--function=main", *flags]
        words += [f"--input=@{self.push(path, f'input{i}.npy')}" for i, path in enumerate(inputs)]
        return PhoneEngine(self, words)

    def close(self) -> None:
        self.shell("rm", "-r", FOLDER)


@dataclass
class PhoneEngine(engines.Engine):
    phone: Phone
    flags: list[str]

    def result(self) -> np.ndarray:
        self.phone.eyrie("run", *self.flags, f"--output=@{FOLDER}/result.npy")
        with tempfile.TemporaryDirectory() as folder:
            run(*self.phone.adb, "pull", f"{FOLDER}/result.npy", Path(folder) / "result.npy")
            return np.asarray(np.load(Path(folder) / "result.npy"))

    def benchmark(self, *flags: str) -> subprocess.CompletedProcess[str]:
        return self.phone.eyrie("benchmark", *self.flags, *flags)
