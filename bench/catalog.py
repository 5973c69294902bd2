"""The benchmark models, and where their files are."""

import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_FOLDER = Path(os.environ.get("EYRIE_MODELS", ROOT / "build" / "models"))
EXPORTERS = ("dynamo", "legacy")


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    repository: str  # on Hugging Face
    tags: tuple[str, ...]

    def onnx_path(self, folder: Path, exporter: str) -> Path:
        return folder / f"{self.name}.{exporter}.onnx"

    def input_paths(self, folder: Path) -> list[Path]:
        return sorted(folder.glob(f"{self.name}.input*.npy"))

    def output_path(self, folder: Path) -> Path:
        """ONNX Runtime's first result for those inputs."""
        return folder / f"{self.name}.output0.npy"

    def facts_path(self, folder: Path) -> Path:
        """A JSON object: where the weights came from, their size, and the arithmetic in a call."""
        return folder / f"{self.name}.json"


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
)

MODELS = {model.name: model for model in CORE_MODELS + FURTHER_MODELS}

# A published ONNX file with dynamic sizes, used as it is.
PUBLISHED_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PUBLISHED_FILE = "xenova-minilm.onnx"
