"""Runs models in each configuration, and writes the records that IREE's dashboards read."""

import json
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench import android, catalog, engines, machine
from bench.catalog import EYRIE, Configuration, Json, Model
from bench.commands import compile_cold, run


class ThisMachine:
    """Where the suite runs, unless that is an android.Phone."""

    def __init__(self) -> None:
        self.info = machine.device_info()

    def has_device(self, driver: str) -> bool:
        return machine.device_name(driver) is not None

    def compile_flags(self) -> list[str]:
        return []

    def modes(self) -> list[str]:
        return []

    def load(self, module: Path, inputs: Sequence[Path], *flags: str) -> engines.CommandEngine:
        return engines.eyrie(module, inputs, *flags)

    def close(self) -> None:
        """It leaves nothing behind."""


Place = ThisMachine | android.Phone


def model_info(model: Model, configuration: Configuration) -> Json:
    return {
        "model_name": model.name,
        "model_tags": list(model.tags),
        "model_source": model.source,
        "compile_tags": [configuration.target],
    }


def compile_record(
    model: Model, configuration: Configuration, folder: Path, module: Path, flags: list[str]
) -> Json:
    cost = compile_cold(model.path(folder), module, f"--target={configuration.target}", *flags)
    contents = json.loads(run(EYRIE, "dump", module, "--format=json").stdout)
    target = contents["targets"][0]
    name = f"{model.name} [{configuration.target}]"
    return {
        "compilation_info": {
            "name": name,
            "target_arch": target["format"],
            **model_info(model, configuration),
        },
        "module_component_sizes": {
            "file_bytes": contents["bytes"]["file"],
            "vm_component_bytes": contents["bytes"]["host_program"],
            "const_component_bytes": contents["bytes"]["constants"],
            "total_dispatch_component_bytes": contents["bytes"]["executables"],
        },
        "compilation_time_ms": round(1e3 * cost.seconds),
        "ir_stats": {"stream_dispatch_count": target["dispatches"]},
    }


def time_metric(report: Json, clock: str) -> Json:
    aggregates = {row.get("aggregate_name"): row[clock] for row in report["benchmarks"]}
    return {name: round(aggregates[name]) for name in ("mean", "median", "stddev")} | {"unit": "ns"}


def memory_metric(statistics: str, heap: str) -> Json:
    line = next(line for line in statistics.splitlines() if line.strip().startswith(f"{heap}:"))
    return {name: int(size) for size, name in re.findall(r"(\d+)B (\w+)", line)} | {"unit": "bytes"}


def benchmark_metrics(
    engine: engines.CommandEngine | android.PhoneEngine, timing_flags: list[str]
) -> Json:
    flags = ["--time_unit=ns", "--benchmark_format=json", "--print_statistics=true", *timing_flags]
    process = engine.benchmark(*flags)
    report = json.loads(process.stdout)
    return {
        "real_time": time_metric(report, "real_time"),
        "cpu_time": time_metric(report, "cpu_time"),
        "host_memory": memory_metric(process.stderr, "HOST_LOCAL"),
        "device_memory": memory_metric(process.stderr, "DEVICE_LOCAL"),
        "raw_data": report,
    }


def available(place: Place, configurations: list[Configuration]) -> list[Configuration]:
    kept = []
    for configuration in configurations:
        if place.has_device(configuration.driver):
            kept.append(configuration)
        else:
            print(f"{configuration.name}: skipped, as it has no device here", file=sys.stderr)
    return kept


def run_suite(
    place: Place,
    models: list[Model],
    configurations: list[Configuration],
    folder: Path,
    timing_flags: list[str],
) -> tuple[Json, Json]:
    """Returns the results, and the compilation statistics."""
    device, benchmarks, compilations = place.info, [], []
    configurations = available(place, configurations)
    for model in models:
        operations = model.facts(folder).get("operations", 0)
        with tempfile.TemporaryDirectory(dir=catalog.BUILD) as scratch:
            for configuration in configurations:
                if operations > configuration.max_operations:
                    continue
                module = Path(scratch) / f"{configuration.target}.eyr"
                if not module.exists():
                    flags = place.compile_flags()
                    compilations.append(compile_record(model, configuration, folder, module, flags))
                engine = place.load(
                    module, model.input_paths(folder), f"--device={configuration.driver}"
                )
                engine.check(np.load(model.output_path(folder)))
                label = ",".join([configuration.name, *place.modes()])
                info = {
                    "name": f"{model.name} [{label}] @ {device['model']}",
                    **model_info(model, configuration),
                    "bench_mode": [configuration.driver, "full-inference", *place.modes()],
                    "runner": configuration.runner,
                    "device_info": device,
                }
                metrics = benchmark_metrics(engine, timing_flags)
                print(f"{info['name']}: {metrics['real_time']['median'] / 1e6:.3f} ms", flush=True)
                benchmarks.append({"info": info, "metrics": metrics})
    commit = machine.commit()
    return {"commit": commit, "benchmarks": benchmarks}, {
        "commit": commit,
        "compilation_statistics": compilations,
    }
