"""Exports a Hugging Face decoder to ONNX, with its key-value cache as inputs and outputs.

The model takes `input_ids` and `past.N` for each cached tensor, and gives `logits` and `present.N`.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class Step(torch.nn.Module):
    """Neither exporter accepts a cache object, so this takes and gives plain tensors."""

    def __init__(self, model: Any, all_logits: bool) -> None:
        super().__init__()
        self.model = model
        self.logits_to_keep = 0 if all_logits else 1

    def forward(self, input_ids: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(
            input_ids, past_key_values=cache, use_cache=True, logits_to_keep=self.logits_to_keep
        ).logits
        layers: list[Any] = cache.layers
        return [logits, *(tensor for layer in layers for tensor in (layer.keys, layer.values))]


def export(model: Any, path: Path, all_logits: bool = False, dynamo: bool = True) -> None:
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    numbers = range(2 * config.num_hidden_layers)
    past_names = [f"past.{number}" for number in numbers]
    # With an example batch of 1, the exporter would fix the batch at 1.
    example = (
        torch.zeros(2, 3, dtype=torch.int64),
        [torch.zeros(2, heads, 5, width) for _ in numbers],
    )
    token_axes, cache_axes = {0: "batch", 1: "tokens"}, {0: "batch", 2: "past"}
    sizes: dict[str, Any] = (
        {"dynamic_shapes": (token_axes, [cache_axes for _ in numbers])}
        if dynamo
        else {"dynamic_axes": {"input_ids": token_axes, **dict.fromkeys(past_names, cache_axes)}}
    )
    with torch.no_grad():
        torch.onnx.export(
            Step(model, all_logits).eval(),
            example,
            path,
            input_names=["input_ids", *past_names],
            output_names=["logits", *(f"present.{number}" for number in numbers)],
            dynamo=dynamo,
            verbose=False,
            **sizes,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("output", type=Path)
    parser.add_argument("--all-logits", action="store_true", help="not only the last token's")
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    export(model, arguments.output, arguments.all_logits)


if __name__ == "__main__":
    main()
