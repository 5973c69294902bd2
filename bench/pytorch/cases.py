"""The architectures. Each has its published width, and seeded random weights.

Deep stacks of one layer are cut short, which shortens compiling and changes no kernel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import torchvision
import transformers

TOKENS, NEW_TOKENS, LAYERS = 128, 16, 2
PROMPT = "translate English to German: The house is wonderful, and the garden behind it is large."


class Case(NamedTuple):
    model: Any
    inputs: dict[str, Any]  # by the names of the model's parameters
    generates: bool = False


def settled(model: Any, inputs: dict[str, Any]) -> Case:
    """Gives biases, gains, zeroed layers and running statistics the variety that training would."""
    for parameter in model.parameters():
        if parameter.numel() == max(parameter.shape, default=1) or not parameter.any():
            parameter.add_(torch.randn_like(parameter) * 0.05)
    norms = [part for part in model.eval().modules() if isinstance(part, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(**{name: torch.randn(2, *x.shape[1:]) for name, x in inputs.items()})
    for norm in norms:
        norm.running_var.add_(0.1 * norm.running_var.mean())
    return Case(model.eval(), inputs)


def image(size: int = 224) -> Any:
    return torch.randn(1, 3, size, size)


def vision(name: str, **options: Any) -> Callable[[], Case]:
    return lambda: settled(torchvision.models.get_model(name, **options), {"x": image()})


def from_timm(name: str, **options: Any) -> Callable[[], Case]:
    return lambda: settled(timm.create_model(name, **options), {"x": image()})


def tokens(name: str = "input_ids", length: int = TOKENS) -> dict[str, Any]:
    return {name: torch.randint(4, 1000, (1, length))}


def masked_tokens() -> dict[str, Any]:
    return tokens() | {"attention_mask": (torch.arange(TOKENS) < TOKENS - 9).long()[None]}


def two_sequences() -> dict[str, Any]:
    return masked_tokens() | tokens("decoder_input_ids", 32)


def pixels() -> dict[str, Any]:
    return {"pixel_values": image()}


def speech() -> dict[str, Any]:
    return {"input_features": torch.randn(1, 80, 3000)} | tokens("decoder_input_ids", 16)


def waveform() -> dict[str, Any]:
    return {"input_values": torch.randn(1, 16000)}


def transformer(
    kind: str, inputs: Callable[[], dict[str, Any]] = masked_tokens, /, **settings: Any
) -> Callable[[], Case]:
    def make() -> Case:
        config = transformers.AutoConfig.for_model(kind, **settings)
        config.use_cache = False
        return settled(transformers.AutoModel.from_config(config), inputs())

    return make


def generator(loader: Any, name: str) -> Callable[[], Case]:
    def make() -> Case:
        inputs = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
        return Case(loader.from_pretrained(name).eval(), dict(inputs), generates=True)

    return make


SHALLOW = {"num_hidden_layers": LAYERS}
BOTH_SHALLOW = {"encoder_layers": LAYERS, "decoder_layers": LAYERS}
SMALL_LLAMA = {"hidden_size": 576, "intermediate_size": 1536, "num_key_value_heads": 3}
SMALL_QWEN = {"hidden_size": 1024, "intermediate_size": 3072, "num_key_value_heads": 8}

CASES = {
    "alexnet": vision("alexnet"),
    "vgg11": vision("vgg11"),
    "resnet18": vision("resnet18"),
    "resnext50": vision("resnext50_32x4d"),
    "squeezenet": vision("squeezenet1_1"),
    "googlenet": vision("googlenet", aux_logits=False, init_weights=False),
    "mobilenet_v2": vision("mobilenet_v2"),
    "mobilenet_v3": vision("mobilenet_v3_small"),
    "shufflenet_v2": vision("shufflenet_v2_x1_0"),
    "mnasnet": vision("mnasnet0_5"),
    "efficientnet": from_timm("efficientnet_b0"),
    "regnet": from_timm("regnety_002"),
    "convnext": from_timm("convnext_atto"),
    "repvgg": from_timm("repvgg_a0"),
    "vovnet": from_timm("ese_vovnet19b_dw"),
    "deit": from_timm("deit_small_patch16_224", depth=LAYERS),
    "swin": from_timm("swin_tiny_patch4_window7_224", depths=(2, 2), num_heads=(3, 6)),
    "mlp_mixer": from_timm("mixer_s16_224"),
    "poolformer": from_timm("poolformer_s12"),
    "pvt_v2": from_timm("pvt_v2_b0"),
    "bert": transformer("bert", **SHALLOW),
    "deberta_v2": transformer(
        "deberta-v2",
        hidden_size=768,
        num_attention_heads=12,
        intermediate_size=3072,
        vocab_size=30000,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=256,
        **SHALLOW,
    ),
    "gpt2": transformer("gpt2", n_layer=LAYERS),
    "llama": transformer("llama", num_attention_heads=9, **SMALL_LLAMA, **SHALLOW),
    "qwen3": transformer(
        "qwen3", num_attention_heads=16, vocab_size=32000, **SMALL_QWEN, **SHALLOW
    ),
    "t5": transformer("t5", two_sequences, num_layers=LAYERS),
    "bart": transformer("bart", two_sequences, **BOTH_SHALLOW),
    "clip": transformer("clip_vision_model", pixels, **SHALLOW),
    "whisper": transformer("whisper", speech, **BOTH_SHALLOW),
    "wav2vec2": transformer("wav2vec2", waveform, **SHALLOW),
    "generate_t5": generator(transformers.AutoModelForSeq2SeqLM, "google-t5/t5-small"),
    "generate_gpt2": generator(transformers.AutoModelForCausalLM, "openai-community/gpt2"),
}
