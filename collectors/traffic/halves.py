"""Joining what two files hold: a batch's input and output, or MT-Bench's questions and answers."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from specprof.collectors.traffic.exchanges import (
    PROMPT_IDS,
    PROMPTS,
    BadLine,
    JsonObject,
    check_choices,
)
from specprof.collectors.traffic.json_values import Place

MOST_WAITING_CHARACTERS = 200_000_000
ENTRY_CHARACTERS = 500  # what keeping a half costs beside its text


class Half(NamedTuple):
    key: str  # that both halves have
    is_answer: bool
    lack: str  # the error for one that is alone
    note: str = ""  # for a prompt that is alone, among others that have their answers


LACKS_BATCH_HALF = (
    "is half of a batch's exchange, and no line has the other half. Give both files: "
    "cat INPUT OUTPUT | specprof replay -"
)
BOTH_OF_MT_BENCH = "Give both: cat question.jsonl ANSWERS | specprof replay -"
BATCH_REQUEST = Half(
    "custom_id", False, LACKS_BATCH_HALF, "a batch's request with no response, which was left out"
)
BATCH_RESPONSE = Half("custom_id", True, LACKS_BATCH_HALF)
QUESTION = Half(
    "question_id",
    False,
    f"is an MT-Bench question, and its answers are in another file. {BOTH_OF_MT_BENCH}",
    "an MT-Bench question with no answer, which was left out",
)
ANSWER = Half(
    "question_id",
    True,
    f"is an MT-Bench answer, and its prompts are in another file. {BOTH_OF_MT_BENCH}",
)


class Halves:
    def __init__(self) -> None:
        # As JSON, which takes a tenth of the memory of the objects.
        self._waiting: dict[tuple[str, str], tuple[Place, Half, str]] = {}
        self._waiting_characters = 0

    def completed_by(self, place: Place, line: JsonObject) -> Iterator[JsonObject]:
        """The line itself, if it is whole. Nothing, while its other half has not come."""
        if (half := _half_of(line)) is None:
            yield line
            return
        key = half.key, str(line[half.key])
        if key not in self._waiting:
            self._waiting[key] = place, half, (text := json.dumps(line))
            self._waiting_characters += len(text) + ENTRY_CHARACTERS
            if self._waiting_characters > MOST_WAITING_CHARACTERS:
                raise BadLine(
                    f"takes what waits for its other half past {MOST_WAITING_CHARACTERS:,} "
                    "characters. Replay a smaller batch."
                )
            return
        other_place, other_half, text = self._waiting.pop(key)
        self._waiting_characters -= len(text) + ENTRY_CHARACTERS
        if other_half == half:
            raise BadLine(f"has the {half.key} of {other_place}. Give each its own.")
        other = json.loads(text)
        if half in (QUESTION, ANSWER):
            yield from _conversations(*((other, line) if half.is_answer else (line, other)))
        else:
            yield other | line

    def unmatched(self) -> list[tuple[Place, Half]]:
        return [(place, half) for place, half, _ in self._waiting.values()]


def _half_of(line: JsonObject) -> Half | None:
    asks = any(name in line for name in ("body", "request", *PROMPTS, *PROMPT_IDS))
    answers = "response" in line or "error" in line
    if "custom_id" in line and asks != answers and (not asks or "body" in line):
        return BATCH_RESPONSE if answers else BATCH_REQUEST
    if "question_id" in line and not asks:
        if isinstance(choices := line.get("choices"), list) and any(map(_turns, choices)):
            return ANSWER
        if _turns(line):
            return QUESTION
    return None


def _turns(holder: Any) -> list[Any]:
    turns = holder.get("turns") if isinstance(holder, dict) else None
    return turns if isinstance(turns, list) else []


def _conversations(question: JsonObject, answer: JsonObject) -> Iterator[JsonObject]:
    check_choices(answer["choices"])
    for choice in answer["choices"]:
        if not 0 < len(_turns(choice)) <= len(_turns(question)):
            raise BadLine("has answers that do not pair up with the turns of their question.")
        turns = zip(_turns(question), _turns(choice), strict=False)
        roles = (zip(("user", "assistant"), turn, strict=True) for turn in turns)
        yield {"messages": [{"role": r, "content": text} for each in roles for r, text in each]}
