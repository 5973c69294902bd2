"""Eyrie and its peers behind one interface: give a result, and time some calls."""

import json
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from bench import machine
from bench.catalog import EYRIE
from bench.commands import Failure, Word, run

TOLERANCE = 1e-4  # relative L2 error
PEER_PACKAGES = {"onnxruntime": "onnxruntime", "openvino": "openvino", "iree": "iree-base-compiler"}
IREE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-llvmcpu-stack-allocation-limit=131072",  # its layer norm exceeds the default
)
# No one choice suits every model, and the wrong one can cost a factor of seven.
IREE_CHOICES = (
    (),
    ("--iree-opt-data-tiling",),
    (
        "--iree-opt-data-tiling",
        "--iree-opt-experimental-early-data-tiling",
        "--iree-global-opt-use-im2col-for-convs",
    ),
)


def relative_error(result: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


class Engine(ABC):
    """One model, loaded with its inputs."""

    @abstractmethod
    def result(self) -> np.ndarray:
        """The first output."""

    def time_calls(self, count: int) -> list[float]:
        """The milliseconds of each call, after one more to warm up."""
        times = []
        for _ in range(count + 1):
            start = time.perf_counter()
            self.result()
            times.append(1e3 * (time.perf_counter() - start))
        return times[1:]

    def check(
        self,
        expected: np.ndarray,
        tolerance: float = TOLERANCE,
        compared: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> float:
        """Returns the relative L2 error of what is `compared`, which must be small."""
        result = self.result()
        if result.shape != expected.shape:
            raise Failure(f"wrong result: its shape is {result.shape}, not {expected.shape}")
        error = relative_error(compared(result), compared(expected))
        if not error <= tolerance:
            raise Failure(f"wrong result: the relative error is {error:.1e}")
        return error


@dataclass
class CommandEngine(Engine):
    """Eyrie or IREE, whose tools take the same flags."""

    run_command: list[Word]
    benchmark_command: list[Word]
    flags: list[str]
    result_count: int = 1

    def result(self) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "result.npy"
            discarded = ["--output="] * (self.result_count - 1)
            run(*self.run_command, *self.flags, f"--output=@{path}", *discarded)
            return np.asarray(np.load(path))

    def benchmark(self, *flags: str) -> subprocess.CompletedProcess[str]:
        return run(*self.benchmark_command, *self.flags, *flags)

    def time_calls(self, count: int, clock: str = "real_time") -> list[float]:
        timing = [
            "--benchmark_min_time=1x",
            f"--benchmark_repetitions={count + 1}",
            "--time_unit=ms",
        ]
        report = self.benchmark(*timing, "--benchmark_format=json")
        rows = json.loads(report.stdout)["benchmarks"]
        return [row[clock] for row in rows if row["run_type"] == "iteration"][1:]


def call_flags(module: Path, inputs: Sequence[Path]) -> list[str]:
    return [f"--module={module}", *(f"--input=@{path}" for path in inputs)]


def eyrie(module: Path, inputs: Sequence[Path], *flags: str) -> CommandEngine:
    all_flags = [*call_flags(module, inputs), "--function=main", *flags]
    return CommandEngine([EYRIE, "run"], [EYRIE, "benchmark"], all_flags)


def python_tool(name: str) -> Path:
    return Path(sys.executable).parent / name


def iree_engine(module: Path, inputs: Sequence[Path], threads: int) -> CommandEngine:
    device = "local-sync" if threads == 1 else "local-task"
    flags = [f"--device={device}", f"--task_topology_group_count={threads}", "--module_mode=mmap"]
    flags += [
        "--task_worker_stack_size=1048576",
        "--function=main_graph",
        *call_flags(module, inputs),
    ]
    # The wheel's own programs: its scripts would start Python for every turn.
    tools = metadata.distribution("iree-base-runtime").locate_file("iree/_runtime_libs")
    return CommandEngine([f"{tools}/iree-run-module"], [f"{tools}/iree-benchmark-module"], flags)


def fastest_iree_module(source: Path, inputs: Sequence[Path], folder: Path) -> Path:
    imported, times = folder / "model.mlir", {}
    run(python_tool("iree-import-onnx"), source, "--large-model", "-o", imported)
    for index, choice in enumerate(IREE_CHOICES):
        module = folder / f"{index}.vmfb"
        try:
            run(python_tool("iree-compile"), imported, *IREE_FLAGS, *choice, "-o", module)
            times[module] = min(iree_engine(module, inputs, 1).time_calls(3, "cpu_time"))
            print(
                f"  {times[module]:.1f} ms with {' '.join(choice) or 'no more flags'}", flush=True
            )
        except Failure:
            if choice == IREE_CHOICES[-1] and not times:
                raise
    return min(times, key=times.__getitem__)


def iree(source: Path, inputs: Sequence[Path], threads: int) -> CommandEngine:
    """Compiles once for each version of IREE and kind of CPU, since that takes minutes."""
    cpu = machine.cpu_facts()
    key = [metadata.version("iree-base-compiler"), cpu.get("cpu family", ""), cpu.get("model", "")]
    module = source.parent / "iree" / f"{source.stem}.{'-'.join(key)}.vmfb"
    if not module.exists() or module.stat().st_mtime < source.stat().st_mtime:
        print(f"compiling {source.name} with IREE", flush=True)
        module.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=module.parent) as folder:
            fastest_iree_module(source, inputs, Path(folder)).rename(module)
    return iree_engine(module, inputs, threads)


class OnnxRuntime(Engine):
    def __init__(self, source: Path, inputs: Sequence[Path], threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        self.set_inputs(inputs)

    def set_inputs(self, inputs: Sequence[Path]) -> None:
        ports = self.session.get_inputs()
        self.feed = {port.name: np.load(path) for port, path in zip(ports, inputs, strict=True)}

    def result(self) -> np.ndarray:
        return np.asarray(self.session.run(None, self.feed)[0])


class OpenVino(Engine):
    def __init__(self, source: Path, inputs: Sequence[Path], threads: int) -> None:
        import openvino

        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",  # it would choose bf16 where the CPU has it
            "INFERENCE_NUM_THREADS": threads,
        }
        try:
            self.request = (
                openvino.Core().compile_model(source, "CPU", settings).create_infer_request()
            )
        except RuntimeError as error:
            raise Failure(str(error)) from error
        self.inputs = [np.load(path) for path in inputs]

    def result(self) -> np.ndarray:
        return np.asarray(self.request.infer(self.inputs, share_inputs=True, share_outputs=True)[0])


def peer(name: str, source: Path, inputs: Sequence[Path], threads: int) -> Engine:
    if name == "iree":
        return iree(source, inputs, threads)
    return (OpenVino if name == "openvino" else OnnxRuntime)(source, inputs, threads)
