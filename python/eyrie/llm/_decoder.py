"""Feeds tokens to a language model's module, and keeps track of what its cache holds."""

import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eyrie import _cuda
from eyrie._device_array import DeviceArray
from eyrie._model import Model
from eyrie.llm._sampling import Sampling

Logits = NDArray[np.float32]
# A long prompt goes in by this many tokens at a time, which bounds the memory for a call.
_CHUNK, _GPU_CHUNK = 256, 4096
_PADDING = -1


def _common_length(first: list[int], second: list[int]) -> int:
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return next(i for i in range(length) if first[i] != second[i])


def _is_on_cuda(module: Model) -> bool:
    return _cuda.device_number(module._session.uri) is not None


def _one_for(module: Model) -> Any:
    """How many of a row's results are wanted. With an input on a GPU, they stay there."""
    one = np.array(1, np.int64)
    return DeviceArray._copy_of(module._session.uri, one) if _is_on_cuda(module) else one


class Decoder:
    def __init__(self, module: Model) -> None:
        self._module = module
        self._chunk = _GPU_CHUNK if _is_on_cuda(module) else _CHUNK
        self._lock = threading.Lock()
        # The cache starts with these. After an interruption it may hold more, which is cut off.
        self._cached: list[int] = []
        self._may_hold_more = False

    @functools.cached_property
    def _wanted(self) -> Any:
        return _one_for(self._module)

    def token_after(self, tokens: list[int], sampling: Sampling, seed: int) -> int:
        """Only the tokens that differ from those of the last call are run."""
        with self._lock:
            common = _common_length(self._cached, tokens[:-1])
            must_rewind = self._may_hold_more or common < len(self._cached)
            self._may_hold_more = True
            del self._cached[common:]
            if must_rewind:
                self._module.rewind(common)
            for start in range(common, len(tokens), self._chunk):
                chunk = tokens[start : start + self._chunk]
                results = self._module(np.array([chunk], np.int64), self._wanted)
                self._cached += chunk
            self._may_hold_more = False
            return sampling.choose(self._module, results, np.array([seed], np.int64))[0]

    def all_logits(self, tokens: Sequence[int]) -> Iterator[Logits]:
        """Those after every token, a chunk at a time, from a cache of their own."""
        session = self._module.new_session()
        for start in range(0, len(tokens), _CHUNK):
            chunk = tokens[start : start + _CHUNK]
            yield np.asarray(session(np.array([chunk], np.int64), len(chunk)).logits)[0]


class Batch:
    """Several sequences that advance together, in a cache of their own."""

    def __init__(self, module: Model) -> None:
        self._session = module.new_session()
        self._wanted = _one_for(module)

    def tokens_after(
        self, rows: Sequence[Sequence[int]], sampling: Sampling, seeds: Sequence[int]
    ) -> dict[int, int]:
        """Appends the rows, and gives a token for each that is not empty, by its number."""
        found: dict[int, int] = {}
        for start in range(0, max(map(len, rows)), _CHUNK):
            chunks = [row[start : start + _CHUNK] for row in rows]
            width = max(map(len, chunks))
            tokens = np.array(
                [[*row, *[_PADDING] * (width - len(row))] for row in chunks], np.int64
            )
            results = self._session(tokens, self._wanted)
            if ended := [i for i, row in enumerate(rows) if start < len(row) <= start + _CHUNK]:
                chosen = sampling.choose(self._session, results, np.array(seeds, np.int64))
                found |= {i: chosen[i] for i in ended}
        return found
