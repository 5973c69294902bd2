"""examples/generate on a tiny decoder with random weights, from its export to its text."""

import os
import re
import sys

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from support.command import ROOT, run_program
from support.package import FOLDER

WORDS = [f"w{number}" for number in range(96)]


def test_tokens_and_perplexity_equal_those_of_transformers(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(WORDS), num_hidden_layers=1, initializer_range=0.3, **sizes)
    config.eos_token_id = None
    model = LlamaForCausalLM(config).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / "text").write_text(" ".join(WORDS))

    def generate(*arguments):
        command = sys.executable, ROOT / "examples/generate/generate.py", ".", *arguments
        environment = {**os.environ, "PYTHONPATH": str(FOLDER)}
        return run_program(*command, "--onnx=kept.onnx", cwd=tmp_path, env=environment)

    score = float(re.search(r"Perplexity (\S+)", generate("--perplexity=text"))[1])
    tokens = torch.arange(len(WORDS))[None]
    assert abs(score / model(tokens, labels=tokens).loss.exp().item() - 1) < 1e-4
    assert len(generate("w5 w7", "--tokens=12", "--compare").split()) == 12
