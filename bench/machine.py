"""What the benchmarks run on."""

import platform
import subprocess
from pathlib import Path

from bench.catalog import BUILD, EYRIE, ROOT, Json
from bench.commands import Failure, run

VECTOR_FEATURES = (
    "avx2",
    "fma",
    "avx512f",
    "avx512_vnni",
    "avx512_bf16",
    "amx_tile",
    "asimd",
    "asimddp",
    "sve",
)


def cpu_facts() -> dict[str, str]:
    first_cpu = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    pairs = (line.partition(":") for line in first_cpu.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def device_name(driver: str) -> str | None:
    """The name of the driver's first device, or None if it has none here."""
    try:
        listing = run(EYRIE, "run", f"--dump_devices={driver}").stdout
    except Failure:
        return None
    names = [line[1:].strip() for line in listing.splitlines() if line.startswith("#   ")]
    return names[0] if names else None


def device_info() -> Json:
    """In the form of IREE's result records."""
    facts = cpu_facts()
    features = facts.get("flags", facts.get("Features", "")).split()
    generation = [
        f"{key} {facts[key]}" for key in ("cpu family", "model", "CPU part") if key in facts
    ]
    return {
        "platform_type": platform.system(),
        "model": facts.get("model name", "Unknown"),
        "cpu_abi": platform.machine(),
        "cpu_uarch": ", ".join(generation),
        "cpu_features": [feature for feature in VECTOR_FEATURES if feature in features],
        "gpu_name": device_name("cuda") or device_name("vulkan") or "Unknown",
    }


def commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return process.stdout.strip() or "unknown"


def fma_peak(threads: int, keeps_to_avx2: bool = False) -> float:
    """In GFLOP/s."""
    return float(run(BUILD / "fma_peak", str(threads), *["avx2"] * keeps_to_avx2).stdout)
