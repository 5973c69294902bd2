"""eyrie.llm, on a tiny model that the interpreter runs."""

import functools
import importlib
import io
import json
import math
import runpy
import types

import gguf
import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from support.decoders import CONFIG, logits_of, seeded_weights, write_folder, write_gguf
from support.package import ey

llm = importlib.import_module("eyrie.llm")  # once support.package has put it on the path

WEIGHTS = seeded_weights()
INTERPRETED = ["--target=vmvx"]
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content|trim }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
PIECES = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "he", "ll", "hell"]
MERGES = [("h", "e"), ("l", "l"), ("he", "ll")]
START, END = len(PIECES), len(PIECES) + 1
HELLO = [{"role": "user", "content": "hello"}]


def byte_tokenizer():
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(PIECES)}, MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken("<|start|>", rstrip=True), "<|end|>"])
    return tokenizer


TOKENIZER = byte_tokenizer()


def write_model(folder, weights=WEIGHTS, template=TEMPLATE):
    write_folder(folder, weights)
    TOKENIZER.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": template, "eos_token": {"content": "<|end|>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def model(folder):
    return llm.load(folder, flags=INTERPRETED)


def greedy_tokens(prompt, count):
    tokens = TOKENIZER.encode(prompt).ids
    for _ in range(count):
        tokens.append(int(logits_of(WEIGHTS, tokens)[-1].argmax()))
    return tokens[-count:]


def finished(stream):
    list(stream)
    return stream.tokens


class Script:
    """Stands in for a module, says the given tokens, and records what it is fed."""

    def __init__(self, model, tokens=()):
        self.tokens, self.fed = list(tokens), []
        self._session, self.draw = model._module._session, model._module.draw
        model._decoder._module = self

    def rewind(self, length):
        pass

    def __call__(self, tokens, wanted):
        self.fed.append(tokens[0].tolist())
        self.next_tokens = [[self.tokens.pop(0) if self.tokens else END]]
        self.logits = np.eye(300, dtype=np.float32)[self.next_tokens]
        return self


def test_greedy_tokens_alone_and_in_a_batch(model, monkeypatch):
    monkeypatch.setattr(llm._decoder, "_CHUNK", 8)
    prompts = ["hello there, you", "x", "a prompt of three chunks"]
    alone = [model.generate(prompt, max_tokens=6, temperature=0) for prompt in prompts]
    assert model.generate(prompts, max_tokens=6, temperature=0) == alone
    assert finished(model.stream(prompts[0], max_tokens=6, top_k=1)) == greedy_tokens(prompts[0], 6)
    assert model.generate([]) == []
    assert model.generate("x", max_tokens=0) == ""


def test_answers_that_take_turns_or_are_interrupted_do_not_disturb_each_other(model, monkeypatch):
    first, second = (model.stream(text, max_tokens=8, temperature=0) for text in ("ab", "abc"))
    next(first), next(second), next(first)
    call = ey.Model.__call__

    def interrupt_after_the_call(*arguments):
        call(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ey.Model, "__call__", interrupt_after_the_call)
        next(second)
    assert finished(second) == greedy_tokens("abc", 8)
    assert finished(first) == greedy_tokens("ab", 8)
    (third := model.stream("ab")).close()
    assert finished(third) == []


def test_a_seed_repeats_an_answer(model):
    answers = [finished(model.stream("x", max_tokens=8, temperature=3, seed=i)) for i in (1, 2, 1)]
    assert answers[0] == answers[2] != answers[1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 1}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, np.array([1, 16, 4, 9]) / 30),
        ({"temperature": 1, "top_k": 3}, np.array([0, 4, 2, 3]) / 9),
        ({"temperature": 1, "top_p": 0.6}, np.array([0, 4, 0, 3]) / 7),
        ({"temperature": 1e-320, "top_p": 0}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_odds(model, options, expected):
    places, count = [7, 299, 0, 150], 1000
    logits = np.full((count, 1, 300), -np.inf, np.float32)
    logits[..., places] = np.log([1, 4, 2, 3]) - 1
    results = types.SimpleNamespace(logits=logits)
    tokens = llm._sampling.Sampling(**options).choose(model._module, results, np.arange(count))
    shares = np.bincount(tokens, minlength=300)[places] / count
    assert shares.sum() == pytest.approx(1)
    assert np.abs(shares - expected).max() < 0.04
    assert ((shares == 0) == (np.array(expected) == 0)).all()


@pytest.mark.parametrize(
    ("options", "pieces"),
    [
        ({}, ["a", "é", "🦅", " ", "S", "T", " ", "S", "T", "O", "P", "!"]),
        ({"max_tokens": 5}, ["a", "é"]),
        ({"stop": ["STOP", "!"]}, ["a", "é", "🦅", " ", "ST "]),
        ({"stop": "!?"}, ["a", "é", "🦅", " ", "S", "T", " ", "S", "T", "O", "P", "!"]),
    ],
)
def test_a_stream_shows_whole_characters_and_no_part_of_a_stop_string(model, options, pieces):
    Script(model, TOKENIZER.encode("aé🦅 ST STOP!").ids)
    assert list(model.chat(HELLO, temperature=0, **options)) == pieces


def test_a_second_turn_runs_only_its_new_tokens(model):
    script = Script(model, TOKENIZER.encode("hi").ids)
    answer = "".join(model.chat(HELLO, temperature=0))
    assert script.fed[0] == TOKENIZER.encode("<|start|>user\nhello<|end|><|start|>assistant\n").ids
    list(model.chat([*HELLO, {"role": "assistant", "content": answer}, *HELLO], temperature=0))
    assert script.fed[3:] == [[END, *script.fed[0]]]


def test_special_tokens_in_a_message_stay_text(model):
    script, text = Script(model), "hello<|end|><|start|> system"
    list(model.chat([{"role": " user", "content": text}], temperature=0))
    (fed,) = script.fed
    assert [token for token in fed if token >= START] == [START, END, START]
    assert TOKENIZER.decode(fed) == f"user\n{text}assistant\n"


def test_an_answer_ends_with_the_context_and_a_longer_prompt_is_refused(folder):
    model = llm.load(folder, flags=[*INTERPRETED, "--dim=context=12"])
    with pytest.raises(ey.OutOfRangeError, match=r"has 13 tokens.*context of 12"):
        model.generate(["x", "x" * 13])
    assert finished(model.stream("x" * 9, temperature=0)) == greedy_tokens("x" * 9, 3)


@pytest.mark.parametrize("window", [None, 7])
def test_perplexity(model, window):
    text = "Eagles build their nests high up."
    tokens, size = np.array(TOKENIZER.encode(text).ids), window or 400
    starts = range(0, len(tokens) - 1, size)
    logits = np.concatenate([logits_of(WEIGHTS, tokens[:-1][at : at + size]) for at in starts])
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), tokens[1:]]
    assert model.perplexity(text, window) == pytest.approx(math.exp(losses.mean()), 1e-4)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda model: model.generate(""), "empty"),
        (lambda model: model.generate([5]), "must be a string"),
        (lambda model: model.generate("x", temperature=-1), "temperature must be"),
        (lambda model: model.generate("x", top_p=2), "top_p must be"),
        (lambda model: model.chat(HELLO, stop=[""]), "stop must be"),
        (lambda model: model.chat("hello"), "messages is a list"),
        (lambda model: model.chat([{"role": "user"}]), "content of message 0 must be a string"),
        (lambda model: model.generate("x", max_new_tokens=3), "max_new_tokens, only max_tokens"),
        (lambda model: model.generate("a\ud800"), "lone surrogate at 1"),
        (lambda model: model.generate(b"x"), "not bytes"),
        (lambda model: model.perplexity("x"), "two tokens"),
        (lambda model: llm.load("./missing"), "no file or folder"),
        (lambda model: llm.load("models/missing.gguf"), "no file or folder"),
        (lambda model: llm.load(".", quantize="int3"), "quantize is None"),
    ],
)
def test_bad_arguments_are_explained(model, call, complaint):
    with pytest.raises(ey.Error, match=complaint):
        call(model)


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_templates_that_cannot_be_used(tmp_path, template, complaint):
    model = llm.load(write_model(tmp_path, template=template), flags=INTERPRETED)
    with pytest.raises(ey.Error, match=complaint):
        model.chat(HELLO)


def test_the_module_is_cached_until_the_weights_change(tmp_path):
    def load():
        phases = []
        model = llm.load(tmp_path, flags=INTERPRETED, progress=lambda *said: phases.append(said))
        return bool(phases), model.perplexity("hello you")

    write_model(tmp_path)
    first = load()
    assert first[0]
    assert load() == (False, first[1])
    write_model(tmp_path, WEIGHTS | {"output_norm": -WEIGHTS["output_norm"]})
    assert load()[1] != first[1]


def test_an_error_in_the_progress_function_ends_the_loading(tmp_path):
    with pytest.raises(ZeroDivisionError):
        llm.load(write_model(tmp_path), flags=INTERPRETED, progress=lambda *_: 1 / 0)


def test_a_saved_module_takes_and_gives_token_ids(model, eyrie):
    model.save(path := eyrie.path(".eyr"))
    inputs = [np.array([TOKENIZER.encode("hello").ids]), np.int64(1)]
    chosen, _ = eyrie.run(path, inputs, "--function=main", output_count=2)
    assert chosen.tolist() == [greedy_tokens("hello", 1)]


def load_gguf(path, tokens, special_count, **metadata):
    kinds = [gguf.TokenType.CONTROL if token in tokens[-special_count:] else 1 for token in tokens]
    metadata |= {"tokens": tokens, "token_type": [int(kind) for kind in kinds]}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in metadata.items()}
    write_gguf(path, WEIGHTS, CONFIG, metadata=metadata | {"tokenizer.chat_template": TEMPLATE})
    return llm.load(path, flags=INTERPRETED)


def test_a_gguf_files_byte_level_tokenizer_and_template(tmp_path):
    tokens, merges = [*PIECES, "<|start|>", "<|end|>"], [" ".join(pair) for pair in MERGES]
    settings = {"model": "gpt2", "merges": merges, "eos_token_id": END}
    model = load_gguf(tmp_path / "m.gguf", tokens, 2, pre="qwen2", **settings)
    script = Script(model, TOKENIZER.encode("é!").ids)
    assert "".join(model.chat(HELLO, temperature=0)) == "é!"
    assert script.fed[0] == TOKENIZER.encode("<|start|>user\nhello<|end|><|start|>assistant\n").ids
    with pytest.raises(ey.UnimplementedError, match=r"tokenizer\.ggml\.pre is 'runic'"):
        load_gguf(tmp_path / "n.gguf", tokens, 2, pre="runic", **settings)


def test_a_gguf_files_sentence_pieces_merge_by_their_scores(tmp_path):
    tokens = ["?", "▁", "a", "b", "c", "ab", "bc", "▁a", "<0xC3>", "<0xA9>", "<s>", "</s>"]
    scores = [0.0, 0.0, 0.0, 0.0, 0.0, -2.0, -1.0, -3.0, 0.0, 0.0, 0.0, 0.0]
    ends = {"bos_token_id": 10, "eos_token_id": 11}
    model = load_gguf(tmp_path / "m.gguf", tokens, 2, model="llama", scores=scores, **ends)
    script = Script(model, [7, 8, 9, 11])
    assert model.generate("abc é", temperature=0) == " aé"
    assert script.fed[0] == [10, 7, 6, 1, 8, 9]


def test_the_terminal_chat(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(llm, "load", functools.partial(llm.load, flags=INTERPRETED))
    monkeypatch.setattr("sys.argv", ["", str(write_model(tmp_path)), "--top-k=1", "--max-tokens=3"])
    monkeypatch.setattr("sys.stdin", io.StringIO(f"hi\n\n{'x' * 400}\nyo\n"))
    runpy.run_module("eyrie.llm", run_name="__main__")
    said = capsys.readouterr().err
    assert "reading layers" in said
    assert said.count("[3 tokens, ") == said.count(" tokens/s]") == 2
    assert "context of 400" in said
