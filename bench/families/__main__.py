"""Times models of many families against ONNX Runtime and OpenVINO."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import onnx

from bench import catalog, engines, report
from bench.commands import Failure, compile_cold
from bench.families.catalog import HELD_OUT, MAIN, Workload
from bench.peers import describe, eyrie_on, take_turns
from bench.runner import Measurement, Runner

PEERS = {name: report.TITLES[name] for name in ("onnxruntime", "openvino")}
Peers = dict[str, engines.Engine]


def peers_for(workload: Workload, source: Path, inputs: list[Path], threads: int) -> Peers:
    """Those that can run the model, and agree with ONNX Runtime."""
    reference = engines.OnnxRuntime(source, inputs, threads)
    try:
        engine = engines.OpenVino(source, inputs, threads)
        engine.check(reference.result(), workload.tolerance, workload.compared)
    except (Failure, RuntimeError) as failure:
        print(f"  openvino is left out: {str(failure).splitlines()[0][:120]}")
        return {"onnxruntime": reference}
    return {"onnxruntime": reference, "openvino": engine}


def measure(module: Path, workload: Workload, arguments: argparse.Namespace) -> Measurement:
    source, inputs = workload.files(arguments.folder)
    row = Measurement([workload.title], compile_cold(source, module).seconds)
    print(f"{workload.name}: compiled in {row.compile_seconds:.1f} s", flush=True)
    result_count = len(onnx.load(source, load_external_data=False).graph.output)
    for threads in arguments.threads:
        ours = eyrie_on(module, inputs, threads)
        ours.result_count = result_count
        peers = peers_for(workload, source, inputs, threads)
        expected = peers["onnxruntime"].result()
        row.error = max(row.error, ours.check(expected, workload.tolerance, workload.compared))
        row.times.append(take_turns({"eyrie": ours, **peers}, arguments.rounds))
        print(
            f"  {threads} thread(s): {describe(row.times[-1])}; error {row.error:.0e}", flush=True
        )
    return row


def main() -> None:
    runner, tables = Runner("families", __doc__), []
    with tempfile.TemporaryDirectory() as scratch:
        measure_one = partial(measure, Path(scratch) / "model.eyr")
        for heading, workloads in ("Model", MAIN), ("Held out", HELD_OUT):
            if rows := runner.measure([(x.name, x) for x in workloads], measure_one):
                tables.append(runner.table([heading], rows, PEERS))
    runner.finish(catalog.PAGE, "\n\n".join(tables))


if __name__ == "__main__":
    main()
