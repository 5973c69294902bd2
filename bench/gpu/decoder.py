"""Times a decoder of Llama-3.2-1B's shape on CUDA: python -m bench.gpu.decoder

Its weights are seeded. A step is one call from Python, from the token going in to the next one
being on the host. Logits after a prompt and a step are first compared with those of `transformers`.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import eyrie
from bench import catalog, report
from bench.commands import Failure
from bench.gpu.case import distance
from bench.gpu.compare import measure_ceilings
from eyrie.llm._decoder import Batch, Decoder
from eyrie.llm._modules import open_module
from eyrie.llm._sampling import Sampling

SHAPE: dict[str, Any] = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131_072,
    "tie_word_embeddings": True,
}
STEPS, SHORT, LONG, BATCH = 256, 512, 8192, 32
GREEDY = Sampling(temperature=0)
# How each is loaded, and how far its logits may be from those in f32. int4 computes in bf16.
VARIANTS: dict[str, tuple[str | None, list[str], float]] = {
    "f16": (None, ["--precision=f16"], 1e-2),
    "int4": ("int4", [], 0.1),
    "f32 activations": (None, [], 1e-4),
}


def prompt_of(length: int) -> list[int]:
    return list(np.random.default_rng(length).integers(SHAPE["vocab_size"], size=length).tolist())


@torch.no_grad()
def write_model(folder: Path) -> Any:
    """The matrices fit four bits exactly, so that all the variants share one reference."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        network: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE))
    for matrix in (weights for weights in network.parameters() if weights.ndim == 2):
        levels = torch.randint_like(matrix, -7, 8).view(-1, 32)
        levels[:, 0], levels[:, 1] = -8, 7
        matrix.copy_(levels.view_as(matrix) / 256)
    copy.deepcopy(network).half().save_pretrained(folder)  # that would round the rotary angles too
    return network.eval()


def check(module: eyrie.Model, expected: torch.Tensor, limit: float) -> str:
    tokens, session = np.array([prompt_of(SHORT + 1)]), module.new_session()
    logits = [session(part, 1).logits for part in (tokens[:, :-1], tokens[:, -1:])]
    error = distance(torch.from_numpy(np.concatenate(logits)).cuda(), expected)
    if not error <= limit:
        raise Failure(f"the logits are off by {error:.1e}")
    return f"{error:.1e}"


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def decode_rate(module: eyrie.Model, context: int, sampling: Sampling = GREEDY) -> float:
    decoder, tokens = Decoder(module.new_session()), prompt_of(context - STEPS // 2)

    def extend(count: int) -> None:
        for seed in range(count):
            tokens.append(decoder.token_after(tokens, sampling, seed))

    extend(4)
    return STEPS / seconds_for(lambda: extend(STEPS))


def batch_rate(module: eyrie.Model) -> float:
    batch = Batch(module)
    rows = [prompt_of(length - STEPS // 2) for length in np.linspace(256, 768, BATCH, dtype=int)]

    def extend(count: int) -> None:
        for _ in range(count):
            rows[:] = [[token] for token in batch.tokens_after(rows, GREEDY, [0] * BATCH).values()]

    extend(4)
    return BATCH * STEPS / seconds_for(lambda: extend(STEPS))


def median_seconds(work: Callable[[], object]) -> float:
    seconds_for(work)
    return statistics.median(seconds_for(work) for _ in range(3))


def prefill_seconds(module: eyrie.Model) -> float:
    decoder, tokens = Decoder(module.new_session()), prompt_of(LONG)

    def prefill() -> None:
        tokens[0] ^= 1  # so that nothing of the cache is reused
        decoder.token_after(tokens, GREEDY, 0)

    return median_seconds(prefill)


@torch.no_grad()
def row_of(name: str, module: eyrie.Model, network: Any, bandwidth: float) -> list[str]:
    module.save(path := catalog.BUILD / "gpu" / "decoder.eyr")
    short, long = decode_rate(module, SHORT), decode_rate(module, LONG)
    tokens = torch.tensor([prompt_of(LONG)], device="cuda")
    own, eager = prefill_seconds(module), median_seconds(lambda: network(tokens, logits_to_keep=1))
    return [
        name,
        f"{short:.0f} ({short * path.stat().st_size / bandwidth:.0%})",
        f"{long:.0f} ({short / long:.2f}x)",
        f"{decode_rate(module, SHORT, Sampling(top_p=0.9)):.0f}",
        f"{batch_rate(module):.0f}",
        f"{LONG / own:.0f} ({eager / own:.2f}x)",
    ]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu.decoder", description=__doc__)
    parser.add_argument("variants", nargs="*", default=list(VARIANTS))
    names, folder = parser.parse_args().variants, catalog.BUILD / "gpu" / "decoder"
    network = write_model(folder)
    with ThreadPoolExecutor() as pool:
        compiles = {
            name: pool.submit(
                open_module, folder, VARIANTS[name][0], "cuda", VARIANTS[name][1], None
            )
            for name in names
        }
        prompt = torch.tensor([prompt_of(SHORT + 1)], device="cuda")
        expected = network(prompt, logits_to_keep=2).logits
    bandwidth, rows = measure_ceilings()[0] * 1e6, []
    for name, compiled in compiles.items():
        error = check(compiled.result(), expected, VARIANTS[name][2])
        rows.append([*row_of(name, compiled.result(), network.half(), bandwidth), error])
    print(f"{torch.cuda.get_device_name()}, {bandwidth / 1e12:.2f} TB/s")
    heads = ["Tokens a second", f"Decode at {SHORT} (of bandwidth)", f"At {LONG} (its time)"]
    heads += ["With top-p", f"Batch {BATCH}", f"Prefill of {LONG} (over PyTorch)", "Error"]
    print(report.table(heads, rows))


if __name__ == "__main__":
    main()
