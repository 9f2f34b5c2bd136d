"""Generating tokens with a language or speech decoder."""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _native
from ._calls import host_input
from ._common import host_array
from ._engine import Engine


class Token(NamedTuple):
    row: int
    """The position of its prompt."""
    id: int
    finish: str | None
    """On a row's last token, why it ends: "end_token", "max_new_tokens" or "context_length"."""


@dataclass
class _Settings:
    max_new_tokens: int
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    seed: int | None
    end_tokens: list[int] | None
    banned_tokens: list[int] | None


def _ids(tokens: Any, what: str) -> list[int]:
    try:
        ids = [operator.index(token) for token in tokens]
    except TypeError:
        raise TypeError(f"{what} must be a list of token ids, not {tokens!r:.60}") from None
    if any(not 0 <= token < 2**32 for token in ids):
        raise ValueError(f"{what} holds a number that is no token id")
    return ids


class Decoder:
    """Generates tokens with an engine whose model has a KV cache. It serves one thread at a time.

    The cache stays on the device from call to call. So a prompt that begins with the last one and its answer, as the
    next turn of a conversation does, costs only its new tokens.
    """

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise TypeError("a Decoder takes an engine, from tensorkiln.build or tensorkiln.load")
        self._native = _native.Decoder(engine._native)
        self._ports = {port.name: port for port in engine._inputs}
        self._requests = 0

    @property
    def context_length(self) -> int | None:
        """The most tokens in a row, prompt included, or None if the model names no limit."""
        return self._native.context_length()

    @property
    def reused_tokens(self) -> int:
        """How many tokens of each of the latest prompts the cache held already."""
        return self._native.reused_tokens()

    def generate(self, prompts: Iterable[Iterable[int]], max_new_tokens: int, **options: Any) -> list[list[int]]:
        """The new tokens of each prompt, end token included. It takes the options of `stream`.

        A row that reaches the model's context length ends there, with a warning.
        """
        prompts = list(prompts)
        rows: list[list[int]] = [[] for _ in prompts]
        for row, token, finish in self.stream(prompts, max_new_tokens, **options):
            rows[row].append(token)
            if finish == "context_length":
                message = "Row %d stopped after %d new tokens, at the model's context length of %d"
                logging.getLogger("tensorkiln").warning(message, row, len(rows[row]), self.context_length)
        return rows

    def stream(
        self,
        prompts: Iterable[Iterable[int]],
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        end_tokens: Iterable[int] | None = None,
        banned_tokens: Iterable[int] | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[Token]:
        """Gives each token as soon as it is made. The prompts are lists of token ids, of any lengths.

        A `temperature` of 0 takes the best token. Above that, tokens are drawn among the `top_k` best (0 for all), and
        of those the fewest whose probabilities add up to `top_p`. The same `seed` draws the same tokens.
        `repetition_penalty` lowers the scores of tokens that have occurred.

        `end_tokens` and `banned_tokens` replace those that the files beside the model named when the engine was built.
        `inputs` are the model's other inputs, such as `encoder_hidden_states`: host arrays with a row for each prompt.
        """
        for name, count in ("max_new_tokens", max_new_tokens), ("top_k", top_k):
            if count < 0:
                raise ValueError(f"{name} is {count}, but must be 0 or more")
        if temperature == 0 and (top_k > 1 or top_p != 1):
            logging.getLogger("tensorkiln").warning("top_k and top_p have no effect: the temperature is 0")
        settings = _Settings(
            max_new_tokens,
            temperature,
            top_k,
            top_p,
            repetition_penalty,
            None if seed is None else seed % 2**64,
            None if end_tokens is None else _ids(end_tokens, "end_tokens"),
            None if banned_tokens is None else _ids(banned_tokens, "banned_tokens"),
        )
        arrays = {}
        for name, value in (inputs or {}).items():
            if name not in self._ports:
                raise TypeError(f"the model has no input {name!r}")
            arrays[name] = host_array(host_input(value, self._ports[name]))
        self._requests += 1
        self._native.start([_ids(prompt, f"prompts[{row}]") for row, prompt in enumerate(prompts)], settings, arrays)
        return self._tokens(self._requests)

    def _tokens(self, request: int) -> Iterator[Token]:
        while request == self._requests:
            token = self._native.next_token()
            if token is None:
                return
            yield Token(*token)
        raise RuntimeError("this decoder has started on other prompts; each stream needs a Decoder of its own")
