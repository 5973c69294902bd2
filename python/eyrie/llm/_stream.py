"""An answer as it grows: from tokens to text that is safe to show."""

from collections.abc import Callable, Collection, Iterator

from tokenizers import Tokenizer

from eyrie.llm._sampling import Sampling

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Answer:
    """Holds text back while it ends within a character, or in what may become a stop string."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        sampling: Sampling,
        end_ids: Collection[int],
        room: int,
        before: list[int],
        sequence: int = 0,
    ) -> None:
        """`room` is how many tokens fit the context, and `before` are those that it continues."""
        self._decode: Callable[[list[int]], str] = tokenizer.decode
        self._sampling, self._end_ids = sampling, end_ids
        self._random = sampling.random_source(sequence)
        self._limit = room if sampling.max_tokens is None else min(room, sampling.max_tokens)
        self.tokens: list[int] = []
        self.is_finished = self._limit == 0
        # A token's text can depend on its neighbour, so it is decoded after some earlier ones.
        self._earlier = before
        self._undecoded: list[int] = []
        self._held = ""

    def _decode_new_tokens(self) -> str:
        known = len(self._decode(self._earlier))
        text = self._decode(self._earlier + self._undecoded)[known:]
        if not text or text.endswith(_UNFINISHED):
            return text.rstrip(_UNFINISHED) if self.is_finished else ""
        self._earlier, self._undecoded = self._undecoded, []
        return text

    def _release(self, text: str) -> str:
        text, stops = self._held + text, self._sampling.stop_strings
        if found := [text.find(stop) for stop in stops if stop in text]:
            self.is_finished = True
            return text[: min(found)]
        starts = (stop[:length] for stop in stops for length in range(1, len(stop)))
        begun = max((start for start in starts if text.endswith(start)), key=len, default="")
        self._held = "" if self.is_finished else begun
        return text.removesuffix(self._held)

    def next_seed(self) -> int:
        return int(self._random.integers(1 << 63))

    def extend(self, token: int) -> str:
        """Adds a token, and gives the text that can now be shown."""
        self.tokens.append(token)
        self.is_finished = token in self._end_ids or len(self.tokens) == self._limit
        if token not in self._end_ids:
            self._undecoded.append(token)
        return self._release(self._decode_new_tokens())


class Stream(Iterator[str]):
    """An answer's text, piece by piece. The model runs only while a piece is being asked for."""

    def __init__(self, answer: Answer, next_token: Callable[[], int]) -> None:
        self._answer, self._next_token = answer, next_token

    @property
    def tokens(self) -> list[int]:
        """The ids that the model has chosen so far, with any that ended the answer."""
        return list(self._answer.tokens)

    def __next__(self) -> str:
        while not self._answer.is_finished:
            if text := self._answer.extend(self._next_token()):
                return text
        raise StopIteration

    def close(self) -> None:
        """Ends the answer here. A stream that is simply dropped needs no closing."""
        self._answer.is_finished = True
