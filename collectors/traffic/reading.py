"""Prompts and completions in JSON Lines, as tokens."""

from __future__ import annotations

import itertools
import json
from array import array
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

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
    is_answer,
    is_half,
)
from specprof.collectors.traffic.tokenizer import Tokenizer
from specprof.collectors.user_files import BAD_GZIP, UserFile
from specprof.errors import SpecprofError
from specprof.model.traffic import Traffic

MOST_TOKENS = 20_000_000
BATCH_SIZE = 250_000  # characters or ids: enough for the tokenizer to keep every core busy
BATCH_SEQUENCES = 5_000
NEEDS_TOKENIZER = "has text and no token ids. Add --tokenizer with the model's name or folder."
LACKS_HALF = (
    "is half of a batch's exchange, and no line has the other half. Give both files: "
    "cat INPUT OUTPUT | specprof replay -"
)
MISCOUNTED = (
    "another number of tokens than the server's usage gives. Check the tokenizer, or replay "
    "token ids"
)
MOST_LINE_CHARACTERS = 16_000_000
ONE_A_LINE = "Put one JSON object on each line: `jq -c '.[]'` does that for an array."


class _LaidOutExchange(NamedTuple):
    line: int
    pieces: list[TextOrIds]  # context and completion in turn
    is_templated: bool  # then its special tokens are already in the text
    exchange: Exchange


def read_traffic(
    file: IO[bytes], name: str, tokenizer: Tokenizer | None
) -> tuple[Traffic, list[str]]:
    """Also returns notices, of lines that could not be replayed exactly."""
    builder = _TrafficBuilder(name, tokenizer)
    halves: dict[str, tuple[int, JsonObject]] = {}  # a batch has two lines for each `custom_id`
    for number, line in _numbered_objects(UserFile(file, name)):
        try:
            if is_half(line):
                key = str(line["custom_id"])
                if key not in halves:
                    halves[key] = number, line
                    continue
                other_number, other = halves.pop(key)
                if is_answer(other) == is_answer(line):
                    raise BadLine(f"has the custom_id of line {other_number}. Give each its own.")
                line = other | line
            builder.add(number, line)
        except BadLine as problem:
            raise _bad_line(name, number, problem) from None
        except RecursionError:
            raise _bad_line(name, number, "nests too deeply.") from None
    for number, line in halves.values():
        if is_answer(line) or builder.is_empty:
            raise _bad_line(name, number, LACKS_HALF)
        builder.note("a batch's request with no response, which was left out", number)
    return builder.finish()


class _TrafficBuilder:
    def __init__(self, name: str, tokenizer: Tokenizer | None) -> None:
        self._name, self._tokenizer, self._finder = name, tokenizer, ExchangeFinder()
        self._layout = None if tokenizer is None else ChatLayout(tokenizer)
        self._inexact_lines: dict[str, list[int]] = {}  # by what they have
        self._waiting: list[_LaidOutExchange] = []
        self._waiting_size = 0
        self._tokens, self._sequence_ends = array("i"), array("i")
        self._completion_starts, self._completion_ends = array("i"), array("i")

    @property
    def is_empty(self) -> bool:
        return not self._sequence_ends and not self._waiting

    def add(self, number: int, line: JsonObject) -> None:
        if has_failed(line):
            self.note("a request that failed, which was left out", number)
            return
        for exchange in self._finder.exchanges(line):
            sequence = self._laid_out(number, exchange)
            if self._tokenizer is None and str in map(type, sequence.pieces):
                raise BadLine(NEEDS_TOKENIZER)
            self._waiting.append(sequence)
            self._waiting_size += sum(map(len, sequence.pieces))
            if self._waiting_size > BATCH_SIZE or len(self._waiting) > BATCH_SEQUENCES:
                self._tokenize()
        for what in sorted(self._finder.simplified):
            self.note(what, number)

    def note(self, what: str, number: int) -> None:
        lines = self._inexact_lines.setdefault(what, [number])
        if number != lines[-1]:
            lines.append(number)

    def finish(self) -> tuple[Traffic, list[str]]:
        self._tokenize()
        if self.is_empty:
            raise SpecprofError(
                f"{self._name} has no completed request. Give JSON Lines such as "
                '{"prompt": "...", "completion": "..."}.'
            )
        columns = self._tokens, self._sequence_ends, self._completion_starts, self._completion_ends
        traffic = Traffic(*(np.asarray(each, np.int32) for each in columns))
        return traffic, [
            f"line {first} and {len(more):,} more have {what}"
            if more
            else f"line {first} has {what}"
            for what, (first, *more) in self._inexact_lines.items()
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

    def _laid_out(self, number: int, exchange: Exchange) -> _LaidOutExchange:
        prompt = exchange.prompt
        if not isinstance(prompt, Chat):
            return _LaidOutExchange(number, [prompt, exchange.completion], False, exchange)
        if self._layout is None:
            raise BadLine(NEEDS_TOKENIZER)
        contexts, why_plain = self._layout.contexts(prompt)
        if why_plain:
            self.note(why_plain, number)
        turns = zip(contexts, [*prompt.earlier_replies.values(), exchange.completion], strict=True)
        pieces = [piece for turn in turns for piece in turn]
        return _LaidOutExchange(number, pieces, why_plain is None, exchange)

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
            self.note(MISCOUNTED, sequence.line)
        if len(tokens) > MOST_TOKENS:
            problem = f"takes it past {MOST_TOKENS:,} tokens. Replay the lines before it."
            raise _bad_line(self._name, sequence.line, problem)


def _bad_line(name: str, number: int, problem: object) -> SpecprofError:
    return SpecprofError(f"line {number} of {name} {problem}")


def _numbered_objects(file: UserFile) -> Iterator[tuple[int, dict[str, Any]]]:
    name, number = file.name, 1
    # Decoding runs ahead of the lines, so a bad byte is let through, and found in its own line.
    text = file.text("surrogateescape")
    try:
        for number in itertools.count(1):
            line = text.readline(MOST_LINE_CHARACTERS + 1)
            if not line:
                return
            if len(line.removesuffix("\n")) > MOST_LINE_CHARACTERS:
                problem = f"is longer than {MOST_LINE_CHARACTERS:,} characters. {ONE_A_LINE}"
                raise _bad_line(name, number, problem)
            if line := line.lstrip("\ufeff").rstrip():  # `cat` leaves each file's mark in place
                yield number, _parsed(line, name, number)
    except UnicodeError:
        raise _bad_line(name, number, "is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (EOFError, *BAD_GZIP):
        raise _bad_line(name, number, "is in damaged or cut gzip data. Copy it again.") from None


def _parsed(line: str, name: str, number: int) -> dict[str, Any]:
    line.encode()  # raises for a byte that was let through
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        problem = f"is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})."
        raise _bad_line(name, number, f"{problem} {ONE_A_LINE}") from None
    except (RecursionError, ValueError):
        raise _bad_line(name, number, "nests too deeply, or has too long a number.") from None
    if not isinstance(value, dict):
        raise _bad_line(name, number, f"is not a JSON object. {ONE_A_LINE}")
    return value
