"""The prompts and completions in a line of any shape. No message quotes one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

JsonObject = dict[str, Any]
TextOrIds = str | list[int]

PROMPT_IDS = ("prompt_token_ids", "prompt_ids", "input_ids")
COMPLETION_IDS = ("token_ids", "completion_token_ids", "output_token_ids", "output_ids")
PROMPTS = ("messages", "conversations", "conversation", "prompt", "input", "question")
PREAMBLES = ("system", "instructions", "instruction")
COMPLETIONS = ("completion", "response", "output", "answer", "generated_text", "message")
TEXTS = ("content", "text", "value", "thinking")
REASONING = ("reasoning_content", "reasoning")
ROLES = {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model"), "assistant")
MOST_MESSAGES, MOST_CHOICES = 20_000, 10_000
MOST_TOKEN_ID = 2**31 - 1


class BadLine(Exception):
    """Its message follows "line N of FILE"."""


@dataclass(frozen=True)
class Chat:
    messages: list[JsonObject]  # each with a role, and its content as one string
    variables: JsonObject  # the request's own, for the chat template
    earlier_replies: dict[int, str] = field(default_factory=dict)  # to replay, by message


@dataclass(frozen=True)
class Exchange:
    prompt: TextOrIds | Chat
    completion: TextOrIds
    has_stopped: bool  # by itself, with an end token
    usage_tokens: int | None = None  # prompt and completion, as the server counted them


def body(value: Any) -> JsonObject:
    """A request or response, out of the wrapper that batches and proxies give it."""
    if not isinstance(value, dict):
        return {}
    inner = value.get("body")
    return inner if isinstance(inner, dict) else value


def request_in(line: JsonObject) -> JsonObject:
    return body(line.get("request")) or body(line)


def has_failed(line: JsonObject) -> bool:
    return bool(line.get("error") or body(line.get("response")).get("error"))


def is_message(value: Any) -> bool:
    has_text = isinstance(value, dict) and any(name in value for name in TEXTS)
    return has_text and _first(value, ("role", "from")) is not None and not _first(value, PROMPTS)


def check_choices(choices: list[Any]) -> None:
    if len(choices) > MOST_CHOICES:
        raise BadLine(f"has over {MOST_CHOICES:,} choices. Leave it out.")


class ExchangeFinder:
    """Reads lines, and notes where it had to simplify the last one."""

    def __init__(self) -> None:
        self.simplified: set[str] = set()

    def exchanges(self, line: JsonObject) -> Iterator[Exchange]:
        """One at a time, since each choice has its own copy of the prompt."""
        self.simplified = set()
        request = request_in(line)
        response = body(line.get("response")) or line
        choices = _first(response, ("choices", "outputs"))
        if choices is None:
            yield from self._without_choices(request, response)
            return
        if not choices or not _is_list_of(choices, dict):
            raise BadLine("has choices that are not a list of objects.")
        check_choices(choices)
        for place, choice in enumerate(choices):
            completion = self._completion(choice, ("message", "text"))
            if completion is None:
                raise BadLine("has a choice with no text or message. Join a stream's chunks first.")
            prompt = self._prompt(_asking(request, choice, place, len(choices)), choice, response)
            if request.get("echo") and isinstance(prompt, str) and isinstance(completion, str):
                completion = completion.removeprefix(prompt)
            stopped = choice.get("finish_reason") in ("stop", "tool_calls")
            usage_tokens = _usage_tokens(response) if len(choices) == 1 else None
            yield Exchange(prompt, completion, stopped, usage_tokens)

    def prompts(self, line: JsonObject) -> list[TextOrIds | Chat]:
        """What a line asks, answered or not. A conversation ends before its last reply."""
        self.simplified = set()
        request = request_in(line)
        asked = request.get("prompt")
        if isinstance(asked, list) and _starts_with(asked, (str, list)):
            return [self._prompt({**request, "prompt": each}) for each in asked]
        if _first(request, PROMPTS) is not None:  # a text suits any model, and ids only one
            request = {name: value for name, value in request.items() if name not in PROMPT_IDS}
        prompt = self._prompt(request)
        if not isinstance(prompt, Chat):
            return [prompt]
        messages = list(prompt.messages)
        while messages and messages[-1]["role"] in ("assistant", "system"):
            messages.pop()
        return [Chat(messages, prompt.variables)] if messages else []

    def _without_choices(self, request: JsonObject, response: JsonObject) -> list[Exchange]:
        completion = self._completion(response, (*COMPLETIONS, "content", "text"))
        prompt = self._prompt(request, response)
        if completion is not None:
            usual_reason = "stop" if isinstance(prompt, Chat) else None
            stopped = response.get("finish_reason", usual_reason) == "stop"
            return [Exchange(prompt, completion, stopped, _usage_tokens(response))]
        messages = _first(request, PROMPTS)
        if isinstance(prompt, Chat):
            first = len(prompt.messages) - len(messages)  # after any preamble
            replies = {
                place: self._generated(messages[place - first])
                for place, message in enumerate(prompt.messages)
                if place and message["role"] == "assistant"
            }
            if replies:
                last, completion = replies.popitem()
                chat = Chat(prompt.messages[:last], prompt.variables, replies)
                return [Exchange(chat, completion, has_stopped=True)]
        if isinstance(request.get("conversations"), list):  # ShareGPT's data have many of these
            self.simplified.add("a conversation with no reply to a prompt, which was left out")
            return []
        raise BadLine(
            'has no completion. Give it "completion", "token_ids", a "response" with "choices", or '
            "an assistant's message after a user's."
        )

    def _completion(self, holder: JsonObject, names: Iterable[str]) -> TextOrIds | None:
        if (ids := _first(holder, COMPLETION_IDS)) is not None:
            return _token_ids(ids)
        value = _first(holder, names)
        if value is None:
            return None
        return _token_ids(value) if _starts_with(value, int) else self._generated(value)

    def _prompt(self, request: JsonObject, *responses: JsonObject) -> TextOrIds | Chat:
        for holder in (*responses, request):
            if (ids := _first(holder, PROMPT_IDS)) is not None:
                return _token_ids(ids)
        value = _first(request, PROMPTS)
        preamble = [self._text(request[name]) for name in PREAMBLES if request.get(name)]
        if _starts_with(value, int):
            return _token_ids(value)
        if _starts_with(value, dict) and _first(value[0], ("role", "from")) is not None:
            if len(value) > MOST_MESSAGES:
                raise BadLine(f"has over {MOST_MESSAGES:,} messages. Leave it out.")
            system = [{"role": "system", "content": text} for text in preamble]
            extra = request.get("chat_template_kwargs")
            variables = {
                **(extra if isinstance(extra, dict) else {}),
                "tools": request.get("tools"),
            }
            return Chat([*system, *map(self._message, value)], variables)
        if value is None and not preamble:
            raise BadLine('has no prompt. Give it "prompt", "messages" or "prompt_token_ids".')
        return "\n\n".join(filter(None, [*preamble, self._text(value)]))

    def _message(self, message: Any) -> JsonObject:
        role = _first(message, ("role", "from")) if isinstance(message, dict) else None
        if not isinstance(role, str):
            raise BadLine('has a message without a "role".')
        role = role.strip().lower()
        tidy = {**message, "role": ROLES.get(role, role), "content": self._text(message)}
        calls = tidy.pop("tool_calls", None)  # templates only ask whether the key is there
        if functions := _functions(calls):
            pairs = zip(calls, functions, strict=True)
            tidy["tool_calls"] = [{**call, "function": function} for call, function in pairs]
        return tidy

    def _generated(self, value: Any) -> str:
        """All that the model wrote. The server has taken it apart, and dropped its markup."""
        if _starts_with(value, dict):
            return "".join(map(self._generated, value))
        if not isinstance(value, dict):
            return self._text(value)
        reasoning = self._text(_first(value, REASONING))
        calls = [
            json.dumps(each, ensure_ascii=False) for each in _functions(value.get("tool_calls"))
        ]
        if reasoning or calls:
            self.simplified.add("reasoning or tool calls, replayed without the model's own markup")
        return "\n".join(filter(None, [reasoning, self._text(value), *calls]))

    def _text(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, list):
            return "\n".join(filter(None, map(self._text, value)))
        if isinstance(value, dict) and any(name in value for name in (*TEXTS, "role")):
            return self._text(_first(value, TEXTS))
        if isinstance(value, dict) and "type" in value:
            self.simplified.add("parts that are not text, which were left out")
            return ""
        kind = "an object with no content" if isinstance(value, dict) else "a number or a boolean"
        raise BadLine(f"has {kind} where text belongs.")


def _asking(request: JsonObject, choice: JsonObject, place: int, choices: int) -> JsonObject:
    """The request with only the prompt that this choice answers, where it has several."""
    prompts = request.get("prompt")
    if not isinstance(prompts, list) or not _starts_with(prompts, (str, list)):
        return request
    index = choice.get("index", place)
    if choices % len(prompts) or not isinstance(index, int) or not 0 <= index < choices:
        raise BadLine(f"has {len(prompts)} prompts, and choices that do not pair up with them.")
    return {**request, "prompt": prompts[index // (choices // len(prompts))]}


def _functions(tool_calls: Any) -> list[JsonObject]:
    """With their arguments as objects, which is how templates take them and models write them."""
    if not tool_calls:
        return []
    if not _is_list_of(tool_calls, dict):
        raise BadLine("has tool_calls that are not a list of objects.")
    functions = [dict(body(call.get("function")) or call) for call in tool_calls]
    for function in functions:
        with suppress(KeyError, TypeError, ValueError):
            function["arguments"] = json.loads(function["arguments"])
    return functions


def _token_ids(value: Any) -> list[int]:
    if not _is_list_of(value, int) or (
        value and not 0 <= min(value) <= max(value) <= MOST_TOKEN_ID
    ):
        raise BadLine(f"has token ids that are not a list of integers from 0 to {MOST_TOKEN_ID:,}.")
    return list(value)


def _usage_tokens(response: JsonObject) -> int | None:
    total = body(response.get("usage")).get("total_tokens")
    return total if isinstance(total, int) else None


def _first(holder: JsonObject, names: Iterable[str]) -> Any:
    return next((holder[name] for name in names if holder.get(name) is not None), None)


def _starts_with(value: Any, kind: type | tuple[type, ...]) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {kind}
