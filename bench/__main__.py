"""Eyrie's benchmark runner."""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import android, catalog, engines, peers, records, report, suite
from bench.catalog import PAGE, Json, Model
from bench.commands import Failure

RESULTS = catalog.BUILD / "results"
Arguments = argparse.Namespace


def read(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_text()))
    except (OSError, ValueError, TypeError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from error


def write(path: Path, contents: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(contents, indent=1) + "\n")
    print(f"wrote {path}")


def model_named(known: dict[str, Model], name: str) -> Model:
    if name not in known:
        raise argparse.ArgumentTypeError(f"'{name}' is none of {', '.join(known)}")
    return known[name]


def models_of(arguments: Arguments) -> list[Model]:
    return list(arguments.models or arguments.known_models.values())


def export(arguments: Arguments) -> None:
    """Export the models that are not in the folder yet."""
    from bench import export_models  # it alone needs PyTorch

    export_models.export_missing(models_of(arguments), arguments.folder, arguments.seeded)


def run_peers(arguments: Arguments) -> None:
    """Time Eyrie against ONNX Runtime, OpenVINO and IREE."""
    is_whole = not arguments.models and not arguments.quick
    if arguments.update_docs and not is_whole:
        raise SystemExit("--update-docs needs a run of all the models, without --quick")
    if arguments.update_docs and "onnxruntime" not in arguments.peers:
        raise SystemExit("--update-docs needs onnxruntime among the --peers, as the reference")
    comparison = peers.Comparison(
        arguments.folder,
        ["onnxruntime"] if arguments.quick else arguments.peers,
        arguments.threads,
        arguments.rounds or (3 if arguments.quick else 5),
        arguments.compile_flag,
        profiles=not arguments.quick,
    )
    exporters = arguments.exporters or (catalog.EXPORTERS[:1] if arguments.quick else [])
    has_published = (arguments.folder / catalog.PUBLISHED_FILE).exists()
    with_published = arguments.published or (is_whole and has_published)
    results = comparison.run(models_of(arguments), list(exporters), with_published)
    write(arguments.output, results)
    if results["models"] and len(arguments.models) != 1:
        print(report.markdown(results))
    if results["failures"]:
        raise SystemExit("\n".join(["failed:", *results["failures"]]))
    if arguments.update_docs:
        report.update_page(results, PAGE)


def docs(arguments: Arguments) -> None:
    """Rewrite the tables and the chart from a result file of `peers`."""
    report.update_page(read(arguments.results), arguments.page)


def run_suite(arguments: Arguments) -> None:
    """Time Eyrie in each configuration that this machine has a device for."""
    if arguments.repetitions < 2:
        raise SystemExit("--repetitions must be 2 or more, or there is no spread to record")
    chosen = [catalog.CONFIGURATIONS[name] for name in arguments.configurations]
    flags = [
        f"--benchmark_repetitions={arguments.repetitions}",
        f"--benchmark_min_time={arguments.min_time}",
    ]
    place: suite.Place = (
        android.Phone(arguments.serial, arguments.adb, arguments.cores)
        if arguments.adb
        else suite.ThisMachine()
    )
    with contextlib.closing(place):
        results, compilation = suite.run_suite(
            place, models_of(arguments), chosen, arguments.folder, flags
        )
    write(arguments.output, results)
    write(arguments.output.with_suffix(".compilation.json"), compilation)


def merge(arguments: Arguments) -> None:
    """Join the suite's files of one commit."""
    write(arguments.output, records.merge([read(path) for path in arguments.files]))


def compare(arguments: Arguments) -> None:
    """Compare two result files of the suite. Exits with 1 if anything became slower."""
    rows = records.compare(read(arguments.base), read(arguments.new))
    print(report.table(["Benchmark", "Base ms", "New ms", "Change", "Verdict"], rows))
    sys.exit(any(row[-1] == "slower" for row in rows))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, action: Callable[[Arguments], None], models: dict[str, Model] | None = None
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        subparser.set_defaults(action=action, known_models=models)
        if models:
            named = partial(model_named, models)
            subparser.add_argument("models", nargs="*", type=named, help=" ".join(models))
            subparser.add_argument("--folder", type=Path, default=catalog.DEFAULT_FOLDER)
        return subparser

    add = command("export", export, catalog.SUITE_MODELS).add_argument
    add("--seeded", action="store_true", help="use seeded weights, and download nothing")

    add = command("peers", run_peers, catalog.MODELS).add_argument
    add("--quick", action="store_true", help="ONNX Runtime alone, one exporter, three rounds")
    add("--peers", nargs="+", choices=engines.PEER_PACKAGES, default=list(engines.PEER_PACKAGES))
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--exporters", nargs="+", choices=catalog.EXPORTERS)
    add("--rounds", type=int)
    add("--published", action="store_true", help="also the published model with dynamic sizes")
    add("--compile-flag", action="append", default=[], help="as in --compile-flag=--dim=n=1")
    add("--output", type=Path, default=RESULTS / "peers.json")
    add("--update-docs", action="store_true")

    add = command("docs", docs).add_argument
    add("results", type=Path)
    add("--page", type=Path, default=PAGE)

    add = command("suite", run_suite, catalog.SUITE_MODELS).add_argument
    add(
        "--configurations",
        nargs="+",
        choices=catalog.CONFIGURATIONS,
        default=catalog.CONFIGURATIONS,
    )
    add("--adb", type=Path, metavar="EYRIE", help="run this build of eyrie on an Android device")
    add("--serial", default="", help="of that device, if there are several")
    add("--cores", choices=android.CORES, default="big", help="of that device")
    add("--repetitions", type=int, default=10)
    add("--min-time", default="0.2s", help="of each repetition")
    add("--output", type=Path, default=RESULTS / "suite.json")

    add = command("merge", merge).add_argument
    add("files", type=Path, nargs="+")
    add("--output", type=Path, required=True)

    add = command("compare", compare).add_argument
    add("base", type=Path)
    add("new", type=Path)
    return parser


def main() -> None:
    arguments = make_parser().parse_args()
    try:
        arguments.action(arguments)
    except Failure as failure:
        raise SystemExit(str(failure)) from failure


if __name__ == "__main__":
    main()
