"""A language model: a compiled module, with the tokenizer and the chat template that go with it."""

import functools
import math
import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
from tokenizers import Tokenizer

from eyrie import _cuda
from eyrie._compile import Progress
from eyrie._errors import FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from eyrie._model import Model, StrPath
from eyrie.llm._decoder import Batch, Decoder
from eyrie.llm._files import locate
from eyrie.llm._modules import open_module
from eyrie.llm._sampling import Options, Sampling
from eyrie.llm._stream import Answer, Stream
from eyrie.llm._vocabulary import Vocabulary, read_vocabulary, require_text

if TYPE_CHECKING:
    from eyrie.llm._chat import ChatTemplate, Messages


def _parse_tokenizer(text: str) -> Tokenizer:
    try:
        tokenizer: Tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # the library raises no narrower kind
        raise InvalidArgumentError(f"the model's tokenizer.json is not valid: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class LanguageModel:
    """What `load` gives. `context` is the most tokens in a prompt and its answer together.

    `generate`, `stream` and `chat` take these keywords: `max_tokens`, `temperature` (0 always takes
    the likeliest token), `top_k`, `top_p`, `stop` (strings that end the answer, and are left out of
    it) and `seed`.
    """

    def __init__(self, module: Model, vocabulary: Vocabulary) -> None:
        self._module, self._vocabulary, self._decoder = module, vocabulary, Decoder(module)
        self.tokenizer = _parse_tokenizer(vocabulary.tokenizer)
        self.context = int(np.asarray(module.context()))

    @property
    def has_chat_template(self) -> bool:
        return bool(self._vocabulary.template)

    def _encode(self, text: str) -> list[int]:
        require_text(text, "a text")
        return list(self.tokenizer.encode(text).ids)

    def _encode_prompt(self, text: str) -> list[int]:
        """An empty prompt is the start of a text."""
        return self._encode(text) or self._encode(
            self._vocabulary.named_tokens.get("bos_token", "")
        )

    def _room_after(self, prompt: list[int]) -> int:
        if not prompt:
            raise InvalidArgumentError("the prompt is empty")
        if len(prompt) >= self.context:
            raise OutOfRangeError(
                f"the prompt has {len(prompt)} tokens, which leaves no room for an answer in the "
                f"model's context of {self.context}"
            )
        return self.context - len(prompt)

    def _stream(
        self, prompt: list[int], before: list[int], ends: Collection[int], options: Options
    ) -> Stream:
        sampling = Sampling.of(options)
        answer = Answer(self.tokenizer, sampling, ends, self._room_after(prompt), before)

        def next_token() -> int:
            return self._decoder.token_after(prompt + answer.tokens, sampling, answer.next_seed())

        return Stream(answer, next_token)

    def stream(self, prompt: str, **options: Unpack[Options]) -> Stream:
        """Continues a text, piece by piece."""
        tokens = self._encode_prompt(prompt)
        return self._stream(tokens, tokens, self._vocabulary.end_ids, options)

    @overload
    def generate(self, prompt: str, **options: Unpack[Options]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompt: Sequence[str], **options: Unpack[Options]) -> list[str]: ...
    def generate(self, prompt: str | Sequence[str], **options: Unpack[Options]) -> str | list[str]:
        """Continues a text, or each of several as one batch. Gives only what is new."""
        if isinstance(prompt, str | bytes):
            return "".join(self.stream(prompt, **options))
        rows, sampling = [self._encode_prompt(text) for text in prompt], Sampling.of(options)
        answers = [
            Answer(
                self.tokenizer, sampling, self._vocabulary.end_ids, self._room_after(row), row, i
            )
            for i, row in enumerate(rows)
        ]
        batch, texts = Batch(self._module), [""] * len(rows)
        while not all(answer.is_finished for answer in answers):
            seeds = [answer.next_seed() for answer in answers]
            for i, token in batch.tokens_after(rows, sampling, seeds).items():
                texts[i] += answers[i].extend(token)
            rows = [[] if answer.is_finished else answer.tokens[-1:] for answer in answers]
        return texts

    @functools.cached_property
    def _template(self) -> "ChatTemplate":
        from eyrie.llm._chat import ChatTemplate  # which imports Jinja

        if not self._vocabulary.template:
            raise FailedPreconditionError(
                "this model has no chat template; call generate or stream"
            )
        return ChatTemplate(
            self._vocabulary.template, self._vocabulary.named_tokens, self.tokenizer
        )

    def chat(self, messages: "Messages", **options: Unpack[Options]) -> Stream:
        """Answers a conversation, piece by piece. Its earlier turns are usually still cached."""
        ends = set(self._vocabulary.end_ids)
        last = self.tokenizer.token_to_id(self._vocabulary.named_tokens.get("eos_token", ""))
        ends.update([] if last is None else [last])
        return self._stream(self._template.encode(messages), [], ends, options)

    def perplexity(self, text: str, window: int | None = None) -> float:
        """Scores every token but the first, in windows that each start from an empty cache."""
        tokens, window = self._encode(text), self.context if window is None else window
        if len(tokens) < 2:
            raise InvalidArgumentError("a text needs at least two tokens to be scored")
        if not 1 <= window <= self.context:
            raise OutOfRangeError(f"the window must be from 1 to {self.context}, not {window}")
        total, scored = 0.0, 0
        for start in range(0, len(tokens) - 1, window):
            for logits in self._decoder.all_logits(
                tokens[start : min(start + window, len(tokens) - 1)]
            ):
                following = tokens[scored + 1 : scored + 1 + len(logits)]
                shifted = logits - logits.max(axis=1, keepdims=True)
                chosen = shifted[np.arange(len(logits)), following]
                total += float(
                    (np.log(np.exp(shifted).sum(axis=1, dtype=np.float64)) - chosen).sum()
                )
                scored += len(logits)
        return math.exp(total / scored)

    def save(self, path: StrPath) -> None:
        """Writes the module, which works in token ids, for `eyrie.load`, the command or C."""
        self._module.save(path)


def load(
    model: str | os.PathLike[str],
    quantize: str | None = None,
    device: object = "local-task",
    *,
    flags: Sequence[str] = (),
    progress: Progress | None = None,
) -> LanguageModel:
    """Loads a name on the Hugging Face Hub, a folder of safetensors or a GGUF file.

    `quantize` is None, "int8" or "int4", and `flags` are those of `eyrie compile`. While the model
    compiles, `progress` is called with a phase, how much of it is done, and its total or 0.
    """
    path = locate(model)
    module = open_module(path, quantize, _cuda.device_uri(device), flags, progress)
    return LanguageModel(module, read_vocabulary(path))
