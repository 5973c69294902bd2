"""Turns messages into a prompt's tokens, through the model's chat template.

A template writes special tokens as text, and so might a message. To tell them apart, those in
messages are hidden while the template runs. The template's are then renamed to secret spellings,
which alone stand for special tokens when the prompt is tokenized.
"""

import datetime
import functools
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2.sandbox
from tokenizers import AddedToken, Tokenizer

from eyrie._errors import InvalidArgumentError
from eyrie.llm._vocabulary import require_text

Messages = Sequence[Mapping[str, Any]]
# transformers marks the assistant's words with these tags, for training.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _parse(source: str) -> jinja2.Template:
    """With the settings and functions that templates are written for."""
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    sandbox.globals["raise_exception"] = _raise_exception
    sandbox.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return sandbox.from_string(_GENERATION_TAG.sub(r"\1\2with\3", source))


def _check(messages: Messages) -> None:
    is_list = isinstance(messages, Sequence) and len(messages) > 0
    if not is_list or not all(isinstance(each, Mapping) and "role" in each for each in messages):
        raise InvalidArgumentError(
            "messages is a list such as [{'role': 'user', 'content': 'Hello'}]"
        )
    for number, message in enumerate(messages):
        require_text(message.get("content"), f"the content of message {number}")


class ChatTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str], tokenizer: Tokenizer) -> None:
        self._source, self._named_tokens, self._tokenizer = source, named_tokens, tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self._specials = {number: token for number, token in added.items() if token.special}
        self._numbers = {token.content: number for number, token in self._specials.items()}
        longest_first = sorted(self._numbers, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._secret = secrets.token_hex(16)

    @functools.cached_property
    def _template(self) -> jinja2.Template:
        return _parse(self._source)

    def _render(self, messages: Messages) -> str:
        try:
            return self._template.render(
                self._named_tokens, messages=messages, tools=None, add_generation_prompt=True
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise InvalidArgumentError(f"the model's chat template failed: {error}") from error

    def _spelling(self, purpose: str, special: str) -> str:
        return f"{self._secret}{purpose}{self._numbers[special]}{purpose}"

    def _rename(self, text: str, purpose: str) -> str:
        return self._special.sub(lambda found: self._spelling(purpose, found[0]), text)

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._rename(value, "hidden")
        if isinstance(value, Mapping):
            return {self._hide(key): self._hide(item) for key, item in value.items()}
        return [self._hide(item) for item in value] if isinstance(value, Sequence) else value

    @functools.cached_property
    def _strict(self) -> tuple[Tokenizer, dict[int | None, int]]:
        """A tokenizer that knows special tokens only by their secret spellings, and their ids."""
        strict = Tokenizer.from_str(self._tokenizer.to_str())
        strict.encode_special_tokens = True
        aliases = {
            number: AddedToken(
                self._spelling("real", token.content),
                lstrip=token.lstrip,
                rstrip=token.rstrip,
                normalized=token.normalized,
            )
            for number, token in self._specials.items()
        }
        strict.add_tokens(list(aliases.values()))
        return strict, {strict.token_to_id(alias.content): at for at, alias in aliases.items()}

    def encode(self, messages: Messages) -> list[int]:
        _check(messages)
        text = self._render(self._hide(messages))
        if self._secret not in text:
            return list(self._tokenizer.encode(text, add_special_tokens=False).ids)
        text = re.sub(
            rf"{self._secret}hidden(\d+)hidden",
            lambda found: str(self._specials[int(found[1])].content),
            self._rename(text, "real"),
        )
        strict, real_ids = self._strict
        return [real_ids.get(at, at) for at in strict.encode(text, add_special_tokens=False).ids]
