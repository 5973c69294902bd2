"""Exports the benchmark models with both of PyTorch's ONNX exporters, or fetches them."""

import json
import shutil
import tempfile
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench import catalog, litert, networks


def count_operations(network: torch.nn.Module, inputs: networks.Inputs) -> int:
    """Two for each multiply-add of the matrix products and the direct convolutions."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(*inputs.values())
    return int(counter.get_total_flops())


def run_reference(path: Path, inputs: networks.Inputs) -> np.ndarray:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return np.asarray(session.run(None, {name: x.numpy() for name, x in inputs.items()})[0])


@torch.no_grad()
def export(model: catalog.Model, folder: Path, seeded: bool) -> None:
    network, inputs, source = networks.build(model, seeded)
    expected = network(*inputs.values()).numpy()
    for index, tensor in enumerate(inputs.values()):
        np.save(folder / f"{model.name}.input{index}.npy", tensor.numpy())
    for exporter in catalog.EXPORTERS:
        path = model.onnx_path(folder, exporter)
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["output"],
            dynamo=exporter == "dynamo",
            opset_version=None if exporter == "dynamo" else 17,
            verbose=False,
        )
        result = run_reference(path, inputs)
        error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        if not error < 1e-4:
            raise SystemExit(f"{path}: ONNX Runtime differs from PyTorch by {error:.1e}")
        print(f"{path}: exported, {error:.1e} from PyTorch", flush=True)
        if exporter == catalog.EXPORTERS[0]:
            np.save(model.output_path(folder), result)
    facts = {
        "weights": source,
        "weight_bytes": sum(4 * parameter.numel() for parameter in network.parameters()),
        "operations": count_operations(network, inputs),
    }
    model.facts_path(folder).write_text(json.dumps(facts) + "\n")


def fetch_tflite(model: catalog.Model, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        litert.fetch_mediapipe(files := Path(scratch) / "mediapipe")
        shutil.copyfile(model.path(files), model.path(folder))
    reference = litert.reference_for(model.path(folder))
    for index, array in enumerate(reference.inputs.values()):
        np.save(folder / f"{model.name}.input{index}.npy", array)
    np.save(model.output_path(folder), reference.result())
    model.facts_path(folder).write_text(json.dumps({"weights": litert.MEDIAPIPE}) + "\n")


def export_missing(models: list[catalog.Model], folder: Path, seeded: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not seeded and not (folder / catalog.PUBLISHED_FILE).exists():
        published = huggingface_hub.hf_hub_download(catalog.PUBLISHED_REPOSITORY, "onnx/model.onnx")
        shutil.copyfile(published, folder / catalog.PUBLISHED_FILE)
    for model in models:
        if model.facts_path(folder).exists():
            continue
        if model.source == "onnx":
            export(model, folder, seeded)
        elif not seeded:
            fetch_tflite(model, folder)
