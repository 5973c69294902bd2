"""The benchmark models and configurations, and where their files are."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("EYRIE_BUILD", "build")
PAGE = ROOT / "docs" / "performance.md"
EYRIE = BUILD / "eyrie"
DEFAULT_FOLDER = Path(os.environ.get("EYRIE_MODELS", BUILD / "models"))
EXPORTERS = ("dynamo", "legacy")

Json = dict[str, Any]


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    repository: str  # on Hugging Face
    tags: tuple[str, ...]
    source: str = "onnx"

    def path(self, folder: Path) -> Path:
        """The file that the suite compiles."""
        is_onnx = self.source == "onnx"
        return self.onnx_path(folder, EXPORTERS[0]) if is_onnx else folder / f"{self.name}.tflite"

    def onnx_path(self, folder: Path, exporter: str) -> Path:
        return folder / f"{self.name}.{exporter}.onnx"

    def input_paths(self, folder: Path) -> list[Path]:
        return sorted(folder.glob(f"{self.name}.input*.npy"))

    def output_path(self, folder: Path) -> Path:
        """ONNX Runtime's or LiteRT's first result for those inputs."""
        return folder / f"{self.name}.output0.npy"

    def facts_path(self, folder: Path) -> Path:
        """A JSON object: where the weights came from, their size, and the arithmetic in a call."""
        return folder / f"{self.name}.json"

    def facts(self, folder: Path) -> Json:
        path = self.facts_path(folder)
        if not path.exists():
            raise SystemExit(f"{path} is missing: run `python -m bench export {self.name}` first")
        return dict(json.loads(path.read_text()))


IMAGE = ("f32", "batch-1", "224x224")
TEXT = ("f32", "batch-1", "128-tokens")

CORE_MODELS = (
    Model("resnet50", "ResNet-50", "microsoft/resnet-50", IMAGE),
    Model("minilm", "MiniLM-L6", "sentence-transformers/all-MiniLM-L6-v2", TEXT),
    Model("mobilenetv2", "MobileNetV2", "google/mobilenet_v2_1.0_224", IMAGE),
    Model("bert", "BERT-base", "google-bert/bert-base-uncased", TEXT),
    Model("vit", "ViT-B/16", "google/vit-base-patch16-224", IMAGE),
    Model("gpt2", "GPT-2", "openai-community/gpt2", TEXT),
)

# Architectures outside the headline figure, which show whether its speed carries over.
FURTHER_MODELS = (
    Model("convnext", "ConvNeXt-T", "", IMAGE),
    Model("efficientnet", "EfficientNet-B0", "", IMAGE),
    Model("t5encoder", "T5-small encoder", "google-t5/t5-small", TEXT),
    Model("whisper", "Whisper-tiny encoder", "openai/whisper-tiny", ("f32", "batch-1", "30-s")),
    Model("swin", "Swin-T", "", IMAGE),
    Model("densenet", "DenseNet-121", "", IMAGE),
    Model("regnet", "RegNetY-800MF", "", IMAGE),
    Model("shufflenet", "ShuffleNetV2", "", IMAGE),
)

MODELS = {model.name: model for model in CORE_MODELS + FURTHER_MODELS}
# From MediaPipe's wheel. `peers` cannot run it, since they read ONNX.
SELFIE = Model("selfie_segmentation", "Selfie segmentation", "", ("f16", "256x256"), "tflite")
SUITE_MODELS = MODELS | {SELFIE.name: SELFIE}

# A published ONNX file with dynamic sizes, used as it is.
PUBLISHED_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PUBLISHED_FILE = "xenova-minilm.onnx"


@dataclass(frozen=True)
class Configuration:
    """A way to compile and run that the suite tracks from commit to commit."""

    name: str
    target: str
    driver: str
    runner: str  # its name in IREE's result records
    max_operations: float = float("inf")  # models with more arithmetic in a call are left out


CONFIGURATIONS = {
    configuration.name: configuration
    for configuration in (
        Configuration("cpu-task", "cpu", "local-task", "iree-llvm-cpu"),
        Configuration("cpu-sync", "cpu", "local-sync", "iree-llvm-cpu-sync"),
        Configuration("vmvx-task", "vmvx", "local-task", "iree-vmvx", 1e9),
        Configuration("vmvx-sync", "vmvx", "local-sync", "iree-vmvx-sync", 1e9),
        Configuration("cuda", "cuda", "cuda", "iree-cuda"),
        Configuration("vulkan", "vulkan", "vulkan", "iree-vulkan"),
    )
}
