"""Streams text from a Hugging Face decoder, which Eyrie compiles with its cache as state."""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import eyrie

PERPLEXITY_WINDOW = 512


def load_reference(name: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(name, dtype="float32")


def compile_decoder(arguments: argparse.Namespace) -> eyrie.Model:
    flags = ["--state=past.*=present.*"]
    flags += ["--quantize-weights=int4"] if arguments.int4 else []
    flags += ["--quantize-activations"] if arguments.quantize_activations else []
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.onnx or Path(folder) / "decoder.onnx"
        if not path.exists():
            from export import export

            print(f"Exporting {arguments.model} to {path}", file=sys.stderr)
            export(load_reference(arguments.model), path, all_logits=bool(arguments.perplexity))
        return eyrie.compile(path, flags=flags, device=arguments.device)


def encode(tokenizer: Any, prompt: str) -> list[int]:
    if not tokenizer.chat_template:
        return list(tokenizer.encode(prompt))
    messages = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return list(tokenizer.encode(text, add_special_tokens=False))


def generate(
    model: eyrie.Model, prompt: Sequence[int], count: int, stops: Collection[int]
) -> Iterator[int]:
    """Greedy tokens. The first call reads the prompt, and each later one the newest token."""
    tokens = list(prompt)
    for _ in range(count):
        tokens = [int(model([tokens])[0, -1].argmax())]
        yield tokens[0]
        if tokens[0] in stops:
            return


def stream(model: eyrie.Model, tokenizer: Any, prompt: Sequence[int], count: int) -> list[int]:
    printer = TextStreamer(tokenizer, skip_special_tokens=True)
    tokens, times = [], []
    for token in generate(model, prompt, count, {tokenizer.eos_token_id}):
        printer.put(np.array([token]))
        tokens.append(token)
        times.append(time.perf_counter())
    printer.end()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s", file=sys.stderr)
    return tokens


def compare(name: str, prompt: Sequence[int], tokens: list[int]) -> None:
    import torch

    expected = load_reference(name).generate(
        torch.tensor([prompt]), max_new_tokens=len(tokens), do_sample=False, repetition_penalty=1.0
    )
    if expected[0, len(prompt) :].tolist() != tokens:
        sys.exit("The tokens differ from those of transformers.")
    print(f"All {len(tokens)} tokens equal those of transformers.", file=sys.stderr)


def perplexity(model: eyrie.Model, tokens: Sequence[int]) -> float:
    """Over windows that do not overlap, each starting from an empty cache."""
    total = 0.0
    for start in range(0, len(tokens) - 1, PERPLEXITY_WINDOW):
        window = tokens[start : start + PERPLEXITY_WINDOW + 1]
        model.reset()
        logits = model([window[:-1]])[0]
        if len(logits) != len(window) - 1:
            sys.exit("Perplexity needs a model that was exported with --all-logits.")
        logits -= logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(len(logits)), window[1:]]
        total += float((np.log(np.exp(logits).sum(axis=1, dtype=np.float64)) - chosen).sum())
    return math.exp(total / (len(tokens) - 1))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("prompt", nargs="?", default="Why do eagles build their nests so high?")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--device", default="local-task", help="a URI, such as cuda")
    parser.add_argument("--int4", action="store_true", help="quantise the weights")
    parser.add_argument("--quantize-activations", action="store_true", help="with --int4, on CPUs")
    parser.add_argument("--onnx", type=Path, help="keeps the export here, and reuses it")
    parser.add_argument("--compare", action="store_true", help="check against transformers")
    parser.add_argument("--perplexity", type=Path, metavar="FILE", help="score this text instead")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    if arguments.perplexity:
        # Runs of spaces and hard line breaks would make up much of a formatted text's tokens.
        text = tokenizer.encode(" ".join(arguments.perplexity.read_text().split()))
        if len(text) < 2:
            sys.exit(f"{arguments.perplexity} holds too little text to score.")
        score = perplexity(compile_decoder(arguments), text)
        print(f"Perplexity {score:.3f} over {len(text) - 1} tokens")
        return
    prompt = encode(tokenizer, arguments.prompt)
    tokens = stream(compile_decoder(arguments), tokenizer, prompt, arguments.tokens)
    if arguments.compare:
        compare(arguments.model, prompt, tokens)


if __name__ == "__main__":
    try:
        main()
    except eyrie.Error as error:
        sys.exit(f"{error.code}; {error}")
