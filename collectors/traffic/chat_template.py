"""Chat messages as the text that the model saw, through its chat template in a sandbox."""

from __future__ import annotations

import json
import re
import uuid
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from specprof.collectors.traffic.exchanges import Chat
from specprof.collectors.traffic.tokenizer import Tokenizer

# transformers' own tag, which marks text for training and adds none.
GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
AS_PLAIN_TEXT = "messages, joined as plain text because"


class ChatLayout:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._sources, self._special_tokens = tokenizer.chat_templates, tokenizer.special_tokens
        self._compiled: dict[str, Template | None] = {}
        self._mark = uuid.uuid4().hex

    def contexts(self, chat: Chat) -> tuple[list[str], str | None]:
        """The text before each earlier reply and before the last; and why, if it is only plain.

        A conversation is rendered once, with a mark for each earlier reply. Rendering each of its
        requests would take time and memory by the square of its length.
        """
        messages = [
            {"role": "assistant", "content": self._mark} if place in chat.earlier_replies else each
            for place, each in enumerate(chat.messages)
        ]
        name = "tool_use" if chat.variables["tools"] and "tool_use" in self._sources else "default"
        reason = "the tokenizer has no chat template"
        if name in self._sources:
            contexts = self._rendered(name, messages, chat.variables)
            if len(contexts) == len(chat.earlier_replies) + 1:
                return contexts, None
            reason = "the chat template failed on them"
        plain = "".join(f"{each['role']}: {each['content']}\n" for each in messages)
        return f"{plain}assistant: ".split(self._mark), f"{AS_PLAIN_TEXT} {reason}"

    def _rendered(self, name: str, messages: list[Any], variables: dict[str, Any]) -> list[str]:
        values = self._special_tokens | {"add_generation_prompt": True} | variables
        try:
            if name not in self._compiled:
                self._compiled[name] = None  # a broken one is compiled only once
                self._compiled[name] = _compile(self._sources[name])
            template = self._compiled[name]
            return template.render(values, messages=messages).split(self._mark) if template else []
        except Exception:  # a template can raise anything, and its message can quote a prompt
            return []


def _compile(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    helpers = {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
    return environment.from_string(GENERATION_TAG.sub(r"\1\2with\3", source), helpers)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which servers do not."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
