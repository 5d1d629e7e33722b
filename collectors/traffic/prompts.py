"""The prompts of a traffic file, as the bodies of requests. No message quotes one."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from specprof.collectors.traffic.exchanges import (
    PROMPT_IDS,
    PROMPTS,
    BadLine,
    Chat,
    ExchangeFinder,
    JsonObject,
    TextOrIds,
    request_in,
)
from specprof.collectors.traffic.json_values import (
    MOST_LINE_CHARACTERS,
    BadTraffic,
    Place,
    placed_objects,
    refuse_other_kind,
)
from specprof.collectors.user_files import Content, UserFile, cut_or_damaged
from specprof.errors import SpecprofError

MOST_PROMPTS, MOST_CHARACTERS = 10_000, 200_000_000  # the rest of a file is not read
DEFAULT_MAX_TOKENS = 256
LENGTH_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens")
# What a line may say of its answer, since that changes which drafts are accepted.
SAMPLING: dict[str, Any] = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "repetition_penalty"), float),
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), float),
    **dict.fromkeys(("top_k", "seed"), int),
    "ignore_eos": bool,
    "stop": str | list[str],
    "response_format": dict,
}
CHAT_SETTINGS = dict.fromkeys(
    ("tools", "tool_choice", "chat_template_kwargs", "reasoning_effort"), Any
)
MESSAGE_PARTS = ("role", "content", "name", "tool_call_id")
WHAT_IS_READ = (
    'Give JSON Lines such as {"prompt": "..."} or {"messages": [...]}, an array of them, or a .txt '
    "file with one prompt on each line."
)


class Sending(NamedTuple):
    """What the user chose for all requests. None leaves it to each line."""

    max_tokens: int | None = None
    temperature: float | None = None
    as_chat: bool = False  # a plain text becomes a user's message


def read_prompts(file: UserFile, sending: Sending) -> tuple[list[JsonObject], list[str]]:
    """Each prompt once, in a body without a model. Also returns notices."""
    collection = _Collection(sending)
    try:
        for place, line in _lines(file):
            try:
                collection.add(line)
            except BadLine as problem:
                raise BadTraffic(file.name, place, str(problem)) from None
            except RecursionError:
                raise BadTraffic(file.name, place, "nests too deeply.") from None
            if collection.is_full:
                break
    except BadTraffic:
        if not collection.bodies:
            refuse_other_kind(file, WHAT_IS_READ)
        raise
    bodies = collection.finish()
    if not bodies:
        raise SpecprofError(f"{file.name} has no prompt. {WHAT_IS_READ}")
    counts = collection.notes.items()
    return bodies, [f"{file.name} has {what} ({count:,} in all)" for what, count in counts if count]


def _lines(file: UserFile) -> Iterator[tuple[Place, JsonObject]]:
    if file.content != Content.TEXT or ".txt" not in Path(file.name.lower()).suffixes:
        yield from placed_objects(file, takes_texts=True)
        return
    text, number = file.text("replace"), 0
    while line := text.readline(MOST_LINE_CHARACTERS):
        number += 1
        if line.strip():
            yield Place(number), {"prompt": line.strip()}
    if file.is_cut:
        raise cut_or_damaged(file.name)


class _Collection:
    def __init__(self, sending: Sending) -> None:
        self._sending, self._finder = sending, ExchangeFinder()
        self.bodies: dict[bytes, JsonObject] = {}  # by the digest of the prompt
        self.notes: Counter[str] = Counter()
        self._answered: set[bytes] = set()  # those that another prompt holds, with their reply
        self._characters = 0

    @property
    def is_full(self) -> bool:
        return len(self.bodies) >= MOST_PROMPTS or self._characters >= MOST_CHARACTERS

    def add(self, line: JsonObject) -> None:
        if _is_only_an_answer(line):
            self.notes["answers without their prompts, which are left out"] += 1
            return
        line = _with_named_prompt(line)
        for prompt in self._finder.prompts(line):
            if not prompt:
                self.notes["empty prompts, which are left out"] += 1
                continue
            body = self._body(prompt, request_in(line))
            if (digest := self._digest(body)) in self.bodies:
                self.notes["repeated prompts, which are sent only once"] += 1
            self.bodies.setdefault(digest, body)
        self.notes.update(self._finder.simplified)

    def finish(self) -> list[JsonObject]:
        """A later turn would teach a lookup's cache the answer to an earlier one."""
        last_turns = [body for digest, body in self.bodies.items() if digest not in self._answered]
        left_out = len(self.bodies) - len(last_turns)
        self.notes["earlier turns of other lines' conversations, which are left out"] = left_out
        return last_turns

    def _body(self, prompt: TextOrIds | Chat, request: JsonObject) -> JsonObject:
        sending = self._sending
        if isinstance(prompt, str) and sending.as_chat:
            prompt = Chat([{"role": "user", "content": prompt}], {})
        body = _settings(
            request, SAMPLING | CHAT_SETTINGS if isinstance(prompt, Chat) else SAMPLING
        )
        if sending.temperature is not None:
            body["temperature"] = sending.temperature
        body["max_tokens"] = sending.max_tokens or _own_limit(request) or DEFAULT_MAX_TOKENS
        if isinstance(prompt, Chat):
            return body | {"messages": list(map(_as_sent, prompt.messages))}
        return body | {"prompt": prompt}

    def _digest(self, body: JsonObject) -> bytes:
        so_far = hashlib.sha256()
        for part in body.get("messages") or [{"prompt": body["prompt"]}]:
            if part.get("role") == "assistant":
                self._answered.add(so_far.digest())
            so_far.update((text := json.dumps(part, sort_keys=True)).encode())
            self._characters += len(text)
        return so_far.digest()


def _is_only_an_answer(line: JsonObject) -> bool:
    """As in the output of a batch, or MT-Bench's answers, which people join to the prompts."""
    asks = any(name in request_in(line) for name in (*PROMPTS, *PROMPT_IDS, "turns"))
    is_half = "custom_id" in line or "question_id" in line
    return is_half and not asks and any(name in line for name in ("response", "error", "choices"))


def _with_named_prompt(line: JsonObject) -> JsonObject:
    """For the shapes that only a file without answers has."""
    if any(line.get(name) is not None for name in (*PROMPTS, *PROMPT_IDS)):
        return line
    if isinstance(turns := line.get("turns"), list) and turns:  # MT-Bench and Spec-Bench
        return line | {"messages": [{"role": "user", "content": turns[0]}]}
    return line | {"prompt": line.get("text")}


def _settings(request: JsonObject, types: dict[str, Any]) -> JsonObject:
    """Tables that were saved as JSON have numbers such as "20" and 20.0, and NaN for none."""
    settings = {}
    for name, kind in types.items():
        if (value := request.get(name)) in (None, "") or value != value:
            continue
        try:
            settings[name] = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError:
            raise BadLine(f'has a "{name}" that no server takes. Correct or remove it.') from None
    return settings


def _own_limit(request: JsonObject) -> int | None:
    limits = _settings(request, dict.fromkeys(LENGTH_LIMITS, int)).values()
    return next((limit for limit in limits if limit > 0), None)


def _as_sent(message: JsonObject) -> JsonObject:
    """A request has a tool's arguments as text, and a chat template has them as an object."""
    sent = {name: message[name] for name in MESSAGE_PARTS if message.get(name) is not None}
    for call in message.get("tool_calls", ()):
        arguments = call["function"].get("arguments", {})
        text = (
            arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        )
        function = call["function"] | {"arguments": text}
        sent.setdefault("tool_calls", []).append(call | {"function": function})
    return sent
