"""Prompts and completions in JSON, as tokens."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import IO, NamedTuple

import numpy as np

from specprof.collectors.traffic.chat_template import ChatLayout
from specprof.collectors.traffic.exchanges import (
    BadLine,
    Chat,
    Exchange,
    ExchangeFinder,
    JsonObject,
    TextOrIds,
    has_failed,
)
from specprof.collectors.traffic.halves import Halves
from specprof.collectors.traffic.json_values import (
    BadTraffic,
    Place,
    placed_objects,
    refuse_other_kind,
)
from specprof.collectors.traffic.tokenizer import Tokenizer
from specprof.collectors.user_files import UserFile
from specprof.errors import SpecprofError
from specprof.model.traffic import Traffic

MOST_TOKENS = 20_000_000
# Of one line. A tokenizer takes up to 200 bytes of memory for each byte of text.
MOST_LINE_TOKENS, MOST_TEXT_BYTES = 2_000_000, 2_000_000
BATCH_SIZE = 250_000  # characters or ids: enough for the tokenizer to keep every core busy
BATCH_SEQUENCES = 5_000
NEEDS_TOKENIZER = "has text and no token ids. Add --tokenizer with the model's name or folder."
TOO_MUCH_TEXT = (
    f"has over {MOST_TEXT_BYTES:,} bytes of text in one request or conversation. Leave it out, or "
    "give its token ids."
)
WHAT_IS_READ = (
    'Give JSON Lines such as {"prompt": "...", "completion": "..."}, or an array of them.'
)
MISCOUNTED = (
    "another number of tokens than the server's usage gives. Check the tokenizer, or replay "
    "token ids"
)


class _LaidOutExchange(NamedTuple):
    place: Place
    pieces: list[TextOrIds]  # context and completion in turn
    is_templated: bool  # then its special tokens are already in the text
    exchange: Exchange


class _Noted(NamedTuple):
    first: Place
    last: Place
    more: int


def read_traffic(
    file: IO[bytes], name: str, tokenizer: Tokenizer | None
) -> tuple[Traffic, list[str]]:
    """Also returns notices, of lines that could not be replayed exactly."""
    opened, builder = UserFile(file, name), _TrafficBuilder(name, tokenizer)
    try:
        _read_into(builder, opened)
    except BadTraffic as error:
        if builder.is_empty and error.problem != NEEDS_TOKENIZER:
            refuse_other_kind(opened, WHAT_IS_READ)
        raise
    return builder.finish()


def _read_into(builder: _TrafficBuilder, file: UserFile) -> None:
    halves = Halves()
    for place, line in placed_objects(file):
        try:
            for whole in halves.completed_by(place, line):
                builder.add(place, whole)
        except BadLine as problem:
            raise BadTraffic(file.name, place, str(problem)) from None
        except RecursionError:
            raise BadTraffic(file.name, place, "nests too deeply.") from None
    for place, half in halves.unmatched():
        if half.is_answer or builder.is_empty:
            raise BadTraffic(file.name, place, half.lack)
        builder.note(half.note, place)


class _TrafficBuilder:
    def __init__(self, name: str, tokenizer: Tokenizer | None) -> None:
        self._name, self._tokenizer, self._finder = name, tokenizer, ExchangeFinder()
        self._layout = None if tokenizer is None else ChatLayout(tokenizer)
        self._inexact_lines: dict[str, _Noted] = {}  # by what they have
        self._waiting: list[_LaidOutExchange] = []
        self._waiting_size = 0
        self._line_start: tuple[Place | None, int] = None, 0  # the latest line's first token
        self._tokens, self._sequence_ends = array("i"), array("i")
        self._completion_starts, self._completion_ends = array("i"), array("i")

    @property
    def is_empty(self) -> bool:
        return not self._sequence_ends and not self._waiting

    def add(self, place: Place, line: JsonObject) -> None:
        if has_failed(line):
            self.note("a request that failed, which was left out", place)
            return
        for exchange in self._finder.exchanges(line):
            sequence = self._laid_out(place, exchange)
            if self._tokenizer is None and str in map(type, sequence.pieces):
                raise BadLine(NEEDS_TOKENIZER)
            _check_text_size(piece for piece in sequence.pieces if isinstance(piece, str))
            self._waiting.append(sequence)
            self._waiting_size += sum(map(len, sequence.pieces))
            if self._waiting_size > BATCH_SIZE or len(self._waiting) > BATCH_SEQUENCES:
                self._tokenize()
        for what in sorted(self._finder.simplified):
            self.note(what, place)

    def note(self, what: str, place: Place) -> None:
        first, last, more = self._inexact_lines.get(what, (place, place, 0))
        self._inexact_lines[what] = _Noted(first, place, more + (place != last))

    def finish(self) -> tuple[Traffic, list[str]]:
        self._tokenize()
        if self.is_empty:
            raise SpecprofError(f"{self._name} has no completed request. {WHAT_IS_READ}")
        columns = self._tokens, self._sequence_ends, self._completion_starts, self._completion_ends
        traffic = Traffic(*(np.asarray(each, np.int32) for each in columns))
        return traffic, [
            f"{first} and {more:,} more have {what}" if more else f"{first} has {what}"
            for what, (first, _, more) in self._inexact_lines.items()
        ]

    def _tokenize(self) -> None:
        waiting, self._waiting, self._waiting_size = self._waiting, [], 0
        for is_opening in (True, False):
            places = [
                (each.pieces, index, piece)
                for each in waiting
                for index, piece in enumerate(each.pieces)
                if isinstance(piece, str) and is_opening == (index == 0 and not each.is_templated)
            ]
            if self._tokenizer is not None:
                encoded = self._tokenizer.encode([text for *_, text in places], is_opening)
                for (pieces, index, _), ids in zip(places, encoded, strict=True):
                    pieces[index] = ids
        end_token = [self._tokenizer.end_token_id] if self._tokenizer else []
        for sequence in waiting:
            self._append(sequence, end_token)

    def _laid_out(self, place: Place, exchange: Exchange) -> _LaidOutExchange:
        prompt = exchange.prompt
        if not isinstance(prompt, Chat):
            return _LaidOutExchange(place, [prompt, exchange.completion], False, exchange)
        if self._layout is None:
            raise BadLine(NEEDS_TOKENIZER)
        _check_text_size(each["content"] for each in prompt.messages)
        contexts, why_plain = self._layout.contexts(prompt)
        if why_plain:
            self.note(why_plain, place)
        turns = zip(contexts, [*prompt.earlier_replies.values(), exchange.completion], strict=True)
        pieces = [piece for turn in turns for piece in turn]
        return _LaidOutExchange(place, pieces, why_plain is None, exchange)

    def _append(self, sequence: _LaidOutExchange, end_token: list[int]) -> None:
        tokens, exchange, pieces = self._tokens, sequence.exchange, sequence.pieces
        start = len(tokens)
        for index, piece in enumerate(pieces):
            assert not isinstance(piece, str)
            if index % 2:
                self._completion_starts.append(len(tokens))
            elif index:  # an earlier reply ends with the token that closes its turn
                self._completion_ends.append(len(tokens) + min(len(piece), 1))
            tokens.extend(piece)
        if exchange.has_stopped and isinstance(exchange.completion, str):  # text lacks that token
            tokens.extend(end_token)
        self._completion_ends.append(len(tokens))
        self._sequence_ends.append(len(tokens))
        if exchange.usage_tokens not in (None, len(tokens) - start):
            self.note(MISCOUNTED, sequence.place)
        self._check_tokens(sequence.place, start)

    def _check_tokens(self, place: Place, start: int) -> None:
        if place != self._line_start[0]:
            self._line_start = place, start
        if len(self._tokens) - self._line_start[1] > MOST_LINE_TOKENS:
            problem = (
                f"has over {MOST_LINE_TOKENS:,} tokens, with its prompt counted once for each "
                "choice. Leave it out."
            )
            raise BadTraffic(self._name, place, problem)
        if len(self._tokens) > MOST_TOKENS:
            before = (
                f"jq -c '.[:{place.item - 1}][]'" if place.item else f"head -n {place.line - 1}"
            )
            problem = f"takes it past {MOST_TOKENS:,} tokens. Replay what comes before: {before}"
            raise BadTraffic(self._name, place, problem)


def _check_text_size(texts: Iterable[str]) -> None:
    if sum(len(text.encode(errors="replace")) for text in texts) > MOST_TEXT_BYTES:
        raise BadLine(TOO_MUCH_TEXT)
