"""Chooses each next token, and knows when an answer is to end."""

import dataclasses
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from eyrie._errors import InvalidArgumentError
from eyrie._model import Model

# Temperatures beyond these draw as these do, and would overflow an f32.
_COLDEST, _HOTTEST = 1e-30, 1e30


class Options(TypedDict, total=False):
    """The keywords of `generate`, `stream` and `chat`. `Sampling` has their defaults."""

    max_tokens: int | None
    temperature: float
    top_k: int | None
    top_p: float
    stop: str | Sequence[str] | None
    seed: int | None


def _is_count(value: Any) -> bool:
    return value is None or (isinstance(value, Integral) and int(value) >= 0)


def _lies_within(value: Any, most: float) -> bool:
    return isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= most


@dataclasses.dataclass(frozen=True)
class Sampling:
    max_tokens: int | None = None
    temperature: float = 0.8
    top_k: int | None = None
    top_p: float = 1.0
    stop: str | Sequence[str] | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        are_texts = all(isinstance(text, str) and text for text in self.stop_strings)
        rules = {
            "max_tokens": (_is_count(self.max_tokens), "None or a whole number from 0"),
            "temperature": (_lies_within(self.temperature, math.inf), "a number from 0"),
            "top_k": (_is_count(self.top_k), "None or a whole number from 0"),
            "top_p": (_lies_within(self.top_p, 1), "a number from 0 to 1"),
            "stop": (are_texts, "a string or several, none of them empty"),
            "seed": (_is_count(self.seed), "None or a whole number from 0"),
        }
        for name, (is_valid, rule) in rules.items():
            if not is_valid:
                raise InvalidArgumentError(f"{name} must be {rule}, not {getattr(self, name)!r}")

    @classmethod
    def of(cls, options: Options) -> "Sampling":
        known = Options.__annotations__
        if unknown := [name for name in options if name not in known]:
            raise InvalidArgumentError(f"there is no option {unknown[0]}, only {', '.join(known)}")
        return cls(**options)

    @property
    def stop_strings(self) -> Sequence[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or ()

    def random_source(self, sequence: int) -> np.random.Generator:
        """Each sequence of a batch draws its own numbers."""
        return np.random.default_rng(None if self.seed is None else [self.seed, sequence])

    def choose(self, module: Model, results: Any, seeds: NDArray[np.int64]) -> list[int]:
        """A token for each sequence, from the results of `main`, whose logits do not move."""
        if self.temperature == 0:
            return list(np.asarray(results.next_tokens)[:, 0].tolist())
        logits = results.logits
        temperature = np.array(min(max(self.temperature, _COLDEST), _HOTTEST), np.float32)
        if self.top_k and self.top_k < logits.shape[-1]:
            logits = module.keep_top_k(logits, np.array(self.top_k, np.int64))
        if self.top_p < 1:
            logits = module.keep_top_p(logits, np.array(self.top_p, np.float32), temperature)
        return list(np.asarray(module.draw(logits, seeds, temperature))[:, 0].tolist())
