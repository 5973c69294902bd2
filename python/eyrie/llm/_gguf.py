"""Builds the tokenizer that a GGUF file's metadata describes."""

from pathlib import Path
from typing import Any

import gguf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitters

from eyrie._errors import InvalidArgumentError, UnimplementedError
from eyrie.llm._vocabulary import Vocabulary

# GGUF only names the pattern that cuts text into words before any merging.
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = rf"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_PLAIN = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+"


def _pattern(word: str, digits: int, after_signs: str = "") -> str:
    signs = rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n{after_signs}]*"
    return rf"{word}|\p{{N}}{{1,{digits}}}|{signs}|\s*[\r\n]+|\s+(?!\S)|\s+"


# None is GPT-2's pattern, which the library has built in.
_WORD_PATTERNS: dict[str, str | None] = {
    **dict.fromkeys(["gpt-2", "phi-2", "smollm", "starcoder"]),
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3", "dbrx", "smaug-bpe"], _pattern(_PLAIN, 3)),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _pattern(_PLAIN, 1)),
    "tekken": _pattern(_CASED, 1, "/"),
    "gpt-4o": _pattern(f"{_CASED}{_CONTRACTION}?", 3, "/"),
}
_SPLITS_DIGITS = {"smollm", "starcoder"}
# These take a word that is a token without merging, and start a text with the first token.
_LIKE_LLAMA_3 = {"llama-bpe", "llama3", "llama-v3", "tekken"}
# A file states one last token. A chat model may have been trained to end its turn with another.
_TURN_ENDS = {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>"}
_TURN_ENDS |= {"<|endoftext|>", "<|end_of_text|>"}
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def _byte_level(metadata: dict[str, Any], ids: dict[str, int]) -> Tokenizer:
    kind = metadata.get("pre", "gpt-2" if metadata["architecture"] in ("gpt2", "phi2") else None)
    if kind not in _WORD_PATTERNS:
        raise UnimplementedError(
            f"tokenizer.ggml.pre is {kind!r}, and Eyrie knows only {', '.join(_WORD_PATTERNS)}"
        )
    merges = [tuple(merge.split(" ", 1)) for merge in metadata.get("merges", [])]
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=kind in _LIKE_LLAMA_3))
    steps: list[Any] = [splitters.Digits(individual_digits=True)] if kind in _SPLITS_DIGITS else []
    if pattern := _WORD_PATTERNS[kind]:
        steps.append(splitters.Split(Regex(pattern), "isolated"))
    steps.append(splitters.ByteLevel(add_prefix_space=False, use_regex=not pattern))
    tokenizer.pre_tokenizer = splitters.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentence_piece(metadata: dict[str, Any], ids: dict[str, int]) -> Tokenizer:
    """SentencePiece joins whichever two neighbours make the token with the highest score."""
    scores, types = metadata.get("scores") or [0] * len(ids), metadata["token_type"]
    ordinary = [token for token, number in ids.items() if types[number] == gguf.TokenType.NORMAL]
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ordinary, key=lambda token: -scores[ids[token]])
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    unknown = metadata["tokens"][metadata.get("unknown_token_id", 0)]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    before: list[Any] = [normalizers.Replace(" ", _SPACE)]
    after: list[Any] = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if metadata.get("add_space_prefix", True):
        before.insert(0, normalizers.Prepend(_SPACE))
        after.append(decoders.Strip(" ", 1, 0))
    tokenizer.normalizer = normalizers.Sequence(before)
    tokenizer.decoder = decoders.Sequence(after)
    return tokenizer


def _add_whole_tokens(tokenizer: Tokenizer, metadata: dict[str, Any]) -> None:
    """These are found in a text before it is cut into words."""
    special = (gguf.TokenType.CONTROL, gguf.TokenType.UNKNOWN)
    added = []
    for token, kind in zip(metadata["tokens"], metadata["token_type"], strict=True):
        is_special = kind in special or token in _TURN_ENDS or token == "<start_of_turn>"
        if not is_special and kind != gguf.TokenType.USER_DEFINED:
            continue
        # Phi-3's markers swallow the white space after them, which GGUF has no way to say.
        strips = metadata["architecture"] == "phi3" and metadata["model"] == "llama"
        strips &= token not in ("<unk>", "<s>", "<|endoftext|>")
        added.append(AddedToken(token, rstrip=strips, normalized=False, special=is_special))
    tokenizer.add_tokens(added)


def _build(metadata: dict[str, Any]) -> Vocabulary:
    builders = {"gpt2": _byte_level, "llama": _sentence_piece}
    if (kind := metadata.get("model")) not in builders:
        raise UnimplementedError(f"tokenizer.ggml.model is {kind!r}, and not 'gpt2' or 'llama'")
    tokens = metadata["tokens"]
    metadata.setdefault("token_type", [gguf.TokenType.NORMAL] * len(tokens))
    ids = {token: number for number, token in enumerate(tokens)}
    tokenizer = builders[kind](metadata, ids)
    _add_whole_tokens(tokenizer, metadata)
    usual = {"bos": 1, "eos": 2} if kind == "llama" else {}
    roles = ("bos", "eos", "eot", "eom")
    numbers = {role: metadata.get(f"{role}_token_id", usual.get(role)) for role in roles}
    named = {f"{role}_token": tokens[at] for role, at in numbers.items() if at is not None}
    starts = metadata.get("add_bos_token", kind == "llama" or metadata.get("pre") in _LIKE_LLAMA_3)
    if starts and numbers["bos"] is not None:
        first = {"id": "first", "ids": [numbers["bos"]], "tokens": [named["bos_token"]]}
        tokenizer.post_processor = processors.TemplateProcessing("first $A", special_tokens=[first])
    ends = {token for role, token in named.items() if role != "bos_token"} | _TURN_ENDS
    end_ids = sorted(ids[token] for token in ends if token in ids)
    return Vocabulary(tokenizer.to_str(), metadata.get("chat_template"), named, end_ids)


def read_gguf(path: Path) -> Vocabulary:
    try:
        fields = gguf.GGUFReader(path).fields.items()
        wanted = ("tokenizer.ggml.", "tokenizer.chat_template", "general.architecture")
        return _build(
            {
                key.split(".")[-1]: value.contents()
                for key, value in fields
                if key.startswith(wanted)
            }
        )
    except UnimplementedError as error:
        raise UnimplementedError(f"{path}: {error}") from None
    except Exception as error:  # the tokenizers library raises no narrower kind
        raise InvalidArgumentError(f"{path} has no valid tokenizer: {error!r}") from error


def holds_blocks(path: Path) -> bool:
    """Whether any tensor is quantised. Of a damaged file, the compiler says what is wrong."""
    try:
        return any(
            gguf.GGML_QUANT_SIZES[x.tensor_type][0] > 1 for x in gguf.GGUFReader(path).tensors
        )
    except (ValueError, LookupError, OSError):
        return False
