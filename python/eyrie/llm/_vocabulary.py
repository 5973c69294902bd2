"""What a model's files say about text: its tokenizer, its chat template and its last tokens."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from eyrie import _cache
from eyrie._errors import InvalidArgumentError, NotFoundError
from eyrie.llm._files import parts_of, version_of


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    tokenizer: str  # the JSON that the tokenizers library reads
    template: str | None
    named_tokens: dict[str, str]  # such as "bos_token", which a template may use
    end_ids: list[int]  # the model has finished when it gives one of these


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise InvalidArgumentError(f"{path} is not UTF-8 text: {error}") from None


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(_read_text(path)) if path.exists() else {}
    except json.JSONDecodeError as error:
        raise InvalidArgumentError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise InvalidArgumentError(f"{path} must hold a JSON object")
    return settings


def _find_template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return _read_text(path)
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    return template if isinstance(template, str) else None


def _read_folder(folder: Path) -> Vocabulary:
    if not (folder / "tokenizer.json").exists():
        raise NotFoundError(
            f"{folder} has no tokenizer.json; write one with transformers: "
            "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
        )
    settings = _read_settings(folder / "special_tokens_map.json")
    settings |= _read_settings(folder / "tokenizer_config.json")
    named = {
        key: token["content"] if isinstance(token, dict) else token
        for key, token in settings.items()
        if key.endswith("_token") and isinstance(token, str | dict)
    }
    generation = _read_settings(folder / "config.json")
    generation |= _read_settings(folder / "generation_config.json")
    ends = generation.get("eos_token_id")
    ends = ends if isinstance(ends, list) else [] if ends is None else [ends]
    tokenizer = _read_text(folder / "tokenizer.json")
    return Vocabulary(tokenizer, _find_template(folder, settings), named, ends)


def read_vocabulary(path: Path) -> Vocabulary:
    if path.is_dir():
        return _read_folder(path)
    # Reading a GGUF file's lists of tokens takes seconds, so the outcome is cached.
    entry = _cache.module_key(version_of(path)) + ".vocabulary"
    try:
        return Vocabulary(**json.loads(_cache.read(entry)))
    except (ValueError, TypeError):
        from eyrie.llm._gguf import read_gguf

    vocabulary = read_gguf(parts_of(path)[0])
    _cache.add_bytes(entry, json.dumps(dataclasses.asdict(vocabulary)).encode())
    return vocabulary


def require_text(text: object, what: str) -> None:
    """Refuses what no tokenizer can take."""
    if not isinstance(text, str):
        raise InvalidArgumentError(f"{what} must be a string, and not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{what} has a lone surrogate at {error.start}") from None
